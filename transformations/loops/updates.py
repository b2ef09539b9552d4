"""Reduction recognition: finds `s += x`, `s = max(s, x)` and `found = True` in a loop body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice

from dataflow.analysis.aliases import memory_of
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, TRUE, Op, apply, negate, value_of
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

_MAX_DEPTH, _MAX_TERMS = 64, 2000  # of an expression that is expanded, in terms


def with_accumulates(sdfg: SDFG, body: n.Region, container: str) -> n.Region:
    """Rewrite each update of a container in a body as an Accumulate."""

    def accumulate(store: n.Tasklet, value: Expr) -> n.Node:
        operator, term = _as_update(value, store.output) or ("", value)
        if not operator:
            return store
        combiner = Combiner.of(operator, term.dtype)
        return n.Accumulate(store.output, term, combiner, source=store.source)

    return _with_stores(sdfg, body, container, accumulate)


def with_flag(
    sdfg: SDFG, body: n.Region, scalar: Memlet, flag: Memlet
) -> tuple[n.Region, Expr] | None:
    """Replace the stores of one constant to a scalar by an or-reduction into `flag`.

    Return the new body and the constant, or None if the body uses the scalar in any other way.
    """
    constants: list[Expr] = []

    def raise_flag(store: n.Tasklet, value: Expr) -> n.Node:
        changes = TRUE
        if isinstance(value, Op) and value.operator == "select" and scalar in value.args[1:]:
            test, yes, no = value.args
            changes, value = (negate(test), no) if yes == scalar else (test, yes)
        if value_of(value) is None or store.output != scalar:
            return store
        constants.append(value)
        return n.Accumulate(flag, changes, Combiner.of("logical_or", BOOL), source=store.source)

    body = _with_stores(sdfg, body, scalar.container, raise_flag)
    is_gone = not any(scalar.container in memory_of(sdfg, node.names) for node in body)
    return (body, constants[0]) if is_gone and len(set(constants)) == 1 else None


def _with_stores(
    sdfg: SDFG, body: n.Region, container: str, change: Callable[[n.Tasklet, Expr], n.Node]
) -> n.Region:
    """Apply `change` to each store to a container, and drop the symbols that become dead.

    `change` gets the stored value with the symbols expanded that depend on the container.
    """

    def surviving(current: dict[str, Expr], node: n.Node) -> dict[str, Expr]:
        written = memory_of(sdfg, node.writes)
        return {k: v for k, v in current.items() if not written & memory_of(sdfg, v.names)}

    def visit(region: n.Region, current: dict[str, Expr]) -> list[n.Node]:
        nodes = []
        for node in region:
            after = surviving(current, node)
            if isinstance(node, n.Let) and (container in node.reads or node.names & current.keys()):
                if _is_small(value := _factored(node.value, current)):
                    after[node.name] = value
            elif isinstance(node, n.Tasklet) and container in node.writes and not node.output.wcr:
                node = change(node, _factored(node.value, current))
            elif container in node.writes:
                known = current if isinstance(node, n.Branch | n.Nested) else after
                node = node.map_regions(partial(visit, current=known))
            nodes.append(node)
            current = after
        used: set[str] = set()
        kept = []
        for node in reversed(nodes):
            if not isinstance(node, n.Let) or node.name in used:
                kept.append(node)
                used |= node.names
        return kept[::-1]

    return tuple(visit(body, {}))


def _is_small(expr: Expr) -> bool:
    is_shallow = getattr(expr, "depth", 0) <= _MAX_DEPTH
    return is_shallow and not any(islice(expr.walk(), _MAX_TERMS, None))


def _factored(expr: Expr, values: dict[str, Expr]) -> Expr:
    """Expand the symbols in an expression, factoring out the one that it updates.

    Without the factoring, each `if c: s += x` of a series would double the expression.
    """
    if len(names := expr.names & values.keys()) == 1:
        (name,) = names
        hole = Memlet(name, values[name].dtype)
        match _as_update(_expanded(expr, {name: hole}), hole):
            case (operator, term) if operator:
                return apply(operator, values[name], term)
    return _expanded(expr, values)


def _expanded(expr: Expr, values: dict[str, Expr]) -> Expr:
    """Substitute values for symbols, also in the sum, min or max of an index."""
    if expr.names.isdisjoint(values):
        return expr
    if isinstance(expr, Op):
        return expr.rebuild(lambda arg: _expanded(arg, values))
    if not isinstance(expr, Index):
        return values.get(getattr(expr, "name", ""), expr)
    if expr.symbol:
        return values[expr.symbol]
    for name in sorted(expr.names & values.keys()):
        if name not in (rest := expr - Index.of(name)).names:
            return apply("add", values[name], rest)
        if (call := expr.call) and call.function in ("min", "max"):
            others = [arg for arg in call.args if arg.symbol != name]
            if len(others) < len(call.args):
                join = minimum if call.function == "min" else maximum
                return apply(join.__name__, values[name], join(*others))
    return expr


def _as_update(value: Expr, scalar: Memlet) -> tuple[str, Expr] | None:
    """Match `value` as `operator(scalar, term)`. The operator is "" if it is just `scalar`."""
    if value == scalar:
        return "", value
    if not isinstance(value, Op) or scalar.container not in value.names:
        return None
    if value.operator == "select":
        return _as_conditional_update(scalar, *value.args)
    operator = "add" if value.operator == "subtract" else value.operator
    if operator not in IDENTITIES:
        return None
    left, right = value.args
    right = apply("negative", right) if value.operator == "subtract" else right
    for mine, term in ((left, right), (right, left)):
        inner = None if scalar.container in term.names else _as_update(mine, scalar)
        if inner and inner[0] in ("", operator):
            return operator, apply(operator, inner[1], term) if inner[0] else term
    return None


def _as_conditional_update(
    scalar: Memlet, test: Expr, yes: Expr, no: Expr
) -> tuple[str, Expr] | None:
    """Match `select(test, yes, no)` as an update, with the identity in an idle arm."""
    if scalar.container in test.names:
        return None
    first, second = _as_update(yes, scalar), _as_update(no, scalar)
    if not (first and second and len(operators := {first[0], second[0]} - {""}) == 1):
        return None
    neutral = Combiner.of(operator := operators.pop(), scalar.dtype).neutral
    terms = (term if own else neutral for own, term in (first, second))
    return operator, apply("select", test, *terms)
