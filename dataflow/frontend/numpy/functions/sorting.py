"""Sorting and partitioning, by a call to NumPy or by a compiled merge sort.

The merge sort is used where a call to Python would cost too much. It is stable, and each of its
passes is parallel.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array
from dataflow.frontend.numpy.primitives.intrinsics import call_python, refuse
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, intrinsic

RUN = 16  # elements that are sorted by counting, before any merge
PIECE = 256  # elements that one thread merges; a power of two times RUN


def precedes(x: Any, y: Any) -> Any:
    """Whether x sorts before y in NumPy: NaN comes last, and complex numbers are lexicographic."""
    if "c" not in (x.dtype.kind, y.dtype.kind):
        return ~(x >= y) & (x == x) if y.dtype.kind == "f" else x < y
    x_nans, y_nans = (2 * np.isnan(z.real) + np.isnan(z.imag) for z in (x, y))
    by_parts = precedes(x.real, y.real) | (~precedes(y.real, x.real) & precedes(x.imag, y.imag))
    return (x_nans < y_nans) | ((x_nans == y_nans) & by_parts)


def _merge_sorted(lines: Any, gives_order: bool) -> Any:
    """Merge-sort along the last axis. Returns the values, or their indices if `gives_order`."""
    if lines.dtype == np.bool_:  # NumPy orders booleans by their bytes
        found = _merge_sorted(lines.view(np.uint8), gives_order)
        return found if gives_order else found.view(np.bool_)
    *rows, n = lines.shape
    # Each pass reads one half of these, and writes the other.
    values = np.empty((2, *lines.shape), lines.dtype)
    origins = np.empty(values.shape if gives_order else 0, np.intp)

    def place_in_run(*index: int) -> None:
        row, i = index[:-1], index[-1]
        line, start = lines[row], i // RUN * RUN
        place = start
        for j in range(start, min(start + RUN, n)):
            place += int(precedes(line[j], line[i]) | ((j < i) & ~precedes(line[i], line[j])))
        values[0, *row, place] = line[i]
        if gives_order:
            origins[0, *row, place] = i

    def merge_piece(*index: int) -> None:
        row, first = index[:-1], index[-1] * piece
        line, start = values[half, *row], first - first % (2 * width)
        middle, end = min(start + width, n), min(start + 2 * width, n)
        left = _merge_path(line, start, middle, end, first)
        right = middle + first - left
        for place in range(first, min(first + piece, end)):
            if left < middle and right < end:
                from_right = int(precedes(line[right], line[left]))
            else:
                from_right = int(left == middle)
            source = left + from_right * (right - left)  # a branch could not be predicted
            values[1 - half, *row, place] = line[source]
            if gives_order:
                origins[1 - half, *row, place] = origins[half, *row, source]
            left, right = left + 1 - from_right, right + from_right

    for_each(lines.shape, place_in_run)
    half, width, piece = 0, RUN, 2 * RUN
    while width < n:
        for_each((*rows, (n + piece - 1) // piece), merge_piece)
        half, width, piece = 1 - half, 2 * width, min(2 * piece, PIECE)
    return (origins if gives_order else values)[half]


def _merge_path(line: Any, start: int, middle: int, end: int, place: int) -> int:
    """Return how far a merge of `start:middle` with `middle:end` has read the left run at `place`.

    This binary search lets each thread start in the middle of a merge.
    """
    low, high = max(start, place - (end - middle)), min(middle, place)
    while low < high:
        left = (low + high) // 2
        if precedes(line[middle + place - left - 1], line[left]):
            high = left
        else:
            low = left + 1
    return low


@intrinsic
def _is_compiled(emitter: Emitter, lines: Array) -> bool:
    """Whether to use the merge sort: in a map, in an inner loop, or for known short lines."""
    length = lines.shape[-1].constant
    is_short = length is not None and 0 < length <= RUN
    return is_short or emitter.map_depth > 0 or emitter.loop_depth > 1


def _reorder(method: Any, a: Any, axis: Any, *args: Any, **kwargs: Any) -> None:
    """Sort or partition in place, by the merge sort or by calling an array's `method`."""
    lines = np.moveaxis(a, normalize_axis_index(axis, a.ndim), -1)
    if _is_compiled(lines):
        lines[...] = _merge_sorted(lines, gives_order=False)
    else:
        call_python(method, (lines, *args), kwargs, changes=(lines,))


def _order(function: Any, a: Any, axis: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the indices that sort or partition, by the merge sort or by calling `function`."""
    a = np.asarray(a)
    if axis is None or not a.ndim:
        a, axis = a.flatten(), -1
    lines = np.moveaxis(a, axis, -1)
    if function is np.argpartition:
        _check_kth(lines, *args)
    order = np.empty(a.shape, np.intp)
    if _is_compiled(lines):
        np.moveaxis(order, axis, -1)[...] = _merge_sorted(lines, gives_order=True)
    else:
        call_python(function, (lines, *args), kwargs, result=np.moveaxis(order, axis, -1))
    return order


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
    return _order(np.argsort, a, axis, -1, kind, stable=stable)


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
    """Validate `kth`. Compiled code needs it for nothing else, since it partitions by sorting."""
    kth, n = np.asarray(kth), a.shape[axis]
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if a.size and np.any((kth < -n) | (kth >= n)):
        raise ValueError("kth out of bounds")


@implements(np.ndarray.partition)
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    _check_kth(a, kth, normalize_axis_index(axis, a.ndim))
    _reorder(np.ndarray.partition, a, axis, kth)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.array(a)
    result.partition(kth, -1 if axis is None else axis)
    return result


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _order(np.argpartition, a, axis, kth)
