"""Parallelisation of a loop in which a few iterations call LAPACK through Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dataflow.analysis.aliases import memory_of
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, TRUE, constant
from dataflow.ir.memory import Combiner, Container
from dataflow.ir.names import stem
from dataflow.ir.routines import Family
from dataflow.ir.sdfg import SDFG

_ANY = "any_deferred"


def defer_solver_calls(
    sdfg: SDFG, loop: n.Loop, parallelize: Callable[[SDFG, n.Loop], SDFG]
) -> SDFG:
    """Run a loop in parallel without its solver calls, and redo the iterations that need one.

    The first loop flags and abandons each iteration that reaches a call. A second, sequential loop
    repeats the flagged ones. Safe when the iterations may run in any order, and the part of one
    before a call is idempotent.
    """
    if any(map(_is_second_pass, sdfg.ancestors(loop))):
        raise Refused("These iterations have been deferred already.", loop.source)
    calls = [node for node in n.walk(loop.body) if isinstance(node, n.HostCall)]
    if not all(call.callee.family is Family.SOLVER for call in calls):
        raise Refused("The loop calls out to Python.", loop.source)
    guards = set(_guards(loop.body))
    if not _is_repeatable(sdfg, loop):
        raise Refused("An iteration overwrites its own inputs before the call.", loop.source)
    whole = loop.but(body=rewrite(loop.body, _as_accesses))
    parallelize(sdfg.replace(loop, whole), whole)  # it refuses unless any order will do

    names, axis = sdfg.fresh_names(), loop.axis
    flags = Container.dense(names.fresh("deferred"), BOOL, (axis.size,))
    flag = flags[(axis.index - axis.start) // axis.step,]
    label, has_any = names.fresh("iteration"), Container(names.fresh(_ANY), BOOL)

    def abandoning(node: n.Node) -> n.Node:
        if node in guards:
            return node.but(then=(n.Tasklet(flag, TRUE), n.Exit(label)))
        return node.map_regions(lambda region: map(abandoning, region))

    attempt = n.Nested(label, tuple(map(abandoning, loop.body)))
    first = loop.but(body=(n.Tasklet(flag, FALSE), attempt))
    note = n.Accumulate(has_any.whole, flags[axis.index,], Combiner.of("logical_or", BOOL))
    survey = n.Reduce((n.Axis.over(axis.name, axis.size),), (note,))
    second = loop.but(body=(n.Branch(flag, loop.body),))
    steps = (
        n.Allocate(flags),
        first,
        n.Allocate(has_any),
        n.Tasklet(has_any.whole, FALSE),
        *clone([survey.but(accumulators=(has_any.name,), source=loop.source)], names),
        n.Branch(has_any.whole, clone([second], names), source=loop.source),
    )
    return parallelize(sdfg.replace(loop, *steps), first)


def _guards(region: n.Region) -> Iterator[n.Node]:
    """Yield the innermost branch around each call. Refuse if a call is unconditional."""
    for node in region:
        if isinstance(node, n.HostCall | n.Map) and node.has(Effect.CALLS_HOST):
            raise Refused("Every iteration calls out to Python.", node.source)
        if isinstance(node, n.Branch) and _always_calls(node):
            yield node
        elif node.has(Effect.CALLS_HOST):
            yield from _guards(node.children)


def _always_calls(branch: n.Branch) -> bool:
    """Return whether only the first arm calls, directly or as an inner loop's second pass."""
    if any(node.has(Effect.CALLS_HOST) for node in branch.otherwise):
        return False
    return _is_second_pass(branch) or any(isinstance(node, n.HostCall) for node in branch.then)


def _is_second_pass(node: n.Node) -> bool:
    """Return whether a node is the branch around the loop that redoes deferred iterations."""
    return isinstance(node, n.Branch) and any(stem(name) == _ANY for name in node.condition.names)


def _is_repeatable(sdfg: SDFG, loop: n.Loop) -> bool:
    """Return whether an iteration is idempotent up to its last call.

    It must write no memory outside the loop that it also reads.
    """
    last = max(k for k, node in enumerate(loop.body) if node.has(Effect.CALLS_HOST))
    before = loop.body[: last + 1]
    written = frozenset().union(*(node.writes for node in before)) - loop.inner_names
    read = frozenset().union(*(node.reads for node in before))
    is_indirect = loop.contains(n.View, n.Bind) or any(
        isinstance(node, n.Attach) and node.defines in loop.writes for node in n.walk(loop.body)
    )
    return not is_indirect and memory_of(sdfg, written).isdisjoint(memory_of(sdfg, read))


def _as_accesses(node: n.Node) -> list[n.Node] | None:
    """Replace a call by nodes with the same reads and writes, for the dependence analysis."""
    if not isinstance(node, n.HostCall):
        return None
    touches = (n.Copy(memlet, memlet) for memlet in node.arrays)
    return [*touches, *(n.Fill(memlet, constant(0, memlet.dtype)) for memlet in node.written)]
