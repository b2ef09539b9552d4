"""Storage for a value that several paths of control may have set: the frontend's phi nodes.

A slot is planned from samples of what it must hold, and stores only what differs among them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.heap import Mark
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import (
    Array,
    Choice,
    DType,
    Dynamic,
    NeedsStatic,
    RunTimeList,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_weak,
    names_in,
    number_type,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import FLOAT64, all_of, apply, at_most, cast, equal
from dataflow.ir.index import INT64, ZERO, Index, maximum
from dataflow.ir.memory import Container, Memlet, Shape, Storage, dense_strides
from dataflow.ir.pytree import (
    Static,
    flattened,
    from_members,
    is_pytree_node,
    members,
)
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen


class Slot(Protocol):
    """A phi node in memory: each path stores a value that it accepts, and the join loads it."""

    def accepts(self, value: Value) -> bool: ...
    def store(self, value: Value) -> None: ...
    def load(self) -> Value: ...


class Planner(Frozen):
    """Plans slots and emits their allocations. The `inner` names are not visible at the join."""

    emitter: Emitter
    inner: frozenset[str]
    since: Mark  # of the heap, where the paths began
    numbers_vary: bool = False  # spares a loop a pass that would only find this out

    def slot(self, samples: Sequence[Value], name: str) -> Slot:
        """Plan the cheapest slot that can hold all the samples."""
        first = samples[0]
        if all(_is_same(first, other) for other in samples) and self.inner.isdisjoint(
            names_in(first)
        ):
            if not (self.numbers_vary and is_number(first)):
                return _Fixed(first)
        options = [option for sample in samples for option in _options(sample)]
        if all(self.emitter.heap.is_older(option, self.since) for option in options):
            return _OneOf(self, options, name)
        by_kind: dict[Hashable, list[Value]] = defaultdict(list)
        for option in options:
            by_kind[_kind(self.emitter, option)].append(option)
        if len(by_kind) > 1 or any(isinstance(sample, Choice) for sample in samples):
            return _Choice(self, by_kind, name)
        if is_number(first):
            return _Number(
                self.emitter, self.emitter.variable(name, dtype_of(first)), is_weak(first)
            )
        if isinstance(first, Array):
            return _Array(self, samples, name)
        if is_pytree_node(first):
            return _Members(self, samples, name)
        if isinstance(first, Encoded):
            return _Data(self, samples, name)
        if isinstance(first, RunTimeList):
            return _List(self, samples, name)
        cause = (
            f"`{name}` is an iterator, a slice or a function that depends on run-time control flow."
        )
        raise NeedsStatic(cause, advice="Create it where it is used.")


def _is_same(first: Value, second: Value) -> bool:
    if type(first) is tuple and type(second) is tuple and len(first) == len(second):
        return all(map(_is_same, first, second))
    return first == second if isinstance(first, Scalar) else Static(first) == Static(second)


def _options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def _kind(emitter: Emitter, value: Value) -> Any:
    """Return a key for a value's type. Values with equal keys can share a slot with no tag."""
    if is_number(value):
        return number_type(value)
    if isinstance(value, Array):
        order = tuple(emitter.axis_order(value.ndim, [value]))
        return Array, value.dtype, value.storage.dtype, value.base.component, value.writeable, order
    if isinstance(value, Encoded):
        parts = value.data if isinstance(value.data, tuple) else (value.data,)
        return value.form, *(_kind(emitter, part) for part in parts)
    if isinstance(value, RunTimeList):
        table = _sample_table(emitter, value)._replace(length=None)
        structure, arrays = flattened(table, lambda part: isinstance(part, Dynamic))
        return structure, tuple(_kind(emitter, array) for array in arrays)
    return (type(value), members(value)[0]) if is_pytree_node(value) else Static(value)


def _sample_table(emitter: Emitter, value: RunTimeList) -> Any:
    """Return a list's columns for planning only: the nodes that define them are dropped."""
    with emitter.region(emitter.facts):
        return value.rows(emitter).table


