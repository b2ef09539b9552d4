"""Sorting, searching, sets and quantiles."""

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend.numpy.functions.sorting import SHORT
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    agree_with,
    layouts,
    refuses,
    sample,
)

SPECIAL = np.array([np.nan, 1, -np.inf, 0.0, np.nan, -0.0, np.inf, 1])
COMPLEX = np.array([1 + 2j, complex(np.nan, 0), 1 - 1j, complex(3, np.nan), 0, 1 - 1j])
TIES = sample((4, 5), np.int8) // 4


def both_sorts(a, axis=-1):
    return np.sort(a, axis), a.argsort(axis, kind="stable")


def compiled_sorts(a, axis=-1):
    """On a GPU, a sort in a map is compiled into its kernel."""
    values, order = np.empty_like(a), np.empty(a.shape, np.intp)
    for _ in df.map[0:1]:
        values[...], order[...] = both_sorts(a, axis)
    return values, order


@pytest.mark.parametrize(
    "a",
    [
        *(sample(SHORT + 3, dtype) for dtype in (bool, np.uint8, np.int64, np.float16, np.float32)),
        *(SPECIAL, COMPLEX, sample(0), sample(1), sample((0, 2)), sample(())),
    ],
)
def test_order(a):
    agree_or_raise(np.exceptions.AxisError, both_sorts, a)
    agree_or_raise(np.exceptions.AxisError, compiled_sorts, a)


@pytest.mark.parametrize(("a", "axis"), list(zip(layouts(TIES), [0, 1, None, 2], strict=True)))
def test_axes(a, axis):
    agree_or_raise(np.exceptions.AxisError, both_sorts, a, axis)


def test_long_lines_in_a_map_are_sorted_stably():
    agree(compiled_sorts, sample(293, np.int16))
    agree(compiled_sorts, sample((33, 2)), 0)


def test_ties_fall_as_in_numpy_on_a_cpu_and_in_some_valid_order_on_a_gpu():
    def ordered(a):
        return np.argsort(a), np.argpartition(a, 7), np.partition(a, [3, 50])

    ties = sample(200, np.int64)
    agree_with(df.program(ordered), ordered, ties)
    agree(lambda a: (a[np.argsort(a)], np.sort(np.argsort(a)), a[np.argpartition(a, 7)[7]]), ties)


def test_in_place():
    agree(lambda a: a[::2].sort(axis=0), TIES)
    refuses(lambda a: np.sort(a, order="x"), TIES, match="order")


def test_sort_complex():
    agree(lambda a, b: (np.sort_complex(a), np.sort_complex(b)), COMPLEX, TIES[0])


def test_lexsort():
    agree(lambda a: (np.lexsort(a), np.lexsort((a[0], a[1] * 0.5)), np.lexsort([a, -a], 0)), TIES)
    agree_raising(ValueError, lambda a: np.lexsort((a[0], a[1, 1:])), TIES)


@pytest.mark.parametrize("k", [3, -1, 7])
def test_partition(k):
    def around(a, k):
        parted, order = np.partition(a, k), np.argpartition(a, k)
        copy = a.copy()
        copy.partition([0, k])
        return parted[k], np.sort(parted[:k]), np.sort(order[:k]), copy[k]

    agree_or_raise(ValueError, around, sample(7), k)


@pytest.mark.parametrize("a", [np.sort(SPECIAL), np.sort(TIES, None), sample(0)])
@pytest.mark.parametrize("v", [SPECIAL.reshape(2, 4), 1])
def test_searchsorted(a, v):
    agree(lambda a, v: (np.searchsorted(a, v), a.searchsorted(v, side="right")), a, v)


def test_searchsorted_with_a_sorter():
    agree(lambda a, v: np.searchsorted(a, v, sorter=a.argsort()), sample(6), sample(4, seed=1))


