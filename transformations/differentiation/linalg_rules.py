"""The derivatives of np.linalg's solvers and factorisations, whose formulas SciPy's share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.ir.index import minimum
from dataflow.ir.memory import Memlet
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import formulas
from dataflow.transformations.differentiation.formulas import Formula, where
from dataflow.transformations.differentiation.matrices import Array, Builder, combined
from dataflow.transformations.differentiation.routine_calls import (
    Call,
    TangentRules,
    Tangents,
    Transposed,
    TransposeRules,
)


def on_columns(right: Memlet, function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a function of matrices. If a system's right side is a vector, so are the arrays."""
    if len(right.shape) != 1:
        return function(*arrays)
    return function(*(x.as_column for x in arrays)).first_column


def of_solution(
    call: Call,
    right: Memlet,
    solve: Callable[[Array], Array],
    moved: Callable[[Array], Array] | None,
) -> Tangents:
    """`moved` multiplies by the tangent of the system's matrix, unless that is passive."""

    def change(db: Array, x: Array) -> Array:
        return solve(db - moved(x) if moved else db)

    return [on_columns(right, change, call.pair(right)[1], call.results[0])]


def _solve(call: Call, matrix: Memlet, right: Memlet) -> Tangents:
    a, da = call.pair(matrix)
    moved = da.__matmul__ if call.is_active(matrix) else None
    return of_solution(call, right, partial(call.builder.solve, a), moved)


def _transposed_solve(call: Call, matrix: Memlet, right: Memlet) -> Transposed | None:
    if call.is_active(matrix):
        return None
    solve = partial(call.builder.solve, call.builder.array(matrix).T)
    return right, on_columns(right, solve, call.cotangent)


def of_inverse(da: Array, inverse: Array) -> Array:
    return -(inverse @ da @ inverse)


def _inv(call: Call, matrix: Memlet) -> Tangents:
    return [of_inverse(call.pair(matrix)[1], *call.results)]


def _of_log_det(call: Call, matrix: Memlet) -> Array:
    a, da = call.pair(matrix)
    return (call.builder.inverse(a).T * da).sum().sum()


def det(call: Call, a: Memlet) -> Tangents:
    """Jacobi's formula, with the adjugate from an SVD so that it holds at a singular matrix too."""
    (matrix, da), builder = call.pair(a), call.builder
    u, s, vh = _reduced_svd(builder, matrix)
    stack = [(a.dtype, a.shape[:-2])]
    phase = [builder.call(np.linalg.det, (x,), {}, stack)[0] for x in (u, vh)]
    repeated = Array(builder, a.shape, lambda index: s.at((*index[:-2], index[-1])))
    cofactors = (
        (u * builder.fold("multiply", repeated.only("not_equal", 1)).as_row) @ vh
    ).conjugate
    return [phase[0] * phase[1] * (cofactors * da).sum().sum()]


def _slogdet(call: Call, matrix: Memlet) -> Tangents:
    change, (sign, _) = _of_log_det(call, matrix), call.results
    return [sign * (change - change.real) if sign.dtype.kind == "c" else None, change.real]


def hermitian(a: Array, is_upper: bool) -> Array:
    """Return the Hermitian matrix that LAPACK makes of one triangle."""
    triangle = a.only("less" if is_upper else "greater")
    return triangle + triangle.H + a.real.only("equal")


def of_cholesky(da: Array, factor: Array, is_upper: bool) -> Array:
    lower = factor.H if is_upper else factor
    inverse = factor.builder.inverse(lower)
    middle = inverse @ hermitian(da, is_upper) @ inverse.H
    change = lower @ (middle.only("greater") + middle.only("equal") * 0.5)
    return change.H if is_upper else change


def _cholesky(call: Call, matrix: Memlet, upper: Any) -> Tangents:
    if isinstance(upper, Expr):
        raise call.refuse("`cholesky` of a triangle that is chosen at run time", "Pass a constant.")
    return [of_cholesky(call.pair(matrix)[1], call.results[0], upper)]


def _over_gaps(a: Array, values: Array) -> Array:
    """Divide each element off the diagonal by its column's value less its row's."""
    return (a / (values.as_row - values.as_column)).only("not_equal")


def _require_real(call: Call, a: Array) -> None:
    if a.dtype.kind == "c":
        what = "A factor of a complex matrix, whose phase is arbitrary,"
        raise call.refuse(what, "Use only the eigenvalues or the singular values.")