@dataclass
class _Fixed:
    """A value that is the same on every path, and so needs no storage."""

    value: Value

    def accepts(self, value: Value) -> bool:
        return _is_same(self.value, value)

    def store(self, value: Value) -> None:
        pass

    def load(self) -> Value:
        return self.value


@dataclass
class _Number:
    """A number of one type, in a scalar variable."""

    emitter: Emitter
    variable: Memlet
    weak: bool

    def accepts(self, value: Value) -> bool:
        return is_number(value) and number_type(value) == (self.variable.dtype, self.weak)

    def store(self, value: Value) -> None:
        self.emitter.emit(n.Tasklet(self.variable, expr_of(value)))

    def load(self) -> Value:
        return Scalar(self.emitter.let(self.variable, self.variable.container), self.weak)


class _Members:
    """A tuple, list, dict or object, with a slot for each member. Loading it makes a copy."""

    def __init__(self, planner: Planner, samples: Sequence[Value], name: str) -> None:
        self.emitter = planner.emitter
        self.kind, self.keys = type(samples[0]), members(samples[0])[0]
        columns = zip(*(members(sample)[1] for sample in samples), strict=True)
        self.slots = [
            planner.slot(column, key if isinstance(key, str) and key.isidentifier() else name)
            for key, column in zip(self.keys, columns, strict=True)
        ]

    def accepts(self, value: Value) -> bool:
        if type(value) is not self.kind or members(value)[0] != self.keys:
            return False
        return all(
            slot.accepts(item) for slot, item in zip(self.slots, members(value)[1], strict=True)
        )

    def store(self, value: Value) -> None:
        self.emitter.exits.copies.note_joined(value)
        for slot, item in zip(self.slots, members(value)[1], strict=True):
            slot.store(item)

    def load(self) -> Value:
        return from_members(self.kind, self.keys, [slot.load() for slot in self.slots])


class _Data:
    """An encoded value, with a slot for its data."""

    def __init__(self, planner: Planner, samples: Sequence[Encoded], name: str) -> None:
        self.emitter, self.sample = planner.emitter, samples[0]
        self.slot = planner.slot([sample.data for sample in samples], name)

    def accepts(self, value: Value) -> bool:
        is_alike = _kind(self.emitter, value) == _kind(self.emitter, self.sample)
        return is_alike and self.slot.accepts(value.data)

    def store(self, value: Encoded) -> None:
        self.slot.store(value.data)

    def load(self) -> Value:
        return self.sample.but(data=self.slot.load())


class _OneOf:
    """A tag that selects among existing lists, dicts or objects, which keep their identity."""

    def __init__(self, planner: Planner, samples: Sequence[Value], name: str) -> None:
        self.emitter, self.objects = planner.emitter, {id(thing): thing for thing in samples}
        self.tag = self.emitter.variable(f"{name}_which", INT64)

    def accepts(self, value: Value) -> bool:
        return all(id(option) in self.objects for option in _options(value))

    def store(self, value: Value) -> None:
        places = [Index.of(list(self.objects).index(id(option))) for option in _options(value)]
        tag = _pick(value.tag, places) if isinstance(value, Choice) else places[0]
        self.emitter.emit(n.Tasklet(self.tag, tag))

    def load(self) -> Value:
        return Choice(self.emitter.index(self.tag, self.tag.container), (*self.objects.values(),))


class _List:
    """A list of run-time length, with a slot for the arrays that hold it."""

    def __init__(self, planner: Planner, samples: Sequence[RunTimeList], name: str) -> None:
        self.emitter, mark = planner.emitter, len(planner.emitter.names.log)
        self.kind = _kind(self.emitter, samples[0])
        tables = [_sample_table(self.emitter, sample) for sample in samples]
        inner = planner.inner.union(self.emitter.names.log[mark:])
        self.slot = planner.but(inner=inner, numbers_vary=False).slot(tables, name)

    def accepts(self, value: Value) -> bool:
        is_alike = _kind(self.emitter, value) == self.kind
        return is_alike and self.slot.accepts(_sample_table(self.emitter, value))

    def store(self, value: Value) -> None:
        self.emitter.heap.note_copy(value)
        self.slot.store(value.rows(self.emitter).table)

    def load(self) -> Value:
        length, tags, templates, is_tuple = self.slot.load()
        return Rows(maximum(as_index(self.emitter, length), 0), tags, templates, is_tuple=is_tuple)


