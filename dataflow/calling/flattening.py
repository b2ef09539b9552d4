"""Flattens the arguments of a call into a pytree structure and leaves.

The objects of a call form a graph, not a tree. Where that matters, each list, dict or object is
flattened once, and any later occurrence becomes an `Argument`, which refers to it by number.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import (
    Callable,
    Iterable,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dataflow.calling import device_arrays
from dataflow.calling.encodings import encoded
from dataflow.errors import UnsupportedError
from dataflow.ir.collectives import Distributed
from dataflow.ir.pytree import (
    Argument,
    Group,
    Leaf,
    Record,
    Static,
    Structure,
    from_members,
    is_plain_class,
    is_pytree_node,
    members,
    refill,
)

_LEAVES = np.ndarray, np.number, np.bool_, Distributed
_PLAIN = {dict, tuple, list, str, bool, type(None)}


class RandomGenerator(NamedTuple):
    """A NumPy generator, passed by address so that one graph serves all generators."""

    address: int


class Unreadable:
    """Stands for an attribute that no graph could take. It is an obstacle only if it is used."""

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return self.description


_unreadable = cache(Unreadable)  # static values are compared by identity


def require_readable(value: Any, name: str = "") -> None:
    """Refuse to use an Unreadable, which is the attribute `name` if that is known."""
    if type(value) is Unreadable:
        attribute = f"The attribute `{name}`" if name else "An attribute of this object"
        advice = "Use plain arrays of numbers, or tuples, lists, dicts and objects of them."
        raise UnsupportedError(f"{attribute} is {value}, which is not supported.", advice=advice)


def is_leaf(value: object) -> bool:
    """Whether a value is passed at run time. All others, even Python's booleans, are static."""
    if type(value) in (int, float, complex) or isinstance(value, _LEAVES):
        return True
    return type(value) not in _PLAIN and device_arrays.target_of(value) is not None


def has_members(value: Any) -> bool:
    """Whether a value is a tuple, a list, a dict or a plain object, which a call flattens."""
    kind: Any = type(value)
    return is_pytree_node(value) or (is_plain_class(kind) and not is_leaf(value))


def by_name(
    python: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    bound = python.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def split(
    python: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any], aliases: bool = False
) -> tuple[Group, list[Any]]:
    """Flatten a call into its pytree structure, with an item for each parameter, and its leaves.

    With `aliases`, or if an object holds itself, the structure shows which objects are the same.
    Device arrays among the leaves are replaced by placeholders.
    """
    generator = getattr(sys.modules.get("numpy.random"), "Generator", None)  # slow to import
    given = {
        name: RandomGenerator(id(value)) if type(value) is generator else value
        for name, value in by_name(python, args, kwargs).items()
    }
    leaves: list[Any] = []
    places: dict[int, int] | None = {} if aliases else None
    try:
        items = tuple([_flatten(value, leaves, places) for value in given.values()])
    except RecursionError:
        if not aliases:
            return split(python, args, kwargs, aliases=True)
        cause = "An argument is nested past Python's recursion limit."
        raise UnsupportedError(cause, advice="Pass the arrays and numbers in it.") from None
    return Group(dict, tuple(given), items), device_arrays.with_placeholders(leaves)


def _flatten(value: Any, leaves: list[Any], places: dict[int, int] | None) -> Structure:
    """Flatten one value. `places` numbers the mutable objects so far, by their id."""
    value = encoded(value) or value
    if is_leaf(value):
        leaves.append(value)
        return Leaf(len(leaves) - 1)
    if not has_members(value):
        return Static(value)
    if places is not None and not isinstance(value, tuple):
        if id(value) in places:
            return Group(Argument, Argument._fields, (Static(places[id(value)]),))
        places[id(value)] = len(places)
    kind = value.kind if isinstance(value, Record) else type(value)
    keys, items = members(value)
    if not issubclass(kind, tuple | list | dict):
        items = list(map(_attribute, items))
    return Group(kind, keys, tuple([_flatten(item, leaves, places) for item in items]))


def _attribute(value: Any) -> Any:
    """Return an attribute's value, or an Unreadable in its place."""
    kind: Any = type(value)
    if encoding := encoded(value):
        return encoding
    if kind is np.ndarray:
        is_numeric = value.dtype.kind in "biufc" and value.dtype.isnative
        return value if is_numeric else _unreadable(f"an array of dtype {value.dtype}")
    return _unreadable(f"of type {kind.__name__}") if _is_other_container(kind) else value


@lru_cache(256)
def _is_other_container(kind: Any) -> bool:
    """Whether a class is a mutable container or a kind of array that is not flattened."""
    if kind in (list, dict) or is_plain_class(kind) or issubclass(kind, Callable):  # type: ignore[arg-type]
        return False
    return issubclass(kind, np.ndarray | MutableSet | MutableSequence | MutableMapping)


def share_attributes(objects: Iterable[Any]) -> bool:
    """Whether two of some objects have one `__dict__`, or one is the `__dict__` of another."""
    stores = [id(getattr(thing, "__dict__", thing)) for thing in objects]
    return len(set(stores)) < len(stores)


def mutable_objects(values: Iterable[Any], repeats: bool = False) -> list[Any]:
    """Return the lists, dicts and objects in some values, in pre-order.

    With `repeats`, one is listed at each occurrence, and so must not hold itself.
    """
    found: list[Any] = []
    seen: set[int] = set()

    def visit(items: Iterable[Any]) -> None:
        for item in items:
            if has_members(item) and (repeats or id(item) not in seen):
                if not isinstance(item, tuple):
                    found.append(item)
                    seen.add(id(item))
                visit(members(item)[1])

    visit(values)
    return found


def link(arguments: dict[str, Any]) -> None:
    """Replace each Argument in the unflattened arguments of a call by the object that it means."""
    objects = mutable_objects(arguments.values())

    def linked(value: Any) -> Any:
        if type(value) is Argument:
            return objects[value.place]
        if not (isinstance(value, tuple) and is_pytree_node(value)):
            return value
        keys, items = members(value)
        return from_members(type(value), keys, list(map(linked, items)))

    for holder in (arguments, *objects):
        keys, items = members(holder)
        refill(holder, dict(zip(keys, map(linked, items), strict=True)))
