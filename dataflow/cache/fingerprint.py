"""Fingerprints a function by all that the frontend could read from it, without interpreting it.

It over-approximates: each name in the bytecode counts as read, and each attribute as read from
every reachable module. Only the members of classes are too many for that, so those that the
frontend did look up are added afterwards. A value that cannot be described in full raises Opaque.
"""

from __future__ import annotations

import dataclasses
import dis
import operator
import pickle
import sys
from functools import partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from dataflow.cache import classes
from dataflow.cache.global_guards import Watches, class_getter
from dataflow.frontend.registry import Inlinable, Transformed
from dataflow.ir.pytree import (
    Group,
    Leaf,
    Static,
    Structure,
    is_immutable_class,
    is_library,
    is_plain_class,
)
from dataflow.ir.routines import scipy_functions
from dataflow.support.source_text import source_text

_ATOMS = {type(None), type(...), bool, int, float, complex, str, bytes, range}
_REFLECTIVE = (getattr, hasattr, vars, operator.attrgetter, operator.methodcaller)
# The modules of df.map, np.mgrid and the like.
_SUBSCRIPTED = ("dataflow.api.parallel_range", "numpy.lib._index_tricks_impl")
_TRUSTED = ("numpy", "dataflow")  # to keep no state in the attributes of their classes


class Opaque(Exception):
    """Raised when only the frontend can find out what a function depends on."""


class Fingerprint:
    """A description of a function and of the values that it can reach.

    Equal descriptions give equal graphs, up to the identity of `objects`, which correspond in
    order.
    """

    def __init__(self, function: FunctionType, structure: Group) -> None:
        self.watches = Watches()
        self.description: list[Any] = []
        self.objects: list[Any] = []  # those whose identity matters
        self.places: dict[int, int] = {}
        self._attributes: dict[str, None] = {}
        self._files: dict[str, None] = {}
        self._done: set[tuple[ModuleType, str]] = set()
        self._undescribed: set[str] = set()  # the attributes of arguments that are opaque
        self._inlined(function)
        self._visit(structure)
        self._complete()

    def add_lookup(self, place: int, name: str) -> None:
        """Describe and watch a lookup in the class at a position, or that of an object's class."""
        if not self._is_lookup(place, name):  # an earlier one has found something else
            raise Opaque
        owner = self.objects[place]
        self.description += (place, name)
        self._visit(self.watches.read(owner, name, class_getter(owner, name)))
        self._complete()

    def cover(self, read: Watches) -> list[tuple[int, str]]:
        """Add and return the lookups in classes that the frontend made, or raise Opaque.

        The description then covers all that it read.
        """
        added = []
        while missing := [
            x for x in read.getters if x in read.lookups and x not in self.watches.keys
        ]:
            lookups = ((self.places.get(owner, -1), name) for owner, name in missing)
            if not (lookup := next((x for x in lookups if self._is_lookup(*x)), None)):
                raise Opaque
            self.add_lookup(*lookup)
            added.append(lookup)
        if not read.keys <= self.watches.keys:
            raise Opaque
        return added

    def _is_lookup(self, place: int, name: str) -> bool:
        is_known = 0 <= place < len(self.objects)
        return is_known and (name == "__class__" or isinstance(self.objects[place], type))

    def _complete(self) -> None:
        """Describe the attributes of modules, until that finds no further names or modules."""
        while pending := [x for x in self._attributes_of_modules() if x not in self._done]:
            self._done.update(pending)
            for module, name in pending:
                self._attribute(module, name)
        if not self._undescribed.isdisjoint(self._attributes):
            raise Opaque

    def _attributes_of_modules(self) -> list[tuple[ModuleType, str]]:
        modules = (thing for thing in self.objects if type(thing) is ModuleType)
        return [(module, name) for module in modules for name in self._attributes]

    def _attribute(self, module: ModuleType, name: str) -> None:
        if name not in vars(module) and is_library(module) and name in dir(module):
            getattr(module, name)  # NumPy imports some of its modules on first use
        if name in vars(module):
            self.description += (self.places[id(module)], name)
            self._visit(self.watches.entry(module, name))

    def _visit(self, value: Any) -> None:
        """Describe a value. An object that was seen before is described by its position."""
        kind, describe = type(value), self.description.append
        if is_constant(value):
            describe(pickle.dumps(value))
        elif kind in (tuple, frozenset, slice, Group, Leaf, Static):
            self._container(value)
        elif id(value) in self.places:
            describe(self.places[id(value)])
        else:
            self.places[id(value)] = len(self.objects)
            self.objects.append(value)
            self._object(value)

    def _container(self, container: Any) -> None:
        """Describe a container by its type and its items."""
        match container:
            case slice():
                items = [container.start, container.stop, container.step]
            case Group(kind, keys, parts) if _is_read_by_name(kind):
                self._visit((kind, keys))
                for name, part in zip(keys, parts, strict=True):
                    self._instance_attribute(name, part)
                return
            case Group() | Leaf() | Static():
                items = list(container.__getstate__().values())  # type: ignore[attr-defined]
            case _:
                items = list(container.items() if isinstance(container, dict) else container)
        self.description.append((type(container).__name__, len(items)))
        for item in items:
            self._visit(item)

    def _instance_attribute(self, name: str, part: Structure) -> None:
        """Describe an attribute of an argument. It may be opaque if no code has its name."""
        known = len(self.objects)
        try:
            self._visit(part)
        except Opaque:
            for thing in self.objects[known:]:  # whose descriptions may be incomplete
                del self.places[id(thing)]
            del self.objects[known:]
            self.description.append("opaque")
            self._undescribed.add(name)

    def _object(self, thing: Any) -> None:
        """Describe and watch an object that has an identity, or raise Opaque."""
        kind, describe = type(thing), self.description.append
        describe(kind.__name__)
        if kind in (list, dict, set):
            self.watches.table(thing)
            self._container(thing)
        elif kind is np.ndarray:
            self.watches.array(thing)
            self._visit((thing.dtype, thing.shape, thing.strides, thing.flags.writeable))
        elif kind is ModuleType:
            describe((thing.__name__, is_library(thing)))
        elif kind is np.ufunc:
            describe(_ufunc_name(thing))
        elif kind is partial:
            self._visit((thing.func, thing.args, thing.keywords))
        elif isinstance(thing, Transformed):
            describe(repr(thing._transformation))
            self._inlined(thing.__wrapped__)
        elif isinstance(thing, Inlinable):
            self._inlined(thing.__wrapped__)
        elif kind is FunctionType and thing.__code__.co_filename == "<string>":
            self._generated(thing)
        elif kind is FunctionType and not is_library(thing):
            self._function(thing)
        elif isinstance(thing, type) and not is_named(thing):
            name = f"{thing.__module__}.{thing.__qualname__}"
            self._visit(name if is_library(thing) else classes.definition(thing))
        elif (contents := classes.contents(thing)) is not None:
            self._visit(contents)
        elif is_named(thing) and not any(thing is function for function in _REFLECTIVE):
            if not is_library(kind):  # as for `scipy.fft`, whose functions are uarray's objects
                self.watches.read(kind, "__mro__", partial(getattr, kind, "__mro__"))
            try:
                describe(pickle.dumps(thing))  # which checks that its name leads to it
            except (pickle.PicklingError, AttributeError, TypeError):
                raise Opaque from None
        else:
            raise Opaque

    def _generated(self, function: FunctionType) -> None:
        """Describe a method that `dataclass` or `namedtuple` wrote. It is emulated, not inlined."""
        self.watches.function(function)
        code = function.__code__
        self._visit((code.co_qualname, code.co_names, code.co_varnames, code.co_kwonlyargcount))
        self._visit((function.__defaults__, function.__kwdefaults__))

    def _inlined(self, function: FunctionType) -> None:
        if is_library(function):  # its name would not say what it reads
            raise Opaque
        self._visit(function)

    def _function(self, function: FunctionType) -> None:
        """Describe a function of the user's: its source, code, defaults and variables."""
        self.watches.function(function)
        code = function.__code__
        if (file := code.co_filename) not in self._files:
            self._files[file] = None
            self.description.append(source_text(function))
        self._visit((file, function.__name__, function.__defaults__, function.__kwdefaults__))
        self._visit(tuple(vars(function).items()))
        for name in dict.fromkeys([*code.co_freevars, *self._globals(code)]):
            self._visit((name, self.watches.variable(function, name)))

    def _globals(self, code: CodeType) -> list[str]:
        """Describe a code object, record its attribute names, and return its other names."""
        self.description += (code.co_code, code.co_exceptiontable, code.co_linetable, code.co_flags)
        self.description += (code.co_firstlineno, code.co_names, code.co_varnames, code.co_cellvars)
        names = []
        for step in dis.get_instructions(code):
            if step.opcode in dis.hasname:
                if "IMPORT" in step.opname or step.argval.startswith("__"):
                    raise Opaque
                if "ATTR" in step.opname or "METHOD" in step.opname:
                    self._attributes[step.argval] = None
                else:
                    names.append(step.argval)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                names += self._globals(constant)
            else:
                self._visit(constant)
        return names