class _Array:
    """A handle, and a scalar for each extent and stride that varies. No element is copied."""

    def __init__(self, planner: Planner, samples: Sequence[Array], name: str) -> None:
        self.emitter, self.name, first, inner = planner.emitter, name, samples[0], planner.inner
        self.kind, self.writeable = _kind(self.emitter, first), first.writeable
        self.order = self.emitter.axis_order(first.ndim, [first])
        self.handle = self.emitter.variable(name, first.storage.dtype, Storage.HANDLE)
        self.reading = {"dtype": first.dtype, "component": first.base.component}

        def plan(shapes: list[Shape], suffix: str) -> list[Index | Memlet]:
            planned: list[Index | Memlet] = []
            for axis, column in enumerate(zip(*shapes, strict=True)):
                if all(inner.isdisjoint(i.names) and self._agrees(column[0], i) for i in column):
                    planned.append(column[0])
                else:
                    planned.append(self.emitter.variable(f"{name}_{suffix}{axis}", INT64))
            return planned

        self.shape = plan([sample.shape for sample in samples], "n")
        packed = all(map(self._is_packed, samples))
        self.strides = None if packed else plan([sample.strides for sample in samples], "s")

    def _agrees(self, planned: Index | Memlet, actual: Index) -> bool:
        return isinstance(planned, Memlet) or self.emitter.same_extent(planned, actual)

    def _is_packed(self, array: Array) -> bool:
        triples = zip(
            array.shape, array.strides, dense_strides(array.shape, self.order), strict=True
        )
        return all(extent == 1 or stride == packed for extent, stride, packed in triples)

    def _pairs(self, array: Array) -> list[tuple[Index | Memlet, Index]]:
        """Pair each planned extent and stride with an array's own."""
        strides = zip(self.strides, array.strides, strict=True) if self.strides else ()
        return [*zip(self.shape, array.shape, strict=True), *strides]

    def accepts(self, value: Value) -> bool:
        if _kind(self.emitter, value) != self.kind or not (self.strides or self._is_packed(value)):
            return False
        return all(self._agrees(*pair) for pair in self._pairs(value))

    def store(self, value: Array) -> None:
        self.emitter.require_unambiguous(value)
        is_plain = value.dtype == self.handle.dtype
        stored = value.base.but(dtype=self.handle.dtype, component=None)
        self.emitter.emit(n.Bind(self.handle, value.memlet if is_plain else stored))
        for planned, actual in self._pairs(value):
            if isinstance(planned, Memlet):
                self.emitter.emit(n.Tasklet(planned, actual))

    def load(self) -> Value:
        emitter = self.emitter
        shape = tuple(map(emitter.extent, self.shape))
        strides = dense_strides(shape, self.order)
        if self.strides:
            strides = tuple(emitter.index(stride, "stride") for stride in self.strides)
            for place, axis in enumerate(reversed(self.order)):
                if isinstance(self.strides[axis], Memlet):
                    emitter.typical[str(strides[axis])] = 1000**place + 1
        container = Container(emitter.names.fresh(self.name), self.handle.dtype, shape, strides)
        emitter.emit(n.Attach(container, self.handle))
        array = Array.of(container, self.writeable)
        read = array.memlet.but(**self.reading)
        return array if read == array.memlet else emitter.view(array, read)