def of_eigenpairs(
    call: Call, da: Array, values: Array, vectors: Array, db: Array | None = None
) -> Tangents:
    """Differentiate `a @ vectors == b @ vectors * values`. Without `db`, `b` is constant."""
    weighted = db and db @ vectors
    moved = da @ vectors - weighted * values.as_row if weighted else da @ vectors
    if not any(call.is_wanted[1:]):
        return [(vectors.conjugate * moved).T.sum().real, None][: len(call.results)]
    _require_real(call, vectors)
    middle = vectors.T @ moved
    change = vectors @ _over_gaps(middle, values)
    if weighted:  # the vectors keep their length in the norm of `b`
        change -= vectors * (vectors * weighted).T.sum().as_row * 0.5
    return [middle.diagonal, change]


def _eigh(call: Call, matrix: Memlet, triangle: str) -> Tangents:
    (_, da), (values, vectors) = call.pair(matrix), call.results
    return of_eigenpairs(call, hermitian(da, triangle in "Uu"), values, vectors)


def _eigvalsh(call: Call, matrix: Memlet, triangle: str) -> Tangents:
    (a, da), (values,) = call.pair(matrix), call.results
    types = [(values.dtype, values.shape), (a.dtype, a.shape)]
    _, vectors = call.builder.call(np.linalg.eigh, (a, triangle), {}, types)
    return of_eigenpairs(call, hermitian(da, triangle in "Uu"), values, vectors)


def _reduced_svd(builder: Builder, a: Array) -> list[Array]:
    *stack, rows, columns = a.shape
    rank = minimum(rows, columns)
    shapes = (*stack, rows, rank), (*stack, rank), (*stack, rank, columns)
    types = list(zip((a.dtype, a.real.dtype, a.dtype), shapes, strict=True))
    return builder.call(np.linalg.svd, (a, False, True, False), {}, types)


def _of_singular_values(da: Array, u: Array, vh: Array) -> Array:
    return (u.conjugate * (da @ vh.H)).T.sum().real


def svdvals(call: Call, a: Memlet, *options: Any) -> Tangents:
    matrix, da = call.pair(a)
    u, _, vh = _reduced_svd(call.builder, matrix)
    return [_of_singular_values(da, u, vh)]


def svd(call: Call, matrix: Memlet, full_matrices: Any, *options: Any) -> Tangents:
    (a, da), (u, s, vh) = call.pair(matrix), call.results
    if not (call.is_wanted[0] or call.is_wanted[2]):
        return [None, *svdvals(call, matrix), None]
    _require_real(call, a)
    if full_matrices is not False and a.shape[-2] != a.shape[-1]:
        what = "A full set of singular vectors, which is not unique,"
        raise call.refuse(what, "Pass `full_matrices=False`.")
    right, left = da @ vh.T, da.T @ u
    middle = u.T @ right
    by_column, by_row = middle * s.as_row, middle * s.as_column
    du = u @ _over_gaps(by_column + by_column.T, s * s)
    dv = vh.T @ _over_gaps(by_row + by_row.T, s * s)
    if a.shape[-2] != a.shape[-1]:  # one of these is zero: the part outside the vectors' span
        du += (right - u @ middle) / s.as_row
        dv += (left - vh.T @ middle.T) / s.as_row
    return [du, middle.diagonal, dv.T]


def of_qr(call: Call, matrix: Memlet, is_full: bool) -> Tangents:
    """The results are Q and R, or only R. The leading columns of a wide matrix decide Q."""
    (a, da), builder = call.pair(matrix), call.builder
    *stack, rows, columns = a.shape
    rank, wants_q = minimum(rows, columns), any(call.is_wanted[:-1])
    has_extra = is_full and rank != rows
    if has_extra and wants_q:
        what = "The full Q of a matrix that may be tall, which is not unique,"
        raise call.refuse(what, 'Use the mode "reduced" in NumPy, or "economic" in SciPy.')
    if has_extra or len(call.results) == 1:
        types = [(a.dtype, (*stack, rows, rank)), (a.dtype, (*stack, rank, columns))]
        q, r = builder.call(np.linalg.qr, (a, "reduced"), {}, types)
    else:
        q, r = call.results[0].block(rows, rank), call.results[1].block(rank, columns)
    moved = builder.solve(r.block(rank, rank).T, da.block(rows, rank).T).T
    middle = q.H @ moved
    rotation = middle.only("greater") - middle.only("greater").H
    if a.dtype.kind == "c":  # LAPACK keeps the diagonal of R real
        rotation += (middle - middle.real).only("equal")
    dr = (q.H @ da - rotation @ r).only("less_equal")
    if has_extra:
        dr = builder.overlaid(builder.full(a.shape, 0, dr.dtype), ((), dr))
    return [moved + q @ (rotation - middle) if wants_q else None, dr][-len(call.results) :]


