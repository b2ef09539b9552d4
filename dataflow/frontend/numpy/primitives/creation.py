"""New arrays, copies and conversions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.calling.encodings.arrays import NUMBERS, EncodedArray, encode_array
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import decoded
from dataflow.frontend.core.scalars import convert, decayed, static_int
from dataflow.frontend.core.values import (
    Array,
    ConvertedList,
    DType,
    Proxy,
    Raises,
    Value,
    dtype_of,
    is_number,
    is_static,
    is_weak,
    number,
    statically,
    supported,
)
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    as_operand,
    assign,
    copied,
    stored,
)
from dataflow.frontend.numpy.primitives.shapes import (
    as_shape,
    expand_dims,
    is_contiguous,
    layout,
    operand,
    permuted,
    transpose,
)
from dataflow.frontend.registry import PURE, WITHOUT_TRIAL_CALL, implements, primitive
from dataflow.ir.expr import FLOAT64, equal
from dataflow.ir.index import INT64

WITHOUT_TRIAL_CALL.add(__name__)  # the layout is an argument

PURE.update((np.dtype, np.finfo, np.iinfo, np.promote_types, np.issubdtype, np.can_cast))
PURE.add(np.isdtype)


def as_dtype(dtype: Value, default: Any = None) -> Any:
    """Convert a `dtype` argument to a supported dtype, or return `default` for None."""
    return default if dtype is None else supported(statically(np.dtype, dtype))


def empty(emitter: Emitter, shape: Value, dtype: Value = None, order: Value = "C") -> Array:
    extents = as_shape(emitter, shape)
    return emitter.allocate(as_dtype(dtype, FLOAT64), extents, layout(emitter, order, len(extents)))


def _new(
    value: int | None, emitter: Emitter, shape: Value, dtype: Value = None, order: Value = "C"
) -> Value:
    """Implement `empty`, `zeros` and `ones`. Zero is all zero bytes in an encoded dtype too."""
    if value != 1 and order == "C" and (example := _encoding_of(dtype)):
        extents = (*map(number, as_shape(emitter, shape)), *example.data.shape[1:])
        data = _new(value, emitter, extents, example.data.dtype)
        return decoded(emitter, example._replace(data=data))
    array = empty(emitter, shape, dtype, order)
    return array if value is None else _filled(emitter, array, value)


def _encoding_of(dtype: Value) -> EncodedArray | None:
    """Return the encoding of an empty array of a dtype, or None if it is plain or has none."""
    dtype = statically(np.dtype, dtype)
    return None if dtype in NUMBERS or dtype.shape else encode_array(np.empty(0, dtype))


primitive(np.empty, np.ndarray)(partial(_new, None))


@primitive(np.empty_like)
def empty_like(
    emitter: Emitter,
    prototype: Value,
    dtype: Value = None,
    order: Value = "K",
    *,
    shape: Value = None,
) -> Array:
    like = as_array(emitter, prototype)
    extents = like.shape if shape is None else as_shape(emitter, shape)
    axes = layout(emitter, order, len(extents), like)
    return emitter.allocate(as_dtype(dtype, like.dtype), extents, axes)


def _filled(emitter: Emitter, array: Array, value: Value) -> Array:
    if is_number(value):  # only Python's integers are checked to fit
        checked = is_weak(value) and dtype_of(value) == INT64
        value = number(convert(emitter, value, array.dtype, checked), weak=False)
    assign(emitter, array, value)
    return array


@primitive(np.full)
def full(
    emitter: Emitter, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    value = as_operand(emitter, fill_value)
    return _filled(emitter, empty(emitter, shape, as_dtype(dtype, dtype_of(value)), order), value)


@primitive(np.full_like)
def full_like(
    emitter: Emitter,
    a: Value,
    fill_value: Value,
    dtype: Value = None,
    order: Value = "K",
    *,
    shape: Value = None,
) -> Array:
    return _filled(emitter, empty_like(emitter, a, dtype, order, shape=shape), fill_value)


def _constant_like(
    value: int,
    emitter: Emitter,
    a: Value,
    dtype: Value = None,
    order: Value = "K",
    *,
    shape: Value = None,
) -> Array:
    return full_like(emitter, a, value, dtype, order, shape=shape)


for _value, _function, _like in ((0, np.zeros, np.zeros_like), (1, np.ones, np.ones_like)):
    primitive(_function)(partial(_new, _value))
    primitive(_like)(partial(_constant_like, _value))


@primitive(np.array)
def array(
    emitter: Emitter,
    object: Value,
    dtype: Value = None,
    *,
    copy: Value = True,
    order: Value = "K",
    ndmin: Value = 0,
) -> Array:
    if rank := static_int(emitter, ndmin, "ndmin"):
        result = array(emitter, object, dtype, copy=copy, order=order)
        return expand_dims(emitter, result, range(rank - result.ndim))
    if copy is False:
        return _without_copy(emitter, object, dtype, order)
    if copy is not True and copy is not None:
        raise UnsupportedError("`copy` must be the constant True, False or None.")
    if copy is None or not isinstance(object, Array):
        return asarray(emitter, object, dtype, order)
    return copied(emitter, object, as_dtype(dtype), layout(emitter, order, object.ndim, object))


def _without_copy(emitter: Emitter, value: Value, dtype: Value, order: Value) -> Array:
    """Implement `copy=False`: return the array itself, or raise if NumPy would need a copy."""
    message = "Unable to avoid copy while creating an array as requested."
    if isinstance(value, Proxy | ConvertedList):
        raise UnsupportedError("`copy=False` is not supported for this value.")
    result = as_array(emitter, value)  # which refuses buffers and other objects
    if result is not value or as_dtype(dtype, result.dtype) != result.dtype:
        raise Raises(ValueError, message)
    if order not in (None, "K", "A"):
        ordered = permuted(emitter, result, layout(emitter, order, result.ndim))
        verdicts = is_contiguous(emitter, ordered), emitter.decide(equal(result.size, 0))
        if not any(verdicts) and None in verdicts:
            raise UnsupportedError("Whether this array is contiguous depends on run-time values.")
        if not any(verdicts):
            raise Raises(ValueError, message)
    return result


@primitive(np.asarray, np.asanyarray)
def asarray(
    emitter: Emitter, a: Value, dtype: Value = None, order: Value = None, *, copy: Value = None
) -> Array:
    if copy is not None:
        return array(emitter, a, dtype, copy=copy, order=order or "K")
    result = as_array(emitter, a, as_dtype(dtype))
    if order in (None, "K"):
        return result
    axes = layout(emitter, order, result.ndim)
    packed = is_contiguous(emitter, result if order == "C" else transpose(emitter, result))
    if packed:
        return result
    fresh = copied(emitter, result, order=axes)
    if packed is None:
        emitter.note_maybe_view(result, fresh)
    return fresh


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return np.atleast_1d(np.asarray(a, dtype, order="C"))


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return np.atleast_1d(np.asarray(a, dtype, order="F"))


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    values = np.array(list(iter), dtype)
    if values.ndim != 1 or count > len(values):
        raise ValueError("the iterator is too short, or its items are not numbers")
    return values[: len(values) if count < 0 else count]


@primitive(np.copy)
def copy(emitter: Emitter, a: Value, order: Value = "K") -> Array:
    return array(emitter, a, order=order)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = operand(src)
    own = source.dtype if isinstance(source, np.ndarray) else np.result_type(dst, source)
    if not np.can_cast(own, dst.dtype, casting) or np.asarray(where).dtype != bool:
        raise TypeError("Cannot cast according to the given rule")
    source = np.asarray(source, dst.dtype)
    dst[...] = source if where is True else np.where(where, source, dst)


@primitive(np.astype)
def astype(emitter: Emitter, x: Value, dtype: Value, /, *, copy: Value = True) -> Value:
    if not is_static(copy):
        raise UnsupportedError("`copy` must be True or False.")
    wanted, example = statically(np.dtype, dtype), _encoding_of(dtype)
    if example and wanted.kind in "mM" and wanted.isnative and dtype_of(x).kind in "iu":
        kind = np.ndarray if isinstance(x, Array) else wanted.type
        return decoded(emitter, example._replace(kind=kind, data=astype(emitter, x, INT64)))
    if not isinstance(x, Array):
        return number(convert(emitter, x, as_dtype(dtype, FLOAT64), checked=False), weak=False)
    return (copied if copy else as_array)(emitter, x, as_dtype(dtype, FLOAT64))


def _scalar_type(dtype: DType, emitter: Emitter, value: Value, /) -> Value:
    """Implement a call of a NumPy scalar type, such as `np.float32(x)`."""
    if is_number(value):
        return number(stored(emitter, value, dtype), weak=False)
    return decayed(emitter, as_array(emitter, value, dtype))


for _code in "?bhilqBHILQefdFD":
    primitive(np.dtype(_code).type)(partial(_scalar_type, supported(np.dtype(_code))))


@primitive(np.result_type)
def result_type(emitter: Emitter, *values: Value) -> DType:
    def placeholder(value: Value) -> Any:
        if is_static(value):
            return value
        return value.dtype.type(0).item() if is_weak(value) else value.dtype

    return statically(np.result_type, *map(placeholder, values))
