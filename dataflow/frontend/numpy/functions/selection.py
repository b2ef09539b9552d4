"""The functions that pick, place, repeat and remove elements by their indices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.frontend.numpy.primitives.index_arrays import row_major_gather
from dataflow.frontend.numpy.primitives.intrinsics import deliver, is_given_as_array, refuse
from dataflow.frontend.numpy.primitives.shapes import along, operand, with_rank
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements

_LONGEST_RUN = 256  # elements that one iteration of a map copies


def as_indices(indices: Any) -> Any:
    """Convert indices to an `intp` array. Floats raise TypeError, unless from an empty list."""
    is_fractional = isinstance(indices, np.ndarray) and indices.dtype.kind not in "biu"
    if is_fractional and (is_given_as_array(indices) or indices.size):
        raise TypeError("indices must be integers")
    return np.asarray(indices, np.intp)


def as_subscript(indices: Any) -> Any:
    """Convert to an index array or a mask.

    An empty list, which comes as floats, is an index array.
    """
    array = np.asarray(indices)
    if array.dtype.kind in "biu":
        return array
    if is_given_as_array(indices) or array.size:
        raise IndexError("arrays used as indices must be of integer or boolean type")
    return array.astype(np.intp)


def bounded(indices: Any, extent: Any, mode: Any) -> Any:
    """Wrap or clip indices into range. The mode "raise" leaves them for the subscript to check."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("mode must be one of 'clip', 'raise', or 'wrap'")
    indices = as_indices(indices)
    if mode == "raise":
        return indices
    return np.asarray(indices % extent if mode == "wrap" else np.clip(indices, 0, extent - 1))


def common_dtype(parts: Any) -> Any:
    """Return `np.result_type` of the values, treating a list as an array rather than as a dtype."""
    return np.result_type(*[operand(part) for part in parts])


