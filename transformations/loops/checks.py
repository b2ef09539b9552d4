"""Check hoisting and bounds-check elimination: moving run-time checks out of loops."""

from __future__ import annotations

from collections import defaultdict
from itertools import compress, takewhile
from typing import Any

from dataflow.analysis.aliases import escaping, memory_of, writes_arguments
from dataflow.analysis.bounds import facts_at, inequalities
from dataflow.analysis.ordering import errors_conflict
from dataflow.analysis.overflow import without_overflow
from dataflow.analysis.solver import for_all, proves
from dataflow.analysis.speculation import is_speculable
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, parallel, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import (
    TRUE,
    Op,
    all_of,
    any_of,
    apply,
    conjuncts,
    is_index_condition,
    less,
    negate,
)
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation

_SMALL, _STEP = 2**60, 8


@transformation
def hoist_checks(sdfg: SDFG, scope: n.Scope) -> SDFG:
    """Hoist checks out of a loop, as checks that fail exactly when some iteration would.

    This is loop predication: the solver eliminates the loop's index from each condition. Safe when
    the loop can end early only by raising one kind of exception, and no `raise` of the program's
    own could reveal which arguments it had written by then. An invariant check at the very start of
    the body can always move.
    """
    facts, hoisted = facts_at(sdfg, scope), []
    entered = all_of(*(axis.is_entered for axis in scope.axes))
    domain = all_of(*(axis.condition for axis in scope.axes))
    varying = scope.inner_names - set(scope.binds)
    opening = _opening_checks(scope)
    rest = scope.but(body=tuple(node for node in scope.body if node not in opening))
    is_certain = not rest.exits and not errors_conflict(rest.errors, rest.errors)
    if any(isinstance(node, n.Check) and node.is_precise for node in n.walk(rest.body)):
        is_certain = is_certain and not writes_arguments(sdfg, scope)

    def ahead(check: n.Check, reached: Expr) -> Expr | None:
        """Return the check's condition over all iterations, or None if it cannot be hoisted."""
        if check.inputs or not varying.isdisjoint(check.condition.names | reached.names):
            return None
        goal = any_of(negate(reached), check.condition)
        if scope.inner_names.isdisjoint(goal.names | entered.names):
            return any_of(negate(entered), goal)
        exact = for_all(facts, scope.binds, domain, goal) if is_index_condition(goal) else None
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
                if is_certain or node in opening:
                    # The message keeps the values that exist before the loop.
                    shown = [scope.inner_names.isdisjoint(value.names) for value in node.values]
                    labels = tuple(compress(node.labels, shown))
                    values = tuple(compress(node.values, shown))
                    hoisted.append(node.but(condition=condition, labels=labels, values=values))
                    continue
            kept.append(node)
        return kept

    changed = scope.map_regions(lambda body: without_checks(body, TRUE)) if scope.errors else scope
    if changed is scope:
        found = "can be decided before it" if scope.errors else "is left"
        raise Refused(f"No check in this loop {found}.", scope.source, "Try hoist_checks.")
    return sdfg.replace(scope, *hoisted, changed)


def _opening_checks(scope: n.Scope) -> list[n.Check]:
    """List the loop-invariant checks that each iteration makes before any effect."""
    passive = n.Let | n.Attach | n.Check | n.Poll
    start = takewhile(lambda node: isinstance(node, passive), scope.body)
    checks = (node for node in start if isinstance(node, n.Check))
    return list(takewhile(lambda x: not x.inputs and scope.inner_names.isdisjoint(x.names), checks))


@transformation
def check_extremes(sdfg: SDFG, node: n.Map) -> SDFG:
    """Replace the bounds checks of a gather by checks on the least and greatest index.

    A reduction before the map finds those two. Safe when the map does not write the indices, and
    can raise only one kind of exception.
    """
    if errors_conflict(node.errors, node.errors):
        cause = "The map may raise several kinds of exception, and their order must be kept."
        raise Refused(cause, node.source, "Try hoist_checks first.")
    if not (found := range_checks(sdfg, node)):
        cause = "No check in this map just bounds an integer that it loads."
        raise Refused(cause, node.source, "Try hoist_checks.")
    names, steps = sdfg.fresh_names(), list[n.Node]()
    for let, check in found:
        combiners = [Combiner.of(operator, INT64) for operator in ("minimum", "maximum")]
        scalars = [Container(names.fresh(let.name), INT64) for _ in combiners]
        ends = [n.Let(names.fresh(let.name), scalar.whole) for scalar in scalars]
        folds: list[n.Node] = [let]
        for scalar, combiner in zip(scalars, combiners, strict=True):
            steps += [n.Allocate(scalar), n.Tasklet(scalar.whole, combiner.neutral)]
            folds.append(n.Accumulate(scalar.whole, let.symbol, combiner))
        search = parallel(node.axes, folds, [scalar.name for scalar in scalars])
        steps += [*clone(search, names), *ends]
        is_empty = apply("greater", *(end.symbol for end in ends))
        for end in ends:
            at_end = check.substitute({let.name: end.symbol})
            steps.append(at_end.but(condition=any_of(is_empty, at_end.condition), id=0))
    checks = {check for _, check in found}
    rest = node.but(body=tuple(child for child in node.body if child not in checks))
    return sdfg.replace(node, *(x.but(source=x.source or node.source) for x in steps), rest)


