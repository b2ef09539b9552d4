"""Reports the loops that a GPU runs in a single thread, and why they must."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.dependences import EffectDependence
from dataflow.analysis.kernels import block_maps, kernels
from dataflow.analysis.legality import carried
from dataflow.ir import nodes as n
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import is_taking_notes, note

_SHORT = 256  # iterations that take one thread about as long as a few launches


def report_sequential(sdfg: SDFG) -> None:
    """Note each outermost loop of a one-thread kernel, unless it is known to be short."""
    if not is_taking_notes():
        return
    for kernel in kernels(sdfg):
        if not block_maps(kernel) and all(axis.size == 1 for axis in kernel.axes):
            for loop in _long_loops(kernel.body):
                place = f" at {loop.source.place}" if loop.source else ""
                note(f"one thread runs the loop{place}: {_reason(sdfg, loop)}")


def _long_loops(region: n.Region) -> Iterator[n.Scope | n.While]:
    for node in region:
        sizes = (axis.size.constant for axis in getattr(node, "axes", ()))
        is_long = any(size is None or size > _SHORT for size in sizes)
        if isinstance(node, n.While) or (isinstance(node, n.Scope) and is_long):
            yield node
        else:
            yield from _long_loops(node.children)


def _reason(sdfg: SDFG, loop: n.Scope | n.While) -> str:
    if isinstance(loop, n.While):
        return "each iteration decides whether there is another"
    if not (dependence := carried(sdfg, loop)):
        return "it lies inside other sequential code"
    if isinstance(dependence, EffectDependence):
        return dependence.reason
    summary = f"it is a recurrence over {stem(loop.axes[0].name)}"
    return sdfg.signature.in_user_names(f"{summary}. {str(dependence).splitlines()[0]}")
