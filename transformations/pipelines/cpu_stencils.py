"""The CPU's heuristics for stencils: tiles in time, and overlapped tiles of a chain."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import cast

from dataflow.analysis.cost import (
    is_costly,
    is_shorter_than,
    magnitude,
    work,
)
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.cpu.time_tiles import Staging, time_tiled
from dataflow.transformations.loops.compute_at import compute_in_consumer, rows_read
from dataflow.transformations.loops.nests import (
    tile,
)
from dataflow.transformations.memory.buffers import hoist_buffer
from dataflow.transformations.memory.ring_buffers import rotate_buffers, skip_settled_copies
from dataflow.transformations.pipelines.cpu_mapping import is_too_small_for_threads
from dataflow.transformations.pipelines.cpu_shapes import is_short

_TILE_ROWS = {1: 2048, 2: 32, 3: 8}  # by the rank of the arrays
_LONG = 2**20  # stands for any extent
_HALO = 1.3  # rows computed for each that is needed


def tile_time(sdfg: SDFG, loop: n.Loop, target: Target) -> SDFG:
    """Time-tile a memory-bound stencil loop."""
    sdfg, loop = ready_for_time_tiles(sdfg, loop)
    return time_tiled(profitable_staging(sdfg, loop), loop, target)


def profitable_staging(sdfg: SDFG, loop: n.Loop) -> Staging:
    """Analyse a loop for time tiling, and refuse it if boundary updates dominate its work."""
    staging = Staging.of(sdfg, loop)
    interior = max(magnitude(work(x.node)) for x in staging.stages if x.row is not None)
    boundary = max((magnitude(work(x.node)) for x in staging.stages if x.row is None), default=0)
    if boundary >= interior:
        raise Refused("The boundary updates cost as much as the interior.")
    return staging


def ready_for_time_tiles(sdfg: SDFG, loop: n.Loop) -> tuple[SDFG, n.Loop]:
    """Prepare a loop for time tiling by moving its allocations out of it.

    Refuses a loop that is short, small or compute-bound, since it would gain nothing.
    """
    has_tiles = isinstance(branch := sdfg.parents[loop], n.Branch) and branch.otherwise == (loop,)
    if has_tiles or sdfg.is_in_map(loop) or not loop.contains(n.Map):
        raise Refused("This is no outermost loop of maps.")
    is_brief = is_shorter_than(loop.axis.size, 3)
    if (
        is_brief
        or loop.errors
        or loop.contains(n.Reduce)
        or is_costly(loop)
        or is_too_small_for_threads(sdfg, loop)
    ):
        raise Refused("Tiles would not pay.")
    for name in [x.defines for x in loop.body if isinstance(x, n.Allocate)]:
        step = rotate_buffers if name in loop.exposed else hoist_buffer
        sdfg = step(sdfg, cast(n.Allocate, sdfg.declarations[name or ""]))
    with suppress(Refused):
        sdfg = skip_settled_copies(sdfg, sdfg.binder(loop.axis.name))
    return sdfg, sdfg.binder(loop.axis.name)


def fuse_in_tiles(sdfg: SDFG, node: n.Map) -> SDFG:
    """Fuse a stencil into its consumer by overlapped tiling, if the recomputed halo is thin."""
    (_, region, position), axis = sdfg.place(node), node.axes[0]
    if sdfg.is_in_map(node) or is_short(axis):
        return sdfg
    for later in (x for x in region[position + 1 :] if isinstance(x, n.Map)):
        if not node.writes.isdisjoint(later.reads):
            with suppress(Refused):
                rows_read(sdfg, node, later)
                return sdfg  # a chain of stencils is fused from its end
    for first in (x for x in region[:position][::-1] if isinstance(x, n.Map)):
        if first.writes.isdisjoint(node.reads) or is_too_small_for_threads(sdfg, first):
            continue
        with suppress(Refused):
            rows_read(sdfg, first, node)
            tiled, outer = sdfg, node
            if axis.step == 1:
                rank = max(len(sdfg.containers[name].shape) for name in first.writes)
                tiled = tile(sdfg, node, (_TILE_ROWS[min(rank, 3)],))
                outer = cast(n.Map, tiled.place(first).region[position])
            (low, high), tiles = rows_read(tiled, first, outer), outer.axes[0]
            typical = defaultdict(lambda: _LONG, {tiles.name: _LONG // 2})
            if tiles.name in low.names and (high - low + 1).evaluate(typical) <= _HALO * tiles.step:
                return compute_in_consumer(tiled, first, outer)
    return sdfg
