"""Scans (prefix sums and the like), and the reductions that must run in order."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.api import parallel_range
from dataflow.frontend.numpy.primitives.intrinsics import deliver, is_presumed, refuse
from dataflow.frontend.numpy.primitives.reductions import REORDERABLE, total_dtype
from dataflow.frontend.numpy.primitives.shapes import along, flat
from dataflow.frontend.registry import implements, intrinsic

_total_dtype = intrinsic(total_dtype)


def _scan(ufunc: Any, a: Any, axis: Any, result: Any) -> None:
    """Scan sequentially along `axis`, with a parallel map over each axis before it."""
    if axis:
        for k in parallel_range.map[0 : len(a)]:
            _scan(ufunc, a[k], axis - 1, result[k])
    elif a.ndim == 1:
        result[0] = running = a[0]
        for k in range(1, len(a)):
            result[k] = running = ufunc(running, a[k])
    else:
        result[0] = a[0]
        for k in range(1, len(a)):
            result[k] = ufunc(result[k - 1], a[k])


def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = np.asarray(array)
    if not a.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axis = normalize_axis_index(axis, a.ndim)
    result = np.empty_like(a, _total_dtype(ufunc.accumulate, a, dtype, out))
    if is_presumed(a.shape[axis] > 0) or a.shape[axis] > 0:  # a branch keeps rows from fusing
        _scan(ufunc, np.asarray(a, result.dtype), axis, result)
    return deliver(out, result)


def _refuse_if_cpu_dependent(ufunc: Any, dtype: Any) -> None:
    """Refuse a reduction whose result in NumPy depends on the processor.

    With AVX-512, `power.reduce([2.0, 3.0, 2.0])` is 4.0. Elsewhere it is 64.0.
    """
    if ufunc is np.power and dtype.kind == "f":
        refuse("NumPy's result for this reduction depends on the processor.", "Use `accumulate`.")


def reduce_in_order(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
) -> Any:
    """Implement `ufunc.reduce` as a left fold, for a ufunc that cannot be reordered."""
    a = np.asarray(array)
    if isinstance(axis, tuple) or not a.ndim or (axis is None and a.ndim > 1):
        refuse("This ufunc can be reduced over one axis only.", "Reduce one axis at a time.")
    axis = normalize_axis_index(axis or 0, a.ndim)
    rows = np.moveaxis(np.asarray(a, _total_dtype(ufunc.accumulate, a, dtype, out)), axis, 0)
    total = np.empty(rows.shape[1:], rows.dtype)
    _refuse_if_cpu_dependent(ufunc, total.dtype)
    if ufunc.identity is not None:
        total[...] = ufunc.identity
    elif len(rows):
        total[...] = rows[0]
    else:
        raise ValueError("zero-size array to a reduction operation which has no identity")
    for k in range(ufunc.identity is None, len(rows)):
        total[...] = ufunc(total, rows[k])
    return deliver(out, np.expand_dims(total, axis) if keepdims else total[()])


def reduceat(
    ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a, starts = np.asarray(array), np.asarray(indices)
    if starts.dtype.kind not in "biu" and (isinstance(indices, np.ndarray) or len(indices)):
        raise TypeError("the indices of reduceat must be integers")
    if not a.ndim:
        raise TypeError("cannot reduceat on a scalar")
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must have one dimension")
    axis = normalize_axis_index(axis, a.ndim)
    length, count = a.shape[axis], len(starts)
    if np.any((starts < 0) | (starts >= length)):
        raise IndexError("index out-of-bounds in reduceat")
    shape = a.shape[:axis] + (count,) + a.shape[axis + 1 :]
    result = np.empty(shape, _total_dtype(ufunc.accumulate, a, dtype, out))
    _refuse_if_cpu_dependent(ufunc, result.dtype)
    for k in parallel_range.map[0:count]:
        start = max(int(starts[k]), 0)  # it is not negative, but the slice is simpler this way
        stop = int(starts[k + 1]) if k + 1 < count else length
        segment = a[along(axis, slice(start, max(stop, start + 1)))]
        if ufunc.identity is None or ufunc.__name__ in REORDERABLE:
            result[along(axis, k)] = ufunc.reduce(segment, axis, result.dtype)
        else:  # unlike `reduce`, it does not start from the identity
            result[along(axis, k)] = ufunc.accumulate(segment, axis, result.dtype)[along(axis, -1)]
    return deliver(out, result)


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and (_ufunc.nin, _ufunc.nout, _ufunc.signature) == (2, 1, None):
        if _ufunc is np.ldexp:  # its operands are of two kinds
            continue
        implements(_ufunc.accumulate)(partial(accumulate, _ufunc))
        if _ufunc is np.arctan2:  # it is of floats: see `_refuse_if_cpu_dependent`
            continue
        implements(_ufunc.reduceat)(partial(reduceat, _ufunc))
        if _ufunc.__name__ not in REORDERABLE:
            implements(_ufunc.reduce)(partial(reduce_in_order, _ufunc))


def _running(ufunc: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if axis is None:
        return ufunc.accumulate(flat(a), 0, dtype, out)
    return ufunc.accumulate(np.atleast_1d(a), axis, dtype, out)


def _cumulative(
    ufunc: Any,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("for arrays of more than one dimension, an axis is required")
    totals = _running(ufunc, x, axis, dtype)
    if include_initial:
        axis = normalize_axis_index(axis or 0, totals.ndim)
        widths = [(int(k == axis), 0) for k in range(totals.ndim)]
        totals = np.pad(totals, widths, constant_values=ufunc.identity)
    return deliver(out, totals)


implements(np.cumsum)(partial(_running, np.add))
implements(np.cumprod)(partial(_running, np.multiply))
implements(np.cumulative_sum)(partial(_cumulative, np.add))
implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
