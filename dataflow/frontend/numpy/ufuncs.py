"""NumPy's ufuncs, with its promotion, and `where`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.elementwise import as_operand, assign, compute, decayed
from dataflow.frontend.registry import implements, primitive
from dataflow.frontend.scalars import convert, fits_int64
from dataflow.frontend.values import (
    Array,
    DType,
    Raises,
    Scalar,
    Value,
    dtype_of,
    is_static,
    is_weak,
    number,
    statically,
    supported,
    type_of,
)
from dataflow.ir.expr import BOOL, FALSE, TRUE, apply, cast, constant, negate
from dataflow.ir.index import INT64, ZERO, Index
from dataflow.ir.operators import COMPARISONS, FITS, UFUNCS
from dataflow.ir.term import Expr


def like(value: float, expr: Expr) -> Expr:
    return constant(value, expr.dtype)


def truth(expr: Expr) -> Expr:
    return expr if expr.dtype == BOOL else apply("not_equal", expr, like(0, expr))


def _identity(x: Expr) -> Expr:
    return x


# The ufuncs that are not operators of the IR, in terms of those that are.
_DERIVED: dict[str, Callable[..., Expr]] = {
    "positive": _identity,
    "conjugate": _identity,
    "square": lambda x: apply("multiply", x, x),
    "fabs": lambda x: apply("absolute", x),
    "float_power": lambda x, y: apply("power", x, y),
    "reciprocal": lambda x: cast(apply("divide", like(1, _as_float(x)), _as_float(x)), x.dtype),
    "logical_and": lambda x, y: apply("logical_and", truth(x), truth(y)),
    "logical_or": lambda x, y: apply("logical_or", truth(x), truth(y)),
    "logical_xor": lambda x, y: apply("not_equal", truth(x), truth(y)),
    "logical_not": lambda x: negate(truth(x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: apply("multiply", x, like(np.pi / 180, x))),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: apply("multiply", x, like(180 / np.pi, x))),
}
_ON_INTEGERS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("floor", "ceil", "trunc"), _identity),
    **dict.fromkeys(("isnan", "isinf"), lambda x: FALSE),
    "isfinite": lambda x: TRUE,
}
ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
    **{"bitwise_xor": "not_equal", "invert": "logical_not", "absolute": "positive"},
}


def _as_float(x: Expr) -> Expr:
    return x if x.dtype.kind == "f" else cast(x, np.dtype(np.float64))


def operate(emitter: Emitter, name: str, *args: Expr) -> Expr:
    """One application of a ufunc to elements that have the dtypes of its loop."""
    kind = args[0].dtype.kind
    name = ON_BOOLEANS.get(name, name) if kind == "b" else name
    if kind != "f" and name in _ON_INTEGERS:
        return _ON_INTEGERS[name](*args)
    if name == "power" and kind == "i":
        message = "Integers to negative integer powers are not allowed."
        emitter.check(apply("less_equal", like(0, args[1]), args[1]), ValueError, message)
    if name in COMPARISONS and args[0].dtype != args[1].dtype:
        return _compare_signs(name, *args)
    return _DERIVED[name](*args) if name in _DERIVED else apply(name, *args)


def _compare_signs(name: str, left: Expr, right: Expr) -> Expr:
    """Compare an int64 with a uint64, which no dtype holds both of."""
    signed, example = (left, (-1, 0)) if left.dtype == INT64 else (right, (0, -1))
    unsigned = apply(name, *(cast(side, np.dtype(np.uint64)) for side in (left, right)))
    if_negative = TRUE if COMPARISONS[name](*example) else FALSE
    return apply("select", apply("less", signed, ZERO), if_negative, unsigned)


def promotion_type(value: Value) -> Any:
    """What NumPy's promotion sees: a dtype, or the class of a Python number."""
    return type_of(value) if is_weak(value) and dtype_of(value) != BOOL else dtype_of(value)


def result_type(*values: Value) -> DType:
    types = map(promotion_type, values)
    return supported(np.result_type(*(t(0) if isinstance(t, type) else t for t in types)))


def _loop(
    ufunc: np.ufunc, operands: Sequence[Value], out: Value, dtype: Value, casting: str
) -> list[DType]:
    types = [promotion_type(operand) for operand in operands]
    if ufunc.__name__ in COMPARISONS and all(dtype_of(x).kind in "biu" for x in operands):
        # Integers compare exactly, whether or not Python's fits the other's dtype.
        for position, (own, other) in enumerate((operands, operands[::-1])):
            if types[position] is int and not _fits(own, other):
                types[position] = (
                    np.dtype(np.uint64) if type(own) is int and own >= 2**63 else INT64
                )
    elif all(isinstance(kind, type) for kind in types):
        types = [dtype_of(operand) for operand in operands]
    fixed = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    dtypes = (*types, None if out is None else out.dtype)
    return list(map(supported, statically(ufunc.resolve_dtypes, dtypes, casting=casting, **fixed)))


def _fits(integer: Value, other: Value) -> bool:
    if type(integer) is not int or is_weak(other) or dtype_of(other) == BOOL:
        return False
    return bool(np.iinfo(other.dtype).min <= integer <= np.iinfo(other.dtype).max)


