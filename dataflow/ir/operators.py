"""The scalar operators: one record for each, with its evaluation, type rule, cost and spelling.

To add an operator, add its record to `_TABLE`, and its C body to `codegen/c/operators.py`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from dataflow.support.frozen import Frozen

DType = np.dtype[Any]


class Origin(StrEnum):
    """What defines an operator's values."""

    UFUNC = "NumPy's ufunc of the same name"
    ELEMENTARY = "NumPy's ufunc, as computed by the routine in `dataflow.elementary`"
    LIBM = "the function of the C math library, which NumPy lacks; for real numbers only"
    IR = "its `evaluate`"


def _same(operand: DType) -> DType:
    return operand


def _boolean(operand: DType) -> DType:
    return np.dtype(np.bool_)


def _real(operand: DType) -> DType:
    return np.dtype(f"f{operand.itemsize // 2}") if operand.kind == "c" else operand


def _complex(operand: DType) -> DType:
    return np.dtype(f"c{operand.itemsize * 2}")


class Operator(Frozen):
    """The definition of one scalar operator."""

    name: str
    arity: int
    origin: Origin = Origin.UFUNC
    result: Callable[[DType], DType] = _same  # from the operands' dtype; a cast is given its own
    cost: int = 1  # in additions
    infix: str = ""  # its sign in C, where that means the same for floats
    identity: Callable[[DType], Any] | None = None  # only if it is associative and commutative
    evaluate: Callable[..., Any] | None = None  # of the result's dtype and the operands


def _far_end(sign: int, dtype: DType) -> Any:
    """Return the greatest or the least value of a dtype."""
    if dtype.kind == "b":
        return sign > 0
    if dtype.kind == "c":
        return complex(sign * np.inf, sign * np.inf)
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign * np.inf


def _nan_or_far_end(sign: int, dtype: DType) -> Any:
    return np.nan if dtype.kind == "f" else _far_end(sign, dtype)


def _cast(dtype: DType, value: Any) -> Any:
    return (value if dtype.kind in "bc" else value.real).astype(dtype)


def _fits(exact: Callable[[int, int], int], dtype: DType, left: Any, right: Any) -> Any:
    return np.bool_(-(2**63) <= exact(int(left), int(right)) < 2**63)


def _each(names: str, arity: int, **fields: Any) -> list[Operator]:
    return [Operator(name, arity, **fields) for name in names.split()]


# The comparisons, and the tests whether an exact result fits in int64, on Python's numbers.
COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
FITS = {"add_fits": operator.add, "subtract_fits": operator.sub, "multiply_fits": operator.mul}
PERIODIC = ("sin", "cos", "tan")
_ELEMENTARY: dict[str, Any] = {"origin": Origin.ELEMENTARY, "cost": 20}

