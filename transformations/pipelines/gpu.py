"""The automatic GPU scheduler. Transformations prove legality; this file decides profitability.

Sizes are symbols, so where the best schedule depends on them, the host chooses among several
kernels at run time (multiversioning).
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from dataflow.analysis.accesses import accesses
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.cost import is_shorter_than, operations
from dataflow.analysis.kernels import THREADS, WARP, is_outermost, kernel_around
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import normalize, rectangular, rewrite, split
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import ZERO, Index, maximum, minimum, product
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.settings import config
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, sweep, whole
from dataflow.transformations.framework.versioning import Step, multiversion
from dataflow.transformations.gpu.contractions import tile_contraction
from dataflow.transformations.gpu.fixed_point import scatter_in_fixed_point
from dataflow.transformations.gpu.histograms import fits_in_shared, privatize_in_shared
from dataflow.transformations.gpu.interleaving import interleave
from dataflow.transformations.gpu.mapping import guard_span, spans_fit_condition, spread_reduction
from dataflow.transformations.gpu.memory import fits_in_kernel
from dataflow.transformations.gpu.reductions import (
    BLOCKS,
    in_partial_reductions,
    reduction_in,
    with_own_accumulators,
)
from dataflow.transformations.gpu.scans import parallel_scan
from dataflow.transformations.gpu.scatters import (
    copies_for,
    gets_atomics,
    is_assignment,
    is_scatter,
    with_inner_axes,
)
from dataflow.transformations.gpu.sorted_scatters import sort_scatter
from dataflow.transformations.gpu.sorting import expand_sort
from dataflow.transformations.gpu.swizzle import pragma_swizzle, vector_accesses
from dataflow.transformations.gpu.thread_mapping import coarsen, inner_work
from dataflow.transformations.gpu.tiles import tile_in_shared
from dataflow.transformations.gpu.time_tiles import tile_time_in_shared
from dataflow.transformations.loops.nests import (
    flatten,
    skew,
)
from dataflow.transformations.loops.parallelize import loop_to_map
from dataflow.transformations.loops.reductions import UpdatedPart
from dataflow.transformations.memory.in_place import compute_in_place
from dataflow.transformations.pipelines import gpu_rows
from dataflow.transformations.pipelines.gpu_shapes import (
    is_along_rows,
    trip_count,
)
from dataflow.transformations.simplify.control_flow import fold_conditions

_FULL = BLOCKS * THREADS  # threads that fill a large GPU
_CHEAP = 48  # operations: beyond them a thread has enough to do
_SHORT = 8
_LONG_FRONT = 128  # cells that one thread takes longer for than a launch does
_LONG_SCATTER = 2**15  # updates that pay for the launches of a sort
_UPDATES_PER_BIN = 64  # that pay for clearing and merging private copies
_FEW_BINS = 16  # for which a private copy in each thread is quicker than atomics
_MANY_BINS = 2**26  # whose sums in fixed point take over a gigabyte
_MANY_READS = 16  # of nearby elements: with fewer, the L1 cache serves a stencil more cheaply


def _contract(sdfg: SDFG, node: n.Map) -> SDFG:
    """Tile a contraction where it has at least a warp of rows and of columns."""
    sdfg, node = with_own_accumulators(sdfg, node)
    sides = (at_most(WARP, axis.size) for axis in node.axes[-2:])
    pays = all_of(*sides, at_most(_SHORT, trip_count(reduction_in(node))))
    return multiversion(sdfg, node, (pays, tile_contraction))


def _split_columns(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split a column reduction into partial reductions, where the columns are few and long."""
    if is_along_rows(sdfg, node) or len(list(inner_work(node.body))) > 1:
        return sdfg
    sdfg, node = with_own_accumulators(sdfg, node)
    length = reduction_in(node).axes[0].size
    parts = minimum(Index.of(_FULL) // maximum(trip_count(node), 1), length // WARP)
    pays = all_of(at_most(_SHORT * WARP, length), at_most(trip_count(node), _FULL // _SHORT))
    return multiversion(
        sdfg, node, (pays, partial(in_partial_reductions, parts=parts, by_blocks=False))
    )


def _sum_in_fixed_point(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Give a float scatter reproducible atomics, unless its target is tiny, or vast and sparse."""
    if not is_scatter(node) or gets_atomics(sdfg, node):
        return sdfg
    if (merged := with_inner_axes(sdfg, node)) is not sdfg:
        return merged
    size = sum((product(UpdatedPart.of(sdfg, node, x).shape) for x in node.accumulators), ZERO)
    count = trip_count(split(node, rectangular(node.axes)))
    pays = all_of(less(_FEW_BINS, size), at_most(size, maximum(count, _MANY_BINS)))
    return multiversion(sdfg, node, (pays, scatter_in_fixed_point))


def _privatize_bins(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Privatise a scatter in shared memory, where many updates go to few elements."""
    if not (is_scatter(node) and gets_atomics(sdfg, node)):
        return sdfg
    if rectangular(node.axes) > 1:
        return flatten(sdfg, node)
    bins = sdfg.containers[node.accumulators[0]].size
    pays = at_most(_UPDATES_PER_BIN * bins, trip_count(node))
    return multiversion(sdfg, node, (all_of(fits_in_shared(sdfg, node), pays), privatize_in_shared))


def _sort_large_scatter(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Sort a scatter that has no atomics, where its target is too large for many private copies."""
    if not is_scatter(node) or gets_atomics(sdfg, node):
        return sdfg
    if (merged := with_inner_axes(sdfg, node)) is not sdfg:
        return merged
    if rectangular(node.axes) > 1:
        return flatten(sdfg, node)
    count, size = trip_count(node), sum((sdfg.containers[x].size for x in node.accumulators), ZERO)
    pays = at_most(_LONG_SCATTER, count)
    if not has_ordered_writes(sdfg, node.body):
        pays = all_of(pays, less(copies_for(count, size), THREADS))
    elif is_assignment(node):  # only its last store counts, and that is quicker to find
        return sdfg
    return multiversion(sdfg, node, (pays, sort_scatter))


def _stage_in_shared(sdfg: SDFG, node: n.Map) -> SDFG:
    """Stage a map's reads in shared memory, unless it is too thin for square tiles."""
    is_thin = any(is_shorter_than(axis.size, WARP // 2) for axis in node.axes[-2:])
    return sdfg if is_thin else tile_in_shared(sdfg, node, _MANY_READS)


def _is_memory_bound(node: n.Map) -> bool:
    """Whether a map is memory-bound, and large enough for that to matter."""
    if node.errors or any(child.contains(n.Scope, n.While) for child in node.body):
        return False
    is_small = is_shorter_than(trip_count(node), _FULL // _SHORT)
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
    if is_shorter_than(loop.axis.size, THREADS) or not is_outermost(sdfg, loop):
        return sdfg
    return multiversion(sdfg, loop, (spans_fit_condition(sdfg, loop), parallel_scan))


def _in_wavefronts(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Fill a large dynamic-programming table by antidiagonals, with a launch for each."""
    nest = perfect_nest(loop)
    if len(nest) < 2 or not isinstance(nest[1], n.Loop) or not is_outermost(sdfg, loop):
        return sdfg
    if any(x.contains(n.Map) for x in loop.body):
        return sdfg
    pays = all_of(*(at_most(_LONG_FRONT, scope.axes[0].size) for scope in nest[:2]))

    try:
        return multiversion(sdfg, loop, (pays, partial(_skewed, factor=1)))
    except Refused:  # a cell may need the one above it to the right
        return multiversion(sdfg, loop, (pays, partial(_skewed, factor=2)))


def _skewed(sdfg: SDFG, outer: n.Loop, factor: int) -> SDFG:
    inner = cast(n.Loop, outer.body[0])
    nest = normalize(outer.but(body=(normalize(inner),)))
    sdfg = skew(sdfg.replace(outer, nest), nest, factor)
    sdfg = loop_to_map(sdfg, sdfg.binder(outer.axis.name))
    front = sdfg.binder(outer.axis.name)  # too short to give a thread several cells
    return sdfg.replace(front, front.but(schedule=n.Schedule.GRID))


def _serialize_short_maps(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Leave a loop whose maps are all tiny to one thread, which costs less than their launches."""
    maps = [x for x in n.walk(loop.body) if isinstance(x, n.Map)]
    if not is_outermost(sdfg, loop) or not fits_in_kernel(sdfg, loop):
        return sdfg
    is_free = all(x.schedule is n.Schedule.UNSCHEDULED for x in maps)
    are_tiny = (
        is_shorter_than(trip_count(x), _SHORT) and not x.contains(n.Loop, n.While) for x in maps
    )
    if not (is_free and all(are_tiny)):
        return sdfg

    def serial(node: n.Node) -> list[n.Node] | None:
        return [node.but(schedule=n.Schedule.SEQUENTIAL)] if isinstance(node, n.Map) else None

    return sdfg.replace(loop, *rewrite([loop], serial, n.Map))


def _tile_time(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Take several steps of a memory-bound stencil in each launch."""
    maps = [x for x in loop.body if isinstance(x, n.Map)]
    if len(maps) != 1 or not _would_be_kernel(sdfg, maps[0]) or not _is_memory_bound(maps[0]):
        return sdfg
    fills_tiles = all_of(*(at_most(WARP, axis.size) for axis in maps[0].axes))
    return multiversion(sdfg, loop, (fills_tiles, tile_time_in_shared))


def _once_each(step: Step, kind: type[n.Map] = n.Map) -> Callable[[SDFG, Target], SDFG]:
    """Make a pass that tries a step on each unscheduled map of a class that would be a kernel.

    A map that the step keeps as a fallback is not tried again.
    """

    def run(sdfg: SDFG, target: Target) -> SDFG:
        seen: set[str] = set()

        def on_kernel(sdfg: SDFG, node: n.Map) -> SDFG:
            if node.axes[0].name in seen or not _would_be_kernel(sdfg, node):
                return sdfg
            if (count := rectangular(node.axes)) < len(node.axes):
                return sdfg.replace(node, split(node, count))
            if type(node) is not kind:
                return sdfg
            stepped = step(sdfg, node)
            if node in stepped.parents:
                seen.add(node.axes[0].name)
            return stepped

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
    Pass("compute_in_place", sweep(n.Map, compute_in_place)),
    Pass("map_to_loop", sweep(n.Loop, _serialize_short_maps, outermost_first=True)),
    Pass("tile_time_in_shared", sweep(n.Loop, _tile_time)),
    Pass("guard_span", sweep(n.Map, guard_span)),
    Pass("split_rows_across_grid", _once_each(gpu_rows.split_long_rows)),
    Pass("rows_in_turn", _once_each(gpu_rows.serialize_few_rows)),
    Pass("rows_in_turn", _once_each(gpu_rows.serialize_few_rows, n.Reduce)),
    Pass("parallel_scan", sweep(n.Loop, _scan_on_grid)),
    Pass("skew", sweep(n.Loop, _in_wavefronts)),
    Pass("scatter_in_fixed_point", _once_each(_sum_in_fixed_point, n.Reduce)),
    Pass("privatize_in_shared", _once_each(_privatize_bins, n.Reduce)),
    Pass("sort_scatter", _once_each(_sort_large_scatter, n.Reduce)),
    Pass("spread_reductions", _once_each(spread_reduction, n.Reduce)),
    Pass("tile_contraction", _once_each(_contract)),
    Pass("split_across_grid", _once_each(_split_columns)),
    Pass("map_to_blocks", _once_each(gpu_rows.block_for_each_row)),
    Pass("tile_in_shared", _once_each(_stage_in_shared)),
    Pass("pragma_swizzle", _once_each(_mark_vectors)),
    Pass("coarsen", _once_each(_coarsen_threads)),
    Pass("interleave", sweep(n.Map, _interleave_in_thread)),
    Pass("fold_conditions", whole(fold_conditions)),
)
