"""Guards the calls of the user's code, which may write to any array that it can reach.

To differentiate for the worst case would put every argument on the tape at each call. One that logs
changes nothing. So the graph assumes that, and raises if a comparison afterwards shows otherwise.
"""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, all_of, apply, negate
from dataflow.ir.memory import Combiner, Container, Memlet, Shape
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.differentiation.activity import (
    Activity,
    operands_of,
    results_of,
    sources,
)
from dataflow.transformations.differentiation.arrays import for_each
from dataflow.transformations.differentiation.callback_rules import rule_of
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.differentiation.formulas import is_inexact, is_nan

_CHANGED = (
    "this callback changed an array that the derivative depends on; let it return the new values, "
    "and if they depend on the argument give it a rule with df.callback(f, vjp=...)"
)


def with_guarded_callbacks(sdfg: SDFG, activity: Activity, names: Names) -> SDFG:
    """Raise if a callback changes an argument or a global, or an operand that matters."""
    if not any(node.has(Effect.RUNS_USER_CODE) for node in sdfg.body):
        return sdfg
    read = frozenset().union(*(node.reads for node in sdfg.body))
    on_entry = {x.whole: _copied(x.whole, names) for x in sdfg.arguments if x.name in read}

    def guarded(call: n.Node) -> n.Region | None:
        if not (isinstance(call, n.HostCall) and call.has(Effect.RUNS_USER_CODE)):
            return None
        lent = {x: _copied(x, names) for x in _fixed_operands(sdfg, call, activity)}
        before = (node for _, nodes in lent.values() for node in nodes)
        handed = tuple(lent[x][0] if x in lent else x for x in call.written)
        pairs = ((given, copy) for given, (copy, _) in (on_entry | lent).items())
        after = (node for pair in pairs for node in _require_equal(*pair, names))
        steps = (*before, call.but(written=handed), *after)
        return tuple(step.but(source=call.source) for step in steps)

    start = (node for _, nodes in on_entry.values() for node in nodes)
    return sdfg.with_body((*start, *rewrite(sdfg.body, guarded, n.HostCall)))


def _fixed_operands(sdfg: SDFG, call: n.HostCall, activity: Activity) -> list[Memlet]:
    """List the arrays that a call must not change: the useful ones, or all that its rule sees."""
    if all(activity.varied.isdisjoint(sources(x)) for x in operands_of(sdfg, call)):
        return []
    given = call.written[: len(call.written) - len(results_of(sdfg, call))]
    if rule_of(sdfg.signature.callbacks[call.function]):
        return list(given)
    return [x for x in given if is_inexact(x.dtype) and x.container in activity.useful]


def _copied(given: Memlet, names: Names) -> tuple[Memlet, n.Region]:
    copy = Container.dense(names.fresh(given.container), given.dtype, given.shape)
    return copy.whole, (n.Allocate(copy), n.Copy(copy.whole, given))


def _require_equal(first: Memlet, second: Memlet, names: Names) -> n.Region:
    differs, start = variable(names, "differs", FALSE)

    def compare(index: Shape) -> n.Node:
        x, y = first.at(index), second.at(index)
        are_nans = all_of(is_nan(x), is_nan(y)) if is_inexact(x.dtype) else FALSE
        unequal = all_of(apply("not_equal", x, y), negate(are_nans))
        return n.Accumulate(differs, unequal, Combiner.of("logical_or", BOOL))

    search = for_each(first.shape, compare, names, None, into=differs)
    return *start, *search, n.Check(negate(differs), "RuntimeError", _CHANGED)
