"""Noticing that a value from outside, which a graph has built in, has changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import partial
from operator import attrgetter, call, is_
from types import FunctionType
from typing import Any

from dataflow.ir.structure import flatten

_layout = attrgetter("shape", "strides", "dtype")
_definition = attrgetter("__code__", "__defaults__", "__kwdefaults__")


class Unbound:
    """The value of a variable that has none."""


class Watches:
    """What has been read from outside, and how to read it again."""

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self._getters: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._functions: list[tuple[FunctionType, list[Any]]] = []
        self._tables: list[tuple[Collection[Any], list[Any]]] = []
        self._arrays: list[tuple[Any, tuple[Any, ...]]] = []

    def _is_new(self, key: Hashable) -> bool:
        count = len(self.keys)
        self.keys.add(key)
        return len(self.keys) > count

    def read(self, key: Hashable, getter: Callable[[], Any]) -> Any:
        """It runs again at every call, so `getter` is best written in C."""
        value = getter()
        if self._is_new(key):
            self._getters.append(getter)
            self._values.append(value)
        return value

    def variable(self, function: FunctionType, name: str) -> Any:
        """A free or global variable of a function, else Unbound."""
        if name not in function.__code__.co_freevars:
            space = function.__globals__
            return self.read((id(space), name), partial(space.get, name, Unbound))
        assert function.__closure__
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        if _contents(cell) is Unbound:
            return self.read((id(cell), name), partial(_contents, cell))
        # Reading an empty cell raises, which counts as a change.
        return self.read((id(cell), name), partial(getattr, cell, "cell_contents"))

    def function(self, function: FunctionType) -> None:
        if self._is_new(id(function)):
            self._functions.append((function, list(_definition(function))))
        if function.__kwdefaults__:
            self.table(function.__kwdefaults__)

    def table(self, group: Any) -> None:
        """Watch which items a list, a set or a dict holds."""
        if self._is_new(id(group)):
            views = (group.keys(), group.values()) if isinstance(group, dict) else (group,)
            self._tables += [(view, list(view)) for view in views]

    def array(self, array: Any) -> None:
        """Watch an array's layout. Its elements are read at each call."""
        if self._is_new(id(array)):
            self._arrays.append((array, _layout(array)))

    def covers(self, thing: Any) -> bool:
        """Whether the contents of a list, a dict or an object are watched."""
        return any(id(thing) == (key[0] if isinstance(key, tuple) else key) for key in self.keys)

    def unchanged(self) -> bool:
        try:
            if not _catch_up(self._values, list(map(call, self._getters))):
                return False
        except ValueError:  # a closure's variable was deleted
            return False
        return (
            all(_catch_up(parts, list(_definition(f))) for f, parts in self._functions)
            and all(_catch_up(items, list(view)) for view, items in self._tables)
            and all(_layout(array) == layout for array, layout in self._arrays)
        )

    def for_dispatch(self) -> tuple[Any, ...]:
        """dispatch.c compares by identity, and asks `unchanged` only if that finds a difference."""
        return (
            self._getters,
            self._values,
            self._functions,
            self._tables,
            self._arrays,
            self.unchanged,
        )


def _catch_up(before: list[Any], now: list[Any]) -> bool:
    """Whether each value is the same one, or an equal constant, which then takes its place."""
    if len(now) != len(before):
        return False
    if not all(map(is_, now, before)):
        if any(
            a is not b and _constant(a) != _constant(b) for a, b in zip(now, before, strict=True)
        ):
            return False
        before[:] = now
    return True


def _constant(value: Any) -> Any:
    """What can change is a leaf, and is compared by identity."""
    leaves: list[Any] = []
    by_value = (tuple, int, float, complex, str, bytes, range, frozenset)
    structure = flatten(value, lambda v: not isinstance(v, by_value), leaves)
    return structure, list(map(id, leaves))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Unbound
