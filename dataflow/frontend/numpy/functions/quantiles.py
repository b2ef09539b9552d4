"""Medians and quantiles, read from sorted data."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dataflow.frontend.numpy.functions.statistics import inexact
from dataflow.frontend.numpy.primitives.intrinsics import decided, refuse, static
from dataflow.frontend.numpy.primitives.ufuncs import plus_zero
from dataflow.frontend.registry import implements

# Quantile q of n values is at rank q * (n + 1 - alpha - beta) + alpha - 1, as in Hyndman and Fan.
_ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _sorted_lines(a: Any, axis: Any, keepdims: Any) -> Any:
    """Merge the reduced axes into one last axis, and sort along it."""
    a = np.asarray(a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    shape = [1 if k in axes else a.shape[k] for k in range(a.ndim)]
    shape = shape if static(keepdims, "keepdims") else [a.shape[k] for k in kept]
    length = 1
    for k in axes:
        length *= a.shape[k]
    lines = a.transpose([*kept, *axes]).copy().reshape([*shape, length])
    lines.sort()
    return lines


def _at_ranks(lines: Any, ranks: Any) -> Any:
    """Pick one element of each line by rank. The ranks broadcast against the other axes."""
    return lines[*np.indices(lines.shape[:-1], sparse=True), ranks]


def _counts(skips_nan: bool, lines: Any) -> Any:
    return np.sum(lines == lines, -1) if skips_nan else np.intp(lines.shape[-1])


def _propagate_nan(skips_nan: bool, lines: Any, result: Any, keepdims: Any) -> Any:
    """Make the result NaN for each line that has a NaN, unless NaNs are skipped."""
    if not skips_nan and lines.dtype.kind in "fc":
        result = np.where(np.isnan(lines[..., -1]), lines[..., -1], result)
    return np.asarray(result) if static(keepdims, "keepdims") else result[()]


def median(skips_nan: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    lines = _sorted_lines(a, axis, keepdims)
    dtype, n = inexact(lines.dtype), _counts(skips_nan, lines)
    if not lines.shape[-1]:
        return np.full(lines.shape[:-1], np.nan, dtype)[()]
    summing = np.promote_types(dtype, np.float32)
    low, high = (_at_ranks(lines, rank).astype(summing) for rank in ((n - 1) // 2, n // 2))
    middle = np.where(n % 2, low, (low + high) / 2).astype(dtype)
    middle = np.asarray(middle + 0)  # NumPy takes a mean, which is never -0.0
    return _propagate_nan(skips_nan, lines, middle, keepdims)


def quantile(
    skips_nan: bool,
    is_percent: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    if is_percent:
        q = (q if type(q) in (int, float) else np.asarray(q)) / 100
    lines = _sorted_lines(a, axis, keepdims)
    if lines.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    is_weak, q = type(q) in (int, float), np.asarray(q)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    if skips_nan and not decided(lines.size > 0):
        return np.nanmean(a, axis, keepdims=keepdims)  # whatever the shape of q, as in NumPy
    n = _counts(skips_nan, lines)
    rank = _rank(q[..., *[None] * (lines.ndim - 1)], n, method)
    if rank.dtype.kind in "iu":
        return _propagate_nan(skips_nan, lines, _at_ranks(lines, rank), keepdims)
    below = np.floor(rank).astype(np.intp)
    low, high = _at_ranks(lines, below), _at_ranks(lines, np.minimum(below + 1, n - 1))
    dtype = np.result_type(lines, 1.0 if is_weak else rank if q.dtype.kind != "f" else q)
    part = (rank - below).astype(dtype)
    between = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    # Nothing lies above the last rank, so the derivative in q there is that from below.
    step = np.where(below == n - 1, low - _at_ranks(lines, np.maximum(below - 1, 0)), 0)
    between = np.asarray(plus_zero(between, step * part))
    if skips_nan and lines.dtype.kind == "f" and between.dtype != lines.dtype:
        if n[(0,) * n.ndim] == 0:  # in NumPy the first line sets the dtype, and NaNs keep theirs
            return _propagate_nan(skips_nan, lines, between.astype(lines.dtype), keepdims)
    return _propagate_nan(skips_nan, lines, between, keepdims)


def _rank(q: Any, n: Any, method: Any) -> Any:
    """Return the rank of quantile `q` among `n` values, which may be fractional."""
    last = np.maximum(n - 1, 0)
    if method == "linear":
        return q * last
    if method == "midpoint":
        return (np.floor(q * last) + np.ceil(q * last)) / 2
    if method == "inverted_cdf":
        return np.maximum(np.ceil(q * n - 1), 0).astype(np.intp)
    if method in _ROUNDINGS:
        return _ROUNDINGS[method](q * last).astype(np.intp)
    if method not in _ALPHA_AND_BETA:
        refuse("This method of estimating a quantile is not supported.", "Use 'linear'.")
    alpha, beta = _ALPHA_AND_BETA[method]
    return np.clip(q * (n + 1.0 - alpha - beta) + alpha - 1, 0, last)


implements(np.median)(partial(median, False))
implements(np.nanmedian)(partial(median, True))
implements(np.quantile)(partial(quantile, False, False))
implements(np.nanquantile)(partial(quantile, True, False))
implements(np.percentile)(partial(quantile, False, True))
implements(np.nanpercentile)(partial(quantile, True, True))
