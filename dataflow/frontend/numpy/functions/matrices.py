"""Diagonals, triangles and norms."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, clamped, within
from dataflow.frontend.core.values import Array, Value
from dataflow.frontend.numpy.functions.statistics import inexact, squared_magnitude
from dataflow.frontend.numpy.primitives.elementwise import as_array
from dataflow.frontend.numpy.primitives.intrinsics import decided, is_variable_float, require_same
from dataflow.frontend.numpy.primitives.shapes import flat, static_axes
from dataflow.frontend.registry import implements, primitive
from dataflow.ir.index import maximum, minimum
from dataflow.ir.memory import positions


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    result = np.empty((N, N if M is None else M), dtype, order)
    result[...] = np.arange(N)[:, None] + k == np.arange(result.shape[1])
    return result


@implements(np.identity)
def identity(n: Any, dtype: Any = float) -> Any:
    return np.eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    M = N if M is None else M
    if decided(k < -(2**62)) and k <= M - 2**62 - 2**62:  # NumPy counts columns up to M - k
        raise OverflowError("the offset of the triangle is too large")
    return (np.arange(M) - np.arange(N)[:, None] <= k).astype(dtype, copy=False)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)


@primitive(np.diagonal)
def diagonal(
    emitter: Emitter, a: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1
) -> Array:
    array, k = as_array(emitter, a), as_index(emitter, offset)
    fits = within(k, -(2**31), 2**31 - 1)
    emitter.expect(fits, OverflowError, "the offset of a diagonal must fit in 32 bits")
    k = clamped(emitter, k)
    axes = static_axes(emitter, (axis1, axis2), array.ndim)
    starts = dict(zip(axes, (maximum(-k, 0), maximum(k, 0)), strict=True))
    length = maximum(minimum(*(array.shape[axis] - start for axis, start in starts.items())), 0)
    *others, step = positions(array.ndim - 1)
    index = [starts[axis] + step if axis in axes else others.pop(0) for axis in range(array.ndim)]
    shape = [extent for axis, extent in enumerate(array.shape) if axis not in axes]
    memlet = emitter.facts.simplified(array.memlet.at(index, (*shape, length)))
    return emitter.view(array, memlet, writeable=False)


@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype, out)


implements(np.linalg.diagonal)(partial(np.diagonal, axis1=-2, axis2=-1))
implements(np.linalg.trace)(partial(np.trace, axis1=-2, axis2=-1))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    if np.ndim(v) not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return np.diagonal(v, k) if np.ndim(v) == 2 else np.diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    values, row, column = flat(v), max(-k, 0), max(k, 0)
    count = len(values)
    result = np.zeros((count + row + column, count + row + column), values.dtype)
    np.einsum("ii->i", result[row : row + count, column : column + count])[:] = values
    return result


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    for extent in a.shape[1:] if a.ndim > 2 else ():
        require_same(len(a), extent, "All dimensions of input must be of equal length")
    count = min(a.shape)
    line = np.einsum(a[(slice(count),) * a.ndim], [0] * a.ndim, [0])
    line.flat[:] = val


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x, inexact(np.asarray(x).dtype))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or (len(axes) == 2 and isinstance(ord, str) and ord in ("f", "fro")):
        result = _vector_norm(x, 2, axes)
    elif len(axes) == 2:
        result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    elif isinstance(ord, str):
        raise ValueError("Invalid norm order for vectors")
    else:
        result = _vector_norm(x, ord, axes)
    return np.expand_dims(result, axes) if keepdims else result


def _vector_norm(x: Any, order: Any, axes: Any) -> Any:
    is_fixed = not is_variable_float(order)  # else the result must follow it, for its derivative
    if is_fixed and decided(order == 2):
        return np.sqrt(np.sum(squared_magnitude(x), axes))
    sizes = np.abs(x)
    if is_fixed and decided(order == 1):
        return np.sum(sizes, axes)
    if decided(order == 0):
        return np.sum(x != 0, axes, sizes.dtype)
    if order == np.inf:
        return np.max(sizes, axes, initial=0)
    if order == -np.inf:
        return np.min(sizes, axes)
    return np.sum(sizes ** float(order), axes) ** (1 / float(order))


def _matrix_norm(x: Any, order: Any) -> Any:
    if isinstance(order, str):
        if order != "nuc":
            raise ValueError("Invalid norm order for matrices.")
        return np.sum(np.linalg.svd(x, compute_uv=False), -1)
    if decided(abs(order) == 2):  # the only order that calls LAPACK
        sizes = np.linalg.svd(x, compute_uv=False)
    elif decided(abs(order) == 1):
        sizes = np.sum(np.abs(x), -2)
    elif abs(order) == np.inf:
        sizes = np.sum(np.abs(x), -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    return np.max(sizes, -1, initial=0) if order > 0 else np.min(sizes, -1)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = np.asarray(x, inexact(np.asarray(x).dtype))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    result = _vector_norm(x, ord, axes)
    return np.expand_dims(result, axes) if axes and keepdims else result


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)
