"""np.linalg's solvers and factorisations, most of which call LAPACK through NumPy.

Small systems, those inside maps and those with many right sides use compiled Gaussian elimination,
and fall back to LAPACK only if they turn out ill-conditioned.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Value, number
from dataflow.frontend.numpy.linalg import substitution
from dataflow.frontend.numpy.linalg.elimination import (
    ILL_CONDITIONED,
    SINGULAR,
    SMALL_ORDER,
    det_one,
    solve_one,
)
from dataflow.frontend.numpy.primitives.intrinsics import call_python, decided, is_presumed, static
from dataflow.frontend.numpy.primitives.shapes import as_shape
from dataflow.frontend.numpy.primitives.unchecked import for_each, unchecked
from dataflow.frontend.registry import implements, intrinsic
from dataflow.ir import nodes as ir
from dataflow.ir.expr import at_most, equal, negate
from dataflow.ir.pytree import unflatten
from dataflow.ir.routines import LAPACK_RECHECK

_MODERATE_ORDER, _LARGE_STACK = 24, 2**16  # the latter in elements


@intrinsic
def on_host(
    emitter: Emitter, function: Any, shapes: Value, /, *args: Value, **kwargs: Value
) -> Any:
    """Emit a call of a pure function in Python, whose results have the given shapes.

    Their dtypes come from a trial call at compile time.
    """
    structure, examples = host_calls.split(host_calls.trial_call(function, *args, **kwargs))
    results = [
        emitter.allocate(x.dtype, as_shape(emitter, shape)) if isinstance(x, np.ndarray) else x
        for x, shape in zip(examples, shapes, strict=True)
    ]
    return host_calls.call(emitter, function, args, kwargs, unflatten(structure, results))


@intrinsic
def _result_dtype(emitter: Emitter, function: Any, *arrays: Array) -> Any:
    return host_calls.trial_call(function, *arrays).dtype


@intrinsic
def _is_expanded(emitter: Emitter, a: Array) -> bool:
    """Whether to use compiled elimination rather than LAPACK. A small order becomes a constant."""
    order = a.shape[-1]
    if order.constant is None and a.ndim == 2 and not emitter.loop_depth:
        return False  # one call is not worth a version for each order
    if emitter.decide(at_most(order, SMALL_ORDER)):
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
    """Whether two extents differ. This is a run-time value unless they are known to be equal."""
    one, other = as_shape(emitter, (first, second))
    return not emitter.same_extent(one, other) and number(negate(equal(one, other)))


@intrinsic
def _recheck(emitter: Emitter, function: Any, *args: Value) -> None:
    """Call a function in a nested graph of its own, which `distribute` recognises and may drop."""
    with emitter.region(emitter.facts) as nodes:
        emitter.call(function, list(args), {})
    emitter.emit(ir.Nested(emitter.names.fresh(LAPACK_RECHECK), tuple(nodes)))


def _redo_with_lapack(
    function: Any, operands: Any, results: Any, conditions: Any, is_singular: Any
) -> None:
    """Recompute the results with LAPACK if any matrix is ill-conditioned.

    Rounding decides whether a nearly singular matrix has an inverse, so only LAPACK can match
    NumPy.
    """
    if not np.all(conditions < ILL_CONDITIONED):
        # Python gets copies, so that the originals may live in registers.
        results[...] = on_host(function, [results.shape], *[x.copy() for x in operands])
        is_singular[...] = False


def _solved(function: Any, operands: Any, a: Any, b: Any, dtype: Any) -> Any:
    """Solve stacks of one shape by elimination. `function(*operands)` is the same in LAPACK."""
    x, conditions = np.empty(b.shape, dtype), np.empty(b.shape[:-2])
    for_each(conditions.shape, lambda *i: solve_one(a[i], b[i], x[i], conditions[*i, ...]))
    is_singular = np.array(np.any(conditions > SINGULAR))
    _recheck(_redo_with_lapack, function, operands, x, conditions, is_singular)
    if is_singular:
        raise LinAlgError("Singular matrix")
    return x


def _has_many_columns(a: Any, b: Any) -> Any:
    """Whether one small matrix has many right sides. LAPACK serves any size, so needs no guard."""
    return (
        a.ndim == b.ndim == 2
        and is_presumed(b.shape[1] >= substitution.LEAST_COLUMNS)
        and is_presumed(len(a) <= substitution.LARGEST_ORDER)
    )


def _solved_by_columns(a: Any, b: Any, dtype: Any) -> Any:
    """Factorise once and substitute, unless the factors show that only LAPACK can match NumPy."""
    lu = np.array(a, np.result_type(dtype, np.float64), order="C")
    permutation = unchecked(substitution.factorize, lu)
    if unchecked(substitution.condition_of_factors, lu) < ILL_CONDITIONED:
        return np.asarray(substitution.substitute(lu, permutation, b), dtype)
    return on_host(np.linalg.solve, [b.shape], a, b)


def _is_stack_of_systems(a: Any, columns: Any) -> Any:
    """Whether many real systems, each with one right side, are too small to repay LAPACK's call."""
    if a.ndim == 2 or np.iscomplexobj(a) or not is_presumed(columns.shape[-1] <= 1):
        return False
    return is_presumed(a.shape[-1] <= _MODERATE_ORDER) and is_presumed(a.size >= _LARGE_STACK)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _matrices(a), np.asarray(b)
    dtype = _result_dtype(np.linalg.solve, a, b)
    columns = b[:, None] if b.ndim == 1 else b
    if _differ(a.shape[-1], columns.shape[-2]):
        raise ValueError("solve: the core dimensions do not match")
    batch = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    if not (_is_expanded(a) or _is_stack_of_systems(a, columns)):
        if _has_many_columns(a, b):
            return _solved_by_columns(a, b, dtype)
        return on_host(np.linalg.solve, [batch + b.shape[-2:]], a, b)
    a, columns = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, columns))
    x = _solved(np.linalg.solve, (a, columns), a, columns, dtype)
    return x[..., 0] if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    a = _matrices(a)
    if not _is_expanded(a):
        return on_host(np.linalg.inv, [a.shape], a)
    identity = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    return _solved(np.linalg.inv, (a,), a, identity, _result_dtype(np.linalg.inv, a))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a = _matrices(a)
    if decided(n == 0):
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    if decided(n < 0):
        a, n = np.linalg.inv(a), -n
    while n & 1 == 0:
        a, n = a @ a, n // 2
    result = a
    while n > 1:
        a, n = a @ a, n // 2
        if n & 1:
            result = result @ a
    return result


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = _matrices(a)
    if not _is_expanded(a):
        return on_host(np.linalg.det, [a.shape[:-2]], a)
    result = np.empty(a.shape[:-2], _result_dtype(np.linalg.det, a))
    conditions = np.empty(result.shape)
    for_each(result.shape, lambda *i: det_one(a[i], result[*i, ...], conditions[*i, ...]))
    _recheck(_redo_with_lapack, np.linalg.det, (a,), result, conditions, np.empty((), bool))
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


