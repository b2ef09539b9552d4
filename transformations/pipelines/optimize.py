"""The automatic pipeline. A transformation proves that it is legal; `profit` says if it pays."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from dataflow.analysis.cost import magnitude
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.sdfg import SDFG
from dataflow.ir.verify import unreduced
from dataflow.settings import config
from dataflow.transformations.algebra.matrix_chains import cheapest_orders
from dataflow.transformations.algebra.powers import expand_powers
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import hint, reported, run_pass
from dataflow.transformations.loops.checks import hoist_checks, remove_counter_checks
from dataflow.transformations.loops.deferral import defer_solver_calls
from dataflow.transformations.loops.nests import collapse
from dataflow.transformations.loops.parallelize import detect_reduction, loop_to_map
from dataflow.transformations.loops.safepoints import keep_polls_of_time_loops, strip_mine_polls
from dataflow.transformations.lower.copy_expansions import copy_to_map
from dataflow.transformations.lower.library import expand_library
from dataflow.transformations.pipelines import cpu, gpu, profitability
from dataflow.transformations.pipelines.legalize import has_routine, scheduled
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.simplify.array_cse import merge_carried_integers, merge_temporaries
from dataflow.transformations.simplify.control_flow import fold_conditions

FORMING_PASSES = (
    *("expand_library", "copy_to_map", "hoist_checks", "hoist_invariants", "loop_to_map"),
    *("collapse", "expand_powers", "inline_producer", "interchange", "fuse_maps"),
    *("move_loop_into_map", "double_buffer", "shrink_buffer", "unroll", "reorder_products"),
    *("merge_carried_integers", "check_extremes"),
    *("merge_temporaries", "sink_reduction", "split_complex", "split_interior", "hold_by_value"),
)
LATER_PASSES = (*cpu.PASSES, *gpu.PASSES, "assign_threads", "assign_lanes", "swizzle")
SKIPPABLE = (*FORMING_PASSES, *cpu.PASSES, *gpu.PASSES, "forming", "scheduling")
_ROUNDS = 3
_TINY_PRODUCT = 512  # multiplications that cost less than a call to BLAS


def optimize(sdfg: SDFG, target: str, skip: Collection[str] = ()) -> SDFG:
    """`skip` names passes, or one of the two stages."""
    for name in (name for name in skip if name not in SKIPPABLE):
        raise ValueError(f"optimize has no pass {name!r}{hint(name, SKIPPABLE)}")
    if "forming" not in skip:
        sdfg = form_kernels(sdfg, target, skip)
    elif unreduced(sdfg):
        sdfg = lower(sdfg)
    return sdfg if "scheduling" in skip else schedule_kernels(sdfg, target, skip)


def form_kernels(sdfg: SDFG, target: str, skip: Collection[str] = ()) -> SDFG:
    """Decide which work shares a loop nest. `skip` names passes in FORMING_PASSES."""

    def run(name: str, kind: Any, step: Callable[..., SDFG], outermost_first: bool = False) -> SDFG:
        assert name in FORMING_PASSES
        sweep = partial(everywhere, kind=kind, step=step, outermost_first=outermost_first)
        return sdfg if name in skip else run_pass(name, sweep, sdfg)

    def tidied(changed: SDFG) -> SDFG:
        return sdfg if changed is sdfg else simplify(changed)

    sdfg = lower(keep_polls_of_time_loops(sdfg))
    if "reorder_products" not in skip:
        sdfg = tidied(run_pass("reorder_products", cheapest_orders, sdfg))
    expand = partial(_expand_small_product, target=target)
    sdfg = run("expand_library", n.Library, expand)
    sdfg = tidied(run("hold_by_value", n.Allocate, profitability.hold_tiny_array_by_value))
    sdfg = run("copy_to_map", n.Copy | n.Fill, copy_to_map)
    sdfg = tidied(run("merge_carried_integers", n.Loop | n.While, merge_carried_integers))
    sdfg = tidied(remove_counter_checks(run("hoist_checks", n.Scope, hoist_checks)))
    sdfg = run("check_extremes", n.Map, profitability.check_fixed_indices_once)
    if target == "cpu":
        sdfg = run("check_extremes", n.Map, profitability.check_computed_indices_early)
    sdfg = run("hoist_invariants", n.Loop | n.While, profitability.hoist_arrays)
    sdfg = reported("strip_mine_polls", sdfg, strip_mine_polls(sdfg))
    for turn in range(_ROUNDS):
        before = sdfg = run("loop_to_map", n.Loop, parallelize)
        sdfg = run("expand_library", n.Library, expand)
        sdfg = run("collapse", n.Map, collapse)
        if turn == 0 and config.math == "fast":
            sdfg = run("expand_powers", n.Map, expand_powers, outermost_first=True)
        inline = partial(profitability.inline_if_cheap, target=target)
        # Inlining into `t += x` may free the map that made `t`, which has been tried by then.
        while (inlined := run("inline_producer", n.Map, inline)) is not sdfg:
            sdfg = inlined
        if "merge_temporaries" not in skip:
            sdfg = reported("merge_temporaries", sdfg, merge_temporaries(sdfg))
        if target == "cpu":
            sdfg = run("sink_reduction", n.Reduce, profitability.finish_rows_in_cache)
        reorder = profitability.unit_stride_innermost if target == "cpu" else gpu.coalesce
        sdfg = run("interchange", n.Map, reorder, outermost_first=True)
        fuse = partial(profitability.fuse_with_earlier, target=target)
        sdfg = run("fuse_maps", n.Map, fuse, outermost_first=True)
        if target == "cpu":
            sdfg = run("move_loop_into_map", n.Loop, cpu.sink_loop)
        sdfg = run(
            "double_buffer", n.Map, partial(profitability.swap_buffers_to_fuse, target=target)
        )
        sdfg = run("shrink_buffer", n.Allocate, profitability.shrink)
        sdfg = run("unroll", n.Scope, profitability.unroll_if_short)
        if (sdfg := simplify(sdfg)) is before:
            break
    sdfg = run("collapse", n.Map, collapse)
    if target == "cpu":
        sdfg = tidied(run("split_complex", n.Map, profitability.split_complex_for_lanes))
        sdfg = run("split_interior", n.Map, profitability.split_interior_for_lanes)
    return sdfg


def schedule_kernels(sdfg: SDFG, target: str, skip: Collection[str] = ()) -> SDFG:
    """Schedule the nests that have no schedule yet. Recipes come just before this."""
    for name, step in (cpu if target == "cpu" else gpu).PASSES.items():
        sdfg = sdfg if name in skip else run_pass(name, step, sdfg)
    sdfg = sdfg if target == "cpu" else fold_conditions(sdfg)
    return reported("schedule", sdfg, scheduled(sdfg, target))


def _expand_small_product(sdfg: SDFG, node: n.Library, target: str) -> SDFG:
    extents = (*node.output.shape, node.operands[0].shape[-1])
    is_thin = any(
        (extent.constant or profitability.SHORT + 1) <= profitability.SHORT for extent in extents
    )
    # Among parallel iterations, tiles of registers are as fast as BLAS, and need no calls.
    is_repeated = sdfg.is_in_map(node)
    if has_routine(sdfg, node, target) and not (
        is_thin or is_repeated and node.output.dtype.kind == "f"
    ):
        if magnitude(node.output.size * extents[-1]) > _TINY_PRODUCT:
            return sdfg
    return expand_library(sdfg, node)


def parallelize(sdfg: SDFG, loop: n.Loop) -> SDFG:
    if loop.has(Effect.CALLS_PYTHON):
        return defer_solver_calls(sdfg, loop, parallelize)
    try:
        return loop_to_map(sdfg, loop)
    except Refused as refusal:
        if not refusal.dependence:
            raise
    return detect_reduction(sdfg, loop)
