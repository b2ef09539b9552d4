"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dataflow.analysis.cost import TYPICAL_EXTENT
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import Array, Raises, Value, subarray
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    broadcast_shapes,
    into,
    stretch,
)
from dataflow.frontend.numpy.primitives.intrinsics import decided, deliver, require_same, static
from dataflow.frontend.numpy.primitives.releases import CROSS_TAKES_PAIRS
from dataflow.frontend.numpy.primitives.shapes import flat, with_rank
from dataflow.frontend.numpy.primitives.ufuncs import result_type
from dataflow.frontend.registry import implements, intrinsic, primitive
from dataflow.ir import nodes as n
from dataflow.ir.expr import less
from dataflow.ir.index import ONE, ZERO, Index
from dataflow.ir.memory import Shape, positions


@primitive(np.matmul, np.linalg.matmul)
def matmul(emitter: Emitter, x1: Value, x2: Value, /, out: Value = None) -> Value:
    """Emit a matrix product as a library node, inside a map over any batch axes."""
    a, b = as_array(emitter, x1), as_array(emitter, x2)
    if not (a.ndim and b.ndim):
        raise Raises(ValueError, "matmul: an operand does not have enough dimensions")
    dtype, given = result_type(a, b), (a, b)
    a, b = as_array(emitter, a, dtype), as_array(emitter, b, dtype)
    emitter.require_same(a.shape[-1], b.shape[-2:][0], "matmul: the core dimensions do not match")
    batch = broadcast_shapes(emitter, [a.shape[:-2], b.shape[:-2]])
    operands = [stretch(emitter, x.memlet, batch + x.shape[-2:]) for x in (a, b)]
    shape = batch + a.shape[-2:-1] + b.shape[-2:][1:]
    order = [*_order_of_stack(emitter, len(batch), given), *range(len(batch), len(shape))]
    result = emitter.allocate(dtype, shape, order)

    def multiply(index: Shape) -> None:
        matrices = tuple(subarray(operand, index) for operand in operands)
        emitter.emit(n.Library("matmul", subarray(result.memlet, index), matrices))

    emitter.map(batch, multiply)
    return into(emitter, out, decayed(emitter, result))


def _order_of_stack(emitter: Emitter, rank: int, operands: Sequence[Array]) -> list[int]:
    """Return the memory order of the result's batch axes, which follows that of the operands."""

    def corners(x: Array) -> Array:
        base = x.base.at((*positions(x.ndim - 2), ZERO, ZERO), x.shape[:-2])
        return Array(base, base, x.storage)

    return emitter.axis_order(rank, [corners(x) for x in operands if x.ndim > 2])


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not (a.ndim and b.ndim):
        return deliver(out, a * b)
    if b.ndim > 2 and a.ndim > 1:
        return deliver(out, np.tensordot(a, b, (-1, -2)))
    return np.matmul(a, b, out)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return flat(a).conj() @ flat(b)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    require_same(a.shape[-1], b.shape[-1], "vecdot: the core dimensions do not match")
    return np.einsum("...i,...i", a.conj(), b)


@implements(*[np.matvec] if hasattr(np, "matvec") else ())  # new in NumPy 2.2
def matvec(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) < 2 or np.ndim(x2) < 1:
        raise ValueError("matvec: an operand does not have enough dimensions")
    require_same(np.shape(x1)[-1], np.shape(x2)[-1], "matvec: the core dimensions do not match")
    return np.einsum("...ij,...j", x1, x2)


