"""A rank's blocks of the split arrays, and the builders of its communication nodes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from dataflow.ir import collectives
from dataflow.ir import nodes as n
from dataflow.ir.collectives import AllReduce, Exchange, Footprint, Halo, Receive, Split
from dataflow.ir.expr import apply
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet, dense_strides
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.distribution.splits import Splits, order_of

_EXTREMES = {"min": ("minimum", minimum), "max": ("maximum", maximum)}


class Span(NamedTuple):
    """A range of rows."""

    start: Index
    size: Index

    @property
    def stop(self) -> Index:
        return self.start + self.size


def with_extent(array: Container, axis: int, extent: Index) -> Container:
    """Give a packed array another extent along one axis, in the same order of axes."""
    shape = (*array.shape[:axis], extent, *array.shape[axis + 1 :])
    return array.but(shape=shape, strides=dense_strides(shape, order_of(array)))


def at_row(memlet: Memlet, axis: int, row: Index) -> Memlet:
    """Replace a memlet's index along one axis."""
    return memlet.but(index=(*memlet.index[:axis], row, *memlet.index[axis + 1 :]))


class Blocks:
    """Tracks the rows of each split array that a rank owns. Methods append new nodes to `out`."""

    def __init__(self, sdfg: SDFG, splits: Splits, direction: int) -> None:
        self.sdfg, self.splits, self.direction = sdfg, splits, direction
        self.names = sdfg.fresh_names()
        self.edges: dict[int, tuple[Index, Index]] = {}  # by leader
        self.head: list[n.Node] = []  # the definitions that hold for the whole graph
        self.callbacks: dict[str, collectives.Step] = {}
        self.spans: dict[str, Span] = {}  # by container
        self.everywhere = {name for p in sdfg.signature.parameters for name in p.symbols}
        self._given: dict[tuple[int, int, Index, Index], Span] = {}
        self._defined: dict[Index, Index] = {}
        self._tags: dict[object, int] = {}

    def define(self, out: list[n.Node], name: str, value: Index) -> Index:
        """Bind a minimum or a maximum to a symbol, so that it is not repeated at every use."""
        if not (call := value.call) or call.function not in _EXTREMES:
            return value
        if value in self._defined:
            return self._defined[value]
        (first, *others), (operator, join) = call.args, _EXTREMES[call.function]
        let = n.Let(self.names.fresh(name), apply(operator, first, join(*others)))
        if value.names <= self.everywhere:
            out, self._defined[value] = self.head, Index.of(let.name)
            self.everywhere.add(let.name)
        out.append(let)
        return Index.of(let.name)

    def extent(self, name: str) -> Index:
        """The global extent of an array's split axis."""
        return self.sdfg.containers[name].shape[self.splits[name].axis]

    def is_small(self, array: Container) -> bool:
        """Whether an array has fewer axes than a split argument, like a vector beside a matrix."""
        split = (x for x in self.sdfg.arguments if x.name in self.splits)
        return len(array.shape) < max(len(x.shape) for x in split)

    def is_large(self, array: Container) -> bool:
        """Whether an array has as many axes as a split argument, and one of the split extents."""
        extents = {self.extent(x.name) for x in self.sdfg.arguments if x.name in self.splits}
        return not self.is_small(array) and not extents.isdisjoint(array.shape)

    def adopt(self, name: str, size: Index) -> None:
        """Record the span of an argument's block."""
        leader = self.splits[name].leader
        start = self.define(self.head, "start", maximum(self.edges[leader][0], 0))
        key = leader, 1, ZERO, self.extent(name)
        self.spans[name] = self._given.setdefault(key, Span(start, size))

    def span(self, out: list[n.Node], split: Split, extent: Index, shift: Index = ZERO) -> Span:
        """Compute the rows that this rank owns of an array with some global extent."""
        if given := self._given.get((split.leader, split.scale, shift + split.shift, extent)):
            return given
        start, stop = (
            self.define(out, name, maximum(minimum(split.row_from(edge - shift), extent), 0))
            for name, edge in zip(("start", "stop"), self.edges[split.leader], strict=True)
        )
        return Span(start, self.define(out, "rows", maximum(stop - start, 0)))

    def container(self, name: str) -> Container:
        """Give an array's local container, which holds just this rank's block."""
        array = self.sdfg.containers[name]
        if name not in self.spans:
            return array
        return with_extent(array, self.splits[name].axis, self.spans[name].size)

    def own(self, memlet: Memlet) -> Memlet:
        """Translate an access to a row that this rank owns into local coordinates."""
        axis = self.splits[memlet.container].axis
        return at_row(memlet, axis, memlet.index[axis] - self.spans[memlet.container].start)

    def call(self, step: collectives.Step, like: n.Node, **operands: Iterable[object]) -> n.Node:
        """Build the HostCall for a collective, with the source line of `like`."""
        name = self.names.fresh(f"mpi_{type(step).__name__.lower()}")
        self.callbacks[name] = step
        given = {field: tuple(values) for field, values in operands.items()}
        return n.HostCall(name, routine=step.routine, source=like.source).but(**given)

    def exchange_of(self, node: n.Node) -> Exchange | None:
        """Give the halo exchange that a node starts along this direction, if any."""
        step = self.callbacks.get(node.function) if isinstance(node, n.HostCall) else None
        return step if isinstance(step, Exchange) else None

    def exchange(
        self,
        out: list[n.Node],
        like: n.Node,
        name: str,
        reader: int,
        wraps: bool,
        footprint: Footprint,
    ) -> Halo:
        """Emit the start of a halo exchange. Equal requests get the same tag."""
        tag = self._tags.setdefault((name, reader, wraps, footprint), len(self._tags))
        halo = Halo(tag, self.splits[name], reader, wraps)
        step, block = Exchange(self.direction, (halo,)), self.container(name).whole
        out.append(self.call(step, like, arrays=[block], scalars=footprint))
        return halo

    def receive(
        self, out: list[n.Node], like: n.Node, name: str, halo: Halo, height: Index, *firsts: Index
    ) -> Container:
        """Emit the wait for a halo, into a window with `height` rows from each of `firsts` on."""
        block = self.container(name)
        window = with_extent(block, halo.split.axis, len(firsts) * height)
        window = window.but(name=self.names.fresh(f"{stem(name)}_window"))
        step, numbers = Receive(self.direction, halo), (self.extent(name), *firsts)
        wait = self.call(step, like, arrays=[block.whole], scalars=numbers, written=[window.whole])
        out += [n.Allocate(window, source=like.source), wait]
        return window

    def broadcast(
        self, out: list[n.Node], like: n.Node, name: str, first: Index, height: Index
    ) -> Container:
        """Emit a broadcast of some rows to all ranks, and give the window that receives them."""
        split = self.splits[name]
        ends = split.position(first), split.position(first + height - 1) + 1
        footprint = Footprint(self.extent(name), *ends, ZERO, ZERO)
        halo = self.exchange(out, like, name, collectives.EVERYONE, False, footprint)
        return self.receive(out, like, name, halo, height, first)

    def all_reduce(self, like: n.Node, operators: list[str], arrays: Iterable[Memlet]) -> n.Node:
        return self.call(AllReduce(self.direction, tuple(operators)), like, written=arrays)
