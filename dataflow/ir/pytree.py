"""Pytrees: nested tuples, lists, dicts and objects as a structure and a flat list of leaves.

Arguments and results take this form.
"""

from __future__ import annotations

import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from dataflow.support.frozen import Frozen

_LIBRARIES = {"numpy", "scipy", "dataflow", *sys.stdlib_module_names} - {"__main__"}
_NATIVE = (type(object.__init__), type(str.join))  # the methods of a class written in C
_IMMUTABLE_TYPE = 1 << 8
FIELD_OF_TUPLE = type(namedtuple("Pair", "first second").first)  # type: ignore[attr-defined]
_TUPLE_READERS = ("__iter__", "__len__", "__getitem__", "__getattribute__")


class Leaf(Frozen):
    """A reference to one entry of the flat list of leaves."""

    position: int


class Static:
    """A value that is part of the structure. 1, 1.0 and True are three different ones."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and is_same(self.value, other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


class Group(Frozen):
    """An inner node: a tuple, list, dict or object. The keys 0 and 0.0 make different dicts."""

    kind: Any
    keys: tuple[Any, ...]
    items: tuple[Structure, ...]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Group) or self.kind is not other.kind:
            return False
        has_same_keys = (
            is_same(self.keys, other.keys) if self.kind is dict else self.keys == other.keys
        )
        return has_same_keys and self.items == other.items

    def __hash__(self) -> int:
        return hash((self.kind, self.items))


Structure = Leaf | Static | Group


def is_same(first: Any, second: Any) -> bool:
    """Return whether two values are one object, or equal constants of one type.

    Unlike `==`, it runs no code of the user's, and distinguishes 0, 0.0 and -0.0 at any depth.
    """
    if first is second:
        return True
    if (kind := type(first)) is not type(second):
        return False
    if kind in (int, str, bytes, Group) or issubclass(kind, np.dtype):
        return bool(first == second)
    if kind in (float, complex) or (issubclass(kind, np.generic) and is_library(kind)):
        return repr(first) == repr(second)
    if kind in (range, slice):
        return is_same(*((x.start, x.stop, x.step) for x in (first, second)))
    if kind in (MethodType, BuiltinMethodType):
        return bool(first == second)  # each access to a method makes a new object
    if kind in (tuple, frozenset) or is_named_tuple(first):
        return len(first) == len(second) and all(map(is_same, first, second))
    return False


def is_library(thing: Any) -> bool:
    """Return whether a module, function or class is of Python, NumPy, SciPy or this package."""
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


def is_immutable_class(kind: type) -> bool:
    """Return whether no attribute of a class can be set, as for most that are written in C."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


@lru_cache(256)
def is_plain_class(kind: Any) -> bool:
    """Return whether a class's objects are just their attributes, as a dataclass's are."""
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
    """Return the Record subclass for a class. It is cached weakly: classes get redefined."""
    return _record_classes.get(kind) or _record_classes.setdefault(
        kind, type(kind.__name__, (Record,), {"kind": kind})
    )


def is_named_tuple(value: Any) -> bool:
    """Return whether a value is a named tuple with no extra state and no overridden reads."""
    kind: Any = type(value)
    return (
        issubclass(kind, tuple)
        and hasattr(kind, "_make")
        and all(getattr(kind, hook) is getattr(tuple, hook) for hook in _TUPLE_READERS)
        and not (kind.__dictoffset__ and vars(value))
    )


def is_pytree_node(value: Any) -> bool:
    """Return whether a value is a tuple, list, dict, named tuple or Record."""
    kind = type(value)
    return kind in (tuple, list, dict) or issubclass(kind, Record) or is_named_tuple(value)


def members(group: Any) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """Return the keys and items of a pytree node, or the attributes of a plain object."""
    kind = type(group)
    if issubclass(kind, tuple | list):
        return getattr(kind, "_fields", None) or tuple(range(len(group))), group
    if not issubclass(kind, dict):
        group = group.fields if issubclass(kind, Record) else _attributes(group)
    return tuple(group), list(group.values())


def _attributes(thing: Any) -> dict[str, Any]:
    """Return the attributes that an object stores, without running any descriptor or hook."""
    kind: Any = type(thing)
    found = {}
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(thing)
    return found | vars(thing) if kind.__dictoffset__ else found


def set_attributes(thing: Any, attributes: Mapping[str, Any]) -> None:
    """Make an object store just these attributes. No descriptor or hook of its class is run."""
    kind: Any = type(thing)
    slots = slots_of(kind)
    for name in _attributes(thing).keys() - attributes.keys():
        if name in slots:
            slots[name].__delete__(thing)
        else:
            del vars(thing)[name]
    for name, item in attributes.items():
        if name in slots:
            slots[name].__set__(thing, item)
        else:
            vars(thing)[name] = item


def refill(container: Any, contents: dict[Any, Any]) -> None:
    """Replace the items of a list or a dict, or the attributes of an object or a Record."""
    if isinstance(container, Record):
        container = container.fields
    if isinstance(container, list):
        container[:] = contents.values()
    elif isinstance(container, dict):
        if list(container) != list(contents):
            container.clear()
        container.update(contents)
    else:
        set_attributes(container, contents)


