"""Evenly spaced values, grids of them, and window functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import convert
from dataflow.frontend.core.values import Array, Value
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.elementwise import tabulate
from dataflow.frontend.numpy.primitives.intrinsics import refuse
from dataflow.frontend.numpy.primitives.shapes import flat, operand
from dataflow.frontend.registry import implements, intrinsic
from dataflow.frontend.sequences.iterables import range_length
from dataflow.ir.expr import cast, equal, negate
from dataflow.ir.index import INT64


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = [x[()] if isinstance(x, np.ndarray) else x for x in bounds]
    natural = np.result_type(np.int64, start, stop, step)
    dtype = natural if dtype is None else np.dtype(dtype)
    if natural.kind == "i":
        if np.result_type(start, stop).kind == "u":  # NumPy lets their difference wrap
            stop = int(start) + int(stop - start)
        return _integers(start, stop, step, dtype)
    if natural.kind == "c":
        refuse("np.arange over complex bounds is not supported.", "Scale a real range instead.")
    count = np.ceil((stop - start) / step)
    if not abs(float(count)) < 2.0**62:
        raise ValueError("arange: cannot compute length")
    # As in NumPy, the step is the difference of the first two elements.
    first, second = dtype.type(start), dtype.type(start + step)
    return first + _integers(0, int(count), 1, dtype) * (second - first)


@intrinsic
def _integers(emitter: Emitter, start: Value, stop: Value, step: Value, dtype: Value) -> Array:
    """Emit an integer `arange`, cast to `dtype`."""
    first, last, stride = (
        emitter.index(convert(emitter, bound, INT64, True)) for bound in (start, stop, step)
    )
    emitter.check(negate(equal(stride, 0)), ZeroDivisionError, "division by zero")
    length, dtype = range_length(emitter, first, last, stride), as_dtype(dtype)
    return tabulate(emitter, (length,), dtype, lambda i: cast(first + stride * i[0], dtype))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if num < 0:
        raise ValueError("Number of samples must be non-negative.")
    working = np.result_type(operand(start), operand(stop), 1.0)
    low, high = np.asarray(start, working)[()], np.asarray(stop, working)[()]
    intervals = len(range(num)) - int(endpoint)
    step = (high - low) / max(intervals, 1)
    places = np.arange(num)[(slice(None),) + (None,) * step.ndim]
    values = places.astype(working) * step + low
    if endpoint:
        values = np.where(places == max(intervals, 1), high, values)
    if dtype is not None:
        values = (np.floor(values) if np.issubdtype(dtype, np.integer) else values).astype(dtype)
    values = np.moveaxis(values, 0, axis)
    return (values, step if intervals > 0 else np.nan) if retstep else values


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base):
        refuse("An array of bases is not supported.", "Use np.power on a linspace.")
    values = np.power(base, np.linspace(start, stop, num, endpoint, axis=axis))
    return values if dtype is None else values.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    working = np.result_type(np.asarray(start), np.asarray(stop), 1.0, np.dtype(dtype))
    low, high = np.asarray(start, working), np.asarray(stop, working)
    if np.any(low == 0) or np.any(high == 0):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(low)
    values = np.logspace(np.log10(low / sign), np.log10(high / sign), num, endpoint)
    if num > 0:
        values[0] = low / sign
    if num > 1 and endpoint:
        values[-1] = high / sign
    return np.moveaxis(sign * values, 0, axis).astype(
        working if dtype is None else dtype, copy=False
    )


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    rank = len(xi)
    axes = (1, 0, *range(2, rank)) if indexing == "xy" and rank > 1 else range(rank)
    lines = [
        np.expand_dims(flat(xi[k]), [other for other in range(rank) if other != axes[k]])
        for k in range(rank)
    ]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    ranges = [np.arange(extent).astype(dtype) for extent in shape]
    return function(*np.meshgrid(*ranges, indexing="ij"), **keywords)


def _centred(count: Any) -> Any:
    """Return evenly spaced points from -1 to 1. A single point is 0."""
    return np.arange(1 - count, count, 2) / max(count - 1, 1)


def _cosine_window(weights: Any, M: Any) -> Any:
    angle = np.pi * _centred(M)
    return weights[0] + sum(weights[k] * np.cos(k * angle) for k in range(1, len(weights)))


implements(np.hanning)(partial(_cosine_window, (0.5, 0.5)))
implements(np.hamming)(partial(_cosine_window, (0.54, 0.46)))
implements(np.blackman)(partial(_cosine_window, (0.42, 0.5, 0.08)))


@implements(np.bartlett)
def bartlett(M: Any) -> Any:
    return 1 - np.abs(_centred(M))


@implements(np.kaiser)
def kaiser(M: Any, beta: Any) -> Any:
    return _bessel_i0(beta * np.sqrt(1 - _centred(M) ** 2)) / _bessel_i0(np.float64(beta))


def _bessel_i0(x: Any) -> Any:
    """Evaluate the Bessel function I0 by its power series, whose terms are all positive."""
    term = total = np.ones_like(x)[()]
    k = 0
    while np.any(term > 1e-17 * total):
        k += 1
        term = term * (x / (2 * k)) ** 2
        total = total + term
    return total
