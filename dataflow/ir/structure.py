"""Tuples, lists and dicts as a structure and a flat list of leaves, for arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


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
        by_value = (int, str, bytes, range, slice, frozenset, np.generic, np.dtype, Group)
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


def is_group(value: Any) -> bool:
    return type(value) in (tuple, list, dict) or (
        isinstance(value, tuple) and hasattr(value, "_make")
    )


def members(group: Any) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """The keys and the items of a tuple, a named tuple, a list or a dict."""
    if isinstance(group, dict):
        return tuple(group), list(group.values())
    return getattr(group, "_fields", None) or tuple(range(len(group))), group


def regroup(kind: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)


def flatten(value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> Structure:
    """Describe `value`, and append its leaves to `leaves`."""
    if is_leaf(value):
        leaves.append(value)
        return Leaf(len(leaves) - 1)
    if not is_group(value):
        return Static(value)
    keys, items = members(value)
    return Group(type(value), keys, tuple(flatten(item, is_leaf, leaves) for item in items))


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    if isinstance(structure, Leaf):
        return leaves[structure.position]
    if isinstance(structure, Static):
        return structure.value
    items = [unflatten(item, leaves) for item in structure.items]
    return regroup(structure.kind, structure.keys, items)