@lru_cache(256)
def slots_of(kind: Any) -> dict[str, MemberDescriptorType]:
    """Return the descriptor of each slot that a class's objects have, by name."""
    held = (item for base in reversed(kind.__mro__) for item in vars(base).items())
    return {k: v for k, v in held if isinstance(v, MemberDescriptorType) and k != "__dict__"}


def from_members(kind: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    """Build a pytree node or a plain object from its members, running no code of the user's."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, items)  # the class may have a `_make` of the user's
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(items)
    entries = dict(zip(keys, items, strict=True))
    if kind is dict or issubclass(kind, Record):
        return kind(entries)
    set_attributes(thing := kind.__new__(kind), entries)
    return thing


def flatten(
    value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any], objects: bool = False
) -> Structure:
    """Return the structure of `value`, and append its leaves to `leaves`.

    With `objects`, the objects of plain classes count as inner nodes.
    """
    if isinstance(value, Static):
        return value
    if is_leaf(value):
        leaves.append(value)
        return Leaf(len(leaves) - 1)
    kind: Any = type(value)
    if not (is_pytree_node(value) or (objects and is_plain_class(kind))):
        return Static(value)
    keys, items = members(value)
    kind = value.kind if isinstance(value, Record) else kind
    return Group(kind, keys, tuple([flatten(item, is_leaf, leaves, objects) for item in items]))


def flattened(
    value: Any, is_leaf: Callable[[Any], bool], objects: bool = False
) -> tuple[Structure, list[Any]]:
    """Return the structure of a value and a new list of its leaves."""
    leaves: list[Any] = []
    return flatten(value, is_leaf, leaves, objects), leaves


def parts_of(structure: Structure, kind: type | None = None) -> Iterator[Structure]:
    """Yield a structure and all inside it, in pre-order. With `kind`, only such groups."""
    if kind is None or (isinstance(structure, Group) and structure.kind is kind):
        yield structure
    for item in structure.items if isinstance(structure, Group) else ():
        yield from parts_of(item, kind)


def leaf_positions(*structures: Structure) -> list[int]:
    return [x.position for whole in structures for x in parts_of(whole) if isinstance(x, Leaf)]


def map_members(function: Callable[[Any], Any], value: Any) -> Any:
    """Rebuild a pytree node with a function applied to each member. Any other value is kept."""
    if not is_pytree_node(value):
        return value
    keys, items = members(value)
    return from_members(type(value), keys, list(map(function, items)))


class Argument(NamedTuple):
    """A reference to a list, a dict or an object among a call's arguments, by their pre-order."""

    place: int


class Applied(tuple[Any, ...]):
    """A pytree node that is rebuilt by calling its first item on its second."""

    @staticmethod
    def _make(items: Sequence[Any]) -> Any:
        function, args = items
        return function(*args)


class Shared(NamedTuple):
    """One occurrence of a list, a dict or an object that is in several places of a pytree."""

    number: int  # the same in each
    contents: Any


def unflatten(structure: Structure, leaves: Sequence[Any], records: bool = False) -> Any:
    """Rebuild the value that a structure describes. With `records`, objects become Records."""
    return _rebuilt(structure, leaves, records, {})


def _rebuilt(part: Structure, leaves: Sequence[Any], records: bool, shared: dict[int, Any]) -> Any:
    if isinstance(part, Leaf):
        return leaves[part.position]
    if isinstance(part, Static):
        return part.value
    kind, items = part.kind, [_rebuilt(item, leaves, records, shared) for item in part.items]
    if kind is Shared:
        return shared.setdefault(*items)
    return rebuilt_group(kind, part.keys, items, records)


def rebuilt_group(
    kind: Any, keys: Sequence[Any], items: Sequence[Any], records: bool = False
) -> Any:
    """Build the value that one Group stands for, from the values of its items."""
    if kind is Table and not records:
        table = Table(*items)
        return tuple(table.to_list()) if table.is_tuple else table.to_list()
    kind = record_class(kind) if records and is_plain_class(kind) else kind
    return from_members(kind, keys, items)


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
    """Return a template with each Column replaced by its `entry`."""
    structure, columns = flattened(template, lambda part: isinstance(part, Column), not records)
    return unflatten(structure, list(map(entry, columns)), records)


def _entry(k: int, column: Column) -> Any:
    """Read item `k` of a column."""
    if column.start is None:
        return _listed(column.data[k], column.lists, column.is_python)
    shape = [int(extents[k]) for extents in column.shape]
    part = column.data[column.start[k] :][: int(np.prod(shape))].reshape(shape)
    return _listed(part, column.lists, column.is_python)


def _listed(value: Any, depth: int, is_python: bool) -> Any:
    """Convert the first `depth` axes of an array to lists, or all of it to Python values."""
    if is_python:
        return value.tolist()
    return [_listed(item, depth - 1, False) for item in value] if depth else value
