"""Legality queries for transformations. Each covers side effects as well as memory.

They are conservative: what cannot be ruled out counts as a dependence.
"""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.analysis import solver
from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import reorderable
from dataflow.analysis.dependences import (
    Dependence,
    EffectDependence,
    find_dependence,
    follows,
    lexicographic,
    precedes,
)
from dataflow.analysis.ordering import carried_effect, obstacle
from dataflow.errors import InvalidGraph
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, all_of
from dataflow.ir.index import INT64
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen


class Legality(Frozen):
    """The answer to a query. It is true if there is no `dependence` against the change."""

    dependence: Dependence | EffectDependence | None

    def __bool__(self) -> bool:
        return self.dependence is None


def perfect_nest(outer: n.Scope) -> list[n.Scope]:
    """List a scope and the scopes that are perfectly nested in it, from the outermost."""
    match outer.body:
        case (n.Scope() as inner,):
            return [outer, *perfect_nest(inner)]
    return [outer]


def carried(sdfg: SDFG, scope: n.Scope) -> Dependence | EffectDependence | None:
    """Find a dependence between two iterations of a loop or a map, or return None."""
    if effect := carried_effect(sdfg, scope):
        return effect
    touched, is_earlier = accesses(scope.body), lexicographic(scope.axes, precedes)
    return find_dependence(sdfg, facts_at(sdfg, scope), touched, touched, scope.axes, is_earlier)


def can_reorder(sdfg: SDFG, first: n.Node, second: n.Node) -> Legality:
    """Decide whether two nodes of one region commute, ignoring the nodes between them."""
    (_, region, start), (_, other, stop) = sdfg.place(first), sdfg.place(second)
    if region is not other:
        raise ValueError("the two nodes must stand in one region")
    first, second = (first, second) if start <= stop else (second, first)
    return Legality(obstacle(sdfg, facts_at(sdfg, first), first, second))


def preserves(sdfg: SDFG, outer: n.Scope, order: Sequence[int]) -> Legality:
    """Decide whether permuting the leading axes of a perfect nest keeps every dependence.

    `order` lists the axes by their old positions. Updates that may be reassociated can move.
    """
    nest = perfect_nest(outer)
    old = [axis for scope in nest for axis in scope.axes]
    if sorted(order) != list(range(len(order))) or len(order) > len(old):
        raise ValueError(f"{tuple(order)} is no order of the {len(old)} axes of this nest")
    if effect := carried_effect(sdfg, outer):
        return Legality(effect)
    new = [*(old[k] for k in order), *old[len(order) :]]
    facts, touched = facts_at(sdfg, outer), accesses(nest[-1].body)
    swapped = all_of(lexicographic(old, precedes), lexicographic(new, follows))
    commuting = reorderable(touched)
    return Legality(find_dependence(sdfg, facts, touched, touched, old, swapped, commuting))


def proves(sdfg: SDFG, node: n.Node, condition: Expr) -> bool:
    """Return whether a condition on indices is proved to hold just before a node."""
    return solver.proves(facts_at(sdfg, node), condition)


def verify_parallelism(sdfg: SDFG) -> None:
    """Raise InvalidGraph for a map or a reduction whose iterations are shown to conflict.

    An index that comes from data, as in a scatter by a permutation, gives no counterexample. Nor
    does one that involves a symbol whose bounds the facts lack: a clamped or a loaded value, or a
    size that a kernel of one iteration has checked.
    """
    unbounded: set[str] = set()
    for node in sdfg.walk():
        if isinstance(node, n.Let) and node.value.dtype == INT64:
            is_clamp = isinstance(node.value, Op) and node.value.operator in ("minimum", "maximum")
            if is_clamp or node.inputs or not unbounded.isdisjoint(node.value.names):
                unbounded.add(node.name)
        if not isinstance(node, n.Map):
            continue
        if all(axis.size == 1 for axis in node.axes):
            unbounded.update(*(x.condition.names for x in node.body if isinstance(x, n.Check)))
        # Memory that each iteration allocates is private under a handle's name too.
        touched = [
            access
            for access in accesses(node.body)
            if not memory_of(sdfg, frozenset([access.memlet.container])) <= node.inner_names
        ]
        is_earlier = lexicographic(node.axes, precedes)
        combined = {sdfg.resolve(a.memlet).container for a in touched if a.combiner}
        facts = facts_at(sdfg, node)
        conflict = find_dependence(
            sdfg, facts, touched, touched, node.axes, is_earlier, combined, only_proved=True
        )
        if conflict and conflict.system and unbounded.isdisjoint(conflict.system.symbols):
            cause = f"The iterations of this map are not independent. {conflict}"
            raise InvalidGraph(cause, node.source, "Check the step that made this graph.")
