"""Lowering of writes with conflict resolution (WCR) to reductions."""

from __future__ import annotations

from collections.abc import Collection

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
        nest = reducing(sdfg, facts, node, combined.union(node.accumulated))
        collides = any(isinstance(x, n.Reduce) for x in n.walk([nest]) if x not in node.parents)
        is_racing = node.schedule is n.Schedule.VECTOR and collides
        schedule = n.Schedule.UNSCHEDULED if is_racing else node.schedule
        return (nest.but(schedule=schedule, id=node.id),)

    return rewrite_with_facts(sdfg, lower) if combined else sdfg


def reducing(sdfg: SDFG, facts: Facts, node: n.Map, combined: Collection[str]) -> n.Map:
    """Rebuild a map as a nest that reduces over the axes where writes to `combined` may collide."""
    into = {}
    for k, axis in enumerate(node.axes):
        inner = parallel(node.axes[k + 1 :], node.body)
        colliding = carried_containers(sdfg, facts.within(node.axes[:k]), axis, inner)
        into[axis] = [name for name in colliding if name in combined]
    (nest,) = reduction_nest(node.axes, into.__getitem__, node.body, node.source)
    assert isinstance(nest, n.Map)
    return nest