_EigResult = np.linalg._linalg.EigResult


def _eig(a: Any) -> Any:
    """At run time, return whether the results are complex, and then the results."""
    values, vectors = np.linalg.eig(a)
    return values.dtype.kind == "c", values, vectors


def _eigvals(a: Any) -> Any:
    values = np.linalg.eigvals(a)
    return values.dtype.kind == "c", values


def _complex_spectrum(a: Any, shape: Any) -> Any:
    """Allocate a result of `eig`, which may be complex even if the matrix is not."""
    return np.empty(shape, np.result_type(_result_dtype(np.linalg.eigvals, a), np.complex64))


def _real_part(z: Any) -> Any:
    """Return the real part as NumPy does: a view in double precision, and a copy otherwise."""
    return z.real if z.dtype == np.complex128 else z.real.copy()


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    a = _matrices(a)
    results = False, _complex_spectrum(a, a.shape[:-1]), _complex_spectrum(a, a.shape)
    is_complex, values, vectors = call_python(_eig, (a,), {}, result=results)
    if np.iscomplexobj(a) or is_complex:
        return _EigResult(values, vectors)
    return _EigResult(_real_part(values), _real_part(vectors))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    a = _matrices(a)
    is_complex, values = call_python(
        _eigvals, (a,), {}, result=(False, _complex_spectrum(a, a.shape[:-1]))
    )
    return values if np.iscomplexobj(a) or is_complex else _real_part(values)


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
    """At run time, call `lstsq`. The residuals, which may be empty, are padded and counted."""
    x, residuals, rank, singular_values = np.linalg.lstsq(a, b, rcond)
    padded = residuals if residuals.size else np.zeros(b.shape[1:] or 1, residuals.dtype)
    return x, padded, residuals.size, rank, singular_values


_lstsq.routine = "lstsq"  # type: ignore[attr-defined]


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
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    A, given = np.asarray(A), rtol if tol is None else tol
    shape = A.shape[:-2]
    if given is not None and A.ndim > 1:
        shape = np.broadcast_shapes(shape, np.shape(given))
    return on_host(np.linalg.matrix_rank, [shape], A, tol, hermitian, rtol=rtol)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = _matrices(x, square=False)
    return on_host(np.linalg.cond, [x.shape[:-2]], x, p)
