"""Other mappings of iterations to threads: a block for each iteration, and thread coarsening."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.kernels import THREADS, block_maps, is_block_map, is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular, split, tiles_of, within_tile
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.barriers import legal_block_map
from dataflow.transformations.gpu.scans import parallel_scan
from dataflow.transformations.gpu.tiles import require_plain_kernel


def inner_work(region: n.Region) -> Iterator[n.Scope | n.While]:
    """Yield the outermost unscheduled maps of a region, and the loops that hold none."""
    for node in region:
        if is_block_map(node):
            continue
        is_free = getattr(node, "schedule", None) is n.Schedule.UNSCHEDULED
        inside = [] if is_free else list(inner_work(node.children))
        if isinstance(node, n.Scope | n.While) and not (inside or block_maps(node)):
            yield node
        yield from inside


@transformation
def map_to_blocks(sdfg: SDFG, node: n.Map) -> SDFG:
    """Give each iteration of a map a block, whose threads divide the maps and scans inside it.

    A row's reductions, and what depends on them, then run in one kernel with coalesced accesses.
    """
    if type(node) is not n.Map:
        raise Refused("This is a reduction.", node.source, "Choose a parallel map.")
    if not is_outermost(sdfg, node):
        raise Refused("The map is inside another.", node.source, "Choose an outermost map.")
    if not any(inner_work(node.body)):
        advice = "Try expand first." if len(node.axes) > 1 else ""
        raise Refused("The map holds no loop or map for the threads.", node.source, advice)
    kernel = split(node, rectangular(node.axes)).but(schedule=n.Schedule.GRID)
    sdfg = sdfg.replace(node, kernel)
    while inner := next(inner_work(sdfg.binder(node.axes[0].name).body), None):
        if isinstance(inner, n.Loop):
            sdfg = parallel_scan(sdfg, inner)
        elif isinstance(inner, n.Map) and inner.schedule is n.Schedule.UNSCHEDULED:
            sdfg = sdfg.replace(inner, shared := inner.but(schedule=n.Schedule.BLOCK))
            sdfg = legal_block_map(sdfg, shared)
        else:
            cause = "The threads would all go through a sequential loop together."
            raise Refused(cause, inner.source)
    return sdfg


@transformation
def coarsen(sdfg: SDFG, node: n.Map, factor: int = 4) -> SDFG:
    """Coarsen threads: give each `factor` iterations, and keep the accesses coalesced.

    A thread's iterations lie in consecutive rows or, on a single axis, a block's width apart.
    """
    if factor < 1:
        raise ValueError("factor must be at least 1")
    require_plain_kernel(sdfg, node, 1)
    names, position = sdfg.fresh_names(), max(len(node.axes) - 2, 0)
    axis, width = node.axes[position], THREADS if len(node.axes) == 1 else 1
    tiles = [tiles_of(axis, factor * width, names)]
    if width > 1:
        tiles.append(n.Axis.over(names.fresh("thread"), width))
    start = sum((tile.index for tile in tiles[1:]), tiles[0].index)
    own = within_tile(axis, tiles[0]).but(start=start, step=width)
    body = (n.Map((own,), node.body, n.Schedule.SEQUENTIAL, source=node.source),)
    axes = (*node.axes[:position], *tiles, *node.axes[position + 1 :])
    return sdfg.replace(node, node.but(axes=axes, body=body, schedule=n.Schedule.GRID))
