"""The automatic GPU scheduler. Transformations prove legality; this file decides profitability.

Sizes are symbols, so where the best schedule depends on them, the host chooses among several
kernels at run time (multiversioning).
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import by_stride, operations
from dataflow.analysis.kernels import THREADS, WARP, is_outermost, kernel_around
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, split
from dataflow.ir.expr import TRUE, all_of, at_most, less, negate
from dataflow.ir.index import Index, maximum, minimum, product
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.cpu.mapping import is_shorter_than
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, sweep, whole
from dataflow.transformations.gpu.contractions import tile_contraction
from dataflow.transformations.gpu.histograms import fits_in_shared, privatize_in_shared
from dataflow.transformations.gpu.interleaving import interleave
from dataflow.transformations.gpu.mapping import launches, maps_outermost, spread_reduction
from dataflow.transformations.gpu.memory import fits_in_kernel
from dataflow.transformations.gpu.reductions import (
    BLOCKS,
    in_partial_reductions,
    reduction_in,
    with_own_accumulators,
)
from dataflow.transformations.gpu.scans import RUN, parallel_scan
from dataflow.transformations.gpu.scatters import gets_atomics, is_scatter
from dataflow.transformations.gpu.sorting import expand_sort
from dataflow.transformations.gpu.swizzle import pragma_swizzle, vector_accesses
from dataflow.transformations.gpu.thread_mapping import coarsen, inner_work, map_to_blocks
from dataflow.transformations.gpu.tiles import tile_in_shared
from dataflow.transformations.loops.nests import (
    flatten,
    interchange,
    map_after_symbols,
    move_loop_into_map,
)
from dataflow.transformations.simplify.control_flow import fold_conditions

Step = Callable[[SDFG, Any], SDFG]
_MOST_ARGUMENTS = 56  # of up to 16 bytes each: OpenCL promises a kernel only 1024
_FULL = BLOCKS * THREADS  # threads that fill a large GPU
_LONG_ROW = 40_000  # elements that one block takes as long for as a few launches do
_LONG_ROW_FOR_THREAD = 1000  # likewise
_FEW_COLUMNS = _FULL // 32
_CHEAP = 48  # operations: beyond them a thread has enough to do
_SHORT = 8
_SEGMENT_THREADS = 2 * WARP
_UPDATES_PER_BIN = 64  # that pay for clearing and merging private copies
_MANY_READS = 16  # of nearby elements: with fewer, the L1 cache serves a stencil more cheaply
_NEAR = 4  # elements: neighbouring threads at this stride still use most of what they fetch


def coalesce(sdfg: SDFG, node: n.Map) -> SDFG:
    """Reorder axes for coalesced access: parallel axes outermost, and the contiguous one last."""
    if node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    with suppress(Refused):
        return maps_outermost(sdfg, node)
    if len(node.body) > 1 and (inner := map_after_symbols(sdfg, node)):
        if type(node) is type(inner) is n.Map and inner.schedule is n.Schedule.UNSCHEDULED:
            body = (*node.body[:-1], *inner.body)  # each thread works out the symbols for itself
            return sdfg.replace(node, node.but(axes=node.axes + inner.axes, body=body))
    if not 1 < len(node.axes) == rectangular(node.axes) or is_scatter(node):
        return sdfg
    touched = accesses(node.body)
    # Between a read and a write that disagree, the write decides.
    stored = by_stride(sdfg, node.axes, (access.memlet for access in touched if access.writes))
    best = by_stride(sdfg, stored, (access.memlet for access in touched))[-1]
    if best is node.axes[-1]:
        return sdfg
    order = sorted(range(len(stored)), key=lambda k: node.axes[k] is best)
    if isinstance(node, n.Reduce):
        return interchange(sdfg, node, order)
    return sdfg.replace(node, node.but(axes=tuple(node.axes[k] for k in order)))


def sink_recurrence(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Move a loop along an array into the elementwise map that it holds, so it is one launch.

    A time loop stays on the host, since no array bounds it and a kernel cannot be interrupted.
    """
    inner = map_after_symbols(sdfg, loop)
    if type(inner) is not n.Map or any(inner_work(inner.body)) or not is_outermost(sdfg, loop):
        return sdfg
    is_along_array = any(loop.axis.name in memlet.names for memlet in n.memlets(inner.body))
    return move_loop_into_map(sdfg, loop) if is_along_array else sdfg


def _is_along_rows(sdfg: SDFG, node: n.Map) -> bool:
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


