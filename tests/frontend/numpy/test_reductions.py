"""Reductions, scans and statistics."""

import numpy as np
import pytest

import dataflow as df
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    cases,
    layouts,
    raising_cases,
    refuses,
    sample,
)

V, M, T = sample(5), sample((3, 4), seed=1), sample((2, 3, 4), seed=2)
GAPS = np.where(np.eye(3, 4) + np.eye(3, 4, 2), np.nan, M)
DTYPES = [bool, np.int8, np.uint32, np.float16, np.float32, np.complex128]


def name(value):
    return getattr(value, "__name__", None)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_dtypes(dtype):
    a = sample((2, 3), dtype)
    agree(lambda a: (a.sum(), a.prod(0), a.max(1), a.min(), a.any(0), a.all(), a.argmax()), a)
    agree(lambda a: (a.mean(0), a.var(), a.std(1), np.nanmean(a), np.count_nonzero(a, 0)), a)
    agree(lambda a: (a.cumsum(), a.cumprod(0), np.maximum.accumulate(a, 1), np.nansum(a)), a)


@pytest.mark.parametrize("a", [*layouts(T), T[:0], T[:, :1]], ids=range(6))
def test_layouts(a):
    agree(lambda a: (a.sum((0, 2)), a.mean(1, keepdims=True), a.argmin(-1), a.cumsum(1)), a)


@pytest.mark.parametrize(
    "function", [np.sum, np.max, np.mean, np.std, np.argmin, np.cumsum, np.ptp]
)
def test_no_elements_and_no_axes(function):
    agree_or_raise(ValueError, lambda a: function(a), V[:0])
    agree(lambda a: (function(a), function([1, 2])), np.array(2.5))


@cases(
    (lambda a: (a.sum(where=a > 0), a.max(0, initial=-1, where=a[0] > 0), a.all(where=False)), M),
    (lambda a: (a.sum(dtype=np.int8), a.prod(initial=2), a.mean(dtype=np.float32)), M),
    (lambda a, out: (a.sum(0, out=out[0]), a.mean(0, out=out[1]), a.std(0, out=out[2])), M, M * 0),
    (lambda a, axis: (a.sum(axis), a.argmax(axis, keepdims=True), a.cumsum(axis)), M, -2),
    (lambda a, out: (a.sum(0, out=out[0]), np.cumsum(a[0] > 0, out=out[1])), M.astype("f"), M),
    (lambda a: (a.mean(1, where=a > 0), a.var(ddof=1, where=a > 0), a.std(0, ddof=3)), M),
    (lambda a: (a.max(0), a.argmax(1), a.argmin(), np.ptp(a, 1, keepdims=True)), GAPS),
    (lambda a: (np.logical_xor.reduce(a > 0), np.bitwise_or.reduce(a, None)), M.astype(int)),
    (lambda a: (np.subtract.reduce(a, 1), np.hypot.reduce(a[0]), np.divide.accumulate(a)), M),
    (lambda a: (np.cumsum(a, out=a), np.cumsum(a > 0, dtype=np.float32)), V),
    (lambda a: (np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(a[0])), M),
    (lambda a, k: (np.add.reduceat(a, k, 1), np.maximum.reduceat(a[0], k)), M, np.array([0, 3, 1])),
    (lambda a: (np.subtract.reduceat(a, [0, 2]), np.hypot.reduceat(a, [1, 2])), V),
)
def test_keywords_and_ufunc_methods(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: a.max(where=a > 0), M),
    (np.exceptions.AxisError, lambda a: a.sum(2), M),
    (ValueError, lambda a: np.subtract.reduce(a), V[:0]),
    (IndexError, lambda a: np.add.reduceat(a, [0, 5]), V),
)
def test_errors_of_keywords_and_ufunc_methods(kind, function, args):
    agree_raising(kind, function, *args)


@cases(
    (lambda a: (np.nansum(a, 0), np.nanprod(a), np.nancumsum(a, 1), np.nancumprod(a)), GAPS),
    (lambda a: (np.nanmax(a, 1), np.nanmin(a), np.nanargmax(a, 0), np.nanargmin(a)), GAPS),
    (lambda a: (np.nanmean(a, 0), np.nanvar(a, 0, ddof=1), np.nanstd(a, keepdims=True)), GAPS),
    (lambda a: (np.nanmean(a), np.nanmax(a), np.nanstd(a)), np.full(2, np.nan, np.float32)),
    (lambda a: (np.average(a, 0, returned=True), np.average(a, weights=a * a)), M),
    (lambda a: np.average(a, -2, [1, 2, 3], True, keepdims=True), sample((2, 3, 2), np.int8)),
    (lambda a: (np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(a[0], a[1], ddof=2)), M),
    (lambda a: (np.cov(a[0]), np.corrcoef(a[0]), np.corrcoef(a), np.corrcoef(a, a, False)), M),
    (lambda a: (np.cov(a), np.corrcoef(a)), sample((2, 4), np.complex64)),
    (lambda a: (np.cov(a, aweights=a[0] ** 2), np.cov(a, fweights=[1, 0, 2, 3], ddof=0)), M),
    (lambda a: (np.array_equal(a, a), np.array_equal(a, a, True), np.array_equal(a, a.T)), GAPS),
    (lambda a: (np.allclose(a, a + 1e-9), np.allclose(a, a + 1e-9, rtol=0, atol=0)), M),
    (lambda a: np.apply_over_axes(np.sum, a, [0, -1]), T),
    (lambda a: np.apply_along_axis(lambda v, k: v.max() * k, 0, a, 2), M),
    (lambda a: (np.apply_along_axis(np.diag, 1, a), np.apply_along_axis(np.sum, 0, a[0, 0])), T),
)
def test_statistics(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: np.nanargmax(a), np.full(2, np.nan)),
    (ZeroDivisionError, lambda a: np.average(a, weights=0 * a), V),
    (TypeError, lambda a: np.average(a, weights=a[0]), M),
    (ValueError, lambda a: np.average(a, 0, a[0]), M),
    (RuntimeError, lambda a: np.cov(a, aweights=[1, 2]), M),
)
def test_errors_of_statistics(kind, function, args):
    agree_raising(kind, function, *args)


def test_in_an_explicit_map():
    def rows(a, counts):
        out = np.zeros_like(a)
        for i in df.map[0 : len(a)]:
            part = a[i, :, : counts[i]]
            out[i, :, : counts[i]] = np.cumsum(part, 1) - part.mean() + np.roll(part, i, 1)
            out[i, 0, :2] += np.add.reduceat(a[i, 0], [0, counts[i]])
        return out

    agree(rows, T, np.array([3, 1]))


def test_a_long_float32_sum_stays_accurate():
    agree(lambda a: a.sum(), np.array([2**24] + [1] * 2000, np.float32))


def test_refusals():
    refuses(lambda a, out: a.sum(0, out=out), M, np.zeros(4, np.float32), match="out")
    refuses(lambda a: np.hypot.reduce(a, (0, 1)), M, match="one axis")


def test_a_reduction_on_which_processors_disagree_is_refused():
    refuses(lambda a: np.power.reduce(a), np.array([2.0, 3.0, 2.0]), match="processor")
    refuses(lambda a: np.arctan2.reduceat(a, [0]), np.ones(3))
    agree(lambda a: np.power.reduce(a), np.array([2, 3, 2]))
