"""Temporal blocking on a GPU: several steps of a stencil in one launch, in shared memory."""

from __future__ import annotations

from functools import partial
from operator import lt, sub

from dataflow.analysis.aliases import share_memory
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import THREADS, WARP
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, tiles_of
from dataflow.ir.expr import all_of, at_most, negate
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.memory import SHARED_BYTES
from dataflow.transformations.gpu.tiles import require_plain_kernel
from dataflow.transformations.loops.producers import sole_store

# A tile's width, with its halo, divides the block or is a multiple of it. So a thread keeps its
# column, and its addresses differ by constants.
_LENGTH, _WIDTH, _MOST_ROWS = 4 * THREADS, 2 * WARP, 40


@transformation
def tile_time_in_shared(sdfg: SDFG, loop: n.Loop, steps: int = 3) -> SDFG:
    """Take `steps` steps of a double-buffered stencil in each launch, in shared memory.

    This is overlapped time tiling: a block loads its tile with a halo for every step, so the arrays
    cross the bus once. `steps` is odd, so the result lands in the same buffer as before. The other
    buffer goes stale, which is safe because at least one plain step follows and overwrites it.
    """
    if steps < 3 or steps % 2 == 0:
        raise ValueError(f"steps must be an odd number from 3, not {steps!r}")
    stencil = _Stencil(sdfg, loop, steps)
    names = stencil.names
    if facts_at(sdfg, loop).holds(at_most(loop.axis.size, steps)):
        raise Refused(f"The loop has at most {steps} steps.", loop.source, "Choose a longer one.")
    launches = n.Axis.over(names.fresh(loop.axis.name), maximum(loop.axis.size - 1, 0) // steps)
    body = [stencil.kernel() if x is stencil.node else x for x in loop.body]
    body += [copy for _ in range(steps - 1) for copy in clone(stencil.scalar_code, names)]
    tiled = clone([loop.but(axes=(launches,), body=tuple(body))], names)
    rest = n.Axis.over(loop.axis.name, minimum(loop.axis.size - steps * launches.stop, steps))
    return sdfg.replace(loop, *tiled, loop.but(axes=(rest,)))


class _Stencil:
    """Checks that a loop applies one stencil and swaps its two buffers, and builds its kernel."""

    def __init__(self, sdfg: SDFG, loop: n.Loop, steps: int) -> None:
        self.loop, self.steps, self.names = loop, steps, sdfg.fresh_names()
        match loop.body:
            case (n.Attach() as a, n.Attach() as b, n.Map() as node, *tail):
                swap = {(a.handle, b.container.whole), (b.handle, a.container.whole)}
            case _:
                raise self.refusal("The body is not one map between two buffers.")
        self.node, self.scalar_code = node, [x for x in tail if not isinstance(x, n.Bind)]
        binds = [(x.handle, x.target) for x in tail if isinstance(x, n.Bind)]
        is_scalar = all(
            isinstance(x, n.Tasklet) and not any(m.index for m in (*x.inputs, x.output))
            for x in self.scalar_code
        )
        is_apart = not any(
            share_memory(sdfg, x.names, node.reads | node.writes) for x in self.scalar_code
        )
        if len(binds) != 2 or set(binds) != swap or not (is_scalar and is_apart):
            raise self.refusal("The loop does more than swap the buffers after the map.")
        if any(loop.axis.name in x.names for x in loop.body):
            raise self.refusal("The steps differ from one another.")
        require_plain_kernel(sdfg, node, 1)
        if not (store := sole_store(node.body)) or len(node.axes) > 2:
            raise self.refusal("The map does not compute one element, on one or two axes.")
        self.store = store
        self.old, self.new = (x.container for x in ((b, a) if a.defines in node.writes else (a, b)))
        others = node.reads - {self.old.name}
        if (
            self.old.but(name=self.new.name) != self.new
            or node.writes != {self.new.name}
            or share_memory(sdfg, node.reads, node.writes)
            or share_memory(sdfg, others, frozenset([self.old.name]))
        ):
            raise self.refusal("The map does not read just one buffer and write a like one.")
        self.shift = self.offsets(store.output)
        reads = [self.offsets(m) for m in n.memlets(node.body) if m.container == self.old.name]
        along = list(zip(self.shift, *reads, strict=True))
        self.low = [offsets[0] - min(offsets) for offsets in along]  # the halo of one step
        self.high = [max(offsets) - offsets[0] for offsets in along]
        rows = min(SHARED_BYTES // (2 * _WIDTH * self.old.dtype.itemsize), _MOST_ROWS)
        extents = (rows, _WIDTH) if len(node.axes) == 2 else (min(rows * _WIDTH, _LENGTH),)
        halos = [steps * (low + high) for low, high in zip(self.low, self.high, strict=True)]
        self.sides = list(map(sub, extents, halos))  # of a block's results
        if any(map(lt, self.sides, halos)):
            raise Refused("The halos would fill most of a tile.", loop.source, "Try fewer steps.")
        shape = tuple(map(Index.of, extents))
        self.tiles = [
            Container.dense(self.names.fresh(x.name), x.dtype, shape).but(storage=Storage.SHARED)
            for x in (self.old, self.new)
        ]

    def refusal(self, cause: str) -> Refused:
        return Refused(cause, self.loop.source, "Try double_buffer and fuse_maps first.")

    def offsets(self, memlet: Memlet) -> list[int]:
        """Give the constant distance of a buffer's element from the map's point, on each axis."""
        pairs = zip(memlet.index, self.node.axes, strict=False)
        found = [x for index, axis in pairs if (x := (index - axis.index).constant) is not None]
        is_plain = memlet == self.old[memlet.index].but(container=memlet.container)
        if not (is_plain and len(found) == len(memlet.index) == len(self.node.axes)):
            raise self.refusal("An access is not at a constant distance from the point.")
        return found

    def reach(self, steps: int) -> tuple[n.Axis, ...]:
        """Make axes over the points that so many steps need, counted from the tile's corner."""
        return tuple(
            n.Axis(self.names.fresh("near"), Index.of(-steps * low), Index.of(side + steps * high))
            for low, high, side in zip(self.low, self.high, self.sides, strict=True)
        )

    def kernel(self) -> n.Map:
        """Build the kernel. Each tile has its own buffer's margins, which no step writes."""
        node, old, new = self.node, self.old, self.new
        corners = [tiles_of(*pair, self.names) for pair in zip(node.axes, self.sides, strict=True)]
        origin = [
            corner.index + shift - self.steps * low
            for corner, shift, low in zip(corners, self.shift, self.low, strict=True)
        ]

        def in_tile(tile: Container, element: Memlet) -> Memlet:
            return tile[[i - first for i, first in zip(element.index, origin, strict=True)]]

        def over(steps: int, *body: n.Node) -> n.Region:
            *rows, needed = self.reach(steps)
            axes = *rows, self.reach(self.steps)[-1].but(name=needed.name)
            triples = zip(node.axes, corners, axes, strict=True)
            point = {axis.name: corner.index + own.index for axis, corner, own in triples}
            inside = clone((step.substitute(point) for step in body), self.names)
            if needed != axes[-1]:
                inside = (n.Branch(needed.condition, inside),)
            return (n.Map(axes, inside, n.Schedule.BLOCK, source=node.source),)

        def loading(tile: Container, array: Container) -> n.Node:
            """The index is clamped, since a guard would keep each load waiting for the last."""
            pairs = zip(self.store.output.index, array.shape, strict=True)
            nearest = [maximum(minimum(i, extent - 1), 0) for i, extent in pairs]
            return n.Tasklet(in_tile(tile, self.store.output), array[nearest])

        is_inside = all_of(*(axis.condition for axis in node.axes))
        is_margin = all_of(negate(is_inside), new.holds(self.store.output.index))
        body = [*map(n.Allocate, self.tiles), *over(self.steps, loading(self.tiles[0], old))]
        body += over(self.steps - 1, n.Branch(is_margin, (loading(self.tiles[1], new),)))
        source, result = self.tiles
        for left in reversed(range(self.steps)):
            *lets, store = (map_memlets(x, [old.name], partial(in_tile, source)) for x in node.body)
            if left:
                store = store.but(output=in_tile(result, self.store.output))
            body += over(left, n.Branch(is_inside, (*lets, store)))
            source, result = result, source
        return node.but(
            axes=tuple(corners), body=tuple(body), schedule=n.Schedule.GRID, threads=THREADS
        )
