"""Work, bytes moved and peak memory, against counts made by hand."""

import numpy as np
import pytest
import sympy

import dataflow as df
from tests.graphs import M, N, building


def graph_of(function):
    return df.program(function).graph().simplify()


def test_fusion_saves_traffic_and_memory_but_no_work():
    def axpy(x: df.float64[N], y: df.float64[N]):
        return 2 * x + y

    graph = graph_of(axpy)
    assert graph.cost() == (2 * N, 40 * N, 16 * N)
    assert graph.apply("inline_producer").cost() == (2 * N, 24 * N, 8 * N)


def test_a_matrix_product_costs_the_same_work_when_expanded():
    def product(a: df.float32[N, M], b: df.float32[M, N]):
        return a @ b

    graph = graph_of(product)
    assert graph.cost() == (2 * N**2 * M, 8 * N * M + 4 * N**2, 4 * N**2)
    assert graph.apply("expand_library").cost().work == 2 * N**2 * M


def test_a_triangle_is_summed_and_a_scope_can_be_asked_for():
    def triangle(a: df.float64[N, N]):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] *= 2

    graph = graph_of(triangle)
    assert graph.cost().work == graph.cost(at="i").work == sympy.expand(N * (N - 1) / 2)
    assert graph.cost(at="j").work == df.symbol("i")
    with pytest.raises(ValueError, match="no loop or map at 'z'"):
        graph.cost(at="z")


@pytest.mark.parametrize("size", [1, 8, 13])
def test_tiling_does_not_change_the_work(size):
    def doubled(a: df.float64[N]):
        return a * 2

    work = graph_of(doubled).apply("tile", sizes=(4,)).cost().work
    assert work.subs(N, size).doit() == size


def test_memory_is_free_after_its_last_use():
    def chain(a: df.float64[N]):
        return np.sin(np.cos(np.exp(np.abs(a))))

    assert graph_of(chain).cost().peak_memory == 16 * N


def test_memory_is_held_while_a_view_of_it_is_used():
    builder, a = building(a=N)
    view = builder.view("view", builder.temporary("first", df.float64[N])[::-1])
    builder.copy(builder.temporary("second", df.float64[N]), view)
    assert builder.graph().cost().peak_memory == 16 * N


def test_a_branch_counts_as_its_costlier_arm():
    def either(a: df.float64[N], b: df.float64[N, N], flag: int):
        if flag:
            a[:] = 1
        else:
            b[:] = 1

    assert graph_of(either).cost().bytes_moved == 8 * N**2


def test_a_while_loop_has_a_symbol_for_its_trips():
    def halve(a: df.float64[N]):
        while a[0] > 1:
            a /= 2

    work = graph_of(halve).cost().work
    (trips,) = work.free_symbols - {N}
    assert trips.name.startswith("trips") and work.coeff(N) == trips
