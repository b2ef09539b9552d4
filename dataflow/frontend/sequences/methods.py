"""The operators and methods of tuples, lists and dicts, whether their length is static or not."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.control import each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import defines, is_object, is_opaque
from dataflow.frontend.core.scalars import as_index, static_int
from dataflow.frontend.core.values import (
    Choice,
    IndexedIterable,
    Raises,
    RunTimeList,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_key,
    is_number,
    is_static,
    is_weak,
    number,
    statically,
    type_of,
)
from dataflow.frontend.numpy.primitives.elementwise import as_array
from dataflow.frontend.registry import implements, intrinsic, primitive
from dataflow.frontend.sequences.iterables import as_sequence
from dataflow.frontend.sequences.iterators import indexable
from dataflow.frontend.sequences.lists import GrowingList, as_growing, new_list
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import Index, when
from dataflow.ir.pytree import Static, from_members


def _position(emitter: Emitter, key: Value, length: Index) -> Index:
    """Emit a bounds check, and return the index with a negative one counted from the end."""
    index = as_index(emitter, key)
    inside = all_of(*map(emitter.known, (at_most(-length, index), less(index, length))))
    emitter.check(inside, IndexError, "index out of range", index=index, length=length)
    return emitter.simplified(when(index, index, index + length))


def static_key(emitter: Emitter, key: Value) -> Value:
    """Return the compile-time value of a key or a slice, or refuse it."""
    if isinstance(key, slice):
        return slice(*static_key(emitter, (key.start, key.stop, key.step)))
    if is_key(key):
        return key
    if is_object(key):
        cause = f"A {type_of(key).__name__} as a key is not supported."
        raise UnsupportedError(cause, advice="Use strings, numbers, enums or tuples of them.")
    if isinstance(key, tuple):
        return tuple(static_key(emitter, part) for part in key)
    if not is_number(key) or dtype_of(key).kind not in "iu":
        raise UnsupportedError("A run-time key that is not an integer is not supported.")
    return static_int(emitter, key, "An index into a tuple, a list or a dict")


def _stays_unknown(emitter: Emitter, key: Value) -> bool:
    """Whether a key is an integer that neither guards nor unrolling could make a constant."""
    if not isinstance(key, Scalar):
        return False
    return not as_index(emitter, key).names <= emitter.unrollable | emitter.assume.example.keys()


def _subscript(emitter: Emitter, container: Value, key: Value) -> Value:
    """Convert objects with `__index__` in the key of a sequence to integers."""
    if isinstance(container, dict):
        return key
    if isinstance(key, slice):
        return slice(*(_subscript(emitter, container, x) for x in (key.start, key.stop, key.step)))
    return number(as_index(emitter, key)) if is_opaque(key) else key


@primitive(dict.__getitem__, list.__getitem__, tuple.__getitem__)
def get_item(emitter: Emitter, container: Value, key: Value, /) -> Value:
    key, reads = _subscript(emitter, container, key), emitter.environment.reads
    if isinstance(container, dict) and is_key(key) and isinstance(key, Hashable):
        statically(hash, key)  # a tuple may hold what cannot be hashed
        reads.note_entry(container, key)
    else:
        reads.note_whole(container)
    if isinstance(container, RunTimeList | IndexedIterable) or (
        type(container) is range and not is_static(key)
    ):
        if isinstance(key, slice):
            return emitter.call(_sliced, [container, key], {})
        sequence = as_sequence(emitter, container)
        assert sequence
        return sequence.item(_position(emitter, key, sequence.length))
    if isinstance(container, tuple | list) and isinstance(key, Scalar):
        is_table = _are_alike(container) and not emitter.assume.knows(key.expr)
        if (is_table and not emitter.strategy.unrolls) or _stays_unknown(emitter, key):
            return _looked_up(
                emitter, list(container), _position(emitter, key, Index.of(len(container)))
            )
    is_float = isinstance(key, Scalar) and key.dtype.kind in "fc"
    if isinstance(container, dict) and (is_float or _stays_unknown(emitter, key)):
        return emitter.call(_searched, [container, key], {})
    result = statically(operator.getitem, container, static_key(emitter, key))
    return new_list(emitter, result) if isinstance(key, slice) and type(result) is list else result


def _are_alike(items: Any) -> bool:
    """Whether these are numbers of one type, or tuples whose columns are."""
    if not items or not all(is_number(x) or isinstance(x, tuple) for x in items):
        return False
    if len({(type_of(x), is_number(x) or len(x)) for x in items}) > 1:
        return False
    return is_number(items[0]) or all(map(_are_alike, zip(*items, strict=True)))


def _looked_up(emitter: Emitter, items: Any, place: Index) -> Value:
    """Index a static sequence at run time: by a table if its items are alike, else by branches."""
    if not items:
        raise Raises(IndexError, "index out of range")
    if not _are_alike(items):
        return each(emitter, Choice(place, tuple(items)), lambda option: option)
    if is_number(items[0]):
        return Scalar(emitter.let(as_array(emitter, items).memlet.at([place])), is_weak(items[0]))
    columns = [_looked_up(emitter, column, place) for column in zip(*items, strict=True)]
    return from_members(type(items[0]), (), columns)


def _searched(entries: Any, key: Any) -> Any:
    for known, value in entries.items():
        if _matches(known, key):
            return value
    raise KeyError("the key is not in the dict")


def _sliced(items: Any, key: Any) -> Any:
    if isinstance(items, range):
        places = np.arange(len(items))[key]
        step = items.step * (key.step or 1)
        start = items[places[0]] if len(places) else 0
        return range(start, start + step * len(places), step)
    part = [items[k] for k in np.arange(len(items))[key]]
    return _as_tuple(part) if isinstance(items, tuple) else part


def set_item(emitter: Emitter, container: Value, key: Value, value: Value) -> None:
    key = _subscript(emitter, container, key)
    if not isinstance(container, dict):
        emitter.environment.reads.note_whole(container)
    if isinstance(container, Rows) and not isinstance(key, slice) and container.takes(value):
        place = container.stacked(emitter).memlet.at([_position(emitter, key, container.length)])
        emitter.emit(n.Tasklet(place, expr_of(value)))
        return
    if isinstance(container, RunTimeList) or (
        type(container) is list and _stays_unknown(emitter, key)
    ):
        growing = as_growing(emitter, container)
        if not isinstance(key, slice):
            growing.put(_position(emitter, key, growing.length), value)
        elif key == slice(None):
            emitter.call(_refill, [growing, value], {})
        elif key.step is None:
            emitter.call(_splice, [growing, key, value], {})
        else:
            cause = "Assigning to a slice with a step is not supported for this list."
            raise UnsupportedError(cause, advice="Assign to each item in a loop.")
        return
    key = static_key(emitter, key)
    if isinstance(key, slice):
        value = emitter.call(tuple, [value], {})
    else:
        emitter.environment.reads.note_store(container, key, value)
        is_there = type(container) is list or key in container
        if is_there and Static(statically(operator.getitem, container, key)) == Static(value):
            return  # the second half of `container[key] += x`, on an array
    emitter.heap.change(container)
    statically(operator.setitem, container, key, value)


def _splice(items: Any, key: Any, iterable: Any) -> None:
    new = list(iterable)
    start = 0 if key.start is None else len(range(len(items))[: key.start])
    rest = items[start + len(range(len(items))[key]) :]
    _truncate(items, start)
    items.extend(new)
    items.extend(rest)


def _refill(items: Any, iterable: Any) -> None:
    new = list(iterable)
    items.clear()
    items.extend(new)


def _static_method(method: Any, changes: bool, keys: int = 0) -> None:
    """Register a method that runs at compile time. Its first `keys` arguments must be static."""

    def call(emitter: Emitter, container: Value, /, *args: Value) -> Value:
        args = (*static_key(emitter, args[:keys]), *args[keys:])
        if changes:
            emitter.heap.change(container)
        if keys and args and isinstance(args[0], Hashable):
            emitter.environment.reads.note_entry(container, args[0])
        return statically(method, container, *args)

    primitive(method)(call)


for _method in (dict.keys, dict.values, dict.items):
    _static_method(_method, changes=False)
_static_method(dict.get, changes=False, keys=1)
for _changing in (dict.pop, dict.setdefault, dict.clear, dict.__delitem__):
    _static_method(_changing, changes=True, keys=1)


@intrinsic
def _is_mapping(emitter: Emitter, value: Value) -> bool:
    return type(value) is dict or (is_object(value) and defines(emitter, value, "keys"))


@implements(dict.update)
def update(entries: Any, other: Any = (), /, **named: Any) -> None:
    if _is_mapping(other):
        for key in other.keys():  # noqa: SIM118
            entries[key] = other[key]
    else:
        for key, value in other:
            entries[key] = value
    for key, value in named.items():
        entries[key] = value


@implements(dict, dict.copy)
def dict_(other: Any = (), /, **named: Any) -> Any:
    entries: dict[Any, Any] = {}
    entries.update(other, **named)
    return entries


@implements(list, list.copy)
def list_(iterable: Any = (), /) -> Any:
    return [item for item in iterable]  # noqa: C416


@primitive(list.append)
def append(emitter: Emitter, items: Value, item: Value, /) -> None:
    if isinstance(items, RunTimeList):
        as_growing(emitter, items).append(item)
    else:
        emitter.heap.change(items)
        items.append(item)


@intrinsic
def _truncate(emitter: Emitter, items: Value, length: Value) -> None:
    if isinstance(items, RunTimeList):
        as_growing(emitter, items).resize(as_index(emitter, length))
    else:
        emitter.heap.change(items)
        del items[length:]


@intrinsic
def _has_moving_start(emitter: Emitter, items: Value) -> bool:
    return isinstance(items, GrowingList)


@intrinsic
def _drop_first(emitter: Emitter, items: GrowingList) -> None:
    items.drop_first()


@intrinsic
def _positions(emitter: Emitter, items: Value, *bounds: Value) -> Value:
    """Return a range to loop over, which is unrolled if the list is static."""
    found = emitter.call(range, bounds, {})
    if isinstance(items, RunTimeList):
        return found
    if not is_static(found):
        as_growing(emitter, items)
    return tuple(found)


@implements(list.clear)
def clear(items: Any, /) -> None:
    _truncate(items, 0)


@intrinsic
def is_same_object(emitter: Emitter, first: Value, second: Value) -> bool:
    return first is second


def may_both_be_nan(first: Value, second: Value) -> bool:
    """Whether a container's comparison of two values may hang on their being one object."""
    return not is_static((first, second)) and all(
        is_number(x) and dtype_of(x).kind in "fc" and (isinstance(x, Scalar) or x != x)
        for x in (first, second)
    )