def axes_to_fuse(sdfg: SDFG, first: n.Map, second: n.Map) -> int:
    """Decide how many axes of two maps to fuse on a GPU, or 0 for none.

    It is all axes, or all but a row that a block's threads will divide. Any other partial fusion
    would leave the remaining axes to a single thread.
    """
    outer, inner = sorted((first, second), key=lambda node: len(node.axes))
    given = (first.names | second.names) - first.inner_names - second.inner_names
    fits = len(given) <= _MOST_ARGUMENTS and not any(x.contains(n.Library) for x in (first, second))
    return len(outer.axes) if fits and _share_a_schedule(sdfg, outer, inner) else 0


def _share_a_schedule(sdfg: SDFG, outer: n.Map, inner: n.Map) -> bool:
    """Whether one kernel schedule suits both maps. `outer` has no more axes than `inner`."""
    is_same_rank = len(outer.axes) == len(inner.axes)
    if is_scatter(outer) or is_scatter(inner):
        return (
            is_same_rank
            and _suits_scatter(sdfg, outer, inner)
            and _suits_scatter(sdfg, inner, outer)
        )
    looping = [node for node in (outer, inner) if any(inner_work(node.body))]
    # A scan by a block has barriers in loops. PoCL miscompiles a kernel with several such.
    if any(node.contains(n.Loop) and _is_along_rows(sdfg, node) for node in looping):
        return False
    if is_same_rank:
        directions = {_is_along_rows(sdfg, node) for node in looping}
        return not looping or (type(outer) is type(inner) and len(directions) == 1)
    rows = {_count(x) for x in inner_work(outer.body) if isinstance(x, n.Map)}
    rest = product(axis.size for axis in inner.axes[len(outer.axes) :])
    is_row = type(outer) is type(inner) is n.Map and rest in rows and _is_along_rows(sdfg, outer)
    return is_row and inner not in looping


def _suits_scatter(sdfg: SDFG, node: n.Map, other: n.Map) -> bool:
    """Whether a map is a scatter, or is elementwise and the other one will be a plain kernel."""
    is_elementwise = type(node) is n.Map and not any(inner_work(node.body))
    return is_scatter(node) or (is_elementwise and gets_atomics(sdfg, other))


def _when(sdfg: SDFG, node: n.Map, condition: Expr, step: Step) -> SDFG:
    """Apply a step to a map under a run-time condition, and keep the original as the fallback."""
    if condition.names & node.inner_names:
        raise Refused("The sizes differ from one iteration to the next.")
    facts = facts_at(sdfg, node)
    if facts.holds(negate(condition)):
        return sdfg
    if facts.holds(condition):
        return step(sdfg, node)
    (copy,) = clone([node], sdfg.fresh_names())
    branch = n.Branch(condition, (copy,), (node,), source=node.source)
    return step(sdfg.replace(node, branch), copy)


def _count(node: n.Scope) -> Index:
    return product(axis.size for axis in node.axes)


