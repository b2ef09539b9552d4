"""Profitability heuristics for the passes that form kernels.

Each function applies a transformation only where it should pay, and else returns the graph as it
is. The transformation itself proves that it is legal.
"""

from __future__ import annotations

from itertools import islice
from typing import cast

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.cost import by_stride, is_costly, magnitude, operations
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, is_index_condition
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.settings import config
from dataflow.transformations.algebra.complex_pairs import (
    complex_sums,
    has_real_formula,
    split_complex,
)
from dataflow.transformations.algebra.distances import compare_squares
from dataflow.transformations.cpu.mapping import is_innermost, is_vectorizable_body
from dataflow.transformations.cpu.stacks import map_over_lines
from dataflow.transformations.framework.registry import shares_data
from dataflow.transformations.loops.checks import check_extremes, range_checks
from dataflow.transformations.loops.fusion import fuse_maps
from dataflow.transformations.loops.index_set_splitting import split_at_wrap, split_interior
from dataflow.transformations.loops.iterations import hoist_invariants, invariants
from dataflow.transformations.loops.nests import interchange, merge_inner_map, sink_guard, unroll
from dataflow.transformations.loops.parallelize import sink_reduction, sole_map
from dataflow.transformations.loops.producers import (
    Production,
    inlined,
    iteration_of,
    merge_overwrite,
    production,
)
from dataflow.transformations.loops.segments import segments, with_segmented_loops
from dataflow.transformations.memory.buffers import shrink_buffer
from dataflow.transformations.memory.double_buffers import double_buffer
from dataflow.transformations.memory.handle_to_value import hold_by_value
from dataflow.transformations.memory.promotion import promote_to_scalars
from dataflow.transformations.memory.scalar_replacement import split_into_scalars
from dataflow.transformations.pipelines.gpu_forming import axes_to_fuse, with_short_axis_in_thread
from dataflow.transformations.simplify.control_flow import branch_to_select

SHORT = 4  # iterations that are unrolled
_FEW_TERMS = 12  # of a sum of whole arrays that is unrolled
_TINY_ARRAY = 64  # elements: cheaper to copy than to allocate
_WORTH_LANES = 24  # operations that gain more from vector lanes than from staying in registers
_UNROLLED_NODES = 64
_TRIVIAL, _RECOMPUTED = 2, 48  # operations: worth repeating anywhere, and at a few places in all
_BROADCAST_FACTOR = 16  # more on a GPU, where the array would be far larger than its inputs
_LONGEST_BODY = 48  # nodes that inlining copies
_SEGMENT_LOOPS = 4  # that may replace one, since each mispredicts the end of every segment
_FUSION_WINDOW = 6  # earlier maps that one map tries to join
_FUSION_DISTANCE = 128  # nodes that it looks back for them, which keeps the time linear


def is_short(extent: Index, most: int = SHORT) -> bool:
    """Return whether an extent is a constant from 1 to `most`."""
    return extent.constant is not None and 0 < extent.constant <= most


def hoist_arrays(sdfg: SDFG, loop: n.Loop | n.While, target: Target) -> SDFG:
    """Apply LICM if it hoists a reduction, a call or a costly map, or on a GPU fills a table.

    The C compiler hoists scalars itself, and a cheap array is better fused than stored. A table
    would cost a launch in each iteration.
    """
    if not any(child.contains(n.Map, n.Library, n.HostCall) for child in loop.body):
        return sdfg
    moved = invariants(sdfg, loop)
    heavy = (n.Reduce, n.Library, n.HostCall)
    pays = any(x.contains(*heavy) or (x.children and is_costly(x)) for x in moved)
    pays |= target.is_gpu and any(isinstance(x, n.Tasklet) and x.output.index for x in moved)
    return hoist_invariants(sdfg, loop) if pays else sdfg


