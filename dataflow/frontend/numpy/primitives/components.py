"""Views that reinterpret an array's memory: the parts of complex numbers, and other dtypes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import (
    Array,
    Value,
    dtype_of,
    expr_of,
    is_weak,
    number,
)
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.elementwise import as_array, as_operand, compute
from dataflow.frontend.numpy.primitives.shapes import layout
from dataflow.frontend.registry import implements, primitive
from dataflow.ir.expr import apply, constant
from dataflow.ir.operators import result_dtype


def _part(name: str, emitter: Emitter, val: Value) -> Value:
    """Implement `.real` or `.imag`. For a complex array the result is a view."""
    value = as_operand(emitter, val)
    dtype = dtype_of(value)
    if dtype.kind == "c" and isinstance(value, Array):
        part = value.memlet.but(dtype=result_dtype(name, dtype), component=int(name == "imag"))
        return emitter.view(value, part)
    if dtype.kind == "c":
        return number(emitter.let(apply(name, expr_of(value))), is_weak(value))
    if dtype.kind == "b" and is_weak(value):  # the parts of Python's bool are integers
        value = emitter.call(int, [value], {})
        dtype = dtype_of(value)
    if name == "real":
        return value
    if isinstance(value, Array):
        order = layout(emitter, "A", value.ndim, value)
        zeros = compute(emitter, lambda _: constant(0, dtype), [value], dtype, order)
        return replace(zeros, writeable=False)
    return number(constant(0, dtype), is_weak(value))


primitive(np.real, np.ndarray.real)(partial(_part, "real"))
primitive(np.imag, np.ndarray.imag)(partial(_part, "imag"))


@primitive(np.ndarray.view)
def view(emitter: Emitter, a: Value, dtype: Value = None) -> Value:
    array = as_array(emitter, a)
    new = array.dtype if dtype is np.ndarray else as_dtype(dtype, array.dtype)
    if new.itemsize != array.dtype.itemsize or (new != array.dtype and new.kind == "c"):
        cause = f"A view of {array.dtype} as {new} is not supported."
        advice = "View it as a real dtype of the same size, or use `.astype`, `.real` and `.imag`."
        raise UnsupportedError(cause, advice=advice)
    result = emitter.view(array, array.memlet.but(dtype=new))
    return result if isinstance(a, Array) else decayed(emitter, result)


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: Any) -> Any:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@implements(int.conjugate, float.conjugate, complex.conjugate)
def python_conjugate(z: Any) -> Any:
    return complex(z.real, -z.imag) if isinstance(z, complex) else +z


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@primitive(np.iscomplexobj)
def iscomplexobj(emitter: Emitter, x: Value) -> bool:
    return dtype_of(as_operand(emitter, x)).kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> Any:
    return not np.iscomplexobj(x)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.asarray(x).imag != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@implements(np.real_if_close)
def real_if_close(a: Any, tol: Any = 100) -> Any:
    a = np.asarray(a)
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return a.real if np.all(np.abs(a.imag) < limit) else a
