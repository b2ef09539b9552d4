"""Access paths: a variable, then attributes and constant keys, as in `self.grid.dx`.

A path has only steps that run no code, so reading it has no effect and can be done early.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from types import (
    CellType,
    MemberDescriptorType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from dataflow.cache.global_guards import Unbound
from dataflow.ir.pytree import FIELD_OF_TUPLE

Reader = Callable[[Any], Any]

# What reading a path raises if it no longer leads to plain data.
UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)


class Step(dict[type, Reader]):
    """One step of a path, as a reader for each class of owner (a polymorphic inline cache)."""

    def __init__(self, reader_for: Callable[[Any], Reader]) -> None:
        """`reader_for` raises TypeError for a class on which the step would run code."""
        self._reader_for = reader_for

    def __missing__(self, kind: type) -> Reader:
        return self.setdefault(kind, self._reader_for(kind))


@dataclass(slots=True)
class Path:
    """The cell of a variable, the steps from its value, and its name as a part's parameter."""

    name: str
    cell: int
    steps: tuple[Step, ...]


def read(paths: Sequence[Path], cells: Sequence[CellType]) -> list[Any]:
    """Return the current value of each path. A variable that has none gives Unbound."""
    values = []
    for each in paths:
        try:
            value = cells[each.cell].cell_contents
        except ValueError:
            value = Unbound
        for step in each.steps:
            value = step[type(value)](value)
        values.append(value)
    return values


def paths_in(code: Sequence[ast.AST], variables: Sequence[str]) -> list[Path]:
    """List each path that some code spells, once. `variables` names the cells in order."""
    cells = {name: k for k, name in enumerate(variables)}
    nodes = (node for root in code for node in ast.walk(root))
    chains = (x for x in nodes if isinstance(x, ast.Name | ast.Attribute | ast.Subscript))
    distinct = {x.id if isinstance(x, ast.Name) else ast.dump(x): x for x in chains}
    return list(filter(None, (path_of(chain, cells) for chain in distinct.values())))


def readable(paths: Sequence[Path], cells: Sequence[CellType]) -> Iterator[Any]:
    """Yield the current value of each path that can be read."""
    for path in paths:
        try:
            yield from read([path], cells)
        except UNREADABLE:
            continue


def path_of(node: ast.expr, cells: Mapping[str, int], is_updated: bool = False) -> Path | None:
    """Return the path that an expression spells, if it is one and starts at a variable."""
    start, *rest = prefixes(node)
    if not (isinstance(start, ast.Name) and start.id in cells):
        return None
    steps = [step for x in rest if (step := step_of(x, is_updated and x is node)) is not None]
    return Path(start.id, cells[start.id], tuple(steps)) if len(steps) == len(rest) else None


def prefixes(node: Any) -> list[Any]:
    """List `a`, `a.b` and `a.b[0]` for the last of those."""
    return (
        [*prefixes(node.value), node] if isinstance(node, ast.Attribute | ast.Subscript) else [node]
    )


def step_of(node: ast.Attribute | ast.Subscript, is_updated: bool = False) -> Step | None:
    """Return the step that reads an attribute or a constant key, or None for any other key."""
    if isinstance(node, ast.Attribute):
        return Step(partial(_updated_attribute if is_updated else _attribute, node.attr))
    if isinstance(node.slice, ast.Constant):
        return Step(partial(_updated_item if is_updated else _item, node.slice.value))
    return None


def _attribute(name: str, kind: Any) -> Reader:
    if not _is_stored(kind, name):
        raise TypeError
    if hasattr(kind, "__getattr__"):
        return lambda owner: object.__getattribute__(owner, name)
    return attrgetter(name)


def _updated_attribute(name: str, kind: Any) -> Reader:
    """Return a reader of an array that can be stored again to no effect."""
    if not is_plain_store(kind, name):
        raise TypeError
    stored = _attribute(name, kind)
    return partial(_array, (lambda owner: vars(owner)[name]) if kind.__dictoffset__ else stored)


def _item(key: Any, kind: type) -> Reader:
    if not (kind in (dict, list, tuple) or (kind is np.ndarray and type(key) is str)):
        raise TypeError
    return itemgetter(key)


def _updated_item(key: Any, kind: type) -> Reader:
    if kind is tuple:
        raise TypeError
    return partial(_array, _item(key, kind))


def _array(reader: Reader, owner: Any) -> Any:
    if type(value := reader(owner)) is not np.ndarray:
        raise TypeError
    return value


def is_plain_store(kind: Any, name: str) -> bool:
    """Return whether assigning to an attribute of a class's objects just stores the value."""
    is_plain = kind.__setattr__ is object.__setattr__ or kind is SimpleNamespace
    return is_plain and not issubclass(kind, tuple) and _is_stored(kind, name)


def _is_stored(kind: Any, name: str) -> bool:
    """Return whether reading an attribute of a class's objects runs no code."""
    found: Collection[Any] = [vars(base)[name] for base in kind.__mro__ if name in vars(base)][:1]
    is_data = all(
        type(x) in (MemberDescriptorType, FIELD_OF_TUPLE) or not hasattr(type(x), "__get__")
        for x in found
    )
    usual = (object.__getattribute__, tuple.__getattribute__, SimpleNamespace.__getattribute__)
    return is_data and kind.__getattribute__ in usual
