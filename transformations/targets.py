"""From any valid graph to one that a target's code generator takes."""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.sdfg import SDFG
from dataflow.ir.verify import unreduced
from dataflow.transformations.copy_expansions import copy_to_map, expand_copy
from dataflow.transformations.cpu import is_straight, map_to_cpu
from dataflow.transformations.gpu import map_to_gpu
from dataflow.transformations.library import expand_library, pack_operands
from dataflow.transformations.simplify import lower
from dataflow.transformations.storage import assign_storage
from dataflow.transformations.sweeps import everywhere

_CPU_SCHEDULES = (n.Schedule.THREADS, n.Schedule.VECTOR)
_GPU_SCHEDULES = (n.Schedule.GRID, n.Schedule.BLOCK)


def has_routine(node: n.Library, target: str) -> bool:
    """BLAS multiplies matrices of floats and of complex numbers."""
    return target == "cpu" and len(node.output.shape) == 2 and node.output.dtype.char in "fdFD"


def scheduled(sdfg: SDFG, target: str) -> SDFG:
    """Lower, expand what the target lacks, and give every map a schedule of the target's."""
    foreign = _GPU_SCHEDULES if target == "cpu" else _CPU_SCHEDULES

    def forget_unfit(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Barrier | n.Move):
            return []
        if not isinstance(node, n.Map):
            return None
        has_outgrown_lanes = node.schedule is n.Schedule.VECTOR and not is_straight(node)
        is_unfit = has_outgrown_lanes or node.schedule in foreign
        return [node.but(schedule=n.Schedule.UNSCHEDULED)] if is_unfit else None

    def expand_missing(sdfg: SDFG, node: n.Library) -> SDFG:
        return (pack_operands if has_routine(node, target) else expand_library)(sdfg, node)

    def expand_for_target(sdfg: SDFG, node: n.Copy | n.Fill) -> SDFG:
        may_be_in_kernel = target != "cpu" and sdfg.ancestors(node)
        return (copy_to_map if may_be_in_kernel else expand_copy)(sdfg, node)

    sdfg = lower(sdfg) if unreduced(sdfg) else sdfg
    sdfg = everywhere(sdfg.with_body(rewrite(sdfg.body, forget_unfit)), n.Library, expand_missing)
    if any(node.contains(n.Copy, n.Fill) for node in sdfg.body):
        sdfg = everywhere(assign_storage(sdfg, target != "cpu"), n.Copy | n.Fill, expand_for_target)
    sdfg = map_to_cpu(sdfg) if target == "cpu" else map_to_gpu(sdfg)
    return assign_storage(sdfg, on_device=target != "cpu")
