"""The plain mapping to a CPU: threads for the outermost map, vector lanes for the innermost."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import THREADING_WORK, is_costly, work
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular, split
from dataflow.ir.index import Index
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.cpu.vector_idioms import compare_as_integers, hoist_divisions
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.nests import tile
from dataflow.transformations.loops.reductions import accumulate_locally, split_in_shares, updates

_RUN = 1024  # iterations of an innermost map that threads share out as one
_FEW = 8  # iterations: too few to share out, if the work lies further in
_SHARES = 64


def is_vectorizable_body(node: n.Scope) -> bool:
    """Whether the body is of a kind that vector instructions can run."""
    return all(
        isinstance(inner, n.Let | n.Tasklet | n.Accumulate | n.Branch)
        or (isinstance(inner, n.Allocate) and not inner.container.shape)
        for inner in n.walk(node.body)
    )


def is_innermost(node: n.Node) -> bool:
    return not any(child.contains(n.Scope, n.While, n.Library) for child in node.children)


def axes_for_threads(node: n.Map) -> int:
    """How many axes, from the first, threads share out. An innermost one is left for lanes."""
    return min(rectangular(node.axes), max(len(node.axes) - is_innermost(node), 1))


@transformation
def vectorize(sdfg: SDFG, node: n.Map) -> SDFG:
    """Run the last axis of a map in vector lanes. A reduction must be into scalars."""
    if node.schedule is n.Schedule.VECTOR or not is_vectorizable_body(node):
        raise Refused(
            "The body holds a loop, a check or an array, or is vectorised.",
            node.source,
            "Try the innermost map, after hoist_checks.",
        )
    for name in node.accumulated:
        assert isinstance(node, n.Reduce)
        updates(sdfg, node, name)
        if sdfg.containers[name].shape:
            raise Refused("It accumulates into an array.", node.source, "Try accumulate_locally.")
    inner = node.but(axes=node.axes[-1:], schedule=n.Schedule.VECTOR)
    if len(node.axes) == 1:
        return sdfg.replace(node, inner)
    return sdfg.replace(node, node.but(axes=node.axes[:-1], body=(inner.but(id=0),)))


def map_to_cpu(sdfg: SDFG, target: Target) -> SDFG:
    assign_threads = partial(_assign_threads, target=target)
    sdfg = everywhere(sdfg, n.Map, assign_threads, outermost_first=True, name="assign_threads")
    sdfg = everywhere(sdfg, n.Reduce, accumulate_locally, outermost_first=True)
    sdfg = everywhere(sdfg, n.Reduce, _extremes_as_integers)
    return hoist_divisions(everywhere(sdfg, n.Map, _assign_lanes, name="assign_lanes"))


def _extremes_as_integers(sdfg: SDFG, node: n.Reduce) -> SDFG:
    is_free = node.schedule is n.Schedule.UNSCHEDULED and is_vectorizable_body(node)
    return compare_as_integers(sdfg, node) if is_free else sdfg


def _is_threaded(node: n.Node) -> bool:
    return getattr(node, "schedule", None) is n.Schedule.THREADS


def is_too_small_for_threads(sdfg: SDFG, node: n.Node) -> bool:
    """Whether its work is too little for threads, whatever the sizes."""
    facts = facts_at(sdfg, node)

    def is_small(amount: Index) -> bool:
        most = facts.upper_bound(amount, frozenset(amount.names | facts.bounds.keys()))
        return most is not None and (most.constant or 0) < THREADING_WORK

    # One long axis settles it, and is far cheaper to bound than the whole sum.
    sizes = (axis.size for x in n.walk([node]) for axis in getattr(x, "axes", ()))
    fixed = (size for size in sizes if size.names.isdisjoint(node.inner_names))
    return all(map(is_small, fixed)) and is_small(work(node))


def _had_too_little_work(node: n.Node) -> bool:
    is_serial = isinstance(node, n.Reduce) and node.schedule is n.Schedule.SEQUENTIAL
    return is_serial and node.axes[0].size.constant is None  # type: ignore[attr-defined]


def _grows(size: Index, name: str) -> bool:
    """Whether it changes with a symbol in the midst of a long range, and not just at the ends."""
    points = (defaultdict(lambda: _RUN**3, {name: k * _RUN}) for k in (1, 2))
    return name in size.names and len(set(map(size.evaluate, points))) > 1


def _assign_threads(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    if isinstance(node, n.Reduce) and _is_threaded(node):  # threads need their own accumulators
        return sdfg.replace(node, node.but(schedule=n.Schedule.UNSCHEDULED))
    if node.schedule is not n.Schedule.UNSCHEDULED or node.contains(n.Library):
        return sdfg
    around = sdfg.ancestors(node)
    if any(map(_is_threaded, [*around, *n.walk(node.body)])):
        return sdfg
    if any(
        sdfg.containers[name].storage is Storage.HANDLE for name in node.writes - node.inner_names
    ):
        return sdfg
    if isinstance(node, n.Reduce) and any(_had_too_little_work(outer) for outer in around):
        return sdfg
    if is_too_small_for_threads(sdfg, node):
        return sdfg
    is_last = is_innermost(node) and len(node.axes) == 1
    count = 1 if isinstance(node, n.Reduce) else axes_for_threads(node)
    if not is_last and all((axis.size.constant or _FEW) < _FEW for axis in node.axes[:count]):
        return sdfg.replace(node, split(node, count).but(schedule=n.Schedule.SEQUENTIAL))
    if isinstance(node, n.Reduce):
        return _split_among_threads(sdfg, node, target)
    threaded = split(node, count).but(schedule=n.Schedule.THREADS)
    sdfg = sdfg.replace(node, threaded)
    return tile(sdfg, threaded, (_RUN,)) if is_last and is_vectorizable_body(node) else sdfg


def _split_among_threads(sdfg: SDFG, node: n.Reduce, target: Target) -> SDFG:
    """The shares set the order of combining, so they follow the threads only if it cannot show."""
    into_arrays = any(
        not access.memlet.names.isdisjoint(node.inner_names)
        for name in node.accumulators
        for access in updates(sdfg, node, name)[1]
    )
    is_exact = all(sdfg.containers[name].dtype.kind in "biu" for name in node.accumulators)
    parts = target.threads if into_arrays and is_exact else _SHARES
    inner = (axis for x in n.walk([node]) for axis in getattr(x, "axes", ()))
    is_uneven = any(_grows(axis.size, node.axes[0].name) for axis in inner)
    grain, is_sparing = THREADING_WORK // 2, into_arrays and not is_exact
    return split_in_shares(sdfg, node, parts, grain, is_uneven, n.Schedule.THREADS, is_sparing)


def _assign_lanes(sdfg: SDFG, node: n.Map) -> SDFG:
    if node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    with suppress(Refused):
        if not _gathers_a_segment(sdfg, node):
            return vectorize(sdfg, node)
    return sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL))


def _gathers_a_segment(sdfg: SDFG, node: n.Map) -> bool:
    """As a row of a sparse matrix does. Most are short, and gathers would not repay the lanes."""
    if not node.accumulated or not (parent := sdfg.parents[node]) or is_costly(node):
        return False
    loaded = {x.name for x in n.walk([parent]) if isinstance(x, n.Let) and x.inputs}
    gathers = any(m.names & loaded & node.inner_names for x in node.body for m in x.inputs)
    return gathers and not loaded.isdisjoint(node.axes[-1].size.names)
