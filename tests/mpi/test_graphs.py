"""Distributed graphs as one process sees them."""

import pytest
import sympy

import dataflow as df
from dataflow import mpi
from tests.mpi import programs as p
from tests.support import agree_with, sample


def evaluated(formulas, **values):
    symbols = sympy.Tuple(*formulas).free_symbols
    return [sympy.sympify(x).subs({s: values[s.name] for s in symbols}) for x in formulas]


def test_volumes_are_formulas():
    graph = df.program(p.jacobi).graph(sample((9, 9)), 2)
    with pytest.raises(ValueError, match="not distributed"):
        mpi.traffic(graph)
    rows = graph.apply("distribute")
    sizes = {"steps": 10, "u_n0": 50, "u_n1": 100, "u_total0": 500, "u_total1": 1000}
    assert evaluated(mpi.traffic(rows), **sizes) == [10 * 2 * 100 * 8, 10, 0, 0]
    gram = df.program(p.gram).graph(sample((30, 20))).apply("distribute")
    assert evaluated(mpi.traffic(gram), a_n1=20) == [0, 0, 20 * 20 * 8, 1]


def test_messages_are_nodes_and_are_drawn_as_such():
    graph = df.program(lambda u: (u[1:] - u[:-1]).max()).graph(sample(9)).apply("distribute")
    assert all(f"call mpi_{step}" in repr(graph) for step in ("exchange", "receive", "allreduce"))
    assert "node message" in graph._repr_mimebundle_()["image/svg+xml"]


def test_plain_arrays_run_as_one_rank(target):
    graph = df.program(p.periodic).graph(sample((9, 9)), 2).apply("distribute")
    agree_with(graph.optimize(target).compile(target), p.periodic, sample((7, 12)), 3)


def test_a_recipe_may_distribute():
    recipe = df.program(p.corners).graph(sample((9, 9))).apply("distribute").recipe()
    for _ in range(2):
        agree_with(df.program(p.corners, recipe=recipe), p.corners, sample((9, 9)))


def test_a_product_of_rows_that_lie_apart_is_refused():
    def mismatched(a):
        coarse = a[::2] * 2
        return coarse.T @ a[: len(coarse)]

    with pytest.raises(df.Refused, match="across all ranks"):
        df.program(mismatched).graph(sample((40, 20))).apply("distribute")


def test_a_window_covers_a_read_that_two_branches_repeat_over_different_ranges():
    def weighted(a):
        out = a.copy()
        for i in range(len(a)):
            for d in range(6):
                if d < 5:
                    out[i] = out[i] * 0.25 + a[d + 7]
                if d > 0:
                    out[i] = out[i] * 0.5 + a[d + 7]
        return out

    graph = df.program(weighted).graph(a := sample(45)).optimize(skip=["scheduling"])
    agree_with(graph.apply("distribute").run, weighted, a)


def test_export_is_refused(tmp_path):
    with pytest.raises(df.UnsupportedError, match="before `distribute`"):
        df.program(p.corners).graph(sample((9, 9))).apply("distribute").export(tmp_path)


def test_a_graph_that_has_been_tiled_in_time():
    def smooth(u, steps):
        for _ in range(steps):
            u[1:-1] = u[:-2] + u[2:]

    graph = df.program(smooth).graph(sample((9, 9)), 2).optimize()
    assert "phase" in repr(graph)
    with pytest.raises(df.Refused, match="cannot be distributed"):
        graph.apply("distribute", axis=1)
