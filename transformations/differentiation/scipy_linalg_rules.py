"""The derivatives of scipy.linalg's routines.

A solver for a factored or banded matrix is called again on the tangents, so it has a transpose.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.ir.expr import all_of, apply, at_most, less
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.routines import scipy_functions
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import formulas, linalg_rules
from dataflow.transformations.differentiation.formulas import Formula, where, zero
from dataflow.transformations.differentiation.linalg_rules import hermitian, of_solution, on_columns
from dataflow.transformations.differentiation.matrices import Array, broadcast, combined
from dataflow.transformations.differentiation.routine_calls import (
    Call,
    TangentRules,
    Tangents,
    Transposed,
    TransposeRules,
)

_TRANS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}  # the matrix, its transpose, and its adjoint


def _triangle(a: Array, is_lower: bool) -> Array:
    return a.only("greater_equal" if is_lower else "less_equal")


def _other_triangle(a: Array, is_lower: bool) -> Array:
    return a.only("less" if is_lower else "greater")


def _band(a: Array, width: int) -> Array:
    def at(index: Shape) -> Expr:
        offset = index[-1] - index[-2]
        is_inside = all_of(at_most(-width, offset), at_most(offset, width))
        return apply("select", is_inside, a.at(index), zero(a.dtype))

    return Array(a.builder, a.shape, at)


def _assumed(call: Call, a: Array, assume_a: str | None, lower: bool) -> Array:
    """Return the matrix that SciPy makes of the elements that it reads."""
    match assume_a:
        case None | "gen" | "general" | "banded":  # any structure that it finds is really there
            return a
        case "diagonal":
            return a.only("equal")
        case "tridiagonal":
            return _band(a, 1)
        case "upper triangular" | "lower triangular":
            return _triangle(a, assume_a == "lower triangular")
        case "sym" | "symmetric":
            return _triangle(a, lower) + _other_triangle(a, not lower).T
        case "her" | "hermitian" | "pos" | "positive definite":
            return hermitian(a, not lower)
    raise call.refuse(f'`{call.name}` with `assume_a="{assume_a}"`', "Leave it out.")


def _solve(
    call: Call,
    a: Memlet,
    b: Memlet,
    lower: bool = False,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tangents:
    matrix, da = (x.astype(call.results[0].dtype) for x in call.pair(a))
    if all(extent == 1 for extent in a.shape):  # SciPy divides, whatever the shape of `b`
        return of_solution(call, b, lambda right: right / matrix, da.__mul__)
    matrix, da = (_assumed(call, x, assume_a, lower) for x in (matrix, da))
    matrix, da = (matrix.T, da.T) if transposed else (matrix, da)
    moved = da.__matmul__ if call.is_active(a) else None
    return of_solution(call, b, partial(call.builder.solve, matrix), moved)


def _inv(call: Call, a: Memlet, assume_a: str | None = None, lower: bool = False) -> Tangents:
    if assume_a == "diagonal":  # SciPy 1.17 copies the other elements, which it claims not to read
        raise call.refuse('`inv` with `assume_a="diagonal"`', "Divide by the diagonal.")
    da = _assumed(call, call.pair(a)[1], assume_a, lower)
    return [linalg_rules.of_inverse(da, *call.results)]


def _solved(
    routine: str, stack: Shape, dtype: np.dtype[Any], b: Array, /, **arguments: Any
) -> Array:
    """Solve for the columns of a matrix, with a stack of systems. `dtype` is the solution's."""
    shape = (*broadcast(stack, b.shape[:-2]), *b.shape[-2:])
    arguments |= {"b": b.astype(dtype), "check_finite": False}
    return b.builder.scipy(f"linalg.{routine}", dtype, shape, **arguments)


def _solved_again(call: Call, b: Array, **changes: Any) -> Array:
    """Repeat a call of a solver, for the columns of another right side."""

    def operand(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(operand, value))
        is_array = isinstance(value, Memlet) and value.shape
        return call.builder.array(value) if is_array else value

    (x,), given = call.results, call.arguments[1]
    stack = x.shape[: -min(len(given["b"].shape), 2)]
    arguments = {name: operand(value) for name, value in given.items()} | changes
    return _solved(call.node.callee.function, stack, x.dtype, b, **arguments)