def call_ufunc(
    ufunc: np.ufunc,
    emitter: Emitter,
    *args: Value,
    out: Value = None,
    dtype: Value = None,
    casting: str = "same_kind",
) -> Value:
    if not ufunc.nin <= len(args) <= ufunc.nin + (out is None):
        raise Raises(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} inputs and one output")
    operands = [as_operand(emitter, arg) for arg in args[: ufunc.nin]]
    out = args[ufunc.nin] if len(args) > ufunc.nin else out
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None and is_static(operands):
        return statically(ufunc, *operands, dtype=dtype, casting=casting)
    if not (out is None or isinstance(out, Array)):
        raise Raises(TypeError, "return arrays must be of ArrayType")
    if out is not None:
        emitter.for_writing(out)
    *loop, result_dtype = _loop(ufunc, operands, out, dtype, casting)
    name = ufunc.__name__
    if name == "power" and loop[0].kind == "f" and isinstance(operands[0], Array):
        if is_static(operands[1]) and operands[1] == 0.5:  # as NumPy does; it shows at -inf
            name, operands, loop = "sqrt", operands[:1], loop[:1]
    result = apply_elementwise(
        emitter, partial(operate, emitter, name), operands, loop, result_dtype
    )
    if out is None:
        return result
    if isinstance(result, Array) and result.ndim > out.ndim:
        raise Raises(ValueError, "non-broadcastable output operand")
    assign(emitter, out, result if isinstance(result, Array) else _cast(emitter, result, out.dtype))
    return out


def _cast(emitter: Emitter, value: Value, dtype: DType) -> Value:
    return number(convert(emitter, value, dtype, checked=False), weak=False)


def apply_elementwise(
    emitter: Emitter,
    function: Callable[..., Expr],
    operands: Sequence[Value],
    dtypes: Sequence[DType],
    result: DType,
) -> Value:
    """Apply a function to operands in the given dtypes. Numbers alone give a NumPy scalar."""
    inputs = [
        x if isinstance(x, Array) else convert(emitter, x, dtype, checked=is_weak(x))
        for x, dtype in zip(operands, dtypes, strict=True)
    ]
    if any(isinstance(x, Array) for x in inputs):
        array = compute(emitter, lambda *xs: function(*map(cast, xs, dtypes)), inputs, result)
        return decayed(emitter, array)
    expr = function(*inputs)
    # Where NumPy's int64 provably does not wrap, it is an index that the analysis understands.
    exact = FITS.get(f"{getattr(expr, 'operator', '')}_fits")
    if exact and all(isinstance(part, Index) for part in expr.parts):
        expr = index if fits_int64(emitter, index := exact(*expr.parts)) else expr
    return number(emitter.let(expr), weak=False)


for _name in UFUNCS | _DERIVED.keys():
    primitive(getattr(np, _name))(partial(call_ufunc, getattr(np, _name)))


@primitive(np.where)
def where(emitter: Emitter, condition: Value, x: Value, y: Value, /) -> Value:
    operands = [as_operand(emitter, value) for value in (condition, x, y)]
    dtype = result_type(*operands[1:])
    # Unlike a ufunc, it wraps a Python integer that does not fit.
    inputs = [
        v if isinstance(v, Array) else convert(emitter, v, dtype_of(v), False) for v in operands
    ]
    return compute(
        emitter,
        lambda c, a, b: apply("select", truth(c), cast(a, dtype), cast(b, dtype)),
        inputs,
        dtype,
    )


@primitive(np.clip)
def clip(
    emitter: Emitter,
    a: Value,
    a_min: Value = None,
    a_max: Value = None,
    out: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Value:
    a = as_operand(emitter, a)
    a = _cast(emitter, a, dtype_of(a)) if is_weak(a) else a
    limits = {
        "maximum": min if a_min is None else a_min,
        "minimum": max if a_max is None else a_max,
    }
    limits = {
        name: as_operand(emitter, limit) for name, limit in limits.items() if limit is not None
    }
    if a.dtype.kind in "iu":
        limits = {name: _clamped(emitter, name, limit, a.dtype) for name, limit in limits.items()}
    dtype = result_type(a, *limits.values())

    def clipped(value: Expr, *bounds: Expr) -> Expr:
        for name, bound in zip(limits, bounds, strict=True):
            value = operate(emitter, name, value, bound)
        return value

    operands = [a, *limits.values()]
    result = apply_elementwise(emitter, clipped, operands, [dtype] * len(operands), dtype)
    return result if out is None else call_ufunc(np.positive, emitter, result, out=out)


def _clamped(emitter: Emitter, name: str, limit: Value, dtype: DType) -> Value:
    """A Python integer past the dtype's end, on the side where it changes nothing, is that end."""
    if promotion_type(limit) is not int:
        return limit
    end = np.iinfo(dtype).min if name == "maximum" else np.iinfo(dtype).max
    if not isinstance(limit, Scalar):
        return (max if name == "maximum" else min)(limit, end)
    return number(emitter.let(apply(name, limit.expr, Index.of(min(end, 2**63 - 1)))))


@implements(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "iu":
        return (
            a.copy()[()]
            if decimals >= 0
            else (np.rint(a / 10.0**-decimals) * 10.0**-decimals).astype(a.dtype)
        )
    if decimals == 0:
        return np.rint(a)
    if decimals > 0:
        return np.rint(a * 10.0**decimals) / 10.0**decimals
    return np.rint(a / 10.0**-decimals) * 10.0**-decimals
