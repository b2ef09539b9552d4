"""The CPU's heuristics for particular kinds of loop: searches, gathers, windows and tables."""

from __future__ import annotations

from typing import cast

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.cost import (
    is_costly,
    magnitude,
    work,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, is_index_condition
from dataflow.ir.index import INT64
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.algebra.tables import tabulate
from dataflow.transformations.cpu.mapping import is_innermost, is_vectorizable_body
from dataflow.transformations.cpu.vector_idioms import count_in_narrow_lanes
from dataflow.transformations.loops.early_exit import is_block, short_circuit
from dataflow.transformations.loops.fixed_points import stop_at_fixed_point
from dataflow.transformations.loops.iterations import fission
from dataflow.transformations.loops.nests import (
    tile_inner_map,
)
from dataflow.transformations.loops.reductions import accumulate_locally
from dataflow.transformations.memory.layouts import local_storage
from dataflow.transformations.pipelines.cpu_shapes import STRIP, is_short, strides_along

_SEARCHED = 1024  # bytes of a row, between two tests of whether its search is decided
_GATHERED_ROWS = 128  # that stay in the cache while their columns are taken


def stop_search_early(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Stop a search early, unless it is short or is a block of one that does."""
    if node.schedule is not n.Schedule.UNSCHEDULED or is_block(sdfg, node):
        return sdfg
    is_search = all(sdfg.containers[name].dtype in (BOOL, INT64) for name in node.accumulators)
    if not is_search or magnitude(work(node)) < STRIP:
        return sdfg
    if sdfg.containers[node.accumulators[0]].shape:
        sdfg = accumulate_locally(sdfg, node)
        node = cast(n.Reduce, sdfg.binder(node.axes[0].name))
    is_flat = len(node.axes) == 1 and is_innermost(node)
    if sdfg.is_in_map(node):
        read = (memlet for child in node.body for memlet in child.inputs)
        length = _SEARCHED // max((memlet.dtype.itemsize for memlet in read), default=1)
        return short_circuit(sdfg, node, length if is_flat else 1, doubles=False)
    return short_circuit(sdfg, node, STRIP if is_flat else 1)


def count_bytes(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Count in narrow lanes, if the reduction is long and reads nothing wider than a byte."""
    is_long = node.schedule is n.Schedule.UNSCHEDULED and magnitude(node.axes[-1].size) >= STRIP
    sizes = {memlet.dtype.itemsize for child in node.body for memlet in child.inputs}
    return count_in_narrow_lanes(sdfg, node) if is_long and sizes == {1} else sdfg


def gather_columns_in_tiles(sdfg: SDFG, node: n.Map) -> SDFG:
    """Tile the rows of a gather of columns, which would else read each cache line many times."""
    inner = node.body[-1] if node.body else None
    if node.schedule is not n.Schedule.UNSCHEDULED or len(node.axes) > 1 or sdfg.is_in_map(node):
        return sdfg
    if not isinstance(inner, n.Map) or not is_innermost(inner) or is_short(inner.axes[0]):
        return sdfg
    loaded = {x.name for x in node.body if isinstance(x, n.Let) and x.inputs}
    steps = strides_along(sdfg, inner, inner.axes[-1], node)
    gathers = (m for x in inner.body for m in x.inputs if m.index and m.index[-1].names & loaded)
    if not any(steps.get(memlet, 0) not in (0, 1) for memlet in gathers):
        return sdfg
    return tile_inner_map(sdfg, node, _GATHERED_ROWS if len(inner.axes) == 1 else 1)


def stop_settled_lanes(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Let a masked iteration stop early if it runs over a few lanes, which soon all settle."""
    is_in_lanes = sdfg.is_in_map(loop) and loop.contains(n.Map) and not is_short(loop.axis)
    return stop_at_fixed_point(sdfg, loop) if is_in_lanes else sdfg


def tabulate_in_sequential_nest(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Tabulate the math functions of a sequential nest, which waits for their latency.

    A loop inside another may be too short to repay the filling of its tables.
    """
    is_inner = any(isinstance(x, n.Scope | n.While) for x in sdfg.ancestors(loop))
    is_nest = any(x.contains(n.Loop) for x in loop.body)
    if sdfg.is_in_map(loop) or loop.contains(n.Map) or (is_inner and not is_nest):
        return sdfg
    return tabulate(sdfg, loop) if is_costly(loop) and not is_short(loop.axis) else sdfg


def split_before_mask(sdfg: SDFG, node: n.Branch, target: Target) -> SDFG:
    """Move the math routines before a row's masked stores to a loop of their own, by fission.

    Without AVX-512 a branch skips the stores if the mask is empty. It is hard to predict, and each
    miss would wait for the routines.
    """
    loop = sdfg.parents[node]
    if target.vector_bytes >= 64 or is_index_condition(node.condition):
        return sdfg
    if not isinstance(loop, n.Map) or loop.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    if len(loop.axes) > 1 or not (sdfg.is_in_map(loop) and is_vectorizable_body(loop)):
        return sdfg
    before = loop.body[: loop.body.index(node)]
    is_worth_it = any(map(is_costly, before)) and all(isinstance(x, n.Let) for x in before)
    return fission(sdfg, loop, len(before)) if is_worth_it else sdfg


def pack_strided_signal(sdfg: SDFG, node: n.Map) -> SDFG:
    """Pack the strided signal and weights of a convolution, so that they are loaded as vectors."""
    if sdfg.is_in_map(node) or node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    vectors = [x for x in accesses((node,)) if len(x.memlet.index) == 1 and not x.writes]
    if any(map(_slides, vectors)):
        for array in (sdfg.containers[x.memlet.container] for x in vectors):
            if array.strides[0] not in (0, 1, -1):
                return local_storage(sdfg, node, array.name, outside=True)
    return sdfg


def _slides(read: Access) -> bool:
    """Whether a read of a vector goes through overlapping windows."""
    steps = [read.memlet.index[0].slope(axis.name) for axis in read.axes if not is_short(axis)]
    return sum(step in (1, -1) for step in steps) > 1