def _with_trans(call: Call, a: Array, trans: Any) -> Array:
    return (a, a.T, a.H)[_trans(call, trans)]


def _trans(call: Call, trans: Any) -> int:
    if trans not in _TRANS:
        raise call.refuse(f"`{call.name}` with `trans={trans!r}`", "Pass 0, 1 or 2.")
    return _TRANS[trans]


def _transposed_by_trans(call: Call, matrix: Memlet, b: Memlet, trans: Any) -> Transposed | None:
    def solve(right: Array) -> Array:
        if (form := _trans(call, trans)) == 2:
            return _solved_again(call, right.conjugate, trans=0).conjugate
        return _solved_again(call, right, trans=1 - form)

    return None if call.is_active(matrix) else (b, on_columns(b, solve, call.cotangent))


def _of_solver(call: Call, matrix: Memlet, b: Memlet, moved: Callable[[Array], Array]) -> Tangents:
    return of_solution(
        call, b, partial(_solved_again, call), moved if call.is_active(matrix) else None
    )


def _solve_triangular(
    call: Call,
    a: Memlet,
    b: Memlet,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tangents:
    da = _triangle(call.pair(a)[1], lower)
    da = _with_trans(call, da.only("not_equal") if unit_diagonal else da, trans)
    return _of_solver(call, a, b, da.__matmul__)


def _transposed_triangular(
    call: Call,
    a: Memlet,
    b: Memlet,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Transposed | None:
    return _transposed_by_trans(call, a, b, trans)


def _cho_solve(call: Call, c_and_lower: tuple[Memlet, bool], b: Memlet) -> Tangents:
    c, lower = c_and_lower
    u, du = (_triangle(x.H if lower else x, False) for x in call.pair(c))
    return _of_solver(call, c, b, lambda x: du.H @ (u @ x) + u.H @ (du @ x))


def _transposed_cho_solve(
    call: Call, c_and_lower: tuple[Memlet, bool], b: Memlet
) -> Transposed | None:
    if call.is_active(c_and_lower[0]):
        return None
    return b, on_columns(b, partial(_solved_again, call), call.cotangent.conjugate).conjugate


def _interchanged(a: Array, pivots: Array, is_inverse: bool = False) -> Array:
    """Exchange rows as LAPACK's pivots say, by solving with factors that are the identity."""
    factors = a.builder.identity(a.shape[-2], a.dtype), pivots
    return _solved(
        "lu_solve", pivots.shape[:-1], a.dtype, a, lu_and_piv=factors, trans=int(is_inverse)
    )


def _lu_solve(call: Call, lu_and_piv: tuple[Memlet, Memlet], b: Memlet, trans: Any = 0) -> Tangents:
    (lu, dlu), pivots = call.pair(lu_and_piv[0]), call.builder.array(lu_and_piv[1])
    lower = lu.only("greater") + call.builder.identity(lu.shape[-1], lu.dtype)
    terms = (dlu.only("greater"), _triangle(lu, False)), (lower, _triangle(dlu, False))

    def moved(x: Array) -> Array:
        if _trans(call, trans) == 0:
            first, second = (left @ (right @ x) for left, right in terms)
            return _interchanged(first + second, pivots, is_inverse=True)
        x, turned = _interchanged(x, pivots), partial(_with_trans, call, trans=trans)
        first, second = (turned(right) @ (turned(left) @ x) for left, right in terms)
        return first + second

    return _of_solver(call, lu_and_piv[0], b, moved)


def _transposed_lu_solve(
    call: Call, lu_and_piv: tuple[Memlet, Memlet], b: Memlet, trans: Any = 0
) -> Transposed | None:
    return _transposed_by_trans(call, lu_and_piv[0], b, trans)


def _lu_factor(call: Call, a: Memlet) -> Tangents:
    """The pivots are constant. Both factors are completed to square matrices by the identity."""
    (_, da), (lu, pivots), builder = call.pair(a), call.results, call.builder
    *stack, rows, columns = a.shape
    rank = minimum(rows, columns)
    unmoved = Array(builder, (*stack, rows), lambda index: index[-1]).astype(pivots.dtype)
    da = _interchanged(da.astype(lu.dtype), builder.overlaid(unmoved, ((), pivots)))

    def completed(factor: Array, order: Index) -> Array:
        ones = builder.full((*stack, order, order), 1, lu.dtype).only("equal")
        return builder.overlaid(ones, ((), factor))

    unit = lu.only("greater") + builder.full(lu.shape, 1, lu.dtype).only("equal")
    lower = completed(unit.block(rows, rank), rows)
    upper = completed(_triangle(lu, False).block(rank, columns), columns)
    middle = builder.solve(upper.T, builder.solve(lower, da).T).T
    return [lower @ middle.only("greater") + _triangle(middle, False) @ upper, None]


def _if_within(place: Index, extent: Index, element: Callable[[Index], Expr]) -> Expr:
    """Return an element, or zero if its place is out of bounds."""
    value = element(minimum(maximum(place, 0), extent - 1))
    return apply("select", all_of(at_most(0, place), less(place, extent)), value, zero(value.dtype))


def _solve_banded(call: Call, l_and_u: tuple[Any, Any], ab: Memlet, b: Memlet) -> Tangents:
    (_, dab), above = call.pair(ab), call.builder.index(l_and_u[1])

    def moved(x: Array) -> Array:
        def term(index: Shape) -> Expr:
            *stack, row, column, band = index

            def product(j: Index) -> Expr:
                factors = dab.broadcast_at((*stack, band, j)), x.at((*stack, j, column))
                return (Formula(factors[0]) * Formula(factors[1])).expr

            return _if_within(row + above - band, ab.shape[-1], product)

        return Array(call.builder, (*x.shape, ab.shape[-2]), term).sum()

    return _of_solver(call, ab, b, moved)


def _transposed_banded(
    call: Call, l_and_u: tuple[Any, Any], ab: Memlet, b: Memlet
) -> Transposed | None:
    if call.is_active(ab):
        return None
    below = call.builder.index(l_and_u[0])

    def at(index: Shape) -> Expr:
        *stack, band, column = index
        opposite = (*stack, ab.shape[-2] - 1 - band)
        return _if_within(column + band - below, ab.shape[-1], lambda j: ab.at((*opposite, j)))

    bands = call.builder.copy(Array(call.builder, ab.shape, at))
    solve = partial(_solved_again, call, l_and_u=l_and_u[::-1], ab=bands)
    return b, on_columns(b, solve, call.cotangent)


def _cholesky(call: Call, a: Memlet, lower: bool = False) -> Tangents:
    return [linalg_rules.of_cholesky(call.pair(a)[1], call.results[0], not lower)]


def _cho_factor(call: Call, a: Memlet, lower: bool = False) -> Tangents:
    """SciPy does not promise what the other triangle holds: the operand's elements, or zeros."""
    (_, da), factor = call.pair(a), _triangle(call.results[0], lower)
    change = linalg_rules.of_cholesky(da, factor, not lower)
    example, _ = scipy_functions()[call.node.routine](np.eye(2) + 1, lower)
    return [change + _other_triangle(da, lower) if example.all() else change, None]


def _eigh(
    call: Call,
    a: Memlet,
    b: Memlet | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: tuple[Any, Any] | None = None,
    subset_by_value: None = None,
) -> Tangents:
    (matrix, da), (values, *rest), builder = call.pair(a), call.results, call.builder
    if b and type != 1:
        raise call.refuse(f"`{call.name}` with `type={type}`", "Reduce it to a problem of type 1.")
    if subset_by_index and any(call.is_wanted[1:]):
        raise call.refuse("A subset of the eigenvectors", "Compute them all, and take a slice.")
    if not rest:
        dtype = np.result_type(
            values.dtype, *(x.dtype for x in (a, b) if x and x.dtype.kind == "c")
        )
        shape = (*values.shape[:-1], a.shape[-1], values.shape[-1])
        arguments: dict[str, Any] = {"a": matrix, "b": b and builder.array(b), "lower": lower}
        arguments |= {"subset_by_index": subset_by_index, "check_finite": False}
        types = [(values.dtype, values.shape), (dtype, shape)]
        _, *rest = builder.call(scipy_functions()["scipy.linalg.eigh"], (), arguments, types)
    db = hermitian(call.pair(b)[1], not lower) if b and call.is_active(b) else None
    return linalg_rules.of_eigenpairs(call, hermitian(da, not lower), values, rest[0], db)


def _svd(call: Call, a: Memlet, full_matrices: bool = True, compute_uv: bool = True) -> Tangents:
    return (
        linalg_rules.svd(call, a, bool(full_matrices))
        if compute_uv
        else linalg_rules.svdvals(call, a)
    )


def _qr(call: Call, a: Memlet, mode: str = "full", pivoting: bool = False) -> Tangents:
    if pivoting:
        raise call.refuse("`qr` with pivoting", "Permute the columns, and factorise them again.")
    if mode not in ("full", "economic", "r"):
        raise call.refuse(f'`qr` in the mode "{mode}"', 'Use the mode "economic" or "r".')
    return linalg_rules.of_qr(call, a, mode != "economic")


def _of_exponential(a: Array, da: Array) -> Array:
    """The corner of the exponential of `[[a, da], [0, a]]`.

    A large `da` would cost `a` its accuracy, so it is scaled by a power of two.
    """

    def power_of_two(size: Formula) -> Formula:
        power = formulas.call("exp2", formulas.call("floor", formulas.call("log2", size)))
        return where(formulas.call("equal", size, 0), 1, power)

    builder, (*stack, order, _) = a.builder, a.shape
    size = da.map(partial(apply, "absolute")).sum().sum()
    scale = builder.copy(combined(power_of_two, size)).as_column.as_column
    zeros = builder.full((*stack, 2 * order, 2 * order), 0, da.dtype)
    blocks = builder.overlaid(zeros, ((), a), ((order, order), a), ((ZERO, order), da / scale))
    whole = builder.scipy("linalg.expm", da.dtype, blocks.shape, A=blocks)
    return Array(builder, a.shape, lambda i: whole.at((*i[:-1], i[-1] + order))) * scale


def _expm(call: Call, A: Memlet) -> Tangents:  # noqa: N803
    a, da = call.pair(A)
    return [_of_exponential(a, da.astype(call.results[0].dtype))]


def _transposed_expm(call: Call, A: Memlet) -> Transposed:  # noqa: N803
    return A, _of_exponential(call.builder.array(A).T, call.cotangent)


TANGENTS: TangentRules = {
    "scipy.linalg.solve": _solve,
    "scipy.linalg.inv": _inv,
    "scipy.linalg.det": linalg_rules.det,
    "scipy.linalg.solve_triangular": _solve_triangular,
    "scipy.linalg.solve_banded": _solve_banded,
    "scipy.linalg.cho_solve": _cho_solve,
    "scipy.linalg.lu_solve": _lu_solve,
    "scipy.linalg.cholesky": _cholesky,
    "scipy.linalg.cho_factor": _cho_factor,
    "scipy.linalg.lu_factor": _lu_factor,
    "scipy.linalg.eigh": _eigh,
    "scipy.linalg.eigvalsh": _eigh,
    "scipy.linalg.svd": _svd,
    "scipy.linalg.svdvals": linalg_rules.svdvals,
    "scipy.linalg.qr": _qr,
    "scipy.linalg.expm": _expm,
}
TRANSPOSES: TransposeRules = {
    "scipy.linalg.solve_triangular": _transposed_triangular,
    "scipy.linalg.solve_banded": _transposed_banded,
    "scipy.linalg.cho_solve": _transposed_cho_solve,
    "scipy.linalg.lu_solve": _transposed_lu_solve,
    "scipy.linalg.expm": _transposed_expm,
}
