"""Strength reduction of powers with small constant exponents."""

from __future__ import annotations

import math
from functools import partial, reduce

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import Op, apply, constant, value_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation

_HIGHEST = 16  # the error grows by about half an ulp for each


@transformation
def expand_powers(sdfg: SDFG, node: n.Map) -> SDFG:
    """Strength-reduce float powers such as `x**6` and `x**-1.5` to products and a square root.

    They are faster than a power, and differ from it by a few ulp. So the automatic pipeline takes
    this step only under `math="fast"`. Refused under `math="strict"`.
    """
    if not any(map(_is_small_power, node.walk())):
        advice = f"It takes constant whole and half exponents up to {_HIGHEST}."
        raise Refused("There is no power to expand here.", node.source, advice)
    if config.math == "strict":
        cause = "Expanding a power changes its rounding."
        raise Refused(cause, node.source, 'Choose another setting of "math".')
    names = sdfg.fresh_names()

    def expand_node(inner: n.Node) -> list[n.Node]:
        lets: list[n.Let] = []

        def named(value: Expr) -> Expr:
            lets.append(n.Let(names.fresh("power"), value, source=inner.source))
            return lets[-1].symbol

        def expand(expr: Expr) -> Expr:
            expr = expr.rebuild(expand) if isinstance(expr, Op) else expr
            if not (isinstance(expr, Op) and _is_small_power(expr)):
                return expr
            base, exponent = named(expr.args[0]), float(value_of(expr.args[1]))
            zero, one, infinity = (constant(k, expr.dtype) for k in (0, 1, math.inf))
            factors = []
            if not exponent.is_integer():  # to pow, -0.0 and -inf are as good as positive
                is_far = apply("isinf", base)
                base = named(apply("select", is_far, infinity, apply("add", base, zero)))
                factors.append(apply("sqrt", base))
            whole = int(abs(exponent))
            for bit in range(whole.bit_length()):  # exponentiation by squaring
                base = named(apply("multiply", base, base)) if bit else base
                if whole >> bit & 1:
                    factors.append(base)
            product = reduce(partial(apply, "multiply"), factors)
            return product if exponent > 0 else apply("divide", one, product)

        changed = inner.map_values(expand)
        return [*lets, changed]

    return sdfg.replace(node, *rewrite([node], expand_node))


def _is_small_power(term: object) -> bool:
    """Whether a term is a float power with a small, constant, whole or half exponent."""
    if not (isinstance(term, Op) and term.operator == "power" and term.dtype.char in "fd"):
        return False
    exponent = value_of(term.args[1])
    return exponent is not None and 0 < abs(exponent) <= _HIGHEST and (2 * exponent).is_integer()
