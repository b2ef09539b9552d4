"""Control-flow simplification: inlining, condition folding, if-conversion and branch merging."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.bounds import Facts, entry_facts, memoized
from dataflow.analysis.cost import operations
from dataflow.analysis.speculation import is_speculable
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, rewrite_regions
from dataflow.ir.effects import FENCE
from dataflow.ir.expr import FALSE, TRUE, Op, apply, is_index_condition, negate
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term
from dataflow.transformations.framework.driver import rewrite_with_facts
from dataflow.transformations.framework.registry import transformation

_SPECULATED = 40  # operations that may run in vain to spare a branch


@transformation
def inline_nested(sdfg: SDFG) -> SDFG:
    """Turn jumps to the end of a nested graph into branches, and inline it once none is left."""

    def inline(node: n.Node) -> n.Region | None:
        if not isinstance(node, n.Nested) or node.options:
            return None
        body = _without_last_exits(node.body, node.label)
        if any(node.label in child.exits for child in body):
            return (node.map_regions(lambda _: body),)
        return body

    return sdfg.with_body(rewrite(sdfg.body, inline, n.Nested))


@transformation
def nest_graph(sdfg: SDFG, node: n.Scope | n.Branch | n.While) -> SDFG:
    """Put a node in a nested graph of its own. inline_nested undoes it."""
    label = sdfg.fresh_names().fresh("nested")
    return sdfg.replace(node, n.Nested(label, (node,), source=node.source))


def _without_last_exits(region: n.Region, label: str) -> n.Region:
    """Remove the jumps to `label` at a region's end, by sinking later nodes into branches."""
    for position, node in enumerate(region):
        if label not in node.exits:
            continue
        before, rest = region[:position], region[position + 1 :]
        if isinstance(node, n.Exit):
            return before
        if not isinstance(node, n.Branch):
            continue
        if rest and n.never_falls_through(node.then):
            node = node.but(otherwise=node.otherwise + rest)
        elif rest and n.never_falls_through(node.otherwise):
            node = node.but(then=node.then + rest)
        elif rest:
            continue
        return (*before, node.map_regions(lambda arm: _without_last_exits(arm, label)))
    return region


@transformation
def fold_conditions(sdfg: SDFG) -> SDFG:
    """Remove the checks, branches, clamps and loops that the bounds of the symbols decide.

    This is value-range propagation, with bounds-check elimination and the removal of unreachable
    code and of loops with at most one iteration.
    """
    return sdfg.with_body(_folded(sdfg.body, entry_facts(sdfg), frozenset()))


def _folded(region: n.Region, facts: Facts, accumulators: frozenset[str]) -> Iterator[n.Node]:
    """Yield the nodes of a region, simplified by the facts that hold before each."""
    pending = list(region[::-1])
    while pending:
        node = _with_folded_terms(facts, pending.pop())
        match node:
            case n.Check(condition) if condition == TRUE:
                continue
            case n.Branch(condition, then, otherwise) if condition in (TRUE, FALSE):
                pending += (then if condition == TRUE else otherwise)[::-1]
                continue
            case n.Branch(condition, (n.Check(ok) as error,), otherwise) if ok == FALSE:
                pending += [*otherwise[::-1], error.but(condition=negate(condition))]
                continue
            case n.Scope(axes) if any(facts.holds(negate(axis.is_entered)) for axis in axes):
                continue
            case n.Scope(axes, body) if once := _single_trip(node):
                rest = tuple(axis.substitute(once) for axis in axes if axis.name not in once)
                body = tuple(child.substitute(once) for child in body)
                pending += [node.but(axes=rest, body=body)] if rest else body[::-1]
                continue
            case n.Accumulate(output, value, combiner) if not accumulators:
                node = n.Tasklet(output, combiner(output, value), source=node.source, id=node.id)
        yield _with_folded_regions(facts, (node, accumulators)) if node.regions else node
        if n.never_falls_through((node,)):
            return
        facts = facts.after(node)


@memoized
def _with_folded_regions(facts: Facts, place: tuple[n.Node, frozenset[str]]) -> n.Node:
    node, accumulators = place[0], place[1].union(getattr(place[0], "accumulators", ()))
    return node.map_regions(lambda inner: _folded(inner, facts.inside(node, inner), accumulators))