def _is_read_by_name(kind: Any) -> bool:
    """Whether only code that spells out an attribute's name can reach it in a class's objects."""
    return is_plain_class(kind) and not dataclasses.is_dataclass(kind)


def is_constant(value: Any) -> bool:
    """Whether a value is an immutable scalar or a dtype, which its pickle describes in full."""
    if type(value) in _ATOMS or isinstance(value, np.dtype):
        return True
    return isinstance(value, np.number | np.bool_) and type(value) is value.dtype.type


def is_named(thing: Any) -> bool:
    """Whether an object is a library's and stateless, so its name identifies it in any process."""
    if isinstance(thing, type):
        is_fixed = is_immutable_class(thing) or thing.__module__.startswith(_TRUSTED)
        return is_fixed and is_library(thing)
    if isinstance(thing, BuiltinFunctionType) and not isinstance(thing.__self__, ModuleType | None):
        return is_named(thing.__self__)
    if isinstance(thing, np.ufunc | MethodDescriptorType | WrapperDescriptorType):
        return True
    if isinstance(thing, BuiltinFunctionType | FunctionType | type(np.concatenate)):
        return is_library(thing)
    is_scipy_routine = any(thing is function for function in scipy_functions().values())
    return is_scipy_routine or type(thing).__module__ in _SUBSCRIPTED


def _ufunc_name(ufunc: np.ufunc) -> str:
    for home in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
            return f"{home}.{ufunc.__name__}"
    raise Opaque
