"""NumPy's ufuncs with its type promotion, and `where` and `clip`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import convert, decayed, fits_int64, is_recomputed
from dataflow.frontend.core.values import (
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
from dataflow.frontend.numpy.primitives import formulas
from dataflow.frontend.numpy.primitives.creation import astype
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    as_operand,
    assign,
    broadcast_shapes,
    compute,
)
from dataflow.frontend.numpy.primitives.formulas import can_operate, formula, operate, select, truth
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.ir.expr import BOOL, apply, cast
from dataflow.ir.index import INT64, ONE, Index
from dataflow.ir.memory import positions
from dataflow.ir.operators import COMPARISONS, FITS
from dataflow.ir.term import Expr


def promotion_type(value: Value) -> Any:
    """Return what NumPy's promotion sees: a dtype, or the class of a Python number."""
    return type_of(value) if is_weak(value) and dtype_of(value) != BOOL else dtype_of(value)


def result_type(*values: Value) -> DType:
    types = map(promotion_type, values)
    return supported(np.result_type(*(t(0) if isinstance(t, type) else t for t in types)))


def _loop(
    ufunc: np.ufunc, operands: Sequence[Value], outs: Sequence[Value], dtype: Value, casting: str
) -> list[DType]:
    """Return the input and output dtypes of the ufunc loop that NumPy would choose."""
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
    signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    fixed = {} if dtype is None else {"signature": signature}
    dtypes = (*types, *(out and out.dtype for out in outs))
    return list(map(supported, statically(ufunc.resolve_dtypes, dtypes, casting=casting, **fixed)))


def _fits(integer: Value, other: Value) -> bool:
    """Whether a constant Python integer is in the range of the other operand's dtype."""
    if type(integer) is not int or is_weak(other) or dtype_of(other) == BOOL:
        return False
    return bool(np.iinfo(other.dtype).min <= integer <= np.iinfo(other.dtype).max)


def call_ufunc(
    ufunc: np.ufunc,
    emitter: Emitter,
    *args: Value,
    out: Value = None,
    where: Value = True,
    dtype: Value = None,
    casting: str = "same_kind",
) -> Value:
    """Emit a call of a ufunc, or constant-fold it if its operands are static."""
    outs = _outputs(ufunc, emitter, args, out)
    operands = [as_operand(emitter, arg) for arg in args[: ufunc.nin]]
    if not any(outs) and where is True and is_static(operands):
        result = statically(ufunc, *operands, dtype=dtype, casting=casting)
        if not (is_recomputed(result, *operands) and can_operate(ufunc.__name__, result.dtype)):
            return result
    if ufunc.__name__ in COMPARISONS and all(dtype_of(x).kind in "iu" for x in operands):
        operands = list(map(_infinite_if_huge, operands))
    loop = _loop(ufunc, operands, outs, dtype, casting)
    if not any(outs):
        note_narrowing(emitter, operands, loop)
    mask = None if where is True else where_mask(emitter, where)
    if mask and ufunc is np.power and loop[0].kind == "i":  # what is masked out must not raise
        operands[1] = where_(emitter, mask, operands[1], 1)
    results = _results(emitter, ufunc, operands, loop)
    pairs = zip(results, outs, strict=True)
    delivered = [_deliver(emitter, result, target, mask) for result, target in pairs]
    return delivered[0] if ufunc.nout == 1 else tuple(delivered)


def note_narrowing(emitter: Emitter, operands: Sequence[Value], dtypes: Sequence[DType]) -> None:
    """Record the Python numbers in whose place NumPy's own would have given a wider result."""
    for x, dtype in zip(operands, dtypes, strict=False):
        if isinstance(x, Scalar) and x.weak and dtype != BOOL and not np.can_cast(x.dtype, dtype):
            emitter.weakly_promoted |= x.expr.names


def _infinite_if_huge(x: Value) -> Value:
    """Replace an integer past 64 bits by an infinity, which compares the same way."""
    if type(x) is int and not -(2**63) <= x < 2**64:
        return np.inf if x > 0 else -np.inf
    return x