def inline_if_cheap(sdfg: SDFG, producer: n.Map, target: Target) -> SDFG:
    """Inline a producer unless that recomputes too much or prevents vectorisation."""
    found = production(sdfg, producer)
    name, cost = found.store.output.container, sum(map(operations, producer.body)) - 1
    reads = [access for access in accesses(found.readers) if access.memlet.container == name]
    if not target.is_gpu and any(_would_divide(sdfg, found, read) for read in reads):
        return sdfg
    if cost > _TRIVIAL:
        in_while = any(node.contains(n.While) for node in found.readers)
        if in_while or any(_is_repeated(sdfg, found, read) for read in reads):
            return sdfg
        places = len({read.memlet for read in reads})
        budget = _RECOMPUTED
        if target.is_gpu:
            budget *= _BROADCAST_FACTOR if _is_broadcast(producer) else 2
        if (places > 1 and places * cost > budget) or len(found.lets) > _LONGEST_BODY:
            return sdfg
        loses_lanes = _is_heavy(producer) and not all(map(_runs_in_lanes, found.readers))
        if not target.is_gpu and (loses_lanes or (places > 1 and is_costly(producer))):
            return sdfg
        # Two loops may round differently, and `d == d.max()` would then find nothing.
        in_several_loops = len({read.axes for read in reads}) > 1
        if in_several_loops and config.math == "fast" and _may_contract(producer):
            return sdfg
    return inlined(sdfg, found)


def inline_masked_rows(sdfg: SDFG, producer: n.Map, target: Target) -> SDFG:
    """Inline a producer of whole rows under a mask, as `x[mask]` of a matrix is."""
    match producer.body:
        case (*_, n.Branch(_, (n.Map(),), ())) if not producer.accumulated:
            name = producer.axes[0].name
            trial = sink_guard(sdfg, producer)
            trial = merge_inner_map(trial, cast(n.Map, trial.binder(name)))
            result = inline_if_cheap(trial, cast(n.Map, trial.binder(name)), target)
            return sdfg if result is trial else result
    return sdfg


def inline_segments_if_light(sdfg: SDFG, producer: n.Map) -> SDFG:
    """Inline a fill in segments, unless its readers need long vectors, or would be run too often.

    Each run of a reader walks all the segments, however few elements it reads.
    """
    found, around = segments(sdfg, producer), set(sdfg.ancestors(producer))
    length = found.allocation.container.shape[0]

    def pays(reader: n.Map) -> bool:
        repeats = [x for x in sdfg.ancestors(reader) if isinstance(x, n.Scope | n.While)]
        repeats = [x for x in repeats if x not in around]
        is_whole = reader.axes[0] == n.Axis.over(reader.axes[0].name, length)
        is_in_turn = not any(isinstance(x, n.Map) for x in repeats)
        # A scatter by all the segments has about as much work as that walk.
        return not _is_heavy(reader) and (
            not repeats or (is_whole and is_in_turn and _scatters(reader))
        )

    is_worth_it = len(found.consumers) <= _SEGMENT_LOOPS and all(map(pays, found.consumers))
    return with_segmented_loops(sdfg, found) if is_worth_it else sdfg


def _would_divide(sdfg: SDFG, found: Production, read: Access) -> bool:
    """Return whether inlining would leave a division for each element that is read.

    The quotient and remainder of a flattened index cancel in the packed temporary, but not in
    strided operands. `unflatten` can remove those of a plain axis.
    """

    operands = [memlet for node in found.producer.body for memlet in node.inputs]
    if not any(index.calls for memlet in (read.memlet, *operands) for index in memlet.index):
        return False
    varying = frozenset().union(*(reader.inner_names for reader in found.readers))
    axes = {axis.index for axis in read.axes}

    def divisions(memlet: Memlet) -> set[str]:
        calls = sdfg.containers[memlet.container].offset(memlet.index).calls
        by_size = (x for x in calls if x.function == "floordiv" and x.args[1].constant is None)
        return {x for x in by_size if x.args[0] not in axes and x.args[0].names & varying}

    point = iteration_of(found.producer, found.store, read.memlet)
    return any(divisions(x.substitute(point)) - divisions(read.memlet) for x in operands)


def _is_broadcast(node: n.Map) -> bool:
    """Return whether a map has two long axes, and nothing that it reads follows them all."""
    long = {axis.name for axis in node.axes if not is_short(axis.size)}
    reads = (access.memlet for access in accesses(node.body) if not access.writes)
    return len(long) > 1 and all(
        read.names.isdisjoint(node.inner_names - set(node.binds)) and not long <= read.names
        for read in reads
    )


def patch_broadcast(sdfg: SDFG, patch: n.Map) -> SDFG:
    """Merge an overwrite into the broadcast before it, so that the array need not be stored."""
    _, region, position = sdfg.place(patch)
    nearby = reversed(region[max(position - _FUSION_DISTANCE, 0) : position])
    producer = None if patch.reads else next((x for x in nearby if x.writes & patch.writes), None)
    if isinstance(producer, n.Map) and _is_broadcast(producer):
        return merge_overwrite(sdfg, producer, patch)
    return sdfg


