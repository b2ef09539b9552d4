"""The public queries, and the verifier that analyses maps again."""

import numpy as np
import pytest

import dataflow as df
from dataflow import analysis, ir
from tests.cases import APPS
from tests.support import sample

log = df.callback(lambda value: None)


def simplified(function, *args):
    return df.program(function).graph(*args).simplify().sdfg


def loops(sdfg):
    return [node for node in sdfg.walk() if isinstance(node, ir.Loop)]


def independent(a):
    for i in range(len(a)):
        a[i] += 1


def recurrence(a):
    for i in range(2, len(a)):
        a[i] = a[i - 2]


def shift_left(a):
    for i in range(len(a) - 1):
        a[i] = a[i + 1]


def backwards(a):
    for i in range(len(a) - 4, -1, -3):
        a[i] = a[i + 3]


def last_wins(a):
    for i in range(len(a)):
        a[0] = i


def logging(a):
    for i in range(len(a)):
        log(a[i])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (independent, None),
        (recurrence, ("flow", (2,))),
        (shift_left, ("anti", (1,))),
        (backwards, ("flow", (1,))),
        (last_wins, ("output", None)),
        (logging, ("effect", None)),
    ],
)
def test_what_a_loop_carries(function, expected):
    sdfg = simplified(function, sample(12))
    found = analysis.carried(sdfg, loops(sdfg)[0])
    assert (found and (found.kind, found.distance)) == expected


@pytest.mark.parametrize(("shift", "is_legal"), [(-1, True), (1, False)])
def test_an_order_of_axes(shift, is_legal):
    def sweep(a):
        for i in range(1, a.shape[0]):
            for j in range(1, a.shape[1] - 1):
                a[i, j] = a[i - 1, j + shift]

    sdfg = df.program(sweep).graph(sample((6, 7))).optimize(skip=["loop_to_map", "scheduling"]).sdfg
    assert analysis.preserves(sdfg, loops(sdfg)[0], (0, 1))
    verdict = analysis.preserves(sdfg, loops(sdfg)[0], (1, 0))
    assert (bool(verdict), verdict.dependence is None) == (is_legal, is_legal)


def test_two_nodes_that_commute_or_do_not():
    def steps(a, b):
        a[:2] = 1
        b[:] = 2
        a[2:] = 3
        a[1:3] = 4
        log(0)

    sdfg = simplified(steps, sample(8), sample(9))
    *fills, call = (x for x in sdfg.body if isinstance(x, ir.Fill | ir.HostCall))
    assert [bool(analysis.can_reorder(sdfg, fills[0], x)) for x in fills[1:]] == [True, True, False]
    assert analysis.can_reorder(sdfg, call, fills[1]).dependence.kind == "effect"


def test_a_condition_at_a_node():
    sdfg = simplified(recurrence, sample(12))
    (loop,) = loops(sdfg)
    at_least = [ir.apply("less_equal", ir.Index.of(k), loop.axis.index) for k in (2, 3)]
    assert [analysis.proves(sdfg, loop.body[-1], x) for x in at_least] == [True, False]


@pytest.mark.parametrize("kind", [ir.Map, lambda *parts: ir.Reduce(*parts, accumulators=("a",))])
def test_deep_validation_finds_a_race(kind):
    sdfg = simplified(recurrence, sample(12))
    (loop,) = loops(sdfg)
    graph = df.Graph(sdfg.replace(loop, kind(loop.axes, loop.body)))
    graph.validate()
    with pytest.raises(df.Error, match=r"not independent.* writes a\[2\]"):
        graph.validate(deep=True)


@pytest.mark.parametrize("name", ["gray_scott", "kmeans", "pic_two_stream", "smith_waterman"])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.sampled(one_in=3)
def test_optimised_graphs_are_free_of_races(name, target):
    function, (args, *_) = APPS[name].load()
    df.program(function).graph(*args).optimize(target).validate(deep=True)


def calls(function, *args):
    graph = df.program(function).graph(*args).optimize(skip=["scheduling"])
    np.testing.assert_allclose(graph.run(*args), function(*args))
    return graph.sdfg, [node for node in graph.sdfg.walk() if isinstance(node, ir.HostCall)]


def test_a_pure_routine_is_dropped_merged_and_hoisted():
    def unused(a):
        np.fft.fft(a)
        return a + 1

    def invariant(a, steps):
        total = np.zeros_like(a)
        for _ in range(steps):
            total = total * 0.5 + np.sort(a)
        return total

    a = sample(40)
    assert not calls(unused, a)[1]
    assert len(calls(lambda a: np.fft.fft(a) * np.fft.fft(a), a)[1]) == 1
    assert len(calls(lambda a: np.fft.fft(a) * np.fft.fft(a, norm="ortho"), a)[1]) == 2
    sdfg, (call,) = calls(invariant, a, 3)
    assert not any(isinstance(outer, ir.Loop) for outer in sdfg.ancestors(call))


def test_maps_fuse_across_a_routine_that_may_raise():
    def around(a, m):
        t = a * 2
        np.linalg.eigvalsh(m)
        return t + 1

    sdfg, kept = calls(around, sample(40), np.eye(9))
    assert (len(kept), sum(isinstance(node, ir.Map) for node in sdfg.body)) == (1, 1)


def test_buffers_that_each_iteration_swaps_for_itself_are_no_race():
    def smoothed_rows(a, steps):
        for i in range(len(a)):
            old, new = a[i].copy(), a[i].copy()
            for _ in range(steps):
                new[1:] = old[:-1] + 1
                old, new = new, old
            a[i] = old

    sdfg = df.program(smoothed_rows).graph(np.zeros((3, 5)), 2).lower().sdfg
    loop = next(node for node in sdfg.body if isinstance(node, ir.Loop))
    assert loop.contains(ir.Attach)
    df.Graph(sdfg.replace(loop, ir.Map(loop.axes, loop.body))).validate(deep=True)