def range_checks(sdfg: SDFG, node: n.Map) -> list[tuple[n.Let, n.Check]]:
    """List the checks in a map that bound one loaded integer, each with its definition."""
    if not node.errors or node.has(Effect.JUMPS, Effect.CALLS_HOST, Effect.DIVERGES):
        return []
    facts = facts_at(sdfg, node).within(node.axes)
    varying = memory_of(sdfg, node.writes) | node.inner_names - set(node.binds)
    lets = {x.name: x for x in node.body if isinstance(x, n.Let) and x.value.dtype == INT64}
    found = []
    for check in (x for x in node.body if isinstance(x, n.Check)):
        name, *others = sorted(check.names & node.inner_names) or [""]
        gaps = [inequalities(part) for part in conjuncts(check.condition)]
        if (
            name in lets
            and not others
            and all(gaps)
            and all(gap.slope(name) is not None for each in gaps for gap in each)
            and varying.isdisjoint(memory_of(sdfg, lets[name].value.names))
            and is_speculable(sdfg, facts, (lets[name],))
        ):
            found.append((lets[name], check))
    return found


@transformation
def remove_counter_checks(sdfg: SDFG) -> SDFG:
    """Remove the overflow checks on Python integers that start small and move in tiny steps.

    This is a range analysis of induction variables. Such a counter would need years to reach 64
    bits.
    """
    checks = (x for x in sdfg.walk() if isinstance(x, n.Check))
    counted = {x: terms for x in checks if (terms := _summed(x.condition))}
    if not counted:
        return sdfg
    sources: dict[str, list[Any]] = defaultdict(list)
    for node in sdfg.walk():
        if isinstance(node, n.Let):
            sources[node.name].append(node)
        for memlet in node.outputs:
            sources[sdfg.resolve(memlet).container].append(node)
    needed = {name for terms in counted.values() for term in terms for name in term.names}
    while grown := {s for name in needed for x in sources[name] for s in x.own_names} - needed:
        needed |= grown
    small = {
        name
        for name in needed - sdfg.derived(escaping)
        if sources[name]
        and all(isinstance(x, n.Let | n.Tasklet) and not n.combiner_of(x) for x in sources[name])
    }

    def is_small(value: Expr, at: n.Node) -> bool:
        """Return whether a value is far from overflow, given that the names in `small` are."""
        match value:
            case Op("select", (_, *args)) | Op("minimum" | "maximum", (*args,)):
                return all(is_small(arg, at) for arg in args)
            case Memlet(container, _, ()):
                return container in small
            case Index():
                name = min(value.names, default="")
                if name in small and _is_step(value - Index.of(name)):
                    return True
                loops = (x.axis for x in sdfg.ancestors(at) if isinstance(x, n.Loop))
                starts = {a.name: a.start for a in loops if abs(a.step) <= _STEP}
                if value.symbol in starts and is_small(starts[name], at):
                    return True
                return facts_at(sdfg, at).holds(all_of(less(-_SMALL, value), less(value, _SMALL)))
        return False

    while large := {name for name in small for x in sources[name] if not is_small(x.value, x)}:
        small -= large
    safe = {x for x, terms in counted.items() if all(is_small(term, x) for term in terms)}
    return sdfg.with_body(rewrite(sdfg.body, lambda node: [] if node in safe else None))


def _is_step(value: Expr) -> bool:
    return isinstance(value, Index) and value.constant is not None and abs(value.constant) <= _STEP


def _summed(condition: Expr) -> tuple[Expr, ...]:
    """Return the operands of an overflow check on a sum or a difference, else ()."""
    match condition:
        case Op("add_fits" | "subtract_fits", terms):
            return terms
    return ()