def _is_repeated(sdfg: SDFG, found: Production, read: Access) -> bool:
    """Return whether one access is likely to read each element several times."""
    inner = frozenset().union(*(reader.inner_names for reader in found.readers))
    loaded = inner - {axis.name for axis in read.axes}
    if any(axis.stop.names & loaded and axis.name in read.memlet.names for axis in read.axes):
        return len(read.axes) > len(found.producer.axes) + 1  # segments, as of a sparse matrix
    # A gather takes fewer elements than there are if a mask has chosen them.
    given = {name for array in sdfg.arguments for name in array.names}
    is_lookup = read.memlet.names & loaded and all(a.stop.names <= given for a in read.axes)
    return bool(is_lookup) or len(read.axes) > len(found.producer.axes)


def _may_contract(node: n.Node) -> bool:
    """Return whether a node has a float product or quotient, which fast math may contract."""
    terms = (term for term in node.walk() if isinstance(term, Op))
    return any(t.operator in ("multiply", "divide") and t.dtype.kind in "fc" for t in terms)


def _runs_in_lanes(node: n.Node) -> bool:
    """Return whether all the innermost loops in a node can be vectorised."""
    if node.contains(n.While):
        return False
    innermost = [x for x in n.walk([node]) if isinstance(x, n.Scope) and is_innermost(x)]
    return all(isinstance(x, n.Map) and _vectorizes(x) for x in innermost)


def _vectorizes(node: n.Map) -> bool:
    return is_vectorizable_body(node) and not _scatters(node)


def _is_heavy(node: n.Map) -> bool:
    """Return whether a map has enough arithmetic to gain much from vectorisation."""
    return is_costly(node) or sum(map(operations, n.walk(node.body))) > _WORTH_LANES


def _scatters(node: n.Map) -> bool:
    """Return whether a reduction accumulates at an index that varies with the iteration."""
    outputs = [m for x in n.walk(node.body) for m in x.outputs if m.container in node.accumulated]
    return any(not node.inner_names.isdisjoint(memlet.names) for memlet in outputs)


def unit_stride_innermost(sdfg: SDFG, node: n.Map) -> SDFG:
    """Interchange a nest of maps so that the long axis with the least stride is innermost."""
    nest = perfect_nest(node)
    if not is_innermost(nest[-1]) or not all(isinstance(scope, n.Map) for scope in nest):
        return sdfg
    axes = [axis for scope in nest for axis in scope.axes]
    long = [axis for axis in axes if not is_short(axis.size)]
    if len(long) < 2:
        return sdfg
    best = by_stride(sdfg, long, (access.memlet for access in accesses(nest[-1].body)))[-1]
    if best is long[-1]:
        return sdfg
    order = [k for k, axis in enumerate(axes) if axis is not best]
    order.insert(axes.index(long[-1]), axes.index(best))
    return interchange(sdfg, node, order)


def fuse_with_earlier(sdfg: SDFG, second: n.Map, target: Target) -> SDFG:
    """Fuse a map with the nearest earlier one that shares data with it and does not slow it."""
    _, region, position = sdfg.place(second)
    nearby = reversed(region[max(position - _FUSION_DISTANCE, 0) : position])
    earlier = (x for x in nearby if isinstance(x, n.Map) and shares_data(x, second))
    for first in islice(earlier, _FUSION_WINDOW):
        axes = None
        if target.is_gpu:
            if not (axes := axes_to_fuse(sdfg, first, second)):
                continue
        elif _would_slow(first, second) or _would_slow(second, first):
            continue
        try:
            return fuse_maps(sdfg, first, second, axes)
        except Refused:
            pass
    return sdfg


def sort_lines_as_computed(sdfg: SDFG, call: n.HostCall, target: Target) -> SDFG:
    """Sort each line of a stack in the map that computes it, if the two fuse."""
    if sdfg.is_in_map(call):
        return sdfg
    trial = sdfg.replace(call, lines := map_over_lines(sdfg, call))
    fused = trial if is_short(lines.axes[0].size) else fuse_with_earlier(trial, lines, target)
    return sdfg if fused is trial else fused


