"""The GPU's heuristics for forming kernels: the order of their axes, and what they fuse."""

from __future__ import annotations

from contextlib import suppress
from typing import cast

from dataflow.analysis.accesses import accesses
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.cost import by_stride, is_costly, is_shorter_than
from dataflow.analysis.kernels import is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular
from dataflow.ir.expr import value_of
from dataflow.ir.index import product
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.gpu.mapping import maps_outermost
from dataflow.transformations.gpu.scatters import gets_atomics, is_scatter
from dataflow.transformations.gpu.sorting import expand_sort
from dataflow.transformations.gpu.thread_mapping import inner_work
from dataflow.transformations.loops.iterations import fission
from dataflow.transformations.loops.nests import (
    collapse,
    interchange,
    map_after_symbols,
    merge_inner_map,
    move_loop_into_map,
    sink_guard,
    unroll,
)
from dataflow.transformations.loops.parallelize import sink_reduction, sole_map
from dataflow.transformations.loops.producers import production
from dataflow.transformations.pipelines.gpu_shapes import (
    is_along_rows,
    trip_count,
)

_MOST_ARGUMENTS = 56  # of up to 16 bytes each: OpenCL promises a kernel only 1024
_FEW = 16  # iterations that are no loss to a grid
_JAMMED = 4  # reductions that one thread runs together


def coalesce(sdfg: SDFG, node: n.Map) -> SDFG:
    """Reorder axes for coalesced access: parallel axes outermost, and the contiguous one last."""
    if node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    with suppress(Refused):
        return maps_outermost(sdfg, node)
    with suppress(Refused):
        return merge_inner_map(sdfg, node)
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


def _with_short_axis_last(sdfg: SDFG, node: n.Map, most: int) -> n.Map:
    """Reorder a kernel's axes so that its only short one is last, or refuse."""
    short = [axis for axis in node.axes if 1 < (axis.size.constant or 0) <= most]
    is_free = node.schedule is n.Schedule.UNSCHEDULED and is_outermost(sdfg, node)
    is_plain = type(node) is n.Map and rectangular(node.axes) == len(node.axes) > 1
    if len(short) != 1 or not (is_free and is_plain) or has_ordered_writes(sdfg, node.body):
        raise Refused("This is not a parallel map with one short axis among long ones.")
    return node.but(axes=(*(axis for axis in node.axes if axis not in short), *short))


def jam_short_axis(sdfg: SDFG, node: n.Map) -> SDFG:
    """Unroll a short axis around reductions that load the same terms, so that they can fuse.

    The forces along x, y and z then share one pass over the pairs, which needs no temporary.
    """
    reordered = _with_short_axis_last(sdfg, node, _JAMMED)
    short = reordered.axes[-1].name
    terms = (a for a in accesses(node.body) if a.axes and a.axes[-1].name in a.memlet.names)
    is_shared = any(short not in term.memlet.names for term in terms)
    return unroll(sdfg.replace(node, reordered), reordered) if is_shared else sdfg


def with_short_axis_in_thread(sdfg: SDFG, node: n.Map) -> tuple[SDFG, n.Map]:
    """Give one thread all of a short axis, such as the components of a field. Give the map too."""
    *long, short = _with_short_axis_last(sdfg, node, _FEW).axes
    if short is node.axes[-1]:
        raise Refused("Neighbouring threads should take the contiguous elements.")
    own = n.Map((short,), node.body, n.Schedule.SEQUENTIAL, source=node.source)
    outer = node.but(axes=tuple(long), body=(own,))
    return sdfg.replace(node, outer), outer


def fold_table(sdfg: SDFG, node: n.Map) -> SDFG:
    """Unroll a short map that reads only tables of constants, so that it folds to constants too."""
    if len(node.axes) > 1 or not is_shorter_than(node.axes[0].size, _FEW + 1) or not node.reads:
        return sdfg
    _, region, position = sdfg.place(node)
    writers = [x for x in region[:position] if x.writes & node.reads]
    is_constant = all(isinstance(x, n.Tasklet) and value_of(x.value) is not None for x in writers)
    is_all = node.reads <= {name for writer in writers for name in writer.writes}
    return unroll(sdfg, node) if is_constant and is_all else sdfg


def sink_sum_of_arrays(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Sink a guarded sum of whole arrays into its map, so that a thread sums each element."""
    inner = sole_map(node.body)
    if not inner or node.schedule is not n.Schedule.UNSCHEDULED or len(node.body) < 2:
        return sdfg
    if any(map(is_costly, node.body[:-1])):  # such weights go in a table, not into every thread
        sdfg = fission(sdfg, node, len(node.body) - 1)
        _, region, position = sdfg.place(sdfg.binder(node.axes[0].name))
        weights, node = cast(tuple[n.Reduce, n.Reduce], region[position : position + 2])
        sdfg = sdfg.replace(weights, n.Map(weights.axes, weights.body, source=weights.source))
    return sink_reduction(sdfg, node, len(inner.axes))


def sink_mask(sdfg: SDFG, node: n.Map) -> SDFG:
    """Sink a mask on rows into a sum, a short row or a copy that can then be inlined.

    Elsewhere it would only start a thread for each element of the rows that it skips.
    """
    match node.body:
        case (n.Branch(_, (n.Map(axes),)),) if node.schedule is n.Schedule.UNSCHEDULED:
            sunk = sink_guard(sdfg, node)
            if not (node.accumulated or is_shorter_than(axes[-1].size, _FEW + 1)):
                whole = collapse(sunk, sunk.binder(node.axes[0].name))
                production(whole, whole.binder(node.axes[0].name))  # or it refuses
            return sunk
    return sdfg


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
    if any(node.contains(n.Loop) and is_along_rows(sdfg, node) for node in looping):
        return False
    if is_same_rank:
        directions = {is_along_rows(sdfg, node) for node in looping}
        return not looping or (type(outer) is type(inner) and len(directions) == 1)
    rows = {trip_count(x) for x in inner_work(outer.body) if isinstance(x, n.Map)}
    rest = product(axis.size for axis in inner.axes[len(outer.axes) :])
    is_row = type(outer) is type(inner) is n.Map and rest in rows and is_along_rows(sdfg, outer)
    return is_row and inner not in looping


def _suits_scatter(sdfg: SDFG, node: n.Map, other: n.Map) -> bool:
    """Whether a map is a scatter, or is elementwise and the other one will be a plain kernel."""
    is_elementwise = type(node) is n.Map and not any(inner_work(node.body))
    return is_scatter(node) or (is_elementwise and gets_atomics(sdfg, other))


def expand_inner_sort(sdfg: SDFG, node: n.HostCall) -> SDFG:
    """Expand a sort in a map or in a nest of loops, so that the whole can become one kernel."""
    loops = [x for x in sdfg.ancestors(node) if isinstance(x, n.Scope | n.While)]
    return expand_sort(sdfg, node) if len(loops) > 1 or sdfg.is_in_map(node) else sdfg
