"""Legalisation: turns any valid graph into one that a target's code generator accepts."""

from __future__ import annotations

from dataflow.analysis.batches import as_batched
from dataflow.analysis.kernels import is_kernel
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.verify import unreduced
from dataflow.transformations.cpu.mapping import is_vectorizable_body
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.gpu.barriers import insert_barriers
from dataflow.transformations.gpu.mapping import allocate_on_host, map_to_gpu
from dataflow.transformations.gpu.offload import insert_moves, keep_on_device
from dataflow.transformations.gpu.swizzle import is_vector_access, swizzle
from dataflow.transformations.lower.copy_expansions import copy_to_map, expand_copy
from dataflow.transformations.lower.library import expand_library, pack_operands
from dataflow.transformations.lower.storage import assign_storage
from dataflow.transformations.pipelines.cpu_mapping import map_to_cpu
from dataflow.transformations.pipelines.gpu_report import report_sequential
from dataflow.transformations.pipelines.simplify import lower

_CPU_SCHEDULES = (n.Schedule.THREADS, n.Schedule.VECTOR)
_GPU_SCHEDULES = (n.Schedule.GRID, n.Schedule.BLOCK, n.Schedule.SWIZZLE)


def has_routine(sdfg: SDFG, node: n.Library, target: Target) -> bool:
    """Return whether the target has a BLAS routine for a matrix product.

    BLAS multiplies matrices of floats and of complex numbers. Only the host can call cuBLAS, for
    one product or for a whole map of them.
    """
    maps = [x for x in sdfg.ancestors(node) if isinstance(x, n.Map)]
    has_blas = not target.is_gpu or (
        target.name == "cuda" and not (maps and as_batched(sdfg, maps[-1]) is None)
    )
    return has_blas and len(node.output.shape) == 2 and node.output.dtype.char in "fdFD"


def scheduled(sdfg: SDFG, target: Target) -> SDFG:
    """Lower, expand what the target lacks, and give every map a schedule of the target's."""
    foreign = _CPU_SCHEDULES if target.is_gpu else _GPU_SCHEDULES

    def forget_unfit(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Barrier | n.Move):  # those that are needed come back at the end
            return []
        if not isinstance(node, n.Map):
            return None
        has_outgrown_lanes = node.schedule is n.Schedule.VECTOR and not is_vectorizable_body(node)
        is_unfit = has_outgrown_lanes or node.schedule in foreign
        return [node.but(schedule=n.Schedule.UNSCHEDULED, threads=0)] if is_unfit else None

    def expand_missing(sdfg: SDFG, node: n.Library) -> SDFG:
        return (pack_operands if has_routine(sdfg, node, target) else expand_library)(sdfg, node)

    sdfg = lower(sdfg) if unreduced(sdfg) else sdfg
    sdfg = everywhere(sdfg.with_body(rewrite(sdfg.body, forget_unfit)), n.Library, expand_missing)
    if target.is_gpu:
        return _offloaded(sdfg, target)
    if sdfg.contains(n.Copy, n.Fill):
        sdfg = everywhere(assign_storage(sdfg, on_device=False), n.Copy | n.Fill, expand_copy)
    return assign_storage(map_to_cpu(sdfg, target), on_device=False)


def _offloaded(sdfg: SDFG, target: Target) -> SDFG:
    """Legalise for a GPU: map to the grid, assign storage, and insert barriers and transfers."""

    def expand_for_device(sdfg: SDFG, node: n.Copy | n.Fill) -> SDFG:
        around = sdfg.ancestors(node)
        if is_vector_access(sdfg, node):
            return sdfg
        may_join_kernel = around and not any(map(is_kernel, around))
        return (copy_to_map if may_join_kernel else expand_copy)(sdfg, node)

    if sdfg.contains(n.Copy, n.Fill):
        sdfg = everywhere(assign_storage(sdfg, on_device=True), n.Copy | n.Fill, expand_for_device)
    sdfg = allocate_on_host(keep_on_device(map_to_gpu(sdfg)))
    sdfg = assign_storage(swizzle(sdfg), on_device=True)
    report_sequential(sdfg)
    return insert_moves(insert_barriers(sdfg), target.name)