def fuse_over_short_axis(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Give a GPU's thread a short axis of a map, if the map then fuses with an earlier one."""
    trial, outer = with_short_axis_in_thread(sdfg, node)
    fused = fuse_with_earlier(trial, outer, target)
    return sdfg if fused is trial else fused


def _would_slow(node: n.Map, other: n.Map) -> bool:
    """Return whether fusing a map with `other` prevents vectorisation or sinking."""
    if not is_innermost(node):
        # Searches hide their latency by running in lockstep, which a check would prevent.
        return bool(other.errors) and not node.errors and any(map(_is_search, node.body))
    inside = [x for x in n.walk(other.body) if isinstance(x, n.Scope)]
    if other.accumulated and any(len(x.axes) > 1 for x in inside):
        return True  # it would keep the reduction from sinking
    has_long_loop = any(
        isinstance(x, n.Scope | n.Library) and not _is_search(x) for x in other.body
    )
    is_scalar = not has_long_loop and not _vectorizes(other)
    return is_scalar and _runs_in_lanes(node) and _is_heavy(node)


def _is_search(node: n.Node) -> bool:
    """Return whether a node is a loop whose own results choose what it loads, and so is short."""
    if not isinstance(node, n.Loop) or any(m.index for x in n.walk(node.body) for m in x.outputs):
        return False
    carried = {x.name for x in node.body if isinstance(x, n.Let) and x.reads & node.writes}
    return any(not carried.isdisjoint(memlet.names) for memlet in n.memlets(node.body))


def swap_buffers_to_fuse(sdfg: SDFG, writer: n.Map, target: Target) -> SDFG:
    """Double-buffer a map that copies a temporary back, if it then fuses with the producer."""
    _, region, position = sdfg.place(writer)
    earlier = (x for x in region[:position][::-1] if isinstance(x, n.Map))
    feeding = (x for x in earlier if x.writes & writer.reads and x.reads & writer.writes)
    producer = next(feeding, None)
    sizes = (magnitude(sdfg.containers[name].size) for name in writer.writes)
    if producer is None or max(sizes) <= _TINY_ARRAY:
        return sdfg
    result = double_buffer(sdfg, writer, parallel_margins=target.is_gpu)
    first, second = (result.binder(node.axes[0].name) for node in (producer, writer))
    return fuse_maps(result, first, second, len(writer.axes))


def shrink(sdfg: SDFG, node: n.Allocate) -> SDFG:
    """Apply array contraction to an allocation, unless it is a scalar."""
    return shrink_buffer(sdfg, node) if node.container.shape else sdfg


def unroll_if_short(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Unroll an innermost axis with a few iterations and a small body."""
    count = node.axes[-1].size.constant
    is_marked = getattr(node, "schedule", None) is n.Schedule.SWIZZLE
    if count is None or count > SHORT or is_marked or not is_innermost(node):
        return sdfg
    return unroll(sdfg, node) if count * len(list(n.walk(node.body))) <= _UNROLLED_NODES else sdfg


def hold_tiny_array_by_value(sdfg: SDFG, node: n.Allocate) -> SDFG:
    """Replace a handle by an array, if that is cheaper to copy than to allocate."""
    if node.container.storage is not Storage.HANDLE:
        return sdfg
    name, result = node.container.name, hold_by_value(sdfg, node)
    return result if magnitude(result.containers[name].size) <= _TINY_ARRAY else sdfg


def check_fixed_indices_once(sdfg: SDFG, node: n.Map) -> SDFG:
    """Apply `check_extremes` if the indices are invariant in the enclosing loop.

    LICM then hoists the checks, and the map is free to fuse.
    """
    if not isinstance(loop := sdfg.parents[node], n.Loop | n.While):
        return sdfg
    varying = memory_of(sdfg, loop.writes) | loop.inner_names - set(node.binds)
    terms = [*node.axes, *(let.value for let, _ in range_checks(sdfg, node))]
    is_fixed = all(varying.isdisjoint(term.names) for term in terms)
    return check_extremes(sdfg, node) if is_fixed else sdfg


def check_computed_indices_early(sdfg: SDFG, node: n.Map) -> SDFG:
    """Apply `check_extremes` to a gather whose indices an earlier map computes.

    That map finds the extremes almost for free, and the gather can be vectorised.
    """
    (_, region, position), found = sdfg.place(node), range_checks(sdfg, node)
    if not found:
        return sdfg
    made = {name for x in region[:position] if isinstance(x, n.Map) for name in x.writes}
    made &= {x.defines for x in region[:position]}
    is_all = len(found) == sum(isinstance(x, n.Check) for x in n.walk(node.body))
    users = [node, *(x for x in region[position:] if x.reads & node.writes)]
    is_gather = is_innermost(node) and not node.accumulated
    is_gather &= not any(isinstance(x, n.Map) and _scatters(x) for x in users)
    is_computed = all(let.reads and let.reads <= made for let, _ in found)
    return check_extremes(sdfg, node) if is_all and is_gather and is_computed else sdfg


def finish_rows_in_cache(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Sink a sum of whole arrays into its map, and unroll it if it has few terms.

    Otherwise it sweeps through the result once for each term.
    """
    if not (inner := sole_map(node.body)) or not is_innermost(inner):
        return sdfg
    terms = node.axes[0].size.constant if len(node.axes) == 1 else None
    if node.body[-1] is inner and terms and terms <= _FEW_TERMS:
        if terms * len(inner.body) <= _UNROLLED_NODES and not any(map(is_costly, node.body[:-1])):
            sdfg = sink_reduction(sdfg, node, len(inner.axes))
            return unroll(sdfg, sdfg.binder(node.axes[0].name))
    is_wide = len(inner.axes) > 1 and not is_short(inner.axes[-1].size, _FEW_TERMS - 1)
    return sink_reduction(sdfg, node, len(inner.axes) - 1) if is_wide else sdfg


def promote_masked_updates(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Hold in variables what a map's inner loop updates under a mask, and select the new values.

    Vector lanes can then run the loop, with no masked stores.
    """
    masks = [
        x for x in loop.body if isinstance(x, n.Branch) and not is_index_condition(x.condition)
    ]
    if not (masks and type(sdfg.parents[loop]) is n.Map and is_vectorizable_body(loop)):
        return sdfg
    promoted = promote_to_scalars(sdfg, loop)
    loop = promoted.binder(loop.axis.name)

    def balanced(node: n.Node) -> n.Node:
        if not isinstance(node, n.Branch) or node.otherwise or node.writes & loop.inner_names:
            return node
        kept = (m for x in node.then for m in x.outputs if not m.index)
        return node.but(otherwise=tuple(n.Tasklet(m, m) for m in dict.fromkeys(kept)))

    return branch_to_select(promoted.replace(loop, loop.but(body=tuple(map(balanced, loop.body)))))


def split_complex_for_lanes(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split complex numbers into pairs of reals where that lets a map be vectorised."""
    loops = [x for x in n.walk(node.body) if isinstance(x, n.Loop) and is_vectorizable_body(x)]
    if not (is_vectorizable_body(node) or loops):
        return sdfg
    pays = has_real_formula(node) or complex_sums(sdfg, node)
    return split_complex(sdfg, node) if pays else sdfg


def compare_squares_in_lanes(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Apply `compare_squares` to an innermost loop, which may be the part of a map's lanes."""
    return compare_squares(sdfg, node) if is_vectorizable_body(node) else sdfg


def split_for_lanes(sdfg: SDFG, node: n.Allocate) -> SDFG:
    """Replace an array by scalars if it keeps an innermost map from being vectorised."""
    owner = sdfg.parents[node]
    is_in_the_way = node.container.shape and isinstance(owner, n.Map) and is_innermost(owner)
    return split_into_scalars(sdfg, node) if is_in_the_way else sdfg


def split_interior_for_lanes(sdfg: SDFG, node: n.Map) -> SDFG:
    """Apply index-set splitting to a map whose interior could then be vectorised."""
    pays = node.schedule is n.Schedule.UNSCHEDULED and _vectorizes(node)
    return split_interior(sdfg, node) if pays else sdfg


def split_rotated_copy(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split a copy that wraps at a run-time place, since two plain copies are faster than it fused.

    With a constant shift only a few iterations wrap, and `split_interior` takes those apart later.
    """
    match node.body:
        case (n.Tasklet(_, Memlet() as read),):
            last = node.axes[-1].name
            tests = (x.args[0] for index in read.index for x in index.calls if x.function == "when")
            if any(
                last in test.names and any(x.function == "mod" for x in test.calls)
                for test in tests
            ):
                return split_at_wrap(sdfg, node)
    return sdfg
