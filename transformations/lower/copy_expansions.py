"""Lowering of copies and fills to loops or to single calls of the runtime."""

from __future__ import annotations

from dataflow.analysis.accesses import contiguous_axes
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import by_stride
from dataflow.analysis.kernels import THREADS, block_maps, kernel_around
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, within_tile
from dataflow.ir.expr import all_of, at_most, less, value_of
from dataflow.ir.index import ONE, Index
from dataflow.ir.memory import Container, Memlet, Storage, dense_strides, is_position, positions
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation

_FOR_THREADS = 262_144  # elements


@transformation
def copy_to_map(sdfg: SDFG, node: n.Copy | n.Fill) -> SDFG:
    """Write a copy or a fill as a map, which can be fused and scheduled."""
    return sdfg.replace(node, *as_map(sdfg, node, sdfg.fresh_names()))


def as_map(
    sdfg: SDFG, node: n.Copy | n.Fill, names: Names, schedule: n.Schedule = n.Schedule.UNSCHEDULED
) -> n.Region:
    """Build the map that does a copy or a fill, with its axes ordered by stride."""
    axes, index = axes_over(node.output.shape, names)
    element, before = node.output.at(index), []
    value = node.input.at(index) if isinstance(node, n.Copy) else node.value
    if isinstance(node, n.Fill) and node.inputs:
        before.append(n.Let(names.fresh("value"), value, source=node.source))
        value = before[0].symbol
    store = n.Tasklet(element, value, source=node.source)
    axes_in_order = by_stride(sdfg, axes, [element])
    return (*before, *parallel(axes_in_order, [store], (), schedule, node.source))


@transformation
def expand_copy(sdfg: SDFG, node: n.Copy | n.Fill) -> SDFG:
    """Lower a copy or a fill to suit its memories and its layout. docs/ir.md has the table."""
    names = sdfg.fresh_names()
    memlets = (node.output, node.input) if isinstance(node, n.Copy) else (node.output,)
    ends = list(map(sdfg.resolve, memlets))
    memories = {sdfg.containers[end.container].storage for end in ends}
    schedules = {getattr(outer, "schedule", None) for outer in sdfg.ancestors(node)}
    if schedules & {n.Schedule.GRID, n.Schedule.BLOCK}:
        if Storage.HOST in memories:
            cause = "A kernel cannot copy to or from the host's memory."
            raise Refused(cause, node.source, "Copy the array to the device before the kernel.")
        if Storage.SHARED not in memories or n.Schedule.BLOCK in schedules:
            return sdfg.replace(node, *as_map(sdfg, node, names, n.Schedule.SEQUENTIAL))
        return sdfg.replace(node, n.Barrier(), *_by_block(sdfg, node, names), n.Barrier())
    runs = _runs(sdfg, ends)
    crosses = {Storage.HOST, Storage.DEVICE} <= memories
    if isinstance(node, n.Fill):
        value = value_of(node.value)
        is_one_call = runs == 0 and value is not None and len(set(value.tobytes())) == 1
        is_one_call = is_one_call and memories == {Storage.HOST}
    else:
        # A runtime may refuse rows within one buffer, though they do not overlap.
        is_apart = memory_of(sdfg, node.reads).isdisjoint(memory_of(sdfg, node.writes))
        is_one_call = runs == 0 or (runs == 1 and Storage.DEVICE in memories and is_apart)
        if crosses and not is_one_call:
            return sdfg.replace(node, *_across(sdfg, node, names, runs is not None))
    if not is_one_call or Storage.REGISTER in memories or (node.output.size == 1 and not crosses):
        return copy_to_map(sdfg, node)
    is_small = less(node.output.size, _FOR_THREADS)
    is_versioned = getattr(sdfg.parents[node], "condition", None) == is_small
    if Storage.DEVICE in memories or value_of(is_small) or is_versioned:
        raise Refused("This is one call of the runtime already.", node.source, "Try copy_to_map.")
    versions = n.Branch(is_small, (node,), as_map(sdfg, node, names), source=node.source)
    return sdfg.replace(node, versions)


