"""Symbolic range analysis: the bounds of the symbols at each point, and proofs from them.

These proofs are quick and sound, but incomplete. They answer the frontend's queries and most others
without the solver.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce, wraps
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.expr import TRUE, Op, conjuncts, is_index_condition, negate
from dataflow.ir.index import FUNCTIONS, INT64, ZERO, Call, Index, maximum
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Parameter, Signature
from dataflow.ir.term import Expr, Term

T = TypeVar("T", bound=Term)
K = TypeVar("K")
R = TypeVar("R")
LARGEST_SIZE = 2**48  # no address space holds more
_STEPS = 200  # for one quick proof


def memoized(method: Callable[[Facts, K], R]) -> Callable[[Facts, K], R]:
    """Cache a function's results on the `Facts` that it is given, which passes meet often."""

    @wraps(method)
    def remembering(facts: Facts, argument: K) -> R:
        if (answer := facts.answers.get((method, argument))) is None:
            answer = facts.answers[method, argument] = method(facts, argument)
        return answer

    return remembering


class Bounds(NamedTuple):
    """Inclusive bounds of a symbol, written over symbols of lower rank: those defined earlier."""

    rank: int
    lower: tuple[Index, ...] = ()
    upper: tuple[Index, ...] = ()


class Facts:
    """The immutable bounds and conditions that hold at one point of a graph."""

    def __init__(
        self, bounds: Mapping[str, Bounds] | None = None, conditions: tuple[Expr, ...] = ()
    ):
        self.bounds = bounds or {}  # for every visible int64 symbol
        self.conditions = conditions  # what is known and is not a bound
        self.answers: dict[Any, Any] = {}

    def defining(self, name: str, lower: Iterable[Any] = (), upper: Iterable[Any] = ()) -> Facts:
        """Add a new symbol with inclusive bounds."""
        new = Bounds(len(self.bounds), tuple(map(Index.of, lower)), tuple(map(Index.of, upper)))
        return Facts({**self.bounds, name: new}, self.conditions)

    def taking(self, parameter: Parameter) -> Facts:
        """Add the symbols of a parameter."""
        facts = self
        for name in parameter.sizes:
            facts = facts.defining(name, [0], [LARGEST_SIZE])
        for name in parameter.strides:
            facts = facts.defining(name)
        is_integer = not parameter.is_array and parameter.dtype == INT64
        return facts.defining(parameter.name) if is_integer else facts

    def within(self, axes: Iterable[n.Axis]) -> Facts:
        """Return the facts inside a scope over these axes."""
        return reduce(Facts._entering, axes, self)

    @memoized
    def _entering(self, axis: n.Axis) -> Facts:
        entered = self.assuming(axis.is_entered)
        if axis.step == 1:  # the usual case, at a fraction of the cost
            return entered.defining(axis.name, [axis.start], [axis.stop - 1])
        return entered.defining(axis.name).assuming(axis.condition)

    @memoized
    def assuming(self, condition: Expr) -> Facts:
        """Add a condition. Only its conjuncts on indices are kept."""
        facts = self
        for part in conjuncts(condition):
            if part != TRUE and is_index_condition(part):
                before = facts
                for gap in inequalities(part):
                    facts = facts._bounded(gap)
                if facts is before:
                    facts = Facts(facts.bounds, (*facts.conditions, part))
        return facts

    def _bounded(self, gap: Index) -> Facts:
        """Add `gap >= 0` as a bound of its latest symbol, if it can be written as one."""
        name = max(sorted(gap.names), key=self._rank, default="")  # 1 % 0 has none
        coefficient, rest = gap.split(name)
        if coefficient.constant not in (1, -1) or name in rest.names or name not in self.bounds:
            return self
        rank, lower, upper = self.bounds[name]
        if coefficient == 1:
            lower = tuple(dict.fromkeys((-rest, *lower)))
        else:
            upper = tuple(dict.fromkeys((rest, *upper)))
        return Facts({**self.bounds, name: Bounds(rank, lower, upper)}, self.conditions)

    def after(self, node: n.Node) -> Facts:
        """Return the facts after a node. Only a definition or a check adds any."""
        if type(node) is n.Let:
            return self._letting((node.name, node.value)) if node.value.dtype == INT64 else self
        return self.assuming(node.condition) if type(node) is n.Check else self

    @memoized
    def _letting(self, definition: tuple[str, Expr]) -> Facts:
        name, defined = definition
        match defined:
            case Index() as value:
                return self.defining(name, [value], [value])
            case Op("cast", (narrow,)) if narrow.dtype.kind in "iu" and narrow.dtype.itemsize < 8:
                limits = np.iinfo(narrow.dtype)
                return self.defining(name, [limits.min], [limits.max])
        return self.defining(name)

    def inside(self, node: n.Node, region: n.Region) -> Facts:
        """Return the facts at the start of one of a node's regions."""
        if isinstance(node, n.Branch):
            return self.assuming(node.condition if region is node.then else negate(node.condition))
        return self.within(node.axes) if isinstance(node, n.Scope) else self

    @memoized
    def holds(self, condition: Expr) -> bool:
        """Return whether the bounds prove a condition. False means that they do not decide it."""
        match condition:
            case _ if condition == TRUE or condition in self.conditions:
                return True
            case Op("logical_and", args):
                return all(map(self.holds, args))
            case Op("logical_or", args):
                return any(map(self.holds, args))
            case Op("not_equal", (Index() as left, Index() as right)):
                return self.nonnegative(left - right - 1) or self.nonnegative(right - left - 1)
        gaps = inequalities(condition)
        return bool(gaps) and all(map(self.nonnegative, gaps))

    @memoized
    def nonnegative(self, index: Index) -> bool:
        """Return whether the bounds prove `index >= 0`."""
        return self._nonnegative(index, [_STEPS])

    def _nonnegative(self, index: Index, steps: list[int]) -> bool:
        """Replace the latest factor by its worst bound, until only a constant is left."""
        if index.constant is not None:
            return index.constant >= 0
        steps[0] -= 1
        if steps[0] < 0:
            return False
        factor = max(index.factors, key=lambda f: (self._rank(f), len(f)))
        coefficient, rest = index.split(factor)
        if self._nonnegative(coefficient, steps):
            sides = [True]  # whether the lower bound may be the worst
        else:
            sides = [False] if self._nonnegative(-coefficient, steps) else [True, False]
        if isinstance(factor, Call) and factor.function == "floordiv":
            value, divisor = factor.args
            if (size := divisor.constant or 0) > 0 and coefficient.constant:
                worst = value - (size - 1) if sides[0] else value
                if self._nonnegative(coefficient * worst + size * rest + size - 1, steps):
                    return True
        return all(
            any(
                all(self._nonnegative(coefficient * bound + rest, steps) for bound in cases)
                for cases in self._limits(factor, lower, steps)
            )
            for lower in sides
        )

    def _limits(self, factor: str, lower: bool, steps: list[int]) -> list[tuple[Index, ...]]:
        """List the ways to bound a factor from one side. In each, some index is a bound."""
        if not isinstance(factor, Call):
            known = self.bounds.get(factor, Bounds(0))
            widest = Index.of(-(2**63) if lower else 2**63 - 1)
            return [(bound,) for bound in (known.lower if lower else known.upper) or [widest]]
        function, args = factor.function, factor.args
        if function == "when" and args[0] == args[1]:  # wraps an index, whose sign each arm knows
            return [(ZERO, args[2]) if lower else (args[1], args[2] - args[0] - 1), args[1:]]
        if function == "when":
            return [args[1:]]
        if function in ("min", "max"):
            return [(arg,) for arg in args] if (function == "max") == lower else [args]
        if not self._nonnegative(args[1], steps):
            return []
        if function == "mod":
            return [(ZERO if lower else args[1] - 1,)]
        return [(ZERO, args[0])]

    def upper_bound(self, index: Index, without: frozenset[str]) -> Index | None:
        """Return an upper bound of an index that is free of some symbols, or None."""
        return self._upper_bound(index, without, [_STEPS])

    def _upper_bound(self, index: Index, without: frozenset[str], steps: list[int]) -> Index | None:
        if not (factors := [f for f in index.factors if not without.isdisjoint(Index.of(f).names)]):
            return index
        steps[0] -= 1
        factor = max(factors, key=lambda f: (self._rank(f), isinstance(f, Call)))
        coefficient, rest = index.split(factor)
        lower = not self.nonnegative(coefficient)
        if lower and not self.nonnegative(-coefficient):
            return None
        found: list[Index] = []
        limits = self._limits(factor, lower, [_STEPS])[: None if isinstance(factor, Call) else 1]
        if isinstance(factor, Call) and factor.function == "floordiv" and not lower:
            most, divisor = self._upper_bound(factor.args[0], without, steps), factor.args[1]
            if most is not None and not _is_vacuous(most) and (divisor.constant or 0) > 0:
                limits.insert(0, (most // divisor,))
        for cases in limits:
            if steps[0] < (0 if found else -_STEPS):  # out of steps: take any bound, or none
                break
            each = [self._upper_bound(coefficient * x + rest, without, steps) for x in cases]
            if len(known := [x for x in each if x is not None and not _is_vacuous(x)]) == len(each):
                found.append(maximum(*known))
        if not (found := [bound for bound in found if bound.constant is not None] or found):
            return None
        return reduce(lambda best, other: other if self.nonnegative(best - other) else best, found)

    def _rank(self, factor: str) -> int:
        """Return how late a factor's latest symbol is defined."""
        if isinstance(factor, Call):
            return max((self._rank(name) for arg in factor.args for name in arg.names), default=0)
        return self.bounds[factor].rank if factor in self.bounds else len(self.bounds)

    def simplified(self, term: T) -> T:
        """Fold each min, max, when, `//` and `%` in a term that the bounds decide."""
        if not isinstance(term, Index):
            return term.rebuild(self.simplified)
        if not any(isinstance(factor, Call) for factor in term.factors):
            return term
        simpler = self._simplified_index(term)
        return term if simpler == term else simpler  # type: ignore[return-value]

    @memoized
    def _simplified_index(self, index: Index) -> Index:
        return decided(index, self.nonnegative)


def _is_vacuous(bound: Index) -> bool:
    """Return whether a bound says no more than that the values fit their types."""
    return any(abs(weight) >= 2**31 - 2**16 for weight in bound.terms.values())


def decided(index: Index, nonnegative: Callable[[Index], bool], divisions: bool = True) -> Index:
    """Fold each min, max, when, `//` and `%` in an index that a prover of `>= 0` decides."""

    def decide(factor: str) -> Index:
        if not isinstance(factor, Call):
            return Index.of(factor)
        function = factor.function
        args = [decided(arg, nonnegative, divisions) for arg in factor.args]
        if function == "when":
            if nonnegative(args[0]) or nonnegative(-args[0] - 1):
                return args[1] if nonnegative(args[0]) else args[2]
        elif function in ("min", "max"):
            sign = 1 if function == "max" else -1
            for arg in list(args):
                if any(o is not arg and nonnegative(sign * (o - arg)) for o in args):
                    args = [other for other in args if other is not arg]
        elif divisions and nonnegative(args[1] - 1 - args[0]) and nonnegative(args[0]):
            return args[0] if function == "mod" else ZERO
        elif divisions and function == "floordiv":
            for common in args[1].factors:
                (top, rest), (bottom, other) = (arg.split(common) for arg in args)
                if rest == other == 0 and nonnegative(Index.of(common) - 1):
                    return decided(top // bottom, nonnegative)
        return FUNCTIONS[function](*args)

    return index.map_factors(decide) if any(isinstance(f, Call) for f in index.factors) else index


@lru_cache(4096)
def inequalities(condition: Expr) -> Sequence[Index]:
    """Return indices that are all non-negative exactly when a comparison holds, else none."""
    match condition:
        case Op(operator, (Index() as left, Index() as right)):
            gap = left - right
            return {
                "less": [-gap - 1],
                "less_equal": [-gap],
                "greater": [gap - 1],
                "greater_equal": [gap],
                "equal": [gap, -gap],
            }.get(operator, [])
    return []


def entry_facts(sdfg: SDFG) -> Facts:
    """Return what the parameters and guards establish at the start of a graph."""
    return _on_entry(sdfg.signature)


@lru_cache(maxsize=4)
def _on_entry(signature: Signature) -> Facts:
    facts = reduce(Facts.taking, signature.parameters, Facts())
    parts = (part for guard in signature.guards for part in conjuncts(guard.condition))
    return reduce(Facts.assuming, (part for part in parts if len(inequalities(part)) == 1), facts)


def facts_at(sdfg: SDFG, node: n.Node) -> Facts:
    """Return the facts that hold just before a node."""
    parent, region, position = sdfg.place(node)
    known = sdfg.derived(_facts_by_region)
    if (key := (parent, id(region))) not in known:
        entry = facts_at(sdfg, parent).inside(parent, region) if parent else entry_facts(sdfg)
        places = [k for k, x in enumerate(region) if type(x) in (n.Let, n.Check)]
        facts = accumulate((region[k] for k in places), Facts.after, initial=entry)
        known[key] = places, list(facts)
    places, between = known[key]
    return between[bisect_left(places, position)]


def _facts_by_region(sdfg: SDFG) -> dict[object, tuple[list[int], list[Facts]]]:
    """For each region: where its nodes add facts, and the facts between those places."""
    return {}
