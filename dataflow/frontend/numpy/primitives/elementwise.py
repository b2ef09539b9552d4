"""Broadcasting, and the two primitives on it: computing an array by elements, and assigning one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import convert
from dataflow.frontend.core.values import (
    Array,
    DType,
    IndexedIterable,
    Proxy,
    Raises,
    Value,
    dtype_of,
    is_number,
    is_weak,
    subarray,
    supported,
    type_of,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import any_of, apply, cast, equal
from dataflow.ir.index import ONE, ZERO, Index, minimum
from dataflow.ir.memory import Memlet, Shape, positions
from dataflow.ir.term import Expr

_MISMATCH = "operands could not be broadcast together"


def broadcast_shapes(
    emitter: Emitter, shapes: Sequence[Shape], error: type[Exception] = ValueError
) -> Shape:
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            result[axis] = broadcast_extents(emitter, result[axis], extent, error)
    return tuple(result)


def broadcast_extents(
    emitter: Emitter, first: Index, second: Index, error: type[Exception] = ValueError
) -> Index:
    if first == 1 or second == 1:
        return second if first == 1 else first
    if emitter.same_extent(first, second):
        return first
    if emitter.decide(equal(first, second)) is False:
        for unit, other in ((first, second), (second, first)):
            if emitter.decide(equal(unit, 1)):
                return other
    fits = any_of(equal(first, second), equal(first, 1), equal(second, 1))
    emitter.check(fits, error, _MISMATCH, size=first, against=second)
    if first.constant is not None or second.constant is not None:
        return second if first.constant is None else first
    return emitter.extent(apply("select", equal(first, 1), second, first))


def stretch(emitter: Emitter, memlet: Memlet, shape: Shape) -> Memlet:
    """A memlet broadcast to a shape. It may have more axes than that, if they are of size 1."""
    extra = len(memlet.shape) - len(shape)
    targets = [(ZERO, ONE)] * extra + list(zip(positions(len(shape)), shape, strict=True))
    index = []
    for extent, (position, wanted) in zip(memlet.shape, targets[max(-extra, 0) :], strict=True):
        if extent == 1:
            index.append(ZERO)
        elif emitter.same_extent(wanted, extent):
            index.append(position)
        elif emitter.decide(equal(extent, 1)):
            index.append(ZERO)
        else:
            emitter.decide(equal(extent, wanted))
            fits = any_of(equal(extent, wanted), equal(extent, 1))
            emitter.check(fits, ValueError, _MISMATCH, size=extent, against=wanted)
            index.append(minimum(position, extent - 1))  # stays at 0 if it is 1 at run time
    return memlet.at(index, shape)


def compute(
    emitter: Emitter,
    function: Callable[..., Expr],
    operands: Sequence[Array | Expr],
    dtype: DType,
    order: Sequence[int] | None = None,
) -> Array:
    """A new array: `function` of the operands' elements, broadcast together."""
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    shape = broadcast_shapes(emitter, [array.shape for array in arrays])
    sources = [stretch(emitter, x.memlet, shape) if isinstance(x, Array) else x for x in operands]
    order = emitter.axis_order(len(shape), arrays) if order is None else order

    def element(index: Shape) -> Expr:
        return function(*(x.at(index) if isinstance(x, Memlet) else x for x in sources))

    return tabulate(emitter, shape, dtype, element, order)


def tabulate(
    emitter: Emitter,
    shape: Shape,
    dtype: DType,
    element: Callable[[Shape], Expr],
    order: Sequence[int] | None = None,
) -> Array:
    """A new array whose elements are a function of their index."""
    result = emitter.allocate(dtype, shape, order)
    emitter.map(shape, lambda i: emitter.emit(n.Tasklet(result.memlet.at(i), element(i))), order)
    return result


def copied(
    emitter: Emitter, array: Array, dtype: DType | None = None, order: Sequence[int] | None = None
) -> Array:
    dtype = array.dtype if dtype is None else supported(dtype)
    order = emitter.axis_order(array.ndim, [array]) if order is None else order
    if dtype != array.dtype:
        return compute(emitter, lambda x: cast(x, dtype), [array], dtype, order)
    result = emitter.allocate(dtype, array.shape, order)
    emitter.emit(n.Transfer(result.memlet, array.memlet))
    return result