def _by_block(sdfg: SDFG, node: n.Copy | n.Fill, names: Names) -> n.Region:
    """Build a cooperative copy or fill by all threads of a block.

    The map spans the whole shared tile, since dividing by a constant extent is cheap. A guard would
    keep each load waiting for the one before, so a full tile gets a version with none.
    """
    *before, whole = as_map(sdfg, node, names, n.Schedule.BLOCK)
    if not isinstance(whole, n.Map):
        return (*before, whole)
    ends = list(n.memlets(whole.body))
    tiles = [m for m in ends if sdfg.containers[m.container].storage is Storage.SHARED]
    extents = {
        axis: extent.constant
        for tile in tiles
        for index, extent in zip(tile.index, sdfg.containers[tile.container].shape, strict=True)
        for axis in whole.axes
        if index.slope(axis.name) == 1
    }
    axes = by_stride(sdfg, whole.axes, [m for m in ends if m not in tiles])
    facts = facts_at(sdfg, node)

    def widened(axis: n.Axis) -> n.Axis:
        most = facts.upper_bound(axis.stop, axis.stop.names)
        known = [x for x in (most and most.constant, extents.get(axis)) if x and x > 0]
        return axis.but(stop=Index.of(axis.size.constant or min(known, default=axis.stop)))

    wide = list(map(widened, axes))
    partial = [(a, w) for a, w in zip(axes, wide, strict=True) if a != w]
    unguarded = _over_threads(sdfg, node, whole.but(axes=tuple(wide)), names)
    if not partial:
        return (*before, unguarded)
    guard = n.Branch(all_of(*(less(a.index, a.stop) for a, _ in partial)), whole.body)
    guarded = _over_threads(sdfg, node, whole.but(axes=tuple(wide), body=(guard,)), names)
    is_full = all_of(*(at_most(w.stop, a.stop) for a, w in partial))
    return (*before, n.Branch(is_full, clone([unguarded], names), (guarded,), source=node.source))


def _over_threads(sdfg: SDFG, copy: n.Node, node: n.Map, names: Names) -> n.Map:
    """Give each thread a run of a cooperative copy, if `shared_inversed_thread_map` is set."""
    if not config.shared_inversed_thread_map or any(a.size.constant is None for a in node.axes):
        return node
    outer, runs = [], []
    for axis, threads in zip(node.axes, _threads_along(sdfg, copy, len(node.axes)), strict=True):
        length = max(1, (axis.size.constant or 0) // threads)
        outer.append(first := axis.but(name=names.fresh(axis.name), step=length))
        runs.append(within_tile(axis, first))
    own = n.Map(tuple(runs), node.body, n.Schedule.SEQUENTIAL, source=node.source)
    return node.but(axes=tuple(outer), body=(own,))


def _threads_along(sdfg: SDFG, node: n.Node, rank: int) -> list[int]:
    """Give the threads along the last `rank` axes of the kernel's last block map."""
    maps = block_maps(kernel_around(sdfg, node) or node)
    sizes = [axis.size.constant or THREADS for axis in maps[-1].axes] if maps else [THREADS]
    return ([1] * rank + sizes)[-rank:]


def _runs(sdfg: SDFG, ends: list[Memlet]) -> int | None:
    """Count the axes outside a copy's contiguous run. None if it cannot be copied run by run."""
    if (inside := contiguous_axes(sdfg, ends)) is None:
        return None
    outside = [k for k in range(len(ends[0].shape)) if k not in inside]
    arrays = [sdfg.containers[end.container] for end in ends]
    steps = [array.steps(end)[k] for array, end in zip(arrays, ends, strict=True) for k in outside]
    is_packed = all(array.strides == dense_strides(array.shape) for array in arrays)
    # Only the sign of a size is known: a slice's step may be negative at run time.
    sizes = {f for array in arrays for stride in array.strides for f in stride.factors}
    are_positive = (min(s.terms.values(), default=0) > 0 and {*s.factors} <= sizes for s in steps)
    may_overlap = any(sum(map(is_position, i.names)) > 1 for end in ends for i in end.index)
    goes_forward = not outside or (is_packed and all(are_positive) and not may_overlap)
    is_run = any(ends[0].shape[k] != 1 for k in inside) or len(outside) <= 1
    return len(outside) if goes_forward and is_run else None


def _across(sdfg: SDFG, node: n.Copy, names: Names, has_runs: bool) -> list[n.Node]:
    """Build a host-device transfer: one copy for each run, or else pack, transfer and unpack."""
    output, source = sdfg.resolve(node.output), sdfg.resolve(node.input)
    if has_runs:
        inside = sorted(contiguous_axes(sdfg, [output, source]) or ())
        outside = tuple(ONE if k in inside else e for k, e in enumerate(output.shape))
        axes, index = axes_over(outside, names)
        within: dict[int, Index] = dict(zip(inside, positions(len(inside)), strict=True))
        run = [within.get(k, i) for k, i in enumerate(index)]
        shape = tuple(output.shape[k] for k in inside)
        copy = node.but(output=output.at(run, shape), input=source.at(run, shape))
        return list(parallel(axes, [copy], (), n.Schedule.SEQUENTIAL, node.source))
    packed = []
    for end in (source, output):
        array = Container.dense(names.fresh(end.container), end.dtype, end.shape)
        packed.append(array.but(storage=sdfg.containers[end.container].storage))
    stops = [source, *(container.whole for container in packed), output]
    steps = [*map(n.Allocate, packed), *map(n.Copy, stops[1:], stops)]
    return [step.but(source=node.source) for step in steps]
