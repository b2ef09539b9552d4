"""Privatisation of a small scatter target, such as a histogram, in each block's shared memory."""

from __future__ import annotations

import numpy as np

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import THREADS
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, tiles_of, within_tile
from dataflow.ir.expr import apply, at_most, cast, constant, value_of
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container, Storage, dense_strides, unravel
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.memory import oversized_allocations
from dataflow.transformations.gpu.reductions import BLOCKS
from dataflow.transformations.gpu.scatters import require_atomics
from dataflow.transformations.loops.reductions import contiguous_chunk, updates

_BINS = 2048  # that a block has room for, and few enough that many blocks share a multiprocessor
_PER_THREAD = 4  # iterations whose loads are in flight together
_GRAIN = 8 * _PER_THREAD * THREADS  # the least iterations for a block
_LONGEST = 2**31  # iterations of a block, which counts in 32 bits
_COUNTER = np.dtype(np.uint32)


def fits_in_shared(sdfg: SDFG, node: n.Reduce) -> Expr:
    """Give the condition on the sizes under which `privatize_in_shared` applies, or refuse."""
    if len(node.accumulators) != 1 or len(node.axes) != 1 or node.axes[0].step != 1:
        cause = "This is not a reduction into one array, over one axis with a step of 1."
        raise Refused(cause, node.source, "Try flatten first.")
    return at_most(sdfg.containers[node.accumulators[0]].size, _BINS)


@transformation
def privatize_in_shared(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Scatter atomically into a copy for each block in shared memory, and merge the copies.

    Threads then seldom compete for an element in global memory. The target must have at most 2048
    elements. As with `use_atomics`, a float sum varies between runs.
    """
    if not facts_at(sdfg, node).holds(fits_in_shared(sdfg, node)):
        cause = f"The target is not known to have at most {_BINS} elements."
        raise Refused(cause, node.source, "Try use_atomics.")
    require_atomics(sdfg, node)
    (name,), (axis,), names = node.accumulators, node.axes, sdfg.fresh_names()
    if any(child.contains(n.Scope) for child in node.body):
        raise Refused("The body holds a loop.", node.source, "Try use_atomics.")
    if oversized_allocations(sdfg, node):
        raise Refused("The body's temporaries do not fit in a thread.", node.source)
    target, (combiner, _) = sdfg.containers[name], updates(sdfg, node, name)
    stores = [x for x in n.walk(node.body) if isinstance(x, n.Accumulate) and name in x.writes]
    # Shared memory has native atomics only for 32 bits, and they are enough to count in.
    is_count = combiner.name == "add" and target.dtype.kind in "iu" and len(stores) == 1
    is_count = is_count and value_of(stores[0].value) == 1
    own_combiner = Combiner.of("add", _COUNTER) if is_count else combiner
    shape = (Index.of(target.size.constant or _BINS),)
    own = Container.dense(names.fresh(name), own_combiner.expression.dtype, shape)
    packed = target.but(strides=dense_strides(target.shape))

    def redirected(store: n.Node) -> list[n.Node] | None:
        if not isinstance(store, n.Accumulate) or name not in store.writes:
            return None
        value = constant(1, _COUNTER) if is_count else store.value
        output = own[packed.offset(store.output.index),]
        return [store.but(output=output, value=value, combiner=own_combiner)]

    def on_block(axes: tuple[n.Axis, ...], body: n.Node, into: str, *before: n.Node) -> n.Reduce:
        return n.Reduce(axes, (*before, body), n.Schedule.BLOCK, (into,), atomic=True)

    parts = maximum(minimum(axis.size // _GRAIN, BLOCKS), axis.size // _LONGEST + 1)
    count = n.Let(names.fresh("parts"), parts)
    part = n.Axis.over(names.fresh("part"), Index.of(count.name))
    span = _PER_THREAD * THREADS
    share = n.Let(names.fresh("share"), (axis.size // (span * part.stop) + 1) * span)
    (chunk,) = contiguous_chunk(facts_at(sdfg, node), node, part.index, share.name).axes
    tile, thread = tiles_of(chunk, span, names), n.Axis.over(names.fresh("thread"), THREADS)
    few = within_tile(axis, tile).but(start=tile.index + thread.index, step=THREADS)
    body = rewrite(node.body, redirected)
    scatter = n.Reduce((few,), body, n.Schedule.SEQUENTIAL, (own.name,), source=node.source)

    first, second = (n.Axis.over(names.fresh("bin"), target.size) for _ in range(2))
    clear = n.Tasklet(own[first.index,], own_combiner.neutral)
    found = n.Let(names.fresh(name), own[second.index,])
    element = target[unravel(second.index, target.shape)]
    merge: n.Node = n.Accumulate(element, cast(found.symbol, target.dtype), combiner)
    if target.dtype.kind != "f":  # a float that equals the neutral one may differ in sign
        merge = n.Branch(apply("not_equal", found.symbol, own_combiner.neutral), (merge,))
    steps = (
        n.Allocate(own.but(storage=Storage.SHARED)),
        n.Map((first,), (clear,), n.Schedule.BLOCK),
        on_block((tile, thread), scatter, own.name),
        on_block((second,), merge, name, found),
    )
    kernel = node.but(axes=(part,), body=steps, schedule=n.Schedule.GRID, threads=THREADS)
    return sdfg.replace(node, count, share, kernel.but(atomic=True))
