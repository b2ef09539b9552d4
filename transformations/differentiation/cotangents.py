"""The cotangents of a reverse sweep, and the chain rule that carries them through one statement."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.expr import Const, Op, Symbol, apply, cast, constant
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import operator_rules as rules
from dataflow.transformations.differentiation.activity import Activity
from dataflow.transformations.differentiation.arrays import packed_like
from dataflow.transformations.differentiation.formulas import zero
from dataflow.transformations.differentiation.naming import Naming


class Cotangents:
    """Names the cotangent of each active container, and of each symbol that needs a variable."""

    def __init__(self, names: Names, activity: Activity) -> None:
        self.names, self.activity = names, activity
        self.shadows: dict[str, str] = {}

    def name(self, primal: str) -> str:
        if primal not in self.shadows:
            self.shadows[primal] = self.names.fresh(f"{stem(primal)}_adjoint")
        return self.shadows[primal]

    def of(self, memlet: Memlet) -> Memlet | None:
        """Return the cotangent of some elements, or None if they are passive."""
        if memlet.container not in self.activity.active:
            return None
        return memlet.but(container=self.name(memlet.container), dtype=_widened(memlet.dtype))

    def array(self, primal: Container) -> Container:
        """Return the container of an array's cotangent."""
        return packed_like(primal.but(dtype=_widened(primal.dtype)), self.name(primal.name))

    def variable(self, symbol: str, dtype: np.dtype[Any]) -> Container:
        """Return the variable that sums a symbol's cotangent, in double precision as `sum` does."""
        return Container(self.name(symbol), np.promote_types(dtype, np.float64))


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of an array's cotangent. A sum of ones in float16 would stop at 2048."""
    return np.promote_types(dtype, np.float32)


def adding(place: Memlet, value: Expr, source: Source | None) -> n.Accumulate:
    """Accumulate into a cotangent. The scopes around it decide later whether that collides."""
    value = signed(place, cast(value, place.dtype))
    return n.Accumulate(place, value, Combiner.of("add", place.dtype), source=source)


def signed(place: Memlet, value: Expr) -> Expr:
    """Convert between the cotangent of a complex number's part, and that part of its cotangent."""
    return apply("negative", value) if place.component == 1 else value


def added(first: Expr | None, second: Expr) -> Expr:
    return second if first is None else apply("add", first, second)


class ChainRule:
    """The reverse of one statement. Its derivatives are defined beside it in the forward sweep."""

    def __init__(self, cotangents: Cotangents, source: Source | None) -> None:
        self.activity, self.source = cotangents.activity, source
        self.forward = Naming(cotangents.names, source)
        self.reverse = Naming(cotangents.names, source)

    def contributions(self, expr: Expr, cotangent: Expr) -> dict[Expr, Expr]:
        """Return what an expression adds to the cotangent of each symbol and element in it."""
        factors: dict[tuple[Expr, Expr], Expr] = {}
        for leaf, base, factor in self._paths(expr, cotangent, constant(1, expr.dtype)):
            factors[leaf, base] = added(factors.get((leaf, base)), factor)
        totals: dict[Expr, Expr] = {}
        for (leaf, base), factor in factors.items():
            totals[leaf] = added(totals.get(leaf), self._scaled(base, self.forward.named(factor)))
        return totals

    def _paths(
        self, expr: Expr, base: Expr, factor: Expr, may_be_infinite: bool = False
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Yield each active leaf, with its cotangent as a product of `base` and a factor.

        The factors of a polynomial are multiplied in the forward sweep, so that one value stands
        for them all. Before any other derivative, which may be infinite, the product is formed.
        """
        if not self.activity.is_active(expr):
            return
        if isinstance(expr, Symbol | Memlet):
            yield expr, base, factor
            return
        assert isinstance(expr, Op)
        is_polynomial = expr.operator in rules.POLYNOMIAL
        if not (is_polynomial or isinstance(factor, Const)):
            base, factor = self._scaled(base, factor), constant(1, expr.dtype)
        for place in rules.differentiable_operands(expr.operator, expr.args):
            if not self.activity.is_active(arg := expr.args[place]):
                continue
            slope = self.forward.derivative(expr, place, self.activity)
            if isinstance(slope, Expr):
                multiply = rules.scaled if may_be_infinite and is_polynomial else rules.times
                inner = self.forward.named(multiply(factor, slope))
                yield from self._paths(arg, base, inner, may_be_infinite or not is_polynomial)
            else:
                moved = self.reverse.named(slope.transpose(self._scaled(base, factor)))
                yield from self._paths(arg, moved, constant(1, arg.dtype))

    def _scaled(self, base: Expr, factor: Expr) -> Expr:
        return self.reverse.named(rules.scaled(base, factor))


def cleared(place: Memlet, source: Source | None) -> n.Node:
    """Zero the cotangent of elements that are overwritten."""
    store = n.Fill if place.shape else n.Tasklet
    return store(place, zero(place.dtype), source=source)
