"""Running totals, on a block's threads or on the whole grid."""

from __future__ import annotations

from functools import partial

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import may_reorder
from dataflow.analysis.dependences import carried_containers
from dataflow.analysis.kernels import THREADS, is_block_map, kernel_around
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import apply, less
from dataflow.ir.index import ONE, ZERO, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.reductions import BLOCKS, once
from dataflow.transformations.loops.parallelize import require_free_order
from dataflow.transformations.loops.updates import accumulating

RUN = 8  # consecutive iterations for one thread
_TILE, _DOUBLINGS = RUN * THREADS, THREADS.bit_length() - 1


@transformation
def parallel_scan(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Run a loop that keeps a running total, such as `cumsum`, on the grid or on a kernel's block.

    The totals of runs of iterations come first; then each run starts from those before it. Safe
    when one scalar is all that iterations share, and its updates may be reordered.
    """
    scan = _Scan(sdfg, loop)
    if any(map(is_block_map, sdfg.ancestors(loop))):
        raise Refused("The loop runs in one thread.", loop.source, "Try a loop outside block maps.")
    if kernel_around(sdfg, loop):
        return sdfg.replace(loop, scan.on_block(ZERO, loop.axis.size, scan.cell))
    return sdfg.replace(loop, *(step.but(source=loop.source) for step in scan.on_grid()))


class _Scan:
    def __init__(self, sdfg: SDFG, loop: n.Loop) -> None:
        require_free_order(sdfg, loop)
        self.sdfg, self.loop, self.names = sdfg, loop, sdfg.fresh_names()
        self.refusal = Refused(
            "The iterations share more than a running total that may be reordered.",
            loop.source,
            'Simplify first. For floats, math="strict" keeps the order.',
        )
        is_plain = all(
            isinstance(x, n.Let | n.Tasklet | n.Branch) and not n.combiner_of(x)
            for x in n.walk(loop.body)
        )
        shared = (
            carried_containers(sdfg, facts_at(sdfg, loop), loop.axis, loop.body) if is_plain else []
        )
        if len(shared) != 1 or sdfg.containers[shared[0]].shape:
            raise self.refusal
        self.cell = sdfg.containers[shared[0]]
        self.combiners: set[Combiner] = set()
        self.totalling = self.just_updates(accumulating(sdfg, loop.body, self.cell.name), set())
        touched = n.memlets(loop.body)
        if (
            len(self.combiners) != 1
            or not may_reorder(*self.combiners)
            or memory_of(sdfg, frozenset(shared)) != {*shared}
            or any(m.container in shared and m != self.cell.whole for m in touched)
        ):
            raise self.refusal
        (self.combiner,) = self.combiners

    def just_updates(self, region: n.Region, needed: set[str]) -> n.Region:
        """The updates and the symbols that they need. They must not read what others store."""
        kept: list[n.Node] = []
        for node in reversed(region):
            is_update = self.cell.name in node.writes
            if is_update and isinstance(node, n.Branch):
                node = node.map_regions(partial(self.just_updates, needed=needed))
            elif is_update and isinstance(node, n.Accumulate):
                self.combiners.add(node.combiner)
            elif is_update or memory_of(self.sdfg, node.writes) & needed:
                raise self.refusal
            elif node.defines not in needed:
                continue
            if any(memlet.container == self.cell.name for memlet in node.inputs):
                raise self.refusal
            needed.update(node.own_names)
            kept.append(node)
        return tuple(kept[::-1])

    def scalar(self) -> Container:
        return Container(self.names.fresh(self.cell.name), self.cell.dtype)

    def over(self, start: Index, stop: Index, body: n.Region, cell: Container) -> n.Loop:
        """Some of the iterations, by their count, with another cell in the total's place."""
        axis, turn = self.loop.axis, n.Axis(self.names.fresh("turn"), start, stop)
        value = {axis.name: axis.start + axis.step * turn.index}
        own = (x.substitute(value).renamed({self.cell.name: cell.name}) for x in body)
        return n.Loop((turn,), clone(own, self.names), source=self.loop.source)

    def on_block(self, start: Index, stop: Index, carry: Container) -> n.Loop:
        names, join = self.names, self.combiner
        tile = n.Axis(names.fresh("tile"), start, stop, _TILE)
        thread, step = (
            n.Axis.over(names.fresh(name), size)
            for name, size in (("thread", THREADS), ("step", _DOUBLINGS))
        )
        sums = Container.dense(names.fresh("sums"), carry.dtype, (Index.of(2), thread.size))
        t, own, half = thread.index, self.scalar(), Index.of(_DOUBLINGS % 2)
        run = tile.index + RUN * t, minimum(tile.index + RUN * (t + 1), stop)
        distance = n.Let(names.fresh("distance"), apply("left_shift", ONE, step.index))
        behind, now = t - Index.of(distance.name), step.index % 2

        def each(*body: n.Node) -> n.Node:
            return clone([n.Map((thread,), body, n.Schedule.BLOCK)], names)[0]

        doubled = join(sums[now, maximum(behind, 0)], sums[now, t])
        before = join(carry.whole, sums[half, maximum(t - 1, 0)])
        body = (
            n.Allocate(sums.but(storage=Storage.SHARED)),
            each(
                n.Allocate(own),
                n.Tasklet(own.whole, join.neutral),
                self.over(*run, self.totalling, own),
                n.Tasklet(sums[ZERO, t], own.whole),
            ),
            n.Loop(
                (step,),
                (
                    distance,
                    each(
                        n.Tasklet(
                            sums[1 - now, t],
                            apply("select", less(behind, 0), sums[now, t], doubled),
                        )
                    ),
                ),
            ),
            each(
                n.Allocate(own),
                n.Tasklet(own.whole, apply("select", less(0, t), before, carry.whole)),
                self.over(*run, self.loop.body, own),
            ),
            n.Tasklet(carry.whole, join(carry.whole, sums[half, thread.size - 1])),
        )
        return n.Loop((tile,), body, source=self.loop.source)

    def on_grid(self) -> list[n.Node]:
        names, join, size = self.names, self.combiner, self.loop.axis.size
        count = n.Let(names.fresh("parts"), minimum((size + _TILE - 1) // _TILE, BLOCKS))
        parts = Index.of(count.name)
        length = n.Let(
            names.fresh("share"), (size - 1) // (maximum(parts, 1) * _TILE) * _TILE + _TILE
        )
        totals = Container.dense(names.fresh("totals"), self.cell.dtype, (parts,))
        part, own, span = (
            n.Axis.over(names.fresh("part"), parts),
            self.scalar(),
            Index.of(length.name),
        )
        share = part.index * span, minimum((part.index + 1) * span, size)

        def adding(stop: Index, cell: Container) -> n.Reduce:
            earlier = n.Axis.over(names.fresh("part"), stop)
            fold = n.Accumulate(cell.whole, totals[earlier.index,], join)
            return n.Reduce((earlier,), (fold,), n.Schedule.BLOCK, (cell.name,))

        def kernel(*body: n.Node) -> n.Node:
            steps = (n.Allocate(own), *body)
            return clone([n.Map((part,), steps, n.Schedule.GRID, threads=THREADS)], names)[0]

        loop = self.over(*share, self.totalling, own)
        steps = [
            count,
            length,
            n.Allocate(totals),
            kernel(
                n.Tasklet(own.whole, join.neutral),
                n.Reduce(loop.axes, loop.body, n.Schedule.BLOCK, (own.name,)),
                n.Tasklet(totals[part.index,], own.whole),
            ),
            kernel(
                n.Tasklet(own.whole, self.cell.whole),
                adding(part.index, own),
                self.on_block(*share, own),
            ),
        ]
        _, region, position = self.sdfg.place(self.loop)
        is_over = self.sdfg.declarations.get(self.cell.name) in region and not any(
            self.cell.name in node.names for node in region[position + 1 :]
        )
        return steps if is_over else [*steps, once((adding(parts, self.cell),), names)]
