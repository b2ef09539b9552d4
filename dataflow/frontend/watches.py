"""Noticing that a value from outside, which a graph has built in, has changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from operator import attrgetter, call, is_
from typing import Any

from dataflow.ir.structure import flatten

_layout = attrgetter("shape", "strides", "dtype")


class Watches:
    """`unchanged` runs at every call. With getters written in C, it runs no Python per value."""

    def __init__(self) -> None:
        self._keys: set[Hashable] = set()
        self._getters: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._tables: list[tuple[Collection[Any], list[Any]]] = []
        self._arrays: list[Any] = []
        self._layouts: list[Any] = []

    def _is_new(self, key: Hashable) -> bool:
        count = len(self._keys)
        self._keys.add(key)
        return len(self._keys) > count

    def read(self, key: Hashable, getter: Callable[[], Any]) -> Any:
        value = getter()
        if self._is_new(key):
            self._getters.append(getter)
            self._values.append(value)
        return value

    def table(self, group: Any) -> None:
        """Watch which items a list, a set or a dict holds."""
        if self._is_new(id(group)):
            views = (group.keys(), group.values()) if isinstance(group, dict) else (group,)
            self._tables += [(view, list(view)) for view in views]

    def array(self, array: Any) -> None:
        """Watch an array's layout. Its elements are read at each call."""
        self._arrays.append(array)
        self._layouts.append(_layout(array))

    def covers(self, thing: Any) -> bool:
        """Whether the contents of a list, a dict or an object are watched."""
        return any(id(thing) == (key[0] if isinstance(key, tuple) else key) for key in self._keys)

    def unchanged(self) -> bool:
        try:
            if not all(map(is_, map(call, self._getters), self._values)):
                if not _are_equal(list(map(call, self._getters)), self._values):
                    return False
        except ValueError:  # a closure's variable was deleted
            return False
        for view, items in self._tables:
            if len(view) != len(items):
                return False
            if not all(map(is_, view, items)) and not _are_equal(list(view), items):
                return False
        return not self._arrays or list(map(_layout, self._arrays)) == self._layouts


def _are_equal(now: list[Any], before: list[Any]) -> bool:
    """Whether each value is the same one, or a constant that equals it."""
    return all(a is b or _constant(a) == _constant(b) for a, b in zip(now, before, strict=True))


def _constant(value: Any) -> Any:
    """What can change is a leaf, and is compared by identity."""
    leaves: list[Any] = []
    by_value = (tuple, int, float, complex, str, bytes, range, frozenset)
    structure = flatten(value, lambda v: not isinstance(v, by_value), leaves)
    return structure, list(map(id, leaves))
