"""Tuples, lists, dicts and objects as a structure and a flat list of leaves.

Arguments and results take this form.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

_LIBRARIES = {"numpy", "scipy", "dataflow", *sys.stdlib_module_names} - {"__main__"}
_NATIVE = (type(object.__init__), type(str.join))  # the methods of a class written in C


@dataclass(frozen=True)
class Leaf:
    position: int


class Static:
    """A value that is part of the structure. 1, 1.0 and True are three different ones."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        if isinstance(self.value, float | complex | np.inexact):  # for NaN and the two zeros
            return repr(self.value) == repr(other.value)
        by_value = (
            int,
            str,
            bytes,
            range,
            slice,
            frozenset,
            np.generic,
            np.dtype,
            Group,
            MethodType,
        )
        if isinstance(self.value, by_value):
            return bool(self.value == other.value)
        return self.value is other.value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Group:
    kind: Any
    keys: tuple[Any, ...]
    items: tuple[Structure, ...]


Structure = Leaf | Static | Group


def is_library(thing: Any) -> bool:
    """Whether a module, function or class belongs to Python, NumPy, SciPy or this package."""
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    if isinstance(thing, FunctionType):  # functools.wraps copies `__module__`
        name = thing.__globals__.get("__name__")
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


@lru_cache(256)
def is_plain_class(kind: Any) -> bool:
    """Whether the objects of a class are their attributes and no more, as a dataclass's are."""
    bases = [b for b in kind.__mro__[:-1] if b.__module__ not in ("abc", "typing")]
    hooks = {"__new__", "__getattr__", "__getattribute__", "__del__"}
    hooks |= {"__array_interface__", "__array_priority__"}
    is_plain = all(not is_library(base) and hooks.isdisjoint(vars(base)) for base in bases)
    is_native = any(isinstance(x, _NATIVE) for base in bases for x in vars(base).values())
    return kind is SimpleNamespace or (bool(bases) and is_plain and not is_native)


@dataclass(eq=False)
class Record:
    """An object of the plain class `kind` at compile time, when none of its code may run."""

    fields: dict[str, Any]
    kind: ClassVar[type]


_record_classes: WeakValueDictionary[type, type] = WeakValueDictionary()


def record_class(kind: type) -> Any:
    """The same one for as long as it is in use, and no longer: classes get redefined."""
    return _record_classes.get(kind) or _record_classes.setdefault(
        kind, type(kind.__name__, (Record,), {"kind": kind})
    )


def is_group(value: Any) -> bool:
    return (
        type(value) in (tuple, list, dict)
        or isinstance(value, Record)
        or (isinstance(value, tuple) and hasattr(value, "_make"))
    )


def members(group: Any) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """The keys and the items of a group, or the attributes of a plain object."""
    if isinstance(group, tuple | list):
        return getattr(group, "_fields", None) or tuple(range(len(group))), group
    if not isinstance(group, dict):
        group = group.fields if isinstance(group, Record) else _attributes(group)
    return tuple(group), list(group.values())


def _attributes(thing: Any) -> dict[str, Any]:
    kind: Any = type(thing)
    found = {name: getattr(thing, name) for name in _slots(kind) if hasattr(thing, name)}
    return found | getattr(thing, "__dict__", {})


@lru_cache(256)
def _slots(kind: Any) -> list[str]:
    held = (item for base in kind.__mro__ for item in vars(base).items())
    return [k for k, v in held if isinstance(v, MemberDescriptorType) and k != "__dict__"]


def regroup(kind: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(items)
    entries = dict(zip(keys, items, strict=True))
    if kind is dict or issubclass(kind, Record):
        return kind(entries)
    thing = kind.__new__(kind)
    for name, item in entries.items():
        object.__setattr__(thing, name, item)
    return thing


def flatten(
    value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any], objects: bool = False
) -> Structure:
    """Describe `value`, and append its leaves to `leaves`. With `objects`, look inside those."""
    if is_leaf(value):
        leaves.append(value)
        return Leaf(len(leaves) - 1)
    kind: Any = type(value)
    if not (is_group(value) or (objects and is_plain_class(kind))):
        return Static(value)
    keys, items = members(value)
    kind = value.kind if isinstance(value, Record) else kind
    return Group(kind, keys, tuple([flatten(item, is_leaf, leaves, objects) for item in items]))


def unflatten(structure: Structure, leaves: Sequence[Any], records: bool = False) -> Any:
    """The value that a structure describes. With `records`, objects are Records."""
    if isinstance(structure, Leaf):
        return leaves[structure.position]
    if isinstance(structure, Static):
        return structure.value
    kind, items = structure.kind, [unflatten(item, leaves, records) for item in structure.items]
    if kind is Table and not records:
        table = Table(*items)
        return tuple(table.to_list()) if table.is_tuple else table.to_list()
    kind = record_class(kind) if records and is_plain_class(kind) else kind
    return regroup(kind, structure.keys, items)


class Column(NamedTuple):
    """One number or array of each item of a list: `data[k]`, or the part of `data` at `start[k]`.

    The first `lists` axes of that stand for nested lists.
    """

    data: Any
    is_python: bool = False
    lists: int = 0
    start: Any = None
    shape: tuple[Any, ...] = ()


class Table(NamedTuple):
    """A list of run-time length. Item k is `templates[tags[k]]`, with its Columns read at k."""

    length: Any
    tags: Any
    templates: tuple[Any, ...]
    is_tuple: bool = False

    def to_list(self) -> list[Any]:
        match self.templates:
            case (Column(data, is_python, 0, None),):
                return _listed(data[: self.length], 1, is_python)
        tags = [0] * self.length if self.tags is None else self.tags[: self.length]
        return [
            filled(self.templates[tag], partial(_entry, k), records=False)
            for k, tag in enumerate(tags)
        ]


def filled(template: Any, entry: Callable[[Column], Any], records: bool = True) -> Any:
    """A template with each Column replaced."""
    columns: list[Column] = []
    structure = flatten(template, lambda part: isinstance(part, Column), columns, not records)
    return unflatten(structure, list(map(entry, columns)), records)


def _entry(k: int, column: Column) -> Any:
    if column.start is None:
        return _listed(column.data[k], column.lists, column.is_python)
    shape = [int(extents[k]) for extents in column.shape]
    part = column.data[column.start[k] :][: int(np.prod(shape))].reshape(shape)
    return _listed(part, column.lists, column.is_python)


def _listed(value: Any, depth: int, is_python: bool) -> Any:
    if is_python:
        return value.tolist()
    return [_listed(item, depth - 1, False) for item in value] if depth else value
