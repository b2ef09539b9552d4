"""Automatic parallelisation: from sequential loops to maps and reductions, and back."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import reorderable
from dataflow.analysis.dependences import (
    Dependence,
    EffectDependence,
    carried_containers,
    carried_dependence,
)
from dataflow.analysis.legality import carried
from dataflow.analysis.ordering import carried_effect
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, with_axes
from dataflow.ir.expr import BOOL, FALSE
from dataflow.ir.memory import Container
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.updates import with_accumulates, with_flag


@transformation
def loop_to_map(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Run the iterations of a counted loop in parallel.

    This is DOALL parallelisation. Safe when every iteration runs and there is no loop-carried
    dependence: none writes what another touches.
    """
    match carried(sdfg, loop):
        case EffectDependence() as effect:
            raise Refused(f"{_cannot(loop)} {effect}", loop.source, "Try loop_to_map.")
        case Dependence() as conflict:
            advice = "Try detect_reduction or loop_to_map."
            raise Refused(_cannot(loop), conflict.first.source or loop.source, advice, conflict)
    parallel = n.Map((rising(loop.axis),), loop.body, source=loop.source, id=loop.id)
    return sdfg.replace(loop, parallel)


@transformation
def map_to_loop(sdfg: SDFG, node: n.Map) -> SDFG:
    """Serialise a map or a reduction into loops in index order, which is always safe."""
    return sdfg.replace(node, as_loops(node))


def as_loops(node: n.Scope) -> n.Node:
    """Return a nest of sequential loops, one for each axis of a scope."""
    nest = node.body
    for axis in reversed(node.axes):
        nest = (n.Loop((axis,), nest, source=node.source),)
    return nest[0].but(id=node.id)


def _cannot(loop: n.Scope) -> str:
    return f"The iterations over {stem(loop.axes[0].name)} cannot run in another order."


def require_free_order(sdfg: SDFG, loop: n.Scope) -> None:
    """Refuse if a side effect or a jump fixes the order of a loop's iterations."""
    if effect := carried_effect(sdfg, loop):
        raise Refused(f"{_cannot(loop)} {effect}", loop.source, "Try hoist_checks first.")


def rising(axis: n.Axis) -> n.Axis:
    """Return an axis over the same values, in increasing order."""
    if axis.step > 0:
        return axis
    lowest = axis.stop + 1 + (axis.start - axis.stop - 1) % -axis.step
    return n.Axis(axis.name, lowest, axis.start + 1, -axis.step)


@transformation
def detect_reduction(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Turn a loop that carries only updates such as `s += x` into a parallel reduction.

    This is reduction recognition. Safe when the updates of an element all use one associative and
    commutative operator, and nothing else in the loop touches it. Under `math="strict"` a float sum
    keeps its order.
    """
    require_free_order(sdfg, loop)
    facts, body = facts_at(sdfg, loop), loop.body
    if not (shared := carried_containers(sdfg, facts, loop.axis, body)):
        raise Refused("The loop accumulates nothing.", loop.source, "Try loop_to_map.")
    names = sdfg.fresh_names()
    before: list[n.Node] = []
    after: list[n.Node] = []
    for position, name in enumerate(shared):
        scalar = sdfg.containers[name].whole
        flag = Container(names.fresh(f"{stem(name)}_set"), BOOL)
        if not scalar.shape and (flagged := with_flag(sdfg, body, scalar, flag.whole)):
            body, shared[position] = flagged[0], flag.name
            before += [n.Allocate(flag), n.Tasklet(flag.whole, FALSE)]
            after.append(n.Branch(flag.whole, (n.Tasklet(scalar, flagged[1], source=loop.source),)))
        else:
            body = with_accumulates(sdfg, body, name)
    if conflict := carried_dependence(sdfg, facts, loop.axes, body, reorderable(accesses(body))):
        cause = f"{_cannot(loop)} They do more than accumulate."
        advice = "Try detect_reduction or loop_to_map."
        raise Refused(cause, conflict.first.source or loop.source, advice, conflict)
    reduce = n.Reduce((rising(loop.axis),), body, accumulators=tuple(shared))
    return sdfg.replace(loop, *before, reduce.but(source=loop.source, id=loop.id), *after)


@transformation
def sink_reduction(sdfg: SDFG, node: n.Reduce, depth: int = 1) -> SDFG:
    """Interchange a reduction with the first `depth` axes of the map inside it.

    Symbols and branches may stand between the two. A row of the result is then finished while it is
    in the cache, with its terms in the same order. Safe when the rows are independent.
    """
    if not (inner := sole_map(node.body)):
        cause = "The body is not one map, apart from symbols and branches."
        raise Refused(cause, node.source, "Try fuse_maps first.")
    if not 0 < depth <= len(inner.axes):
        cause = f"The inner map has rank {len(inner.axes)}, so the depth cannot be {depth}."
        raise Refused(cause, node.source)
    rows, rest = inner.axes[:depth], with_axes(inner, inner.axes[depth:], inner.body)
    if any(axis.names & node.inner_names - set(inner.binds) for axis in rows):
        raise Refused("The bounds of the inner map vary within the reduction.", inner.source)
    require_free_order(sdfg, node)
    sunk = rewrite([node], lambda x: rest if x is inner else None)
    if conflict := carried_dependence(sdfg, facts_at(sdfg, node), rows, sunk):
        raise Refused("The rows of the map are not independent.", inner.source, "", conflict)
    return sdfg.replace(node, n.Map(rows, sunk, source=inner.source))


def sole_map(region: n.Region) -> n.Map | None:
    """Return the unscheduled map that is all of a region, apart from symbols and guards."""
    if not region or not all(isinstance(node, n.Let) for node in region[:-1]):
        return None
    if isinstance(last := region[-1], n.Branch) and not last.otherwise:
        return sole_map(last.then)
    return last if type(last) is n.Map and last.schedule is n.Schedule.UNSCHEDULED else None
