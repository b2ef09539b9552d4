"""Views that rearrange axes: transposes, reshapes and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dataflow.errors import UnsupportedError
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.elementwise import as_array, copied, stretch
from dataflow.frontend.registry import implements, primitive
from dataflow.frontend.scalars import as_index, static_int
from dataflow.frontend.values import Array, Raises, Value, number, statically
from dataflow.ir.expr import all_of, any_of, at_most, equal, less
from dataflow.ir.index import ONE, ZERO, Index, product
from dataflow.ir.memory import Shape, dense_strides, positions


def listed(value: Value) -> Sequence[Value]:
    return value if isinstance(value, tuple | list | range) else [value]


def static_axes(emitter: Emitter, axis: Value, rank: int) -> tuple[int, ...]:
    """One axis or several, counted from the front. None is all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = [static_int(emitter, item, "An axis") for item in listed(axis)]
    return statically(normalize_axis_tuple, axes, rank)


def as_shape(emitter: Emitter, shape: Value) -> Shape:
    if isinstance(shape, Array) and shape.ndim:
        raise UnsupportedError("A shape given as an array is not supported.", advice="Use a tuple.")
    extents = [as_index(emitter, extent) for extent in listed(shape)]
    for extent in extents:
        emitter.check(at_most(0, extent), ValueError, "negative dimensions are not allowed")
    return tuple(map(emitter.simplified, extents))


def layout(emitter: Emitter, order: Value, rank: int, like: Array | None = None) -> list[int]:
    """The axes from the slowest to the fastest, for an `order` argument."""
    if order == "K" and like is not None:
        return emitter.axis_order(rank, [like]) if like.ndim == rank else list(range(rank))
    if order not in ("C", "F"):
        raise UnsupportedError(f"order={order!r} is not supported here.", advice="Use 'C' or 'F'.")
    return list(range(rank))[:: 1 if order == "C" else -1]


def permuted(emitter: Emitter, array: Array, axes: Sequence[int]) -> Array:
    index = [positions(array.ndim)[list(axes).index(axis)] for axis in range(array.ndim)]
    return emitter.view(array, array.memlet.at(index, tuple(array.shape[axis] for axis in axes)))


@primitive(np.transpose)
def transpose(emitter: Emitter, a: Value, axes: Value = None) -> Array:
    array = as_array(emitter, a)
    order = range(array.ndim)[::-1] if axes is None else static_axes(emitter, axes, array.ndim)
    if len(order) != array.ndim:
        raise Raises(ValueError, "axes don't match array")
    return permuted(emitter, array, order)


@primitive(np.swapaxes)
def swapaxes(emitter: Emitter, a: Value, axis1: Value, axis2: Value) -> Array:
    array = as_array(emitter, a)
    (first,), (second,) = (static_axes(emitter, axis, array.ndim) for axis in (axis1, axis2))
    swap = {first: second, second: first}
    return permuted(emitter, array, [swap.get(axis, axis) for axis in range(array.ndim)])


@primitive(np.moveaxis)
def moveaxis(emitter: Emitter, a: Value, source: Value, destination: Value) -> Array:
    array = as_array(emitter, a)
    old, new = (static_axes(emitter, axes, array.ndim) for axes in (source, destination))
    # Each axis of this stand-in is as long as its number, so NumPy's own answer names them.
    moved = statically(np.moveaxis, np.empty(range(array.ndim)), old, new)
    return permuted(emitter, array, moved.shape)


@primitive(np.expand_dims)
def expand_dims(emitter: Emitter, a: Value, axis: Value) -> Array:
    array = as_array(emitter, a)
    rank = array.ndim + len(listed(axis))
    new, extents = static_axes(emitter, axis, rank), iter(array.shape)
    index = [position for k, position in enumerate(positions(rank)) if k not in new]
    shape = tuple(ONE if k in new else next(extents) for k in range(rank))
    return emitter.view(array, array.memlet.at(index, shape))


@primitive(np.squeeze)
def squeeze(emitter: Emitter, a: Value, axis: Value = None) -> Array:
    array = as_array(emitter, a)
    dropped = static_axes(emitter, axis, array.ndim)
    if axis is None:
        dropped = tuple(k for k in dropped if _is_unit(emitter, array.shape[k]))
    else:
        for k in dropped:
            emitter.require_same(
                array.shape[k], ONE, "cannot squeeze out an axis whose size is not one"
            )
    kept = iter(positions(array.ndim))
    index = [ZERO if k in dropped else next(kept) for k in range(array.ndim)]
    shape = tuple(extent for k, extent in enumerate(array.shape) if k not in dropped)
    return emitter.view(array, array.memlet.at(index, shape))


