"""Getting checks out of loops."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from dataflow.analysis.aliases import escaping
from dataflow.analysis.facts import facts_at
from dataflow.analysis.ordering import errors_conflict
from dataflow.analysis.overflow import without_overflow
from dataflow.analysis.solver import for_all, proves
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import TRUE, Op, all_of, any_of, is_index_condition, less, negate
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.registry import transformation

_MODEST, _STEP = 2**60, 8


@transformation
def hoist_checks(sdfg: SDFG, scope: n.Scope) -> SDFG:
    """Replace checks in a loop by checks before it, which fail exactly when an iteration would.

    Safe when the loop can end in no other way than by raising the same kind of exception.
    """
    facts, hoisted = facts_at(sdfg, scope), []
    entered = all_of(*(axis.is_entered for axis in scope.axes))
    domain = all_of(*(axis.condition for axis in scope.axes))
    varying = scope.inner_names - set(scope.binds)
    is_certain = not scope.exits and not errors_conflict(scope.errors, scope.errors)

    def ahead(check: n.Check, reached: Expr) -> Expr | None:
        if check.inputs or not varying.isdisjoint(check.condition.names | reached.names):
            return None
        claim = any_of(negate(reached), check.condition)
        if scope.inner_names.isdisjoint(claim.names | entered.names):
            return any_of(negate(entered), claim)
        exact = for_all(facts, scope.binds, domain, claim) if is_index_condition(claim) else None
        return exact and without_overflow(facts, exact)

    def without_checks(region: n.Region, reached: Expr) -> list[n.Node]:
        kept = []
        for node in region:
            if isinstance(node, n.Branch) and is_index_condition(test := node.condition):
                then = without_checks(node.then, all_of(reached, test))
                otherwise = without_checks(node.otherwise, all_of(reached, negate(test)))
                if not n.same_nodes(then + otherwise, node.children):
                    node = node.but(then=tuple(then), otherwise=tuple(otherwise))
            elif isinstance(node, n.Check) and (condition := ahead(node, reached)):
                if proves(facts, condition):
                    continue
                if is_certain:
                    shown = [
                        k
                        for k, v in enumerate(node.values)
                        if scope.inner_names.isdisjoint(v.names)
                    ]
                    labels, values = (
                        tuple(of[k] for k in shown) for of in (node.labels, node.values)
                    )
                    hoisted.append(node.but(condition=condition, labels=labels, values=values))
                    continue
            kept.append(node)
        return kept

    changed = scope.map_regions(lambda body: without_checks(body, TRUE)) if scope.errors else scope
    if changed is scope:
        raise Refused(
            "No check in this loop can be decided before it.", scope.source, "Try a loop inside it."
        )
    return sdfg.replace(scope, *hoisted, changed)


@transformation
def remove_counter_checks(sdfg: SDFG) -> SDFG:
    """Remove the overflow checks on Python integers that start small and move in tiny steps.

    Such a counter would need years to reach 64 bits.
    """
    counted = {
        x: value for x in sdfg.walk() if isinstance(x, n.Check) and (value := _counted(x.condition))
    }
    sources: dict[str, list[Any]] = defaultdict(list)
    for node in sdfg.walk() if counted else ():
        if isinstance(node, n.Let):
            sources[node.name].append(node)
        for memlet in node.outputs:
            sources[sdfg.resolve(memlet).container].append(node)
    needed = {name for value in counted.values() for name in value.names}
    while grown := {s for name in needed for x in sources[name] for s in x.own_names} - needed:
        needed |= grown
    modest = {
        name
        for name in needed - sdfg.derived(escaping)
        if sources[name]
        and all(isinstance(x, n.Let | n.Tasklet) and not n.combiner_of(x) for x in sources[name])
    }

    def is_modest(value: Expr, at: n.Node) -> bool:
        match value:
            case Op("select", (_, *args)) | Op("minimum" | "maximum", (*args,)):
                return all(is_modest(arg, at) for arg in args)
            case Memlet(container, _, ()):
                return container in modest
            case Index():
                name = min(value.names, default="")
                if name in modest and _is_step(value - Index.of(name)):
                    return True
                return facts_at(sdfg, at).holds(all_of(less(-_MODEST, value), less(value, _MODEST)))
        return False

    while large := {name for name in modest for x in sources[name] if not is_modest(x.value, x)}:
        modest -= large
    safe = {check for check, value in counted.items() if is_modest(value, check)}
    return sdfg.with_body(rewrite(sdfg.body, lambda node: [] if node in safe else None))


def _is_step(value: Expr) -> bool:
    return isinstance(value, Index) and value.constant is not None and abs(value.constant) <= _STEP


def _counted(condition: Expr) -> Expr | None:
    """The operand that a tiny step must not overflow, if that is the condition."""
    match condition:
        case Op("add_fits" | "subtract_fits", (value, step)) if _is_step(step):
            return value
    return None
