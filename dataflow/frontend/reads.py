"""When the program reads each value that a callback could change.

The graph holds globals as constants, and takes the attributes and items of its arguments once, on
entry. So a callback must leave alone whatever is read after it, which is checked at run time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from dataflow.frontend.values import Collection, Unbound, Value
from dataflow.frontend.watches import base_class
from dataflow.ir.structure import Record, is_group, members
from dataflow.write_back import Entry


class Probe(NamedTuple):
    """A value from outside, by the name that the user knows, and how to read it now."""

    name: str
    read: Callable[[], Any]


class _Origin(NamedTuple):
    """Where a compile-time group comes from: a global, or a place among the arguments' groups."""

    group: Value
    name: str
    place: int | None = None
    original: Any = None


class Reads:
    """The time of the last read of each value. `clock` tells the time, in nodes emitted."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._origins: dict[int, _Origin] = {}
        self._last: dict[Hashable, tuple[float, Probe | Entry]] = {}

    def add_global(self, copy: Value, original: Any, name: str) -> None:
        self._origins[id(copy)] = _Origin(copy, name, original=original)

    def add_argument(self, group: Value, place: int, name: str) -> None:
        self._origins[id(group)] = _Origin(group, name, place)

    def is_from_outside(self, group: Value) -> bool:
        return id(group) in self._origins

    def is_argument(self, group: Value) -> bool:
        return id(group) in self._origins and self._origins[id(group)].place is not None

    def note(self, key: Hashable, name: str, read: Callable[[], Any]) -> None:
        """Note a read of a variable, or of an attribute of a global."""
        self._last[key] = self._clock(), Probe(name, read)

    def note_entry(self, group: Value, key: Hashable) -> None:
        """Note a read of one attribute of an object, or of one item of a dict."""
        if origin := self._origins.get(id(group)):
            name = origin.name + (f".{key}" if isinstance(group, Record) else f"[{key!r}]")
            read: Probe | Entry = (
                Probe(name, partial(_item, origin.original, key))
                if origin.place is None
                else Entry(name, origin.place, (key,))
            )
            self._last[id(group), key] = self._clock(), read

    def note_whole(self, value: Value, objects: bool = False) -> None:
        """Note that all of a list or a dict may be read, now or by a loop that is under way.

        With `objects`, the same goes for the attributes of objects.
        """
        value = value.contents if isinstance(value, Collection) else value
        if not is_group(value) or id(value) in self._last:
            return
        if isinstance(value, Record) and not objects:
            return
        if origin := self._origins.get(id(value)):
            read: Probe | Entry = (
                Probe(origin.name, partial(_items, origin.original))
                if origin.place is None
                else Entry(origin.name, origin.place, ())
            )
            self._last[id(value)] = math.inf, read
        for item in members(value)[1]:
            self.note_whole(item, objects)

    def since(self, time: int) -> list[Probe | Entry]:
        return [read for last, read in self._last.values() if last >= time]


def _item(mapping: Any, key: Hashable) -> Any:
    return base_class(mapping).get(mapping, key, Unbound)


def _items(collection: Any) -> tuple[Any, ...]:
    base = base_class(collection)
    return tuple(base.items(collection) if hasattr(base, "keys") else collection)