class _Choice:
    """A tagged union, with a slot for each type.

    Numbers share one variable if a dtype holds them all, so that most arithmetic needs no tag.
    """

    def __init__(self, planner: Planner, by_kind: dict[Any, list[Value]], name: str) -> None:
        self.emitter, self.kinds = planner.emitter, list(by_kind)
        self.tag = self.emitter.variable(f"{name}_type", INT64)
        samples = [sample for group in by_kind.values() for sample in group]
        if (common := _common_dtype(samples)) is not None:
            self.kinds.sort(key=str)  # so that a tag passes from slot to slot as it is
        self.shared = None if common is None else self.emitter.variable(name, common)
        self.slots = (
            [] if self.shared else [planner.slot(group, name) for group in by_kind.values()]
        )

    def accepts(self, value: Value) -> bool:
        # A choice that was loaded from a variable of the shared dtype is known to fit it.
        common = value.common if isinstance(value, Choice) else None
        is_reloaded = common and self.shared and common.dtype == self.shared.dtype
        for option in _options(value):
            if (kind := _kind(self.emitter, option)) not in self.kinds:
                return False
            if self.shared:
                fits = is_reloaded or _holds(self.shared.dtype, option)
            else:
                fits = self.slots[self.kinds.index(kind)].accepts(option)
            if not fits:
                return False
        return True

    def store(self, value: Value) -> None:
        places = [self.kinds.index(_kind(self.emitter, option)) for option in _options(value)]
        tag: Expr = Index.of(places[0])
        if isinstance(value, Choice):
            tag = value.tag
            if places != list(range(len(places))):
                tag = _pick(value.tag, [Index.of(place) for place in places])
        self.emitter.emit(n.Tasklet(self.tag, tag))
        if not self.shared:
            for k, (place, option) in enumerate(zip(places, _options(value), strict=True)):
                if places.count(place) == 1:
                    self.slots[place].store(option)
                    continue
                with self.emitter.region(self.emitter.facts) as nodes:
                    self.slots[place].store(option)
                self.emitter.emit(n.Branch(equal(value.tag, k), tuple(nodes)))
        elif isinstance(value, Choice):
            exprs = [cast(expr_of(option), self.shared.dtype) for option in value.options]
            held = value.common or _pick(value.tag, exprs)
            self.emitter.emit(n.Tasklet(self.shared, cast(held, self.shared.dtype)))
        else:
            self.emitter.emit(n.Tasklet(self.shared, cast(self._exact(value), self.shared.dtype)))

    def _exact(self, value: Value) -> Expr:
        """Return a number's expression, with a check if a float must hold an integer exactly."""
        expr = expr_of(value)
        if isinstance(expr, Index) and self.shared and self.shared.dtype != INT64:
            exact = all_of(at_most(-(2**53), expr), at_most(expr, 2**53))
            message = "an integer past 2**53 in a variable that also holds floats"
            self.emitter.check(exact, OverflowError, message)
        return expr

    def load(self) -> Value:
        tag = self.emitter.index(self.tag, self.tag.container)
        if not self.shared:
            return Choice(tag, tuple(slot.load() for slot in self.slots))
        common = self.emitter.let(self.shared, self.shared.container)
        options = (
            Scalar(self.emitter.let(cast(common, dtype)), weak) for dtype, weak in self.kinds
        )
        return Choice(tag, tuple(options), common)


def _pick(tag: Index, exprs: Sequence[Expr]) -> Expr:
    """Return `exprs[tag]` as a chain of selects."""
    picked = exprs[-1]
    for place in reversed(range(len(exprs) - 1)):
        picked = apply("select", equal(tag, ZERO + place), exprs[place], picked)
    return picked


def _common_dtype(samples: Sequence[Value]) -> DType | None:
    """Return a dtype that holds all the samples exactly, or None."""
    if not all(map(is_number, samples)):
        return None
    candidates = [*(dtype_of(sample) for sample in samples if not is_weak(sample)), INT64, FLOAT64]
    return next((dtype for dtype in candidates if all(_holds(dtype, s) for s in samples)), None)


def _holds(dtype: DType, value: Value) -> bool:
    """Whether a dtype holds a number exactly. An int64 in a float64 is checked at run time."""
    if type(value) in (int, float) and dtype.kind == "f":
        if type(value) is float and (dtype == FLOAT64 or not np.isfinite(value)):
            return True
        with np.errstate(over="ignore"):
            return abs(value) < 2**53 and float(dtype.type(value)) == value
    return np.can_cast(dtype_of(value), dtype) and (dtype_of(value), dtype) != (np.uint64, FLOAT64)