def assign(emitter: Emitter, target: Array, value: Value) -> None:
    """`target[...] = value`."""
    memlet = emitter.for_writing(target)
    if is_number(value):
        expr = stored(emitter, value, target.dtype)
        emitter.emit(n.Fill(memlet, expr) if target.ndim else n.Tasklet(memlet, expr))
        return
    array = as_array(emitter, value, target.dtype)
    if array.memlet != memlet:
        emitter.emit(n.Transfer(memlet, stretch(emitter, array.memlet, target.shape)))


def stored(emitter: Emitter, value: Value, dtype: DType) -> Expr:
    """A number as an element of an array. NumPy checks its own scalars only for signed dtypes."""
    return convert(emitter, value, dtype, checked=is_weak(value) or dtype.kind == "i")


def as_array(emitter: Emitter, value: Value, dtype: DType | None = None) -> Array:
    """What `np.asarray` gives."""
    value = value.as_array(emitter) if isinstance(value, Proxy) else value
    if isinstance(value, Array):
        return value if dtype is None or dtype == value.dtype else copied(emitter, value, dtype)
    if isinstance(value, IndexedIterable) and value.bounds:
        start, _, step = value.bounds
        steps = tabulate(emitter, (value.length,), start.dtype, lambda i: start + step * i[0])
        return as_array(emitter, steps, dtype)
    leaves: dict[tuple[int, ...], Value] = {}
    shape = _nested_shape(emitter, value, (), leaves)
    if dtype is None:
        dtype = np.result_type(*{dtype_of(leaf) for leaf in leaves.values()} or [np.float64])
    result = emitter.allocate(dtype, shape)
    for place, leaf in leaves.items():
        part = subarray(result.memlet, [Index.of(k) for k in place])
        if isinstance(leaf, Array):
            source = as_array(emitter, leaf, dtype).memlet
            emitter.emit(n.Transfer(part, source.but(shape=part.shape)))
        else:
            checked = is_weak(leaf) or (bool(place) and dtype.kind == "i")
            emitter.emit(n.Tasklet(part, convert(emitter, leaf, result.dtype, checked)))
    return result


def _nested_shape(
    emitter: Emitter, value: Value, place: tuple[int, ...], leaves: dict[tuple[int, ...], Value]
) -> Shape:
    if is_number(value) or isinstance(value, Array):
        leaves[place] = value
        return value.shape if isinstance(value, Array) else ()
    if not isinstance(value, tuple | list | range):
        cause = f"An object of type {type_of(value).__name__} cannot be used as an array."
        raise UnsupportedError(cause, advice="Use arrays, numbers, or lists and tuples of them.")
    shapes = [_nested_shape(emitter, item, (*place, k), leaves) for k, item in enumerate(value)]
    ragged = "setting an array element with a sequence: the shape is inhomogeneous"
    for shape in shapes[1:]:
        if len(shape) != len(shapes[0]):
            raise Raises(ValueError, ragged)
        for first, other in zip(shapes[0], shape, strict=True):
            emitter.require_same(first, other, ragged)
    return (Index.of(len(value)), *(shapes[0] if shapes else ()))


def as_operand(emitter: Emitter, value: Value) -> Value:
    return value if is_number(value) else as_array(emitter, value)


def into(emitter: Emitter, out: Value, result: Value) -> Value:
    """Honour the `out` argument of a function other than a ufunc."""
    if out is None:
        return result
    array = as_array(emitter, result)
    if not isinstance(out, Array) or out.dtype != array.dtype:
        cause = "An `out` argument that is not an array of the result's dtype is not supported."
        raise UnsupportedError(cause, advice="Assign the result instead.")
    if out.ndim != array.ndim:
        raise Raises(ValueError, "the output has the wrong number of dimensions")
    for first, second in zip(out.shape, array.shape, strict=True):
        emitter.require_same(first, second, "the output has the wrong shape")
    assign(emitter, out, array)
    return out
