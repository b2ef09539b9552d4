"""The operations that routines are made of, on NumPy scalars and on symbolic values alike.

Python's operators serve for the rest. Python's numbers take the dtype of the other operand.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

Value = Any  # a NumPy scalar, a Python number or a Symbolic
Arm = Callable[[], tuple[Value, ...]]


class Symbolic:
    """A value that is not known yet. A subclass records the operations on it."""

    dtype: np.dtype[Any]
    __array_ufunc__ = None  # so that a NumPy scalar on its left defers to it

    def apply(self, operation: str, *operands: Value) -> Value:
        """Record a call of the function of this module that has that name."""
        raise NotImplementedError


def _symbolic(*operands: Value) -> Symbolic | None:
    for operand in operands:
        if isinstance(operand, Symbolic):
            return operand
    return None


@cache
def c_function(name: str, dtype: np.dtype[Any], operands: int) -> Callable[..., float]:
    """A function of the C math library, which Python is linked with."""
    real, suffix = (ctypes.c_float, "f") if dtype == np.float32 else (ctypes.c_double, "")
    return ctypes.PYFUNCTYPE(real, *[real] * operands)((name + suffix, ctypes.pythonapi))


def fma(a: Value, b: Value, c: Value) -> Value:
    """a * b + c, rounded once. The first operand is not a Python number."""
    if found := _symbolic(a, b, c):
        return found.apply("fma", a, b, c)
    return a.dtype.type(c_function("fma", a.dtype, 3)(a, b, c))


def sqrt(x: Value) -> Value:
    return x.apply("sqrt", x) if isinstance(x, Symbolic) else np.sqrt(x)


def rint(x: Value) -> Value:
    return x.apply("rint", x) if isinstance(x, Symbolic) else np.rint(x)


def copysign(size: Value, sign: Value) -> Value:
    found = _symbolic(size, sign)
    return found.apply("copysign", size, sign) if found else np.copysign(size, sign)


def to_bits(x: Value) -> Value:
    """The unsigned integer that has a float's bits."""
    return x.apply("to_bits", x) if isinstance(x, Symbolic) else x.view(f"u{x.itemsize}")


def from_bits(x: Value) -> Value:
    return x.apply("from_bits", x) if isinstance(x, Symbolic) else x.view(f"f{x.itemsize}")


def select(test: Value, yes: Value, no: Value) -> Value:
    """One of two values, which are not both Python numbers."""
    if isinstance(test, Symbolic):
        return test.apply("select", test, yes, no)
    chosen, other = (yes, no) if test else (no, yes)
    return chosen if hasattr(chosen, "dtype") else other.dtype.type(chosen)


def branch(test: Value, yes: Arm, no: Arm, is_coherent: bool = False) -> tuple[Value, ...]:
    """A select between costly values. Scalar code takes one arm, and vector code takes both.

    `is_coherent` says that neighbouring lanes mostly agree, so that an arm is worth skipping.
    """
    if isinstance(test, Symbolic):
        return test.apply("branch", test, yes, no, is_coherent)
    return yes() if test else no()


def look_up(table: Sequence[Value], position: Value) -> Value:
    if isinstance(position, Symbolic):
        return position.apply("look_up", table, position)
    return table[position]


def polynomial(x: Value, coefficients: Sequence[Value]) -> Value:
    """The constant term comes first. Long ones run as two chains, which halves the latency."""
    first, *others = coefficients
    if len(others) < 5:
        return _horner(x, coefficients)
    square = x * x
    even, odd = (_horner(square, others[start::2]) for start in (0, 1))
    return fma(x, fma(x, odd, even), first)


def _horner(x: Value, coefficients: Sequence[Value]) -> Value:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total
