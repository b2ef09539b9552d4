"""What a function reads from outside: globals, closures and attributes, and noticing changes."""

from __future__ import annotations

import builtins
import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.parameters import Parameters
from dataflow.frontend.values import Array, Method, Raises, Unbound, Value
from dataflow.ir.structure import Static, flatten, is_group, members, regroup

_LIBRARIES = {"numpy", "scipy", "dataflow", *sys.stdlib_module_names} - {"__main__"}


def is_library(thing: Any) -> bool:
    """Whether a module, function or class belongs to Python, NumPy, SciPy or this package."""
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    module = sys.modules.get((name or "").partition(".")[0])
    if module is None or module.__name__ not in _LIBRARIES:
        return False
    # A user's file may have the name of one of Python's modules.
    path = getattr(module, "__file__", None)
    return (
        module.__name__ not in sys.stdlib_module_names
        or not path
        or path.startswith(sys.base_prefix)
    )


class Watches:
    """Outside values that a graph has built in."""

    def __init__(self) -> None:
        self._seen: dict[Any, tuple[Callable[[], Any], Any]] = {}

    def read(self, key: Any, getter: Callable[[], Any]) -> Any:
        value = getter()
        self._seen.setdefault(key, (getter, value))
        return value

    def unchanged(self) -> bool:
        for getter, value in self._seen.values():
            if (now := getter()) is not value and Static(now) != Static(value):
                return False
        return True


class Environment:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.watches = Watches()
        self._arrays: dict[int, Array] = {}

    def variable(self, function: FunctionType, name: str) -> Value:
        """A free or global variable of a function."""
        if name in function.__code__.co_freevars:
            assert function.__closure__
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            owner, getter = cell, partial(_contents, cell)
        else:
            owner, getter = function.__globals__, partial(function.__globals__.get, name, Unbound)  # type: ignore[assignment]
        value = getter() if is_library(function) else self.watches.read((id(owner), name), getter)
        if value is Unbound and (value := getattr(builtins, name, Unbound)) is Unbound:
            raise Raises(NameError, f"name '{name}' is not defined")
        return self.imported(name, value)

    def attribute(self, owner: Any, name: str) -> Value:
        """An attribute of an object that is known at compile time."""
        found = inspect.getattr_static(owner, name, Unbound)
        if (
            isinstance(owner, ModuleType | type)
            and is_library(owner)
            or isinstance(owner, _CONSTANT)
        ):
            found = getattr(owner, name, Unbound)
        elif isinstance(
            found, FunctionType | type(np.random.Generator.random)
        ) and name not in getattr(owner, "__dict__", ()):
            function = self.watches.read(
                (id(owner), name), partial(inspect.getattr_static, owner, name, None)
            )
            return function if isinstance(owner, type) else Method(function, owner)
        elif hasattr(found, "__get__") and not (
            callable(found) or inspect.ismemberdescriptor(found)
        ):
            found = Unbound  # a property runs code
        elif found is not Unbound:
            found = self.watches.read((id(owner), name), partial(getattr, owner, name, Unbound))
        if found is Unbound:
            raise UnsupportedError(
                f"The attribute `{name}` of this {type(owner).__name__} is not supported."
            )
        return self.imported(name, found)

    def imported(self, name: str, value: Any) -> Value:
        """An outside value as a compile-time one. Its arrays are passed at each call."""
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self.parameters.captured(name, value)
                self.watches.read((id(value), ""), partial(_layout, value))
            return self._arrays[id(value)]
        if not is_group(value):
            return value
        if not isinstance(value, tuple):
            self.watches.read((id(value), ""), partial(_snapshot, value))
        keys, items = members(value)
        return regroup(type(value), keys, [self.imported(name, item) for item in items])


_CONSTANT = (np.ufunc, np.dtype, np.finfo, np.iinfo, slice, range, str, type(sys.float_info))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Unbound


def _layout(array: Any) -> Any:
    return flatten((array.shape, array.strides, array.dtype), lambda _: False, [])


def _snapshot(group: Any) -> Any:
    return flatten(group, lambda _: False, [])
