"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import Method, Value, dtype_of, is_number
from dataflow.frontend.numpy.primitives.intrinsics import decided, is_row_major
from dataflow.frontend.numpy.primitives.releases import ROUND_COPIES_INTEGERS
from dataflow.frontend.numpy.primitives.shapes import operand
from dataflow.frontend.registry import implements, intrinsic, primitive


@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a = np.asarray(a)
    if not is_row_major(a):  # NumPy's layout then follows the sign of `decimals`
        decided(decimals == 0)
        decided(decimals < 0)
    if a.dtype.kind == "c":
        rounded = np.empty_like(a)
        rounded.real[...] = round_(a.real, decimals)
        rounded.imag[...] = round_(a.imag, decimals)
    elif a.dtype.kind in "iu":
        if not ROUND_COPIES_INTEGERS and a.ndim and out is None and decimals >= 0:
            return a
        rounded = a if decimals >= 0 else _to_decimals(a, decimals).astype(a.dtype)
    elif a.dtype.kind == "b" and decimals != 0:
        raise TypeError("booleans cannot be rounded to decimals")
    else:
        rounded = _to_decimals(a.astype(np.float16) if a.dtype.kind == "b" else a, decimals)
    return np.positive(rounded, out=out)


def _to_decimals(a: Any, decimals: Any) -> Any:
    scale = float(np.power(10.0, abs(decimals)))
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.logical_and(np.isinf(x), ~np.signbit(x), out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.logical_and(np.isinf(x), np.signbit(x), out=out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = operand(a), operand(b) * 1.0 if np.asarray(b).dtype.kind in "biu" else operand(b)
    is_near = abs(x - y) <= operand(atol) + operand(rtol) * abs(y)
    is_close = (is_near & np.isfinite(y)) | (x == y)
    return is_close | (np.isnan(x) & np.isnan(y)) if equal_nan else is_close


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.array(x) if copy else np.asarray(x)
    for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,) if x.dtype.kind == "f" else ():
        limits = np.finfo(part.dtype)
        high = np.asarray(limits.max if posinf is None else posinf, part.dtype)
        low = np.asarray(limits.min if neginf is None else neginf, part.dtype)
        bounded = np.where(part == np.inf, high, np.where(part == -np.inf, low, part))
        part[...] = np.where(np.isnan(part), np.asarray(nan, part.dtype), bounded)
    return x if x.ndim else x[()]


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    # Where the quotient rounds to 1, only the series has its derivatives.
    is_flat = (
        angle == 0 if np.iscomplexobj(x) else abs(angle) < np.finfo(angle.dtype).eps ** 0.5 / 2
    )
    return np.where(is_flat, 1 - angle * angle * (1 / 6), np.sin(angle) / angle)[()]


@implements(np.emath.sqrt)
def sqrt_of_any_sign(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind != "c" and np.any(x < 0):
        return np.sqrt(x.astype(np.complex64 if x.dtype.char in "fbh" else complex))
    return np.sqrt(x)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one choice for each of at least one condition")
    choices = [operand(choice) for choice in choicelist]
    result = np.asarray(default).astype(np.result_type(operand(default), *choices))
    for condition, choice in list(zip(condlist, choices, strict=True))[::-1]:
        if np.asarray(condition).dtype != np.bool_:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        result = np.where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    is_single = np.ndim(condlist) == 0 or (x.ndim and np.ndim(condlist) == 1)
    masks = [np.asarray(mask, bool) for mask in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks = [*masks, ~np.any(masks, axis=0)]
    if len(funclist) != len(masks):
        raise ValueError("piecewise takes one function for each condition, and perhaps a default")
    y = np.zeros_like(x)
    for mask, piece in list(zip(masks, funclist, strict=True)):
        if not callable(piece):
            y[mask] = piece
        elif np.any(mask):
            y[mask] = piece(x[mask], *args, **kw)
    return y


def _vectorized(function: Any, otypes: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Implement a call of `np.vectorize(function, otypes)`."""
    arrays = [np.asarray(_without_subclass(x)) for x in (*args, *kwargs.values())]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])

    def call(values: Any) -> Any:
        named = {name: values[len(args) + k] for k, name in enumerate(list(kwargs))}
        result = function(*values[: len(args)], **named)
        return result if isinstance(result, tuple) else (result,)

    def filled(dtypes: Any) -> Any:
        outs = [np.empty(shape, dtype) for dtype in dtypes]
        _each_element(call, [np.broadcast_to(x, shape) for x in arrays], outs)
        return tuple(outs) if outs[1:] else outs[0]

    if otypes is not None:
        return filled(otypes)
    if 0 in shape:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    # As in NumPy, the first result sets the dtype, and only that call gets NumPy's scalars.
    return _with_dtypes(filled, call([x[(0,) * x.ndim] for x in arrays]))


@intrinsic
def _without_subclass(emitter: Emitter, value: Value) -> Value:
    """Refuse an argument whose class the result of a vectorized function would take."""
    if isinstance(value, Encoded) and value.kind not in (np.ndarray, np.memmap, None):
        raise value.refusal("`np.vectorize`")
    return value


@intrinsic
def _with_dtypes(emitter: Emitter, use: Value, numbers: Value) -> Value:
    """Call `use` with the dtypes of a vectorized function's first results."""
    if not all(is_number(decayed(emitter, x)) for x in numbers):
        cause = "A vectorized function that gives anything but numbers is not supported."
        raise UnsupportedError(cause, advice="Write a loop.")
    return emitter.call(use, [tuple(map(dtype_of, numbers))], {})


def _each_element(call: Any, arrays: Any, outs: Any) -> None:
    """Store `call` of each element in `outs`, with one loop for each axis."""
    if outs[0].ndim:
        for i in range(len(outs[0])):
            _each_element(call, [x[i, ...] for x in arrays], [x[i, ...] for x in outs])
    else:
        values = call([x.item() for x in arrays])
        for k in range(len(outs)):
            outs[k][...] = values[k]


@primitive(np.vectorize)
def vectorize(emitter: Emitter, pyfunc: Value, otypes: Value = None) -> Value:
    return Method(Method(_vectorized, pyfunc), otypes)


@primitive(np.vectorize.__call__)
def call_vectorized(emitter: Emitter, function: Any, /, *args: Value, **kwargs: Value) -> Value:
    names = ("pyfunc", "otypes", "excluded", "signature", "cache")
    pyfunc, otypes, *options = (emitter.environment.stored(function, name) for name in names)
    if any(getattr(option, "contents", option) for option in options):
        cause = "np.vectorize with `excluded`, `signature` or `cache` is not supported."
        raise UnsupportedError(cause, advice="Close over the other arguments, or write a loop.")
    return emitter.call(_vectorized, [pyfunc, otypes, *args], kwargs)