_TABLE = (
    Operator("add", 2, infix="+", identity=lambda dtype: 0),
    Operator("subtract", 2, infix="-"),
    Operator("multiply", 2, infix="*", identity=lambda dtype: 1),
    Operator("divide", 2, infix="/", cost=6),
    *_each("floor_divide remainder fmod", 2, cost=30),
    Operator("sqrt", 1, cost=8),
    Operator("absolute", 1, result=_real),
    *_each("negative sign floor ceil trunc rint invert logical_not", 1),
    *_each("copysign nextafter left_shift right_shift", 2),
    Operator("minimum", 2, identity=partial(_far_end, +1)),
    Operator("maximum", 2, identity=partial(_far_end, -1)),
    Operator("fmin", 2, identity=partial(_nan_or_far_end, +1)),
    Operator("fmax", 2, identity=partial(_nan_or_far_end, -1)),
    Operator("bitwise_and", 2, identity=lambda dtype: ~dtype.type(0)),
    *_each("bitwise_or bitwise_xor", 2, identity=lambda dtype: 0),
    Operator("logical_and", 2, infix="&", identity=lambda dtype: True),
    Operator("logical_or", 2, infix="|", identity=lambda dtype: False),
    Operator("less", 2, result=_boolean, infix="<"),
    Operator("less_equal", 2, result=_boolean, infix="<="),
    Operator("greater", 2, result=_boolean, infix=">"),
    Operator("greater_equal", 2, result=_boolean, infix=">="),
    Operator("equal", 2, result=_boolean, infix="=="),
    Operator("not_equal", 2, result=_boolean, infix="!="),
    *_each("isnan isinf isfinite signbit", 1, result=_boolean),
    *_each("exp exp2 expm1 log log2 log10 log1p cbrt", 1, **_ELEMENTARY),
    *_each("sin cos tan arcsin arccos arctan", 1, **_ELEMENTARY),
    *_each("sinh cosh tanh arcsinh arccosh arctanh", 1, **_ELEMENTARY),
    *_each("power hypot arctan2", 2, **_ELEMENTARY),
    *_each("erf erfc tgamma lgamma", 1, origin=Origin.LIBM),
    *(Operator(k, 2, Origin.IR, _boolean, evaluate=partial(_fits, f)) for k, f in FITS.items()),
    Operator("cast", 1, Origin.IR, evaluate=_cast),
    Operator("bitcast", 1, Origin.IR, evaluate=lambda dtype, x: x.view(dtype)),
    Operator("select", 3, Origin.IR, evaluate=lambda dtype, test, yes, no: yes if test else no),
    Operator("real", 1, Origin.IR, _real, evaluate=lambda dtype, z: z.real),
    Operator("imag", 1, Origin.IR, _real, evaluate=lambda dtype, z: z.imag),
    Operator("complex", 2, Origin.IR, _complex, evaluate=lambda to, x, y: to.type(complex(x, y))),
)
OPERATORS = {record.name: record for record in _TABLE}

# Views of the table.
TRANSCENDENTAL = {x.name for x in _TABLE if x.origin is Origin.ELEMENTARY}
UFUNCS = TRANSCENDENTAL | {x.name for x in _TABLE if x.origin is Origin.UFUNC}
SPECIAL = {x.name for x in _TABLE if x.origin is Origin.LIBM}
IDENTITIES = {x.name: x.identity for x in _TABLE if x.identity}


def result_dtype(name: str, operand: DType) -> DType:
    """Return the dtype that any operator but a cast gives."""
    return OPERATORS[name].result(operand) if name in OPERATORS else operand


def evaluate(name: str, args: Sequence[Any], dtype: DType) -> Any:
    """Apply an operator to NumPy scalars. The caller silences floating-point warnings."""
    if own := OPERATORS[name].evaluate:
        return own(dtype, *args)
    if name == "power" and dtype.kind == "i" and args[1] < 0:
        return dtype.type(0)  # a check has raised, or the value is not used
    if is_approximated(name, args[0].dtype):
        return dtype.type(_approximation(name, args))
    return getattr(np, name)(*args)


def is_approximated(name: str, operand: DType) -> bool:
    """Return whether IEEE 754 leaves an operation's bits open, so they may not be NumPy's."""
    if operand.kind == "c":
        return name in TRANSCENDENTAL or name in ("multiply", "divide", "absolute", "sqrt")
    return operand.kind == "f" and (name in TRANSCENDENTAL or name in SPECIAL)


def _approximation(name: str, args: Sequence[Any]) -> Any:
    """Evaluate an operation to the same bits as generated code, which widens float16."""
    # A cached program starts without these.
    from dataflow.elementary import ROUTINES, arithmetic, complex_numbers

    wide = np.promote_types(args[0].dtype, np.float32)
    if wide.kind == "c":
        result = complex_numbers.ROUTINES[name](*((z.real, z.imag) for z in args))
        return complex(*result) if isinstance(result, tuple) else result
    function = ROUTINES.get(name) or arithmetic.c_function(name, wide, 1)
    return function(*map(wide.type, args))
