"""Near singularity, a compiled `solve`, `inv` or `det` does what LAPACK does."""

import functools

import numpy as np
import pytest
from numpy import linalg

import dataflow as df
from dataflow import ir
from dataflow.frontend.build_graph import build_graph
from tests.support import BACKENDS, require, sample

TEXTBOOK = np.arange(1.0, 10).reshape(3, 3)


def nearly_singular(order, dtype, count):
    """Of too low a rank, exactly or up to rounding, with columns of many scales."""
    rng = np.random.default_rng(order)
    for k in range(count):
        u, v = rng.integers(-9, 10, (order, order - 1)), rng.integers(-9, 10, (order - 1, order))
        a = u @ v * (1 + 2j if dtype is complex else 1.0) / (1, 10, 3)[k % 3]
        yield a * 10.0 ** rng.integers(-20, 20, order) if k % 4 == 0 else a


def in_turns(a, b):
    x = b[0]
    for i in range(len(a)):
        x = linalg.solve(a[i], x)
    return x


def in_a_loop(a, b):
    x = np.empty_like(b)
    for i in range(len(a)):
        x[i] = linalg.solve(a[i], b[i])
    return x


def in_a_map(a, b):
    x = np.empty_like(a)
    for i in df.map[0 : len(a)]:
        x[i] = linalg.inv(a[i])
    return x


def in_two_loops(a, b):
    x = np.empty((len(a), len(a)), a.dtype)
    for i in range(len(a)):
        for j in range(len(a) - 1, -1, -1):
            x[i, j] = linalg.det(a[j]) * (i + 1)
    return x


def summed(a, b):
    total = a.dtype.type(0)
    for i in df.map[0 : len(a)]:
        total += linalg.det(a[i])
    return total


def updating(a, b):
    """A repeated iteration would double its element twice."""
    x = b[:, 0].copy()
    for i in range(len(a)):
        x[i] *= 2
        x[i] *= linalg.det(a[i])
    return x


def stacked(a, b):
    return linalg.solve(a, b[0]), linalg.det(a)


def outcome(function, *args):
    try:
        result = function(*args)
    except linalg.LinAlgError:
        return None
    return np.concatenate([np.ravel(x) for x in (result if type(result) is tuple else [result])])


def assert_as_lapack(compiled, function, order, dtype=float, count=30):
    regular = sample((order, order), dtype) + 12 * np.eye(order)
    b, outcomes = sample((3, order), dtype), []
    for matrix in nearly_singular(order, dtype, count):
        a = np.stack([regular, regular.T, matrix])
        want, got = outcome(function, a, b), outcome(compiled, a, b)
        assert (got is None) == (want is None), matrix
        if want is not None:
            # In turns, the right side has been rounded, which only the largest elements survive.
            floor = 1e-9 * abs(want).max() if function is in_turns else 0
            np.testing.assert_allclose(got, want, rtol=1e-9, atol=floor)
        outcomes.append(want is None)
    return set(outcomes)


@pytest.mark.parametrize("function", [in_turns, in_a_loop, in_a_map, stacked])
def test_it_raises_exactly_where_lapack_does(function):
    assert assert_as_lapack(df.program(function), function, 3, count=300) == {True, False}


@pytest.mark.parametrize("function", [in_two_loops, summed, updating])
def test_determinants(function):
    assert_as_lapack(df.program(function), function, 3)


@pytest.mark.parametrize("order, dtype", [(2, complex), (6, float), (9, float)])
def test_other_orders(order, dtype):
    assert_as_lapack(df.program(in_a_map), in_a_map, order, dtype, count=300)


@pytest.mark.parametrize("function", [in_a_map, stacked])
def test_on_opencl(function):
    require("opencl")
    assert_as_lapack(df.program(function, target="opencl"), function, 3)


def test_the_cuda_library_leaves_them_to_lapack():
    require("g++")
    assert_as_lapack(BACKENDS["emulated"](stacked), stacked, 8, count=10)


@pytest.mark.parametrize("function", [in_a_loop, in_a_map, in_two_loops, summed])
def test_the_loop_stays_parallel(function):
    a = np.resize(TEXTBOOK, (50, 3, 3))
    graph = df.Graph(build_graph(function, (a, np.ones((50, 3))), {}, True).sdfg).optimize("cpu")
    loops = [node for node in graph.sdfg.body if isinstance(node, ir.Loop)]
    assert not any(loop.contains(ir.HostCall) for loop in loops)


def test_well_conditioned_systems_make_no_call(monkeypatch, lapack_through_python):
    compiled, calls = df.program(in_a_loop), []
    a = (sample((40, 3, 3)) + 12 * np.eye(3)) * [1e-30, 1, 1e30]
    compiled(a, b := sample((40, 3)))
    module = linalg._linalg
    spy = functools.partial(lambda real, *args: calls.append(1) or real(*args), module._commonType)
    monkeypatch.setattr(module, "_commonType", spy)
    compiled(a, b)
    assert not calls
    a[7] = 1 + 1e-12 * np.eye(3)
    compiled(a, b)
    assert len(calls) == 1


def test_a_determinant_whose_pivots_overflow_on_the_way():
    a = np.diag([1e200, 1e200, 1e-300])[None]
    np.testing.assert_allclose(df.program(summed)(a, a), 1e100, rtol=1e-12)
