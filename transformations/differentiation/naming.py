"""Names the intermediate values of a statement, so that its derivatives can refer to them."""

from __future__ import annotations

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, is_trivial
from dataflow.ir.names import Names
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import operator_rules as rules
from dataflow.transformations.differentiation.activity import Activity


class Naming:
    """The definitions that go before one statement. Each expression is defined once."""

    def __init__(self, names: Names, source: Source | None) -> None:
        self.names, self.source = names, source
        self.lets: list[n.Node] = []
        self._symbols: dict[Expr, Expr] = {}

    def named(self, expr: Expr) -> Expr:
        """Return a symbol or a constant for an expression."""
        if is_trivial(expr):
            return expr
        if expr not in self._symbols:
            self.lets.append(let := n.Let(self.names.fresh("t"), expr, source=self.source))
            self._symbols[expr] = let.symbol
        return self._symbols[expr]

    def value(self, expr: Expr, activity: Activity) -> Expr:
        """Name an expression, each active part of it, and the operands of those."""
        if isinstance(expr, Op) and activity.is_active(expr):
            expr = expr.rebuild(lambda arg: self.value(arg, activity))
        return self.named(expr)

    def derivative(self, expr: Op, place: int, activity: Activity) -> rules.Derivative:
        """Return the derivative of an operation with respect to one operand, over symbols."""
        args = [self.value(arg, activity) for arg in expr.args]
        found = rules.derivative(expr.operator, place, args, self.value(expr, activity))
        if isinstance(found, rules.Selection):
            return rules.Selection(self.named(found.condition))
        return self.named(found) if isinstance(found, Expr) else found
