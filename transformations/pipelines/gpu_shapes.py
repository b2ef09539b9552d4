"""Estimates of the shape of a kernel's work, by which the GPU's heuristics choose."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.index import Index, maximum, product
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.gpu.scans import RUN
from dataflow.transformations.gpu.thread_mapping import inner_work

_NEAR = 4  # elements: neighbouring threads at this stride still use most of what they fetch


def is_along_rows(sdfg: SDFG, node: n.Map) -> bool:
    """Whether memory is more contiguous along the loops inside a map than along its last axis."""
    scopes = [x for x in inner_work(node.body) if isinstance(x, n.Scope)]
    balance = 0
    for scope in scopes:
        for memlet in {access.memlet for access in accesses(scope.body)}:
            if scope.axes[-1].name in memlet.names:
                offset = sdfg.containers[memlet.container].offset(memlet.index)
                inner, outer = (_is_near(offset.slope(x.axes[-1].name)) for x in (scope, node))
                balance += inner - outer
    return bool(scopes) and balance >= 0


def _is_near(stride: Index | None) -> bool:
    return stride is not None and stride.constant is not None and abs(stride.constant) <= _NEAR


def trip_count(node: n.Scope) -> Index:
    return product(axis.size for axis in node.axes)


def row_width(sdfg: SDFG, node: n.Map) -> Index:
    """Estimate how many threads the loops inside a map could use, from sizes the host knows."""
    widths = []
    for scope in inner_work(node.body):
        if isinstance(scope, n.Scope):
            most = facts_at(sdfg, scope).upper_bound(trip_count(scope), node.inner_names)
            if most is not None and is_segment(node, scope):
                most //= maximum(trip_count(node), 1)
            if most is not None:
                widths.append(most // RUN if isinstance(scope, n.Loop) else most)
    if not widths:
        raise Refused("The sizes depend on the data.")
    return maximum(*widths)


def is_segment(node: n.Map, scope: n.Scope) -> bool:
    """Whether a loop covers a part of an array that data delimits, as a sparse matrix's row does.

    The parts of all iterations then share that array's length.
    """
    loaded = {x.name for x in n.walk(node.body) if isinstance(x, n.Let) and x.reads}
    along = (memlet for memlet in n.memlets(scope.body) if scope.axes[-1].name in memlet.names)
    return not loaded.isdisjoint(trip_count(scope).names) and all(
        memlet.names.isdisjoint(node.binds) for memlet in along
    )
