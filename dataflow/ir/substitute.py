"""Utilities for the indices in a node, for those who write transformations."""

from __future__ import annotations

from typing import Any, TypeVar

from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.term import Term

T = TypeVar("T", bound=Term)


def replace_variable(term: T, name: str, value: Index | int | str, array: str | None = None) -> T:
    """Replace an integer symbol in a node or an expression, or only in one array's indices.

    Where the symbol comes from outside, a loop that binds the same name hides it. Otherwise the
    loops that bind it are meant, and are renamed if `value` is a symbol. It raises ValueError if
    a name in `value` would be captured.
    """
    new, is_free = Index.of(value), _is_free(term, name)

    def own(part: Any, bound: frozenset[str]) -> Any:
        if array is None:
            changed = part.substitute({name: new})
        else:
            changed = map_memlets(part, [array], lambda memlet: memlet.substitute({name: new}))
        if changed != part and (captured := sorted(new.names & bound - {name})):
            raise ValueError(
                f"{captured[0]} would be captured by the loop or the let that binds it"
            )
        return changed

    def visit(node: n.Node, bound: frozenset[str]) -> Any:
        original = node
        earlier = {a: node.binds[:k] for k, a in enumerate(getattr(node, "axes", ()))}

        def header(part: Term) -> Term:
            around = earlier.get(part, ())
            return part if is_free and name in around else own(part, bound.union(around))

        node = node.map_terms(header)
        if name in node.binds and is_free:
            return node
        bound = bound.union(node.binds)
        node = node.map_regions(lambda region: in_region(region, bound))
        is_renamed = name in node.binds and new.symbol and array is None
        if is_renamed and new.symbol != name and new.symbol in original.names:
            raise ValueError(f"{new} would be captured by the loop that is renamed to it")
        return node.renamed({name: str(new)}) if is_renamed else node

    def in_region(region: n.Region, bound: frozenset[str]) -> list[n.Node]:
        nodes = []
        for position, node in enumerate(region):
            nodes.append(visit(node, bound))
            if node.defines == name and is_free:
                return [*nodes, *region[position + 1 :]]
            bound = bound.union(filter(None, [node.defines]))
        return nodes

    return visit(term, frozenset()) if isinstance(term, n.Node) else own(term, frozenset())


def _is_free(term: Term, name: str) -> bool:
    """Return whether a symbol occurs free in a term."""
    if not isinstance(term, n.Node):
        return name in term.names
    if name in term.binds:
        return any(name in a.start.names | a.stop.names for a in getattr(term, "axes", ())[:1])
    for region in term.regions:
        for node in region:
            if _is_free(node, name):
                return True
            if node.defines == name:
                break
    return name in term.own_names


def collect_indices(term: Term, array: str, writes: bool = False) -> list[tuple[Index, ...]]:
    """List the indices at which an array is read, and with `writes` also those written.

    They are in program order, with repeats.
    """
    if not isinstance(term, n.Node):
        found = [part for part in term.walk() if isinstance(part, Memlet)]
    else:
        found = [m for x in n.walk([term]) for m in x.inputs + (x.outputs if writes else ())]
    return [memlet.index for memlet in found if memlet.container == array]
