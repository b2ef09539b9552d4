"""Operations that depend on where an array's elements lie in memory."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Value, is_plain, number
from dataflow.frontend.numpy.primitives.elementwise import as_array
from dataflow.frontend.numpy.primitives.shapes import (
    as_indices,
    as_shape,
    has_known_order,
    in_memory_order,
    is_contiguous,
)
from dataflow.frontend.registry import WITHOUT_TRIAL_CALL, primitive
from dataflow.ir.expr import all_of, any_of, at_most, equal, less
from dataflow.ir.index import ZERO, Index
from dataflow.ir.memory import Shape, positions

WITHOUT_TRIAL_CALL.add(__name__)  # these give views


@primitive(np.ndarray.strides)
def strides_in_bytes(emitter: Emitter, a: Value) -> tuple[Value, ...]:
    array = as_array(emitter, a)
    if not emitter.decide(all_of(*(less(1, extent) for extent in array.shape))):
        cause = "The strides of an array are not known if an axis may have fewer than 2 elements."
        raise UnsupportedError(cause, advice="Compute them from `itemsize` and the shape.")
    return tuple(number(step * array.storage.dtype.itemsize) for step in array.strides)


@primitive(as_strided)
def strided_view(
    emitter: Emitter,
    x: Value,
    shape: Value = None,
    strides: Value = None,
    subok: Value = False,
    writeable: Value = True,
) -> Array:
    """Implement `as_strided` on a packed array, if a proof or a guard keeps it inside that."""
    array = as_array(emitter, x)
    are_sequences = all(isinstance(given, tuple | list) for given in (shape, strides))
    if not (are_sequences and len(shape) == len(strides) and is_plain(writeable)):
        raise _unsupported("it needs a shape, as many strides, and a constant `writeable`")
    packed = in_memory_order(emitter, array)
    if not is_contiguous(emitter, packed):
        raise _unsupported("the array must be contiguous")
    extents = as_shape(emitter, shape)
    steps = [_in_elements(emitter, array, stride) for stride in as_indices(emitter, strides)]
    _require_inside(emitter, extents, steps, array.size)
    elements = packed.memlet.reshaped((array.size,))

    def view(steps: list[Index]) -> Array:
        offset = sum((p * step for p, step in zip(positions(len(steps)), steps, strict=True)), ZERO)
        return emitter.view(packed, elements.at([offset], extents), bool(writeable))

    result = view(steps)
    if not has_known_order(emitter, result):  # which decides the layout of what is made from it
        result = view([Index.of(emitter.static(step, "This stride")) for step in steps])
    if result.writeable:
        emitter.self_overlapping.add(result.memlet.container)
    return result


def _in_elements(emitter: Emitter, array: Array, stride: Index) -> Index:
    if not emitter.decide(equal(stride % array.dtype.itemsize, 0)):
        raise _unsupported("each stride must be known to be a whole number of elements")
    return emitter.simplified(stride // array.dtype.itemsize)


def _require_inside(emitter: Emitter, extents: Shape, steps: list[Index], size: Index) -> None:
    """Refuse a view that may leave its array. NumPy would read on, so a check must not raise."""
    axes = list(zip(extents, steps, strict=True))
    # Bounding each factor first keeps the last offset from overflowing.
    bounded = (
        all_of(at_most(0, step), at_most(step, size), any_of(equal(step, 0), at_most(extent, size)))
        for extent, step in axes
    )
    last = sum(((extent - 1) * step for extent, step in axes), ZERO)
    if not all(map(emitter.decide, (*bounded, less(last, size)))):
        raise _unsupported("could not prove that the view stays inside the array")


def _unsupported(reason: str) -> UnsupportedError:
    cause = f"This call of as_strided is not supported: {reason}."
    return UnsupportedError(cause, advice="Use sliding_window_view, and slice it for a step.")
