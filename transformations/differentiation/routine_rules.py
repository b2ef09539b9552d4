"""The derivatives of the routines: solvers, factorisations and FFTs.

Each has a rule for its tangents, which is linear in those of its operands. The reverse mode
transposes that rule, as it would any code. It needs the transposes of only the routines that are
linear themselves. A routine that is in neither table has no derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, less
from dataflow.ir.host_functions import arguments_of
from dataflow.ir.index import Index, minimum
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.routines import Family
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.activity import no_derivative
from dataflow.transformations.differentiation.callback_rules import rule_of
from dataflow.transformations.differentiation.formulas import Formula, where, zero
from dataflow.transformations.differentiation.matrices import Array, Builder

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


class Call:
    """One call of a routine, as its rule sees it."""

    def __init__(
        self, node: n.HostCall, builder: Builder, shadow: Callable[[Memlet], Memlet | None]
    ) -> None:
        """`shadow` gives the tangent or the cotangent of an operand, or None if it is passive."""
        self.node, self.builder, self._shadow = node, builder, shadow
        self.results = [builder.array(memlet) for memlet in node.written]
        self.is_wanted = [shadow(memlet) is not None for memlet in node.written]

    @property
    def arguments(self) -> Any:
        return arguments_of(self.builder.callbacks[self.node.function], self.node)

    def pair(self, operand: Memlet) -> tuple[Array, Array]:
        """Return an operand and its tangent, which is zero if it is passive."""
        value, shadow = self.builder.array(operand), self._shadow(operand)
        return value, self.builder.array(shadow) if shadow else value.map(lambda x: zero(x.dtype))

    def is_active(self, operand: Memlet) -> bool:
        return self._shadow(operand) is not None

    def refuse(self, what: str, advice: str = "") -> Refused:
        return no_derivative(what, self.node.source, advice)


Tangents = Sequence[Array | None]


def emit_tangents(call: Call, shadow: Callable[[Memlet], Memlet | None]) -> None:
    """Emit the code that computes the tangents of a call's active results."""
    if (rule := TANGENTS.get(call.node.routine)) is None:
        callback = call.builder.callbacks[call.node.function]
        if rule_of(callback):
            cause = f"The rule of `{_called_name(callback)}` serves only the reverse mode."
            raise Refused(cause, call.node.source, "Use `df.grad` or `df.vjp`.")
        raise call.refuse(f"`{_called_name(callback)}`")
    args, kwargs = call.arguments
    for result, tangent in zip(call.node.written, rule(call, *args, **kwargs), strict=True):
        if place := shadow(result):
            nothing = Array(call.builder, (), lambda _, place=place: zero(place.dtype))  # type: ignore[misc]
            call.builder.store(place, tangent or nothing)


def _called_name(callback: Any) -> str:
    function = getattr(callback, "function", callback)
    return str(getattr(function, "__name__", "a callback")).strip("_")


def _solve(call: Call, matrix: Memlet, right: Memlet) -> Tangents:
    (a, da), (_, db), (x,) = call.pair(matrix), call.pair(right), call.results
    is_vector = len(right.shape) == 1
    db, x = (db.as_column, x.as_column) if is_vector else (db, x)
    dx = call.builder.solve(a, db - da @ x if call.is_active(matrix) else db)
    return [dx.first_column if is_vector else dx]


def _inv(call: Call, matrix: Memlet) -> Tangents:
    (_, da), (inverse,) = call.pair(matrix), call.results
    return [-(inverse @ da @ inverse)]


def _of_log_det(call: Call, matrix: Memlet) -> Array:
    a, da = call.pair(matrix)
    return (call.builder.inverse(a).T * da).sum().sum()


def _det(call: Call, matrix: Memlet) -> Tangents:
    """Jacobi's formula, with the adjugate from an SVD so that it holds at a singular matrix too."""
    (a, da), builder = call.pair(matrix), call.builder
    u, s, vh = _reduced_svd(builder, a)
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


