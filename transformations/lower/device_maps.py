"""Lowering the two kinds of GPU map that the Reduced IR does not have."""

from __future__ import annotations

from dataflow.analysis.combiners import has_ordered_writes
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def lower_dynamic_block_maps(sdfg: SDFG, threads: int = 0) -> SDFG:
    """Lower a dynamically scheduled block map to a sequential loop.

    With `threads`, it becomes a block map of that size with a cyclic distribution of the
    iterations, unless values must be combined in order.
    """
    names = sdfg.fresh_names()

    def lower(node: n.Node) -> list[n.Node] | None:
        if not (isinstance(node, n.Map) and node.schedule is n.Schedule.DYNAMIC_BLOCK):
            return None
        if threads < 1 or has_ordered_writes(sdfg, node.body):
            return [node.but(schedule=n.Schedule.SEQUENTIAL)]
        thread, (axis, *inner) = n.Axis.over(names.fresh("thread"), threads), node.axes
        cyclic = axis.but(start=axis.value_at(thread.index), step=axis.step * threads)
        loop = node.but(axes=(cyclic, *inner), schedule=n.Schedule.SEQUENTIAL, id=0)
        return [node.but(axes=(thread,), body=(loop,), schedule=n.Schedule.BLOCK)]

    return sdfg.with_body(rewrite(sdfg.body, lower))


@transformation
def lower_persistent_maps(sdfg: SDFG) -> SDFG:
    """Lower a persistent kernel to control flow on the host, with one kernel for each step.

    The end of a kernel is a barrier for the whole grid, so the barriers between steps are dropped.
    """

    def steps(region: n.Region) -> list[n.Node]:
        return [
            node.but(schedule=n.Schedule.GRID)
            if isinstance(node, n.Map)
            else node.map_regions(steps)
            for node in region
            if not isinstance(node, n.Barrier)
        ]

    def lower(node: n.Node) -> list[n.Node] | None:
        if not (isinstance(node, n.Map) and node.schedule is n.Schedule.PERSISTENT):
            return None
        return [node.but(body=tuple(steps(node.body)), schedule=n.Schedule.SEQUENTIAL)]

    return sdfg.with_body(rewrite(sdfg.body, lower))
