"""Programs that a C compiler once got wrong."""

import numpy as np
import pytest

import dataflow as df
from tests.support import agree_with, sample


def test_gcc_keeps_the_tasks_of_a_small_elimination():
    def repeated(a, b):
        total = 0 * b
        for k in range(3):
            total = total + np.linalg.solve(a + k, b)
        return total, np.linalg.inv(a[:, :2].T @ a[:, :2])

    agree_with(df.program(repeated), repeated, sample((2, 2)), sample((2, 6), seed=1))


def stores_around_a_store(b, x, k):
    for i in range(len(b)):
        b[i, 3] = x[i]
        b[i, k] = x[1]
        b[i, 2] = x[2]


def stores_around_a_load(b, x, k):
    for i in range(len(b)):
        b[i, 0] = x[i]
        x[i] = b[i, k] * 3
        b[i, 1] = 7


def updates_from_both_ends(b, x, k):
    n = b.shape[1]
    for i in range(0, len(b), 2):
        for j in range(2):
            b[i, j] = x[j - 1]
            b[i, n - 1 - k - j] += x[j - 1]


@pytest.mark.parametrize(
    "function", [stores_around_a_store, stores_around_a_load, updates_from_both_ends]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gcc_keeps_the_order_within_an_iteration_in_lanes(function, dtype):
    program = df.program(function)
    for k in range(4):
        agree_with(program, function, sample((67, 4), dtype), sample((67,), dtype, seed=1), k)


def test_gcc_rounds_the_products_of_a_rotation():
    def rotated(points, c, s):
        result = np.empty_like(points)
        for i in range(len(points) // 2):
            result[2 * i] = points[2 * i] * c - points[2 * i + 1] * s
            result[2 * i + 1] = points[2 * i] * s + points[2 * i + 1] * c
        return result

    points = sample(1000)
    assert (df.program(rotated)(points, 0.6, 0.8) == rotated(points, 0.6, 0.8)).all()


def test_gcc_rounds_the_terms_of_a_complex_product():
    a, b = sample(1003, complex), sample(1003, complex, seed=1)
    got = df.program(lambda a, b: a * b)(a, b)
    assert (got.real == a.real * b.real - a.imag * b.imag).all()
    assert (got.imag == a.real * b.imag + a.imag * b.real).all()


def rounded_in_place(a):
    for i in range(len(a)):
        a[i] = round(a[i])
    return a


@pytest.mark.parametrize(
    "function",
    [
        rounded_in_place,
        lambda a: a.astype(np.int64).astype(a.dtype),
        lambda a: a.astype(np.int32).astype(a.dtype) * 0.5,
        lambda a: np.abs(a).astype(np.uint64).astype(a.dtype),
        lambda a: 0.0 - a.astype(np.int16),
        lambda a: 0.0 - (a > 0),
        lambda a: 0.0 - np.abs(a),
        lambda a: np.abs(a) / -1.0 + 0.0,
        lambda a: 0.0 - np.arange(len(a)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gcc_keeps_the_sign_of_zero(function, dtype):
    a = np.tile(np.array([-0.3, 0.3, -0.0, 0.0, -1.2], dtype), 9)
    got, expected = df.program(function)(a.copy()), function(a.copy())
    assert got.dtype == expected.dtype
    assert got.tobytes() == expected.tobytes()
