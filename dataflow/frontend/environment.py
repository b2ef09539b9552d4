"""What a function reads from outside: globals, closures and attributes."""

from __future__ import annotations

import builtins
import inspect
import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.parameters import Parameters
from dataflow.frontend.values import Array, Raises, Unbound, Value
from dataflow.frontend.watches import Watches
from dataflow.ir.structure import is_group, is_library, members, regroup

_CONSTANT = (np.ufunc, np.dtype, np.finfo, np.iinfo, slice, range, str, type(sys.float_info))


class Environment:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.watches = Watches()
        self._arrays: dict[int, Array] = {}

    def variable(self, function: FunctionType, name: str) -> Value:
        """A free or global variable of a function."""
        is_fixed = is_library(function)
        value = (Watches() if is_fixed else self.watches).variable(function, name)
        if value is Unbound and (value := getattr(builtins, name, Unbound)) is Unbound:
            raise Raises(NameError, f"name '{name}' is not defined")
        return self.imported(name, value, is_fixed)

    def member(self, kind: type, name: str, after: type | None = None) -> Any:
        """What a class or one of its bases, or those `after` one, defines under a name."""
        bases = kind.__mro__
        for base in bases[bases.index(after) + 1 :] if after else bases:
            getter = partial(vars(base).get, name, Unbound)
            found = getter() if is_library(base) else self.watches.read((id(base), name), getter)
            if found is not Unbound:
                return found
        return Unbound

    def own_attribute(self, owner: Any, name: str) -> Value:
        """What a module or an object from outside holds under a name, else Unbound."""
        is_constant = isinstance(owner, ModuleType | type) and is_library(owner)
        if is_constant or isinstance(owner, _CONSTANT):
            return self.imported(name, getattr(owner, name, Unbound))
        if isinstance(owner, type):
            return Unbound
        held = inspect.getattr_static(type(owner), name, None)
        if inspect.ismemberdescriptor(held) or name in getattr(owner, "__dict__", ()):
            getter = partial(getattr, owner, name, Unbound)
        elif hasattr(owner, "__dict__"):
            getter = partial(vars(owner).get, name, Unbound)
        else:
            return Unbound
        return self.imported(name, self.watches.read((id(owner), name), getter))

    def imported(self, name: str, value: Any, is_fixed: bool = False) -> Value:
        """An outside value as a compile-time one. Its arrays are passed at each call."""
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self.parameters.captured(name, value)
                self.watches.array(value)
            return self._arrays[id(value)]
        if type(value) in (list, dict, set) and not is_fixed:
            self.watches.table(value)
        if not is_group(value):
            return frozenset(value) if type(value) is set else value
        keys, items = members(value)
        try:
            return regroup(type(value), keys, [self.imported(name, x, is_fixed) for x in items])
        except RecursionError:
            cause = f"`{name}` holds itself, or is nested past Python's recursion limit."
            raise UnsupportedError(cause) from None
