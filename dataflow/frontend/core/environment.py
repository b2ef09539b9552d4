"""Access to values outside the function: globals, closures, attributes and their items.

Every such read goes through this module, which adds a watch that invalidates the compiled version
when the value changes. What cannot be watched stays opaque, and every operation on it is refused.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import ItemsView, KeysView, ValuesView
from functools import partial
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from dataflow.cache.global_guards import Watches, base_class, class_getter
from dataflow.calling.encodings import encoded
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.encoded import decoded
from dataflow.frontend.core.parameters import Parameters
from dataflow.frontend.core.reads import Reads
from dataflow.frontend.core.values import Collection, Raises, Unbound, Value
from dataflow.ir.pytree import (
    is_immutable_class,
    is_library,
    is_named_tuple,
    is_pytree_node,
    map_members,
)

_COLLECTIONS = (dict, list, tuple, set, deque, MappingProxyType)
_VIEWS = (KeysView, ValuesView, ItemsView)


class Environment:
    """Imports outside values into the compiler, and watches each one that is read."""

    def __init__(self, parameters: Parameters, reads: Reads) -> None:
        self.parameters = parameters
        self.watches = Watches()
        self.reads = reads
        self._imported: dict[int, tuple[Any, Value]] = {}  # by id, with what has that id

    def variable(self, function: FunctionType, name: str) -> Value:
        """Read a free, global or built-in variable of a function."""
        is_fixed = is_library(function)
        watches = Watches() if is_fixed else self.watches
        if (value := watches.variable(function, name)) is Unbound:
            raise Raises(NameError, f"name '{name}' is not defined")
        if not is_fixed:
            (lookup := Watches()).variable(function, name)
            for key, getter in lookup.getters.items():
                self.reads.note(key, name, getter)
        return self.imported(name, value, is_fixed)

    def read(self, owner: Any, name: str, getter: partial[Any]) -> Any:
        """Watch an attribute, and return its Python value without importing it."""
        shown = getattr(owner, "__name__", "") if isinstance(owner, type | ModuleType) else ""
        self.reads.note((id(owner), name), f"{shown or type(owner).__name__}.{name}", getter)
        return self.watches.read(owner, name, getter)

    def look_up(self, owner: Any, name: str) -> Any:
        """Watch an object's `__class__`, or what a class itself has under a name."""
        self.watches.lookups.add((id(owner), name))
        return self.read(owner, name, class_getter(owner, name))

    def class_of(self, thing: Any) -> type:
        """Return an outside object's class, and watch it if `__class__` can be assigned."""
        if is_immutable_class(type(thing)):
            return type(thing)
        return self.look_up(thing, "__class__")

    def bases(self, kind: type) -> tuple[type, ...]:
        """Return a class's method resolution order, and watch it if the class is the user's."""
        return kind.__mro__ if is_library(kind) else self.look_up(kind, "__mro__")

    def member(self, kind: type, name: str, after: type | None = None) -> Any:
        """Look a name up in the MRO of a class, past `after` if given, or return Unbound."""
        bases = self.bases(kind)
        for base in bases[bases.index(after) + 1 :] if after else bases:
            getter = partial(vars(base).get, name, Unbound)
            is_fixed = is_immutable_class(base) or base.__module__.startswith("dataflow.")
            if not is_fixed:  # the version cache finds it again by its name
                self.watches.lookups.add((id(base), name))
            if (found := getter() if is_fixed else self.read(base, name, getter)) is not Unbound:
                return found
        return Unbound

    def stored(self, owner: Any, name: str) -> Value:
        """Read a name from the `__dict__` of a module or an outside object, or return Unbound."""
        if not type(owner).__dictoffset__:
            return Unbound
        getter = partial(object.__getattribute__, owner, "__dict__")
        if isinstance(owner, ModuleType):
            namespace = getter()  # which cannot be replaced
        else:
            namespace = self.read(owner, "__dict__", getter)
        value = self.watches.entry(namespace, name)
        shown = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__name__
        read_again = partial(dict.get, namespace, name, Unbound)
        self.reads.note((id(owner), name), f"{shown}.{name}", read_again)
        return self.imported(name, value)

    def slot(self, owner: Any, slot: MemberDescriptorType) -> Value:
        """Read a slot of an outside object, or return Unbound."""
        name = slot.__name__
        return self.imported(name, self.read(owner, name, partial(_slot_value, slot, owner)))

    def attribute(self, owner: type | ModuleType, name: str) -> Any:
        """Read and watch an attribute of a library's class or module, which a test may patch."""
        getattr(owner, name)  # a module may make it on first use
        if isinstance(owner, ModuleType):
            self.watches.entry(owner, name)
        else:
            self.member(owner, name)
        return getattr(owner, name)

    def module(self, name: str) -> Any:
        """Return an imported module, and watch its entry in `sys.modules`."""
        return self.watches.entry(sys.modules, name)

    def imported(self, name: str, value: Any, is_fixed: bool = False) -> Value:
        """Convert an outside value to an abstract one. Its arrays become hidden parameters.

        One object always gives the same value, so that `is` holds. With `is_fixed`, it is not
        watched.
        """
        is_data = issubclass(type(value), np.ndarray) or encoded(value)
        if not (is_data or is_pytree_node(value) or _is_collection(value)):
            return value
        if id(value) not in self._imported:
            try:
                self._imported[id(value)] = value, self._converted(name, value, is_fixed)
            except RecursionError:
                cause = f"`{name}` holds itself, or is nested past Python's recursion limit."
                raise UnsupportedError(cause) from None
        return self._imported[id(value)][1]

    def _converted(self, name: str, value: Any, is_fixed: bool) -> Value:
        """Import an array, or a copy of a container, for the first time."""
        if encoding := encoded(value):
            self._watch_encoded(value)
            return decoded(self.parameters.emitter, self.imported(name, encoding))
        if isinstance(value, np.ndarray):
            self.watches.array(value)
            return self.parameters.captured(name, value)
        container = value if is_pytree_node(value) else self._contents(name, value)
        copy = map_members(lambda item: self.imported(name, item, is_fixed), container)
        if not (is_fixed or isinstance(value, tuple)):
            self.watches.table(value)
            self.reads.add_global(copy, value, name)
        if not is_fixed and is_named_tuple(value) and type(value).__dictoffset__:
            self.watches.table(vars(value))  # it is a named tuple while that is empty
        return copy if container is value else Collection(value, copy)

    def _watch_encoded(self, value: Any) -> None:
        """Watch all that a value's encoding depends on."""
        for base in self.bases(self.class_of(value)):
            if not is_library(base):
                self.watches.table(vars(base))
        if isinstance(value, np.ndarray):
            self.watches.array(value)
            self.read(value, "names", partial(getattr, value.dtype, "names"))
        else:  # a sparse matrix holds its arrays as attributes
            for name in getattr(value, "__dict__", ()):
                self.read(value, name, partial(vars(value).get, name))

    def _contents(self, name: str, collection: Any) -> Any:
        """Return the items of a collection, without running any of the user's code."""
        base = base_class(collection)
        if base is MappingProxyType and type(gc.get_referents(collection)[0]) is not dict:
            cause = f"`{name}` is a mappingproxy of something other than a plain dict."
            raise UnsupportedError(cause, advice="Convert it to a dict outside the function.")
        if hasattr(base, "keys"):
            return dict(zip(base.keys(collection), base.values(collection), strict=True))
        if self.member(self.class_of(collection), "__iter__") is not base.__iter__:
            cause = f"`{name}` is a {base.__name__} with an `__iter__` of its own."
            raise UnsupportedError(cause, advice="Convert it to a list outside the function.")
        return list(collection) if base is list else tuple(collection)


def _is_collection(value: Any) -> bool:
    """Whether a value is a built-in collection, a view of one or an instance of a subclass."""
    kind = type(value)
    if issubclass(kind, tuple) and is_immutable_class(kind):  # such as sys.float_info
        return False
    return issubclass(kind, _COLLECTIONS) or (is_immutable_class(kind) and issubclass(kind, _VIEWS))


def _slot_value(slot: MemberDescriptorType, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return Unbound