def _is_unit(emitter: Emitter, extent: Index) -> bool:
    if (is_unit := emitter.decide(equal(extent, 1))) is None:
        cause = "The rank of this result depends on run-time sizes."
        raise UnsupportedError(cause, advice="Name the axes to squeeze.")
    return is_unit


@primitive(np.broadcast_to)
def broadcast_to(emitter: Emitter, array: Value, shape: Value) -> Array:
    source, extents = as_array(emitter, array), as_shape(emitter, shape)
    if source.ndim > len(extents):
        raise Raises(
            ValueError, "input operand has more dimensions than allowed by the axis remapping"
        )
    return emitter.view(source, stretch(emitter, source.memlet, extents), writeable=False)


@primitive(np.reshape)
def reshape(emitter: Emitter, a: Value, /, shape: Value, order: Value = "C") -> Array:
    array = as_array(emitter, a)
    if layout(emitter, order, 2) == [1, 0]:
        return transpose(emitter, reshape(emitter, transpose(emitter, array), listed(shape)[::-1]))
    extents = _completed(
        emitter, [as_index(emitter, extent) for extent in listed(shape)], array.size
    )
    return _view_or_copy(emitter, array, extents, _keeps_strides(emitter, array, extents))


@primitive(np.ravel)
def ravel(emitter: Emitter, a: Value, order: Value = "C") -> Array:
    array = as_array(emitter, a)
    array = transpose(emitter, array) if layout(emitter, order, 2) == [1, 0] else array
    return _view_or_copy(emitter, array, (array.size,), is_contiguous(emitter, array))


def is_contiguous(emitter: Emitter, array: Array) -> bool | None:
    """Whether an array is packed in row-major order. None if only a run can tell."""
    if array.base.component is not None:  # the other parts lie in between
        return emitter.decide(at_most(array.size, 1))
    triples = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return emitter.decide(
        all_of(*(any_of(equal(s, packed), at_most(n, 1)) for n, s, packed in triples))
    )


def _view_or_copy(emitter: Emitter, array: Array, shape: Shape, is_view: bool | None) -> Array:
    source = array if is_view else copied(emitter, array, order=range(array.ndim))
    if is_view is None:
        emitter.fragile |= {array.storage.name, source.storage.name}
    return emitter.view(source, source.memlet.reshaped(shape))


def _completed(emitter: Emitter, extents: list[Index], size: Index) -> Shape:
    """A new shape, with its negative extent worked out."""
    message = "cannot reshape an array into a shape of another size"
    unknown = [k for k, extent in enumerate(extents) if emitter.decide(less(extent, 0))]
    if len(unknown) > 1:
        raise Raises(ValueError, "can only specify one unknown dimension")
    given = [extent for k, extent in enumerate(extents) if k not in unknown]
    for extent in given:
        limit = "a negative extent that is computed at run time is not supported in reshape"
        emitter.check(at_most(0, extent), NotImplementedError, limit)
    if unknown:
        emitter.check(all_of(*(less(0, extent) for extent in given)), ValueError, message)
        extents[unknown[0]] = size // product(given)
    emitter.require_same(size, product(extents), message)
    return tuple(extents)


def _keeps_strides(emitter: Emitter, array: Array, shape: Shape) -> bool | None:
    """NumPy reshapes without a copy if the axes that the new shape merges are evenly spaced."""
    cuts = [product(shape[k:]) for k in range(len(shape) + 1)]

    def mergeable(axes: list[tuple[Index, Index]]) -> Any:
        return all_of(
            *(
                any_of(
                    equal(stride, axes[k + 1][0] * axes[k + 1][1]),
                    *(equal(product(n for n, _ in axes[k + 1 :]), cut) for cut in cuts),
                )
                for k, (_, stride) in enumerate(axes[:-1])
            )
        )

    axes = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] != 1]
    if emitter.facts.holds(mergeable(axes)):
        return True
    units = [emitter.decide(equal(extent, 1)) for extent, _ in axes]
    if None in units:
        return None
    return emitter.decide(
        mergeable([axis for axis, unit in zip(axes, units, strict=True) if not unit])
    )


@primitive(np.flip)
def flip(emitter: Emitter, m: Value, axis: Value = None) -> Array:
    array = as_array(emitter, m)
    axes = static_axes(emitter, axis, array.ndim)
    pairs = enumerate(zip(positions(array.ndim), array.shape, strict=True))
    index = [extent - 1 - position if k in axes else position for k, (position, extent) in pairs]
    return emitter.view(array, array.memlet.at(index, array.shape))


@primitive(np.shape)
def shape_of(emitter: Emitter, a: Value) -> tuple[Value, ...]:
    return tuple(map(number, as_array(emitter, a).shape))


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(np.shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return np.asarray(a).size if axis is None else np.shape(a)[axis]
