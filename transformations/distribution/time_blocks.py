"""Several turns of a time loop with no messages, so that they can be tiled for the cache.

A rank first takes its interior through those turns, keeping further from its edges in each step.
It then does the rest of each turn, with the usual exchanges. Nothing is computed twice.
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
from dataflow.transformations.cpu.time_tiles import Staging
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.nests import Share

Emit = Callable[[n.Node, Share], list[n.Node]]


def in_blocks(blocks: Blocks, loop: n.Loop, plain: n.Node, most: int, emit: Emit) -> list[n.Node]:
    """`plain` is the rank's loop turn by turn, which stays for rows too long for the cache."""
    try:
        staging = Staging.of(blocks.sdfg, loop)
    except Refused:
        return [plain]
    splits = {blocks.splits[name] for name in loop.names & blocks.splits.keys()}
    is_alike = [(split.axis, split.scale) for split in splits] == [(0, 1)]
    private = frozenset().union(*(stage.inner_names for stage in staging.depths))
    margin = _widest_halo(blocks, plain)
    if not (is_alike and margin and loop.writes - private <= blocks.splits.keys()):
        return [plain]

    names = blocks.names
    turns = n.Let(
        names.fresh("turns"), minimum(staging.turns(staging.rows_in_cache(Target.of("cpu"))), most)
    )
    many = Index.of(turns.name)
    block = n.Axis.over(names.fresh("block"), (loop.axis.size + many - 1) // many)
    start = loop.axis.start + block.index * many
    axis = loop.axis.but(start=start, stop=minimum(start + many, loop.axis.stop))

    def phase(is_interior: bool) -> n.Loop:
        body = []
        for node in loop.body:
            inset = margin + (axis.index - start) * staging.slope + staging.depths.get(node, 0)
            body += emit(node, Share(is_interior, not is_interior, inset))
        return loop.but(axes=(axis,), body=tuple(body))

    steps = clone(staging.with_own_handles(phase(True), names), names) + clone(
        [phase(False)], names
    )
    blocked = n.Loop((block,), steps, source=loop.source)
    return [turns, n.Branch(less(1, many), (blocked,), (plain,), source=loop.source)]


def _widest_halo(blocks: Blocks, loop: n.Node) -> int:
    """0 unless all that it communicates is halos of constant width that do not wrap."""
    widest = 0
    for node in (x for x in n.walk([loop]) if isinstance(x, n.HostCall)):
        step = blocks.callbacks.get(node.function)
        if not isinstance(step, Exchange | Receive):
            return 0
        for halo, _, reach in (
            step.parts((*node.arrays, *node.scalars)) if isinstance(step, Exchange) else ()
        ):
            ends = reach.low.constant, reach.high.constant
            if halo.wraps or halo.reader == EVERYONE or None in ends:
                return 0
            widest = max(widest, *map(abs, ends))
    return widest
