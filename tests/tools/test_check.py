"""`Graph.check` finds the step, and the pass, that changes a result."""

import pickle

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import executable
from dataflow.ir import Op, Tasklet
from dataflow.ir.edit import rewrite
from dataflow.transformations.framework import registry
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, whole
from dataflow.transformations.pipelines import cpu, legalize, simplify

CALLS = np.zeros(1)
OFFSET = 1.0


@df.program
def blend(a, b):
    c = a * 2
    b[1:] = c[:-1] + a[1:]
    return b.sum()


def given(size=9):
    return np.arange(float(size)), np.ones(size)


def subtracting(sdfg, *nodes):
    def rule(node):
        if isinstance(node, Tasklet) and getattr(node.value, "operator", "") == "add":
            return [node.but(value=Op("subtract", node.value.args, node.value.dtype))]

    return sdfg.with_body(rewrite(sdfg.body, rule))


@pytest.fixture
def faulty(monkeypatch):
    """A graph whose second step is wrong."""
    monkeypatch.setitem(registry.REGISTRY, "flip", registry.Transformation(subtracting, (), {}))
    return blend.graph(*given()).simplify().apply("flip").lower()


def test_a_right_graph_agrees_and_the_arguments_stay(target):
    a, b = given()
    verdict = blend.graph(a, b).optimize(target).check(a, b=b)
    assert verdict and verdict.step is None
    assert repr(verdict) == f"On {target}, the graph agrees with the plain function."
    assert (b == 1).all()


@pytest.mark.parametrize("size", [9, 100_000])
def test_a_wrong_step_is_named(faulty, size):
    verdict = faulty.check(*given(size))
    assert not verdict and verdict.step is faulty.history[1]
    assert verdict.difference.startswith("the result is ")
    assert "number 2, flip" in repr(verdict) and "b[1:] = c[:-1] + a[1:]" in repr(verdict)
    assert "c = a * 2" not in repr(verdict)
    assert ("Each graph was compiled" in repr(verdict)) == (size > 9)


def test_a_wrong_pass_of_optimize_is_named(monkeypatch):
    monkeypatch.setattr(cpu, "PASSES", (*cpu.PASSES, Pass("last", whole(subtracting))))
    verdict = blend.graph(*given()).simplify().optimize().check(*given())
    assert (verdict.step.name, verdict.failed_pass) == ("optimize", "last")


def test_a_wrong_pass_of_simplify_is_named(monkeypatch):
    monkeypatch.setitem(simplify.PASSES, "merge_branches", subtracting)
    verdict = blend.graph(*given()).lower().check(*given())
    assert (verdict.step.name, verdict.failed_pass) == ("lower", "merge_branches")


def test_a_wrong_mapping_is_told_from_wrong_code(monkeypatch):
    graph, binary = blend.graph(*given()).lower(), executable.binary.binary
    with monkeypatch.context() as patch:
        patch.setattr(
            legalize, "map_to_cpu", lambda sdfg, _: everywhere(sdfg, Tasklet, subtracting)
        )
        verdict = graph.check(*given())
    assert (verdict.step, verdict.failed_pass) == (None, "subtracting")
    monkeypatch.setattr(executable.binary, "binary", lambda sdfg: binary(subtracting(sdfg)))
    verdict = graph.check(*given())
    assert not verdict and "the fault is in the code for cpu" in repr(verdict)


def test_without_a_plain_function(faulty, tmp_path):
    faulty.save(tmp_path / "graph.json")
    for graph in (df.load(tmp_path / "graph.json"), pickle.loads(pickle.dumps(faulty))):
        verdict = graph.check(*given())
        assert verdict.step.name == "flip" and "it has no plain function" in repr(verdict)


def test_exceptions_are_compared(monkeypatch):
    def pick(a, i):
        return a[i]

    def unchecked(sdfg):
        return sdfg.with_body(x for x in sdfg.body if not isinstance(x, df.ir.Check))

    monkeypatch.setitem(registry.REGISTRY, "unchecked", registry.Transformation(unchecked, (), {}))
    graph = df.program(pick).graph(np.ones(3), 1)
    assert "both raise IndexError" in repr(graph.check(np.ones(3), 5))
    verdict = graph.apply("unchecked").check(np.ones(3), 5)
    assert verdict.step.name == "unchecked" and "outside the shape" in verdict.difference
    with pytest.raises(df.Error, match="needs a to be a 1-D float64"):
        graph.check(np.ones(3, int), 1)


def test_the_interpreter_keeps_the_math_mode_of_the_graph():
    def total(a):
        return a.sum()

    a = np.array([1e16, -1e16, 1.0])  # backwards, the sum is 0
    assert df.program(total, math="strict").graph(a).check(a)


def test_globals_and_random_states_are_put_back():
    def noisy(a):
        CALLS[0] += 1
        return a + np.random.rand(a.size) + CALLS[0]

    np.random.seed(0)
    assert df.program(noisy).graph(np.ones(3)).check(np.ones(3))
    assert CALLS[0] == 0 and np.random.rand() == np.random.RandomState(0).rand()


def test_what_no_step_is_to_blame_for(monkeypatch):
    def shifted(x):
        return x + OFFSET

    def now(x):
        return x * np.random.default_rng().random()

    graph = df.program(shifted).graph(1.0).lower()
    monkeypatch.setitem(globals(), "OFFSET", 2.0)
    verdict = graph.check(1.0)
    assert not verdict and verdict.step is None and "A global may have changed" in repr(verdict)
    assert "two runs of the plain function differ" in repr(df.program(now).graph(1.0).check(1.0))
