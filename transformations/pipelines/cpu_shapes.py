"""Estimates of the shape of a loop's work, by which the CPU's heuristics choose."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.cost import (
    is_shorter_than,
)
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG

SHORT = 8  # iterations: too few to fill vectors or tiles
STRIP = 512  # elements of a row: enough for the prefetcher, and few enough for L1


def is_short(*axes: n.Axis) -> bool:
    return any(is_shorter_than(axis.size, SHORT) for axis in axes)


def strides_along(
    sdfg: SDFG, scope: n.Scope, axis: n.Axis, owner: n.Node
) -> dict[Memlet, int | None]:
    """Give the stride along `axis` of each access in a scope to an array from outside `owner`.

    A stride that is long, unknown or data-dependent is None.
    """
    outside = {
        a.memlet for a in accesses(scope.body) if a.memlet.container not in owner.inner_names
    }
    found: dict[Memlet, int | None] = {}
    for memlet in outside:
        slope = sdfg.containers[memlet.container].offset(memlet.index).slope(axis.name)
        is_data = any(isinstance(x, n.Let) and x.name in memlet.names for x in n.walk(scope.body))
        step = None if slope is None or is_data else slope.constant
        found[memlet] = abs(step) if step is not None and abs(step) <= SHORT else None
    return found
