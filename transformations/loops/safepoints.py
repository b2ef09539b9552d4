"""Safepoints: where Ctrl-C may end a call, with the arguments as at the end of a statement.

The frontend puts a Poll at the head of each of the user's loops. Nothing that writes an argument
moves across one, so they are kept only in time loops, and there only between strips of iterations.
"""

from __future__ import annotations

from collections.abc import Iterable

from dataflow.analysis.aliases import writes_arguments
from dataflow.analysis.cost import work
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.expr import FLOAT64, apply, cast, constant
from dataflow.ir.index import INT64, Index, maximum, minimum
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG

_STRIP_WORK = 2**32  # operations from one safepoint to the next: some tenths of a second
_FEW_ITERATIONS = 16


def keep_polls_of_time_loops(sdfg: SDFG) -> SDFG:
    """Remove the polls from each loop that is not a time loop, and from the loops inside it.

    A loop with a small constant trip count loses only its own poll.
    """

    def pruned(region: n.Region) -> list[n.Node]:
        kept: list[n.Node] = []
        for node in region:
            if isinstance(node, n.Scope | n.While) and node.contains(n.Poll):
                if _is_short(node):
                    node = node.but(body=tuple(x for x in node.body if not isinstance(x, n.Poll)))
                elif not _is_time_loop(sdfg, node):
                    (node,) = rewrite([node], lambda x: [] if isinstance(x, n.Poll) else None)
            kept.append(node.map_regions(pruned) if node.contains(n.Poll) else node)
        return kept

    return sdfg.with_body(pruned(sdfg.body))


def _is_short(loop: n.Scope | n.While) -> bool:
    count = loop.axes[0].size.constant if isinstance(loop, n.Loop) else None
    return count is not None and count <= _FEW_ITERATIONS


def _is_time_loop(sdfg: SDFG, loop: n.Scope | n.While) -> bool:
    """Return whether all iterations update the same state, not each its own part of it."""
    varying, inside = set(loop.binds), list(n.walk(loop.body))
    for node in inside:
        if isinstance(node, n.Let | n.Scope) and not varying.isdisjoint(node.own_names):
            varying.update(node.binds or [node.defines or ""])
    changes_objects = any(isinstance(node, n.Poll) and node.body for node in loop.body)

    def are_invariant(memlets: Iterable[Memlet]) -> bool:
        return all(varying.isdisjoint(sdfg.resolve(memlet).names) for memlet in memlets)

    if are_invariant(n.memlets(loop.body)):
        return changes_objects or writes_arguments(sdfg, loop)
    statements = (x for x in inside if isinstance(x, n.Map | n.Transfer | n.Fill | n.Library))
    return any(
        (changes_objects or writes_arguments(sdfg, statement))
        and are_invariant(memlet for node in n.walk([statement]) for memlet in node.outputs)
        for statement in statements
    )


def strip_mine_polls(sdfg: SDFG) -> SDFG:
    """Strip-mine each counted loop that polls, and poll once for each strip.

    The inner loop is then free to be transformed.
    """
    names = sdfg.fresh_names()

    def mined(loop: n.Node) -> list[n.Node] | None:
        position = next((k for k, x in enumerate(loop.children) if isinstance(x, n.Poll)), None)
        if not isinstance(loop, n.Loop) or position is None:
            return None
        loads, poll = loop.body[:position], loop.body[position]
        if not all(isinstance(node, n.Let | n.Attach) for node in loads):
            return None
        axis, body = loop.axis, (*loads, *loop.body[position + 1 :])
        first_iteration = loop.but(axes=(axis.but(stop=axis.start + axis.step),), body=body)
        # In floating point, it stays a symbol and is not expanded into every bound that uses it.
        cost = cast(maximum(work(first_iteration), 1), FLOAT64)
        fitting = apply("divide", constant(_STRIP_WORK, FLOAT64), cost)
        length = n.Let(names.fresh("strip_length"), cast(fitting, INT64))
        full = maximum(Index.of(length.name), 1)
        strips = n.Axis.over(names.fresh("strip"), (axis.size - 1) // full + 1)
        done = strips.index * full
        first, count = axis.value_at(done), minimum(full, axis.size - done)
        part = axis.but(start=first, stop=first + axis.step * count)
        head = clone((node.substitute({axis.name: first}) for node in (*loads, poll)), names)
        steps = (*head, loop.but(axes=(part,), body=body))
        return [length, n.Loop((strips,), steps, source=loop.source)]

    has_polls = sdfg.contains(n.Poll)
    return sdfg.with_body(rewrite(sdfg.body, mined)) if has_polls else sdfg
