"""Products are as accurate as NumPy's, and no result depends on the number of threads."""

import os

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.support import require

LONG = 200_001
IS_FULL = bool(os.environ.get("TEST_FULL"))


def positive(shape, dtype="f4", seed=0):
    rng = np.random.default_rng(seed)
    return (rng.random(shape) + (1j * rng.random(shape) if dtype == "c8" else 0)).astype(dtype)


def product(a, b):
    return a @ b


def row_by_row(a, x):
    out = np.empty((len(x), len(a)), a.dtype)
    for i in range(len(x)):
        out[i] = a @ x[i]
    return out


PRODUCTS = {
    "matrix-vector": (product, (2, 10 * LONG), (10 * LONG,)),
    "vector-matrix": (product, (LONG,), (LONG, 5)),
    "dot": (product, (20 * LONG,), (20 * LONG,)),
    "thin": (product, (2, LONG), (LONG, 3)),
    "tiled": (product, (2, 32, LONG // 4), (2, LONG // 4, 33)),
    "rows": (row_by_row, (20, LONG), (10, LONG)),
}
USUAL = [(name, "cpu", "f4") for name in PRODUCTS]
USUAL += [("tiled", "opencl", "f4"), ("dot", "cpu", "c8")]
ALL = [(name, t, dtype) for name in PRODUCTS for t in ("cpu", "opencl") for dtype in ("f4", "c8")]


@pytest.mark.parametrize("name, target, dtype", ALL if IS_FULL else USUAL)
def test_long_products_in_single_precision(name, target, dtype):
    if target == "opencl":
        require("opencl")
    function, left, right = PRODUCTS[name]
    a, b = positive(left, dtype), positive(right, dtype, seed=1)
    exact = function(*(x.astype(np.promote_types(dtype, float)) for x in (a, b)))
    got = df.program(function, target=target)(a, b)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, exact, rtol=1.5e-6 if name == "tiled" else 2e-7)


def chain(a, b, x):
    return a @ b @ x


@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_chain_underflows_and_overflows_where_numpy_does(columns):
    compiled = df.program(chain)
    for scales in [(25, -25, -25), (-25, -25, 25), (-25, 25, 25), (25, 25, -25), (0, 0, 0)]:
        shapes = (101, 101), (101, 101), (101, *columns)
        args = [positive(s) * np.float32(10.0**k) for s, k in zip(shapes, scales, strict=True)]
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(compiled(*args), chain(*args), rtol=1e-5)


def named(a, b, x):
    t = a @ b
    return t @ x


@pytest.mark.parametrize(
    "function, is_kept",
    [
        (chain, False),
        (lambda a, b, x: (a @ b) @ x, True),
        (lambda a, b, x: a.dot(b).dot(x), True),
        (lambda a, b, x: np.dot(a, b) @ x, True),
        (lambda a, b, x: np.dot(np.dot(a, b), x), True),
        (named, True),
    ],
)
def test_a_written_order_is_kept(function, is_kept):
    a = positive((40, 40), float)
    graph = df.program(function).graph(a, a + 1, a[0] + 1).optimize("cpu")
    assert any(isinstance(node, ir.Library) for node in graph.sdfg.body) == is_kept


def reductions(w, labels):
    table, peaks = w.reshape(-1, 500), np.full(5, -np.inf)
    np.maximum.at(peaks, labels, w)
    sums = np.bincount(labels, w), w.reshape(-1, 5).sum(axis=0), table.sum(axis=0), w.sum()
    return *sums, peaks, table[:, 0] @ table, np.cumsum(w), np.histogram(w, 7, weights=w)[0]


def in_tiles(w, labels):
    a = w.reshape(-1, 1000)[:200]
    total = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            total += np.tanh(a[i] @ a[j] / 300)
    return (total,)


@pytest.mark.parametrize("function", [reductions, in_tiles])
def test_results_do_not_depend_on_the_threads(function):
    w = positive(1_000_000, float)
    first, *others = (df.program(function, threads=k)(w, (w * 5).astype(int)) for k in (1, 3, 32))
    for other in others:
        for got, want in zip(other, first, strict=True):
            np.testing.assert_array_equal(got, want)
