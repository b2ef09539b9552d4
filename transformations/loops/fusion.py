"""Loop fusion of maps and reductions."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.combiners import reorderable
from dataflow.analysis.dependences import Dependence, EffectDependence, apart, find_dependence
from dataflow.analysis.legality import can_reorder
from dataflow.analysis.ordering import errors_conflict, may_hang, shows_order
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.edit import split
from dataflow.ir.expr import equal
from dataflow.ir.index import Index
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def fuse_maps(sdfg: SDFG, first: n.Map, second: n.Map, depth: int | None = None) -> SDFG:
    """Fuse two maps or reductions, over as many leading axes as possible or over `depth`.

    This is loop fusion, both vertical (a producer and its consumer) and horizontal (two that only
    read the same data). Safe when no iteration of one touches what a different iteration of the
    other writes.
    """
    region, start, stop = positions_in_region(sdfg, first, second)
    if first.schedule != second.schedule:
        cause = f"The maps have different schedules: {first.schedule} and {second.schedule}."
        raise Refused(cause, second.source, "Fuse them before they are scheduled.")
    if errors_conflict(first.errors, second.errors):
        cause = "If the maps were fused, another exception could be raised first."
        raise Refused(cause, second.source, "Try hoist_checks first.")
    if shows_order(sdfg, first, second):
        cause = "One map may raise, and the other writes an argument, which would show the order."
        raise Refused(cause, second.source, "Try hoist_checks first.")
    if may_hang(first, second):
        cause = "A loop in the second map may not end on data that the first rejects."
        raise Refused(cause, second.source, "Try hoist_checks first.")
    facts = facts_at(sdfg, first)
    if not (shifts := _aligned(facts, first, second)):
        ranges = " and ".join(text.axis(node.axes[0]) for node in (first, second))
        cause = f"Could not prove that the maps run over the same range: {ranges}."
        raise Refused(cause, second.source, "Try inline_producer.")
    if depth and not 0 < depth <= len(shifts):
        cause = f"The ranges of the maps agree to a depth of {len(shifts)}, not {depth}."
        raise Refused(cause, second.source, "Leave out `depth`.")
    before, after = _partition_between(sdfg, first, region[start + 1 : stop], second)
    for count in [depth] if depth else range(len(shifts), 0, -1):
        ours, theirs = split(first, count), split(second, count)
        body = tuple(node.substitute(dict(list(shifts.items())[:count])) for node in theirs.body)
        if not (conflict := _conflict(sdfg, facts, ours, body)):
            into = tuple(dict.fromkeys(first.accumulated + second.accumulated))
            parts = (ours.axes, ours.body + body, first.schedule)
            fused = n.Reduce(*parts, into) if into else n.Map(*parts)
            middle = (*before, fused.but(source=second.source, id=first.id), *after)
            return sdfg.replace_region(first, (*region[:start], *middle, *region[stop + 1 :]))
    raise Refused("The maps cannot be fused.", second.source, "Try inline_producer.", conflict)


def positions_in_region(sdfg: SDFG, first: n.Map, second: n.Map) -> tuple[n.Region, int, int]:
    """Return the region and positions of two maps. Refuse unless the second is later in it."""
    (_, region, start), (_, other, stop) = sdfg.place(first), sdfg.place(second)
    if region is not other or start >= stop:
        cause = "The second map does not follow the first in one region."
        raise Refused(cause, second.source, "Take a pair from `matches()`.")
    return region, start, stop


def _aligned(facts: Facts, first: n.Map, second: n.Map) -> dict[str, Index]:
    """Map the second map's leading indices to the first's, as far as their ranges agree."""
    shifts: dict[str, Index] = {}
    for ours, theirs in zip(first.axes, second.axes, strict=False):
        theirs = theirs.substitute(shifts)
        if ours.step != theirs.step or not facts.holds(equal(ours.size, theirs.size)):
            break
        shifts[theirs.name] = ours.index + theirs.start - ours.start
    return shifts


def _conflict(sdfg: SDFG, facts: Facts, first: n.Map, body: n.Region) -> Dependence | None:
    """Find a fusion-preventing dependence between a map and a body over the same axes."""
    ours, theirs = accesses(first.body), accesses(body)
    commuting = reorderable(theirs).intersection(first.accumulated)
    return find_dependence(sdfg, facts, ours, theirs, first.axes, apart(first.axes), commuting)


def _partition_between(
    sdfg: SDFG, first: n.Node, between: n.Region, second: n.Node
) -> tuple[list[n.Node], list[n.Node]]:
    """Divide the nodes between two maps into those that move before both and after both."""
    before: list[n.Node] = []
    after: list[n.Node] = []
    for node in between:
        is_held = not all(can_reorder(sdfg, other, node) for other in (first, *after))
        (after if is_held else before).append(node)
        if is_held and (reason := can_reorder(sdfg, node, second).dependence):
            cause = "The maps cannot be brought together"
            advice = "Try fuse_maps or inline_producer."
            if isinstance(reason, EffectDependence):
                raise Refused(f"{cause}: {reason.reason}.", node.source, advice)
            raise Refused(f"{cause}.", node.source, advice, reason)
    return before, after
