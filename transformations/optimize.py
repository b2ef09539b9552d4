"""The automatic pipeline. Each transformation proves that it is legal; here is whether it pays."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from dataflow.analysis.accesses import accesses
from dataflow.analysis.cost import by_stride, is_costly, magnitude, operations
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.buffers import shrink_buffer
from dataflow.transformations.checks import hoist_checks, remove_counter_checks
from dataflow.transformations.control_flow import fold_conditions
from dataflow.transformations.copy_expansions import copy_to_map
from dataflow.transformations.cpu import scheduler as cpu
from dataflow.transformations.cpu.mapping import is_innermost, is_straight
from dataflow.transformations.double_buffers import double_buffer
from dataflow.transformations.fusion import fuse_maps
from dataflow.transformations.gpu import scheduler as gpu
from dataflow.transformations.gpu.scheduler import axes_to_fuse, coalesce
from dataflow.transformations.iterations import hoist_invariants, invariants
from dataflow.transformations.library import expand_library
from dataflow.transformations.loops import detect_reduction, loop_to_map
from dataflow.transformations.nests import collapse, interchange, perfect_nest, unroll
from dataflow.transformations.powers import expand_powers
from dataflow.transformations.producers import inlined, production
from dataflow.transformations.products import cheapest_order
from dataflow.transformations.registry import reported, run_pass, shares_data
from dataflow.transformations.simplify import lower, simplify
from dataflow.transformations.sweeps import everywhere
from dataflow.transformations.targets import has_routine, scheduled

FORMING_PASSES = (
    *("expand_library", "copy_to_map", "hoist_checks", "hoist_invariants", "loop_to_map"),
    *("collapse", "expand_powers", "inline_producer", "interchange", "fuse_maps"),
    *("move_loop_into_map", "double_buffer", "shrink_buffer", "unroll", "reorder_products"),
)
LATER_PASSES = (*cpu.PASSES, *gpu.PASSES, "assign_threads", "assign_lanes", "swizzle")
_ROUNDS = 3
_SHORT = 4  # iterations that are written out
_UNROLLED_NODES = 64
_TINY_PRODUCT = 512  # multiplications that cost less than a call to BLAS
_TRIVIAL, _RECOMPUTED = 2, 48  # operations: worth repeating anywhere, and at a few places in all
_LONGEST_BODY = 48  # nodes that inlining copies
_FUSION_WINDOW = 6  # earlier maps that one map tries to join


def optimize(sdfg: SDFG, target: str) -> SDFG:
    return schedule_kernels(form_kernels(sdfg, target), target)


def form_kernels(sdfg: SDFG, target: str, skip: Collection[str] = ()) -> SDFG:
    """Decide which work shares a loop nest. `skip` names passes in FORMING_PASSES."""

    def run(name: str, kind: Any, step: Callable[..., SDFG], outermost_first: bool = False) -> SDFG:
        assert name in FORMING_PASSES
        return sdfg if name in skip else everywhere(sdfg, kind, step, outermost_first)

    sdfg = lower(sdfg)
    sdfg = run("reorder_products", n.Library, cheapest_order)
    expand = partial(_expand_small_product, target=target)
    sdfg = run("expand_library", n.Library, expand)
    sdfg = run("copy_to_map", n.Copy | n.Fill, copy_to_map)
    unchecked = remove_counter_checks(run("hoist_checks", n.Scope, hoist_checks))
    sdfg = sdfg if unchecked is sdfg else simplify(unchecked)
    sdfg = run("hoist_invariants", n.Loop, _hoist_arrays)
    for turn in range(_ROUNDS):
        before = sdfg = run("loop_to_map", n.Loop, parallelize)
        sdfg = run("expand_library", n.Library, expand)
        sdfg = run("collapse", n.Map, collapse)
        if turn == 0:
            sdfg = run("expand_powers", n.Map, expand_powers, outermost_first=True)
        sdfg = run("inline_producer", n.Map, partial(_inline_if_cheap, target=target))
        reorder = _unit_stride_innermost if target == "cpu" else coalesce
        sdfg = run("interchange", n.Map, reorder, outermost_first=True)
        fuse = partial(_fuse_with_earlier, target=target)
        sdfg = run("fuse_maps", n.Map, fuse, outermost_first=True)
        if target == "cpu":
            sdfg = run("move_loop_into_map", n.Loop, cpu.sink_loop)
        sdfg = run("double_buffer", n.Map, partial(_swap_buffers_to_fuse, target=target))
        sdfg = run("shrink_buffer", n.Allocate, _shrink)
        sdfg = run("unroll", n.Scope, _unroll_if_short)
        if (sdfg := simplify(sdfg)) is before:
            break
    return run("collapse", n.Map, collapse)


def schedule_kernels(sdfg: SDFG, target: str) -> SDFG:
    """Schedule the nests that have no schedule yet. Recipes come just before this."""
    for name, step in (cpu if target == "cpu" else gpu).PASSES.items():
        sdfg = run_pass(name, step, sdfg)
    sdfg = sdfg if target == "cpu" else fold_conditions(sdfg)
    return reported("schedule", sdfg, scheduled(sdfg, target))


def _expand_small_product(sdfg: SDFG, node: n.Library, target: str) -> SDFG:
    extents = (*node.output.shape, node.operands[0].shape[-1])
    is_thin = any((extent.constant or _SHORT + 1) <= _SHORT for extent in extents)
    # Among parallel iterations, tiles of registers are as fast as BLAS, and need no calls.
    is_repeated = any(isinstance(outer, n.Map) for outer in sdfg.ancestors(node))
    if has_routine(sdfg, node, target) and not (
        is_thin or is_repeated and node.output.dtype.kind == "f"
    ):
        if magnitude(node.output.size * extents[-1]) > _TINY_PRODUCT:
            return sdfg
    return expand_library(sdfg, node)


def _hoist_arrays(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """A C compiler hoists scalars itself, and a cheap array is better fused than stored."""
    if not any(child.contains(n.Map, n.Library) for child in loop.body):
        return sdfg
    moved = invariants(sdfg, loop)
    pays = any(x.contains(n.Reduce, n.Library) or (x.children and is_costly(x)) for x in moved)
    return hoist_invariants(sdfg, loop) if pays else sdfg


def parallelize(sdfg: SDFG, loop: n.Loop) -> SDFG:
    try:
        return loop_to_map(sdfg, loop)
    except Refused as refusal:
        if not refusal.dependence:
            raise
    return detect_reduction(sdfg, loop)


def _inline_if_cheap(sdfg: SDFG, producer: n.Map, target: str) -> SDFG:
    found = production(sdfg, producer)
    name, cost = found.store.output.container, sum(map(operations, producer.body)) - 1
    reads = [access for access in accesses(found.readers) if access.memlet.container == name]
    if cost > _TRIVIAL:
        is_reused = any(len(read.axes) > len(producer.axes) for read in reads) or any(
            node.contains(n.While) for node in found.readers
        )
        places = len({read.memlet for read in reads})
        if (
            is_reused
            or (places > 1 and places * cost > _RECOMPUTED * (1 if target == "cpu" else 2))
            or len(found.lets) > _LONGEST_BODY
        ):
            return sdfg
        is_slower = places > 1 or not all(map(_runs_in_lanes, found.readers))
        if target == "cpu" and is_costly(producer) and is_slower:
            return sdfg
        # Two loops may round differently, and `d == d.max()` would then find nothing.
        if (
            len({read.axes for read in reads}) > 1
            and config.math == "fast"
            and _may_contract(producer)
        ):
            return sdfg
    return inlined(sdfg, found)


def _may_contract(node: n.Node) -> bool:
    products = (
        t for t in node.walk() if isinstance(t, Op) and t.operator in ("multiply", "divide")
    )
    return any(product.dtype.kind in "fc" for product in products)


def _runs_in_lanes(node: n.Node) -> bool:
    innermost = [x for x in n.walk([node]) if isinstance(x, n.Scope) and is_innermost(x)]
    return all(isinstance(x, n.Map) and is_straight(x) and not _scatters(x) for x in innermost)


def _scatters(node: n.Map) -> bool:
    outputs = [m for x in n.walk(node.body) for m in x.outputs if m.container in node.accumulated]
    return any(not node.inner_names.isdisjoint(memlet.names) for memlet in outputs)


def _unit_stride_innermost(sdfg: SDFG, node: n.Map) -> SDFG:
    nest = perfect_nest(node)
    if not is_innermost(nest[-1]) or not all(isinstance(scope, n.Map) for scope in nest):
        return sdfg
    axes = [axis for scope in nest for axis in scope.axes]
    long = [axis for axis in axes if (axis.size.constant or _SHORT + 1) > _SHORT]
    if len(long) < 2:
        return sdfg
    best = by_stride(sdfg, long, (access.memlet for access in accesses(nest[-1].body)))[-1]
    if best is long[-1]:
        return sdfg
    order = [k for k, axis in enumerate(axes) if axis is not best]
    order.insert(axes.index(long[-1]), axes.index(best))
    return interchange(sdfg, node, order)


def _fuse_with_earlier(sdfg: SDFG, second: n.Map, target: str) -> SDFG:
    _, region, position = sdfg.place(second)
    earlier = [x for x in region[:position] if isinstance(x, n.Map) and shares_data(x, second)]
    for first in earlier[::-1][:_FUSION_WINDOW]:
        axes = None
        if target != "cpu":
            if not (axes := axes_to_fuse(sdfg, first, second)):
                continue
        elif is_innermost(first) and is_innermost(second):
            fast, slow = sorted((first, second), key=_runs_in_lanes, reverse=True)
            if _runs_in_lanes(fast) and not _runs_in_lanes(slow) and is_costly(fast):
                continue
        try:
            return fuse_maps(sdfg, first, second, axes)
        except Refused:
            pass
    return sdfg


def _swap_buffers_to_fuse(sdfg: SDFG, writer: n.Map, target: str) -> SDFG:
    """It pays if the map then fuses with the one whose temporary it was copying back."""
    _, region, position = sdfg.place(writer)
    earlier = (x for x in region[:position][::-1] if isinstance(x, n.Map))
    producer = next(
        (x for x in earlier if x.writes & writer.reads and x.reads & writer.writes), None
    )
    if producer is None:
        return sdfg
    result = double_buffer(sdfg, writer, parallel_margins=target != "cpu")
    first, second = (
        next(x for x in result.walk() if node.axes[0].name in x.binds)
        for node in (producer, writer)
    )
    return fuse_maps(result, first, second, len(writer.axes))  # type: ignore[arg-type]


def _shrink(sdfg: SDFG, node: n.Allocate) -> SDFG:
    return shrink_buffer(sdfg, node) if node.container.shape else sdfg


def _unroll_if_short(sdfg: SDFG, node: n.Scope) -> SDFG:
    count = node.axes[-1].size.constant
    is_marked = getattr(node, "schedule", None) is n.Schedule.SWIZZLE
    if count is None or count > _SHORT or is_marked or not is_innermost(node):
        return sdfg
    return unroll(sdfg, node) if count * len(list(n.walk(node.body))) <= _UNROLLED_NODES else sdfg
