"""Time tiling across ranks: several time steps without messages, which can be tiled for cache.

A rank first runs its interior through those steps, further from its edges in each. It then does the
rest of each step, with the usual exchanges. Nothing is computed twice.
"""

from __future__ import annotations

from collections.abc import Callable

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.collectives import EVERYONE, Exchange, Receive
from dataflow.ir.edit import clone
from dataflow.ir.index import minimum
from dataflow.ir.target import Target
from dataflow.transformations.cpu.time_tiles import in_time_blocks
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.nests import Portion
from dataflow.transformations.pipelines.cpu_stencils import profitable_staging

Emit = Callable[[n.Node, Portion], list[n.Node]]


def in_blocks(blocks: Blocks, loop: n.Loop, plain: n.Node, most: int, emit: Emit) -> list[n.Node]:
    """Run a time loop in blocks of at most `most` steps, if that is legal and profitable.

    `plain` is the rank's untiled loop, which is the fallback for rows too long for the cache.
    """
    try:
        staging = profitable_staging(blocks.sdfg, loop)
    except Refused:
        return [plain]
    splits = {blocks.splits[name] for name in loop.names & blocks.splits.keys()}
    is_alike = [(split.axis, split.scale) for split in splits] == [(0, 1)]
    private = frozenset().union(*(stage.inner_names for stage in staging.depths))
    margin, names = _widest_halo(blocks, plain), blocks.names
    if not (is_alike and margin and loop.writes - private <= blocks.splits.keys()):
        return [plain]

    def phase(part: n.Loop, is_interior: bool) -> n.Loop:
        body = []
        for node in part.body:
            inset = margin + staging.inset(node, part.axis)
            body += emit(node, Portion(is_interior, not is_interior, inset))
        return part.but(body=tuple(body))

    def block(part: n.Loop) -> n.Region:
        interior = clone(staging.with_own_handles(phase(part, True), names), names)
        return interior + clone([phase(part, False)], names)

    steps = minimum(staging.time_steps(staging.rows_in_cache(Target.of("cpu"))), most)
    return in_time_blocks(loop, steps, names, block, plain)


def _widest_halo(blocks: Blocks, loop: n.Node) -> int:
    """Give a loop's widest halo, or 0 unless it sends only constant halos that do not wrap."""
    widest = 0
    for node in (x for x in n.walk([loop]) if isinstance(x, n.HostCall)):
        step = blocks.callbacks.get(node.function)
        if isinstance(step, Receive):
            continue
        if not isinstance(step, Exchange):
            return 0
        for halo, _, footprint in step.parts((*node.arrays, *node.scalars)):
            ends = footprint.low.constant, footprint.high.constant
            if halo.wraps or halo.reader == EVERYONE or None in ends:
                return 0
            widest = max(widest, *map(abs, ends))
    return widest