def _outputs(ufunc: np.ufunc, emitter: Emitter, args: Sequence[Value], out: Value) -> list[Value]:
    """Validate the outputs of a call, and return an array or None for each."""
    if not ufunc.nin <= len(args) <= (ufunc.nargs if out is None else ufunc.nin):
        raise Raises(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} inputs")
    if out is None:
        out = (*args[ufunc.nin :], *[None] * (ufunc.nargs - len(args)))
    outs = list(out) if isinstance(out, tuple) else [out]
    if len(outs) != ufunc.nout:
        error = ValueError if isinstance(out, tuple) else TypeError
        raise Raises(error, "'out' must be a tuple with one entry for each output")
    for target in outs:
        if isinstance(target, Array):
            emitter.for_writing(target)
        elif target is not None:
            raise Raises(TypeError, "return arrays must be of ArrayType")
    return outs


def where_mask(emitter: Emitter, where: Value) -> Array:
    """Convert a `where` argument to a boolean array. An array of another dtype is an error."""
    if isinstance(where, Array) and where.dtype != BOOL:
        raise Raises(TypeError, f"Cannot cast the `where` mask from {where.dtype} to bool")
    return as_array(emitter, where, BOOL)


def _results(
    emitter: Emitter, ufunc: np.ufunc, operands: list[Value], loop: list[DType]
) -> Sequence[Value]:
    """Compute each output of a ufunc in a new value, by a call to Python if it has no formula."""
    name, inputs, outputs = ufunc.__name__, loop[: ufunc.nin], loop[ufunc.nin :]
    if not can_operate(name, inputs[0]):  # one of SciPy's
        given = [x for x in operands if isinstance(x, Array)]
        shape = broadcast_shapes(emitter, [x.shape for x in given])
        order = emitter.axis_order(len(shape), given)
        arrays = tuple(emitter.allocate(dtype, shape, order) for dtype in outputs)
        options = {"out": arrays, "signature": tuple(loop), "casting": "unsafe"}
        host_calls.call(emitter, ufunc, operands, options, changes=arrays)
        return [decayed(emitter, array) for array in arrays]
    if name == "power" and inputs[0].kind in "fc" and isinstance(operands[0], Array):
        # NumPy takes the root if the one exponent is a half, which shows at -inf and at -0.0.
        exponent = decayed(emitter, operands[1])
        if is_static(exponent) and exponent == 0.5:
            name, operands, inputs = "sqrt", operands[:1], inputs[:1]
        elif isinstance(exponent, Scalar) and exponent.dtype.kind == inputs[0].kind == "f":
            name = "power_or_root"
    if name in ("maximum", "minimum") and inputs[0] == np.float16:
        name = f"first_{name}"  # of two zeros, NumPy's loop for this dtype takes the first
    return [
        apply_elementwise(emitter, partial(operate, emitter, name, output=k), operands, inputs, to)
        for k, to in enumerate(outputs)
    ]


formula("first_maximum")(lambda x, y: select((x >= y) | np.isnan(x), x, y))
formula("first_minimum")(lambda x, y: select((x <= y) | np.isnan(x), x, y))
formula("plus_zero", kinds="fc")(formulas.plus_zero)


@formula("power_or_root")
def _power_or_root(x: Any, y: Any) -> Any:
    # The root's other factor is exactly 1, and has the derivative with respect to the exponent.
    power = np.power(x, select(y == 0.5, y - 0.5, y))
    return select(y == 0.5, np.sqrt(x) * power, power)


@intrinsic
def plus_zero(emitter: Emitter, value: Value, term: Value) -> Value:
    """Apply `formulas.plus_zero` to inexact arrays or numbers, in the dtype of `value`."""
    dtype, function = dtype_of(value), partial(operate, emitter, "plus_zero")
    return apply_elementwise(emitter, function, [value, term], [dtype, dtype], dtype)


