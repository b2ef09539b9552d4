"""Lists that grow at run time, stored as a length and a struct of arrays.

A list is first taken to be static. If that fails, the next pass makes it a GrowingList from the
start, and later passes give it a column for each form of item that was found to go into it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.control import choose, each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.heap import Resized
from dataflow.frontend.core.values import (
    Array,
    DType,
    Dynamic,
    RunTimeList,
    Scalar,
    Value,
    dtype_of,
    dynamic_parts,
    expr_of,
    is_number,
    is_weak,
    supported,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import less
from dataflow.ir.index import INT64, ZERO, Index
from dataflow.ir.memory import Container, Memlet, Storage, positions
from dataflow.ir.pytree import Column, Structure, flattened, unflatten
from dataflow.ir.term import Expr

_FIRST_CAPACITY = Index.of(16)


class LeafType(NamedTuple):
    """The type of one number or array in an item."""

    dtype: DType
    is_python: bool = False
    rank: int | None = None  # None for a number
    lists: int = 0  # how many of the axes stand for nested lists


class Form(NamedTuple):
    """The type of an item: its pytree structure, and the types of its leaves."""

    structure: Structure
    leaves: tuple[LeafType, ...]


def form_of(emitter: Emitter, item: Value) -> tuple[Form, list[Value]]:
    """Return the type of an item, and its numbers and arrays."""
    structure, leaves = flattened(item, lambda part: is_number(part) or isinstance(part, Dynamic))
    types = []
    for place, leaf in enumerate(leaves):
        if is_number(leaf):
            types.append(LeafType(supported(dtype_of(leaf)), is_weak(leaf)))
        elif isinstance(leaf, Array):
            types.append(LeafType(leaf.dtype, rank=leaf.ndim))
        elif (
            isinstance(leaf, RunTimeList)
            and not leaf.is_tuple
            and (column := (rows := leaf.rows(emitter)).column)
        ):
            leaves[place] = array = rows.stacked(emitter)
            types.append(LeafType(array.dtype, column.is_python, array.ndim, column.lists + 1))
        else:
            cause = "A list of run-time length cannot hold this value."
            advice = "Give it numbers, arrays, tuples of them, or lists of numbers of one type."
            raise UnsupportedError(cause, advice=advice)
    return Form(structure, tuple(types)), leaves


def _scalar_variable(emitter: Emitter, name: str, value: Index) -> Memlet:
    emitter.emit(n.Tasklet(scalar := emitter.variable(name, INT64), value))
    return scalar


class _Buffer:
    """A dynamic array, which doubles its capacity when it is too short."""

    def __init__(self, emitter: Emitter, name: str, dtype: DType) -> None:
        self.emitter, self.name = emitter, name
        self.handle = emitter.variable(name, dtype, Storage.HANDLE)
        self.capacity = _scalar_variable(emitter, f"{name}_capacity", _FIRST_CAPACITY)
        emitter.emit(n.Bind(self.handle, emitter.allocate(dtype, (_FIRST_CAPACITY,)).memlet))

    def attach(self) -> Array:
        """Return the current allocation as an array."""
        emitter = self.emitter
        shape = (emitter.extent(self.capacity),)
        container = Container.dense(emitter.names.fresh(self.name), self.handle.dtype, shape)
        emitter.emit(n.Attach(container, self.handle))
        return Array.of(container)

    def reserve(self, size: Index, factor: int = 2) -> Array:
        """Emit code that grows a buffer to `factor * size` if it lacks `size`. Return its array."""
        emitter, room = self.emitter, factor * size

        def grow() -> None:
            old, new = self.attach(), emitter.allocate(self.handle.dtype, (room,))
            emitter.emit(n.Copy(new.memlet.at(positions(1), old.shape), old.memlet))
            emitter.emit(n.Bind(self.handle, new.memlet))
            emitter.emit(n.Tasklet(self.capacity, room))

        choose(emitter, less(emitter.extent(self.capacity), size), grow, lambda: None)
        return self.attach()

    def put(self, k: Index, value: Expr, is_new: bool) -> None:
        array = self.reserve(k + 1) if is_new else self.attach()
        self.emitter.emit(n.Tasklet(array.memlet.at([k]), value))

    def drop_first(self) -> None:
        """Emit code that lets the buffer start one element later."""
        array = self.attach()
        left = array.shape[0] - 1
        self.emitter.emit(n.Bind(self.handle, array.memlet.at([positions(1)[0] + 1], (left,))))
        self.emitter.emit(n.Tasklet(self.capacity, left))


class _Column:
    """Stores one leaf of every item: numbers, or copies of arrays.

    The arrays lie end to end in a pool, and never move within it.
    """

    def __init__(self, emitter: Emitter, owner: str, name: str, kind: LeafType) -> None:
        self.emitter, self.owner, self.kind = emitter, owner, kind
        self.data = _Buffer(emitter, name, kind.dtype)
        self.places: list[_Buffer] = []  # where each array starts, then its extents
        if kind.rank is not None:
            self.used = _scalar_variable(emitter, f"{name}_used", ZERO)
            self.places = [_Buffer(emitter, f"{name}_at", INT64) for _ in range(kind.rank + 1)]

    def put(self, k: Index, leaf: Value, is_new: bool) -> None:
        """Store the leaf of item `k`. None stores an empty placeholder."""
        emitter = self.emitter
        if not self.places:
            zero = self.kind.dtype.type(0)
            self.data.put(k, expr_of(zero if leaf is None else leaf), is_new)
            return
        place = [ZERO] * len(self.places)
        if leaf is not None:
            emitter.require_unambiguous(leaf)
            start = emitter.extent(self.used)
            pool = self.data.reserve(start + leaf.size)
            emitter.pools.append((pool.storage.name, "in", self.owner))
            offset = Container.dense("", leaf.dtype, leaf.shape).offset(positions(leaf.ndim))
            emitter.emit(n.Transfer(pool.memlet.at([start + offset], leaf.shape), leaf.memlet))
            emitter.emit(n.Tasklet(self.used, start + leaf.size))
            place = [start, *leaf.shape]
        for buffer, index in zip(self.places, place, strict=True):
            buffer.put(k, index, is_new)

    def attach(self) -> Column:
        data = self.data.attach()
        if not self.places:
            return Column(data, self.kind.is_python)
        self.emitter.pools.append((data.storage.name, "out", self.owner))
        start, *shape = (buffer.attach() for buffer in self.places)
        return Column(data, self.kind.is_python, self.kind.lists, start, tuple(shape))


class GrowingList(RunTimeList):
    """A list of run-time length: columns for each form of item, and a tag if there are several."""

    def __init__(self, emitter: Emitter, forms: list[Form]) -> None:
        self.emitter, self.forms, name = emitter, forms, emitter.hint
        self.counter = _scalar_variable(emitter, f"{name}_length", ZERO)
        self.tags = _Buffer(emitter, f"{name}_type", INT64) if len(forms) > 1 else None
        self.columns = {
            form: [_Column(emitter, self.counter.container, name, kind) for kind in form.leaves]
            for form in forms
        }
        self.moves = 0  # counts the places in the code where its columns may move
        emitter.mutable(self)

    @property
    def names(self) -> frozenset[str]:
        return self.counter.names

    @property
    def length(self) -> Index:
        return self.emitter.extent(self.counter)

    def rows(self, emitter: Emitter) -> Rows:
        """Return a snapshot of the list's current columns and length."""
        templates = tuple(
            unflatten(form.structure, [column.attach() for column in columns], records=True)
            for form, columns in self.columns.items()
        )
        return Rows(self.length, self.tags.attach() if self.tags else None, templates)

    def resize(self, length: Index) -> None:
        self.emitter.heap.change(self)
        self.emitter.emit(n.Tasklet(self.counter, length))
        self.moves += 1

    def drop_first(self) -> None:
        """Remove the first item, which must exist, without moving the others."""
        length, columns = self.length, (x for own in self.columns.values() for x in own)
        for buffer in [
            *filter(None, [self.tags]),
            *(y for x in columns for y in x.places or [x.data]),
        ]:
            buffer.drop_first()
        self.resize(length - 1)

    def append(self, item: Value) -> None:
        self.put(k := self.length, item, is_new=True)
        self.resize(k + 1)

    def put(self, k: Index, item: Value, is_new: bool = False) -> None:
        self.emitter.heap.change(self)
        self.emitter.exits.copies.note_item(item)
        each(self.emitter, item, lambda resolved: self._put(k, resolved, is_new))

    def _put(self, k: Index, item: Value, is_new: bool) -> None:
        """Store an item. One of a new form is recorded instead, and the graph is built again."""
        form, leaves = form_of(self.emitter, item)
        if form not in self.columns:
            if form not in self.forms:
                self.forms.append(form)
            self.emitter.strategy.is_outdated = True
            return
        if any(kind.rank is not None for kind in form.leaves):
            self.moves += 1
        if self.tags:
            self.tags.put(k, Index.of(self.forms.index(form)), is_new)
        for other, columns in self.columns.items():
            for place, column in enumerate(columns):
                if other == form or is_new:
                    column.put(k, leaves[place] if other == form else None, is_new)


