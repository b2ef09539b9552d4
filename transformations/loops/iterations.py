"""Loop fission, loop peeling and loop-invariant code motion (LICM)."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import memory_of, observable, writes_arguments
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import reorderable
from dataflow.analysis.dependences import apart, find_dependence, precedes
from dataflow.analysis.ordering import guards_rest
from dataflow.analysis.speculation import is_speculable
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, split
from dataflow.ir.effects import FENCE, OBSERVABLE, Effect
from dataflow.ir.expr import all_of, less
from dataflow.ir.index import Index, maximum
from dataflow.ir.memory import Container
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.nests import LONGEST_UNROLL
from dataflow.transformations.loops.parallelize import require_free_order

_PINNED = tuple(effect for effect in OBSERVABLE if effect is not Effect.RAISES)


@transformation
def fission(sdfg: SDFG, scope: n.Scope, after: int | None = None) -> SDFG:
    """Split a loop or a map in two, after `after` nodes of its body or after its first write.

    This is loop fission, or distribution. A symbol that both parts use gets an array, by scalar
    expansion. Safe when no later iteration of the first part depends on the second.
    """
    if after is None:
        after = 1 + next((k for k, node in enumerate(scope.body) if node.writes), len(scope.body))
    head, tail = scope.body[:after], scope.body[after:]
    if not (head and tail):
        cause = f"Splitting a body of {len(scope.body)} nodes after {after} leaves one part empty."
        raise Refused(cause, scope.source, "Give another `after`." if scope.body[1:] else "")
    require_free_order(sdfg, scope)
    if checks := [node for node in head if guards_rest(node)]:
        cause = "The second part may rely on a check in the first."
        raise Refused(cause, checks[0].source, "Try hoist_checks first.")
    needed = frozenset().union(*(node.names for node in tail))
    arrays = [sdfg.containers[name] for name in needed & sdfg.containers.keys()]
    needed = needed.union(*(array.names for array in arrays))
    passed = [node for node in head if node.defines in needed]
    if declared := [node for node in passed if not isinstance(node, n.Let)]:
        cause = f"Both parts use {stem(declared[0].defines or '')}, which is declared in the body."
        raise Refused(cause, declared[0].source, "Try hoist_buffer first.")
    if passed and rectangular(scope.axes) < len(scope.axes):
        cause = f"Both parts use {stem(passed[0].defines or '')}, and the nest is not rectangular."
        raise Refused(cause, scope.source, "Try expand first.")
    first, second = accesses(head), accesses(tail)
    swapped = precedes(scope.axes[0]) if len(scope.axes) == 1 else apart(scope.axes)
    facts, commuting = facts_at(sdfg, scope), reorderable(first + second)
    if conflict := find_dependence(sdfg, facts, second, first, scope.axes, swapped, commuting):
        advice = "Give another `after`." if len(scope.body) > 2 else ""
        cause = "The first part depends on the second."
        raise Refused(cause, conflict.second.source, advice, conflict)

    names, allocations, stores, loads = sdfg.fresh_names(), [], [], []
    shape = tuple(axis.size for axis in scope.axes)
    index = [(axis.index - axis.start) // axis.step for axis in scope.axes]
    for let in (node for node in passed if isinstance(node, n.Let)):
        array = Container.dense(names.fresh(let.name), let.value.dtype, shape)
        allocations.append(n.Allocate(array, source=let.source))
        stores.append(n.Tasklet(array[index], let.symbol, source=let.source))
        loads.append(let.but(value=array[index]))
    before, rest = (_with_body(scope, body) for body in ((*head, *stores), (*loads, *tail)))
    return sdfg.replace(scope, *allocations, before, *clone([rest], names))


def _with_body(scope: n.Scope, body: n.Region) -> n.Scope:
    """Give a scope a part of its body. A reduction keeps only the accumulators that it writes."""
    if not isinstance(scope, n.Reduce) or scope.contains(n.View):
        return scope.but(body=body)
    written = frozenset().union(*(node.writes for node in body))
    if into := tuple(name for name in scope.accumulators if name in written):
        return scope.but(body=body, accumulators=into)
    kept = {name: getattr(scope, name) for name in ("threads", "lanes", "source", "id")}
    return n.Map(scope.axes, body, scope.schedule, **kept)


@transformation
def peel(sdfg: SDFG, scope: n.Scope, count: int = 1, last: bool = False) -> SDFG:
    """Peel the first `count` iterations off the first axis, or with `last` the last ones.

    Loop peeling is always safe, since the iterations keep their order.
    """
    if not 0 < count <= LONGEST_UNROLL:
        raise ValueError(f"count must be from 1 to {LONGEST_UNROLL}, not {count}")
    outer = split(scope, 1) if isinstance(scope, n.Map) else scope
    (axis,), names = outer.axes, sdfg.fresh_names()
    first = maximum(axis.size - count, 0) if last else Index.of(0)
    peeled = []
    for k in range(count):
        value = {axis.name: axis.value_at(first + k)}
        body = clone((node.substitute(value) for node in outer.body), names)
        peeled.append(n.Branch(less(k, axis.size), body, source=scope.source))
    if last:
        rest = outer.but(axes=(axis.but(stop=axis.value_at(first)),))
        return sdfg.replace(scope, rest, *peeled)
    rest = outer.but(axes=(axis.but(start=axis.value_at(count)),))
    return sdfg.replace(scope, *peeled, rest)


@transformation
def hoist_invariants(sdfg: SDFG, scope: n.Scope | n.While) -> SDFG:
    """Move the symbols and temporaries that no iteration changes to before the loop.

    This is loop-invariant code motion (LICM). The hoisted code runs only if the loop is entered.
    What follows a check or a jump moves only if it is proved safe to speculate, and what may
    raise moves only if nothing before it can, or writes an argument.
    """
    if not (moved := invariants(sdfg, scope)):
        cause = _hoisting_obstacle(scope) or "Everything in the body depends on the iteration."
        raise Refused(cause, scope.source, "Try hoist_invariants.")
    rest = scope.but(body=tuple(node for node in scope.body if node not in moved))
    entered = all_of(*(axis.is_entered for axis in getattr(scope, "axes", ())))
    return sdfg.replace(scope, n.Branch(entered, (*moved, rest), source=scope.source))


def _hoisting_obstacle(scope: n.Scope | n.While) -> str | None:
    """Say why no node at all can leave a loop, if that is so."""
    axes = getattr(scope, "axes", ())
    if rectangular(axes) < len(axes):
        return "The bounds of the axes depend on one another."
    return "Nothing moves across the call or barrier in the body." if scope.has(*FENCE) else None


def invariants(sdfg: SDFG, scope: n.Scope | n.While) -> list[n.Node]:
    """List the nodes of a loop's body that can be hoisted, in program order."""
    if _hoisting_obstacle(scope):
        return []
    outside = memory_of(sdfg, scope.writes) - scope.inner_names
    facts = facts_at(sdfg, scope).inside(scope, scope.body)
    moved = [
        node
        for node in scope.body
        if not (node.has(*_PINNED) or node.contains(n.Bind, n.Attach, n.View))
        and outside.isdisjoint(memory_of(sdfg, node.reads | node.writes))
        and node.defines not in sdfg.derived(observable)
    ]
    while True:
        staying = [node for node in scope.body if node not in moved]
        varying = {*scope.binds, *(node.defines for node in staying)}
        varying |= memory_of(sdfg, frozenset().union(*(node.writes for node in staying)))
        # A node that stays must not see a temporary before its last hoisted write.
        seen: set[str] = set()
        for node in scope.body:
            if node in moved:
                varying |= node.writes & seen
            else:
                seen |= memory_of(sdfg, node.names)
        kept, is_guarded, has_effect = [], False, False
        for node in scope.body:
            if (
                node in moved
                and varying.isdisjoint(node.names)
                and not (node.errors and has_effect)
            ):
                if not is_guarded or is_speculable(sdfg, facts, (node,)):
                    kept.append(node)
                    continue
            is_guarded |= guards_rest(node)
            has_effect |= node.has(Effect.RAISES, Effect.JUMPS, Effect.DIVERGES)
            has_effect |= writes_arguments(sdfg, node)
        if len(kept) == len(moved):
            return moved if any(not isinstance(node, n.Allocate) for node in moved) else []
        moved = kept
