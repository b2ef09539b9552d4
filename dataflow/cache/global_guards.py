"""Guards on the outside values that a graph has built in, which invalidate it when they change."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from operator import attrgetter, call, is_
from types import FunctionType, ModuleType
from typing import Any, cast

from dataflow.ir.pytree import is_same

_OF_TYPE = ("__mro__", "__name__", "__qualname__")  # a class has these, but not as members
_layout = attrgetter("shape", "strides", "dtype")
_definition = attrgetter("__code__", "__defaults__", "__kwdefaults__")


class Unbound:
    """The value of a variable that has none."""


def base_class(collection: Any) -> Any:
    """Return the built-in class that holds the items of a collection."""
    bases = (OrderedDict, dict, list, tuple, set, frozenset, deque)
    return next((base for base in bases if issubclass(type(collection), base)), type(collection))


def class_getter(owner: Any, name: str) -> partial[Any]:
    """Return what reads an object's `__class__`, or a class's own member, which may be Unbound."""
    if name == "__class__":
        return partial(type, owner)
    if name in _OF_TYPE:
        return partial(vars(type)[name].__get__, owner)
    return partial(vars(owner).get, name, Unbound)


class Watches:
    """The outside values that were read, each with a way to read it again.

    A key is the id of the object that holds a value: alone for all its contents, or else with a
    name.
    """

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self.getters: dict[tuple[int, str], Callable[[], Any]] = {}
        self.lookups: set[tuple[int, str]] = set()  # the keys that `class_getter` can read again
        self._owners: set[int] = set()
        self._values: list[Any] = []
        self._functions: list[tuple[FunctionType, list[Any]]] = []
        self._tables: list[tuple[Collection[Any], list[Any]]] = []
        self._arrays: list[tuple[Any, tuple[Any, ...]]] = []

    def _is_new(self, key: Any) -> bool:
        """Record a key, and return whether it was not watched before."""
        count = len(self.keys)
        self.keys.add(key)
        self._owners.add(key[0] if isinstance(key, tuple) else key)
        return len(self.keys) > count

    def read(self, owner: Any, name: str, getter: Callable[[], Any]) -> Any:
        """Read and watch one name. `getter` runs at every call, so it is best written in C."""
        value = getter()
        if self._is_new(key := (id(owner), name)):
            self.getters[key] = getter
            self._values.append(value)
        return value

    def entry(self, namespace: Any, name: str) -> Any:
        """Read and watch a name in a module or a dict of variables. It may be Unbound."""
        namespace = vars(namespace) if isinstance(namespace, ModuleType) else namespace
        return self.read(namespace, name, partial(dict.get, namespace, name, Unbound))

    def variable(self, function: FunctionType, name: str) -> Any:
        """Read and watch a free, global or built-in variable of a function. It may be Unbound."""
        if name not in function.__code__.co_freevars:
            value = self.entry(function.__globals__, name)
            return self.entry(cast(Any, function).__builtins__, name) if value is Unbound else value
        assert function.__closure__
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        if _contents(cell) is Unbound:
            return self.read(cell, name, partial(_contents, cell))
        # Reading an empty cell raises, which counts as a change.
        return self.read(cell, name, partial(getattr, cell, "cell_contents"))

    def function(self, function: FunctionType) -> None:
        """Watch a function's code and defaults."""
        if self._is_new(id(function)):
            self._functions.append((function, list(_definition(function))))
        if function.__kwdefaults__:
            self.table(function.__kwdefaults__)

    def table(self, collection: Any) -> None:
        """Watch which items a collection holds, and in which order."""
        if self._is_new(id(collection)):
            base = base_class(collection)
            is_mapping = hasattr(base, "keys")
            views = [base.keys(collection), base.values(collection)] if is_mapping else [collection]
            self._tables += [(view, list(view)) for view in views]

    def array(self, array: Any) -> None:
        """Watch an array's layout. Its elements are read at each call."""
        if self._is_new(id(array)):
            self._arrays.append((array, _layout(array)))

    @property
    def has_tables(self) -> bool:
        """Whether the items of any collection are watched."""
        return bool(self._tables)

    def covers(self, things: Iterable[Any]) -> bool:
        """Whether the contents of any of some lists, dicts and objects are watched."""
        return not self._owners.isdisjoint(map(id, things))

    def unchanged(self) -> bool:
        """Whether every watched value is still what it was."""
        try:
            if not _catch_up(self._values, list(map(call, self.getters.values()))):
                return False
        except ValueError:  # a closure's variable was deleted
            return False
        return (
            all(_catch_up(parts, list(_definition(f))) for f, parts in self._functions)
            and all(_catch_up(items, list(view)) for view, items in self._tables)
            and all(_layout(array) == layout for array, layout in self._arrays)
        )

    def for_dispatch(self) -> tuple[Any, ...]:
        """Return the state for dispatch.c, which calls `unchanged` only if an identity differs."""
        return (
            list(self.getters.values()),
            self._values,
            self._functions,
            self._tables,
            self._arrays,
            self.unchanged,
        )


def _catch_up(before: list[Any], now: list[Any]) -> bool:
    """Whether each value is the same object or an equal constant, which then replaces the old."""
    if len(now) != len(before):
        return False
    if not all(map(is_, now, before)):
        if not all(map(is_same, now, before)):
            return False
        before[:] = now
    return True


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Unbound
