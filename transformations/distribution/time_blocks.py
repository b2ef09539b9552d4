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
from dataflow.ir.expr import less
from dataflow.ir.index import Index, minimum
from dataflow.ir.target import Target
from dataflow.transformations.cpu.time_tiles import time_blocks
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.nests import Portion
from dataflow.transformations.pipelines.cpu import profitable_staging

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
    margin = _widest_halo(blocks, plain)
    if not (is_alike and margin and loop.writes - private <= blocks.splits.keys()):
        return [plain]

    names = blocks.names
    time_steps = n.Let(
        names.fresh("turns"),
        minimum(staging.time_steps(staging.rows_in_cache(Target.of("cpu"))), most),
    )
    many = Index.of(time_steps.name)
    block, axis = time_blocks(loop, many, names)

    def phase(is_interior: bool) -> n.Loop:
        body = []
        for node in loop.body:
            inset = margin + (axis.index - axis.start) * staging.slope + staging.depths.get(node, 0)
            body += emit(node, Portion(is_interior, not is_interior, inset))
        return loop.but(axes=(axis,), body=tuple(body))

    steps = clone(staging.with_own_handles(phase(True), names), names) + clone(
        [phase(False)], names
    )
    blocked = n.Loop((block,), steps, source=loop.source)
    return [time_steps, n.Branch(less(1, many), (blocked,), (plain,), source=loop.source)]


def _widest_halo(blocks: Blocks, loop: n.Node) -> int:
    """Give a loop's widest halo, or 0 unless it sends only constant halos that do not wrap."""
    widest = 0
    for node in (x for x in n.walk([loop]) if isinstance(x, n.HostCall)):
        step = blocks.callbacks.get(node.function)
        if not isinstance(step, Exchange | Receive):
            return 0
        for halo, _, footprint in (
            step.parts((*node.arrays, *node.scalars)) if isinstance(step, Exchange) else ()
        ):
            ends = footprint.low.constant, footprint.high.constant
            if halo.wraps or halo.reader == EVERYONE or None in ends:
                return 0
            widest = max(widest, *map(abs, ends))
    return widest
