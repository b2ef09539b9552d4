"""Arrays of numbers of another class, in swapped bytes, or unaligned in a record."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from dataflow.frontend.core.control import each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Operation, map_operands, operands_in
from dataflow.frontend.core.values import Array, Value, dynamic_parts, is_number, number
from dataflow.frontend.encodings import results, words
from dataflow.frontend.encodings.arrays import EncodedArray, encode
from dataflow.frontend.numpy.primitives.elementwise import as_array, stored


class Numbers(EncodedArray):
    """An operation loads such an array, runs as on a plain one, and stores what it has written."""

    dtype_kinds = "biufc"

    def as_array(self, emitter: Emitter) -> Array:
        return self.load(emitter)

    def converted(self, emitter: Emitter, value: Value) -> Value:
        dtype = words.loaded_dtype(self.dtype)
        if is_number(value):
            return number(stored(emitter, value, dtype), weak=False)
        return as_array(emitter, value, dtype)

    def apply(self, emitter: Emitter, operation: Operation) -> Value:
        given = (tuple(operation.args), operation.kwargs)
        loads: results.Loads = {x: _operand(emitter, x) for x in dict.fromkeys(operands_in(given))}
        if not operation.is_pure or (operation.name == "view" and self.has_words):
            return super().apply(emitter, operation)
        args, kwargs = map_operands(loads.__getitem__, given)
        start = len(emitter.nodes)
        result = operation.run(*args, **kwargs)
        written = emitter.memory_of(name for node in emitter.nodes[start:] for name in node.writes)
        for operand, plain in loads.items():
            if operand.has_words and plain.storage.name in written:
                if emitter.loop_depth and operation.name in ("at", "put"):
                    raise operand.refusal(f"`{operation.name}` in a loop")  # it would copy it all
                words.store(emitter, operand.data, operand.dtype, plain)
        outputs = [*operands_in(operation.kwargs.get("out")), *operands_in(given[0][1:])]
        for operand in outputs:
            if result is loads[operand] and result.storage.name in written:
                return operand
        if result is None or result is operation.kwargs.get("out"):
            return result
        return each(emitter, result, partial(_encoded, emitter, operation, loads))


def _operand(emitter: Emitter, array: EncodedArray) -> Array:
    """Load an array. A write to its copy is stored back, and so raises if it is read-only."""
    plain = array.load(emitter)
    return replace(plain, writeable=array.data.writeable) if array.has_words else plain


def _encoded(emitter: Emitter, operation: Operation, loads: results.Loads, result: Value) -> Value:
    """Encode a plain result. Without a trial call, it is enough that its class cannot show."""
    has_subclass = any(x.kind not in (np.ndarray, np.memmap, None) for x in loads)
    if not (has_subclass or any(isinstance(part, Array) for part in dynamic_parts(result))):
        return result
    if (example := results.numpy_result(emitter, operation, loads)) is not None:
        return results.like(emitter, operation, loads, result, example)
    if has_subclass or not isinstance(result, Array) or not all(x.dtype.isnative for x in loads):
        raise results.unknown_result(operation, loads)
    if (viewed := results.viewed_operand(emitter, loads, result)) and viewed.has_words:
        result = results.uncertain_view(emitter, viewed, result)
    if all(x.kind is np.ndarray for x in loads):
        return result
    return encode(result, None, result.dtype, is_mapped=True)
