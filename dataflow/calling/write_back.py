"""Writes a graph's changes back to the lists, dicts and objects among its arguments.

A graph gets their leaves on entry, and works on those. It hands over new contents when it returns,
raises or calls the user's code. Each object is named by its position in `mutable_objects`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from dataflow.calling.flattening import has_members
from dataflow.ir.pytree import (
    Argument,
    Group,
    Static,
    Structure,
    from_members,
    members,
    parts_of,
    refill,
    slots_of,
)
from dataflow.ir.signature import Result, Signature
from dataflow.support.frozen import cached

Updates = Iterable[tuple[int, Any]]  # for each place, a tuple for a list, and else a dict
_LEAVES = {np.ndarray, np.float64, float, int, bool, type(None)}  # the commonest


class Changed(NamedTuple):
    """A result, and the updates that go with it."""

    value: Any
    updates: tuple[tuple[int, Any], ...]


class Unchanged:
    """In an update, an item that is as it was on entry. A callback may have changed it since."""


class Missing:
    """The value of an item that is not there."""


class Entry(NamedTuple):
    """One item of a mutable argument, or with no key all of them, and its name for the user."""

    name: str
    place: int
    keys: tuple[Any, ...]

    @property
    def is_contents(self) -> bool:
        return not self.keys


class MutableArguments:
    """The lists, dicts and objects that were passed to the call in progress."""

    def __init__(self, objects: Sequence[Any], signature: Signature | None) -> None:
        self.objects = objects
        self._on_entry = signature.objects if signature else []
        self._hands_over_again = bool(signature and "callback" in signature.routines)
        # By place and key, what each item was before the graph first changed it.
        self._overwritten: dict[int, dict[Any, Any]] = {}
        self._listed: list[Entry] = []
        self.is_up_to_date = False  # from a write-back until the graph runs on

    @cached
    def ids(self) -> set[int]:
        return set(map(id, self.objects))

    @cached
    def _arrays(self) -> WeakValueDictionary[object, Any]:
        return WeakValueDictionary()

    def resolved(self, value: Any) -> Any:
        """Replace each Argument in a value by its object, and each array by its first view."""
        if (kind := type(value)) is Argument:
            return self.objects[value.place]
        if kind is np.ndarray and self._hands_over_again and value.size:  # as a new view each time
            place = value.ctypes.data, value.shape, value.strides, value.dtype, value.flags.num
            return self._arrays.setdefault(place, value)
        if kind in _LEAVES or id(value) in self.ids or not has_members(value):
            return value
        keys, items = members(value)
        found = list(map(self.resolved, items))
        if all(new is old for new, old in zip(found, items, strict=True)):
            return value
        if isinstance(value, tuple):
            return from_members(type(value), keys, found)
        refill(value, dict(zip(keys, found, strict=True)))  # it may be in other places too
        return value

    def apply(self, updates: Updates) -> None:
        """Update the objects to the graph's view of them. One without an update is as on entry."""
        given = dict(updates)
        for place in self._overwritten:
            if place not in given:
                given[place] = dict.fromkeys(self._on_entry[place].keys, Unchanged)
        for place, contents in given.items():
            if type(contents) is tuple:
                self._update(place, dict(enumerate(contents)))
            elif not self._overwrite(place, contents):
                self._update(place, contents)
        self.is_up_to_date = True

    def _overwrite(self, place: int, contents: dict[Any, Any]) -> bool:
        """Do as `_update` does, but in place, if the object keeps the keys that it had on entry."""
        entries = _own_dict(self.objects[place])
        if not tuple(entries) == tuple(contents) == self._on_entry[place].keys:
            return False
        overwritten = self._overwritten.setdefault(place, {})
        for key, item in contents.items():
            if item is not Unchanged:
                overwritten.setdefault(key, entries[key])
                entries[key] = self.resolved(item)
            elif key in overwritten:
                entries[key] = overwritten[key]
        return True

    def _update(self, place: int, contents: dict[Any, Any]) -> None:
        """Update one object, and keep what a callback changed where the graph has not written."""
        argument, overwritten = self.objects[place], self._overwritten.setdefault(place, {})
        now = dict(zip(*members(argument), strict=True))
        new = {}
        for key in (*contents, *self._on_entry[place].keys, *now):
            is_ours = key in self._on_entry[place].keys or key in overwritten
            item = contents.get(key, Missing if is_ours else Unchanged)
            if item is Unchanged:
                item = overwritten.get(key, now.get(key, Missing))
            else:
                overwritten.setdefault(key, now.get(key, Missing))
                item = self.resolved(item)
            if item is not Missing:
                new[key] = item
        refill(argument, new)

    def overwritten(self) -> list[Entry]:
        """Return the items that the graph has changed, and so will write again."""
        if len(self._listed) != sum(map(len, self._overwritten.values())):  # which only grows
            self._listed = [
                Entry(_spelled(self.objects[place], key), place, (key,))
                for place, items in self._overwritten.items()
                for key in items
            ]
        return self._listed

    def read(self, place: int, path: tuple[Any, ...]) -> Any:
        """Return the current value of an Entry, given its place and keys."""
        if path and path[0] in (entries := _own_dict(self.objects[place])):
            return entries[path[0]]
        keys, items = members(self.objects[place])
        if not path:
            return keys, tuple(items)
        return items[keys.index(path[0])] if path[0] in keys else Missing


