"""The derivative of each scalar operator with respect to each of its operands.

Complex numbers follow JAX: a cotangent is paired with a tangent by the real part of their product,
with no conjugate. So the transpose of a multiplication is the same multiplication.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dataflow.ir.expr import all_of, any_of, apply, cast, constant, negate, value_of
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.formulas import (
    Formula,
    call,
    conjugate,
    is_inexact,
    is_nan,
    where,
    zero,
)


class LinearMap(NamedTuple):
    """A derivative that is no multiplication, such as a conversion."""

    apply: Callable[[Expr], Expr]
    transpose: Callable[[Expr], Expr]


class Selection(NamedTuple):
    """The derivative of a choice: 1 if the operand was chosen, and else exactly 0."""

    condition: Expr

    def apply(self, value: Expr) -> Expr:
        return apply("select", self.condition, value, zero(value.dtype))

    def transpose(self, value: Expr) -> Expr:
        return self.apply(value)


Derivative = Expr | LinearMap | Selection

PIECEWISE_CONSTANT = frozenset(["floor", "ceil", "trunc", "rint", "sign", "floor_divide"])
# Their derivatives are finite wherever their operands are.
POLYNOMIAL = frozenset(["add", "subtract", "negative", "multiply"])
_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_DIGAMMA_SHIFT = 10  # from there on, the asymptotic series is exact in double precision
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def differentiable_operands(operator: str, args: Sequence[Expr]) -> list[int]:
    """List the positions of the operands on which an inexact result depends differentiably."""
    if operator in PIECEWISE_CONSTANT:
        return []
    count = 1 if operator in ("copysign", "nextafter") else len(args)
    return [k for k in range(count) if is_inexact(args[k].dtype)]


def derivative(operator: str, position: int, args: Sequence[Expr], result: Expr) -> Derivative:
    """Return the derivative of an operation, in terms of its operands and its result."""
    found = RULES[operator](Formula(result), *map(Formula, args))[position]
    if isinstance(found, Formula):
        return found.expr
    return found if isinstance(found, LinearMap | Selection) else constant(found, result.dtype)


def scaled(value: Expr, factor: Expr) -> Expr:
    """Multiply a tangent or a cotangent by a derivative, so that zero times anything is zero.

    What a branch did not take has a cotangent of zero, and may have an infinite or NaN derivative.
    So has the root of a distance of zero, whose own derivative is zero.
    A finite product is kept as it is, so that its own derivative is right where `value` is zero.
    """
    if (known := value_of(factor)) is not None and np.isfinite(known):
        return times(value, factor)
    product, nothing = apply("multiply", value, factor), zero(value.dtype)
    has_zero = any_of(apply("equal", value, nothing), apply("equal", factor, nothing))
    is_lost = all_of(is_nan(product), has_zero)
    return apply("select", is_lost, nothing, product)


def times(first: Expr, second: Expr) -> Expr:
    """Multiply, leaving out a factor of 1 or -1."""
    for factor, other in ((first, second), (second, first)):
        if value_of(factor) in (1, -1):
            return other if value_of(factor) == 1 else apply("negative", other)
    return apply("multiply", first, second)


def _either(takes_first: Expr) -> tuple[Selection, Selection]:
    return Selection(takes_first), Selection(negate(takes_first))


def _extremum(result: Formula, x: Formula, y: Formula) -> tuple[Selection, Selection]:
    """The first operand takes a tie. A NaN result goes with the second."""
    return _either(apply("equal", result.expr, x.expr))


def _converted(result: Formula, x: Formula) -> tuple[LinearMap]:
    there, back = (partial(cast, dtype=each.expr.dtype) for each in (result, x))
    return (LinearMap(there, back),)


def _times_i(value: Expr) -> Expr:
    return apply("complex", zero(value.dtype), value)


def _real(value: Expr) -> Expr:
    return apply("real", value)


def _imag(value: Expr) -> Expr:
    return apply("imag", value)


def _negative(value: Expr) -> Expr:
    return apply("negative", value)


def _as_complex(value: Expr) -> Expr:
    return apply("complex", value, zero(value.dtype))


def _absolute(size: Formula, x: Formula) -> tuple[Formula | LinearMap]:
    if x.expr.dtype.kind != "c":
        return (call("sign", x),)
    parts = (_ratio(call(part, x), size).expr for part in ("real", "imag"))
    phase = conjugate(apply("complex", *parts))
    return (LinearMap(lambda t: _real(scaled(t, phase)), lambda g: scaled(_as_complex(g), phase)),)


def _ratio(part: Formula, length: Formula) -> Formula:
    """Divide a vector's component by its length. At the origin it is 0, as for `absolute`."""
    return where(call("equal", length, 0), 0, part / length)


