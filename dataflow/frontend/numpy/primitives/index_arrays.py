"""Advanced indexing with index arrays and masks: gather, scatter and `ufunc.at`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import convert, decayed
from dataflow.frontend.core.values import (
    Array,
    DType,
    Raises,
    Value,
    expr_of,
    is_number,
    is_weak,
    number,
    statically,
)
from dataflow.frontend.numpy.primitives import indexing
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    broadcast_shapes,
    copied,
    stretch,
    tabulate,
)
from dataflow.frontend.numpy.primitives.masks import compacted
from dataflow.frontend.passes.predication import Compaction
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over
from dataflow.ir.expr import BOOL, Symbol, any_of, apply, cast, equal, less
from dataflow.ir.index import INT64, ONE, ZERO, Index, product
from dataflow.ir.memory import Combiner, Memlet, Shape
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.term import Expr

Finder = Callable[[Shape], Shape]  # from an index into the index arrays to some coordinates


class Selection:
    """The elements that an advanced subscript selects, arranged as `shape`.

    The index arrays broadcast to the `axes` of that shape, and the slices give the others.
    """

    def __init__(
        self, emitter: Emitter, array: Array, key: Value, to_write: bool, assigned: Value = None
    ) -> None:
        self.emitter, self.to_write = emitter, to_write
        entries = [_as_entry(emitter, entry) for entry in indexing.entries_of(key)]
        basic, indexers = _split(entries, array.ndim)
        self.view = indexing.selected(emitter, array, tuple(basic))[0].through(array.base)
        self.taken = [axis + k for axis, x in indexers.items() for k in range(_span(x))]
        row = tuple(size for k, size in enumerate(self.view.shape) if k not in self.taken)
        masks = {k: self._hits(x, k, row) for k, x in indexers.items() if x.dtype == BOOL}
        shapes = [masks[k].hits.shape if k in masks else x.shape for k, x in indexers.items()]
        self.space = broadcast_shapes(emitter, shapes, IndexError)
        self.integers = [x for k, x in indexers.items() if k not in masks]
        self.is_distinct = not self.space or any(m.hits.shape == self.space for m in masks.values())

        # Index arrays that stand together give axes in their place, and others at the front.
        places = [k for k, e in enumerate(entries) if isinstance(e, Array) or is_number(e)]
        first = self.taken[0] if self.taken and places[-1] - places[0] < len(places) else 0
        self.shape = (*row[:first], *self.space, *row[first:])
        self.axes = range(first, first + len(self.space))
        if self.integers and isinstance(assigned, Array):  # NumPy checks its shape before indices
            stretch(emitter, assigned.memlet, self.shape)
        self.finders = [
            self._by_mask(masks[k]) if k in masks else self._by_integers(x, k)
            for k, x in indexers.items()
        ]

    def at(self, index: Shape) -> Memlet:
        """Return the memlet of one selected element, and emit the loads of its coordinates."""
        own = index[self.axes.start : self.axes.stop]
        found = iter([coordinate for find in self.finders for coordinate in find(own)])
        rest = iter(index[: self.axes.start] + index[self.axes.stop :])
        rank = len(self.view.shape)
        return self.view.at([next(found if k in self.taken else rest) for k in range(rank)])

    def layout(self, array: Array) -> list[int]:
        """Return NumPy's memory order for the result, with the index arrays' axes the slowest."""
        rank, view = len(self.view.shape), Array(self.view, self.view, array.storage)
        sliced = [k for k in range(rank) if k not in self.taken]
        places = [k for k in range(len(self.shape)) if k not in self.axes]
        # It follows the layout of the index arrays only if each of them picks single elements.
        followed = self.integers if all(self.view.shape[k] == 1 for k in sliced) else []
        outer = [self.axes[k] for k in self.emitter.axis_order(len(self.axes), followed)]
        inner = [k for k in self.emitter.axis_order(rank, [view]) if k in sliced]
        return outer + [places[sliced.index(k)] for k in inner]

    def _hits(self, mask: Array, axis: int, row: Shape) -> Compaction:
        """Check a mask's shape against the axes that it indexes, and return its compaction."""
        message = "boolean index did not match indexed array"
        for size, extent in zip(mask.shape, self.view.shape[axis:], strict=False):
            if not self.emitter.same_extent(size, extent):
                self.emitter.decide(equal(size, extent))
                fits = any_of(equal(size, extent), equal(size, 0))
                self.emitter.check(fits, IndexError, message, mask=size, size=extent)
        compaction = compacted(self.emitter, mask)
        compaction.rows.append(row)
        return compaction

    def _by_mask(self, compaction: Compaction) -> Finder:
        hits = stretch(self.emitter, compaction.hits, self.space)
        return lambda index: compaction.place(self.emitter, hits.at(index).index[0])

    def _by_integers(self, indices: Array, axis: int) -> Finder:
        """Return the Finder of an index array, with its bounds checks."""
        emitter, extent = self.emitter, self.view.shape[axis]

        def checked(index: Shape) -> Index:
            given = emitter.index(cast(indices.memlet.at(index), INT64), "index")
            return indexing.position(emitter, given, extent, axis)

        if indices.shape == self.shape == self.space and not self.to_write:
            return lambda index: (checked(index),)
        # NumPy reads and checks all the indices first, unless they broadcast to nothing.
        is_used = less(0, product(self.space))
        shape = indices.shape
        if shape != self.space and not emitter.decide(is_used):
            shape = (emitter.extent(apply("select", is_used, shape[0], ZERO)), *shape[1:])
        places = tabulate(emitter, shape, INT64, checked).memlet.but(shape=indices.shape)
        places = stretch(emitter, places, self.space)
        return lambda index: (emitter.index(places.at(index), "index"),)