def _hermitian(a: Array, is_upper: bool) -> Array:
    """Return the Hermitian matrix that LAPACK makes of one triangle."""
    triangle = a.only("less" if is_upper else "greater")
    return triangle + triangle.H + a.real.only("equal")


def _cholesky(call: Call, matrix: Memlet, upper: Any) -> Tangents:
    if isinstance(upper, Expr):
        raise call.refuse("`cholesky` of a triangle that is chosen at run time", "Pass a constant.")
    (_, da), (factor,) = call.pair(matrix), call.results
    lower = factor.H if upper else factor
    inverse = call.builder.inverse(lower)
    middle = inverse @ _hermitian(da, upper) @ inverse.H
    change = lower @ (middle.only("greater") + middle.only("equal") * 0.5)
    return [change.H if upper else change]


def _over_gaps(a: Array, values: Array) -> Array:
    """Divide each element off the diagonal by its column's value less its row's."""
    return (a / (values.as_row - values.as_column)).only("not_equal")


def _require_real(call: Call, a: Array) -> None:
    if a.dtype.kind == "c":
        what = "A factor of a complex matrix, whose phase is arbitrary,"
        raise call.refuse(what, "Use only the eigenvalues or the singular values.")


def _of_eigenpairs(call: Call, da: Array, values: Array, vectors: Array) -> Tangents:
    moved = da @ vectors
    if not call.is_wanted[1:] or not call.is_wanted[1]:
        return [(vectors.conjugate * moved).T.sum().real, None]
    _require_real(call, da)
    middle = vectors.T @ moved
    return [middle.diagonal, vectors @ _over_gaps(middle, values)]


def _eigh(call: Call, matrix: Memlet, triangle: str) -> Tangents:
    _, da = call.pair(matrix)
    return _of_eigenpairs(call, _hermitian(da, triangle in "Uu"), *call.results)


def _eigvalsh(call: Call, matrix: Memlet, triangle: str) -> Tangents:
    (a, da), (values,) = call.pair(matrix), call.results
    types = [(values.dtype, values.shape), (a.dtype, a.shape)]
    _, vectors = call.builder.call(np.linalg.eigh, (a, triangle), {}, types)
    return _of_eigenpairs(call, _hermitian(da, triangle in "Uu"), values, vectors)[:1]


def _reduced_svd(builder: Builder, a: Array) -> list[Array]:
    *stack, rows, columns = a.shape
    rank = minimum(rows, columns)
    shapes = (*stack, rows, rank), (*stack, rank), (*stack, rank, columns)
    types = list(zip((a.dtype, a.real.dtype, a.dtype), shapes, strict=True))
    return builder.call(np.linalg.svd, (a, False, True, False), {}, types)


def _of_singular_values(da: Array, u: Array, vh: Array) -> Array:
    return (u.conjugate * (da @ vh.H)).T.sum().real


def _svdvals(call: Call, matrix: Memlet, *options: Any) -> Tangents:
    a, da = call.pair(matrix)
    u, _, vh = _reduced_svd(call.builder, a)
    return [_of_singular_values(da, u, vh)]


def _svd(call: Call, matrix: Memlet, full_matrices: Any, *options: Any) -> Tangents:
    (a, da), (u, s, vh) = call.pair(matrix), call.results
    if not (call.is_wanted[0] or call.is_wanted[2]):
        return [None, *_svdvals(call, matrix), None]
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


def _qr(call: Call, matrix: Memlet, mode: str) -> Tangents:
    (a, da), builder = call.pair(matrix), call.builder
    if mode not in ("reduced", "r") or a.dtype.kind == "c":
        raise call.refuse("This form of `qr`", 'Use a real matrix, and the mode "reduced" or "r".')
    *stack, rows, columns = a.shape
    message = "the derivative of qr needs at least as many rows as columns"
    builder.nodes.append(
        n.Check(less(columns, rows + 1), "ValueError", message, source=builder.source)
    )
    types = [(a.dtype, a.shape), (a.dtype, (*stack, columns, columns))]
    q, r = builder.call(np.linalg.qr, (a, "reduced"), {}, types)
    moved = builder.solve(r.T, da.T).T
    middle = q.T @ moved
    rotation = middle.only("greater") - middle.only("greater").T
    return [moved + q @ (rotation - middle), (middle - rotation) @ r][-len(call.results) :]