def _on_axis(a: Any, axis: Any) -> tuple[Any, int]:
    a = np.asarray(a)
    return (a.flatten(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = np.asarray(a)
    if axis is None or not a.ndim:
        return deliver(out, a.flat[bounded(indices, a.size, mode)])
    axis = normalize_axis_index(axis, a.ndim)
    return deliver(out, row_major_gather(a, along(axis, bounded(indices, a.shape[axis], mode))))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    a.flat[bounded(ind, a.size, mode).flatten()] = v.copy() if isinstance(v, np.ndarray) else v


def _paired(a: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    """Return the subscript that pairs each line of `a` with a line of indices."""
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = np.indices(a.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a, axis = _on_axis(arr, axis)
    return a[_paired(a, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        refuse("np.put_along_axis without an axis is not supported.", "Use np.put.")
    arr[_paired(arr, indices, normalize_axis_index(axis, arr.ndim))] = values


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    which = bounded(a if np.isscalar(a) else np.asarray(a), len(choices), mode)
    if mode == "raise" and np.any((which < 0) | (which >= len(choices))):
        raise ValueError("invalid entry in choice array")
    if isinstance(choices, np.ndarray):
        np.broadcast_shapes(which.shape, choices.shape[1:])  # a mismatch is no IndexError here
        return deliver(out, choices[which, *np.indices(choices.shape[1:], sparse=True)])
    result = np.zeros((), common_dtype(choices))
    for k, choice in enumerate(choices):
        result = np.where(which == k, choice, result)
    return deliver(out, result[()])


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis, out)


@implements(np.ndarray.compress)
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return np.compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


def _as_mask(a: Any, mask: Any, values: Any) -> Any:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError("Cannot cast the values to the array's dtype safely")
    return np.asarray(mask).astype(bool, order="C").reshape(a.shape)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask = _as_mask(a, mask, values)
    if np.size(values):
        a[mask] = np.resize(np.asarray(values, a.dtype), a.shape)[mask]


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask = _as_mask(arr, mask, vals)
    if not np.size(vals) and mask.any():
        raise ValueError("Cannot insert from an empty array!")
    arr.flat[mask.flatten()] = vals.ravel() if isinstance(vals, np.ndarray) else vals


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = _on_axis(a, axis if np.ndim(a) else None)
    if isinstance(repeats, (int, np.integer)):
        before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
        copies = np.empty((*before, n, repeats, *after), a.dtype)
        copies[...] = np.expand_dims(a, axis + 1)
        return copies.reshape((*before, n * int(repeats), *after))
    counts = np.broadcast_to(as_indices(repeats), a.shape[axis])
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values.")
    offsets = np.cumulative_sum(counts, include_initial=True)
    if np.any(offsets < 0):  # the sum has wrapped around
        raise ValueError("array is too big")
    is_last = axis == a.ndim - 1  # else whole rows are gathered
    values = a if is_last else np.arange(len(counts))
    spread = np.empty((*values.shape[:-1], offsets[-1]), values.dtype)

    def fill_segment(*index: int) -> None:
        for k in range(offsets[index[-1]], offsets[index[-1] + 1]):
            spread[*index[:-1], k] = values[index]

    for_each(values.shape, fill_segment)
    return spread if is_last else np.take(a, spread, axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = _on_axis(arr, axis)
    n = a.shape[axis]
    if type(obj) is int or isinstance(obj, np.integer):  # the result's length is known
        if not -n <= obj < n:
            raise IndexError("index is out of bounds")
        place = int(obj) % n
        result = np.empty((*a.shape[:axis], n - 1, *a.shape[axis + 1 :]), a.dtype)
        result[along(axis, slice(place))] = a[along(axis, slice(place))]
        result[along(axis, slice(place, None))] = a[along(axis, slice(place + 1, None))]
        return result
    if not isinstance(obj, slice) and np.asarray(obj).dtype == bool and np.shape(obj) != (n,):
        raise ValueError("a boolean argument of delete must match the length of the axis")
    keep = np.ones(n, bool)
    keep[obj if isinstance(obj, slice) else as_subscript(obj)] = False
    if a.ndim > 1:
        return a[along(axis, keep)]
    kept = np.empty(np.count_nonzero(keep), a.dtype)

    def take(place: int, rank: int) -> None:
        kept[rank] = a[place]

    _for_each_true(keep, take)
    return kept


def _for_each_true(mask: Any, visit: Any) -> None:
    """Call `visit` with each true place of a mask, and the number of those before it.

    This goes by runs, so a mask that is nearly all true needs no list of its places.
    """
    is_start = ~mask
    is_start[::_LONGEST_RUN] = True
    starts = np.append(np.flatnonzero(is_start), len(mask))
    is_gap = ~mask[starts[:-1]]
    gaps = np.cumsum(is_gap)

    def visit_run(run: int) -> None:
        for place in range(starts[run] + is_gap[run], starts[run + 1]):
            visit(place, place - gaps[run])

    for_each(gaps.shape, visit_run)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = _on_axis(arr, axis)
    n, values = a.shape[axis], np.asarray(values, a.dtype)
    places = np.arange(n)[obj] if isinstance(obj, slice) else as_subscript(obj)
    if places.ndim > 1:
        raise ValueError("the places of insert must be one dimensional or scalar")
    if places.dtype.kind == "b":
        refuse("np.insert at a mask is not supported.", "Use np.flatnonzero of the mask.")
    if np.any((places < -n) | (places > n)):
        raise IndexError("index is out of bounds")
    places = np.where(places < 0, places.astype(np.intp) + n, places.astype(np.intp))
    values = with_rank(values, a.ndim)
    if not places.ndim:
        values = np.moveaxis(values, 0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    result = np.empty((*a.shape[:axis], n + count, *a.shape[axis + 1 :]), a.dtype)
    if not places.ndim:
        place = int(places)
        result[along(axis, slice(place))] = a[along(axis, slice(place))]
        result[along(axis, slice(place, place + count))] = values
        result[along(axis, slice(place + count, None))] = a[along(axis, slice(place, None))]
        return result
    places = np.broadcast_to(places, count).copy()
    places[np.argsort(places, stable=True)] += np.arange(count)  # each pushes the later ones along
    is_old = np.ones(n + count, bool)
    is_old[places] = False
    result[along(axis, places)] = values

    def put(place: int, rank: int) -> None:
        result[place] = a[rank]

    if a.ndim > 1:
        result[along(axis, is_old)] = a
    else:
        _for_each_true(is_old, put)
    return result
