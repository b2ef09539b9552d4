"""The automatic pipeline, as lists of passes. `profitability` decides where each pays."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from dataflow.analysis.cost import magnitude
from dataflow.analysis.ordering import raises_between_writes
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.verify import unreduced
from dataflow.settings import config
from dataflow.transformations.algebra.matrix_chains import cheapest_orders
from dataflow.transformations.algebra.powers import expand_powers
from dataflow.transformations.cpu.selection import sort_partially
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, on_cpu, on_gpu, run_passes, sweep, whole
from dataflow.transformations.framework.registry import hint, log_and_verify
from dataflow.transformations.loops.checks import hoist_checks, remove_counter_checks
from dataflow.transformations.loops.deferral import defer_solver_calls
from dataflow.transformations.loops.elementwise_fusion import fuse_elementwise
from dataflow.transformations.loops.nests import collapse
from dataflow.transformations.loops.parallelize import detect_reduction, loop_to_map
from dataflow.transformations.loops.safepoints import keep_polls_of_time_loops, strip_mine_polls
from dataflow.transformations.lower.copy_expansions import copy_to_map
from dataflow.transformations.lower.library import expand_library, pack_stacks
from dataflow.transformations.pipelines import cpu, gpu, gpu_forming, profitability
from dataflow.transformations.pipelines.legalize import has_routine, scheduled
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.simplify.array_cse import merge_carried_integers, merge_temporaries
from dataflow.transformations.simplify.views import remove_views

_ROUNDS = 3
_TINY_PRODUCT = 512  # multiplications that cost less than a call to BLAS


def optimize(sdfg: SDFG, target: Target, skip: Collection[str] = ()) -> SDFG:
    """Run the whole pipeline. `skip` names passes, or one of the two stages."""
    if unknown := [name for name in skip if name not in SKIPPABLE]:
        raise ValueError(f"optimize has no pass {unknown[0]!r}{hint(unknown[0], SKIPPABLE)}")
    if "forming" not in skip:
        sdfg = form_kernels(sdfg, target, skip)
    elif unreduced(sdfg):
        sdfg = lower(sdfg)
    return sdfg if "scheduling" in skip else schedule_kernels(sdfg, target, skip)


def form_kernels(sdfg: SDFG, target: Target, skip: Collection[str] = ()) -> SDFG:
    """Run the first stage, which decides what work shares a loop nest."""
    sdfg = run_passes(sdfg, PREPARE, target, skip)
    for _ in range(_ROUNDS):
        before = sdfg = run_passes(sdfg, PARALLELIZE, target, skip)
        if (sdfg := run_passes(sdfg, FUSE, target, skip)) is before:
            break
    return run_passes(sdfg, FINISH, target, skip)


def schedule_kernels(sdfg: SDFG, target: Target, skip: Collection[str] = ()) -> SDFG:
    """Run the second stage, which schedules the nests that no recipe has scheduled."""
    sdfg = run_passes(sdfg, gpu.PASSES if target.is_gpu else cpu.PASSES, target, skip)
    return log_and_verify("schedule", sdfg, scheduled(sdfg, target))


def _inline_producers(sdfg: SDFG, target: Target) -> SDFG:
    """Inline cheap producers to a fixed point.

    One sweep is not enough: inlining into `t += x` can make the earlier producer of `t` eligible.
    """
    inline = partial(profitability.inline_if_cheap, target=target)
    while (inlined := everywhere(sdfg, n.Map, inline)) is not sdfg:
        sdfg = inlined
    return sdfg


def _expand_small_product(sdfg: SDFG, node: n.Library, target: Target) -> SDFG:
    """Expand a matrix product into loops, unless a call to BLAS is possible and faster."""
    extents = (*node.output.shape, node.operands[0].shape[-1])
    is_thin = any(map(profitability.is_short, extents))
    # Inside a map, a CPU's register tiles are as fast as BLAS, and need no calls.
    is_batched = sdfg.is_in_map(node) and node.output.dtype.kind == "f" and not target.is_gpu
    is_tiny = magnitude(node.output.size * extents[-1]) <= _TINY_PRODUCT
    if is_thin or is_batched or is_tiny or not has_routine(sdfg, node, target):
        return expand_library(sdfg, node)
    return sdfg


def parallelize(sdfg: SDFG, loop: n.Loop, target: Target | None = None) -> SDFG:
    """Turn a loop into a map or else a reduction, deferring the solver calls that prevent it.

    Only a CPU's maps call the host's routines. With no target, the result suits them all.
    """
    keeps_calls = target and not target.is_gpu and not raises_between_writes(sdfg, loop)
    if loop.has(Effect.CALLS_PYTHON if keeps_calls else Effect.CALLS_HOST):
        return defer_solver_calls(sdfg, loop, partial(parallelize, target=target))
    try:
        return loop_to_map(sdfg, loop)
    except Refused as refusal:
        if not refusal.dependence:
            raise
    return detect_reduction(sdfg, loop)


def _sort_lines_in_cache(sdfg: SDFG, target: Target) -> SDFG:
    """Fuse sorts with the maps that compute their lines, and then with those that read them."""
    fused = everywhere(
        sdfg, n.HostCall, partial(profitability.sort_lines_as_computed, target=target)
    )
    fuse = partial(profitability.fuse_with_earlier, target=target)
    return sdfg if fused is sdfg else everywhere(fused, n.Map, fuse, outermost_first=True)


def _contracted(sdfg: SDFG) -> SDFG:
    return simplify(everywhere(sdfg, n.Allocate, profitability.shrink))


_expand_library = Pass("expand_library", sweep(n.Library, _expand_small_product))
_collapse = Pass("collapse", sweep(n.Map, collapse))

PREPARE = (
    Pass("keep_safepoints", whole(keep_polls_of_time_loops)),
    Pass("remove_views", whole(remove_views)),
    Pass("split_at_wrap", sweep(n.Map, profitability.split_rotated_copy), on_cpu),
    Pass("inline_producer", whole(fuse_elementwise)),
    Pass("lower", whole(lower)),
    Pass("expand_sort", sweep(n.HostCall, gpu_forming.expand_inner_sort), on_gpu),
    Pass("reorder_products", whole(cheapest_orders), cleanup=simplify),
    Pass("pack_stacks", sweep(n.Library, pack_stacks), lambda target: target.name == "cuda"),
    _expand_library,
    Pass(
        "hold_by_value", sweep(n.Allocate, profitability.hold_tiny_array_by_value), cleanup=simplify
    ),
    Pass("copy_to_map", sweep(n.Copy | n.Fill, copy_to_map)),
    Pass(
        "merge_carried_integers", sweep(n.Loop | n.While, merge_carried_integers), cleanup=simplify
    ),
    Pass("unroll", sweep(n.Map, gpu_forming.fold_table), on_gpu),
    Pass("hoist_checks", sweep(n.Scope, hoist_checks)),
    Pass("remove_counter_checks", whole(remove_counter_checks)),
    Pass("simplify", whole(simplify)),
    Pass("check_extremes", sweep(n.Map, profitability.check_fixed_indices_once)),
    Pass("check_extremes", sweep(n.Map, profitability.check_computed_indices_early), on_cpu),
    Pass("hoist_invariants", sweep(n.Loop | n.While, profitability.hoist_arrays)),
    Pass("strip_mine_polls", whole(strip_mine_polls)),
)
# These two lists repeat until the second changes nothing.
PARALLELIZE = (Pass("loop_to_map", sweep(n.Loop, parallelize)),)
FUSE = (
    _expand_library,
    Pass("sink_guard", sweep(n.Map, gpu_forming.sink_mask), on_gpu),
    _collapse,
    Pass(
        "expand_powers",
        sweep(n.Map, expand_powers, outermost_first=True),
        lambda _: config.math == "fast",
    ),
    Pass("sink_reduction", sweep(n.Reduce, gpu_forming.sink_sum_of_arrays), on_gpu),
    Pass("merge_overwrite", sweep(n.Map, profitability.patch_broadcast), on_gpu),
    Pass("inline_producer", _inline_producers),
    Pass("inline_producer", sweep(n.Map, profitability.inline_masked_rows), on_cpu),
    Pass("inline_segments", sweep(n.Map, profitability.inline_segments_if_light), on_cpu),
    Pass("merge_temporaries", whole(merge_temporaries)),
    Pass("sink_reduction", sweep(n.Reduce, profitability.finish_rows_in_cache), on_cpu),
    Pass(
        "interchange",
        sweep(n.Map, profitability.unit_stride_innermost, outermost_first=True),
        on_cpu,
    ),
    Pass("interchange", sweep(n.Map, gpu_forming.coalesce, outermost_first=True), on_gpu),
    Pass("unroll", sweep(n.Map, gpu_forming.jam_short_axis), on_gpu),
    Pass("fuse_maps", sweep(n.Map, profitability.fuse_with_earlier, outermost_first=True)),
    Pass("move_loop_into_map", sweep(n.Loop, cpu.sink_loop), on_cpu),
    Pass("move_loop_into_map", sweep(n.Loop, gpu_forming.sink_recurrence), on_gpu),
    Pass("double_buffer", sweep(n.Map, profitability.swap_buffers_to_fuse)),
    Pass("shrink_buffer", sweep(n.Allocate, profitability.shrink)),
    Pass("unroll", sweep(n.Scope, profitability.unroll_if_short)),
    Pass("simplify", whole(simplify)),
)
FINISH = (
    _collapse,
    Pass("fuse_maps", sweep(n.Map, profitability.fuse_over_short_axis), on_gpu, _contracted),
    Pass("sort_partially", sweep(n.HostCall, sort_partially), on_cpu),
    Pass("expand_stack", _sort_lines_in_cache, on_cpu, _contracted),
    Pass(
        "promote_to_scalars", sweep(n.Loop, profitability.promote_masked_updates), on_cpu, simplify
    ),
    Pass("split_complex", sweep(n.Map, profitability.split_complex_for_lanes), on_cpu, simplify),
    Pass("compare_squares", sweep(n.Scope, profitability.compare_squares_in_lanes), on_cpu),
    Pass("split_into_scalars", sweep(n.Allocate, profitability.split_for_lanes), on_cpu),
    Pass("split_interior", sweep(n.Map, profitability.split_interior_for_lanes), on_cpu),
)

# The passes that a graph needs, and that `skip` and recipes therefore cannot name.
_REQUIRED = {"keep_safepoints", "remove_views", "lower", "remove_counter_checks", "simplify"}
_REQUIRED |= {"strip_mine_polls", "fold_conditions", "guard_span"}


def _optional(*passes: Pass) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.name for each in passes if each.name not in _REQUIRED))


FORMING_PASSES = _optional(*PREPARE, *PARALLELIZE, *FUSE, *FINISH)
_SCHEDULING_PASSES = _optional(*cpu.PASSES, *gpu.PASSES)
LATER_PASSES = (*_SCHEDULING_PASSES, "assign_threads", "assign_lanes", "swizzle")
SKIPPABLE = (*FORMING_PASSES, *_SCHEDULING_PASSES, "forming", "scheduling")