def _pinv(call: Call, matrix: Memlet, *options: Any, **keywords: Any) -> Tangents:
    """The derivative where the rank is constant, as Golub and Pereyra give it."""
    if len(options) > 1 or keywords.get("hermitian", False) is not False:
        raise call.refuse("`pinv` of one triangle", "Leave out `hermitian`.")
    (a, da), (p,) = call.pair(matrix), call.results
    left, right = p @ p.H @ da.H, da.H @ p.H @ p
    return [left - left @ a @ p + right - p @ a @ right - p @ da @ p]


def _transformed(call: Call, function: Any, a: Array, size: Any, axis: int, norm: Any) -> Array:
    """Call an FFT other than `irfft` on an array."""
    shape, length = list(a.shape), size if isinstance(size, Index) else Index.of(int(size))
    shape[axis] = length // 2 + 1 if function is np.fft.rfft else length
    out = call.builder.allocate(np.result_type(a.dtype, np.complex64), tuple(shape))
    return call.builder.call(function, (a, size, axis, norm), {}, out=out)[0]


def _fft(call: Call, operand: Memlet, size: Any, axis: int, norm: Any, out: Memlet) -> Tangents:
    function = getattr(np.fft, call.node.routine)
    fresh = call.builder.allocate(out.dtype, out.shape)
    return call.builder.call(function, (call.pair(operand)[1], size, axis, norm), {}, out=fresh)


TANGENTS: dict[str, Callable[..., Tangents]] = {
    "solve": _solve,
    "inv": _inv,
    "det": _det,
    "slogdet": _slogdet,
    "cholesky": _cholesky,
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
    "svd": _svd,
    "svdvals": _svdvals,
    "qr": _qr,
    "pinv": _pinv,
    **dict.fromkeys(("fft", "ifft", "rfft", "irfft"), _fft),
}


def transposed(call: Call) -> tuple[Memlet, Array] | None:
    """If a call is linear, return its active operand and the cotangent that the call adds to it.

    The cotangent may have the shape of the result's stack, over which the operand was broadcast.
    """
    if call.node.routine not in TANGENTS:
        return None
    args, _ = call.arguments
    cotangent = call.pair(call.node.written[0])[1]
    if call.node.callee.family is Family.FFT:
        return _transposed_fft(call, cotangent, *args)
    if call.node.routine != "solve" or call.is_active(args[0]):
        return None
    matrix = call.builder.array(args[0]).T
    if len(args[1].shape) == 1:
        return args[1], call.builder.solve(matrix, cotangent.as_column).first_column
    return args[1], call.builder.solve(matrix, cotangent)


def _transposed_fft(
    call: Call, cotangent: Array, operand: Memlet, size: Any, axis: int, norm: Any
) -> tuple[Memlet, Array]:
    """The matrix of a DFT is symmetric. In `irfft`, most frequencies stand for two."""
    if call.node.routine == "irfft":
        half = _transformed(
            call, np.fft.rfft, cotangent, size, axis, _OPPOSITE_NORM[norm]
        ).conjugate
        length = cotangent.shape[axis]

        def at(index: Shape) -> Expr:
            is_paired = Formula(all_of(less(0, index[axis]), less(2 * index[axis], length)))
            return where(is_paired, Formula(half.at(index)) * 2, Formula(half.at(index))).expr

        result = Array(call.builder, half.shape, at)
    else:
        function = np.fft.ifft if call.node.routine == "ifft" else np.fft.fft
        result = _transformed(call, function, cotangent, size, axis, norm)
    shape = list(operand.shape)  # what the routine padded or cut off takes no part
    shape[axis] = minimum(shape[axis], result.shape[axis])
    return operand.but(shape=tuple(shape)), Array(call.builder, tuple(shape), result.at)