def new_list(emitter: Emitter, items: Iterable[Value] = ()) -> Any:
    """Create a list at this point of the program: static, unless it is known to grow."""
    site = tuple(emitter.path)
    if not emitter.strategy.grows(site):
        return emitter.heap.track(list(items), site)
    growing = GrowingList(emitter, emitter.strategy.growing.setdefault(site, []))
    for item in items:
        growing.append(item)
    return growing


def let_grow(emitter: Emitter, resized: Resized) -> None:
    """Have the next pass start with these lists growing, and with the forms known so far."""
    emitter.strategy.is_outdated = True
    for site, items in resized.sites.items():
        forms = emitter.strategy.growing.setdefault(site, [])
        for item in items:
            if all(isinstance(part, Array | Scalar) for part in dynamic_parts(item)):
                form = form_of(emitter, item)[0]
                if form not in forms:
                    forms.append(form)


def as_growing(emitter: Emitter, items: Value) -> GrowingList:
    """Return a list as a GrowingList, or raise Resized so that the next pass makes it one."""
    if isinstance(items, GrowingList):
        return items
    if site := (items.site if isinstance(items, Rows) else emitter.heap.site_of(items)):
        raise Resized({site: []})
    cause = "Changing this list is not supported: it is an argument, a global or a run-time choice."
    raise UnsupportedError(cause, advice="Change a copy, or keep one list and `.clear()` it.")
