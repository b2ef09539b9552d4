"""Specialisation guards: what a graph assumes because it holds for the example arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dataflow.ir import text
from dataflow.ir.expr import TRUE, equal, evaluate, negate
from dataflow.ir.index import Index
from dataflow.ir.signature import Guard
from dataflow.ir.term import Expr


class Restart(Exception):
    """Abandons a pass that has found equal sizes, since the next must be made anyway."""

    def __init__(self, replaced: dict[str, Index]) -> None:
        self.replaced = replaced


class Assumptions:
    """The guards of one pass over a function.

    A symbol that is found to equal something else is recorded in `solved`. The next pass
    substitutes it from the start, so that equal sizes are the same polynomial and need no proof.
    """

    def __init__(self, replaced: Mapping[str, Index], speculates: bool = False) -> None:
        self.speculates = speculates  # whether to guard for speed too, as on a slice not clamping
        self.replaced = dict(replaced)
        self.example: dict[str, Any] = {}  # the integer symbols of the arguments
        self.spelling: dict[str, str] = {}  # how the user would write those of shapes and strides
        self.guards: list[Guard] = []
        self.solved: list[tuple[str, Index]] = []

    def knows(self, expr: Expr) -> bool:
        """Whether an expression depends only on the integer symbols of the arguments."""
        return expr.names <= self.example.keys()

    def estimate(self, index: Index, default: int) -> int:
        """Return an index's value in the example, or `default` if it depends on data."""
        return index.evaluate(self.example) if self.knows(index) else default

    def guard(self, condition: Expr, needs: str = "") -> None:
        """Add a guard. `needs` describes it in the error for a call that fails it."""
        if condition != TRUE:
            needs = needs or text.expression(condition.renamed(self.spelling))
            self.guards.append(Guard(condition, needs))

    def decide(self, condition: Expr) -> bool | None:
        """Evaluate a condition on the example and guard the answer. None if it depends on data."""
        if not self.knows(condition):
            return None
        holds = bool(evaluate(condition, self.example))
        self.guard(condition if holds else negate(condition))
        return holds

    def fix(self, index: Index) -> int | None:
        """Specialise an index on its value in the example. None if it depends on data."""
        if not self.knows(index):
            return None
        value = index.evaluate(self.example)
        self.equate(index, Index.of(value))
        return value

    def equate(self, first: Index, second: Index) -> bool:
        """Assume that two indices are equal if they are in the example, and say if they are."""
        if first == second:
            return True
        if (merged := self._merging(first, second)) is not None:
            self.solved += merged.items()
            return True
        if not self.knows(first - second) or (first - second).evaluate(self.example):
            return False
        for index, other in ((second, first), (first, second)):
            if index.symbol and index.symbol not in other.names:
                self.solved.append((index.symbol, other))
                return True
        # Both may hold a value from the data, which a guard cannot see.
        self.guard(equal(first, second) if self.knows(first) else equal(first - second, 0))
        return True

    def _merging(self, first: Index, second: Index) -> dict[str, Index] | None:
        """Find a minimal merge of symbols, equal in the example, that unifies two indices."""
        names = [name for name in self.example if name in first.names | second.names]
        leaders: dict[int, str] = {}
        for name in sorted(names, key=lambda name: name not in self.spelling):  # sizes lead
            leaders.setdefault(self.example[name], name)
        merged = {n: Index.of(leaders[self.example[n]]) for n in names if n not in leaders.values()}
        if first.substitute(merged) != second.substitute(merged):
            return None
        for name in list(merged):
            fewer = {other: index for other, index in merged.items() if other != name}
            if first.substitute(fewer) == second.substitute(fewer):
                merged = fewer
        return merged

    def next_replacements(self) -> dict[str, Index]:
        """Return the substitution for the next pass, with the equations in `solved` added."""
        replaced = dict(self.replaced)
        for name, index in self.solved:
            left, right = (i.substitute(replaced) for i in (Index.of(name), index))
            for one, other in ((left, right), (right, left)):
                if one.symbol and one.symbol not in other.names:
                    replaced = {k: v.substitute({one.symbol: other}) for k, v in replaced.items()}
                    replaced[one.symbol] = other
                    break
        return replaced
