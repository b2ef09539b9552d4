"""Finding, applying, explaining and undoing transformations, one's own included."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.transformations.framework.registry import REGISTRY
from tests.graphs import M, N, outline, traced
from tests.support import agree_with, sample


def sweep(a, b):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = a[i - 1, j] * 2
    for k in range(len(b)):
        b[k] += 1


LINE = sweep.__code__.co_firstlineno
ARGS = sample((4, 3)), sample(5)


@pytest.fixture
def graph():
    return traced(sweep, *ARGS).simplify()


def test_matches_are_in_program_order_and_print_their_line(graph):
    inner, last = graph.matches("loop_to_map")
    assert inner.name == "loop_to_map"
    assert f"test_graph.py:{LINE + 2}" in str(inner) and "for k in range" in str(last)
    lines = [match.source.line for match in graph.matches() if match.source]
    assert lines == sorted(lines)


def test_every_match_applies_with_its_defaults(graph):
    for start in (graph, traced(sweep, *ARGS)):
        assert len({match.name for match in start.matches()}) > 4
        for match in start.matches():
            agree_with(start.apply(match).run, sweep, *ARGS)


def test_at_is_a_name_a_line_a_node_or_a_match(graph):
    match = graph.matches("loop_to_map")[0]
    for at in ("j", LINE + 2, np.int64(LINE + 2), match.nodes[0], match):
        assert outline(graph.apply("loop_to_map", at=at)) == "loop1(map1) loop1"


def test_a_match_survives_edits_elsewhere(graph):
    first, second = graph.matches("loop_to_map")
    assert outline(graph.apply(first).apply(second)) == "loop1(map1) map1"
    with pytest.raises(df.Refused, match="nothing for loop_to_map"):
        graph.apply(first).apply(first)


def test_at_may_be_left_out_only_when_there_is_one_match(graph):
    with pytest.raises(df.Refused, match=r"(?s)2 places.*for j in.*for k in.*at="):
        graph.apply("loop_to_map")
    assert outline(graph.apply("loop_to_map", at="k").apply("loop_to_map")) == "loop1(map1) map1"


def test_at_that_names_nothing_lists_the_matches(graph):
    with pytest.raises(df.Refused, match=r"(?s)at 'z'.*for j in"):
        graph.apply("loop_to_map", at="z")
    with pytest.raises(TypeError, match="at must be"):
        graph.apply("loop_to_map", at=1.5)


def test_a_refusal_has_the_line_a_counterexample_and_a_next_step(graph):
    with pytest.raises(df.Refused) as raised:
        graph.apply("loop_to_map", at="i")
    error = raised.value
    assert (error.source.file, error.source.line) == (__file__, LINE + 3)
    assert "iteration i=1 writes a[1, 0], which iteration i=2 reads" in str(error)
    assert error.advice == "Try loop_to_map, at `for j in 0:a.shape[1]`."
    assert [step.name for step in graph.history] == ["simplify"]


def test_a_refusal_uses_the_names_of_the_user(graph):
    with pytest.raises(df.Refused, match=r"With a\.shape\[\d\]=\d") as carried:
        graph.apply("loop_to_map", at="i")
    with pytest.raises(df.Refused, match=r"trip count of k, .*b\.shape\[0\]") as unknown:
        graph.apply("unroll", at="k")
    with pytest.raises(df.Refused, match=r"for k in 0:b\.shape\[0\]") as ambiguous:
        graph.apply("loop_to_map")
    for raised in (carried, unknown, ambiguous):
        assert not re.search(r"[ab]_[ns]\d", f"{raised.value} {raised.value!r}")


def test_only_generated_symbols_are_respelled(graph):
    spelled = graph.sdfg.signature.in_user_names("2*a_s1 + a_n1 + data_n1 + a_n10 + a_n1.1")
    assert spelled == "2*a.strides[1]/itemsize + a.shape[1] + data_n1 + a_n10 + a_n1.1"

    def annotated(a: df.float64[N, M]):
        return a.sum()

    assert df.program(annotated).graph().sdfg.signature.in_user_names("N*M") == "N*M"


def test_a_step_is_advised_only_if_it_applies():
    def total(a):
        s = 0.0
        for i in range(len(a)):
            s += a[i]
        return s

    def scan(a):
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    def refusal(function):
        return traced(function, sample(5)).simplify().explain("loop_to_map")[0].refusal

    assert refusal(total).advice.startswith("Try detect_reduction, at `for i in")
    assert refusal(scan).advice == "See `matches()` for what applies."


@pytest.mark.parametrize(
    "name, at, options, cause",
    [
        ("interchange", "i", {"order": (1, 1)}, "not a permutation"),
        ("interchange", "k", {}, "depth of 1, not 2"),
        ("tile", "k", {"sizes": (2, 2)}, "2 sizes for a scope of rank 1"),
        ("hoist_checks", "k", {}, "No check in this loop is left"),
    ],
)
def test_a_refusal_gives_the_one_cause_that_held(graph, name, at, options, cause):
    with pytest.raises(df.Refused, match=cause):
        graph.apply(name, at=at, **options)


def test_explain_covers_every_candidate(graph):
    outer, inner, last = graph.explain("loop_to_map")
    assert (outer.applies, inner.applies, last.applies) == (False, True, True)
    assert "iteration i=2" in str(outer) and "It applies" in str(inner)


def test_history_and_undo(graph):
    tiled = graph.apply("tile", at="k", sizes=(2,))
    last = tiled.lower()
    assert [step.name for step in last.history] == ["simplify", "tile", "lower"]
    assert last.history[1].options == {"sizes": (2,)}
    assert last.undo() is tiled and tiled.undo() is graph
    with pytest.raises(df.Refused, match="no step") as raised:
        graph.undo().undo()
    assert raised.value.advice


@pytest.mark.parametrize("method", [df.Graph.apply, df.Graph.matches, df.Graph.explain])
def test_an_unknown_name_lists_the_near_ones(graph, method):
    with pytest.raises(ValueError, match="did you mean loop_to_map"):
        method(graph, "loop2map")


@pytest.mark.parametrize("at", ["k", "nowhere"])
def test_an_unknown_option_lists_the_near_ones(graph, at):
    with pytest.raises(TypeError, match="did you mean sizes"):
        graph.apply("tile", at=at, size=4)


def test_a_list_of_matches_is_not_a_match(graph):
    with pytest.raises(TypeError, match="a name or one match"):
        graph.apply(graph.matches("tile"))


@pytest.fixture
def own_registry():
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)


def test_ones_own_transformation(graph, own_registry):
    @df.transformation
    def shift_axis(sdfg: ir.SDFG, loop: ir.Loop, by: int = 1) -> ir.SDFG:
        axis = loop.axis
        if axis.start != 0:
            raise df.Refused("It does not start at 0.", loop.source, "Try another loop.")
        body = tuple(ir.replace_variable(node, axis.name, axis.index - by) for node in loop.body)
        moved = ir.Axis(axis.name, axis.start + by, axis.stop + by)
        return sdfg.replace(loop, loop.but(axes=(moved,), body=body))

    assert [each.applies for each in graph.explain("shift_axis")] == [False, True, True]
    assert "shift_axis" in {match.name for match in graph.matches()}
    result = graph.apply("shift_axis", at="k", by=3)
    assert result.sdfg.body[-2].axis.start == 3 and result.history[-1].name == "shift_axis"
    agree_with(result.compile(), sweep, *ARGS)


def test_ones_own_faulty_transformation_is_caught(graph, own_registry):
    @df.transformation
    def unwrap(sdfg, loop: ir.Loop):
        return sdfg.replace(loop, *loop.body)

    @df.transformation
    def forgetful(sdfg):
        pass

    with pytest.raises(df.Error, match="the symbol k is not defined"):
        graph.apply("unwrap", at="k")
    with pytest.raises(TypeError, match="forgetful must return"):
        graph.apply("forgetful")


def test_a_transformation_needs_annotated_nodes_and_a_name_of_its_own(own_registry):
    def tile(sdfg):
        return sdfg

    with pytest.raises(ValueError, match="built-in"):
        df.transformation(tile)
    with pytest.raises(TypeError, match="annotated"):
        df.transformation(lambda sdfg, node: sdfg)


def test_annotations_give_a_graph_without_arguments():
    def affine(a: df.float64[N, M], x: df.float64[M], y: df.float32[N + 1], scale: float):
        return scale * (a @ x) + y[1:]

    graph = df.program(affine).graph()
    assert graph.sdfg.containers["a"].shape == (ir.Index.of("N"), ir.Index.of("M"))
    for n, m in ((3, 4), (5, 2)):
        agree_with(graph.run, affine, sample((n, m)), sample(m), sample(n + 1, "f4"), 0.5)
    with pytest.raises(df.Error, match="x"):
        graph.run(sample((3, 4)), sample(5), sample(4, "f4"), 0.5)


def test_annotations_may_fix_a_size():
    def norms(points: df.float64[N, 3], weight: df.float64[1], turns: int):
        return (points**2).sum(axis=1) * weight * turns

    graph = df.program(norms).graph()
    agree_with(graph.run, norms, sample((4, 3)), sample(1), 5)
    with pytest.raises(df.Error, match="points"):
        graph.run(sample((4, 2)), sample(1), 5)


def test_annotations_that_do_not_suffice():
    def missing(a: df.float64[N], b):
        return a + b

    def indirect(a: df.float64[2 * N]):
        return a

    with pytest.raises(TypeError, match="annotation for b"):
        df.program(missing).graph()
    with pytest.raises(TypeError, match="symbol N"):
        df.program(indirect).graph()
    with pytest.raises(ValueError, match="identifier"):
        df.symbol("a b")
    for size in (N / 2, 2.5, "N", -1):
        with pytest.raises(ValueError, match="a size must"):
            df.float64[size]


def mixture(a, x, bins):
    h = np.zeros(4)
    for i in df.map[0 : len(bins)]:
        h[bins[i]] += x[i]
    for _ in range(3):
        a[1:-1] = (a[:-2] + a[2:]) / 2
    t = np.exp(a - a.max(axis=1, keepdims=True))
    return (t / t.sum(axis=0)).T @ a, h


def print_everything():
    graph = traced(mixture, sample((5, 4)), sample(6), np.arange(6) % 4)
    print(graph, graph.lower(), graph.simplify().matches(), graph.simplify().cost())
    for target in ("cpu", "opencl"):
        print(graph.optimize(target).code(target))


def test_the_graph_and_the_code_do_not_depend_on_the_hash_seed():
    command = [sys.executable, "-c", "import tests.test_graph as t; t.print_everything()"]
    root = Path(__file__).parent.parent
    first, *others = (
        subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    )
    assert first and all(other == first for other in others)


@pytest.mark.parametrize("table", [np.arange(6.0), np.arange(12.0)[::-2], np.ones((2, 6)).T[:, 0]])
def test_a_graph_holds_an_outside_array_as_it_was(table):
    graph = df.program(lambda a: a * table).graph(np.ones(6))
    before = table.copy()
    table += 1
    for run in (graph.run, graph.compile()):
        np.testing.assert_array_equal(run(np.ones(6)), before)
