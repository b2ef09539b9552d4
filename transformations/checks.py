"""Moving checks out of loops."""

from __future__ import annotations

from dataflow.analysis.dependences import errors_conflict
from dataflow.analysis.facts import facts_at
from dataflow.analysis.solver import for_all, proves
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import TRUE, all_of, any_of, is_index_condition, negate
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.registry import transformation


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
        is_affine = is_index_condition(claim)
        return for_all(facts, scope.binds, domain, claim) if is_affine else None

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
