"""Joining arrays, splitting them and repeating them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, static_int
from dataflow.frontend.core.values import Array, Scalar, Value, statically
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.elementwise import as_array, into
from dataflow.frontend.numpy.primitives.intrinsics import decided, is_row_major, static
from dataflow.frontend.numpy.primitives.shapes import along, as_tuple, flat, operand, with_rank
from dataflow.frontend.registry import implements, intrinsic
from dataflow.ir import nodes as n
from dataflow.ir.expr import less
from dataflow.ir.index import INT64, ZERO
from dataflow.ir.memory import positions
from dataflow.ir.pytree import Column

_FEW_SECTIONS = 8


@intrinsic
def _joined(
    emitter: Emitter, arrays: Value, axis: Value, out: Value, dtype: Value, casting: Value
) -> Value:
    """Emit a concatenation as one allocation and a copy of each array into its slice."""
    # NumPy checks the ranks and the casts, and chooses the dtype.
    samples = [np.empty((0,) * array.ndim, array.dtype) for array in arrays]
    axis, dtype = static_int(emitter, axis, "An axis"), as_dtype(dtype)
    dtype = statically(np.concatenate, samples, axis, dtype=dtype, casting=casting).dtype
    first = arrays[0]
    shape = list(first.shape)
    shape[axis] = sum((array.shape[axis] for array in arrays), ZERO)
    result = emitter.allocate(dtype, tuple(shape), emitter.axis_order(first.ndim, arrays))
    index = list(positions(first.ndim))
    for array in arrays:
        shape[axis] = array.shape[axis]
        for wanted, extent in zip(shape, array.shape, strict=True):
            emitter.require_same(wanted, extent, "the arrays must match except along the axis")
        source = as_array(emitter, array, dtype).memlet.but(shape=tuple(shape))
        emitter.emit(n.Transfer(result.memlet.at(index, source.shape), source))
        index[axis] += shape[axis]
    return into(emitter, out, result)


def _join(
    shaped: Any,
    arrays: Any,
    axis: Any,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    """Concatenate `shaped(a)` for each of the arrays. `shaped` may only add axes."""
    if not isinstance(arrays, np.ndarray):
        return _joined([shaped(a) for a in arrays], axis, out, dtype, casting)
    # The rows of one array can be many, so they are rearranged at once.
    if len(arrays) == 0:
        raise ValueError("need at least one array to concatenate")
    shape = shaped(arrays[0]).shape
    axis = normalize_axis_index(axis, len(shape))
    rows = np.moveaxis(arrays.copy().reshape((len(arrays), *shape)), 0, axis).copy()
    merged = (*shape[:axis], len(arrays) * shape[axis], *shape[axis + 1 :])
    return _joined([rows.reshape(merged)], axis, out, dtype, casting)


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, **casts: Any) -> Any:
    if axis is not None:
        return _join(np.asarray, arrays, axis, out, **casts)
    parts = [arrays] if isinstance(arrays, np.ndarray) else [operand(a) for a in arrays]
    common = np.result_type(*parts)
    return _join(flat, [np.asarray(a, common) for a in parts], 0, out, **casts)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **casts: Any) -> Any:
    return _join(lambda a: np.expand_dims(a, axis), arrays, axis, out, **casts)


@implements(np.vstack)
def vstack(tup: Any, **casts: Any) -> Any:
    return _join(np.atleast_2d, tup, 0, **casts)


@implements(np.hstack)
def hstack(tup: Any, **casts: Any) -> Any:
    if len(tup) == 0:
        raise ValueError("need at least one array to concatenate")
    return _join(np.atleast_1d, tup, 1 if np.ndim(tup[0]) > 1 else 0, **casts)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return _join(np.atleast_3d, tup, 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return _join(lambda a: np.asarray(a) if np.ndim(a) > 1 else flat(a)[:, None], tup, 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((np.asarray(arr), np.asarray(values)), axis)


def _depth(blocks: Any) -> Any:
    """Return the nesting depth of the lists given to `np.block`."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(blocks, list):
        return 0
    depths = [_depth(block) for block in blocks]
    if min(depths) != max(depths):
        raise ValueError("list depths are mismatched")
    return 1 + depths[0]


def _rank(blocks: Any) -> Any:
    return max([_rank(block) for block in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Any, depth: Any, rank: Any) -> Any:
    """Concatenate nested lists of blocks, from the innermost outwards."""
    if not depth:
        return with_rank(blocks, rank)
    return np.concatenate([_assembled(block, depth - 1, rank) for block in blocks], -depth)


@implements(np.block)
def block(arrays: Any) -> Any:
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _rank(arrays))) if depth else np.array(arrays)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        static(len(indices_or_sections), "The number of sections")
        cuts = [0, *indices_or_sections, None]
    else:
        count = static(int(indices_or_sections), "The number of sections")
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        least, longer = divmod(ary.shape[axis], count)
        cuts = [k * least + min(k, longer) for k in range(count + 1)]
    return [ary[along(axis, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]


@intrinsic
def _are_many(emitter: Emitter, count: Value) -> bool:
    """Whether a number of sections is a large integer argument, so that loops over them pay."""
    if emitter.strategy.unrolls or not (isinstance(count, Scalar) and count.dtype == INT64):
        return False
    return emitter.specialise(less(_FEW_SECTIONS, as_index(emitter, count)))


@intrinsic
def _sections(emitter: Emitter, array: Array, count: Value, length: Value, axis: int) -> Value:
    """Equal sections of an array along an axis, as a list of views of run-time length."""
    number, extent = as_index(emitter, count), as_index(emitter, length)
    section, *index = positions(array.ndim + 1)
    index[axis] += section * extent
    shape = (number, *array.shape[:axis], extent, *array.shape[axis + 1 :])
    return Rows(number, None, (Column(emitter.view(array, array.memlet.at(index, shape))),))


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections):
        return np.array_split(ary, indices_or_sections, axis)
    count = int(indices_or_sections)
    is_rolled = _are_many(count)
    count = count if is_rolled else static(count, "The number of sections")
    if ary.shape[axis] % indices_or_sections or count <= 0:
        raise ValueError("array split does not result in an equal division")
    length = ary.shape[axis] // count
    if is_rolled:
        return _sections(ary, count, length, normalize_axis_index(axis, ary.ndim))
    return np.array_split(ary, [k * length for k in range(1, count)], axis)


def _split_along(axis: Any, least_rank: Any, ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < least_rank:
        raise ValueError("the array has too few dimensions for this split")
    return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))


implements(np.vsplit)(partial(_split_along, 0, 2))
implements(np.hsplit)(partial(_split_along, 1, 1))
implements(np.dsplit)(partial(_split_along, 2, 3))


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = as_tuple(reps)
    a = with_rank(A, len(counts))
    counts = (1,) * (a.ndim - len(counts)) + counts
    if not is_row_major(a) and all([decided(count == 1) for count in counts]):  # noqa: C419
        return np.array(a)  # unlike several copies, one keeps its layout
    paired = [extent for k in range(a.ndim) for extent in (counts[k], a.shape[k])]
    copies = np.broadcast_to(np.expand_dims(a, range(0, 2 * a.ndim, 2)), paired).copy()
    return copies.reshape([counts[k] * a.shape[k] for k in range(a.ndim)])