_may_both_be_nan = intrinsic(lambda emitter, first, second: may_both_be_nan(first, second))


def _matches(item: Any, wanted: Any) -> Any:
    """Compare as containers do: an object equals itself, whatever its `__eq__` says."""
    if is_same_object(item, wanted):
        return True
    if _may_both_be_nan(item, wanted) and item != item and wanted != wanted:
        raise NotImplementedError("comparing two NaNs by identity is not supported; use math.isnan")
    return item == wanted


@implements(list.extend)
def extend(items: Any, iterable: Any, /) -> None:
    for item in list(iterable) if is_same_object(iterable, items) else iterable:
        items.append(item)


@implements(list.__delitem__)
def delete(items: Any, key: Any, /) -> None:
    if not isinstance(key, slice):
        items.pop(key)
        return
    places = range(len(items))[key]
    for k in _positions(items, len(places)):  # from the back, so that no place moves
        items.pop(places[-1 - k] if (key.step or 1) > 0 else places[k])


@implements(list.pop)
def pop(items: Any, index: Any = -1, /) -> Any:
    item, last = items[index], len(items) - 1
    if _has_moving_start(items) and index == 0:
        _drop_first(items)
        return item
    if index != -1:
        for k in _positions(items, index if index >= 0 else index + last + 1, last):
            items[k] = items[k + 1]
    _truncate(items, last)
    return item


