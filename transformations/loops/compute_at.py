"""Overlapped tiling of stencil chains, as by Halide's `compute_at`."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, split
from dataflow.ir.effects import Effect
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.fusion import positions_in_region


@transformation
def compute_in_consumer(sdfg: SDFG, first: n.Map, second: n.Map) -> SDFG:
    """Compute a producer inside its consumer's first axis, for just the rows read there.

    This is overlapped tiling, or `compute_at`. Tile the second map first, since neighbouring
    iterations recompute the halo that they share. Safe when the first map writes only temporaries
    that no other node uses, and its inputs do not change meanwhile.
    """
    low, high = rows_read(sdfg, first, second)
    (axis, *others), arrays = first.axes, first.writes - first.inner_names

    def shifted(memlet: Memlet) -> Memlet:
        return memlet.but(index=(memlet.index[0] - low, *memlet.index[1:]))

    def shortened(array: Container) -> n.Allocate:
        shape = (maximum(high - low + 1, 0), *array.shape[1:])
        return n.Allocate(Container.dense(array.name, array.dtype, shape), source=first.source)

    rows = axis.but(start=maximum(axis.start, low), stop=minimum(axis.stop, high + 1))
    outer = split(second, 1)
    steps = (first.but(axes=(rows, *others)), *outer.body)
    body = [shortened(sdfg.containers[name]) for name in sorted(arrays)]
    fused = outer.but(body=(*body, *(map_memlets(step, arrays, shifted) for step in steps)))
    kept = (x for x in sdfg.place(first).region if x is not first and x.defines not in arrays)
    return sdfg.replace_region(first, (fused if x is second else x for x in kept))


def rows_read(sdfg: SDFG, first: n.Map, second: n.Map) -> tuple[Index, Index]:
    """Infer the first and last row of the producer that one iteration of the consumer reads.

    It refuses if `compute_in_consumer` would not be safe.
    """

    def refuse(cause: str) -> Refused:
        return Refused(cause, first.source, "Try fuse_maps or inline_producer.")

    region, start, stop = positions_in_region(sdfg, first, second)
    if not first.schedule == second.schedule == n.Schedule.UNSCHEDULED:
        raise refuse("One of the maps is already scheduled.")
    if first.accumulated:
        raise refuse("The first map is a reduction.")
    if first.errors:
        raise Refused("The first map may raise.", first.source, "Try hoist_checks first.")
    if first.axes[0].step != 1:
        raise refuse(f"The first map has the step {first.axes[0].step}, not 1.")
    arrays = first.writes - first.inner_names
    for name in arrays:
        users = [x for x in region if name in x.names]
        if not isinstance(users[0], n.Allocate) or name in sdfg.derived(escaping):
            raise refuse(f"{stem(name)} is not a temporary of this region.")
        if users[1:] != [first, second]:
            raise refuse(f"The two maps are not the only users of {stem(name)}.")
        if name in second.writes:
            raise refuse(f"The second map writes {stem(name)} too.")
    inputs, life = memory_of(sdfg, first.reads - arrays), region[start : stop + 1]
    if any(
        x.has(Effect.OPAQUE) or x.contains(n.View) or inputs & memory_of(sdfg, x.writes)
        for x in life
    ):
        raise refuse("What the first map reads may change before the second has ended.")
    own = (a.memlet for a in accesses(first.body) if a.memlet.container in arrays)
    if not arrays or any(memlet.index[:1] != (first.axes[0].index,) for memlet in own):
        raise refuse("An iteration of the first map does not write just its own row.")
    outer = split(second, 1)
    facts, varying = facts_at(sdfg, second).within(outer.axes), outer.inner_names - {*outer.binds}
    lows, highs = [], []
    for read in (a.elementwise() for a in accesses(outer.body) if a.memlet.container in arrays):
        inside, row = facts.within(read.axes), read.memlet.index[0]
        unknown = varying.union(axis.name for axis in read.axes)
        below, above = (inside.upper_bound(index, unknown) for index in (-row, row))
        if below is None or above is None:
            raise refuse("Could not bound the rows that the second map reads.")
        lows.append(-below)
        highs.append(above)
    if not lows:
        raise refuse("The second map reads nothing of the first.")
    return facts.simplified(minimum(*lows)), facts.simplified(maximum(*highs))
