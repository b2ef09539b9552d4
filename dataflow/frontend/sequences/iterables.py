"""Ranges, and going through any iterable: in a counted loop, or item by item at compile time."""

from __future__ import annotations

from enum import EnumType
from functools import partial
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter, needs_static
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.host_calls import DICT_VIEWS
from dataflow.frontend.core.protocols import defines, special, unsupported_use
from dataflow.frontend.core.scalars import as_counter, as_index, integer_operation
from dataflow.frontend.core.values import (
    Array,
    Collection,
    Dynamic,
    Generator,
    IndexedIterable,
    OneShot,
    Raises,
    RunTimeList,
    Value,
    is_number,
    number,
    type_of,
)
from dataflow.frontend.numpy.primitives.indexing import get_item
from dataflow.frontend.registry import primitive
from dataflow.ir.expr import at_most, equal, negate
from dataflow.ir.index import Index, maximum, when
from dataflow.settings import config, limit

_LONGEST_GUARDED = 16  # a length that follows from the arguments costs a version for each value
STATIC_ITERABLES: Any = (tuple, list, dict, str, range, *DICT_VIEWS)
_SIZED: Any = (*STATIC_ITERABLES, frozenset, bytes, EnumType)


def range_length(emitter: Emitter, start: Index, stop: Index, step: Index) -> Index:
    # With a long step, even a short range may span more than 64 bits hold.
    if step.constant is None or abs(step.constant) > 2**32:
        distance = integer_operation(emitter, "subtract", stop, start)
        if step.constant:
            integer_operation(emitter, "add", emitter.index(distance), step)
    count = when(step, (stop - start + step - 1) // step, (start - stop - step - 1) // -step)
    return emitter.simplified(maximum(emitter.simplified(count), 0))


def range_of(emitter: Emitter, start: Index, stop: Index, step: Index) -> IndexedIterable:
    length = range_length(emitter, start, stop, step)
    bounds = (start, stop, step.constant) if step.constant else None
    return IndexedIterable(
        length, lambda k: number(start + step * k), [*map(number, (start, stop, step))], bounds
    )


@primitive(range, pure=True)
def range_(
    emitter: Emitter, first: Value, stop: Value = None, step: Value = 1, /
) -> IndexedIterable:
    bounds = [
        as_counter(emitter, v) for v in ((0, first, step) if stop is None else (first, stop, step))
    ]
    emitter.check(negate(equal(bounds[2], 0)), ValueError, "range() arg 3 must not be zero")
    return range_of(emitter, *bounds)


def opened(emitter: Emitter, value: Value) -> Value:
    """What an iterator goes through, which uses it up. Any other iterable is itself."""
    if hook := special(emitter, value, "__iter__"):
        if not isinstance(value := emitter.call(hook, [], {}), OneShot):
            cause = "An `__iter__` must give a generator or a built-in iterator to be compiled."
            raise UnsupportedError(cause, advice="Write it with `yield`, in place of `__next__`.")
    if isinstance(value, Collection):
        return value.contents
    if not isinstance(value, OneShot):
        return value
    if value.is_unused[0] is not True:
        cause = "Using an iterator or a generator more than once is not supported."
        raise UnsupportedError(cause, advice="Make it a list first.")
    _require_errors_uncaught(emitter)
    emitter.heap.change(value.is_unused)
    value.is_unused[0] = False
    return value.source


def one_shot(emitter: Emitter, source: Value) -> OneShot:
    if not (isinstance(source, Array) or type(source) in STATIC_ITERABLES):
        _require_errors_uncaught(emitter)
    return OneShot(source, emitter.mutable([True]))


def _require_errors_uncaught(emitter: Emitter) -> None:
    """Refuse an iterator under a handler for bad arguments.

    Python tests those when it makes the iterator, and compiled code when it first uses it.
    """
    if issubclass(TypeError, emitter.caught) or issubclass(ValueError, emitter.caught):
        cause = "An iterator in a `try` that catches TypeError or ValueError is not supported."
        raise UnsupportedError(cause, advice="Use it outside the `try`.")


def as_sequence(emitter: Emitter, value: Value) -> IndexedIterable | None:
    """An iterable that a counted loop can go through, or None."""
    if isinstance(value, range):
        return range_(emitter, value.start, value.stop, value.step)
    if isinstance(value, Array):
        if not value.ndim:
            raise Raises(TypeError, "iteration over a 0-d array")
        return IndexedIterable(value.shape[0], lambda k: get_item(emitter, value, number(k)), value)
    if isinstance(value, Encoded):
        return None if value.static_items(emitter) else value.as_sequence(emitter)
    if isinstance(value, RunTimeList):
        rows = value.rows(emitter)
        return IndexedIterable(rows.length, partial(rows.item, emitter), (value, rows))
    return value if isinstance(value, IndexedIterable) else None


def unrollable(emitter: Emitter, length: Index) -> bool:
    if length.constant is not None:
        return length.constant <= config.max_unroll
    return (
        emitter.assume.knows(length) and length.evaluate(emitter.assume.example) <= _LONGEST_GUARDED
    )


def too_long(length: Index) -> str:
    """Why a known length is not `unrollable`."""
    if length.constant is None:
        return f"a length that follows from the arguments may be at most {_LONGEST_GUARDED}."
    return f"its {length.constant} items are past {limit('max_unroll')}."


def is_short(emitter: Emitter, length: Index) -> bool:
    """Whether to unroll a loop that builds a list, rather than give that a run-time length."""
    if emitter.strategy.unrolls:
        return unrollable(emitter, length)
    return length.constant is not None and length.constant <= _LONGEST_GUARDED


def lazy_items(emitter: Emitter, value: Value) -> Any:
    """The items of an iterable of static length. Those of an array are read as they are reached."""
    value = opened(emitter, value)
    if isinstance(value, Generator):
        found = emitter.mutable([])

        def keep(item: Value) -> None:
            emitter.heap.change(found)
            found.append(item)

        value.run(keep)
        return found
    if sequence := as_sequence(emitter, value):
        if emitter.assume.knows(sequence.length) and not unrollable(emitter, sequence.length):
            cause = f"This iterable cannot be unrolled: {too_long(sequence.length)}"
            raise UnsupportedError(cause, advice="Use a `for` loop or an array operation.")
        if sequence.length.constant is None and not emitter.assume.knows(sequence.length):
            error = needs_static("The length of this iterable", sequence.length.names)
            error.advice = "Index it or loop over it, or make it an array with np.array."
            raise error
        count = emitter.static(sequence.length, "The length of this iterable")
        return (sequence.item(Index.of(k)) for k in range(count))
    if isinstance(value, STATIC_ITERABLES):
        return value
    if isinstance(value, Encoded):
        return value.static_items(emitter)
    if is_number(value) or value is None:
        raise Raises(TypeError, f"'{type_of(value).__name__}' object is not iterable")
    raise UnsupportedError(f"Iterating over a {type_of(value).__name__} is not supported.")


def items(emitter: Emitter, value: Value) -> list[Value]:
    return list(lazy_items(emitter, value))


@primitive(len)
def length(emitter: Emitter, value: Value, /) -> Value:
    if isinstance(value, Array) and value.ndim:
        return number(value.shape[0])
    if isinstance(value, Array | OneShot) or is_number(value) or value is None:
        raise Raises(TypeError, "this object has no len()")
    if isinstance(value, RunTimeList | IndexedIterable):
        return number(value.length)
    if isinstance(value, Encoded):
        return number(value.as_sequence(emitter).length)
    if hook := special(emitter, value, "__len__"):
        size = as_index(emitter, emitter.call(hook, [], {}))
        emitter.check(at_most(0, size), ValueError, "__len__() should return >= 0")
        return number(size)
    if isinstance(value, Collection):
        return len(value.contents)
    if isinstance(value, _SIZED):
        return len(value)
    if isinstance(value, Dynamic) or defines(emitter, value, "__len__"):
        raise unsupported_use(value, "a sequence")
    raise Raises(TypeError, f"object of type '{type_of(value).__name__}' has no len()")
