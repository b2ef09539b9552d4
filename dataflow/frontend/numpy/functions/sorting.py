"""Sorting and partitioning: by NumPy's routines, or by counting if a line is known to be short."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array
from dataflow.frontend.numpy.primitives.intrinsics import call_python, is_presumed, refuse
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, intrinsic

SHORT = 16  # elements
_FEW = 128  # elements, which are sorted in less time than a call to Python takes


def precedes(x: Any, y: Any) -> Any:
    """Whether x sorts before y in NumPy: NaN comes last, and complex numbers are lexicographic."""
    if "c" not in (x.dtype.kind, y.dtype.kind):
        return ~(x >= y) & (x == x) if y.dtype.kind == "f" else x < y
    x_nans, y_nans = (2 * np.isnan(z.real) + np.isnan(z.imag) for z in (x, y))
    by_parts = precedes(x.real, y.real) | (~precedes(y.real, x.real) & precedes(x.imag, y.imag))
    return (x_nans < y_nans) | ((x_nans == y_nans) & by_parts)


def _ranked(lines: Any, gives_order: bool) -> Any:
    """Sort the last axis by counting. Returns the values, or their indices if `gives_order`."""
    if lines.dtype == np.bool_:  # NumPy orders booleans by their bytes
        found = _ranked(lines.view(np.uint8), gives_order)
        return found if gives_order else found.view(np.bool_)
    result = np.empty(lines.shape, np.intp if gives_order else lines.dtype)

    def put_in_place(*index: int) -> None:
        row, i = index[:-1], index[-1]
        line, place = lines[row], 0
        for j in range(len(line)):
            place += int(precedes(line[j], line[i]) | ((j < i) & ~precedes(line[i], line[j])))
        result[*row, place] = i if gives_order else line[i]

    for_each(lines.shape, put_in_place)
    return result


@intrinsic
def _is_short(emitter: Emitter, lines: Array) -> bool:
    return 0 < (lines.shape[-1].constant or 0) <= SHORT


@intrinsic
def _is_in_nest(emitter: Emitter) -> bool:
    """Whether a partition is better done by a sort, which unlike it needs no interpreter."""
    return emitter.map_depth > 0 or emitter.loop_depth > 1


def _reorder(method: Any, a: Any, axis: Any, *args: Any, **kwargs: Any) -> None:
    """Sort or partition in place, by counting or by calling an array's `method`."""
    lines = np.moveaxis(a, normalize_axis_index(axis, a.ndim), -1)
    if _is_short(lines):
        lines[...] = _ranked(lines, gives_order=False)
    else:
        call_python(method, (lines, *args), kwargs, changes=(lines,))


def _order(function: Any, a: Any, axis: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the indices that sort or partition, by counting or by calling `function`."""
    order = np.empty(a.shape, np.intp)
    lines, places = np.moveaxis(a, axis, -1), np.moveaxis(order, axis, -1)
    if _is_short(lines):
        places[...] = _ranked(lines, gives_order=True)
    else:
        call_python(function, (lines, *args), kwargs, result=places)
    return order


def _with_axis(a: Any, axis: Any) -> tuple[Any, Any]:
    """Flatten an array that is ordered as a whole."""
    a = np.asarray(a)
    return (a.flatten(), -1) if axis is None or not a.ndim else (a, axis)


def _check_kind(kind: Any, stable: Any) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        refuse("This kind of sort is not supported.", 'Leave it out, or use "stable".')
    if kind is not None and stable is not None:
        raise ValueError("`kind` and `stable` can't be provided at the same time.")


@implements(np.ndarray.sort)
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    _check_kind(kind, stable)
    _reorder(np.ndarray.sort, a, axis, kind=kind, stable=stable)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.array(a)
    result.sort(-1 if axis is None else axis, kind, stable=stable)
    return result


@implements(np.sort_complex)
def sort_complex(a: Any) -> Any:
    ordered = np.sort(a)
    is_narrow = ordered.dtype == np.complex64 or ordered.dtype.char in "bhBH"
    return ordered.astype(np.complex64 if is_narrow else np.complex128, copy=False)


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    _check_kind(kind, stable)
    return _order(np.argsort, *_with_axis(a, axis), -1, kind, stable=stable)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    if not len(keys):
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    if not np.ndim(keys[0]):
        return np.intp(0)
    order = np.argsort(keys[0], axis, stable=True)
    for key in keys[1:]:
        if np.shape(key) != order.shape:
            raise ValueError("all keys need to be the same shape")
        refined = np.argsort(np.take_along_axis(np.asarray(key), order, axis), axis, stable=True)
        order[...] = np.take_along_axis(order, refined, axis)
    return order


def _check_kth(a: Any, kth: Any, axis: Any = -1) -> None:
    """Validate `kth`. A partition that is done by sorting needs it for nothing else."""
    kth, n = np.asarray(kth), a.shape[axis]
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if a.size and np.any((kth < -n) | (kth >= n)):
        raise ValueError("kth out of bounds")


@implements(np.ndarray.partition)
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    _check_kth(a, kth, normalize_axis_index(axis, a.ndim))
    if _is_in_nest() or is_presumed(a.size <= _FEW):
        a.sort(axis)
    else:
        _reorder(np.ndarray.partition, a, axis, kth)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.array(a)
    result.partition(kth, -1 if axis is None else axis)
    return result


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _with_axis(a, axis)
    _check_kth(a, kth, normalize_axis_index(axis, a.ndim))
    if _is_in_nest() or is_presumed(a.size <= _FEW):
        return np.argsort(a, axis)
    return _order(np.argpartition, a, axis, kth)
