"""Ordering constraints between nodes: exceptions, jumps, calls to Python and memory."""

from __future__ import annotations

from dataflow.analysis.accesses import node_accesses
from dataflow.analysis.aliases import memory_of, writes_arguments
from dataflow.analysis.bounds import Facts
from dataflow.analysis.dependences import Dependence, EffectDependence, find_dependence
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG


def errors_conflict(first: frozenset[str], second: frozenset[str]) -> bool:
    """Return whether the order of two nodes with these errors decides which one is raised."""
    first, second = first - {n.LIMIT}, second - {n.LIMIT}
    return bool(first and second) and len(first | second) > 1


def shows_order(sdfg: SDFG, first: n.Node, second: n.Node) -> bool:
    """Return whether the arguments reveal the order of two nodes after a raise or interrupt."""
    pairs = ((first, second), (second, first))
    return any(a.has(Effect.SHOWS_ARGUMENTS) and writes_arguments(sdfg, b) for a, b in pairs)


def raises_between_writes(sdfg: SDFG, scope: n.Node) -> bool:
    """Return whether a routine in a loop may raise, with the arguments showing how far it got."""
    calls = (x for x in n.walk([scope]) if isinstance(x, n.HostCall) and x.callee.is_pure)
    return (
        scope.has(Effect.CALLS_HOST)
        and any(x.errors for x in calls)
        and writes_arguments(sdfg, scope)
    )


def may_hang(first: n.Node, second: n.Node) -> bool:
    """Return whether `second` might not terminate on data that a check in `first` rejects."""
    return bool(first.errors - {n.LIMIT}) and second.has(Effect.DIVERGES)


def guards_rest(node: n.Node) -> bool:
    """Return whether the nodes after this one are control-dependent on it.

    A check inside a loop guards only its own iteration, unless there is just that one.
    """
    is_repeated = isinstance(node, n.Scope) and any(axis.size != 1 for axis in node.axes)
    return bool(node.exits or (node.errors and not is_repeated))


def carried_effect(sdfg: SDFG, scope: n.Scope) -> EffectDependence | None:
    """Find a side effect or a jump that fixes the order of a scope's iterations."""
    for holds, reason in (
        (scope.exits, "the loop can end early"),
        (scope.has(Effect.CALLS_PYTHON), "it calls out to Python"),
        (scope.has(Effect.SYNCHRONIZES) and isinstance(scope, n.Loop), "it holds a barrier"),
        (errors_conflict(scope.errors, scope.errors), "another exception could be raised first"),
        (shows_order(sdfg, scope, scope), "it may raise, and writes an argument"),
        (raises_between_writes(sdfg, scope), "a routine may raise, and it writes an argument"),
        (scope.contains(n.Poll), "it holds a safepoint"),
    ):
        if holds:
            return EffectDependence(reason)
    return None


def obstacle(
    sdfg: SDFG, facts: Facts, first: n.Node, second: n.Node
) -> Dependence | EffectDependence | None:
    """Find the dependence that keeps `second` after `first`, which precedes it in a region."""
    if first.defines in second.names:
        return EffectDependence(f"{stem(first.defines or '')} is defined in between")
    if first.has(Effect.OPAQUE) or second.has(Effect.OPAQUE):
        return EffectDependence("a call to Python lies in between")
    if errors_conflict(first.errors, second.errors):
        return EffectDependence("another exception could be raised first")
    if shows_order(sdfg, first, second):
        return EffectDependence("an argument is written on one side of a `raise`")
    if may_hang(first, second):
        return EffectDependence("a loop may not end unless a check has passed")
    if first.has(Effect.SYNCHRONIZES) or second.has(Effect.SYNCHRONIZES):
        return EffectDependence("a barrier lies in between")
    is_harmless = not (second.reads or second.writes or isinstance(second, n.Allocate))
    if second.exits or (first.exits and (second.errors or not is_harmless)):
        return EffectDependence("control flow may leave in between")
    if guards_rest(first) and not is_harmless:
        return EffectDependence("a check lies in between")
    if not (first.contains(n.Bind) or second.contains(n.Bind)) and all(
        not a.writes or memory_of(sdfg, a.writes).isdisjoint(memory_of(sdfg, b.names))
        for a, b in ((first, second), (second, first))
    ):
        return None
    return find_dependence(sdfg, facts, node_accesses(first), node_accesses(second))