@implements(list.insert)
def insert(items: Any, index: Any, item: Any, /) -> None:
    count = len(items)
    place = min(index, count) if index >= 0 else max(index + count, 0)
    items.append(item)
    for k in _positions(items, count, place, -1):
        items[k] = items[k - 1]
    items[place] = item


@implements(list.reverse)
def reverse(items: Any, /) -> None:
    last = len(items) - 1
    for k in _positions(items, len(items) // 2):
        items[k], items[last - k] = items[last - k], items[k]


@implements(list.index, tuple.index)
def index(items: Any, wanted: Any, /) -> Any:
    for k, item in enumerate(items):
        if _matches(item, wanted):
            return k
    raise ValueError("the value is not in the sequence")


@implements(list.count, tuple.count)
def count(items: Any, wanted: Any, /) -> Any:
    return sum(1 for item in items if _matches(item, wanted))


@implements(list.remove)
def remove(items: Any, wanted: Any, /) -> None:
    items.pop(items.index(wanted))


@implements(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


def _require_ordered(key: Any) -> None:
    """Raise for a NaN key, with which the result depends on each comparison of Python's sort."""
    if isinstance(key, (tuple, list)):
        for part in key:
            _require_ordered(part)
    elif isinstance(key, (float, np.floating)) and key != key:
        raise NotImplementedError("sorting a list that has a NaN is not supported; use np.sort")


@implements(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """Implement `sorted` by a stable merge sort of the positions."""
    items = indexable(iterable)
    keys = items if key is None else [key(item) for item in items]
    size, width = len(items), 1
    if size > 1:
        for k in range(size):
            _require_ordered(keys[k])
    order, merged = np.arange(size), np.arange(size)
    while width < size:
        for low in range(0, size, 2 * width):
            middle, high = min(low + width, size), min(low + 2 * width, size)
            left, right = low, middle
            for k in range(low, high):
                takes_right = left == middle
                if left < middle and right < high:
                    first, second = keys[order[left]], keys[order[right]]
                    takes_right = bool(first < second if reverse else second < first)
                merged[k] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        order, merged, width = merged, order, 2 * width
    return [items[k] for k in order]


def transposed(rows: Any) -> Any:
    """Implement `zip(*rows)` for a list of run-time length."""
    if not rows:
        return ()
    return tuple(_as_tuple([row[k] for row in rows]) for k in range(len(rows[0])))


@intrinsic
def _as_tuple(emitter: Emitter, items: Value) -> Value:
    if isinstance(items, RunTimeList):
        return replace(items.rows(emitter), is_tuple=True, site=None)
    return tuple(items)


def joined(first: Any, second: Any) -> Any:
    """Implement `first + second` for tuples and lists."""
    items: list[Any] = []
    items.extend(first)
    items.extend(second)
    return _as_tuple(items) if isinstance(first, tuple) else items


def repeated(items: Any, times: Any) -> Any:
    """Implement `items * times` for tuples and lists."""
    if isinstance(items, tuple):
        return _as_tuple(list(items) * times)
    if len(items) == 1:
        return [items[0] for _ in range(times)]
    return [item for _ in range(times) for item in items]


def holds(container: Any, wanted: Any) -> Any:
    """Implement `wanted in container`."""
    if isinstance(container, np.ndarray):
        return bool((container == wanted).any())
    if isinstance(container, range) and isinstance(wanted, int | np.integer):
        k = (int(wanted) - container.start) // container.step
        return 0 <= k < len(container) and container.start + k * container.step == int(wanted)
    return any(_matches(item, wanted) for item in container)


def compared(compare: Any, first: Any, second: Any) -> Any:
    """Compare two tuples or lists lexicographically."""
    for mine, theirs in zip(first, second, strict=False):
        if not _matches(mine, theirs):
            return bool(
                compare(0, 1)
                if compare is operator.eq or compare is operator.ne
                else compare(mine, theirs)
            )
    return compare(len(first), len(second))
