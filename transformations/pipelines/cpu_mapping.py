"""The default CPU mapping: threads for the outermost map and SIMD lanes for the innermost."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import partial

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import THREADING_WORK, is_shorter_than, work
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import split
from dataflow.ir.index import Index
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.cpu.mapping import (
    axes_for_threads,
    fits_in_threads,
    is_innermost,
    is_vectorizable_body,
    vectorize,
)
from dataflow.transformations.cpu.vector_idioms import hoist_divisions
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.loops.nests import tile
from dataflow.transformations.loops.reductions import accumulate_locally, split_in_chunks, updates
from dataflow.transformations.pipelines.cpu_lanes import profitable_lanes

_CHUNK = 1024  # iterations of an innermost map that a thread takes at a time
_FEW = 8  # iterations: too few to divide among threads, if the work lies in inner loops
_PARTIALS = 64  # partial results of a threaded reduction


def map_to_cpu(sdfg: SDFG, target: Target) -> SDFG:
    """Give every unscheduled map a CPU schedule: threads, SIMD lanes or a sequential loop."""
    assign_threads = partial(_assign_threads, target=target)
    sdfg = everywhere(sdfg, n.Map, assign_threads, outermost_first=True, name="assign_threads")
    sdfg = everywhere(sdfg, n.Reduce, accumulate_locally, outermost_first=True)
    assign_lanes = partial(_assign_lanes, target=target)
    return hoist_divisions(everywhere(sdfg, n.Map, assign_lanes, name="assign_lanes"))


def _is_threaded(node: n.Node) -> bool:
    return getattr(node, "schedule", None) is n.Schedule.THREADS


def is_too_small_for_threads(sdfg: SDFG, node: n.Node) -> bool:
    """Whether a node provably has too little work to repay threads, whatever the sizes."""
    facts = facts_at(sdfg, node)

    def is_small(amount: Index) -> bool:
        most = facts.upper_bound(amount, frozenset(amount.names | facts.bounds.keys()))
        return most is not None and (most.constant or 0) < THREADING_WORK

    # One long axis decides it, and is far cheaper to bound than the whole sum.
    sizes = (axis.size for x in n.walk([node]) for axis in getattr(x, "axes", ()))
    fixed = (size for size in sizes if size.names.isdisjoint(node.inner_names))
    return all(map(is_small, fixed)) and is_small(work(node))


def _had_too_little_work(node: n.Node) -> bool:
    """Whether a node is the sequential version of a reduction, for small run-time sizes."""
    is_serial = isinstance(node, n.Reduce) and node.schedule is n.Schedule.SEQUENTIAL
    return is_serial and node.axes[0].size.constant is None  # type: ignore[attr-defined]


def _grows(size: Index, name: str) -> bool:
    """Whether a size varies with a symbol in the middle of a long range, as in a triangle."""
    points = (defaultdict(lambda: _CHUNK**3, {name: k * _CHUNK}) for k in (1, 2))
    return name in size.names and len(set(map(size.evaluate, points))) > 1


def _assign_threads(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Run a map on threads, unless it is too small or is nested with a threaded map."""
    if isinstance(node, n.Reduce) and _is_threaded(node):  # threads need their own accumulators
        return sdfg.replace(node, node.but(schedule=n.Schedule.UNSCHEDULED))
    if node.schedule is not n.Schedule.UNSCHEDULED or not fits_in_threads(sdfg, node):
        return sdfg
    around = sdfg.ancestors(node)
    if any(map(_is_threaded, [*around, *n.walk(node.body)])):
        return sdfg
    if isinstance(node, n.Reduce) and any(_had_too_little_work(outer) for outer in around):
        return sdfg
    if is_too_small_for_threads(sdfg, node):
        return sdfg
    is_last = is_innermost(node) and len(node.axes) == 1
    count = 1 if isinstance(node, n.Reduce) else axes_for_threads(node)
    if not is_last and all(is_shorter_than(axis.size, _FEW) for axis in node.axes[:count]):
        return sdfg.replace(node, split(node, count).but(schedule=n.Schedule.SEQUENTIAL))
    if isinstance(node, n.Reduce):
        return _split_among_threads(sdfg, node, target)
    threaded = split(node, count).but(schedule=n.Schedule.THREADS)
    sdfg = sdfg.replace(node, threaded)
    return tile(sdfg, threaded, (_CHUNK,)) if is_last and is_vectorizable_body(node) else sdfg


def _split_among_threads(sdfg: SDFG, node: n.Reduce, target: Target) -> SDFG:
    """Split a reduction into partial reductions that run on threads.

    The number of chunks fixes the order of combining. So it follows the number of threads only for
    integers, whose result does not depend on that order.
    """
    into_arrays = any(
        not access.memlet.names.isdisjoint(node.inner_names)
        for name in node.accumulators
        for access in updates(sdfg, node, name)[1]
    )
    is_exact = all(sdfg.containers[name].dtype.kind in "biu" for name in node.accumulators)
    parts = target.threads if into_arrays and is_exact else _PARTIALS
    inner = (axis for x in n.walk([node]) for axis in getattr(x, "axes", ()))
    is_uneven = any(_grows(axis.size, node.axes[0].name) for axis in inner)
    grain, limits_copies = THREADING_WORK // 2, into_arrays and not is_exact
    return split_in_chunks(sdfg, node, parts, grain, is_uneven, n.Schedule.THREADS, limits_copies)


def _assign_lanes(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Vectorise an unscheduled map if that is legal and profitable, else make it sequential."""
    if node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    with suppress(Refused):
        if is_vectorizable_body(node) and (lanes := profitable_lanes(sdfg, node, target)):
            return vectorize(sdfg, node, lanes)
    return sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL))
