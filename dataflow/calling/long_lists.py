"""Passes a long list of like items as a struct of arrays, with one row for each item.

A loop over such a list then stays a loop, and one version serves every length. No array is copied:
the graph gets a flat view that spans all the items, and the offset of each. Only the items may be
touched, so a graph that would write to such a view, return it or show it to the user's code is not
used, and the list is unrolled instead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from dataflow.calling import arguments, flattening
from dataflow.calling.arguments import Array
from dataflow.calling.encodings.arrays import NUMBERS
from dataflow.errors import GuardError
from dataflow.ir.pytree import (
    Group,
    Structure,
    flattened,
    from_members,
    is_pytree_node,
    leaf_positions,
    members,
    parts_of,
    record_class,
)
from dataflow.ir.signature import Signature

# Up to these lengths a list is unrolled, which lets the work on its items fuse.
_FEW_ITEMS, _FEW_NUMBERS = 8, 32
_FEW_ARRAYS = 24  # in all the items: with more they are layers, each too large to gain from that


class Numbers(NamedTuple):
    """One number of each item."""

    values: Any
    is_python: bool


class Arrays(NamedTuple):
    """One C-contiguous array of each item, at `span[starts[k]]`."""

    span: Any
    starts: Any
    shape: tuple[Any, ...]  # for each axis the common extent, or an array of them


class LongList(NamedTuple):
    """The columns that replace a list among the arguments."""

    item: Group  # a 1-tuple of the structure of an item, whose leaves number the columns
    columns: tuple[Numbers | Arrays, ...]
    is_tuple: bool


class PackedCall(NamedTuple):
    """The arguments of a call with each long list replaced, and the arrays in those lists."""

    args: list[Any]
    kwargs: dict[str, Any]
    arrays: list[Array]

    def fits(self, signature: Signature) -> bool:
        """Whether it has a graph's structure, and no item overlaps an array that is written."""
        try:
            leaves = arguments.leaves_for(signature, self.args, self.kwargs)
        except GuardError:
            return False
        written = [x for x, p in zip(leaves, signature.parameters, strict=True) if p.written]
        return not any(np.may_share_memory(x, item) for x in written for item in self.arrays)

    def suits(self, signature: Signature) -> bool:
        """Whether a graph that was built for this call may be used."""
        return _is_unobservable(signature) and self.fits(signature)


def packed(args: Sequence[Any], kwargs: Mapping[str, Any]) -> PackedCall | None:
    """Replace the long lists of like items in a call, or return None if it has none."""
    arrays: list[Array] = []

    def replaced(value: Any) -> Any:
        """Return the value itself, or a copy if it holds a long list at any depth."""
        if not flattening.has_members(value):
            return value
        if columns := _as_columns(value, arrays):
            return columns
        kind, (keys, items) = type(value), members(value)
        if all(map(is_, new := list(map(replaced, items)), items)):
            return value
        return from_members(kind if is_pytree_node(value) else record_class(kind), keys, new)

    given = [*args, *kwargs.values()]
    try:
        values = list(map(replaced, given))
    except RecursionError:  # the ordinary way reports it
        return None
    if all(map(is_, values, given)):
        return None
    named = dict(zip(kwargs, values[len(args) :], strict=True))
    return PackedCall(values[: len(args)], named, arrays)


def _as_columns(items: Any, arrays: list[Array]) -> LongList | None:
    """Convert a long list of like items to columns, and add its arrays to `arrays`."""
    if type(items) not in (list, tuple) or len(items) <= 2:
        return None
    structure, first = _split(items[0])
    count = len(items) * sum(isinstance(leaf, np.ndarray) for leaf in first)
    if len(items) <= (_FEW_ITEMS if count else _FEW_NUMBERS) and count <= _FEW_ARRAYS:
        return None
    if first and first[0] is items[0]:
        leaves = [items]
    else:
        structures, rows = zip(*map(_split, items), strict=True)
        if any(other != structure for other in structures):
            return None
        leaves = list(zip(*rows, strict=True))
    columns = [column for column in map(_column, leaves) if column]
    if not columns or len(columns) < len(leaves):
        return None
    arrays += (leaf for column in leaves if isinstance(column[0], np.ndarray) for leaf in column)
    return LongList(Group(tuple, (0,), (structure,)), tuple(columns), type(items) is tuple)


def _split(item: Any) -> tuple[Structure, list[Any]]:
    return flattened(item, flattening.is_leaf, objects=True)


def _column(leaves: Sequence[Any]) -> Numbers | Arrays | None:
    """Pack numbers of one type, or arrays of one dtype and rank. Return None for any others."""
    kind, *others = set[Any](map(type, leaves))
    if others:
        return None
    if kind is np.ndarray:
        return _arrays(leaves)
    is_python = kind in (int, float, complex)
    if not (is_python or (issubclass(kind, np.generic) and np.dtype(kind) in NUMBERS)):
        return None
    try:
        return Numbers(np.array(leaves, kind), is_python)
    except OverflowError:
        return None


def _arrays(leaves: Sequence[Array]) -> Arrays | None:
    """Describe contiguous arrays by one span and their offsets in it, or return None."""
    if len({(x.dtype, x.ndim) for x in leaves}) > 1 or not leaves[0].ndim:
        return None
    if not all(x.flags.c_contiguous and x.flags.behaved for x in leaves):
        return None
    filled = [x for x in leaves if x.size]
    if not filled or leaves[0].dtype not in NUMBERS:
        return None
    addresses = np.array([(x if x.size else filled[0]).ctypes.data for x in leaves])
    starts, misfits = np.divmod(addresses - addresses.min(), leaves[0].itemsize)
    if misfits.any():
        return None
    extents = np.array([x.shape for x in leaves]).T.copy()
    lowest = next(x for x, start in zip(leaves, starts, strict=True) if x.size and not start)
    size = (starts + extents.prod(axis=0)).max()
    span = np.lib.stride_tricks.as_strided(lowest, (size,), (lowest.itemsize,))
    return Arrays(span, starts, tuple(int(x[0]) if (x == x[0]).all() else x for x in extents))


def spans(structure: Structure) -> list[int]:
    """Return the positions of the leaves that span a column of arrays."""
    return [leaf_positions(column)[0] for column in parts_of(structure, Arrays)]


def _is_unobservable(signature: Signature) -> bool:
    """Whether no run of a graph could observe that its long lists are packed."""
    lists: list[Any] = list(parts_of(signature.structure, LongList))
    parameters = [signature.parameters[k] for k in leaf_positions(*lists)]
    if any(parameter.written or parameter.returned for parameter in parameters):
        return False
    if signature.shared or arguments.mutates_arguments(signature):
        return False
    if not signature.routines.isdisjoint(["callback", "raise"]):
        return False
    # A list, a dict or an object in the result could be a copy of one in an item.
    items = (part.items[0].value for part in lists)
    results = (result.structure for result in signature.results)
    return not (any(map(_has_identity, items)) and any(map(_has_identity, results)))


def _has_identity(structure: Structure) -> bool:
    """Whether a structure holds a list, a dict or an object."""
    return any(isinstance(x, Group) and not issubclass(x.kind, tuple) for x in parts_of(structure))