def _as_entry(emitter: Emitter, entry: Value) -> Value:
    if not indexing.is_advanced(entry):
        return entry if not isinstance(entry, Array) else indexing.get_item(emitter, entry, ())
    array = as_array(emitter, entry)
    if array.size == 0 and not isinstance(entry, Array):
        return as_array(emitter, entry, INT64)
    if array.dtype.kind not in "biu":
        raise Raises(IndexError, indexing.INVALID)
    return array


def _span(entry: Value) -> int:
    """Return how many axes an entry of a subscript consumes."""
    if isinstance(entry, Array) and entry.dtype == BOOL:
        return entry.ndim
    return entry is not None and entry is not Ellipsis


def _split(entries: list[Value], rank: int) -> tuple[list[Value], dict[int, Array]]:
    """Split a subscript into a basic one, and its index arrays keyed by their first axis.

    The basic subscript keeps the axes of the index arrays whole.
    """
    basic: list[Value] = []
    indexers = {}
    for entry in indexing.expanded(entries, rank - sum(map(_span, entries))):
        if not isinstance(entry, Array):
            basic.append(entry)
            continue
        axis = sum(not is_number(earlier) for earlier in basic)
        basic += [slice(None)] * _span(entry) or [None]
        if not entry.ndim:  # a lone boolean is a mask on a new axis
            entry = Array(entry.memlet.reshaped((ONE,)), entry.base.reshaped((ONE,)), entry.storage)
        indexers[axis] = entry
    return basic, indexers


@primitive(np.ndarray.__getitem__)
def gather(emitter: Emitter, array: Array, key: Value) -> Array:
    selection = Selection(emitter, array, key, to_write=False)
    return tabulate(emitter, selection.shape, array.dtype, selection.at, selection.layout(array))


@intrinsic
def row_major_gather(emitter: Emitter, array: Array, key: Value) -> Value:
    """Emit `array[key]` in the row-major layout that np.take gives."""
    selection = Selection(emitter, array, key, to_write=False)
    return decayed(emitter, tabulate(emitter, selection.shape, array.dtype, selection.at))