@implements(*[np.vecmat] if hasattr(np, "vecmat") else ())
def vecmat(x1: Any, x2: Any, /) -> Any:
    return matvec(np.matrix_transpose(x2), np.asarray(x1).conj())


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return np.tensordot(a, b, (-1, -1))[()] if np.ndim(a) and np.ndim(b) else np.dot(a, b)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(flat(a)[:, None], flat(b), out=out)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x1, x2)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not isinstance(axes, (tuple, list)):
        count = static(axes, "The number of axes")
        axes = range(-count, 0), range(count)
    left, right = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    if len(left) != len(right):
        raise ValueError("shape-mismatch for sum")
    labels = list(range(a.ndim, a.ndim + b.ndim))
    for k in range(len(left)):
        require_same(a.shape[left[k]], b.shape[right[k]], "shape-mismatch for sum")
        labels[right[k]] = left[k]
    kept = [k for k in (*range(a.ndim), *labels) if k not in left]
    return np.asarray(np.einsum(a, list(range(a.ndim)), b, labels, kept))


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = with_rank(a, rank), with_rank(b, rank)
    blocks = np.expand_dims(a, range(1, 2 * rank, 2)) * np.expand_dims(b, range(0, 2 * rank, 2))
    return np.copy(blocks, "C").reshape([a.shape[k] * b.shape[k] for k in range(rank)])[()]


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = np.result_type(np.asarray(a), np.asarray(b))
    u, v = np.moveaxis(np.asarray(a, dtype), axisa, 0), np.moveaxis(np.asarray(b, dtype), axisb, 0)
    least = 2 if CROSS_TAKES_PAIRS else 3
    if not (least <= len(u) <= 3 and least <= len(v) <= 3):
        raise ValueError("incompatible dimensions for cross product")
    has_u, has_v = decided(len(u) == 3), decided(len(v) == 3)
    z = np.asarray(u[0] * v[1] - u[1] * v[0])
    if not (has_u or has_v):
        return z
    x = (u[1] * v[2] if has_v else 0) - (u[2] * v[1] if has_u else 0)
    y = (u[2] * v[0] if has_u else 0) - (u[0] * v[2] if has_v else 0)
    return np.moveaxis(np.stack((x, y, z), -1), -1, axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    for x in (x1, x2):
        require_same(np.shape(x)[axis], 3, "Both inputs must be 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors, count = [np.asarray(a) for a in arrays], len(arrays)
    if count < 2:
        raise ValueError("Expecting at least two arrays.")
    if count == 2:
        return np.dot(factors[0], factors[1], out)
    if any(x.ndim != 2 for x in factors[1:-1]) or not (
        factors[0].ndim in (1, 2) and factors[-1].ndim in (1, 2)
    ):
        raise np.linalg.LinAlgError("the arrays must be two-dimensional")
    for k in range(1, count):
        require_same(factors[k - 1].shape[-1], len(factors[k]), "shapes are not aligned")
    return deliver(out, _in_cheapest_order(factors))


@intrinsic
def _in_cheapest_order(emitter: Emitter, factors: Sequence[Array]) -> Value:
    """Multiply a matrix chain in the cheapest order, which is found by dynamic programming.

    It is NumPy's order, so the same products overflow and underflow. Guards keep it valid. Sizes
    that depend on the data are taken to be typical ones.
    """
    rows = factors[0].shape[0] if factors[0].ndim == 2 else ONE
    columns = factors[-1].shape[1] if factors[-1].ndim == 2 else ONE
    extents = [rows, *(x.shape[0] for x in factors[1:]), columns]
    extents = [x if emitter.assume.knows(x) else Index.of(TYPICAL_EXTENT) for x in extents]

    @cache
    def best(start: int, stop: int) -> tuple[Index, int]:
        """Return the least cost of the product of `factors[start:stop]`, and where to split it."""
        found = None
        # Among equal costs NumPy takes the first cut.
        for cut in range(start + 1, stop):
            own = extents[start] * extents[cut] * extents[stop]
            cost = best(start, cut)[0] + best(cut, stop)[0] + own
            if found is None or emitter.decide(less(cost, found[0])):
                found = cost, cut
        return found or (ZERO, start)

    def multiplied(start: int, stop: int) -> Value:
        if stop - start == 1:
            return factors[start]
        cut = best(start, stop)[1]
        return matmul(emitter, multiplied(start, cut), multiplied(cut, stop))

    return multiplied(0, len(factors))
