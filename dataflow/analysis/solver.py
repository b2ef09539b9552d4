"""Presburger arithmetic: exact answers about integer conditions. Only this module uses isl."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

from dataflow.analysis.bounds import LARGEST_SIZE, Facts
from dataflow.ir.expr import (
    FALSE,
    TRUE,
    Op,
    all_of,
    any_of,
    at_most,
    conjuncts,
    equal,
    is_index_condition,
    negate,
)
from dataflow.ir.index import Index
from dataflow.ir.term import Expr
from dataflow.ir.text import INFIX
from dataflow.support import concurrency

_BUDGET = 300_000  # isl operations for one question; running out is "don't know"
_CONDITIONS = 4  # of the facts, only the latest: each may double the pieces of a set
_SPELLING = INFIX | {"equal": "="}
_SPLITTING = re.compile(" or |!=|not")
_lock = concurrency.lock()


class System:
    """An integer set, made of some conditions and the facts that bear on them.

    A term that is not affine becomes a free variable, so the set is an over-approximation.
    """

    def __init__(self, facts: Facts, conditions: Iterable[Expr]) -> None:
        self.variables: dict[Index, str] = {}
        self.opaque: list[Index] = []
        self._facts, self._conditions = facts, list(conditions)
        self._constraints: list[str] = []
        for part in (part for condition in self._conditions for part in conjuncts(condition)):
            self._constraints.append(self._condition(part))
        unused = list(facts.conditions[-_CONDITIONS:])
        while related := [c for c in unused if any(Index.of(s) in self.variables for s in c.names)]:
            for condition in related:
                unused.remove(condition)
                self._constraints.append(self._condition(condition))

    def with_condition(self, condition: Expr) -> System:
        return System(self._facts, [*self._conditions, condition])

    @property
    def symbols(self) -> set[str]:
        """Those in the conditions, and in the facts that bear on them."""
        return {name for monomial in self.variables for name in monomial.names}

    def with_every_fact(self) -> System:
        """Add the facts about all other symbols too.

        A bound such as `n <= m < 32` also limits `n`, and conditions that contradict each other
        show that the code is unreachable.
        """
        system = System(self._facts, [*self._conditions, *self._facts.conditions])
        for name in self._facts.bounds:
            system._variable(Index.of(name))
        return system

    def text(self, extra: Iterable[str] = ()) -> str:
        """Return the set in isl's syntax, with any extra constraints."""
        convex, splitting = self._parted()
        return _set(self._space, [*convex, *extra, *splitting])

    def is_empty(self) -> bool:
        """Return whether it is proved that no point meets the conditions."""
        return _is_empty(self._space, *self._parted())

    @property
    def _space(self) -> str:
        return f"[{', '.join(self.variables.values())}]"

    def _parted(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the convex constraints, and the disjunctive ones."""
        every = dict.fromkeys(self._constraints)
        splitting = tuple(filter(_SPLITTING.search, every))
        return tuple(text for text in every if text not in splitting), splitting

    def example(self) -> dict[str, int] | None:
        """Find small values of the symbols that meet the conditions, or return None."""
        names = list(self.variables.values())
        for low, high in ((0, 8), (-8, 8), (-300, 300), (-(2**32), 2**32)):
            box = self.text(f"{low} <= {name} <= {high}" for name in names)
            if (point := _ask(box, _lowest_point)) is not None:
                pairs = zip(self.variables, point, strict=True)
                return {index.symbol: value for index, value in pairs if index.symbol}
        return None

    def _condition(self, condition: Expr) -> str:
        match condition:
            case Op("logical_not", (arg,)):
                return f"not ({self._condition(arg)})"
            case Op(operator, (Index() as left, Index() as right)):
                return f"{self._index(left - right)} {_SPELLING[operator]} 0"
            case Op(operator, (left, right)):
                return f"({self._condition(left)} {_SPELLING[operator]} {self._condition(right)})"
        return "true" if condition == TRUE else "false"

    def _index(self, index: Index) -> str:
        terms = [
            f"{weight}*{self._variable(Index({monomial: 1}))}" if monomial else str(weight)
            for monomial, weight in index.terms.items()
        ]
        return " + ".join(terms) or "0"

    def _variable(self, monomial: Index) -> str:
        """Return isl's variable for a monomial, and add its constraints at the first use."""
        if monomial not in self.variables:
            name = self.variables[monomial] = f"v{len(self.variables)}"
            self._constraints += self._definition(monomial, name)
        return self.variables[monomial]

    def _definition(self, monomial: Index, name: str) -> list[str]:
        """List the constraints on a monomial's variable, and record it if they are not exact."""
        if monomial.symbol:
            _, lower, upper = self._facts.bounds.get(monomial.symbol, (0, (), ()))
            return [f"{name} >= {self._index(bound)}" for bound in lower] + [
                f"{name} <= {self._index(bound)}" for bound in upper if bound != LARGEST_SIZE
            ]
        if call := monomial.call:
            args = [self._index(arg) for arg in call.args]
            if call.function == "when":
                test, yes, no = args
                return [f"(({test} >= 0 and {name} = {yes}) or ({test} < 0 and {name} = {no}))"]
            if call.function in ("min", "max"):
                halves = [f"{name} {'<=' if call.function == 'min' else '>='} {x}" for x in args]
                return [*halves, f"({' or '.join(f'{name} = {x}' for x in args)})"]
            if (divisor := call.args[1].constant or 0) > 0:
                if call.function == "mod":
                    return [f"{name} = ({args[0]}) mod {divisor}"]
                return [f"{name} = floor(({args[0]})/{divisor})"]
            if call.function == "mod":
                self.opaque.append(monomial)
                return [f"({args[1]} <= 0 or 0 <= {name} < {args[1]})"]
        self.opaque.append(monomial)
        return [f"{name} >= 0"] if self._facts.nonnegative(monomial) else []


def proves(facts: Facts, condition: Expr) -> bool:
    """Return whether the facts imply a condition, by their bounds or else by isl."""
    if facts.holds(condition):
        return True
    if condition == FALSE or not is_index_condition(condition):
        return False
    return System(facts, [negate(condition)]).is_empty()


def for_all(facts: Facts, names: Sequence[str], domain: Expr, goal: Expr) -> Expr | None:
    """Eliminate a quantifier: state without `names` that `goal` holds throughout `domain`.

    The result is exact, or None if there is no affine one within the budget.
    """
    system = System(facts, [domain, negate(goal)])
    context = System(facts, [])
    if any(not set(names).isdisjoint(product.names) for product in system.opaque):
        return None
    kept = [index for index in system.variables if set(names).isdisjoint(index.names)]
    for index in kept:
        context._variable(index)
    kept = list(context.variables)
    if any(index not in system.variables for index in kept):
        return None
    outer = ", ".join(system.variables[index] for index in kept)
    projection = f"{{ [{', '.join(system.variables.values())}] -> [{outer}] }}"

    def failures(points: Any) -> Expr:
        isl, isl_context = _isl()
        points = points.apply(isl.Map(projection, context=isl_context))
        points = points.gist(isl.Set(context.text(), context=isl_context)).compute_divs().coalesce()
        pieces = [piece.get_constraints() for piece in points.get_basic_sets()]
        return any_of(*(all_of(*(_constraint(c, kept) for c in piece)) for piece in pieces))

    failing = _ask(system.text(), failures)
    return None if failing is None else negate(failing)


def _constraint(constraint: Any, variables: Sequence[Index]) -> Expr:
    value = _affine(constraint.get_aff(), variables)
    negative = Index({m: -weight for m, weight in value.terms.items() if weight < 0})
    return (equal if constraint.is_equality() else at_most)(negative, value + negative)


def _affine(affine: Any, variables: Sequence[Index]) -> Index:
    """Convert the floor of one of isl's affine expressions to an index."""
    kinds = _isl()[0].dim_type
    denominator = affine.get_denominator_val()
    total = Index.of((affine.get_constant_val() * denominator).to_python())
    for kind in (kinds.in_, kinds.div):
        for position in range(affine.dim(kind)):
            if weight := (affine.get_coefficient_val(kind, position) * denominator).to_python():
                is_div = kind == kinds.div
                total += weight * (
                    _affine(affine.get_div(position), variables) if is_div else variables[position]
                )
    return total // denominator.to_python()


def _lowest_point(points: Any) -> list[int] | None:
    if points.is_empty():
        return None
    point, kind = points.lexmin().sample_point(), _isl()[0].dim_type.set
    return [point.get_coordinate_val(kind, k).to_python() for k in range(points.dim(kind))]


def _set(space: str, constraints: Iterable[str]) -> str:
    return f"{{ {space} : {' and '.join(constraints) or 'true'} }}"


@lru_cache(maxsize=4096)
def _is_empty(space: str, convex: tuple[str, ...], splitting: tuple[str, ...]) -> bool:
    """Test a set for emptiness, splitting only on a disjunction that a sample point violates.

    isl itself would multiply out all the alternatives.
    """
    isl, context = _isl()

    @cache
    def allowed(constraint: str) -> Any:
        return isl.Set(_set(space, [constraint]), context=context)

    def is_empty(points: Any) -> bool:
        if points.is_empty():
            return True
        if splitting:
            sample = isl.Set.from_point(points.sample_point())
            for constraint in map(allowed, splitting):
                if not sample.is_subset(constraint):
                    return all(is_empty(points & x.to_set()) for x in constraint.get_basic_sets())
        return False

    return bool(_ask(_set(space, convex), is_empty))


def _ask(text: str, question: Any) -> Any:
    """Apply a function to a parsed set, and return None if isl exceeds its budget."""
    isl, context = _isl()
    with _lock:
        context.reset_operations()
        try:
            return question(isl.Set(text, context=context))
        except (isl.Error, TypeError):  # past the budget, islpy may also pass on a None
            return None


@cache
def _isl() -> tuple[Any, Any]:
    islpy = concurrency.import_whole("islpy")  # slow to import, and many programs never need it
    context = islpy.Context()
    context.set_max_operations(_BUDGET)
    return islpy, context