def _width(sdfg: SDFG, node: n.Map) -> Index:
    """Estimate how many threads the loops inside a map could use, from sizes the host knows."""
    widths = []
    for scope in inner_work(node.body):
        if isinstance(scope, n.Scope):
            most = facts_at(sdfg, scope).upper_bound(_count(scope), node.inner_names)
            if most is not None and _is_segment(node, scope):
                most //= maximum(_count(node), 1)
            if most is not None:
                widths.append(most // RUN if isinstance(scope, n.Loop) else most)
    if not widths:
        raise Refused("The sizes depend on the data.")
    return maximum(*widths)


def _is_segment(node: n.Map, scope: n.Scope) -> bool:
    """Whether a loop covers a part of an array that data delimits, as a sparse matrix's row does.

    The parts of all iterations then share that array's length.
    """
    loaded = {x.name for x in n.walk(node.body) if isinstance(x, n.Let) and x.reads}
    along = (memlet for memlet in n.memlets(scope.body) if scope.axes[-1].name in memlet.names)
    return not loaded.isdisjoint(_count(scope).names) and all(
        memlet.names.isdisjoint(node.binds) for memlet in along
    )


def _contract(sdfg: SDFG, node: n.Map) -> SDFG:
    """Tile a contraction where it has at least a warp of rows and of columns."""
    sdfg, node = with_own_accumulators(sdfg, node)
    sides = (at_most(WARP, axis.size) for axis in node.axes[-2:])
    pays = all_of(*sides, at_most(_SHORT, _count(reduction_in(node))))
    return _when(sdfg, node, pays, tile_contraction)


def _split_columns(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split a column reduction into partial reductions, where the columns are few and long."""
    if _is_along_rows(sdfg, node) or len(list(inner_work(node.body))) > 1:
        return sdfg
    sdfg, node = with_own_accumulators(sdfg, node)
    length = reduction_in(node).axes[0].size
    parts = minimum(Index.of(_FULL) // maximum(_count(node), 1), length // WARP)
    pays = all_of(at_most(_SHORT * WARP, length), at_most(_count(node), _FULL // _SHORT))
    return _when(sdfg, node, pays, partial(in_partial_reductions, parts=parts, by_blocks=False))


def _privatize_bins(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Privatise a scatter in shared memory, where many updates go to few elements."""
    if not (is_scatter(node) and gets_atomics(sdfg, node)):
        return sdfg
    if rectangular(node.axes) > 1:
        return flatten(sdfg, node)
    bins = sdfg.containers[node.accumulators[0]].size
    pays = at_most(_UPDATES_PER_BIN * bins, _count(node))
    return _when(sdfg, node, all_of(fits_in_shared(sdfg, node), pays), privatize_in_shared)


def _rows_in_turn(sdfg: SDFG, node: n.Map) -> SDFG:
    """Where the rows are few and long, loop over them on the host and give each the grid."""
    try:
        map_to_blocks(sdfg, node)
        if not _is_along_rows(sdfg, node):
            return sdfg
        least = _LONG_ROW
    except Refused:  # so a row would get one thread
        if not all(isinstance(x, n.Map) for x in inner_work(node.body)):
            raise
        least = _LONG_ROW_FOR_THREAD
    pays = less(maximum(_count(node), 1) * least, _width(sdfg, node))
    return _when(sdfg, node, pays, lambda g, x: g.replace(x, x.but(schedule=n.Schedule.SEQUENTIAL)))


def _block_for_each_row(sdfg: SDFG, node: n.Map) -> SDFG:
    """Give each row a block, where the work in a row can occupy at least a warp."""
    pays: Expr = TRUE
    if not (_is_along_rows(sdfg, node) or is_shorter_than(_count(node), BLOCKS)):
        if len(list(inner_work(node.body))) < 2:  # `_split_columns` has had it
            return sdfg
        # Strided accesses waste less than a grid that is nearly empty.
        pays = all_of(at_most(_count(node), _FEW_COLUMNS), at_most(THREADS, _width(sdfg, node)))

    def on_blocks(sdfg: SDFG, node: n.Map) -> SDFG:
        sdfg = map_to_blocks(sdfg, node)
        kernel = sdfg.binder(node.axes[0].name)
        sized = kernel.but(threads=_SEGMENT_THREADS) if has_segments else kernel
        sdfg = sdfg.replace(kernel, sized)
        return sdfg.replace(sized, *launches(sdfg, sized))  # it may have to go in batches

    # Segments differ in length, and one long one would keep a single thread for long.
    scopes = (x for x in inner_work(node.body) if isinstance(x, n.Scope))
    has_segments = any(_is_segment(node, scope) for scope in scopes)
    least = _SHORT if has_segments else WARP
    return _when(sdfg, node, all_of(pays, at_most(least, _width(sdfg, node))), on_blocks)


def _stage_in_shared(sdfg: SDFG, node: n.Map) -> SDFG:
    """Stage a map's reads in shared memory, unless it is too thin for square tiles."""
    is_thin = any(is_shorter_than(axis.size, WARP // 2) for axis in node.axes[-2:])
    return sdfg if is_thin else tile_in_shared(sdfg, node, _MANY_READS)


def _is_memory_bound(node: n.Map) -> bool:
    """Whether a map is memory-bound, and large enough for that to matter."""
    if node.errors or any(child.contains(n.Scope, n.While) for child in node.body):
        return False
    is_small = is_shorter_than(_count(node), _FULL // _SHORT)
    return not is_small and sum(map(operations, n.walk(node.body))) <= _CHEAP


def _mark_vectors(sdfg: SDFG, node: n.Map) -> SDFG:
    """Mark a memory-bound map for vector loads and stores, if all its accesses can use them."""
    if config.disable_swizzle or not (_is_memory_bound(node) or config.force_swizzle):
        return sdfg
    ways = [sdfg]
    with suppress(Refused):
        ways.insert(0, flatten(sdfg, node))
    place = list(sdfg.walk()).index(node)
    for way in ways:
        own: Any = list(way.walk())[place]
        moving = {a.memlet for a in accesses(own.body) if own.axes[-1].name in a.memlet.names}
        lanes = 4 if all(memlet.dtype.itemsize <= 4 for memlet in moving) else 2
        if not moving or is_shorter_than(own.axes[-1].size, WARP):
            continue
        marked = pragma_swizzle(way, own, lanes)
        reads, writes = vector_accesses(marked, marked.binder(own.axes[-1].name))
        if moving <= {*reads, *writes} or (config.force_swizzle and way is sdfg):
            return marked
    return sdfg


def _coarsen_threads(sdfg: SDFG, node: n.Map) -> SDFG:
    """Apply thread coarsening to a memory-bound map."""
    has_rows = not is_shorter_than(node.axes[-2:][0].size, _SHORT)
    return coarsen(sdfg, node) if _is_memory_bound(node) and has_rows else sdfg


def _interleave_in_thread(sdfg: SDFG, node: n.Map) -> SDFG:
    """Interleave the few cheap iterations that a tile gives a thread, if they read any array."""
    parent = sdfg.parents[node]
    is_remainder = isinstance(parent, n.Branch) and node in parent.otherwise
    is_tile = node.schedule is n.Schedule.SEQUENTIAL and node.axes[0].size.constant is None
    if is_remainder or not is_tile or not kernel_around(sdfg, node) or config.force_swizzle:
        return sdfg
    is_flat = not any(child.contains(n.Scope) for child in node.body)
    is_cheap = sum(map(operations, n.walk(node.body))) <= 2 * _CHEAP
    return interleave(sdfg, node) if is_flat and is_cheap and node.reads else sdfg


def _scan_on_grid(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Run a long outermost running total as a parallel scan."""
    is_short = is_shorter_than(loop.axis.size, THREADS)
    return sdfg if is_short or not is_outermost(sdfg, loop) else parallel_scan(sdfg, loop)


def _once_each(step: Step, kind: type[n.Map] = n.Map) -> Callable[[SDFG, Target], SDFG]:
    """Make a pass that tries a step on each unscheduled map of a class that would be a kernel.

    A plain map is tried once, since the step may keep it as a fallback.
    """

    def run(sdfg: SDFG, target: Target) -> SDFG:
        seen: set[str] = set()

        def on_kernel(sdfg: SDFG, node: n.Map) -> SDFG:
            if node.axes[0].name in seen or not _would_be_kernel(sdfg, node):
                return sdfg
            if (count := rectangular(node.axes)) < len(node.axes):
                return sdfg.replace(node, split(node, count))
            if type(node) is n.Map:
                seen.add(node.axes[0].name)
            return step(sdfg, node) if type(node) is kind else sdfg

        name = step.__name__.lstrip("_")
        return everywhere(sdfg, n.Map, on_kernel, outermost_first=True, name=name)

    return run


def _would_be_kernel(sdfg: SDFG, node: n.Map) -> bool:
    """Whether a map is outermost, fits in a kernel, and has no GPU schedule at any depth."""
    is_open = node.schedule is n.Schedule.UNSCHEDULED and is_outermost(sdfg, node)
    is_free = not any(getattr(x, "schedule", None) in _CHOSEN for x in n.walk(node.body))
    return is_open and is_free and fits_in_kernel(sdfg, node)


_CHOSEN = (n.Schedule.GRID, n.Schedule.BLOCK, n.Schedule.SWIZZLE)
PASSES = (
    Pass("expand_sort", sweep(n.HostCall, expand_sort)),
    Pass("rows_in_turn", _once_each(_rows_in_turn)),
    Pass("parallel_scan", sweep(n.Loop, _scan_on_grid)),
    Pass("privatize_in_shared", _once_each(_privatize_bins, n.Reduce)),
    Pass("spread_reductions", _once_each(spread_reduction, n.Reduce)),
    Pass("tile_contraction", _once_each(_contract)),
    Pass("split_across_grid", _once_each(_split_columns)),
    Pass("map_to_blocks", _once_each(_block_for_each_row)),
    Pass("tile_in_shared", _once_each(_stage_in_shared)),
    Pass("pragma_swizzle", _once_each(_mark_vectors)),
    Pass("coarsen", _once_each(_coarsen_threads)),
    Pass("interleave", sweep(n.Map, _interleave_in_thread)),
    Pass("fold_conditions", whole(fold_conditions)),
)
