"""Grids of indices, conversions between them, and the objects that build arrays from subscripts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Value
from dataflow.frontend.numpy.functions.selection import bounded, common_dtype
from dataflow.frontend.numpy.primitives.indexing import entries_of
from dataflow.frontend.numpy.primitives.intrinsics import decided, is_given_as_array, refuse
from dataflow.frontend.numpy.primitives.masks import coordinates, side_by_side
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, primitive


def _open_grid(lines: Any) -> tuple[Any, ...]:
    """Put each 1-D array along an axis of its own, as `np.ix_` does."""
    rank = len(lines)
    return tuple(line[*[None] * k, :, *[None] * (rank - k - 1)] for k, line in enumerate(lines))


def _dense_grid(lines: Any, shape: Any, dtype: Any) -> Any:
    """Broadcast 1-D arrays into one stacked grid, as `np.mgrid` does."""
    grid = np.empty((len(lines), *shape), dtype)
    for k, line in enumerate(_open_grid(lines)):
        grid[k] = line
    return grid


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    def as_line(arg: Any) -> Any:
        is_empty_list = not is_given_as_array(arg) and not decided(np.size(arg) > 0)
        line = np.asarray(arg, np.intp) if is_empty_list else np.asarray(arg)
        if line.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        return np.flatnonzero(line) if line.dtype == bool else line

    return _open_grid([as_line(arg) for arg in args])


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    lines = [np.arange(extent).astype(dtype, copy=False) for extent in dimensions]
    return _open_grid(lines) if sparse else _dense_grid(lines, dimensions, dtype)


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _triangle(n, k, n if m is None else m, is_lower=False)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return _triangle(n, k, n if m is None else m, is_lower=True)


def _triangle(n: Any, k: Any, m: Any, is_lower: bool) -> Any:
    """List the places on one side of diagonal `k`, row by row."""
    if not all(isinstance(x, (int, np.signedinteger)) for x in (n, k, m)) or decided(k < -(2**62)):
        return coordinates(np.tri(n, m, k, bool) if is_lower else ~np.tri(n, m, k - 1, bool))
    width = max(int(m), 0)
    borders = np.clip(np.arange(n) + min(int(k), width) + is_lower, 0, width)
    counts = borders if is_lower else width - borders
    ends = np.cumsum(counts)
    rows, columns = (np.empty(counts.sum(), np.intp) for _ in range(2))

    def list_row(row: int) -> None:
        start, first = ends[row] - counts[row], 0 if is_lower else borders[row]
        for step in range(counts[row]):
            rows[start + step], columns[start + step] = row, first + step

    for_each(counts.shape, list_row)
    return rows, columns


def _triangle_of(triangle: Any, arr: Any, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return triangle(arr.shape[0], k, arr.shape[1])


implements(np.triu_indices_from)(partial(_triangle_of, np.triu_indices))
implements(np.tril_indices_from)(partial(_triangle_of, np.tril_indices))


@implements(np.mask_indices)
def mask_indices(n: Any, mask_func: Any, k: Any = 0) -> Any:
    return np.nonzero(mask_func(np.ones((n, n), int), k))


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or arr.shape != (len(arr),) * arr.ndim:
        raise ValueError("input array must be at least 2-d, with all dimensions of equal length")
    return np.diag_indices(len(arr), arr.ndim)


def _fastest_first(shape: Any, order: Any) -> tuple[Any, Any]:
    """Return the extents, and the axes from the fastest varying to the slowest."""
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    extents = [int(n) for n in (shape if np.ndim(shape) else [shape])]
    return extents, range(len(extents))[:: -1 if order == "C" else 1]


def _integers(indices: Any) -> Any:
    if np.asarray(indices).dtype.kind not in "biu":
        raise TypeError("only int indices permitted")
    return np.asarray(indices, np.intp)[()]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    extents, axes = _fastest_first(shape, order)
    flat, size = _integers(indices), 1
    digits = [flat] * len(extents)
    for axis in tuple(axes):
        digits[axis] = flat // size % extents[axis]
        size *= extents[axis]
    if np.any((flat < 0) | (flat >= size)):
        raise ValueError("index is out of bounds for the array")
    return side_by_side(tuple(digits)) if np.ndim(flat) else tuple(digits)


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    extents, axes = _fastest_first(dims, order)
    if len(multi_index) != len(extents):
        raise ValueError("multi_index must have one entry for each dimension")
    flat, size = np.intp(0), 1
    for axis in tuple(axes):
        own_mode = mode if isinstance(mode, str) else mode[axis]
        index = bounded(_integers(multi_index[axis]), extents[axis], own_mode)
        if np.any((index < 0) | (index >= extents[axis])):
            raise ValueError("invalid entry in coordinates array")
        flat, size = flat + index * size, size * extents[axis]
    return flat


@primitive(type(np.s_).__getitem__)
def subscript(emitter: Emitter, maker: Any, key: Value) -> Value:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


def _bounds(part: Any) -> tuple[Any, Any, Any]:
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _is_count(step: Any) -> bool:
    return isinstance(step, (complex, np.complexfloating))


def _steps(part: Any) -> Any:
    """Return the numbers that a slice stands for. An imaginary step is their count."""
    start, stop, step = _bounds(part)
    if _is_count(step):
        return np.linspace(start, stop, int(abs(step)))
    return np.arange(start, stop, step)


def _grid(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice):
        return _steps(key)
    lines = [_steps(part) for part in key]
    dtype = np.result_type(*[abs(bound) for part in key for bound in _bounds(part)])
    if sparse:
        return _open_grid([line.astype(dtype) for line in lines])
    for start, stop, step in [_bounds(part) for part in key]:
        if not _is_count(step) and (stop - start) / step <= -1:
            raise ValueError("negative dimensions are not allowed")
    return _dense_grid(lines, [len(line) for line in lines], dtype)


@primitive(type(np.mgrid).__getitem__)
def grid(emitter: Emitter, maker: Any, key: Value) -> Value:
    return emitter.call(_grid, [key, maker.sparse], {})


def _joined(entries: Any, as_columns: bool) -> Any:
    """Implement `np.r_`, or `np.c_` if `as_columns`."""
    if isinstance(entries[0], str):
        refuse("A directive in np.r_ or np.c_ is not supported.", "Use np.concatenate.")
    parts = [_steps(entry) if isinstance(entry, slice) else entry for entry in entries]
    dtype = common_dtype(parts)
    arrays = [np.atleast_1d(np.asarray(part, dtype)) for part in parts]
    if as_columns:
        return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], -1)
    return np.concatenate(arrays)


@primitive(type(np.r_).__getitem__)
def joined(emitter: Emitter, maker: Any, key: Value) -> Value:
    return emitter.call(_joined, [entries_of(key), maker is np.c_], {})