@primitive(np.ndarray.__setitem__)
def scatter(emitter: Emitter, array: Array, key: Value, value: Value) -> None:
    emitter.for_writing(array)
    selection = Selection(emitter, array, key, to_write=True, assigned=value)
    if not is_number(value):
        value = as_array(emitter, value, array.dtype)
        others = indexing.entries_of(key)[1:]
        if value.ndim > 1 and not others and selection.is_distinct and len(selection.shape) == 1:
            raise Raises(
                TypeError, "a boolean index assignment requires a 0 or 1-dimensional input"
            )
    last = Combiner("last", Symbol("new", array.dtype))
    _combine(selection, last, _values(selection, value, array.dtype))


def _values(selection: Selection, value: Value, dtype: DType) -> Callable[[Shape], Expr]:
    """Return the value to write at each index. An array is copied, as it may overlap the target."""
    emitter = selection.emitter
    if is_number(value):
        expr = convert(emitter, value, dtype, checked=is_weak(value))
        return lambda index: expr
    return stretch(emitter, copied(emitter, value, dtype).memlet, selection.shape).at


def _combine(selection: Selection, combiner: Combiner, value: Callable[[Shape], Expr]) -> None:
    """Emit a scatter, with write-conflict resolution unless the targets are known to differ."""
    emitter = selection.emitter

    def update(index: Shape) -> None:
        place = selection.at(index)
        if selection.is_distinct:
            emitter.emit(n.Tasklet(place, combiner(place, value(index))))
        else:
            emitter.emit(n.Accumulate(place, value(index), combiner))

    repeating = () if selection.is_distinct else selection.axes
    emitter.map(selection.shape, update, reducing=repeating, into=[selection.view.container])


def at(ufunc: np.ufunc, emitter: Emitter, a: Value, indices: Value, b: Value = None, /) -> None:
    if not isinstance(a, Array):
        raise Raises(TypeError, "first operand must be array")
    operands = [] if b is None else [as_array(emitter, b)]
    statically(ufunc.at, np.ones(1, a.dtype), [0], *(np.ones(1, x.dtype) for x in operands))
    emitter.for_writing(a)
    selection = Selection(emitter, a, indices, to_write=True)
    if any(x.ndim > len(selection.shape) for x in operands):
        raise Raises(ValueError, "array is not broadcastable to correct shape")
    operator = "add" if ufunc is np.subtract else ufunc.__name__
    if operator in IDENTITIES and _is_reorderable(operator, a.dtype, operands[0].dtype):
        given = _values(selection, operands[0], a.dtype)
        value = (lambda i: apply("negative", given(i))) if ufunc is np.subtract else given
        _combine(selection, Combiner.of(operator, a.dtype), value)
        return
    values = [_values(selection, x, x.dtype) for x in operands]
    axes, index = axes_over(selection.shape, emitter.names)
    with emitter.region(emitter.facts.within(axes), loop=True) as body:
        place = selection.at(index)
        args = [number(emitter.let(x), weak=False) for x in (place, *(v(index) for v in values))]
        emitter.emit(n.Tasklet(place, cast(expr_of(emitter.call(ufunc, args, {})), a.dtype)))
    for axis in reversed(axes):
        body = [n.Loop((axis,), tuple(body), source=emitter.source)]
    emitter.nodes += body


def _is_reorderable(operator: str, target: DType, operand: DType) -> bool:
    """Whether the operands may be cast to the target's dtype first, and combined in any order."""
    if target == BOOL or operator.startswith("logical"):
        return target == operand == BOOL and operator.startswith("logical")
    common = np.promote_types(target, operand)
    if operator in ("add", "multiply"):  # a wider dtype changes the rounding, and wraps alike
        return common.kind == target.kind or {common.kind, target.kind} == {"i", "u"}
    return common == target


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nout == 1 and not _ufunc.signature:
        if _ufunc is not np.isnat:  # it takes only dates
            primitive(_ufunc.at)(partial(at, _ufunc))
