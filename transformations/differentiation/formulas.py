"""Operator overloading for scalar expressions, so that a derivative reads as its formula."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.ir.expr import BOOL, any_of, apply, cast, constant
from dataflow.ir.term import Expr


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Return whether values of a dtype have derivatives."""
    return dtype.kind in "fc"


def zero(dtype: np.dtype[Any]) -> Expr:
    return constant(0, dtype)


def is_nan(value: Expr) -> Expr:
    """Test a real or a complex number. No back end has `isnan` for the latter."""
    is_complex = value.dtype.kind == "c"
    parts = [apply("real", value), apply("imag", value)] if is_complex else [value]
    return any_of(*(apply("isnan", part) for part in parts))


def conjugate(value: Expr) -> Expr:
    if value.dtype.kind != "c":
        return value
    return apply("complex", apply("real", value), apply("negative", apply("imag", value)))


class Formula:
    """An expression with Python's operators. A Python number takes the other operand's dtype."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __add__(self, other: Operand) -> Formula:
        return call("add", self, other)

    def __sub__(self, other: Operand) -> Formula:
        return call("subtract", self, other)

    def __rsub__(self, other: Operand) -> Formula:
        return call("subtract", other, self)

    def __mul__(self, other: Operand) -> Formula:
        return call("multiply", self, other)

    def __truediv__(self, other: Operand) -> Formula:
        return call("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Formula:
        return call("divide", other, self)

    def __neg__(self) -> Formula:
        return call("negative", self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Formula | float


def call(operator: str, *operands: Operand) -> Formula:
    """Apply an operator, in the dtype that NumPy would promote the operands to."""
    return Formula(apply(operator, *_promoted(operands)))


def where(condition: Formula, yes: Operand, no: Operand) -> Formula:
    assert condition.expr.dtype == BOOL
    return Formula(apply("select", condition.expr, *_promoted((yes, no))))


def _promoted(operands: tuple[Operand, ...]) -> list[Expr]:
    dtype = np.result_type(*(x.expr.dtype for x in operands if isinstance(x, Formula)))
    return [cast(x.expr, dtype) if isinstance(x, Formula) else constant(x, dtype) for x in operands]
