"""Lowering of writes with conflict resolution (WCR) to reductions."""

from __future__ import annotations

from dataflow.analysis.bounds import Facts
from dataflow.analysis.dependences import carried_containers
from dataflow.ir import nodes as n
from dataflow.ir.edit import parallel, reduction_nest
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.driver import rewrite_with_facts
from dataflow.transformations.framework.registry import transformation


@transformation
def wcr_to_reduction(sdfg: SDFG) -> SDFG:
    """Replace each write with WCR by an accumulation, and reduce over the axes where it collides.

    An axis stays a plain map if it is proved that no two of its iterations meet in one element.
    """
    combined = {m.container for node in sdfg.walk() for m in node.outputs if m.wcr}

    def lower(facts: Facts, node: n.Node) -> n.Region | None:
        if isinstance(node, n.Tasklet) and (combiner := node.output.wcr):
            output = node.output.but(wcr=None)
            return (n.Accumulate(output, node.value, combiner, source=node.source, id=node.id),)
        if not isinstance(node, n.Map) or combined.isdisjoint(node.writes):
            return None
        into, allowed = {}, combined.union(node.accumulated)
        for k, axis in enumerate(node.axes):
            inner = parallel(node.axes[k + 1 :], node.body)
            colliding = carried_containers(sdfg, facts.within(node.axes[:k]), axis, inner)
            into[axis] = [name for name in colliding if name in allowed]
        (nest,) = reduction_nest(node.axes, into.__getitem__, node.body, node.source)
        is_racing = node.schedule is n.Schedule.VECTOR and any(into.values())
        schedule = n.Schedule.UNSCHEDULED if is_racing else node.schedule
        return (nest.but(schedule=schedule, id=node.id),)

    return rewrite_with_facts(sdfg, lower) if combined else sdfg
