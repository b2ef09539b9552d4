"""Means, variances and correlations, with and without NaNs, and comparisons of whole arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dataflow.frontend.numpy.primitives.intrinsics import decided, deliver, require_same
from dataflow.frontend.registry import implements


def inexact(dtype: Any) -> Any:
    """Return a floating or complex dtype as it is, and float64 for any other."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def squared_magnitude(a: Any) -> Any:
    return a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a


def _count(a: Any, axis: Any, keepdims: Any, where: Any) -> Any:
    """Return how many elements go into each result of a reduction."""
    if where is not True:
        return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    total = 1
    for k in normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim):
        total *= a.shape[k]
    return np.int64(total)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    final = inexact(a.dtype) if dtype is None else dtype
    working = np.promote_types(final, np.float32) if dtype is None else dtype
    total = np.sum(a, axis, working, keepdims=keepdims, where=where)
    return deliver(out, (total / _count(a, axis, keepdims, where)).astype(final, copy=False))


def _dispersion(
    skips_nans: Any,
    takes_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    """Return the variance, or the standard deviation if `takes_root`."""
    a = np.asarray(a)
    skips_nans = skips_nans and a.dtype.kind in "fc"
    where = (a == a) & where if skips_nans else where
    deviations = a - np.mean(a, axis, dtype, keepdims=True, where=where)
    total = np.sum(squared_magnitude(deviations), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - ddof
    divisor = np.where(freedom > 0, freedom, np.nan if skips_nans else 0)
    variance = (total / divisor).astype(total.dtype, copy=False)
    result = np.sqrt(variance).astype(total.dtype, copy=False) if takes_root else variance
    return deliver(out, result)


implements(np.var)(partial(_dispersion, False, False))
implements(np.nanvar)(partial(_dispersion, True, False))
implements(np.std)(partial(_dispersion, False, True))
implements(np.nanstd)(partial(_dispersion, True, True))


@implements(np.nanmean)
def nanmean(a: Any, *args: Any, where: Any = True, **keywords: Any) -> Any:
    a = np.asarray(a)
    return np.mean(a, *args, where=(a == a) & where, **keywords)


def _nans_as(value: Any, function: Any, a: Any, *args: Any, **keywords: Any) -> Any:
    """Call `function` on an array whose NaNs are replaced by `value`."""
    a = np.asarray(a)
    return function(np.where(a == a, a, value) if a.dtype.kind in "fc" else a, *args, **keywords)


def _nan_position(
    worst: Any, function: Any, a: Any, axis: Any = None, *args: Any, **keywords: Any
) -> Any:
    if np.size(a) and np.any(np.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return _nans_as(worst, function, a, axis, *args, **keywords)


implements(np.nansum)(partial(_nans_as, 0, np.sum))
implements(np.nanprod)(partial(_nans_as, 1, np.prod))
implements(np.nancumsum)(partial(_nans_as, 0, np.cumsum))
implements(np.nancumprod)(partial(_nans_as, 1, np.cumprod))
implements(np.nanargmax)(partial(_nan_position, -np.inf, np.argmax))
implements(np.nanargmin)(partial(_nan_position, np.inf, np.argmin))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(out, np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        scale = result.dtype.type(a.size / result.size if returned else 0)
    else:
        weights = _aligned(np.asarray(weights), a, axis)
        dtype = np.result_type(a, weights, *([np.float64] if a.dtype.kind in "biu" else []))
        scale = np.sum(weights, axis, dtype, keepdims=keepdims)
        if np.any(scale == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(np.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale
    return (result, np.broadcast_to(scale, result.shape).copy()[()]) if returned else result


def _aligned(weights: Any, a: Any, axis: Any) -> Any:
    """Give the weights of a whole array, or of some of its axes, the array's rank."""
    if axis is None and weights.shape != a.shape:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = range(a.ndim) if weights.ndim == a.ndim else normalize_axis_tuple(axis, a.ndim)
    message = "Shape of weights must be consistent with shape of a along specified axis."
    require_same(weights.ndim, len(axes), message)
    for k in range(len(axes)):
        require_same(weights.shape[k], a.shape[axes[k]], message)
    return np.moveaxis(weights[(...,) + (None,) * (a.ndim - len(axes))], range(len(axes)), axes)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [np.asarray(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError("the data must have at most 2 dimensions, and ddof must be whole")
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    rows = [np.atleast_2d(np.asarray(part, dtype)) for part in given]
    if not rowvar and given[0].ndim != 1:
        rows[0] = rows[0].T
    if not rowvar and y is not None and decided(len(rows[1]) != 1):
        rows[1] = rows[1].T
    data = rows[0] if y is None else np.concatenate(rows)
    ddof = int(not bias if ddof is None else ddof)
    if fweights is None and aweights is None:
        centred = data - np.mean(data, 1, keepdims=True)
        result = centred @ centred.conj().T / max(data.shape[1] - ddof, 0)
    else:
        counts, importance = (_observed(w, data.shape[1]) for w in (fweights, aweights))
        if np.any(counts != np.rint(counts)):
            raise TypeError("fweights must be integer")
        weights = counts * importance
        centred = (data - np.average(data, 1, weights, keepdims=True)).astype(dtype)
        freedom = weights.sum() - ddof * np.sum(weights * importance) / weights.sum()
        result = centred @ (centred * weights).conj().T / np.maximum(freedom, 0)
    return result[0, 0, ...] if decided(len(result) == 1) else result


def _observed(weights: Any, count: Any) -> Any:
    """Validate one weight for each observation. They default to ones."""
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    if weights.ndim != 1 or not decided(len(weights) == count):
        raise RuntimeError("there must be one weight for each observation")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = np.cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    r = c / spread[:, None] / spread
    if r.dtype.kind == "c":
        return np.clip(r.real, -1, 1) + 1j * np.clip(r.imag, -1, 1)
    return np.clip(r, -1, 1)


@implements(np.allclose)
def allclose(a: Any, b: Any, *args: Any, **keywords: Any) -> Any:
    return bool(np.all(np.isclose(a, b, *args, **keywords)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.ndim != b.ndim or not decided(a.shape == b.shape):
        return False
    return bool(np.all((a == b) | (a != a) & (b != b) if equal_nan else a == b))
