"""Differences, gradients, integrals and convolutions of sampled values."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array
from dataflow.frontend.numpy.functions.statistics import inexact
from dataflow.frontend.numpy.primitives.elementwise import tabulate
from dataflow.frontend.numpy.primitives.intrinsics import decided, refuse, require_same, static
from dataflow.frontend.numpy.primitives.reductions import fold
from dataflow.frontend.numpy.primitives.shapes import along, flat
from dataflow.frontend.numpy.primitives.ufuncs import operate, plus_zero
from dataflow.frontend.registry import implements, intrinsic
from dataflow.frontend.sequences.iterables import unrollable
from dataflow.ir.expr import constant
from dataflow.ir.index import Index
from dataflow.ir.memory import Shape
from dataflow.ir.term import Expr


def _neighbours(a: Any, axis: Any) -> Any:
    """Return the views `a[1:]` and `a[:-1]` along an axis."""
    axis = normalize_axis_index(axis, a.ndim)
    return a[along(axis, slice(1, None))], a[along(axis, slice(-1))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = static(n, "The order of a difference")
    if n == 0:
        return a
    if n < 0:
        raise ValueError("order must be non-negative")
    a = np.asarray(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        layer = a.shape[:axis] + (1,) + a.shape[axis + 1 :]
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, layer) for p in parts], axis)
    step = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in (*range(n),):  # unrolled, since each iteration has another shape
        a = step(*_neighbours(a, axis))
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.subtract(*_neighbours(flat(ary), 0))
    parts = [flat(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    f = np.asarray(f, np.float64) if f.dtype.kind in "iu" else f
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    if len(spacings) < 2 and not (spacings and np.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    order = static(edge_order, "The order at the edges")
    if order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [_slope(f, axes[k], spacings[k], order) for k in range(len(axes))]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


def _slope(f: Any, axis: Any, spacing: Any, order: Any) -> Any:
    """Differentiate along one axis: central differences inside, and one-sided ones at the ends."""
    if f.shape[axis] <= max(order, 1):
        raise ValueError("the array is too small to calculate a numerical gradient")
    result = np.empty_like(f, inexact(f.dtype))
    y, slope = np.moveaxis(f, axis, -1), np.moveaxis(result, axis, -1)
    if not np.ndim(spacing):
        slope[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
        first = second = last = before_last = spacing
    else:
        x = np.asarray(spacing)
        require_same(x.ndim, 1, "distances must be either scalars or 1d")
        require_same(len(x), y.shape[-1], "distances must match the length of their axis")
        h = np.diff(np.asarray(x, inexact(x.dtype)))
        p, q = h[:-1], h[1:]
        if np.all(h == h[0]):  # then the middle sample takes no part, even if it is NaN
            # The rest of the formula for uneven steps is zero, but its derivative is not.
            bend = p * (y[..., 2:] - y[..., 1:-1]) - q * (y[..., 1:-1] - y[..., :-2])
            rest = (p - q) / (p * q * (p + q)) * bend
            slope[..., 1:-1] = plus_zero((y[..., 2:] - y[..., :-2]) / (p + q), rest)
        else:
            outer = p / (q * (p + q)) * y[..., 2:] - q / (p * (p + q)) * y[..., :-2]
            slope[..., 1:-1] = outer + (q - p) / (p * q) * y[..., 1:-1]
        first, last = h[0], h[-1]
        second, before_last = (first, last) if order == 1 else (h[1], h[-2])
    slope[..., 0] = _end_slope(y, first, second, order)
    slope[..., -1] = _end_slope(y[..., ::-1], -1.0 * last, -1.0 * before_last, order)
    return result


def _end_slope(y: Any, p: Any, q: Any, order: Any) -> Any:
    """Return the one-sided difference at the first sample. The next two are at p and p + q."""
    if order == 1:
        return (y[..., 1] - y[..., 0]) / p
    near, far = np.divide(p + q, p * q) * y[..., 1], np.divide(p, q * (p + q)) * y[..., 2]
    return near - far - np.divide(2 * p + q, p * (p + q)) * y[..., 0]


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None and np.ndim(x) == 1:
        dx = np.diff(x)[(slice(None),) + (None,) * (y.ndim - 1 - axis)]
    elif x is not None:
        dx = np.diff(x, axis=axis - y.ndim)
    return np.sum(dx * np.add(*_neighbours(y, axis)) / 2.0, axis - y.ndim)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    steps = np.diff(p, axis=axis)
    dtype = np.result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = np.mod(steps + half, period) - half
    if dtype.kind not in "iu" or period % 2 == 0:  # a jump of half a period keeps its sign
        wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    is_small = np.abs(steps) < (period / 2 if discont is None else discont)
    result = np.array(p, dtype)
    later = _neighbours(result, axis)[0]
    later[...] = later + np.cumsum(np.where(is_small, 0, wrapped - steps), axis)
    return result


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _signals(np.atleast_1d(a), np.atleast_1d(v), mode)
    shorter = len(v) if decided(len(a) >= len(v)) else len(a)
    return _convolved(a, v, mode, (shorter - 1) // 2)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _signals(np.asarray(a), np.asarray(v), mode)
    middle = (len(v) - 1) // 2 if decided(len(a) >= len(v)) else len(a) // 2
    return _convolved(a, v.conj()[::-1], mode, middle)


def _signals(a: Any, v: Any, mode: Any) -> Any:
    """Validate the operands of a convolution, and promote them to a common dtype."""
    if not isinstance(mode, str):
        refuse("A mode given as a number is not supported.", "Use 'valid', 'same' or 'full'.")
    if mode not in ("valid", "same", "full"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    if a.ndim != 1 or v.ndim != 1 or len(a) == 0 or len(v) == 0:
        raise ValueError("the signals must have one dimension, and cannot be empty")
    return np.asarray(a, np.result_type(a, v)), np.asarray(v, np.result_type(a, v))


def _convolved(a: Any, v: Any, mode: Any, middle: Any) -> Any:
    """Compute the part of the full convolution that a mode asks for. 'same' starts at `middle`."""
    if decided(len(a) < len(v)):
        a, v = v, a
    n, m = len(a), len(v)
    inner = _sliding_sums(sliding_window_view(a, m), v[::-1])
    if mode == "valid":
        return inner
    # Where the signals overlap in part, padding with zeros would turn an infinity into NaN.
    start, stop = (0, n + m - 1) if mode == "full" else (middle, middle + n)
    result = np.empty(stop - start, a.dtype)
    result[m - 1 - start : n - start] = inner
    for k in range(start, m - 1):
        result[k - start] = np.sum(a[: k + 1] * v[: k + 1][::-1], dtype=a.dtype)
    for k in range(n, stop):
        result[k - start] = np.sum(a[k - m + 1 :] * v[k - n + 1 :][::-1], dtype=a.dtype)
    return result


@intrinsic
def _sliding_sums(emitter: Emitter, windows: Array, weights: Array) -> Array:
    """Emit `windows @ weights` as a stencil or a reduction, without BLAS or a temporary."""

    def term(index: Shape) -> Expr:
        return operate(emitter, "multiply", windows.memlet.at(index), weights.memlet.at(index[1:]))

    is_short = unrollable(emitter, weights.shape[0])
    count = emitter.static(weights.shape[0], "A length") if is_short else 0
    if taps := [Index.of(k) for k in range(count)]:  # a stencil vectorises along the signal
        zero: Expr = constant(0, windows.dtype)  # as in NumPy, no sum is -0.0

        def total(index: Shape) -> Expr:
            return reduce(partial(operate, emitter, "add"), (term((*index, k)) for k in taps), zero)

        return tabulate(emitter, windows.shape[:1], windows.dtype, total)
    return fold(emitter, "add", windows.dtype, windows.shape, [1], term, [0, 1])
