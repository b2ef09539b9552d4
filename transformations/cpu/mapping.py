"""Which maps a CPU can run in SIMD lanes and on threads."""

from __future__ import annotations

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular
from dataflow.ir.effects import Effect
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.reductions import updates


def is_vectorizable_body(node: n.Scope) -> bool:
    """Whether the body holds only scalar code and branches, which SIMD lanes can run."""
    return all(
        isinstance(inner, n.Let | n.Tasklet | n.Accumulate | n.Branch)
        or (isinstance(inner, n.Allocate) and not inner.container.shape)
        for inner in n.walk(node.body)
    )


def is_innermost(node: n.Node) -> bool:
    """Whether a node holds no loop, map or library routine."""
    if any(
        child.has(Effect.CALLS_HOST) and not child.has(Effect.OPAQUE) for child in node.children
    ):
        return False
    return not any(child.contains(n.Scope, n.While, n.Library) for child in node.children)


def axes_for_threads(node: n.Map) -> int:
    """The number of leading axes to divide among threads. An innermost axis is left for SIMD."""
    return min(rectangular(node.axes), max(len(node.axes) - is_innermost(node), 1))


@transformation
def vectorize(sdfg: SDFG, node: n.Map, lanes: int = 0) -> SDFG:
    """Vectorise a map: run `lanes` iterations of its last axis at once, by default one register.

    Safe because the iterations are independent, and a reduction's updates must be reorderable. Each
    lane has a partial result of its own, so more lanes than a register holds hide more latency.
    """
    if lanes not in (0, *n.LANES):
        cause = f"A vector cannot have {lanes!r} lanes."
        raise Refused(cause, node.source, f"Give a power of two from 2 to {n.LANES[-1]}.")
    if node.schedule is n.Schedule.VECTOR:
        raise Refused("The map is vectorised already.", node.source, "Choose another map.")
    if not is_innermost(node):
        raise Refused("The body holds a loop.", node.source, "Choose an innermost map.")
    if node.contains(n.Check):
        raise Refused("The body holds a run-time check.", node.source, "Try hoist_checks first.")
    if not is_vectorizable_body(node):
        raise Refused("The body holds more than scalar code and branches.", node.source)
    for name in node.accumulated:
        assert isinstance(node, n.Reduce)
        updates(sdfg, node, name)
    inner = node.but(axes=node.axes[-1:], schedule=n.Schedule.VECTOR, lanes=lanes)
    if len(node.axes) == 1:
        return sdfg.replace(node, inner)
    return sdfg.replace(node, node.but(axes=node.axes[:-1], body=(inner.but(id=0),)))


def fits_in_threads(sdfg: SDFG, node: n.Map) -> bool:
    """Whether threads can run a map: it calls no library, and rebinds no handle from outside."""
    written = (sdfg.containers[name].storage for name in node.writes - node.inner_names)
    return not node.contains(n.Library) and Storage.HANDLE not in written
