"""Views that rearrange axes: transposes, reshapes and broadcasts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import combinations
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, decayed, real, static_int
from dataflow.frontend.core.values import Array, Raises, Value, is_number, number, statically
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    broadcast_shapes,
    copied,
    stretch,
)
from dataflow.frontend.numpy.primitives.intrinsics import static
from dataflow.frontend.registry import WITHOUT_TRIAL_CALL, implements, primitive
from dataflow.ir.expr import FALSE, FLOAT64, TRUE, all_of, any_of, apply, at_most, cast, equal, less
from dataflow.ir.index import ONE, ZERO, Index, maximum, product
from dataflow.ir.memory import Shape, dense_strides, positions

WITHOUT_TRIAL_CALL.add(__name__)  # these give views, or take the layout as an argument

_MOST_ELEMENTS = 2**60  # NumPy's limit for float64


def listed(value: Value) -> Sequence[Value]:
    return value if isinstance(value, tuple | list | range) else [value]


def static_axes(emitter: Emitter, axis: Value, rank: int) -> tuple[int, ...]:
    """Normalise one axis or several to non-negative constants. None means all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = [static_int(emitter, item, "An axis") for item in listed(axis)]
    return statically(normalize_axis_tuple, axes, rank)


@primitive(normalize_axis_tuple)
def _normalized_axes(emitter: Emitter, axis: Value, ndim: Value) -> tuple[int, ...]:
    return static_axes(emitter, axis, static_int(emitter, ndim, "A rank"))


@primitive(normalize_axis_index)
def static_axis(emitter: Emitter, axis: Value, ndim: Value) -> int:
    return _normalized_axes(emitter, [axis], ndim)[0]


def as_indices(emitter: Emitter, value: Value) -> list[Index]:
    """Convert an integer, or a sequence or a vector of them, to a list of Index."""
    if isinstance(value, Array) and value.ndim == 1:
        count = emitter.static(value.shape[0], "The length of this array")
        elements = (value.memlet.at([Index.of(k)]) for k in range(count))
        value = [number(emitter.let(element), weak=False) for element in elements]
    return [as_index(emitter, item) for item in listed(value)]


def as_shape(emitter: Emitter, shape: Value) -> Shape:
    """Convert a `shape` argument, with checks that it is neither negative nor too large."""
    extents = as_indices(emitter, shape)
    for extent in extents:
        emitter.check(at_most(0, extent), ValueError, "negative dimensions are not allowed")
    if not emitter.loop_depth or all(map(emitter.assume.knows, extents)):  # not in every iteration
        _expect_countable(emitter, extents)
    return tuple(map(emitter.simplified, extents))


def _expect_countable(emitter: Emitter, extents: Sequence[Index]) -> None:
    """Check that the product of the extents does not overflow.

    The allocation cannot be left to notice, since it may be optimised away.
    """
    size = product(extents)
    if size.constant is not None:
        fits = TRUE if size.constant < _MOST_ELEMENTS else FALSE
    elif size.names <= emitter.assume.spelling.keys():  # it follows from arrays that exist
        fits = TRUE
    elif not emitter.facts.holds(fits := less(size, _MOST_ELEMENTS)):
        rough = reduce(partial(apply, "multiply"), (cast(x, FLOAT64) for x in extents))
        fits = apply("less", rough, real(_MOST_ELEMENTS))
    emitter.expect(fits, ValueError, "array is too big")


def layout(emitter: Emitter, order: Value, rank: int, like: Array | None = None) -> list[int]:
    """Return the axes from the slowest to the fastest, for an `order` argument."""
    if order == "K" and like is not None:
        return emitter.axis_order(rank, [like]) if like.ndim == rank else list(range(rank))
    if order == "A" and like is not None:
        is_fortran = is_contiguous(emitter, transpose(emitter, like))
        order = "F" if is_fortran and not is_contiguous(emitter, like) else "C"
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
    # Each axis of the placeholder has its number as its stride, so the new strides are the order.
    placeholder = as_strided(0, (1,) * array.ndim, range(array.ndim))
    return permuted(emitter, array, statically(np.moveaxis, placeholder, old, new).strides)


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
    if not (array.ndim or isinstance(axis, tuple)):
        static_axes(emitter, axis, 1)  # NumPy lets 0 and -1 pass
        return array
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


@primitive(np.broadcast_shapes)
def common_shape(emitter: Emitter, *shapes: Value) -> tuple[Value, ...]:
    return tuple(map(number, broadcast_shapes(emitter, [as_shape(emitter, s) for s in shapes])))


