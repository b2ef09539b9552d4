"""Helpers that build arrays in the IR: packed ones like another, and ones that grow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dataflow.analysis.cost import magnitude
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel
from dataflow.ir.expr import less
from dataflow.ir.index import INT64, Index, maximum
from dataflow.ir.memory import Container, Memlet, Shape, Storage, positions
from dataflow.ir.names import Names

_FIRST_CAPACITY = Index.of(2)


def axis_order(container: Container) -> list[int]:
    """List a container's axes from the slowest to the fastest."""
    return sorted(range(len(container.shape)), key=lambda k: -magnitude(container.strides[k]))


def packed_like(container: Container, name: str) -> Container:
    """Make a packed container with another's dtype, shape and order of axes."""
    return Container.dense(name, container.dtype, container.shape, axis_order(container))


def stack_of(container: Container, name: str, extents: Shape) -> Container:
    """Make a container with further leading axes, each slice of which is like another."""
    shape = (*extents, *(maximum(extent, 0) for extent in container.shape))
    order = [*range(len(extents)), *(len(extents) + k for k in axis_order(container))]
    return Container.dense(name, container.dtype, shape, order)


def slice_of(stack: Container, index: Sequence[Index], shape: Shape) -> Memlet:
    """Return the slice of a stack at some leading indices."""
    return stack.whole.at((*index, *positions(len(shape))), shape)


def for_each(
    shape: Shape,
    body: Callable[[Shape], n.Node],
    names: Names,
    source: Source | None,
    into: Memlet | None = None,
) -> n.Region:
    """Build a map over a shape, or a reduction `into` a variable."""
    axes, index = axes_over(shape, names)
    accumulators = [into.container] if into else []
    return parallel(axes, [body(index).but(source=source)], accumulators, source=source)


class Growable:
    """A dynamic array: a stack of slices like `row`, which doubles when it is too short."""

    def __init__(self, names: Names, row: Container) -> None:
        self.names, self.row = names, row
        self.handle = Container(names.fresh(row.name), row.dtype, storage=Storage.HANDLE)
        self.capacity = Container(names.fresh("capacity"), INT64)

    @staticmethod
    def flat(names: Names, like: str, dtype: np.dtype[Any]) -> Growable:
        return Growable(names, Container(like, dtype))

    def create(self) -> n.Region:
        first = self.with_rows(_FIRST_CAPACITY)
        return (
            n.Allocate(self.handle),
            n.Allocate(self.capacity),
            n.Allocate(first),
            *self._use(first),
        )

    def attach(self) -> tuple[Container, n.Region]:
        """Name the current allocation. That holds until the next `reserve`."""
        capacity = n.Let(self.names.fresh("capacity"), self.capacity.whole)
        current = self.with_rows(Index.of(capacity.name))
        return current, (capacity, n.Attach(current, self.handle.whole))

    def reserve(self, rows: Index) -> n.Region:
        """Build the nodes that make room for so many slices in all."""
        (old, attach), new = self.attach(), self.with_rows(2 * rows)
        kept = n.Copy(new.whole.at(positions(len(old.shape)), old.shape), old.whole)
        grow = attach[1], n.Allocate(new), kept, *self._use(new)
        return attach[0], n.Branch(less(old.shape[0], rows), grow)

    def with_rows(self, rows: Index) -> Container:
        return stack_of(self.row, self.names.fresh(self.row.name), (rows,))

    def _use(self, array: Container) -> n.Region:
        bind = n.Bind(self.handle.whole, array.whole)
        return bind, n.Tasklet(self.capacity.whole, array.shape[0])
