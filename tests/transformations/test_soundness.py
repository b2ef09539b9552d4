"""Where an argument for a transformation's safety is easy to get wrong."""

import sys

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.graphs import M, N, building, counting, nodes, outline, traced
from tests.support import agree_or_raise_with, agree_with


def test_a_write_through_a_view_is_not_invariant():
    builder, a, b = building(a=(N,), b=(N,))
    tail = builder.view("tail", a[1:])
    with builder.loop(i=N) as i:
        builder.write(tail[0], 5.0)
        builder.write(b[i], a[1])
        builder.write(a[1], 7.0)
    assert not builder.graph().matches("hoist_invariants")


def test_a_select_does_not_read_a_view_before_its_base_is_written():
    builder, a = building(a=(N,))
    cell, result = (builder.temporary(name, df.float64[()]) for name in ("cell", "result"))
    view = builder.view("view", cell.reshape(1))
    builder.write(cell[()], 0.0)
    with builder.branch(a[0] > 0):
        builder.write(cell[()], 1.0)
        builder.write(result[()], view[0])
    graph = builder.graph()
    (branch,) = nodes(graph, ir.Branch)
    both = branch.but(otherwise=tuple(node.but(id=0) for node in branch.then))
    assert not df.Graph(graph.sdfg.replace(branch, both)).matches("branch_to_select")


def test_an_edge_between_symbolic_shapes_of_one_rank_pairs_in_row_major_order():
    builder, a = building(a=(N, M))
    wide = builder.temporary("wide", df.float64[N, 2 * M])
    tall = builder.temporary("tall", df.float64[2 * N, M])
    builder.copy(wide[:, 0:M], a)
    builder.copy(wide[:, M : 2 * M], a)
    builder.copy(tall, wide)
    builder.returns(tall)
    graph = builder.graph()
    agree_with(graph.lower().run, graph.run, counting(2, 3))


def test_a_combiner_cannot_hide_a_use_of_a_symbol():
    builder, a, top = building(a=(N,), top=(1,))
    weight = builder.let("weight", a[0])
    with builder.map(i=N) as i:
        builder.write(top[0], a[i], wcr=lambda old, new: old + weight * new)
    with pytest.raises(df.Error, match="a combiner uses other values"):
        builder.graph()


def test_a_limit_that_stands_for_none_does_not_overflow():
    def head(a, limit):
        return min(min(limit, 3) + 1, len(a)), min(2 * min(limit, len(a)), 100)

    agree_with(df.program(head), head, counting(6), sys.maxsize)


def test_a_score_that_stands_for_none_does_not_overflow():
    def local_score(opened, extended):
        return max(max(opened, extended) - 2, 0)

    agree_with(df.program(local_score), local_score, -sys.maxsize, 5)


def shifted(a, bounds):
    for i in range(bounds[0], bounds[1]):
        a[i + 1] = 0


def from_the_second(a, bounds):
    for i in range(int(bounds[0]) + 1, bounds[1]):
        a[i] = 0


@pytest.mark.parametrize("function", [shifted, from_the_second])
@pytest.mark.parametrize("stop", [-sys.maxsize - 1, 3, sys.maxsize])
@pytest.mark.parametrize("start", [-sys.maxsize - 1, 0, sys.maxsize - 1])
def test_a_hoisted_check_does_not_overflow(function, start, stop):
    args = counting(6), np.array([start, stop])
    graph = traced(function, *args).simplify().apply("hoist_checks")
    assert "IndexError" not in nodes(graph, ir.Loop)[0].errors
    agree_or_raise_with(graph.run, IndexError, function, *args)


def test_fission_keeps_an_access_with_its_check():
    def gather(a, b, out):
        for i in range(len(out)):
            out[i] = b[i]

    graph = traced(gather, counting(3), counting(4), counting(5)).simplify()
    with pytest.raises(df.Refused, match="check"):
        graph.apply("fission", after=1)


def test_a_loop_that_may_not_end_waits_for_the_checks_before_it():
    def depths(parent):
        out = np.empty_like(parent)
        for i in range(len(parent)):
            if parent[i] >= i:
                raise ValueError("not a tree")
        for i in range(len(parent)):
            k = parent[len(parent) - 1 - i]
            while k != 0 and k != -1:
                k = k // 2 if k < 9 else k
            out[i] = k
        return out

    parent = np.array([-1, 0, 9])
    graph = traced(depths, parent).simplify()
    for loop in nodes(graph, ir.Loop):
        graph = graph.apply("loop_to_map", at=loop)
    with pytest.raises(df.Refused, match="may not end"):
        graph.apply("fuse_maps")


def test_many_conditional_updates_make_a_small_reduction():
    def score(a):
        total = 0.0
        for i in range(len(a)):
            for level in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12):
                if a[i] > level:
                    total += level
        return total

    graph = traced(score, counting(9)).simplify().apply("detect_reduction")
    assert outline(graph) == "reduce1"
    assert len(repr(graph)) < 3000
    agree_with(graph.run, score, counting(9))


def test_a_series_of_integer_steps_makes_a_small_graph():
    def mix(k):
        for _ in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12):
            k = k // 2 + k % 3
        return k

    graph = traced(mix, 100_000).simplify()
    assert len(repr(graph)) < 20_000
    agree_with(graph.run, mix, 100_000)


def test_a_vector_map_that_gains_an_array_still_compiles():
    builder, a, out = building(a=(N,), out=(N,))
    with builder.map("vector", i=N) as i:
        builder.write(out[i], a[i] + a[i // 2])
    graph = builder.graph()
    agree_with(graph.apply("local_storage").compile(), graph.run, counting(5), np.zeros(5))