@primitive(np.broadcast_arrays)
def broadcast_arrays(emitter: Emitter, *args: Value) -> tuple[Array, ...]:
    arrays = [as_array(emitter, arg) for arg in args]
    shape = broadcast_shapes(emitter, [array.shape for array in arrays])
    # Writing to repeated elements, which NumPy deprecates, would be a race here.
    views = [(a, stretch(emitter, a.memlet, shape)) for a in arrays]
    return tuple(emitter.view(a, memlet, writeable=memlet.size == a.size) for a, memlet in views)


@primitive(np.reshape)
def reshape(emitter: Emitter, a: Value, /, shape: Value, order: Value = "C") -> Array:
    array = as_array(emitter, a)
    extents = _completed(emitter, as_indices(emitter, shape), array.size)
    if layout(emitter, order, 2) == [1, 0]:
        backwards = [number(extent) for extent in reversed(extents)]
        return transpose(emitter, reshape(emitter, transpose(emitter, array), backwards))
    return _view_or_copy(emitter, array, extents, _keeps_strides(emitter, array, extents))


@primitive(np.ravel)
def ravel(emitter: Emitter, a: Value, order: Value = "C") -> Array:
    array = as_array(emitter, a)
    array = in_reading_order(emitter, array, order)
    return _view_or_copy(emitter, array, (array.size,), is_contiguous(emitter, array))


def reshaped_in_place(emitter: Emitter, array: Array, shape: Value) -> Array:
    """Return what an array is after an assignment to its `shape`."""
    extents = _completed(emitter, as_indices(emitter, shape), array.size)
    if not _keeps_strides(emitter, array, extents):
        cause = "This assignment to `shape` may need a copy, which NumPy does not make."
        raise UnsupportedError(cause, advice="Write `a = a.reshape(...)`.")
    return _view_or_copy(emitter, array, extents, True)


def in_reading_order(emitter: Emitter, array: Array, order: Value) -> Array:
    """Return a view whose row-major order is the one that `order` names for flattening."""
    if order == "K":
        return in_memory_order(emitter, array)
    return transpose(emitter, array) if layout(emitter, order, 2) == [1, 0] else array


def in_memory_order(emitter: Emitter, array: Array) -> Array:
    """Return a view with its axes from the slowest to the fastest."""
    if not has_known_order(emitter, array):
        cause = "The order of this array's axes in memory depends on run-time values."
        raise UnsupportedError(cause, advice="Use order='C', or copy the array first.")
    return permuted(emitter, array, emitter.axis_order(array.ndim, [array]))


def has_known_order(emitter: Emitter, array: Array) -> bool:
    """Whether the strides compare as their estimates do, by a proof or a guard."""
    axes = [
        (extent, maximum(stride, -stride), estimate)
        for extent, stride, estimate in zip(
            array.shape, array.strides, emitter.spacing(array), strict=True
        )
        if extent != 1
    ]
    if len(axes) < 2 or _is_packed_by_construction(emitter, array):
        return True
    conditions = [less(0, step) if estimate else equal(step, 0) for _, step, estimate in axes]
    for (first, low, small), (second, high, large) in combinations(
        sorted(axes, key=itemgetter(2)), 2
    ):
        is_ordered = less(low, high) if small < large else equal(low, high)
        conditions.append(any_of(is_ordered, at_most(first, 1), at_most(second, 1)))
    if not all(estimate for _, _, estimate in axes):  # an axis of size 1 would count as broadcast
        conditions += [less(1, extent) for extent, _, _ in axes]
    return bool(emitter.decide(any_of(equal(array.size, 0), all_of(*conditions))))


def _is_packed_by_construction(emitter: Emitter, array: Array) -> bool:
    packed = dense_strides(array.shape, emitter.axis_order(array.ndim, [array]))
    return all(n == 1 or s == p for n, s, p in zip(array.shape, array.strides, packed, strict=True))


def flat(a: Any) -> Any:
    """Flatten in row-major order. The result may alias `a`, so it must only be read."""
    a = np.asarray(a)
    return a if a.ndim == 1 else a.flatten()


def operand(value: Any) -> Any:
    """Convert to an array, except for a Python number, which stays weakly typed."""
    return value if type(value) in (bool, int, float, complex) else np.asarray(value)


def as_tuple(values: Any) -> Any:
    """Convert a number, or a sequence or a vector of them, to a tuple."""
    return tuple(values) if np.ndim(values) else (values,)


def with_rank(a: Any, rank: Any) -> Any:
    """Return a view with leading axes added, up to a rank."""
    return np.asarray(a)[(None,) * (rank - np.ndim(a)) + (...,)]


def along(axis: Any, key: Any) -> Any:
    """Return the subscript that applies `key` to one axis, which must not be negative."""
    return (slice(None),) * axis + (key,)


