"""The derivatives of NumPy's and SciPy's Fourier transforms, and of the cosine and sine transforms.

They are linear, so a tangent is transformed like the operand, and each has a transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.ir.expr import all_of, any_of, equal, less
from dataflow.ir.index import Index, minimum, when
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.routines import ROUTINES, Family
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.matrices import Array
from dataflow.transformations.differentiation.routine_calls import (
    Call,
    TangentRules,
    Tangents,
    Transposed,
    TransposeRules,
)

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}
_OTHER_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}  # that of the inverse, and of the transpose


def _spectrum(kind: str, a: Array, axes: Sequence[int], lengths: Shape) -> tuple[Any, Shape]:
    """Return the dtype and the shape of an `fft`, an `ifft` or an `rfft`."""
    shape = list(a.shape)
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = length
    if kind == "rfft":
        shape[axes[-1]] = lengths[-1] // 2 + 1
    return np.result_type(a.dtype, np.complex64), tuple(shape)


def _of_fourier(
    kind: str, transform: Callable[[str, Any], Array], axis: int, length: Index, norm: Any
) -> Array:
    """Transpose by `transform(kind, norm)` of the cotangent. `axis` is the last one transformed.

    The matrix of a DFT is symmetric. In half a spectrum, most frequencies stand for two.
    """
    if kind in ("fft", "rfft"):
        return transform("fft", norm)
    if kind in ("ifft", "ihfft"):
        return transform("ifft", norm)
    is_inverse = kind == "irfft"
    half = transform("rfft", _OPPOSITE_NORM[norm] if is_inverse else norm)
    half = half.conjugate if is_inverse else half
    return half.scaled_where(axis, lambda k: all_of(less(0, k), less(2 * k, length)), 2)


def _common_part(operand: Memlet, cotangent: Array) -> Transposed:
    """What the routine padded or cut off takes no part."""
    shape = tuple(map(minimum, operand.shape, cotangent.shape))
    return operand.but(shape=shape), cotangent.cropped(shape)


def _numpy(call: Call, operand: Memlet, size: Any, axis: int, norm: Any, out: Memlet) -> Tangents:
    function = getattr(np.fft, call.node.routine)
    fresh = call.builder.allocate(out.dtype, out.shape)
    return call.builder.call(function, (call.pair(operand)[1], size, axis, norm), {}, out=fresh)


def _transposed_numpy(
    call: Call, operand: Memlet, size: Any, axis: int, norm: Any, out: Memlet
) -> Transposed:
    builder, length = call.builder, call.builder.index(size)

    def transform(kind: str, norm: Any) -> Array:
        fresh = builder.allocate(*_spectrum(kind, call.cotangent, [axis], (length,)))
        arguments = call.cotangent, size, axis, norm
        return builder.call(getattr(np.fft, kind), arguments, {}, out=fresh)[0]

    return _common_part(operand, _of_fourier(call.node.routine, transform, axis, length, norm))


def _scipy(
    call: Call,
    x: Memlet,
    n: Any = None,
    s: Any = None,
    axis: int = -1,
    axes: Any = None,
    norm: Any = None,
    type: int = 2,
    orthogonalize: bool | None = None,
) -> Tangents:
    (result,), arguments = call.results, call.arguments[1] | {"x": call.pair(x)[1]}
    routine = f"fft.{call.node.callee.function}"
    return [call.builder.scipy(routine, result.dtype, result.shape, **arguments)]


def _transposed_scipy(
    call: Call,
    x: Memlet,
    n: Any = None,
    s: Any = None,
    axis: int = -1,
    axes: Any = None,
    norm: Any = None,
    type: int = 2,
    orthogonalize: bool | None = None,
) -> Transposed:
    builder, name, cotangent = call.builder, call.node.callee.function, call.cotangent
    kind = name.rstrip("2n")
    if name == kind:
        s, axes = n, axis
    elif name.endswith("2") and "axes" not in call.arguments[1]:
        axes = -2, -1
    s, axes = (each if each is None or isinstance(each, tuple) else (each,) for each in (s, axes))
    if axes is None:
        axes = tuple(range(-len(x.shape if s is None else s), 0))
    if not kind.endswith("fft"):
        is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        return _common_part(x, _of_trigonometric(kind, cotangent, axes, type, norm, is_orthogonal))
    lengths = [cotangent.shape[k] for k in axes]
    if kind in ("rfft", "ihfft"):  # a length of -1 stands for the operand's
        given = builder.index(-1 if s is None else s[-1])
        lengths[-1] = when(given, given, x.shape[axes[-1]])

    def transform(kind: str, norm: Any) -> Array:
        dtype, shape = _spectrum(kind, cotangent, axes, tuple(lengths))
        arguments = {"x": cotangent, "s": tuple(lengths), "axes": axes, "norm": norm}
        return builder.scipy(f"fft.{kind}n", dtype, shape, **arguments)

    return _common_part(x, _of_fourier(kind, transform, axes[-1], lengths[-1], norm))


def _of_trigonometric(
    kind: str, cotangent: Array, axes: Sequence[int], number: int, norm: Any, is_orthogonal: bool
) -> Array:
    """Transpose a transform of some type. Unless it is orthogonal, an end has half the weight."""
    is_cosine = kind.endswith("dct")
    forward = _OTHER_TYPE[number] if kind.startswith("i") else number

    def is_end(last: Index, k: Index) -> Expr:
        if forward == 1:
            return any_of(equal(k, 0), equal(k, last))
        return equal(k, 0 if is_cosine else last)

    def weighted(a: Array, when_type: int, factor: float) -> Array:
        if not is_orthogonal and (forward == when_type or (forward == 1 and is_cosine)):
            for axis in axes:
                a = a.builder.copy(a.scaled_where(axis, partial(is_end, a.shape[axis] - 1), factor))
        return a

    x = weighted(cotangent, 2, 2)
    options = {"type": _OTHER_TYPE[number], "norm": norm, "orthogonalize": is_orthogonal}
    result = x.builder.scipy(f"fft.{kind}n", x.dtype, x.shape, x=x, axes=axes, **options)
    return weighted(result, 3, 0.5)


_TRANSFORMS = [
    x for x in ROUTINES.values() if x.family is Family.FFT and x.function != "next_fast_len"
]
TANGENTS: TangentRules = {x.name: _numpy if x.module == "numpy" else _scipy for x in _TRANSFORMS}
TRANSPOSES: TransposeRules = {
    x.name: _transposed_numpy if x.module == "numpy" else _transposed_scipy for x in _TRANSFORMS
}