def _deliver(emitter: Emitter, result: Value, out: Value, mask: Array | None) -> Value:
    """Apply the `where` mask to a result, and store it in `out` if that is given."""
    if mask:  # with no `out`, what is masked out is left open
        kept = out or result
        result = astype(emitter, result, kept.dtype, copy=False)
        result = decayed(emitter, where_(emitter, mask, result, kept))
    if out is None:
        return result
    if isinstance(result, Array) and result.ndim > out.ndim:
        raise Raises(ValueError, "non-broadcastable output operand")
    assign(emitter, out, astype(emitter, result, out.dtype, copy=False))
    return out


def outer(ufunc: np.ufunc, emitter: Emitter, a: Value, b: Value, /, **keywords: Value) -> Value:
    if unknown := keywords.keys() - {"out", "where", "dtype", "casting"}:
        raise UnsupportedError(f"The keyword `{min(unknown)}` of `outer` is not supported.")
    first, second = as_array(emitter, a), as_array(emitter, b)
    padded = first.memlet.at(positions(first.ndim), first.shape + (ONE,) * second.ndim)
    return call_ufunc(ufunc, emitter, emitter.view(first, padded), second, **keywords)


def register(ufunc: np.ufunc) -> None:
    primitive(ufunc)(partial(call_ufunc, ufunc))
    if ufunc.nin == 2:
        primitive(ufunc.outer)(partial(outer, ufunc))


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


for _function in vars(np).values():
    if isinstance(_function, np.ufunc) and not _function.signature:
        register(_function)


@primitive(np.where)
def where_(emitter: Emitter, condition: Value, /, *arms: Value) -> Value:
    if not arms:
        return emitter.call(np.nonzero, [condition], {})
    if len(arms) != 2:
        raise Raises(ValueError, "either both or neither of x and y should be given")
    operands = [as_operand(emitter, value) for value in (condition, *arms)]
    dtype = result_type(*operands[1:])
    note_narrowing(emitter, operands[1:], (dtype, dtype))
    # Unlike a ufunc, it wraps a Python integer that does not fit.
    inputs = [
        v if isinstance(v, Array) else convert(emitter, v, to, False)
        for v, to in zip(operands, (BOOL, dtype, dtype), strict=True)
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
    a = astype(emitter, a, dtype_of(a)) if is_weak(a) else a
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

    # Between two numbers, NumPy keeps a zero that equals a limit. Otherwise it is as `maximum`.
    are_numbers = all(not isinstance(x, Array) or x.size == 1 for x in limits.values())
    keeps_ties = dtype.kind == "f" and (dtype.itemsize == 2 or (len(limits) == 2 and are_numbers))

    def clipped(value: Expr, *bounds: Expr) -> Expr:
        for name, bound in zip(limits, bounds, strict=True):
            value = operate(emitter, f"strict_{name}" if keeps_ties else name, value, bound)
        return value

    operands = [a, *limits.values()]
    note_narrowing(emitter, operands, [dtype] * len(operands))
    result = apply_elementwise(emitter, clipped, operands, [dtype] * len(operands), dtype)
    return result if out is None else call_ufunc(np.positive, emitter, result, out=out)


formula("strict_maximum")(lambda x, limit: select((x < limit) | np.isnan(limit), limit, x))
formula("strict_minimum")(lambda x, limit: select((x > limit) | np.isnan(limit), limit, x))


def _clamped(emitter: Emitter, name: str, limit: Value, dtype: DType) -> Value:
    """Clamp a Python integer bound of `clip` to the dtype's range, where that changes nothing."""
    if promotion_type(limit) is not int:
        return limit
    end = np.iinfo(dtype).min if name == "maximum" else np.iinfo(dtype).max
    if not isinstance(limit, Scalar):
        return (max if name == "maximum" else min)(limit, end)
    return number(emitter.let(apply(name, limit.expr, Index.of(min(end, 2**63 - 1)))))
