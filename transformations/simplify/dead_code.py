"""Dead-code elimination (DCE) and dead-store elimination (DSE)."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable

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
    return _kept(sdfg, seen_outside, lambda node: not node.own_effects.isdisjoint(OBSERVABLE))


def backward_slice(sdfg: SDFG, names: Collection[str]) -> SDFG:
    """Keep only what computes some symbols and containers, with no regard for effects.

    It is for code that has run once already, so that its checks have passed and its loops end.
    """
    attached = (x.container.name for x in sdfg.walk() if isinstance(x, n.Attach))
    bound = (x.target.container for x in sdfg.walk() if isinstance(x, n.Bind))
    return _kept(
        sdfg,
        {*attached, *bound},
        lambda node: (
            node.defines in names or not node.children and not node.writes.isdisjoint(names)
        ),
    )


def without_stores(region: Iterable[n.Node], containers: Collection[str]) -> n.Region:
    """Remove the nodes that write to some containers, but not the scopes around them."""

    def remove(node: n.Node) -> list[n.Node]:
        is_store = any(memlet.container in containers for memlet in node.outputs)
        return [] if is_store else [_canonical(node)]

    return rewrite(region, remove) if containers else tuple(region)


def _kept(sdfg: SDFG, seen_outside: Collection[str], is_root: Callable[[n.Node], bool]) -> SDFG:
    """Mark what some nodes and the writes to some containers depend on, and sweep the rest."""
    providers: dict[str | None, list[n.Node]] = defaultdict(list)
    pending: list[n.Node] = []
    for node in sdfg.walk():
        providers[node.label if isinstance(node, n.Exit) else node.defines].append(node)
        written = {sdfg.resolve(memlet).container for memlet in node.outputs}
        for name in written:
            providers[name].append(node)
        if is_root(node) or not written.isdisjoint(seen_outside):
            pending.append(node)
    live: set[n.Node] = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += [
                p for name in (*node.own_names, *node.binds) for p in providers.pop(name, ())
            ]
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
