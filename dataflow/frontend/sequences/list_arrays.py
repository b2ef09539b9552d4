"""Conversions between lists of run-time length and arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.control import choose, each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import (
    Array,
    Choice,
    ConvertedList,
    DType,
    IndexedIterable,
    NeedsStatic,
    RunTimeList,
    Value,
    dynamic_parts,
    expr_of,
    is_number,
    subarray,
)
from dataflow.frontend.numpy.primitives.elementwise import as_array, assign, copied
from dataflow.frontend.registry import implements, intrinsic
from dataflow.frontend.sequences import methods
from dataflow.frontend.sequences.lists import as_growing, form_of
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, FLOAT64, TRUE, equal, less
from dataflow.ir.index import INT64, ZERO, Index
from dataflow.ir.memory import positions
from dataflow.ir.pytree import Column, is_pytree_node, members, unflatten


def tabulated(
    emitter: Emitter, over: IndexedIterable, element: Callable[[Value], Value]
) -> Rows | None:
    """Emit `[element(x) for x in over]` into preallocated arrays.

    Returns None, and emits nothing, unless the items are newly made and all of one type and shape.
    """
    restore, mark, start = emitter.checkpoint(), len(emitter.names.log), emitter.heap.mark()
    axis = n.Axis.over(emitter.names.fresh("k"), over.length)
    with emitter.region(emitter.facts.within([axis]), loop=True) as nodes:
        try:
            succeeded, item = emitter.attempt(lambda: element(over.item(axis.index)))
        except NeedsStatic:
            succeeded, item = False, None
        succeeded = succeeded and all(map(_is_stackable, dynamic_parts(item)))
        form, leaves = form_of(emitter, item if succeeded else None)
    inner = frozenset(emitter.names.log[mark:])
    fresh = {node.defines for node in nodes if isinstance(node, n.Allocate)}
    arrays = [leaf for leaf in leaves if isinstance(leaf, Array)]
    if (
        not succeeded
        or emitter.heap.outcome(None, start).changes
        or len(fresh.intersection(a.storage.name for a in arrays) - emitter.maybe_views)
        < len(arrays)
        or any(extent.names & inner for array in arrays for extent in array.shape)
    ):
        restore()
        return None
    emitter.exits.copies.note_item(item, loop=start)
    columns = []
    for kind, leaf in zip(form.leaves, leaves, strict=True):
        shape = () if is_number(leaf) else leaf.shape
        order = [k + 1 for k in emitter.axis_order(len(shape), [leaf])]
        data = emitter.allocate(kind.dtype, (over.length, *shape), [0, *order])
        row = subarray(data.memlet, [axis.index])
        store = n.Tasklet(row, expr_of(leaf)) if is_number(leaf) else n.Transfer(row, leaf.memlet)
        nodes.append(store.but(source=emitter.source))
        columns.append(Column(data, kind.is_python, kind.lists))
    emitter.emit(n.Loop((axis,), tuple(nodes)))
    template = unflatten(form.structure, columns, records=True)
    return Rows(over.length, None, (template,), tuple(emitter.path))


@implements(np.ndarray.tolist)
def tolist(a: Any) -> Any:
    if not a.ndim:
        return a.item()
    items: list[Any] = []
    if not _filled_at_once(items, a):
        for row in a:
            items.append(tolist(row))
    return items


@intrinsic
def _filled_at_once(emitter: Emitter, items: Value, a: Array) -> bool:
    """Copy a vector of run-time length into an empty list, if that holds one kind of number."""
    if a.ndim != 1 or a.shape[0].constant is not None or a.dtype == np.uint64:  # which may overflow
        return False
    growing = as_growing(emitter, items)
    growing.put(ZERO, a.dtype.type(0).item(), is_new=True)  # which makes the form known
    if len(growing.forms) != 1 or emitter.strategy.is_outdated:
        return False
    ((column,),) = growing.columns.values()
    room = column.data.reserve(a.shape[0], factor=1)
    used = room.memlet.at(positions(1), a.shape)
    assign(emitter, Array(used, used, room.storage), a)
    growing.resize(a.shape[0])
    return True


def _is_stackable(part: Value) -> bool:
    if isinstance(part, Rows):
        return part.column is not None and not part.is_tuple
    return is_number(part) or (isinstance(part, Array) and part.ndim > 0)


def to_array(emitter: Emitter, items: RunTimeList, dtype: DType | None = None) -> Value:
    """Emit `np.array(items, dtype)`. An empty list gives a 1-D float64 array, as in NumPy."""
    rows: Rows = items.rows(emitter)
    dtypes = [_dtype(template) for template in rows.templates]
    empty = FLOAT64 if dtype is None else dtype

    def present(place: int, found: tuple[DType, ...]) -> Value:
        """Branch on which item types the list holds at run time, since they decide the dtype."""
        if len({np.result_type(*found, *dtypes[place:]), *found[:1]} | set(dtypes[place:])) == 1:
            return _stacked(emitter, rows, np.result_type(*found, *dtypes[place:]))
        assert rows.tags
        tags = emitter.view(rows.tags, rows.tags.memlet.at(positions(1), (rows.length,)))
        holds = expr_of(emitter.call(methods.holds, [tags, place], {}))
        joined = (np.result_type(*found, dtypes[place]),)
        return choose(
            emitter, holds, lambda: present(place + 1, joined), lambda: present(place + 1, found)
        )

    def full() -> Value:
        return present(0, ()) if dtype is None else _stacked(emitter, rows, dtype)

    if _are_numbers(rows) and (dtype is not None or set(dtypes) == {FLOAT64}) and dtypes:
        return full()
    is_filled = emitter.resolved(less(0, rows.length)) if rows.templates else FALSE
    return choose(emitter, is_filled, full, lambda: emitter.allocate(empty, (ZERO,)))


def as_index_array(emitter: Emitter, items: RunTimeList) -> Value:
    dtypes = [_dtype(template) for template in items.rows(emitter).templates]
    return to_array(emitter, items, np.result_type(*dtypes or [INT64]))


def _are_numbers(rows: Rows) -> bool:
    return all(
        isinstance(x, Column) and x.start is None and x.data.ndim == 1 for x in rows.templates
    )


def _dtype(template: Value) -> DType:
    if isinstance(template, Column):
        return template.data.dtype
    if not is_pytree_node(template):
        return FLOAT64  # refused when the item is converted
    parts = members(template)[1]
    return np.result_type(*map(_dtype, parts)) if parts else FLOAT64


def _stacked(emitter: Emitter, rows: Rows, dtype: DType) -> Value:
    """Copy the items of a list into one array, and check that their shapes agree."""
    if rows.column and (rows.column.data.dtype == dtype or not rows.column.is_python):
        source = rows.stacked(emitter)
        if not rows.column.lists or all(emitter.decide(less(0, k)) for k in source.shape):
            return copied(emitter, source, dtype, range(source.ndim))

    def row(k: Index, use: Callable[[Array], Value]) -> Value:
        def converted(item: Value) -> Value:
            return each(
                emitter, arrays_for(emitter, item), lambda x: use(as_array(emitter, x, dtype))
            )

        return each(emitter, rows.item(emitter, k), converted)

    def fill(shape: tuple[Index, ...]) -> Array:
        result = emitter.allocate(dtype, (rows.length, *shape))
        ragged = "setting an array element with a sequence: the shape is inhomogeneous"

        def store(k: Index, array: Array) -> None:
            emitter.check(TRUE if array.ndim == len(shape) else FALSE, ValueError, ragged)
            for first, other in zip(shape, array.shape, strict=True):
                emitter.check(equal(first, other), ValueError, ragged)
            emitter.emit(n.Transfer(subarray(result.memlet, [k]), array.memlet.but(shape=shape)))

        axis = n.Axis.over(emitter.names.fresh("k"), rows.length)
        with emitter.region(emitter.facts.within([axis]), loop=True) as nodes:
            emitter.attempt(lambda: row(axis.index, lambda array: store(axis.index, array)))
        emitter.emit(n.Loop((axis,), tuple(nodes)))
        return result

    if _are_numbers(rows):
        return fill(())
    shape = row(ZERO, lambda array: emitter.call(np.shape, [array], {}))
    return each(emitter, shape, lambda s: fill(tuple(emitter.extent(expr_of(k)) for k in s)))


def arrays_for(emitter: Emitter, value: Value, dtype: DType | None = None) -> Value:
    """Convert each list of run-time length in an operand of NumPy to an array."""
    if isinstance(value, RunTimeList):
        return _as_converted(to_array(emitter, value, dtype))
    if isinstance(value, Choice) and has_lists(value):
        return each(emitter, value, lambda option: arrays_for(emitter, option, dtype))
    if type(value) in (tuple, list) and has_lists(value):
        return type(value)(arrays_for(emitter, item, dtype) for item in value)
    return value


def _as_converted(value: Value) -> Value:
    if isinstance(value, Choice):
        return replace(value, options=tuple(map(_as_converted, value.options)))
    return ConvertedList(value.memlet, value.base, value.storage, value.writeable)


def has_lists(value: Value) -> bool:
    return any(
        has_lists(part.options) if isinstance(part, Choice) else isinstance(part, RunTimeList)
        for part in dynamic_parts(value)
    )


@intrinsic
def _common_dtype(emitter: Emitter, items: RunTimeList) -> Value:
    dtypes = {_dtype(template) for template in items.rows(emitter).templates}
    if len(dtypes) > 1:
        cause = "Joining a list of run-time length whose arrays differ in dtype is not supported."
        raise NeedsStatic(cause, advice="Convert them to one dtype.")
    return dtypes.pop()


def _as_column(item: Any) -> Any:
    array = np.asarray(item)
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _stack(arrays: Any, axis: Any = 0) -> Any:
    if not arrays:
        raise ValueError("need at least one array to stack")
    stacked = np.array(arrays)
    return stacked if axis == 0 else np.moveaxis(stacked, 0, axis).copy()


def _concatenate(part_of: Any, arrays: Any, axis: Any = 0) -> Any:
    """Concatenate `part_of(item)` for each item of a list."""
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        return _concatenate(np.ravel, arrays)
    if part_of(arrays[0]).ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    others, total = np.moveaxis(part_of(arrays[0]), axis, 0).shape[1:], 0
    for item in arrays:
        part = np.moveaxis(part_of(item), axis, 0)
        if part.shape[1:] != others:
            raise ValueError("the dimensions except for the concatenation axis must match exactly")
        total += len(part)
    place = axis % (len(others) + 1)
    result = np.empty((*others[:place], total, *others[place:]), _common_dtype(arrays))
    start = 0
    for item in arrays:
        part = np.moveaxis(part_of(item), axis, 0)
        np.moveaxis(result, axis, 0)[start : start + len(part)] = part
        start += len(part)
    return result


def _hstack(arrays: Any, /) -> Any:
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    return _concatenate(np.atleast_1d, arrays, 1 if np.ndim(arrays[0]) > 1 else 0)


# These take a list as several arrays, where every other function takes it as one.
JOINING: dict[Any, Callable[..., Any]] = {
    np.stack: _stack,
    np.concatenate: partial(_concatenate, np.asarray),
    np.vstack: lambda arrays, /: _concatenate(np.atleast_2d, arrays),
    np.hstack: _hstack,
    np.column_stack: lambda arrays, /: _concatenate(_as_column, arrays, 1),
}
