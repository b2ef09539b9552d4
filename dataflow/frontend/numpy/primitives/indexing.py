"""Basic indexing of arrays: integers, slices, new axes and the ellipsis."""

from __future__ import annotations

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, clamped, decayed
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Dynamic,
    Raises,
    Value,
    dtype_of,
    is_number,
    number,
    statically,
)
from dataflow.frontend.numpy.primitives.elementwise import assign, copied
from dataflow.frontend.registry import PRIMITIVES
from dataflow.ir.expr import all_of, at_most, equal, less, negate
from dataflow.ir.index import ONE, ZERO, Index, maximum, minimum, when
from dataflow.ir.memory import Memlet

INVALID = (
    "only integers, slices, the ellipsis, None and integer or boolean arrays are valid indices"
)


def position(emitter: Emitter, index: Index, extent: Index, axis: int) -> Index:
    """Emit a bounds check, and return the index with a negative one counted from the end."""
    if emitter.is_unchecked:
        return index
    lowest = ZERO if emitter.facts.nonnegative(index) else -extent
    inside = all_of(*map(emitter.known, (at_most(lowest, index), less(index, extent))))
    message = f"index is out of bounds for axis {axis}"
    emitter.check(inside, IndexError, message, index=index, size=extent)
    return emitter.simplified(when(index, index, index + extent))


def sliced(emitter: Emitter, key: slice, extent: Index) -> tuple[Index, Index, Index]:
    """Return the start, step and length of a slice. The start is arbitrary if the length is 0."""
    low, high = (None if v is None else as_index(emitter, v) for v in (key.start, key.stop))
    step = ONE if key.step is None else clamped(emitter, as_index(emitter, key.step))
    emitter.check(negate(equal(step, 0)), ValueError, "slice step cannot be zero")

    def span(start: Index | None, stop: Index | None) -> tuple[Index, Index]:
        """Return where a forward slice starts, and the distance to its end."""
        first = ZERO if start is None else when(start, start, maximum(start + extent, 0))
        ends = [extent] if stop is None else [extent, when(stop, stop, stop + extent)]
        first = emitter.simplified(first)
        return first, emitter.simplified(
            minimum(*(emitter.simplified(end) - first for end in ends))
        )

    def forwards() -> tuple[Index, Index]:
        first, distance = span(low, high)
        return first, (distance + step - 1) // step

    def backwards() -> tuple[Index, Index]:
        # Position p from the front is -1 - p from the back.
        first, distance = span(*(None if bound is None else -1 - bound for bound in (low, high)))
        return extent - 1 - first, (distance - step - 1) // -step

    rising = emitter.decide(less(0, step))
    if rising is None:
        start, length = (when(step, *pair) for pair in zip(forwards(), backwards(), strict=True))
    else:
        start, length = forwards() if rising else backwards()
    # These get names once they are long, or each slice of a slice would multiply their size.
    return emitter.index(start), step, emitter.extent(emitter.simplified(maximum(length, 0)))


def entries_of(key: Value) -> list[Value]:
    return list(key) if isinstance(key, tuple) else [key]


def is_advanced(entry: Value) -> bool:
    """Whether part of a subscript is an index array or a mask, of which NumPy gives no view."""
    if is_number(entry) or (isinstance(entry, Array) and not entry.ndim):
        return dtype_of(entry).kind == "b"
    return isinstance(entry, list | tuple | range | Dynamic) and not isinstance(entry, Choice)


def is_basic(key: Value) -> bool:
    return not any(map(is_advanced, entries_of(key)))


def expanded(entries: list[Value], spare: int) -> list[Value]:
    """Replace the ellipsis, explicit or implied, by slices for the `spare` axes."""
    ellipses = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise Raises(IndexError, "an index can only have a single ellipsis ('...')")
    if spare < 0:
        raise Raises(IndexError, "too many indices for array")
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * spare, *entries[place + 1 :]]


def selected(emitter: Emitter, array: Array, key: Value) -> tuple[Memlet, bool]:
    """Return the memlet of a basic subscript, and whether the result is a scalar."""
    entries = [decayed(emitter, entry) for entry in entries_of(key)]
    ellipses = any(entry is Ellipsis for entry in entries)
    spare = array.ndim - sum(entry is not None and entry is not Ellipsis for entry in entries)
    index: list[Index] = []
    shape: list[Index] = []
    for entry in expanded(entries, spare):
        if entry is None:
            shape.append(ONE)
        elif isinstance(entry, slice):
            start, step, length = sliced(emitter, entry, array.shape[len(index)])
            index.append(start + step * Index.of(f"${len(shape)}"))
            shape.append(length)
        elif is_number(entry) and dtype_of(entry).kind in "iu":
            axis = len(index)
            index.append(position(emitter, as_index(emitter, entry), array.shape[axis], axis))
        else:
            raise Raises(IndexError, INVALID)
    return array.memlet.at(index, tuple(shape)), not (shape or ellipses)


def get_item(emitter: Emitter, array: Array, key: Value) -> Value:
    if not is_basic(key):
        return PRIMITIVES[np.ndarray.__getitem__](emitter, array, key)
    memlet, is_scalar = selected(emitter, array, key)
    if is_scalar:
        return number(emitter.let(memlet), weak=False)
    view = emitter.view(array, memlet)
    # An array without axes counts as an integer, but the result is a copy.
    return copied(emitter, view) if any(isinstance(e, Array) for e in entries_of(key)) else view


def set_item(emitter: Emitter, array: Array, key: Value, value: Value) -> None:
    emitter.for_writing(array)
    if not is_basic(key):
        PRIMITIVES[np.ndarray.__setitem__](emitter, array, key, value)
        return
    memlet, is_scalar = selected(emitter, array, key)
    if is_scalar and not is_number(value := decayed(emitter, value)):
        if isinstance(value, Array):  # it depends on the dtype whether NumPy takes even one number
            statically(np.zeros(1, array.dtype).__setitem__, 0, np.zeros((1,) * value.ndim))
        cause = "Storing anything but a number in one element is not supported."
        raise UnsupportedError(cause, advice="Index the value too, or assign to a slice.")
    base = memlet.through(array.base)
    if isinstance(value, Array) and value.base == base:
        return  # the second half of `a[k] += x`
    assign(emitter, Array(memlet, base, array.storage), value)