def _power(result: Formula, x: Formula, y: Formula) -> tuple[Formula, Formula]:
    exponent = value_of(y.expr)
    lower = x if exponent == 2 else x * x if exponent == 3 else call("power", x, y - 1)
    is_zero = call("equal", x, 0)
    is_constant = Formula(all_of(call("equal", y, 0).expr, is_zero.expr))
    return where(is_constant, 0, y * lower), result * call("log", where(is_zero, 1, x))


def _arctan2(angle: Formula, y: Formula, x: Formula) -> tuple[Formula, Formula]:
    length = call("hypot", x, y)
    return x / length / length, -y / length / length


def _digamma(x: Formula) -> Formula:
    """The derivative of `lgamma`: by reflection, a recurrence, and the asymptotic series."""
    is_negative = call("less", x, 0)
    positive = where(is_negative, 1 - x, x)
    far = positive + _DIGAMMA_SHIFT
    square = 1 / (far * far)
    series: Any = 0
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = square * (series + coefficient)
    steps = sum(1 / (positive + k) for k in range(_DIGAMMA_SHIFT))
    value = call("log", far) - 0.5 / far - series - steps
    pole = math.pi / call("tan", math.pi * (x - call("rint", x)))
    return where(is_negative, value - pole, value)


# From the result and the operands, the derivative with respect to each operand.
RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda r, x, y: (1, 1),
    "subtract": lambda r, x, y: (1, -1),
    "negative": lambda r, x: (-1,),
    "multiply": lambda r, x, y: (y, x),
    "divide": lambda r, x, y: (1 / y, -r * (1 / y)),
    "remainder": lambda r, x, y: (1, -call("floor_divide", x, y)),
    "fmod": lambda r, x, y: (1, call("rint", (r - x) / y)),
    "sqrt": lambda r, x: (0.5 / r,),
    "cbrt": lambda r, x: (1 / (3 * (r * r)),),
    "power": _power,
    "hypot": lambda r, x, y: (_ratio(x, r), _ratio(y, r)),
    "absolute": _absolute,
    "copysign": lambda r, x, y: (call("copysign", 1, x) * call("copysign", 1, y),),
    "nextafter": lambda r, x, y: (1,),
    **dict.fromkeys(("minimum", "maximum", "fmin", "fmax"), _extremum),
    "select": lambda r, test, yes, no: (None, *_either(test.expr)),
    "exp": lambda r, x: (r,),
    "exp2": lambda r, x: (r * _LN2,),
    "expm1": lambda r, x: (call("exp", x),),
    "log": lambda r, x: (1 / x,),
    "log2": lambda r, x: (1 / (x * _LN2),),
    "log10": lambda r, x: (1 / (x * _LN10),),
    "log1p": lambda r, x: (1 / (x + 1),),
    "sin": lambda r, x: (call("cos", x),),
    "cos": lambda r, x: (-call("sin", x),),
    "tan": lambda r, x: (1 + r * r,),
    "arcsin": lambda r, x: (1 / call("sqrt", (1 - x) * (1 + x)),),
    "arccos": lambda r, x: (-1 / call("sqrt", (1 - x) * (1 + x)),),
    "arctan": lambda r, x: (1 / (1 + x * x),),
    "arctan2": _arctan2,
    "sinh": lambda r, x: (call("cosh", x),),
    "cosh": lambda r, x: (call("sinh", x),),
    "tanh": lambda r, x: ((1 - r) * (1 + r),),
    "arcsinh": lambda r, x: (1 / call("hypot", x, 1),),
    "arccosh": lambda r, x: (1 / (call("sqrt", x - 1) * call("sqrt", x + 1)),),
    "arctanh": lambda r, x: (1 / ((1 - x) * (1 + x)),),
    "erf": lambda r, x: (_ERF_SLOPE * call("exp", -(x * x)),),
    "erfc": lambda r, x: (-_ERF_SLOPE * call("exp", -(x * x)),),
    "lgamma": lambda r, x: (_digamma(x),),
    "tgamma": lambda r, x: (r * _digamma(x),),
    "cast": _converted,
    "real": lambda r, z: (LinearMap(_real, _as_complex),),
    "imag": lambda r, z: (LinearMap(_imag, lambda g: _times_i(_negative(g))),),
    "complex": lambda r, x, y: (
        LinearMap(_as_complex, _real),
        LinearMap(_times_i, lambda g: _negative(_imag(g))),
    ),
}
