"""Communication optimisation: hoisting, removing and aggregating halo exchanges."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from dataflow.analysis.aliases import memory_of
from dataflow.ir import nodes as n
from dataflow.ir.collectives import Exchange
from dataflow.ir.edit import rewrite, rewrite_regions
from dataflow.ir.effects import Effect
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.distribution.blocks import Blocks


def optimize_messages(sdfg: SDFG, blocks: Blocks) -> SDFG:
    """Hoist loop-invariant exchanges, drop redundant ones, and merge adjacent ones.

    On entry, each exchange is of one halo.
    """
    exchange_of = blocks.exchange_of

    def changed_by(node: n.Node) -> set[str]:
        """The memory that a node may write. The user's own code may write any argument."""
        is_open = node.has(Effect.RUNS_USER_CODE)
        return memory_of(sdfg, node.writes | {x.name for x in sdfg.arguments if is_open})

    def hoisted(loop: n.Node) -> list[n.Node] | None:
        if not isinstance(loop, n.Loop | n.While):
            return None
        varying = loop.inner_names | changed_by(loop)
        early = [x for x in loop.body if exchange_of(x) and x.names.isdisjoint(varying)]
        return [*early, loop.but(body=tuple(x for x in loop.body if x not in early))]

    def stale_only(region: n.Region, fresh: dict[Exchange, str]) -> Iterator[n.Node]:
        """Drop the exchanges in `fresh`, whose arrays are unchanged since they were sent."""
        for node in region:
            if step := exchange_of(node):
                if step not in fresh:
                    yield node
                fresh = fresh | {step: node.inputs[0].container}
                continue
            written = changed_by(node)
            kept = {step: name for step, name in fresh.items() if name not in written}
            inside = kept if isinstance(node, n.Scope | n.While) else fresh
            yield node.map_regions(lambda inner: stale_only(inner, inside))  # noqa: B023
            fresh = kept

    def joined(region: n.Region) -> Iterator[n.Node]:
        for is_exchange, run in groupby(region, lambda node: bool(exchange_of(node))):
            calls: list[Any] = list(run)
            if not is_exchange or len(calls) == 1:
                yield from calls
                continue
            halos = [halo for step in map(exchange_of, calls) if step for halo in step.halos]
            arrays = chain.from_iterable(call.arrays for call in calls)
            scalars = chain.from_iterable(call.scalars for call in calls)
            merged = Exchange(blocks.direction, tuple(halos))
            yield blocks.call(merged, calls[0], arrays=arrays, scalars=scalars)

    body = tuple(stale_only(rewrite(sdfg.body, hoisted), {}))
    return sdfg.with_body(rewrite_regions(body, joined))
