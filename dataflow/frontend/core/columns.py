"""Read-only snapshots of lists of run-time length, stored as a struct of arrays."""

from __future__ import annotations

from typing import Any

from dataflow.calling.arguments import SHORT_AXIS
from dataflow.calling.long_lists import LongList, Numbers
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.heap import Site
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Raises,
    RunTimeList,
    Scalar,
    Value,
    is_number,
    names_in,
    number,
    number_type,
    subarray,
)
from dataflow.frontend.registry import decodes
from dataflow.ir.expr import at_most
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, positions
from dataflow.ir.pytree import Column, Table, filled, unflatten
from dataflow.support.frozen import Frozen


class Rows(RunTimeList, Frozen, eq=False):
    """A snapshot of a list: its length, and a column for each number and array in its items.

    `site` is where the list was created, if a later pass may still turn it into a GrowingList.
    """

    length: Index
    tags: Array | None
    templates: tuple[Value, ...]
    site: Site | None = None
    is_tuple: bool = False

    @property
    def names(self) -> frozenset[str]:
        return names_in(self.table)

    @property
    def table(self) -> Table:
        return Table(number(self.length), self.tags, self.templates, self.is_tuple)

    def rows(self, emitter: Emitter) -> Rows:
        return self

    @property
    def column(self) -> Column | None:
        """Return the one array whose first axis holds all the items, if there is one."""
        match self.templates:
            case (Column(start=None) as column,):
                return column
        return None

    def takes(self, item: Value) -> bool:
        """Whether an item can be stored in place."""
        if not (self.column and self.column.data.ndim == 1 and is_number(item)):
            return False
        return number_type(item) == (self.column.data.dtype, self.column.is_python)

    def stacked(self, emitter: Emitter) -> Array:
        """Return a view of all the items as one array. The list must have a single column."""
        assert self.column
        data = self.column.data
        shape = (self.length, *data.shape[1:])
        return emitter.view(data, data.memlet.at(positions(len(shape)), shape))

    def item(self, emitter: Emitter, k: Index) -> Value:
        """Emit the loads of item `k`, which is a Choice if the items differ in type."""
        if not self.templates:
            raise Raises(IndexError, "list index out of range")
        options = tuple(filled(t, lambda c: _entry(emitter, c, k)) for t in self.templates)
        if self.tags is None:
            return options[0]
        return Choice(emitter.index(self.tags.memlet.at([k]), "type"), options)


@decodes(LongList)
def rows_of_argument(emitter: Emitter, given: LongList) -> Rows:
    """Build the Rows of a long list argument from the parameters that hold its columns."""

    def common_extent(value: Value) -> Index:
        extent = as_index(emitter, value)
        if emitter.decide(at_most(extent, SHORT_AXIS)):
            return Index.of(emitter.static(extent, "A short extent"))
        emitter.facts = emitter.facts.assuming(at_most(SHORT_AXIS, extent))
        return extent

    columns = []
    for column in given.columns:
        if isinstance(column, Numbers):
            columns.append(Column(column.values, column.is_python))
            length = column.values.shape[0]
        else:
            shape = tuple(x if isinstance(x, Array) else common_extent(x) for x in column.shape)
            columns.append(Column(column.span, start=column.starts, shape=shape))
            length = column.starts.shape[0]
    emitter.facts = emitter.facts.assuming(at_most(2, length))
    (template,) = unflatten(given.item, columns, records=True)
    return Rows(length, None, (template,), is_tuple=given.is_tuple)


def _entry(emitter: Emitter, column: Column, k: Index) -> Value:
    """Emit the load of one leaf of item `k`: a number, an array or a nested list."""
    data: Any = column.data
    if column.start is not None:
        start = emitter.extent(column.start.memlet.at([k]))
        shape = tuple(
            emitter.extent(x.memlet.at([k]) if isinstance(x, Array) else x) for x in column.shape
        )
        offset = Container.dense("", data.dtype, shape).offset(positions(len(shape)))
        memlet = data.memlet.at([start + offset], shape)
    elif data.ndim > 1:
        memlet = subarray(data.memlet, [k])
    else:
        return Scalar(emitter.let(data.memlet.at([k])), column.is_python)
    array = emitter.view(data, memlet)
    if not column.lists:
        return array
    return Rows(array.shape[0], None, (Column(array, column.is_python, column.lists - 1),))