@pytest.mark.parametrize("bins", [[-1, 0, 0, 1], [1.0, 0.0, -2.0], [0, 2, 1]])
def test_digitize(bins):
    agree_or_raise(
        ValueError,
        lambda x, b: (np.digitize(x, b), np.digitize(x[1], b, True)),
        SPECIAL,
        np.array(bins),
    )


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        (np.array([-1, 0, 1, 2]), sample(4, np.float32)),
        (np.array([-1.0, 0.5, 1.0, 2.5]), np.array([np.inf, np.inf, 1, -np.inf])),
        (np.array([-2.0, 2.0]), sample(2, np.complex64)),
        (np.ones(1), sample(1)),
        (sample(0), sample(0)),
        (np.arange(3), sample(2)),
    ],
)
def test_interp(xp, fp):
    x = np.append(SPECIAL, sample(6))
    agree_or_raise(
        ValueError,
        lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(9, xp, fp, 5, right=-5)),
        x,
        xp,
        fp,
    )


def test_periodic_interp():
    agree(lambda x, p: np.interp(x, p, p * p, period=2.5), sample((2, 3)), sample(4, seed=1))


@pytest.mark.parametrize("a", [TIES.T, SPECIAL, sample(5, bool), sample(0), sample(())])
def test_unique(a):
    agree(lambda a: (np.unique(a), np.unique(a, True, True, True)), a)


@pytest.mark.parametrize(("shape", "axis"), [((7, 2), 0), ((1, 6, 2), 1), ((0, 2), 0)])
def test_unique_rows(shape, axis):
    agree(lambda a, axis: np.unique(a, True, True, True, axis), sample(shape, bool) * 1, axis)


def test_unique_with_named_results():
    agree(lambda a: (np.unique_all(a), np.unique_counts(a), np.unique_inverse(a)), SPECIAL)
    agree(lambda a: np.sort(np.unique_values(a)), TIES)


@pytest.mark.parametrize("b", [np.array([1.0, np.nan, 7, 1, -2]), sample(0, np.int32)])
@pytest.mark.parametrize(
    "operation",
    [
        lambda a, b: (np.isin(a, b), np.isin(b, b, invert=True), np.isin(1, [1, 2])),
        lambda a, b: (np.union1d(a, b), np.intersect1d(a, b, return_indices=True)),
        lambda a, b: (np.setdiff1d(a, b), np.setxor1d(a, b)),
    ],
)
@pytest.mark.sampled(one_in=2)
def test_sets(operation, b):
    agree(operation, TIES[:2], b)


GAPS = np.array([[1, np.nan, 4, 2], [np.nan] * 4, [3, 0, 5, 9]], np.float32)


@pytest.mark.parametrize("a", [TIES[:3], GAPS, sample((2, 3), np.float16), sample((2, 0))])
def test_median(a):
    agree(lambda a: (np.median(a), np.median(a, 0, keepdims=True), np.nanmedian(a, axis=-1)), a)


@pytest.mark.parametrize("a", [TIES[:3], GAPS])
@pytest.mark.parametrize("q", [0.3, 1, np.array([0, 0.55, 1]), np.float32(0.5), 1.5])
def test_quantile(a, q):
    agree_or_raise(
        ValueError, lambda a, q: (np.quantile(a, q, axis=1), np.percentile(a, q * 100)), a, q
    )


def test_quantiles_over_axes_and_without_nan():
    agree(lambda a: np.percentile(a, [25, 75], axis=(0, 2), keepdims=True), sample((2, 3, 2)))
    agree(lambda a: (np.nanquantile(a, [0.2, 1], axis=1), np.nanpercentile(a, 40)), GAPS[::2])
    agree(lambda a: np.nanquantile(a, 0.5, axis=1), GAPS)
    agree(lambda a: np.nanpercentile(a[a > 9], [5, 50]), GAPS)


@pytest.mark.parametrize(
    "method", ["lower", "higher", "nearest", "midpoint", "inverted_cdf", "hazen", "weibull"]
)
def test_quantile_methods(method):
    agree(lambda a: np.quantile(a, [0, 0.1, 0.5, 0.62, 1], method=method), sample(6, np.int32))
