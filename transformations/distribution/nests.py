"""A rank's part of one nest: the interior while messages travel, then the ends of its block."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from dataflow.ir import nodes as n
from dataflow.ir.collectives import Footprint, Halo
from dataflow.ir.edit import clone, map_memlets, rewrite
from dataflow.ir.expr import apply, less
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Memlet
from dataflow.ir.term import Term
from dataflow.transformations.distribution.blocks import Blocks, at_row
from dataflow.transformations.distribution.partials import with_partial_results
from dataflow.transformations.distribution.reads import Rows
from dataflow.transformations.distribution.splits import Owner, steps_with

T = TypeVar("T", bound=Term)
Places = dict[tuple[str, Index], tuple[str, Index]]  # for a row of an array, where to read it
End = tuple[Index, Index]  # the first position at one end of a block, and the stop


class Portion(NamedTuple):
    """Which part of a nest to emit. The interior keeps at least `inset` from the rank's edges."""

    interior: bool = True
    ends: bool = True
    inset: Index | None = None


def broadcasts(blocks: Blocks, out: list[n.Node], like: n.Node, needed: Iterable[Rows]) -> Places:
    """Emit the broadcasts that some reads need, and give the place of each row."""
    places: Places = {}
    for rows in (x for x in needed if not x.is_halo):
        height = maximum(rows.high - rows.low + 1, 0)
        window = blocks.broadcast(out, like, rows.array, rows.low, height)
        places |= {(rows.array, row): (window.name, row - rows.low) for row in rows.reads}
    return places


def relocated(blocks: Blocks, term: T, places: Places) -> T:
    """Redirect each access to a split array to its entry in `places`, else to the block."""

    def moved(memlet: Memlet) -> Memlet:
        axis = blocks.splits[memlet.container].axis
        if place := places.get((memlet.container, memlet.index[axis])):
            return at_row(memlet, axis, place[1]).but(container=place[0])
        return blocks.own(memlet)

    return map_memlets(term, blocks.splits, moved)


@dataclass
class Nest:
    """Builds a rank's part of a map whose iterations are partitioned along `axis`.

    start the halo exchanges
    map over the interior          # reads only the local block
    wait for the halos
    for side in (lower, upper):
        map over that end          # reads a window of local and received rows
    all-reduce the partial results
    """

    blocks: Blocks
    node: n.Node
    axis: n.Axis
    owner: Owner

    def __post_init__(self) -> None:
        self.stride = self.axis.step * steps_with(self.owner.position, self.axis.name, ()) or 1
        self.first = self.owner.position.substitute({self.axis.name: self.axis.start})
        self.stop = self.owner.position.substitute({self.axis.name: self.axis.stop - 1}) + 1

    def emit(self, needed: list[Rows], portion: Portion) -> list[n.Node]:
        """Build the nodes, given the reads that may be of other ranks' rows."""
        before: list[n.Node] = []
        places = broadcasts(self.blocks, before, self.node, needed)
        left, right = self.blocks.edges[self.owner.leader]
        start = self.blocks.define(before, "first", maximum(self.first, left))
        stop = self.blocks.define(before, "stop", maximum(minimum(self.stop, right), start))
        own_axis = self._between(start, stop)
        node, after = with_partial_results(self.blocks, before, self.node, self.axis, own_axis)
        halos = [rows for rows in needed if rows.is_halo]
        if not halos and portion.inset is None:
            return [*before, *self._over(node, start, stop, places), *after]

        limits = [self._local_positions(rows) for rows in halos]
        limits += [] if portion.inset is None else [(left + portion.inset, right - portion.inset)]
        first = minimum(maximum(start, *(x for x, _ in limits)), stop)
        low = self.blocks.define(before, "first", first)
        last = maximum(minimum(stop, *(x for _, x in limits)), low)
        high = self.blocks.define(before, "stop", last)
        started = [(rows, self._exchange(before, rows)) for rows in halos if portion.ends]
        if portion.interior:
            own = {
                (rows.array, row): (rows.array, straight - self.blocks.spans[rows.array].start)
                for rows in halos
                for row, straight in rows.reads.items()
            }
            before += self._over(node, low, high, places | own)
        if portion.ends:
            before += self._ends(node, (start, low), (high, stop), started, places)
        return before + after

    def _between(self, start: Index, stop: Index) -> n.Axis:
        """The iterations between two positions."""
        counts = ((x - self.first + self.stride - 1) // self.stride for x in (start, stop))
        first, last = map(self.axis.value_at, counts)
        return self.axis.but(start=first, stop=last)

    def _over(self, node: n.Node, start: Index, stop: Index, places: Places) -> n.Region:
        """Copy the nest for the iterations between two positions, with its accesses redirected."""
        own = self._between(start, stop)

        def clipped(step: n.Node) -> list[n.Node] | None:
            if not isinstance(step, n.Map) or self.axis not in step.axes:
                return None
            return [step.but(axes=tuple(own if x == self.axis else x for x in step.axes))]

        return clone(rewrite([relocated(self.blocks, node, places)], clipped), self.blocks.names)

    def _local_positions(self, rows: Rows) -> tuple[Index, Index]:
        """The range of positions at which all these reads are of the local block."""
        split, span = self.blocks.splits[rows.array], self.blocks.spans[rows.array]
        left, right = self.blocks.edges[split.leader]
        if rows.wraps:
            left, right = split.position(span.start), split.position(span.stop - 1) + 1
        return left - rows.low, right - rows.high

    def _exchange(self, out: list[n.Node], rows: Rows) -> Halo:
        """Emit the start of the halo exchange for some reads."""
        extent, reader = self.blocks.extent(rows.array), self.owner.leader
        footprint = Footprint(extent, self.first, self.stop, rows.low, rows.high)
        return self.blocks.exchange(out, self.node, rows.array, reader, rows.wraps, footprint)

    def _ends(
        self, node: n.Node, lower: End, upper: End, started: list[tuple[Rows, Halo]], places: Places
    ) -> list[n.Node]:
        """Build one loop over both ends of the block. Each reads its half of a window."""
        out: list[n.Node] = []
        side = n.Axis.over(self.blocks.names.fresh("side"), Index.of(2))
        bounds = [
            n.Let(self.blocks.names.fresh(name), apply("select", less(side.index, 1), a, b))
            for name, a, b in zip(("first", "stop"), lower, upper, strict=True)
        ]
        start, stop = (Index.of(let.name) for let in bounds)
        longest = maximum(lower[1] - lower[0], upper[1] - upper[0])
        places = dict(places)
        for rows, halo in started:
            split = halo.split
            height = (longest + rows.high - rows.low + split.scale - 1) // split.scale
            height = self.blocks.define(out, "rows", maximum(height, 0))
            firsts = (split.row_from(end[0] + rows.low) for end in (lower, upper))
            window = self.blocks.receive(out, self.node, rows.array, halo, height, *firsts)
            shift = side.index * height - split.row_from(start + rows.low)
            places |= {(rows.array, k): (window.name, v + shift) for k, v in rows.reads.items()}
        body = (*bounds, *self._over(node, start, stop, places))
        return [*out, n.Loop((side,), body, source=self.node.source)]
