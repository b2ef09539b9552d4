"""Parallel prefix scans, on the threads of a block or on the whole grid."""

from __future__ import annotations

from functools import partial

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import may_reorder
from dataflow.analysis.dependences import carried_containers
from dataflow.analysis.kernels import THREADS, is_block_map, kernel_around
from dataflow.analysis.liveness import is_dead_after
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import apply, less
from dataflow.ir.index import ONE, ZERO, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.reductions import once
from dataflow.transformations.loops.parallelize import require_free_order
from dataflow.transformations.loops.updates import with_accumulates

RUN = 8  # consecutive iterations for one thread
_MOST_PARTS = 8192  # several waves of blocks, so that a last, partly filled one costs little
_TILE, _DOUBLINGS = RUN * THREADS, THREADS.bit_length() - 1


@transformation
def parallel_scan(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Run a loop that keeps a running total, such as `cumsum`, as a parallel prefix scan.

    It runs on the grid, or on a block if it is inside a kernel. Each chunk of iterations is reduced
    first, and then run again from the total of the earlier chunks. Safe when one scalar is all that
    the iterations share, and its updates may be reordered.
    """
    scan = _Scan(sdfg, loop)
    if any(map(is_block_map, sdfg.ancestors(loop))):
        raise Refused("The loop runs in one thread.", loop.source, "Try a loop outside block maps.")
    if kernel_around(sdfg, loop):
        return sdfg.replace(loop, scan.on_block(ZERO, loop.axis.size, scan.total))
    return sdfg.replace(loop, *(step.but(source=loop.source) for step in scan.on_grid()))


class _Scan:
    """Checks that a loop is a scan, and builds its reduce-then-scan form.

        for tile:                        # on one block
            map iteration: terms[iteration] = what it adds to the total
            map thread: sums[thread] = total of its RUN terms
            for step: map thread: one Hillis-Steele doubling step on `sums`
            map thread: replace its terms by the totals before them, from carry + sums[thread - 1]
            map iteration: the original body, from terms[iteration]
            carry += sums[-1]

    Only shared memory is accessed in runs, so the accesses to arrays are coalesced.
    On the grid, a first kernel reduces each block's chunk, which gives the blocks their carries.
    """

    def __init__(self, sdfg: SDFG, loop: n.Loop) -> None:
        require_free_order(sdfg, loop)
        self.sdfg, self.loop, self.names = sdfg, loop, sdfg.fresh_names()
        is_plain = all(
            isinstance(x, n.Let | n.Tasklet | n.Branch) and not n.combiner_of(x)
            for x in n.walk(loop.body)
        )
        if not is_plain:
            raise self.refusal("The body holds more than scalar code and branches.")
        shared = carried_containers(sdfg, facts_at(sdfg, loop), loop.axis, loop.body)
        if len(shared) != 1 or sdfg.containers[shared[0]].shape:
            raise self.refusal("What the iterations share is not one scalar running total.")
        self.total = sdfg.containers[shared[0]]
        self.combiners: set[Combiner] = set()
        body = with_accumulates(sdfg, loop.body, self.total.name)
        self.totalling = self.just_updates(body, set())
        if len(self.combiners) != 1:
            raise self.refusal("The running total is not updated by one operator.")
        (self.combiner,) = self.combiners
        if not may_reorder(self.combiner):
            raise Refused("The updates of the running total must keep their order.", loop.source)
        in_part = (m.container in shared and m != self.total.whole for m in n.memlets(loop.body))
        if memory_of(sdfg, frozenset(shared)) != {*shared} or any(in_part):
            raise self.refusal("The running total is also accessed through an alias.")

    def refusal(self, cause: str) -> Refused:
        return Refused(cause, self.loop.source, "Choose a loop like that of `cumsum`.")

    def just_updates(self, region: n.Region, needed: set[str]) -> n.Region:
        """Slice a region down to the updates of the total and the symbols that they need."""
        kept: list[n.Node] = []
        for node in reversed(region):
            is_update = self.total.name in node.writes
            if is_update and isinstance(node, n.Branch):
                node = node.map_regions(partial(self.just_updates, needed=needed))
            elif is_update and isinstance(node, n.Accumulate):
                self.combiners.add(node.combiner)
            elif is_update or memory_of(self.sdfg, node.writes) & needed:
                raise self.refusal("The running total is overwritten, or needs a stored value.")
            elif node.defines not in needed:
                continue
            if any(memlet.container == self.total.name for memlet in node.inputs):
                raise self.refusal("An update depends on the value of the running total.")
            needed.update(node.own_names)
            kept.append(node)
        return tuple(kept[::-1])

    def new_scalar(self) -> Container:
        return Container(self.names.fresh(self.total.name), self.total.dtype)

    def iteration(self, count: Index, body: n.Region, total: Container) -> n.Region:
        """Copy a body for the iteration after `count` others, to accumulate into `total`."""
        value = {self.loop.axis.name: self.loop.axis.value_at(count)}
        own = (x.substitute(value).renamed({self.total.name: total.name}) for x in body)
        return clone(own, self.names)

    def on_block(self, start: Index, stop: Index, carry: Container) -> n.Loop:
        """Build the scan of iterations `start` to `stop` on one block, starting from `carry`."""
        names, join = self.names, self.combiner
        run = RUN * 8 // max(carry.dtype.itemsize, 8)  # so that the terms fit in shared memory
        tile = n.Axis(names.fresh("tile"), start, stop, run * THREADS)
        thread = n.Axis.over(names.fresh("thread"), THREADS)
        step = n.Axis.over(names.fresh("step"), _DOUBLINGS)
        sums = Container.dense(names.fresh("sums"), carry.dtype, (Index.of(2), thread.size))
        terms = Container.dense(names.fresh("terms"), carry.dtype, (thread.size, Index.of(run + 1)))
        t, own, half = thread.index, self.new_scalar(), Index.of(_DOUBLINGS % 2)
        distance = n.Let(names.fresh("distance"), apply("left_shift", ONE, step.index))
        behind, now = t - Index.of(distance.name), step.index % 2
        length = minimum(tile.step, stop - tile.index)

        def each(*body: n.Node) -> n.Node:
            return clone([n.Map((thread,), body, n.Schedule.BLOCK)], names)[0]

        offset = n.Axis(names.fresh("offset"), t, length, THREADS)
        term = terms[offset.index // run, offset.index % run]

        def each_iteration(first: Expr, body: n.Region, *last: n.Node) -> n.Node:
            steps = self.iteration(tile.index + offset.index, body, own)
            steps = (n.Allocate(own), n.Tasklet(own.whole, first), *steps, *last)
            return each(n.Map((offset,), steps, n.Schedule.SEQUENTIAL, source=self.loop.source))

        k = n.Axis.over(names.fresh("k"), run)
        added = n.Let(names.fresh("term"), terms[t, k.index])

        def along_run(first: Expr, *store: n.Node) -> n.Region:
            steps = added, *store, n.Tasklet(own.whole, join(own.whole, added.symbol))
            loop = n.Loop((k,), (n.Branch(less(run * t + k.index, length), steps),))
            return n.Allocate(own), n.Tasklet(own.whole, first), loop

        doubled = join(sums[now, maximum(behind, 0)], sums[now, t])
        doubled = apply("select", less(behind, 0), sums[now, t], doubled)
        before = join(carry.whole, sums[half, maximum(t - 1, 0)])
        before = apply("select", less(0, t), before, carry.whole)
        body = (
            *(n.Allocate(array.but(storage=Storage.SHARED)) for array in (sums, terms)),
            each_iteration(join.neutral, self.totalling, n.Tasklet(term, own.whole)),
            each(*along_run(join.neutral), n.Tasklet(sums[ZERO, t], own.whole)),
            n.Loop((step,), (distance, each(n.Tasklet(sums[1 - now, t], doubled)))),
            each(*along_run(before, n.Tasklet(terms[t, k.index], own.whole))),
            each_iteration(term, self.loop.body),
            n.Tasklet(carry.whole, join(carry.whole, sums[half, thread.size - 1])),
        )
        return n.Loop((tile,), body, source=self.loop.source)

    def on_grid(self) -> list[n.Node]:
        """Build the kernels that scan all iterations on the grid."""
        names, join, size = self.names, self.combiner, self.loop.axis.size
        count = n.Let(names.fresh("parts"), minimum((size + _TILE - 1) // _TILE, _MOST_PARTS))
        parts = Index.of(count.name)
        tiles = (size - 1) // (maximum(parts, 1) * _TILE) + 1  # in each part
        length = n.Let(names.fresh("share"), tiles * _TILE)
        totals = Container.dense(names.fresh("totals"), self.total.dtype, (parts,))
        part, own = n.Axis.over(names.fresh("part"), parts), self.new_scalar()
        span = Index.of(length.name)
        chunk = part.index * span, minimum((part.index + 1) * span, size)

        def adding(stop: Index, total: Container) -> n.Reduce:
            earlier = n.Axis.over(names.fresh("part"), stop)
            fold = n.Accumulate(total.whole, totals[earlier.index,], join)
            return n.Reduce((earlier,), (fold,), n.Schedule.BLOCK, (total.name,))

        def kernel(*body: n.Node) -> n.Node:
            steps = (n.Allocate(own), *body)
            return clone([n.Map((part,), steps, n.Schedule.GRID, threads=THREADS)], names)[0]

        axis = n.Axis(names.fresh("i"), *chunk)
        updates = self.iteration(axis.index, self.totalling, own)
        reducing = kernel(
            n.Tasklet(own.whole, join.neutral),
            n.Reduce((axis,), updates, n.Schedule.BLOCK, (own.name,), source=self.loop.source),
            n.Tasklet(totals[part.index,], own.whole),
        )
        carry = n.Tasklet(own.whole, self.total.whole), adding(part.index, own)
        scanning = kernel(*carry, self.on_block(*chunk, own))
        steps = [count, length, n.Allocate(totals), reducing, scanning]
        if is_dead_after(self.sdfg, self.loop, self.total.name):
            return steps
        return [*steps, once((adding(parts, self.total),), names)]
