"""Records when the program reads each value that a callback could change.

The graph holds globals as constants, and loads the attributes and items of its arguments once, on
entry. So a callback must not change anything that is read after it, which is checked at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, MappingView
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from dataflow.cache.global_guards import base_class
from dataflow.calling.write_back import Entry
from dataflow.frontend.core.values import Collection, OneShot, Unbound, Value
from dataflow.ir.pytree import Record, is_pytree_node, is_same, members
from dataflow.support.frozen import Frozen


class Probe(Frozen):
    """An outside value: the name that the user knows it by, and a function that reads it."""

    name: str
    read: Callable[[], Any]
    container: Any = None  # if it reads an item of one
    is_contents: bool = False  # it reads all the items


class _Origin(NamedTuple):
    """Where a compile-time container comes from: a global, or one of the mutable arguments."""

    container: Value
    name: str
    on_entry: dict[Any, Value]
    place: int | None = None
    original: Any = None

    def whole(self) -> Probe | Entry:
        if self.place is None:
            return Probe(self.name, partial(_items, self.original), self.original, is_contents=True)
        return Entry(self.name, self.place, ())

    def entry(self, key: Hashable) -> Probe | Entry:
        name = self.name + (f".{key}" if isinstance(self.container, Record) else f"[{key!r}]")
        if self.place is None:
            return Probe(name, partial(_item, self.original, key), self.original)
        return Entry(name, self.place, (key,))


class Reads:
    """The time of the last read of each value, on a clock that callbacks and loops advance."""

    def __init__(self) -> None:
        self._now = 0
        self._origins: dict[int, _Origin] = {}
        self._last: dict[Hashable, tuple[int, Probe | Entry]] = {}
        # For the containers that are read whole, by their id and whether that includes objects.
        self._last_whole: dict[tuple[int, bool], int] = {}
        self._in_statement: set[tuple[int, bool]] = set()

    def advance(self) -> int:
        """Advance the clock, and return a time that is later than every read so far."""
        self._now += 1
        return self._now

    def add_global(self, copy: Value, original: Any, name: str) -> None:
        self._origins[id(copy)] = _Origin(copy, name, _contents(copy), original=original)

    def add_argument(self, container: Value, place: int, name: str) -> None:
        self._origins[id(container)] = _Origin(container, name, _contents(container), place)

    def is_from_outside(self, container: Value) -> bool:
        return id(container) in self._origins

    def original(self, copy: Value) -> Any:
        """Return the global that a compile-time container is a copy of."""
        return self._origins[id(copy)].original

    def is_argument(self, container: Value) -> bool:
        return id(container) in self._origins and self._origins[id(container)].place is not None

    def entry(self, container: Value, key: Hashable) -> Probe | Entry:
        """Return one item of a container that is from outside."""
        return self._origins[id(container)].entry(key)

    def note(self, key: Hashable, name: str, read: Callable[[], Any]) -> None:
        """Record a read of a variable, or of an attribute of a global."""
        self._last[key] = self._now, Probe(name, read)

    def note_entry(self, container: Value, key: Hashable) -> None:
        """Record a read of one attribute of an object, or of one item of a dict."""
        if origin := self._origins.get(id(container)):
            self._last[id(container), key] = self._now, origin.entry(key)

    def note_store(self, container: Value, key: Hashable, value: Value) -> None:
        """Record a store of the value that an item had on entry as a read.

        The graph writes back only what differs, so it relies on the item still being that value.
        """
        origin = self._origins.get(id(container))
        if origin and is_same(origin.on_entry.get(key, Unbound), value):
            self.note_entry(container, key)

    def note_whole(self, value: Value, objects: bool = False) -> None:
        """Record that all of a list or a dict may be read, until the end of the statement.

        With `objects`, the same goes for the attributes of objects.
        """
        value = value.contents if isinstance(value, Collection) else value
        if isinstance(value, OneShot | MappingView):  # its source is not known
            self._in_statement |= self._last_whole.keys()
        elif id(value) in self._origins:
            self._last_whole[id(value), objects] = self._now
            self._in_statement.add((id(value), objects))
        elif is_pytree_node(value) and (objects or not isinstance(value, Record)):
            for item in members(value)[1]:
                self.note_whole(item, objects)

    @contextmanager
    def statement(self) -> Iterator[None]:
        """Delimit one of the user's statements, which may be a loop over what it names."""
        outer, self._in_statement = self._in_statement, set()
        try:
            yield
        finally:
            self._last_whole |= dict.fromkeys(self._in_statement, self._now)
            self._in_statement = outer

    def since(self, time: int) -> list[Probe | Entry]:
        """Return the values that are read at or after a time."""
        found = [read for last, read in self._last.values() if last >= time]
        for (container, objects), last in self._last_whole.items():
            if last >= time:
                found += self._all_of(self._origins[container].container, objects)
        return found

    def _all_of(self, value: Value, objects: bool) -> Iterator[Probe | Entry]:
        """Yield a read of each outside container in a value, at any depth."""
        value = value.contents if isinstance(value, Collection) else value
        if not is_pytree_node(value) or (isinstance(value, Record) and not objects):
            return
        items = {id(item): item for item in members(value)[1]}
        if origin := self._origins.get(id(value)):
            yield origin.whole()
            items |= {id(item): item for item in origin.on_entry.values()}
        for item in items.values():
            yield from self._all_of(item, objects)


def _contents(container: Value) -> dict[Any, Value]:
    return dict(zip(*members(container), strict=True))


def _item(mapping: Any, key: Hashable) -> Any:
    return base_class(mapping).get(mapping, key, Unbound)


def _items(collection: Any) -> tuple[Any, ...]:
    base = base_class(collection)
    return tuple(base.items(collection) if hasattr(base, "keys") else collection)