def _own_dict(argument: Any) -> dict[Any, Any]:
    """Return a dict itself, or an object's `__dict__`. That of a list, or of slots, is empty."""
    return argument if type(argument) is dict else getattr(argument, "__dict__", {})


def _spelled(argument: Any, key: Any) -> str:
    name = type(argument).__name__
    return f"the item {key!r} of a {name}" if isinstance(argument, list | dict) else f"{name}.{key}"


NO_OBJECTS = MutableArguments((), None)
current: ContextVar[MutableArguments] = ContextVar("objects", default=NO_OBJECTS)


def lending(
    signature: Signature, objects: list[Any], run: Callable[..., Any], /, *leaves: Any
) -> Any:
    """Run a graph on its leaves, with some objects as the current call's mutable arguments."""
    token = current.set(MutableArguments(objects, signature))
    try:
        return finished(run(*leaves))
    finally:
        current.reset(token)


def write_back(updates: Updates) -> None:
    """Apply updates to the current call's arguments, even if a signal interrupts that."""
    try:
        current.get().apply(updates)
    except BaseException:  # a signal's handler must not leave some attributes old and others new
        current.get().apply(updates)
        raise


write_back.routine = "write_back"  # type: ignore[attr-defined]


def finished(result: Any) -> Any:
    """Write back any updates that came with a result, and return its value."""
    if type(result) is not Changed:
        return result
    write_back(result.updates)
    return current.get().resolved(result.value)


def finisher(signature: Signature, result: Result) -> Callable[[Sequence[Any]], Any]:
    """Return a function that builds a result from a Return's values, and makes its updates.

    The commonest updates, as by `self.t += dt`, need none of the bookkeeping of the general way.
    """
    if (replaced := _replaced_items(signature, result.structure)) is None:
        return lambda values: finished(result.assemble(values))
    value, places, changes = replaced
    assemble = result.but(structure=Group(tuple, (0, 1), (value, changes))).assemble

    def finish(values: Sequence[Any]) -> Any:
        (value, changes), objects = assemble(values), current.get().objects
        dicts = [_own_dict(objects[place]) for place in places]
        any(map(dict.update, dicts, changes))  # in one call, which no signal's handler can split
        return value

    return finish


def _replaced_items(signature: Signature, result: Any) -> tuple[Structure, list[int], Group] | None:
    """Return a result's value, the places that it updates, and a dict of new items for each.

    Return None unless that is all: it adds no key, refers to no argument, and follows no callback.
    """
    is_changed = isinstance(result, Group) and result.kind is Changed
    if not is_changed or "callback" in signature.routines or any(parts_of(result, Argument)):
        return None
    (value, updates), places, changes = result.items, [], []
    for place, contents in (update.items for update in updates.items):
        group = signature.objects[place.value]
        if contents.kind is not dict or contents.keys != group.keys or slots_of(group.kind):
            return None
        pairs = zip(contents.keys, contents.items, strict=True)
        new = {key: item for key, item in pairs if item != Static(Unchanged)}
        places.append(place.value)
        changes.append(Group(dict, tuple(new), tuple(new.values())))
    return value, places, Group(tuple, tuple(range(len(changes))), tuple(changes))


def lent(place: int, copy: Any) -> Any:
    """Return the mutable argument at a position, for a callback.

    An export passes `copy` instead.
    """
    return current.get().objects[place]


def raise_(kind: type[BaseException], args: Sequence[Any], kwargs: dict[str, Any]) -> NoReturn:
    """Raise an exception that carries values, for a graph. An export reports only its class."""
    if not issubclass(kind, BaseException):  # a saved graph may name any class
        raise TypeError("exceptions must derive from BaseException")
    raise kind(*args, **kwargs)


raise_.routine = "raise"  # type: ignore[attr-defined]
