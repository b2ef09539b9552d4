"""What each scalar operator means. Most are NumPy's ufunc of the same name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
# Whether the exact result of an operation on two int64 values fits in int64.
FITS = {"add_fits": operator.add, "subtract_fits": operator.sub, "multiply_fits": operator.mul}
PREDICATES = {*COMPARISONS, *FITS, "isnan", "isinf", "isfinite", "signbit"}
# NumPy's costly functions. They mean the routines of `dataflow.elementary`.
TRANSCENDENTAL = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot", "power"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
}
PERIODIC = {"sin", "cos", "tan"}
UFUNCS = {
    *COMPARISONS,
    *TRANSCENDENTAL,
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod"),
    *("negative", "absolute", "sign", "sqrt", "floor", "ceil", "trunc", "rint"),
    *("minimum", "maximum", "fmin", "fmax", "copysign", "nextafter"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("logical_and", "logical_or", "logical_not", "isnan", "isinf", "isfinite", "signbit"),
}
# Functions of the C math library that NumPy lacks, under their names there. Real numbers only.
SPECIAL = {"erf", "erfc", "tgamma", "lgamma"}
# `real` and `imag` are NumPy's attributes, and `complex` joins them again.
OPERATORS = {*UFUNCS, *FITS, *SPECIAL, "cast", "bitcast", "select", "real", "imag", "complex"}


def result_dtype(name: str, operand: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that any operator but a cast gives."""
    if name in PREDICATES:
        return np.dtype(np.bool_)
    if name in ("real", "imag", "absolute") and operand.kind == "c":
        return np.dtype(f"f{operand.itemsize // 2}")
    return np.dtype(f"c{operand.itemsize * 2}") if name == "complex" else operand


def evaluate(name: str, args: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    """Apply an operator to NumPy scalars. The caller silences floating-point warnings."""
    if name == "select":
        return args[1] if args[0] else args[2]
    if name == "cast":
        return (args[0] if dtype.kind in "bc" else args[0].real).astype(dtype)
    if name == "complex":
        return dtype.type(complex(*args))
    if name == "bitcast":
        return args[0].view(dtype)
    if name in FITS:
        return np.bool_(-(2**63) <= FITS[name](int(args[0]), int(args[1])) < 2**63)
    if name == "power" and dtype.kind == "i" and args[1] < 0:
        return dtype.type(0)  # a check has raised, or the value is not used
    if is_approximated(name, args[0].dtype):
        return dtype.type(_approximation(name, args))
    return getattr(np, name)(*args)


def is_approximated(name: str, operand: np.dtype[Any]) -> bool:
    """Whether IEEE 754 leaves the bits of an operation open, so that they may not be NumPy's."""
    if operand.kind == "c":
        return name in TRANSCENDENTAL or name in ("multiply", "divide", "absolute", "sqrt")
    return operand.kind == "f" and (name in TRANSCENDENTAL or name in SPECIAL)


def _approximation(name: str, args: Sequence[Any]) -> Any:
    """With the bits that generated code gives, which computes float16 in float32."""
    # A cached program starts without these.
    from dataflow.elementary import ROUTINES, arithmetic, complex_numbers

    wide = np.promote_types(args[0].dtype, np.float32)
    if wide.kind == "c":
        result = complex_numbers.ROUTINES[name](*((z.real, z.imag) for z in args))
        return complex(*result) if isinstance(result, tuple) else result
    function = ROUTINES.get(name) or arithmetic.c_function(name, wide, 1)
    return function(*map(wide.type, args))


def _far_end(dtype: np.dtype[Any], sign: int) -> Any:
    if dtype.kind == "b":
        return sign > 0
    if dtype.kind == "c":
        return complex(sign * np.inf, sign * np.inf)
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign * np.inf


# The operators that are associative and commutative, with their identities.
IDENTITIES: dict[str, Callable[[np.dtype[Any]], Any]] = {
    "add": lambda dtype: 0,
    "multiply": lambda dtype: 1,
    "minimum": lambda dtype: _far_end(dtype, +1),
    "maximum": lambda dtype: _far_end(dtype, -1),
    "fmin": lambda dtype: np.nan if dtype.kind == "f" else _far_end(dtype, +1),
    "fmax": lambda dtype: np.nan if dtype.kind == "f" else _far_end(dtype, -1),
    "bitwise_and": lambda dtype: ~dtype.type(0),
    "bitwise_or": lambda dtype: 0,
    "bitwise_xor": lambda dtype: 0,
    "logical_and": lambda dtype: True,
    "logical_or": lambda dtype: False,
}
