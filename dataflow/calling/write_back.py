"""Carrying what a graph changes in the lists, dicts and objects among its arguments over to them.

A graph gets their leaves on entry, and works on those. It hands over new contents when it returns,
raises or calls the user's code. Each group is named by its place in `mutable_objects`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from dataflow.ir.pytree import from_members, members, set_attributes

Updates = Iterable[tuple[int, Any]]  # for each place, a tuple for a list, and else a dict


class Argument(NamedTuple):
    """In a result or an update, the group at a place."""

    place: int


class Changed(NamedTuple):
    """A result, and the updates that go with it."""

    value: Any
    updates: tuple[tuple[int, Any], ...]


class Unchanged:
    """In an update, an item that is as it was on entry. A callback may have changed it since."""


class Missing:
    """The value of an item that is not there."""


class Entry(NamedTuple):
    """One item of the group at a place, or with no key all of them, and its name for the user."""

    name: str
    place: int
    keys: tuple[Any, ...]


class MutableArguments:
    """Those of the call that is under way."""

    def __init__(self, groups: Sequence[Any], has_members: Callable[[Any], bool]) -> None:
        self.groups, self._has_members = groups, has_members
        self._first_keys = [members(group)[0] for group in groups]
        # By place and key, what each item was before the graph first changed it.
        self._overwritten: dict[int, dict[Any, Any]] = {}
        self.is_up_to_date = False  # from a write-back until the graph runs on

    def resolved(self, value: Any) -> Any:
        """A value with the groups themselves in the place of each Argument."""
        if type(value) is Argument:
            return self.groups[value.place]
        if not self._has_members(value):
            return value
        keys, items = members(value)
        found = list(map(self.resolved, items))
        is_unchanged = all(new is old for new, old in zip(found, items, strict=True))
        return value if is_unchanged else from_members(type(value), keys, found)

    def apply(self, updates: Updates) -> None:
        """Make the groups as the graph sees them. One that has no update is as on entry."""
        given = dict(updates)
        for place in given.keys() | self._overwritten.keys():
            contents = given.get(place, dict.fromkeys(self._first_keys[place], Unchanged))
            self._update(place, dict(enumerate(contents)) if type(contents) is tuple else contents)
        self.is_up_to_date = True

    def _update(self, place: int, contents: dict[Any, Any]) -> None:
        group, overwritten = self.groups[place], self._overwritten.setdefault(place, {})
        now = dict(zip(*members(group), strict=True))
        new = {}
        for key in (*contents, *self._first_keys[place], *now):
            is_ours = key in self._first_keys[place] or key in overwritten
            item = contents.get(key, Missing if is_ours else Unchanged)
            if item is Unchanged:
                item = overwritten.get(key, now.get(key, Missing))
            else:
                overwritten.setdefault(key, now.get(key, Missing))
                item = self.resolved(item)
            if item is not Missing:
                new[key] = item
        if isinstance(group, list):
            group[:] = new.values()
        elif isinstance(group, dict):
            if list(group) != list(new):
                group.clear()
            group.update(new)
        else:
            set_attributes(group, new)

    def overwritten(self) -> list[Entry]:
        """The items that the graph has changed, and so will write again."""
        return [
            Entry(_spelled(self.groups[place], key), place, (key,))
            for place, items in self._overwritten.items()
            for key in items
        ]

    def read(self, entry: Entry) -> Any:
        keys, items = members(self.groups[entry.place])
        if not entry.keys:
            return keys, tuple(items)
        return items[keys.index(entry.keys[0])] if entry.keys[0] in keys else Missing


def _spelled(group: Any, key: Any) -> str:
    name = type(group).__name__
    return f"the item {key!r} of a {name}" if isinstance(group, list | dict) else f"{name}.{key}"


_NONE = MutableArguments((), lambda value: False)
current: ContextVar[MutableArguments] = ContextVar("groups", default=_NONE)


@contextmanager
def lending(groups: MutableArguments = _NONE) -> Iterator[None]:
    token = current.set(groups)
    try:
        yield
    finally:
        current.reset(token)


def write_back(updates: Updates) -> None:
    """What a graph calls before it raises."""
    try:
        current.get().apply(updates)
    except BaseException:  # a signal's handler must not leave some attributes old and others new
        current.get().apply(updates)
        raise


write_back.routine = "write_back"  # type: ignore[attr-defined]


def finished(result: Any) -> Any:
    """The value that a call gives, once any updates that came with it are written back."""
    if type(result) is not Changed:
        return result
    write_back(result.updates)
    return current.get().resolved(result.value)


def lent(place: int, copy: Any) -> Any:
    """The group at a place, for a callback. An export has only the copy to give."""
    return current.get().groups[place]


def raise_(kind: type[BaseException], args: Sequence[Any], kwargs: dict[str, Any]) -> NoReturn:
    """What a graph calls for an exception that carries values. An export has only its class."""
    if not issubclass(kind, BaseException):  # a saved graph may name any class
        raise TypeError("exceptions must derive from BaseException")
    raise kind(*args, **kwargs)


raise_.routine = "raise"  # type: ignore[attr-defined]
