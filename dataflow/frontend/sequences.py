"""Iterables: ranges, and the built-in functions that combine them."""

from __future__ import annotations

from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.indexing import get_item
from dataflow.frontend.registry import primitive
from dataflow.frontend.scalars import as_index
from dataflow.frontend.values import (
    Array,
    Raises,
    Sequence,
    Value,
    is_number,
    number,
    type_of,
)
from dataflow.ir.expr import equal, negate
from dataflow.ir.index import Index, maximum, minimum, when

_LONGEST_UNROLLED = 256
_LONGEST_GUARDED = 16  # a length that follows from the arguments costs a version for each value
STATIC_ITERABLES: Any = (
    tuple,
    list,
    dict,
    str,
    range,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


class Items:
    """The items of a one-shot iterator over static things, such as a generator or a zip."""

    def __init__(self, items: list[Value]) -> None:
        self.items: list[Value] | None = items

    def take(self) -> list[Value]:
        items, self.items = self.items, None
        if items is None:
            raise UnsupportedError(
                "Using an iterator twice is not supported.", advice="Make it a list."
            )
        return items


def range_length(emitter: Emitter, start: Index, stop: Index, step: Index) -> Index:
    count = when(step, (stop - start + step - 1) // step, (start - stop - step - 1) // -step)
    return emitter.simplified(maximum(emitter.simplified(count), 0))


def range_of(emitter: Emitter, start: Index, stop: Index, step: Index) -> Sequence:
    length = range_length(emitter, start, stop, step)
    bounds = (start, stop, step.constant) if step.constant else None
    return Sequence(
        length, lambda k: number(start + step * k), [*map(number, (start, stop, step))], bounds
    )


@primitive(range, pure=True)
def range_(emitter: Emitter, first: Value, stop: Value = None, step: Value = 1, /) -> Sequence:
    bounds = [
        as_index(emitter, v) for v in ((0, first, step) if stop is None else (first, stop, step))
    ]
    emitter.check(negate(equal(bounds[2], 0)), ValueError, "range() arg 3 must not be zero")
    return range_of(emitter, *bounds)


def as_sequence(emitter: Emitter, value: Value) -> Sequence | None:
    """An iterable that a run-time loop can go through, or None if only unrolling can."""
    if isinstance(value, range):
        return range_(emitter, value.start, value.stop, value.step)
    if isinstance(value, Array):
        if not value.ndim:
            raise Raises(TypeError, "iteration over a 0-d array")
        return Sequence(value.shape[0], lambda k: get_item(emitter, value, number(k)), value)
    return value if isinstance(value, Sequence) else None


def unrollable(emitter: Emitter, length: Index) -> bool:
    if length.constant is not None:
        return length.constant <= _LONGEST_UNROLLED
    return (
        emitter.assume.knows(length) and length.evaluate(emitter.assume.example) <= _LONGEST_GUARDED
    )


def lazy_items(emitter: Emitter, value: Value) -> Any:
    """The items of an iterable of static length. Those of an array are read as they are reached."""
    if isinstance(value, Items):
        return value.take()
    if sequence := as_sequence(emitter, value):
        if emitter.assume.knows(sequence.length) and not unrollable(emitter, sequence.length):
            cause = "This iterable is too long to unroll at compile time."
            raise UnsupportedError(cause, advice="Use a `for` loop or an array operation.")
        count = emitter.static(sequence.length, "The length of this iterable")
        return (sequence.item(Index.of(k)) for k in range(count))
    if isinstance(value, STATIC_ITERABLES):
        return value
    if is_number(value) or value is None:
        raise Raises(TypeError, f"'{type_of(value).__name__}' object is not iterable")
    raise UnsupportedError(f"Iterating over a {type_of(value).__name__} is not supported.")


def items(emitter: Emitter, value: Value) -> list[Value]:
    return list(lazy_items(emitter, value))


@primitive(len)
def length(emitter: Emitter, value: Value, /) -> Value:
    if isinstance(value, (*STATIC_ITERABLES, frozenset)):
        return len(value)
    if isinstance(value, Array) and value.ndim:
        return number(value.shape[0])
    if isinstance(value, Array) or is_number(value) or value is None:
        raise Raises(TypeError, f"an object of type '{type_of(value).__name__}' has no len()")
    if type_of(value) is not range:
        raise UnsupportedError(f"len() of a {type_of(value).__name__} is not supported.")
    return number(value.length)


@primitive(zip)
def zip_(emitter: Emitter, *iterables: Value, strict: Value = False) -> Value:
    sequences = [as_sequence(emitter, iterable) for iterable in iterables]
    columns = [
        sequence or items(emitter, iterable)
        for sequence, iterable in zip(sequences, iterables, strict=True)
    ]
    lengths = [c.length if isinstance(c, Sequence) else Index.of(len(c)) for c in columns]
    if not columns:
        return Items([])
    if strict is not False:
        for other in lengths[1:]:
            emitter.require_same(lengths[0], other, "zip() arguments have different lengths")

    def row(k: Index) -> tuple[Value, ...]:
        return tuple(
            c.item(k) if isinstance(c, Sequence) else c[emitter.static(k, "A position in a list")]
            for c in columns
        )

    return Sequence(emitter.simplified(minimum(*lengths)), row, columns)


@primitive(enumerate)
def enumerate_(emitter: Emitter, iterable: Value, start: Value = 0) -> Value:
    first = as_index(emitter, start)
    if sequence := as_sequence(emitter, iterable):
        return Sequence(
            sequence.length,
            lambda k: (number(first + k), sequence.item(k)),
            (iterable, number(first)),
        )
    return Items([(number(first + k), item) for k, item in enumerate(items(emitter, iterable))])


@primitive(reversed)
def reversed_(emitter: Emitter, iterable: Value, /) -> Value:
    sequence = as_sequence(emitter, iterable)
    if sequence is None:
        return Items(items(emitter, iterable)[::-1])
    if sequence.bounds and abs(sequence.bounds[2]) == 1:
        start, stop, step = sequence.bounds
        return range_of(emitter, stop - step, start - step, Index.of(-step))
    return Sequence(sequence.length, lambda k: sequence.item(sequence.length - 1 - k), iterable)


@primitive(tuple)
def tuple_(emitter: Emitter, iterable: Value = (), /) -> Value:
    return tuple(items(emitter, iterable))


@primitive(list)
def list_(emitter: Emitter, iterable: Value = (), /) -> Value:
    return emitter.mutable(items(emitter, iterable))
