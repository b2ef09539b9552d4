"""Dead-code elimination (DCE) and dead-store elimination (DSE)."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from dataflow.analysis.accesses import node_accesses, overwritten
from dataflow.analysis.aliases import memory_of, observable
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, rewrite_regions
from dataflow.ir.effects import FENCE, OBSERVABLE, Effect
from dataflow.ir.expr import negate
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def remove_dead_code(sdfg: SDFG) -> SDFG:
    """Remove the symbols, containers, writes, loops and branches that no effect depends on.

    This is mark-and-sweep dead-code elimination (DCE).
    """
    seen_outside = sdfg.derived(observable)
    providers: dict[str | None, list[n.Node]] = defaultdict(list)
    pending: list[n.Node] = []
    for node in sdfg.walk():
        providers[node.defines].append(node)
        written = {sdfg.resolve(memlet).container for memlet in node.outputs}
        for name in written:
            providers[name].append(node)
        if not node.own_effects.isdisjoint(OBSERVABLE) or not written.isdisjoint(seen_outside):
            pending.append(node)
    live: set[n.Node] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += [p for name in node.own_names for p in providers.pop(name, ())]
            pending += filter(None, [sdfg.parents[node]])

    def sweep(region: n.Region) -> Iterable[n.Node]:
        return (_canonical(node.map_regions(sweep)) for node in region if node in live)

    return sdfg.with_body(sweep(sdfg.body))


def _canonical(node: n.Node) -> n.Node:
    """Tidy a swept node: flip a branch with an empty first arm, and drop dead accumulators."""
    match node:
        case n.Branch(condition, (), otherwise):
            return node.but(condition=negate(condition), then=otherwise, otherwise=())
        case n.Reduce(axes, body, schedule, accumulators):
            used = frozenset().union(*(child.names for child in body))
            if not (kept := tuple(name for name in accumulators if name in used)):
                return n.Map(axes, body, schedule, source=node.source, id=node.id)
            return node if kept == accumulators else node.but(accumulators=kept)
    return node


@transformation
def remove_overwritten(sdfg: SDFG) -> SDFG:
    """Remove a write whose elements are all written again before anything can read them.

    This is dead-store elimination (DSE).
    """

    def remove(region: n.Region) -> Iterable[n.Node]:
        kept: list[n.Node] = []
        killed: dict[str, set[Memlet]] = defaultdict(set)
        writers = Counter(name for node in region for name in node.writes)
        for node in reversed(region):
            memlet = overwritten(node) if any(writers[name] > 1 for name in node.writes) else None
            if memlet and not node.errors and sum(a.writes for a in node_accesses(node)) == 1:
                whole = sdfg.containers[memlet.container].whole
                if not killed[memlet.container].isdisjoint([memlet, whole]):
                    continue
            kept.append(node)
            if memlet and not isinstance(sdfg.declarations.get(memlet.container), n.View):
                killed[memlet.container].add(memlet)
            if node.has(Effect.JUMPS, *FENCE):
                killed.clear()
            for container in sdfg.arguments if node.has(Effect.SHOWS_ARGUMENTS) else ():
                for name in memory_of(sdfg, frozenset([container.name])):
                    killed.pop(name, None)
            for name in memory_of(sdfg, node.reads):
                killed.pop(name, None)
        return kept[::-1]

    def is_self_copy(node: n.Node) -> list[n.Node] | None:
        match node:
            case n.Tasklet(output, value) | n.Transfer(output, value) if output == value:
                return []
        return None

    return sdfg.with_body(rewrite_regions(rewrite(sdfg.body, is_self_copy), remove))
