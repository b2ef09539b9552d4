"""Fallback rewrites for a map that cannot be partitioned as it stands."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from dataflow.analysis.liveness import live_across
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import with_axes
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.distribution.splits import Splits, owner_of, touched
from dataflow.transformations.memory.buffers import fission_with_expansion

_FEW = 16  # rows that may each have a message of their own


def fallback(sdfg: SDFG, node: n.Node, splits: Splits, own: Collection[str]) -> SDFG | None:
    """Rewrite a map so that its parts may have owners. Give None if no rewrite applies."""
    if not isinstance(node, n.Map) or node not in sdfg.parents:
        return None
    return _fission_by_owner(sdfg, node, splits, own) or _row_by_row(sdfg, node, splits)


def _fission_by_owner(sdfg: SDFG, node: n.Map, splits: Splits, own: Collection[str]) -> SDFG | None:
    """Apply fission to a map in which fusion has joined statements with different owners.

    Each part must write one of the program's `own` arrays. Other arrays only pass values on.
    """
    for after in range(1, len(node.body)):
        head, tail = node.body[:after], node.body[after:]
        earlier, later = (frozenset().union(*(x.names for x in part)) for part in (head, tail))
        is_local = earlier.isdisjoint(splits) or later.isdisjoint(splits)
        is_idle = head[-1].writes.isdisjoint(own) or all(x.writes.isdisjoint(own) for x in tail)
        if is_local or is_idle or any(x.shape for x in live_across(node.body, after)):
            continue
        with suppress(Refused):
            return fission_with_expansion(sdfg, node, after)
    return None


def _row_by_row(sdfg: SDFG, node: n.Map, splits: Splits) -> SDFG | None:
    """Make a short axis, as of a wrapped margin, a loop, so each row has its own owner."""
    rows = [owner_of(m, splits).position for side in touched(node, splits) for m in side]
    for axis in node.axes[:1] if isinstance(node, n.Reduce) else node.axes:
        is_few = axis.names == {axis.name} and (axis.size.constant or 0) <= _FEW
        if is_few and any(axis.name in row.names for row in rows):
            body = with_axes(node, [x for x in node.axes if x != axis], node.body)
            return sdfg.replace(node, n.Loop((axis,), body, source=node.source))
    return None
