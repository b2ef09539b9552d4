"""View elimination, by composing index maps."""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rewrite
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def remove_views(sdfg: SDFG) -> SDFG:
    """Replace each access to a view by an access to the array that holds the elements.

    Always safe: a view is an index map over symbols, which never change, and maps compose.
    """
    views = {name: node for name, node in sdfg.declarations.items() if isinstance(node, n.View)}
    return without_views(sdfg, {name: sdfg.resolve(view.base) for name, view in views.items()})


def without_views(sdfg: SDFG, bases: dict[str, Memlet]) -> SDFG:
    return sdfg.with_body(redirected(sdfg.body, bases))


def redirected(region: n.Region, bases: dict[str, Memlet]) -> n.Region:
    """Remove some containers, and redirect each one's accesses through its memlet in `bases`."""

    def redirect(node: n.Node) -> list[n.Node]:
        if node.defines in bases:
            return []
        if bases.keys().isdisjoint(node.names):
            return [node]
        if any(name in bases for name in getattr(node, "accumulators", ())):
            assert isinstance(node, n.Reduce)
            into = (bases[name].container if name in bases else name for name in node.accumulators)
            node = node.but(accumulators=tuple(dict.fromkeys(into)))
        return [node.map_terms(lambda t: map_memlets(t, bases, through_base))]

    def through_base(memlet: Memlet) -> Memlet:
        return memlet.through(bases[memlet.container])

    return rewrite(region, redirect) if bases else region