def _qr(call: Call, matrix: Memlet, mode: str) -> Tangents:
    if mode not in ("reduced", "complete", "r"):
        raise call.refuse(f'`qr` in the mode "{mode}"', 'Use the mode "reduced" or "r".')
    return of_qr(call, matrix, mode == "complete")


def _of_pseudoinverse(a: Array, da: Array, p: Array) -> Array:
    """The derivative where the rank is constant, as Golub and Pereyra give it."""
    left, right = p @ p.H @ da.H, (p @ da).H @ p
    return left - left @ a @ p + right - p @ a @ right - p @ da @ p


def _of_truncation(a: Array, da: Array, rank: Array) -> Array:
    """What is added to that if the singular values that are cut off are not zero.

    It is the rest of the divided differences of the reciprocal, between a kept and a cut value.
    """
    builder, (u, s, vh) = a.builder, _reduced_svd(a.builder, a)
    is_kept = _is_kept(s, rank)

    def weights(power: int) -> Array:
        def weight(high: Formula, low: Formula, keeps: Formula, keeps_low: Formula) -> Formula:
            ratio = low / high
            value = (ratio if power == 1 else ratio * ratio) / ((high - low) * (high + low))
            return where(keeps, where(keeps_low, 0, value), 0)

        half = combined(weight, s.as_column, s.as_row, is_kept.as_column, is_kept.as_row)
        return builder.copy(half + half.T)

    middle = u.H @ da @ vh.H
    return vh.H @ (weights(1) * middle + weights(2) * middle.H) @ u.H


def _is_kept(values: Array, rank: Array) -> Array:
    """Test which singular values count towards a rank, which may have a rounding error."""
    places = values.builder.arange(values.shape[-1]).astype(values.dtype)
    return combined(lambda i, k: formulas.call("less", i + 0.5, k), places, rank.as_column)


def _pinv(
    call: Call, matrix: Memlet, rcond: Any = None, hermitian: Any = False, *, rtol: Any = None
) -> Tangents:
    """The default cutoff drops only what is zero but for rounding."""
    if isinstance(hermitian, Expr) or hermitian:
        raise call.refuse("`pinv` of one triangle", "Leave out `hermitian`.")
    (a, da), (p,) = call.pair(matrix), call.results
    a = a.astype(p.dtype)
    change = _of_pseudoinverse(a, da, p)
    if rcond is None and rtol is None:
        return [change]
    return [change + _of_truncation(a, da, rank=(p.T * a).real.sum().sum())]


def _cutoff_for(values: Array, rank: Array) -> Array:
    """Return the `rcond` that gives `pinv` a rank. That of `lstsq` has special cases."""
    builder, is_kept = values.builder, _is_kept(values, rank)
    kept = combined(lambda test, x: where(test, x, np.inf), is_kept, values)
    cut = combined(lambda test, x: where(test, 0, x), is_kept, values)
    middle = (builder.fold("minimum", kept) + builder.fold("maximum", cut)) * 0.5
    return middle / builder.fold("maximum", values)


def _lstsq(call: Call, matrix: Memlet, right: Memlet, rcond: Any) -> Tangents:
    """The solution is `pinv(a) @ b`. Each term of its derivative is applied to `b` first."""
    (a, da), (b, db), builder = call.pair(matrix), call.pair(right), call.builder
    x, _, _, rank, values = call.results
    a, rank = a.astype(np.result_type(a.dtype, values.dtype)), rank.astype(values.dtype)
    (p,) = builder.call(np.linalg.pinv, (a, _cutoff_for(values, rank)), {}, [(a.dtype, a.T.shape)])
    is_vector = len(right.shape) == 1
    b, db, x = (each.as_column if is_vector else each for each in (b, db, x))
    residual, moved = b - a @ x, db - da @ x if call.is_active(matrix) else db
    dx, dvalues = p @ moved, None
    if call.is_active(matrix):
        outside = da.H @ (p.H @ x)
        dx += p @ (p.H @ (da.H @ residual)) + outside - p @ (a @ outside)
        if rcond is not None:
            dx += _of_truncation(a, da, rank) @ b
        if call.is_wanted[-1]:
            u, _, vh = _reduced_svd(builder, a)
            dvalues = _of_singular_values(da, u, vh)
    squares = (residual.conjugate * moved).real.T.sum() * 2 if call.is_wanted[1] else None
    return [dx.first_column if is_vector else dx, squares, None, None, dvalues]


TANGENTS: TangentRules = {
    "solve": _solve,
    "inv": _inv,
    "det": det,
    "slogdet": _slogdet,
    "cholesky": _cholesky,
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
    "svd": svd,
    "svdvals": svdvals,
    "qr": _qr,
    "pinv": _pinv,
    "lstsq": _lstsq,
}
TRANSPOSES: TransposeRules = {"solve": _transposed_solve}