def _single_trip(scope: n.Scope) -> dict[str, Index]:
    """Return the first axis with one iteration, and its value. A scheduled map has none."""
    if getattr(scope, "schedule", n.Schedule.UNSCHEDULED) is not n.Schedule.UNSCHEDULED:
        return {}
    return next(({axis.name: axis.start} for axis in scope.axes if axis.size == 1), {})


@memoized
def _with_folded_terms(facts: Facts, node: n.Node) -> n.Node:
    """Simplify the indices and conditions of a node, but not of the nodes inside it."""
    is_known = isinstance(node, n.Check) and facts.holds(node.condition)
    return node.but(condition=TRUE) if is_known else node.map_terms(partial(_folded_term, facts))


def _folded_term(facts: Facts, term: Term) -> Term:
    if isinstance(term, Index):
        return facts.simplified(term)
    term = term.rebuild(partial(_folded_term, facts))
    if isinstance(term, Op) and isinstance(term.args[0], Index) and is_index_condition(term):
        return TRUE if facts.holds(term) else FALSE if facts.holds(negate(term)) else term
    return term


@transformation
def branch_to_select(sdfg: SDFG) -> SDFG:
    """Replace a branch whose arms only compute the same few scalars by selects.

    This is if-conversion. Safe since no operator can fail, and whatever the arms read is proved to
    be within bounds.
    """
    names, seen_outside = sdfg.fresh_names(), sdfg.derived(escaping)

    def is_simple(arm: n.Region, facts: Facts) -> bool:
        """Return whether an arm only sets local scalars, and is safe to speculate."""
        written: set[str] = set()
        for node in arm:
            is_store = isinstance(node, n.Tasklet) and not (node.output.index or node.output.wcr)
            if not (isinstance(node, n.Let) or is_store) or memory_of(sdfg, node.names) & written:
                return False
            if any(not isinstance(sdfg.declarations.get(w), n.Allocate) for w in node.writes):
                return False
            written |= node.writes
        return written.isdisjoint(seen_outside) and is_speculable(sdfg, facts, arm)

    def convert(facts: Facts, node: n.Node) -> list[n.Node] | None:
        if not isinstance(node, n.Branch) or not all(is_simple(a, facts) for a in node.regions):
            return None
        scalars = [{m for child in arm for m in child.outputs} for arm in node.regions]
        if scalars[0] != scalars[1] or sum(map(operations, node.children)) > _SPECULATED:
            return None
        test = n.Let(names.fresh("test"), node.condition, source=node.source)
        lets: list[n.Node] = [test]
        values: dict[Memlet, list[Expr]] = {}
        for child in node.children:
            if isinstance(child, n.Tasklet):
                scalar = child.output
                child = n.Let(names.fresh(scalar.container), child.value, source=child.source)
                values.setdefault(scalar, []).append(child.symbol)
            lets.append(child)
        return lets + [
            n.Tasklet(scalar, apply("select", test.symbol, *pair), source=node.source)
            for scalar, pair in values.items()
        ]

    return rewrite_with_facts(sdfg, convert, n.Branch)


@transformation
def merge_branches(sdfg: SDFG) -> SDFG:
    """Merge adjacent branches on the same condition, if the first cannot change its value."""

    def merge(region: n.Region) -> list[n.Node]:
        nodes: list[n.Node] = []
        for node in region:
            at = len(nodes) - 1
            while isinstance(node, n.Branch) and at > 0 and _allocates_scalar(nodes[at]):
                at -= 1
            if nodes and (joined := _joined(sdfg, nodes[at], node)):
                nodes[at:] = [*nodes[at + 1 :], joined]
            else:
                nodes.append(node)
        return nodes

    return sdfg.with_body(rewrite_regions(sdfg.body, merge, n.Branch))


def _joined(sdfg: SDFG, first: n.Node, second: n.Node) -> n.Branch | None:
    """Return two branches as one, or None if they cannot be merged."""
    if not (isinstance(first, n.Branch) and isinstance(second, n.Branch)):
        return None
    if first.condition != second.condition:
        return None
    if second.inputs and (
        first.has(*FENCE)
        or not memory_of(sdfg, first.writes).isdisjoint(memory_of(sdfg, second.own_names))
    ):
        return None
    return first.but(then=first.then + second.then, otherwise=first.otherwise + second.otherwise)


def _allocates_scalar(node: n.Node) -> bool:
    return isinstance(node, n.Allocate) and not node.container.shape
