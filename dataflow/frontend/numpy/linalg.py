"""np.linalg. NumPy's own LAPACK routines do the work, but for small systems and inside maps."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from dataflow.frontend import host
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.intrinsics import static
from dataflow.frontend.numpy.shapes import as_shape
from dataflow.frontend.registry import implements, intrinsic
from dataflow.frontend.values import Array, Value, number
from dataflow.ir.expr import at_most, equal, negate
from dataflow.ir.memory import Shape, positions
from dataflow.ir.structure import unflatten

_SMALL = 6  # up to this order, eliminating in place is faster than calling LAPACK


@intrinsic
def on_host(
    emitter: Emitter, function: Any, shapes: Value, /, *args: Value, **kwargs: Value
) -> Any:
    """Call a pure function in Python. Its results have these shapes, and the dtypes it shows."""
    structure, examples = host.split(host.rehearse(function, *args, **kwargs))
    results = [
        emitter.allocate(x.dtype, as_shape(emitter, shape)) if isinstance(x, np.ndarray) else x
        for x, shape in zip(examples, shapes, strict=True)
    ]
    return host.call(emitter, function, args, kwargs, unflatten(structure, results))


@intrinsic
def _result_dtype(emitter: Emitter, function: Any, *arrays: Array) -> Any:
    return host.rehearse(function, *arrays).dtype


@intrinsic
def _is_expanded(emitter: Emitter, a: Array) -> bool:
    order = a.shape[-1]
    if order.constant is None and a.ndim == 2 and not emitter.loop_depth:
        return False  # one call is not worth a version for each order
    if emitter.decide(at_most(order, _SMALL)):
        emitter.assume.fix(order)
        return True
    return emitter.map_depth > 0


def _matrices(a: Any, square: bool = True) -> Any:
    a = np.asarray(a)
    if a.ndim < 2:
        raise LinAlgError("Array must be at least two-dimensional")
    if square and _differ(a.shape[-2], a.shape[-1]):
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


@intrinsic
def _differ(emitter: Emitter, first: Value, second: Value) -> Value:
    one, other = as_shape(emitter, (first, second))
    return not emitter.same_extent(one, other) and number(negate(equal(one, other)))


@intrinsic
def _for_each_matrix(emitter: Emitter, function: Any, *stacks: Array) -> None:
    batch = stacks[0].shape[:-2]

    def item(stack: Array, index: Shape) -> Array:
        core = stack.shape[len(batch) :]
        return emitter.view(stack, stack.memlet.at((*index, *positions(len(core))), core))

    emitter.map(batch, lambda i: emitter.call(function, [item(x, i) for x in stacks], {}))


def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag) if np.iscomplexobj(x) else abs(x)


def _eliminate(rows: Any) -> Any:
    """Make the leading square upper triangular, and give the sign of the permutation of rows.

    The pivot rises by swaps, so no index depends on the data and small systems stay in registers.
    """
    order, width = rows.shape
    sign = 1.0
    for k in range(order):
        for i in range(k + 1, order):
            if _size(rows[i, k]) > _size(rows[k, k]):
                sign = -sign
                for j in range(k, width):
                    rows[i, j], rows[k, j] = rows[k, j], rows[i, j]
        if rows[k, k] != 0:
            for i in range(k + 1, order):
                factor = rows[i, k] / rows[k, k]
                for j in range(k + 1, width):
                    rows[i, j] = rows[i, j] - factor * rows[k, j]
    return sign


def _solve_one(a: Any, b: Any, x: Any) -> None:
    order, count = x.shape
    rows = np.empty((order, order + count), np.result_type(x, np.float64))
    rows[:, :order] = a
    rows[:, order:] = b
    _eliminate(rows)
    for i in range(order - 1, -1, -1):
        if rows[i, i] == 0:
            raise LinAlgError("Singular matrix")
        for j in range(order, order + count):
            for k in range(i + 1, order):
                rows[i, j] = rows[i, j] - rows[i, k] * rows[k, j]
            rows[i, j] = rows[i, j] / rows[i, i]
    x[...] = rows[:, order:]


def _det_one(a: Any, result: Any) -> None:
    rows = np.array(a, np.result_type(result, np.float64))
    product = rows.dtype.type(_eliminate(rows))
    for k in range(len(rows)):
        product = product * rows[k, k]
    result[...] = product + 0  # never -0.0


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _matrices(a), np.asarray(b)
    dtype = _result_dtype(np.linalg.solve, a, b)
    columns = b[:, None] if b.ndim == 1 else b
    if _differ(a.shape[-1], columns.shape[-2]):
        raise ValueError("solve: the core dimensions do not match")
    batch = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    if not _is_expanded(a):
        return on_host(np.linalg.solve, [batch + b.shape[-2:]], a, b)
    x = np.empty(batch + columns.shape[-2:], dtype)
    stack = np.broadcast_to(a, batch + a.shape[-2:])
    _for_each_matrix(_solve_one, stack, np.broadcast_to(columns, x.shape), x)
    return x[..., 0] if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = _matrices(a)
    if not _is_expanded(a):
        return on_host(np.linalg.inv, [a.shape], a)
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = _matrices(a)
    if not _is_expanded(a):
        return on_host(np.linalg.det, [a.shape[:-2]], a)
    result = np.empty(a.shape[:-2], _result_dtype(np.linalg.det, a))
    _for_each_matrix(_det_one, a, result)
    return result if result.ndim else result[()]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = _matrices(a)
    return on_host(np.linalg.slogdet, [a.shape[:-2]] * 2, a)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    a = _matrices(a)
    return on_host(np.linalg.cholesky, [a.shape], a, upper=bool(upper))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    a = _matrices(a)
    return on_host(np.linalg.eigh, [a.shape[:-1], a.shape], a, UPLO)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    a = _matrices(a)
    return on_host(np.linalg.eigvalsh, [a.shape[:-1]], a, UPLO)


def _as_complex(function: Any, a: Any) -> Any:
    """Runs in Python. Whether the results are complex, which depends on the data, and they."""
    structure, results = host.split(function(a))
    widened = [x.astype(np.result_type(x, 1j)) for x in results]
    return np.iscomplexobj(results[0]), unflatten(structure, widened)


def _eig(a: Any) -> Any:
    return _as_complex(np.linalg.eig, a)


def _eigvals(a: Any) -> Any:
    return _as_complex(np.linalg.eigvals, a)


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    a = _matrices(a)
    is_complex, result = on_host(_eig, [(), a.shape[:-1], a.shape], a)
    if np.iscomplexobj(a) or is_complex:
        return result
    return type(result)(result[0].real, result[1].real)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    a = _matrices(a)
    is_complex, values = on_host(_eigvals, [(), a.shape[:-1]], a)
    return values if np.iscomplexobj(a) or is_complex else values.real


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    a = _matrices(a, square=False)
    batch, (m, n), k = a.shape[:-2], a.shape[-2:], min(a.shape[-2:])
    shapes = [(*batch, k)]
    if static(compute_uv, "compute_uv"):
        left, right = (m, n) if static(full_matrices, "full_matrices") else (k, k)
        shapes = [(*batch, m, left), (*batch, k), (*batch, right, n)]
    return on_host(np.linalg.svd, shapes, a, full_matrices, len(shapes) > 1, hermitian)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@implements(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    a = _matrices(a, square=False)
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    q, r = (*batch, m, k), (*batch, k, n)
    special = {"r": [r], "raw": [(*batch, n, m), (*batch, k)], "economic": [a.shape]}
    return on_host(np.linalg.qr, special.get(mode, [q, r]), a, mode)


def _lstsq(a: Any, b: Any, rcond: Any) -> Any:
    """Runs in Python. The residuals, of which there may be none, are padded and counted."""
    x, residuals, rank, singular_values = np.linalg.lstsq(a, b, rcond)
    padded = np.resize(residuals, b.shape[1:] or 1)
    return x, padded, residuals.size, rank, singular_values


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = _matrices(a, square=False), np.asarray(b)
    shapes = [a.shape[1:] + b.shape[1:], b.shape[1:] or 1, (), (), min(a.shape)]
    x, residuals, count, rank, singular_values = on_host(_lstsq, shapes, a, b, rcond)
    return x, residuals[:count], rank, singular_values


@implements(np.linalg.pinv)
def pinv(a: Any, *args: Any, **options: Any) -> Any:
    a = _matrices(a, square=False)
    return on_host(np.linalg.pinv, [(*a.shape[:-2], a.shape[-1], a.shape[-2])], a, *args, **options)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, *args: Any, **options: Any) -> Any:
    A = np.asarray(A)
    return on_host(np.linalg.matrix_rank, [A.shape[:-2]], A, *args, **options)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = _matrices(x, square=False)
    return on_host(np.linalg.cond, [x.shape[:-2]], x, p)
