"""What the automatic pipeline makes of typical programs."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir.verify import verify
from dataflow.transformations.gpu import mapping
from tests.support import agree_or_raise_with, agree_with, sample


def arrays(graph):
    return [x for x in graph.sdfg.walk() if isinstance(x, ir.Allocate) and x.container.shape]


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2] + u[1:-1, 2:]
        u[0] = u[-1]
        if u[-1, -1] > 100:
            break


@pytest.mark.parametrize("shape", [(5, 6), (2, 6), (3, 2), (0, 4)])
@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_stencil_in_place_swaps_buffers(shape, steps):
    graph = df.program(jacobi).graph(sample((5, 6)), 4).optimize()
    assert [x.container.shape for x in arrays(graph)] == [graph.sdfg.arguments[0].shape]
    raising = IndexError if shape[0] == 0 else ()
    agree_or_raise_with(graph.run, raising, jacobi, sample(shape), steps)
    agree_or_raise_with(graph.compile(), raising, jacobi, sample(shape), steps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_keep_their_special_values(dtype, target):
    def powers(x):
        return x**3, x**-3, x**12, x**-2, x**1.5, x**-1.5, x**-0.5, x**2.5

    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, 0.3, 7], dtype)
    program = df.program(powers, target=target)
    with df.config.override(math="fast"):
        expanded = program.graph(x).optimize(target)
    assert "power(" not in repr(expanded)
    with np.errstate(all="ignore"):
        for got, want in zip((*program(x), *expanded.run(x)), 2 * powers(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)
            assert np.array_equal(np.signbit(got[:4]), np.signbit(want[:4]))


def test_swapping_buffers_takes_one_more_array_and_allocates_nothing_in_a_turn():
    graph = df.program(jacobi).graph(sample((9, 9)), 3).optimize("cpu", skip="scheduling")
    assert [graph.sdfg.ancestors(twin) for twin in arrays(graph)] == [[]]


def test_scatters_check_their_computed_indices_in_the_same_pass():
    def deposit(grid, x, y):
        i, j = x.astype(np.int64), y.astype(np.int64)
        fx, fy = x - i, y - j
        np.add.at(grid, (i, j), (1 - fx) * (1 - fy))
        np.add.at(grid, (i + 1, j), fx * (1 - fy))
        np.add.at(grid, (i, j + 1), (1 - fx) * fy)
        np.add.at(grid, (i + 1, j + 1), fx * fy)

    args = np.zeros((12, 13)), np.linspace(0, 10, 50), np.linspace(0, 11, 50)
    graph = df.program(deposit).graph(*args).optimize("cpu", skip="scheduling")
    assert sum(isinstance(x, ir.Map) for x in graph.sdfg.walk()) == 1


def test_a_broadcast_that_is_only_reduced_is_never_allocated():
    def nearest(p, q):
        return ((p[:, None] - q[None]) ** 2).sum(axis=2).min(axis=1)

    graph = df.program(nearest).graph(sample((4, 6)), sample((5, 6))).optimize()
    sizes = {"p_n0": 10**6, "q_n0": 10**6, "p_n1": 6}
    for let in (
        x for x in graph.sdfg.walk() if isinstance(x, ir.Let) and x.names - {x.name} <= sizes.keys()
    ):
        sizes[let.name] = let.value.evaluate(sizes)
    assert sum(x.container.size.evaluate(sizes) for x in arrays(graph)) < 10 * 10**6


def test_a_loop_that_counts_and_sums_under_a_condition_is_parallel():
    def tally(a):
        count, total = 0, 0.0
        for i in range(len(a)):
            if a[i] > 0:
                count += 1
                total += a[i]
        return count, total

    graph = df.program(tally).graph(sample(9)).optimize()
    assert not any(isinstance(x, ir.Loop) for x in graph.sdfg.walk())
    for a in (sample(9), -np.ones(3)):
        agree_with(graph.run, tally, a)


def test_a_kernel_with_large_temporaries_is_launched_in_batches(monkeypatch):
    def smoothed_rows(a):
        for i in range(len(a)):
            running = np.cumsum(a[i])
            a[i] = running[::-1] - running

    monkeypatch.setattr(mapping, "_SCRATCH", ir.Index.of(20))
    graph = df.program(smoothed_rows).graph(sample((7, 6))).optimize("opencl")
    verify(graph.sdfg)
    for_short_rows = [x for x in graph.sdfg.walk() if getattr(x, "schedule", None) == "grid"][-1]
    assert isinstance(graph.sdfg.parents[for_short_rows], ir.Loop)
    agree_with(graph.run, smoothed_rows, sample((7, 6)))