def is_contiguous(emitter: Emitter, array: Array) -> bool | None:
    """Whether an array is C-contiguous, or None if that is known only at run time."""
    if array.base.component is not None:  # the other parts lie in between
        return emitter.decide(at_most(array.size, 1))
    triples = zip(array.shape, array.strides, dense_strides(array.shape), strict=True)
    return emitter.decide(
        all_of(*(any_of(equal(s, packed), at_most(n, 1)) for n, s, packed in triples))
    )


def regrouped(emitter: Emitter, array: Array, shape: Shape) -> Array:
    """Reshape an array that is only read, so that it does not matter whether it is a view."""
    return _view_or_copy(emitter, array, shape, bool(_keeps_strides(emitter, array, shape)))


def _view_or_copy(emitter: Emitter, array: Array, shape: Shape, is_view: bool | None) -> Array:
    """Reshape as a view or through a copy. If NumPy's choice is unknown, it must not show."""
    source = array if is_view else copied(emitter, array, order=range(array.ndim))
    if is_view is None:
        emitter.note_maybe_view(array, source)
    return emitter.view(source, source.memlet.reshaped(shape))


def _completed(emitter: Emitter, extents: list[Index], size: Index) -> Shape:
    """Return a new shape with its negative extent inferred, and check its size."""
    message = "cannot reshape an array into a shape of another size"
    unknown = [k for k, extent in enumerate(extents) if emitter.decide(less(extent, 0))]
    if len(unknown) > 1:
        raise Raises(ValueError, "can only specify one unknown dimension")
    given = [extent for k, extent in enumerate(extents) if k not in unknown]
    for extent in given:
        limit = "a negative extent that is computed at run time is not supported in reshape"
        emitter.check(at_most(0, extent), NotImplementedError, limit)
    if len(given) > 1:
        _expect_countable(emitter, given)
    if unknown:
        emitter.check(all_of(*(less(0, extent) for extent in given)), ValueError, message)
        extents[unknown[0]] = size // product(given)
    emitter.require_same(size, product(extents), message)
    return tuple(extents)


def _keeps_strides(emitter: Emitter, array: Array, shape: Shape) -> bool | None:
    """Whether NumPy reshapes without a copy, which it does if merged axes are evenly spaced."""
    cuts = [product(shape[k:]) for k in range(len(shape) + 1)]

    def mergeable(axes: list[tuple[Index, Index]]) -> Any:
        conditions = []
        for k, (_, stride) in enumerate(axes[:-1]):
            next_extent, next_stride = axes[k + 1]
            inner_size = product(extent for extent, _ in axes[k + 1 :])
            stays_apart = [equal(inner_size, cut) for cut in cuts]
            conditions.append(any_of(equal(stride, next_extent * next_stride), *stays_apart))
        return all_of(*conditions)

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
def flip(emitter: Emitter, m: Value, axis: Value = None) -> Value:
    array = as_array(emitter, m)
    axes = static_axes(emitter, axis, array.ndim)
    pairs = enumerate(zip(positions(array.ndim), array.shape, strict=True))
    index = [extent - 1 - position if k in axes else position for k, (position, extent) in pairs]
    return decayed(emitter, emitter.view(array, array.memlet.at(index, array.shape)))


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return np.flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, np.ndim(m))
    rotations = static(k % 4, "The number of rotations")
    flipped = np.flip(m, ((), (second,), (first, second), (first,))[rotations])
    return np.swapaxes(flipped, first, second) if rotations % 2 else flipped


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = normalize_axis_index(axis, a.ndim), static(start, "An axis")
    start = normalize_axis_index(start - (start < 0), a.ndim + 1)
    return np.moveaxis(a, axis, start - (axis < start))


def _at_least(new_axes: Any, *arrays: Any) -> Any:
    """Implement `np.atleast_*d`. `new_axes[rank]` says where an array of that rank gains axes."""
    results = [
        np.expand_dims(a, new_axes[np.ndim(a)]) if np.ndim(a) < len(new_axes) else np.asarray(a)
        for a in arrays
    ]
    return results[0] if len(results) == 1 else tuple(results)


implements(np.atleast_1d)(partial(_at_least, (0,)))
implements(np.atleast_2d)(partial(_at_least, ((0, 1), 0)))
implements(np.atleast_3d)(partial(_at_least, ((0, 1, 2), (0, 2), 2)))


@primitive(np.shape)
def shape_of(emitter: Emitter, a: Value) -> tuple[Value, ...]:
    return () if is_number(a) else tuple(map(number, as_array(emitter, a).shape))


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(np.shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return np.asarray(a).size if axis is None else np.shape(a)[axis]


@implements(np.isscalar)
def isscalar(element: Any) -> Any:
    return isinstance(element, (int, float, complex, str, bytes, np.generic))


@implements(np.iterable)
def iterable(y: Any) -> Any:
    return y.ndim > 0 if isinstance(y, np.ndarray) else issubclass(type(y), Iterable)
