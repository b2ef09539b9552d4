"""Comparisons of a distance with a limit, which seldom need the square root."""

from __future__ import annotations

import numpy as np

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import BOOL, Op, all_of, apply, constant, negate
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_MARGIN = 16  # ulps of the squares, whose errors add up to less than 5


@transformation
def compare_squares(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Decide `hypot(x, y) < limit` and its like by `x*x + y*y`, unless that is a close call.

    Safe because `hypot` still decides wherever rounding, overflow, underflow or a NaN could.
    """
    if not any(map(_compares_distance, node.walk())):
        cause = "No `hypot` is compared here."
        raise Refused(cause, node.source, "For the `abs` of complex numbers, try split_complex.")
    names = sdfg.fresh_names()

    def with_squares(inner: n.Node) -> list[n.Node]:
        steps: list[n.Node] = []

        def named(value: Expr) -> Expr:
            steps.append(let := n.Let(names.fresh("side"), value))
            return let.symbol

        def decided(expr: Expr) -> Expr:
            expr = expr.rebuild(decided) if isinstance(expr, Op) else expr
            if not (isinstance(expr, Op) and _compares_distance(expr)):
                return expr
            distance, limit = expr.args
            assert isinstance(distance, Op)
            x, y, limit = map(named, (*distance.args, limit))
            square = named(apply("add", apply("multiply", x, x), apply("multiply", y, y)))
            bound = named(apply("multiply", limit, limit))
            answer = Container(names.fresh("is_within"), BOOL)
            exact = n.Let(names.fresh("distance"), apply("hypot", x, y))
            exactly = exact, n.Tasklet(answer.whole, apply(expr.operator, exact.symbol, limit))
            steps.append(n.Allocate(answer))
            steps.append(n.Tasklet(answer.whole, apply(expr.operator, square, bound)))
            steps.append(n.Branch(negate(_is_clear(square, limit, bound)), exactly))
            return answer.whole

        changed = inner.map_values(decided)
        return [*(step.but(source=inner.source) for step in steps), changed]

    return sdfg.replace(node, *rewrite([node], with_squares))


def _is_clear(square: Expr, limit: Expr, bound: Expr) -> Expr:
    """The condition that the square is far from the bound, which is of a usual size."""
    info = np.finfo(square.dtype)
    margin, least, most = (
        constant(x, square.dtype) for x in (_MARGIN * info.eps, info.tiny**0.25, info.max**0.25)
    )
    gap = apply("absolute", apply("subtract", square, bound))
    is_far = apply("greater", gap, apply("multiply", margin, bound))
    return all_of(is_far, all_of(apply("less", least, limit), apply("less", limit, most)))


def _compares_distance(term: object) -> bool:
    match term:
        case Op(operator, (Op("hypot") as distance, _)):
            return operator in _ORDERINGS and distance.dtype.char in "fd"
    return False
