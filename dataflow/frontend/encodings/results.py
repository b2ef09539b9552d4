"""Gives the result of an operation on encoded arrays the class and the dtype that NumPy would.

NumPy keeps a subclass and a byte order in some functions and drops them in others, as each happens
to be written. So it is asked, by a trial call on placeholders.
"""

from __future__ import annotations

from dataclasses import replace
from types import MethodDescriptorType
from typing import Any

import numpy as np

from dataflow.calling.encodings.arrays import is_encodable
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Operation
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import Array, Value, dtype_of, is_number, is_static
from dataflow.frontend.encodings import words
from dataflow.frontend.encodings.arrays import EncodedArray, encode, mapped_class
from dataflow.frontend.numpy.primitives.elementwise import as_array, copied
from dataflow.frontend.numpy.primitives.layouts import trial_call
from dataflow.ir.pytree import flattened, is_pytree_node, map_members, members, unflatten

Loads = dict[EncodedArray, Value]  # the plain value that stood in for each operand
_CONVERSIONS = (np.asarray, np.asanyarray, np.atleast_1d, np.atleast_2d)


def numpy_result(emitter: Emitter, operation: Operation, loads: Loads) -> Any:
    """Return NumPy's result for placeholders of the operands' kinds, or None if it raises."""
    given = (tuple(operation.args), operation.kwargs)
    structure, leaves = flattened(given, lambda part: not is_pytree_node(part))
    is_elementwise = isinstance(getattr(np, operation.name, None), np.ufunc)

    def placeholder(leaf: Value, small: Any) -> Any:
        if is_elementwise and isinstance(small, np.ndarray):  # so that any shapes agree
            small = np.resize(small, (1,) * small.ndim)
        if not isinstance(leaf, EncodedArray):
            return small
        small = small.astype(leaf.dtype)
        small = small.view(leaf.kind or np.memmap) if leaf.is_array else small
        if leaf.is_mapped:
            small._mmap = True
        return small

    def call(*smalls: Any) -> Any:
        args, kwargs = unflatten(structure, list(map(placeholder, leaves, smalls)))
        if operation.name == "reshape":  # no placeholder has the size that it asks for
            return args[0].ravel()
        if isinstance(operation.function, MethodDescriptorType):  # of a scalar too
            return getattr(args[0], operation.name)(*args[1:], **kwargs)
        return operation.function(*args, **kwargs)

    plain = tuple(loads[x] if isinstance(x, EncodedArray) else x for x in leaves)
    return trial_call(emitter, call, (plain, {}))


def like(
    emitter: Emitter, operation: Operation, loads: Loads, result: Value, example: Any
) -> Value:
    """Encode each array and scalar of a plain result as its counterpart in NumPy's `example`."""
    if isinstance(example, np.ndarray | np.generic):
        is_numeric = isinstance(result, Array) or is_number(result)
        is_like = is_numeric and is_encodable(example.dtype) and not example.dtype.names
        if not (is_like and words.loaded_dtype(example.dtype) == dtype_of(result)):
            raise unknown_result(operation, loads)
        if isinstance(example, np.generic):
            return encode(decayed(emitter, result), type(example), example.dtype)
        return _array_like(emitter, operation, loads, as_array(emitter, result), example)
    if is_pytree_node(result) and is_pytree_node(example) and len(result) == len(example):
        examples = iter(members(example)[1])
        new = map_members(lambda x: like(emitter, operation, loads, x, next(examples)), result)
        return emitter.mutable(new) if isinstance(new, list) else new
    if not (is_number(result) or is_static(result)):
        raise unknown_result(operation, loads)
    return result


def unknown_result(operation: Operation, loads: Loads) -> UnsupportedError:
    return next(iter(loads)).refusal(f"This call of `{operation.name}`")


def _array_like(
    emitter: Emitter, operation: Operation, loads: Loads, result: Array, example: Any
) -> Value:
    """Encode one array, which may be an operand, a view of one, or new."""
    kind, dtype = type(example), example.dtype
    viewed = viewed_operand(emitter, loads, result)
    if viewed and viewed.dtype != dtype and operation.name not in ("view", "real", "imag"):
        result, viewed = copied(emitter, result), None  # NumPy converts where `load` already has
    if viewed and result is loads[viewed] and (_keeps_operand(operation) or not viewed.has_words):
        if kind is (viewed.kind or np.memmap):
            return viewed
        data = viewed.data
    else:
        data = result if dtype.isnative else words.as_words(emitter, result, dtype)
        if viewed and viewed.has_words:
            data = uncertain_view(emitter, viewed, data)
    is_mapped = bool(viewed and viewed.is_mapped)
    # An empty slice of a placeholder says nothing of the real one.
    if kind is not np.memmap and not (is_mapped and not example.size):
        return encode(data, kind, dtype)
    may_be_copy = is_mapped and data.storage.name in emitter.maybe_views
    if kind is not np.memmap or may_be_copy or any(x.kind is None for x in loads):
        return encode(data, None, dtype, is_mapped=True)
    return encode(data, mapped_class(emitter, data) if is_mapped else kind, dtype, is_mapped)


def _keeps_operand(operation: Operation) -> bool:
    """Whether a call that returns its operand itself would do so for any layout."""
    has_order = len(operation.args) > 2 or bool(operation.kwargs.keys() - {"dtype"})
    return operation.function in _CONVERSIONS and not has_order


def uncertain_view(emitter: Emitter, operand: EncodedArray, copy: Array) -> Array:
    """Mark a copy of an operand that NumPy may make as a view, so that a write to it is refused."""
    emitter.note_maybe_view(operand.data, copy)
    return replace(copy, writeable=True)


def viewed_operand(emitter: Emitter, loads: Loads, result: Array) -> EncodedArray | None:
    """Return the operand of whose plain value a result is, or in NumPy may be, a view."""
    sources = {result.storage.name}
    for made in reversed(emitter.uncertain_copies):
        if made.copy in sources:
            sources.add(made.source)
    arrays = (x for x, plain in loads.items() if isinstance(plain, Array))
    found = [x for x in arrays if loads[x].storage.name in sources]
    return next((x for x in found if loads[x] is result), found[0] if found else None)
