"""From sequential loops to maps and reductions, and back."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.dependences import carried_dependence, contended, errors_conflict
from dataflow.analysis.facts import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite_regions
from dataflow.ir.expr import BOOL, FALSE, TRUE, Op, apply, negate
from dataflow.ir.index import Call, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.names import stem
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.reductions import reorderable
from dataflow.transformations.registry import transformation


@transformation
def loop_to_map(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Run the iterations of a counted loop in parallel.

    Safe when every iteration runs and none writes what another touches.
    """
    require_free_order(loop)
    if conflict := carried_dependence(sdfg, facts_at(sdfg, loop), loop.axes, loop.body):
        advice = "If the loop only accumulates, try detect_reduction. Else try a loop inside it."
        raise Refused(_cannot(loop), conflict.first.source or loop.source, advice, conflict)
    return sdfg.replace(
        loop, n.Map((rising(loop.axis),), loop.body, source=loop.source, id=loop.id)
    )


@transformation
def map_to_loop(sdfg: SDFG, node: n.Map) -> SDFG:
    """Run a map or a reduction in index order, which is always allowed."""
    nest = node.body
    for axis in reversed(node.axes):
        nest = (n.Loop((axis,), nest, source=node.source),)
    return sdfg.replace(node, nest[0].but(id=node.id))


def _cannot(loop: n.Scope) -> str:
    return f"The iterations over {stem(loop.axes[0].name)} cannot run in another order."


def require_free_order(loop: n.Scope) -> None:
    """Refuse if anything but memory shows the order of the iterations."""
    for has, reason in (
        (loop.exits, "The loop can end early"),
        (loop.contains(n.HostCall), "It calls out to Python"),
        (loop.contains(n.Barrier) and isinstance(loop, n.Loop), "It holds a barrier"),
        (errors_conflict(loop.errors, loop.errors), "Another exception could be raised first"),
    ):
        if has:
            raise Refused(f"{_cannot(loop)} {reason}.", loop.source, "Try a loop inside it.")


def rising(axis: n.Axis) -> n.Axis:
    """The same values, in increasing order."""
    if axis.step > 0:
        return axis
    lowest = axis.stop + 1 + (axis.start - axis.stop - 1) % -axis.step
    return n.Axis(axis.name, lowest, axis.start + 1, -axis.step)


@transformation
def detect_reduction(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Turn a loop whose iterations meet only in updates such as `s += x` into a reduction.

    Safe when the updates of an element all use one associative and commutative operator, and
    nothing else in the loop touches it. Under `math="strict"` a float sum keeps its order.
    """
    require_free_order(loop)
    facts, body = facts_at(sdfg, loop), loop.body
    if not (shared := contended(sdfg, facts, loop.axis, body)):
        raise Refused("The loop accumulates nothing.", loop.source, "Try loop_to_map.")
    for name in shared:
        body = rewrite_regions(body, partial(_accumulating, sdfg, name))
    if conflict := carried_dependence(sdfg, facts, loop.axes, body, reorderable(accesses(body))):
        cause = f"{_cannot(loop)} They do more than accumulate."
        raise Refused(
            cause, conflict.first.source or loop.source, "Try a loop inside it.", conflict
        )
    reduce = n.Reduce((rising(loop.axis),), body, accumulators=tuple(shared))
    return sdfg.replace(loop, reduce.but(source=loop.source, id=loop.id))


def _accumulating(sdfg: SDFG, container: str, region: n.Region) -> Iterator[n.Node]:
    """With each update of a container as an Accumulate, and without the reads that only fed it."""
    nodes: list[n.Node] = []
    current: dict[str, Expr] = {}  # symbols computed from the container, while it is unchanged
    for node in region:
        if isinstance(node, n.Let) and (container in node.reads or node.names & current.keys()):
            current[node.name] = _spelled_out(node.value, current)
        elif isinstance(node, n.Tasklet) and node.output.container == container:
            update = _as_update(_spelled_out(node.value, current), node.output)
            if update and update[0] and not node.output.wcr:
                combiner = Combiner.of(update[0], node.output.dtype)
                node = n.Accumulate(node.output, update[1], combiner, source=node.source)
        if current and (written := memory_of(sdfg, node.writes)):
            current = {k: v for k, v in current.items() if not written & memory_of(sdfg, v.names)}
        nodes.append(node)
    used: set[str] = set()
    kept = []
    for node in reversed(nodes):
        if not isinstance(node, n.Let) or node.name in used:
            kept.append(node)
            used |= node.names
    return reversed(kept)


def _spelled_out(expr: Expr, values: dict[str, Expr]) -> Expr:
    if expr.names.isdisjoint(values) or getattr(expr, "depth", 0) > 40:
        return expr
    if isinstance(expr, Op):
        return expr.rebuild(lambda arg: _spelled_out(arg, values))
    if not isinstance(expr, Index):
        return values.get(getattr(expr, "name", ""), expr)
    if expr.symbol:
        return values[expr.symbol]
    for name in sorted(expr.names & values.keys()):
        rest, call = expr - Index.of(name), expr.factors[0]
        if name not in rest.names:
            return apply("add", values[name], rest)
        if isinstance(call, Call) and expr.is_simple and call.function in ("min", "max"):
            others = [arg for arg in call.args if arg.symbol != name]
            if len(others) < len(call.args):
                join = minimum if call.function == "min" else maximum
                return apply(join.__name__, values[name], join(*others))
    return expr


def _as_update(value: Expr, cell: Memlet) -> tuple[str, Expr] | None:
    """An operator and a term so that `value` is `operator(cell, term)`, or "" if it is `cell`."""
    if value == cell:
        return "", value
    if not isinstance(value, Op) or cell.container not in value.names:
        return None
    if value.operator == "select":
        return _as_conditional_update(cell, *value.args)
    operator = "add" if value.operator == "subtract" else value.operator
    if operator not in IDENTITIES:
        return None
    left, right = value.args
    right = apply("negative", right) if value.operator == "subtract" else right
    for mine, term in ((left, right), (right, left)):
        inner = None if cell.container in term.names else _as_update(mine, cell)
        if inner and inner[0] in ("", operator):
            return operator, apply(operator, inner[1], term) if inner[0] else term
    return None


def _as_conditional_update(
    cell: Memlet, test: Expr, yes: Expr, no: Expr
) -> tuple[str, Expr] | None:
    if cell.container in test.names:
        return None
    if cell.dtype == BOOL and cell in (yes, no):  # a flag that is only ever set, or cleared
        changes, new = (negate(test), no) if yes == cell else (test, yes)
        if new in (TRUE, FALSE):
            return ("logical_or", changes) if new == TRUE else ("logical_and", negate(changes))
    first, second = _as_update(yes, cell), _as_update(no, cell)
    if not (first and second and len(operators := {first[0], second[0]} - {""}) == 1):
        return None
    neutral = Combiner.of(operator := operators.pop(), cell.dtype).neutral
    return operator, apply(
        "select", test, *(term if op else neutral for op, term in (first, second))
    )
