"""The derivatives of the linear filters of scipy.ndimage and scipy.signal that stay calls.

A tangent is convolved by loops, whose transpose folds the boundary back with no rule of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from dataflow.ir.expr import all_of, apply, at_most, cast, constant, equal, less
from dataflow.ir.index import ONE, ZERO, Index, maximum, minimum, product, when
from dataflow.ir.memory import Memlet, Shape, unravel
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.formulas import Formula
from dataflow.transformations.differentiation.matrices import Array, Builder
from dataflow.transformations.differentiation.routine_calls import (
    Call,
    TangentRules,
    Tangents,
    Transposed,
    TransposeRules,
)

_DOUBLE = np.dtype(np.float64)
# Other names for the boundary modes of scipy.ndimage: its own, and those of `convolve2d`.
_MODES = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "reflect", "symmetric": "reflect"}


class _Window(NamedTuple):
    """Along an axis, weight k of result i meets the element `i + offset - k`."""

    axis: int
    offset: Index
    mode: str


def _inside(place: Index, extent: Index, mode: str) -> Index:
    """Return the element that stands for a place, which may lie beyond the boundary."""
    match _MODES.get(mode, mode):
        case "wrap":
            return place % maximum(extent, 1)
        case "reflect":
            phase = place % maximum(2 * extent, 1)
            return minimum(phase, 2 * extent - 1 - phase)
        case "mirror":
            phase = place % (period := maximum(2 * extent - 2, 1))
            return minimum(phase, period - phase)
    return minimum(maximum(place, 0), extent - 1)


def _number(value: Any, dtype: np.dtype[Any]) -> Expr:
    return cast(value, dtype) if isinstance(value, Expr) else constant(value, dtype)


def _convolved(
    a: Array, weights: Array, windows: Sequence[_Window], shape: Shape = (), fill: Any = 0
) -> Array:
    """Convolve, with a window for each axis of the weights. The shape is by default the same."""
    dtype = np.result_type(a.dtype, weights.dtype, _DOUBLE)

    def term(index: Shape) -> Expr:
        place, taps, tests = list(index[:-1]), unravel(index[-1], weights.shape), []
        for (axis, offset, mode), tap in zip(windows, taps, strict=True):
            wanted = index[:-1][axis] + offset - tap
            place[axis] = _inside(wanted, a.shape[axis], mode)
            if _MODES.get(mode, mode) == "constant":
                tests += [at_most(0, wanted), less(wanted, a.shape[axis])]
        element = cast(a.at(tuple(place)), dtype)
        element = apply("select", all_of(*tests), element, _number(fill, dtype))
        return (Formula(element) * Formula(weights.at(taps))).expr

    return Array(a.builder, (*(shape or a.shape), product(weights.shape)), term).sum()


def _of_convolution(
    call: Call,
    a: Memlet,
    weights: Memlet,
    windows: Sequence[_Window],
    fill: Any,
    is_correlation: bool = False,
) -> Tangents:
    (x, dx), (w, dw), shape = call.pair(a), call.pair(weights), call.results[0].shape
    if is_correlation:
        w, dw = (each.flipped(*range(len(windows))).conjugate for each in (w, dw))
    terms = [_convolved(dx, w, windows, shape)] if call.is_active(a) else []
    terms += [_convolved(x, dw, windows, shape, fill)] if call.is_active(weights) else []
    return [reduce(Array.__add__, terms)]


def _axes(a: Memlet, axes: Any) -> list[int]:
    rank = len(a.shape)
    return [int(k) % rank for k in (range(rank) if axes is None else np.atleast_1d(axes))]


def _along(axes: Sequence[int], *options: Any) -> list[tuple[Any, ...]]:
    """List each axis with its options, each of which is one for all or a tuple."""
    spread = (x if isinstance(x, tuple) else (x,) * len(axes) for x in options)
    return list(zip(axes, *spread, strict=True))


def _weighted(
    is_correlation: bool,
    call: Call,
    input: Memlet,
    weights: Memlet,
    axis: int = -1,
    mode: str = "reflect",
    cval: Any = 0,
    origin: Any = 0,
    axes: Any = None,
) -> Tangents:
    axes = _axes(input, axis if call.name.endswith("1d") else axes)
    if axes != sorted(axes):
        raise call.refuse(f"`{call.name}` with `axes` out of order", "Sort them.")
    windows = []
    for (k, shift), size in zip(_along(axes, origin), weights.shape, strict=True):
        centre = size // 2 + call.builder.index(shift)
        windows.append(_Window(k, size - 1 - centre if is_correlation else centre, mode))
    return _of_convolution(call, input, weights, windows, cval, is_correlation)


def _uniform(
    call: Call,
    input: Memlet,
    size: Any = 3,
    axis: int = -1,
    mode: Any = "reflect",
    cval: Any = 0,
    origin: Any = 0,
    axes: Any = None,
) -> Tangents:
    change, builder = call.pair(input)[1], call.builder
    axes = _axes(input, axis if call.name.endswith("1d") else axes)
    for k, given, boundary, shift in _along(axes, size, mode, origin):
        width = maximum(builder.index(given), 1)  # SciPy skips an axis with a smaller size
        offset = when(width - 2, width - 1 - width // 2 - builder.index(shift), ZERO)
        count = builder.scalar(width)
        ones = builder.full((width,), 1, _DOUBLE)
        change = _convolved(change, ones / count, [_Window(k, offset, boundary)])
    return [change]


def _centred(a: Array, weights: Array, axis: int, mode: str) -> Array:
    return _convolved(a, weights, [_Window(axis, weights.shape[0] // 2, mode)])


def _listed(builder: Builder, length: Index, *weights: tuple[Index | int, float]) -> Array:
    """Return a vector that is zero but for the weights at some places."""

    def at(index: Shape) -> Expr:
        value = constant(0, _DOUBLE)
        for place, weight in weights:
            value = apply("select", equal(index[0], place), constant(weight, _DOUBLE), value)
        return value

    return builder.copy(Array(builder, (length,), at))


def _gaussian(
    call: Call,
    input: Memlet,
    sigma: Any,
    axis: int = -1,
    order: Any = 0,
    mode: Any = "reflect",
    cval: Any = 0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Tangents:
    """The weights are SciPy's own response to an impulse."""
    change, builder = call.pair(input)[1], call.builder
    axes = _axes(input, axis if call.name.endswith("1d") else axes)
    for k, width, degree, boundary, reach in _along(axes, sigma, order, mode, radius):
        # It is rounded up, where SciPy rounds to the nearest.
        bound = Formula(_number(truncate, _DOUBLE)) * Formula(_number(width, _DOUBLE)) + 1
        half = maximum(builder.index(bound.expr if reach is None else reach), 0)
        impulse = _listed(builder, 2 * half + 1, (half, 1))
        options = {"sigma": width, "order": degree, "truncate": truncate, "radius": reach}
        weights = builder.scipy(
            f"ndimage.{call.name}",
            _DOUBLE,
            impulse.shape,
            input=impulse,
            mode="constant",
            **options,
        )
        change = _centred(change, weights, k, boundary)
    return [change]


def _three(builder: Builder, *weights: float) -> Array:
    return _listed(builder, Index.of(3), *enumerate(weights))


def _edges(
    centre: float, call: Call, input: Memlet, axis: int = -1, mode: Any = "reflect", cval: Any = 0
) -> Tangents:
    change = call.pair(input)[1]
    for k, boundary in _along(_axes(input, None), mode):
        weights = (1, 0, -1) if [k] == _axes(input, axis) else (1, centre, 1)
        change = _centred(change, _three(call.builder, *weights), k, boundary)
    return [change]


def _laplace(
    call: Call, input: Memlet, mode: Any = "reflect", cval: Any = 0, axes: Any = None
) -> Tangents:
    change, weights = call.pair(input)[1], _three(call.builder, 1, -2, 1)
    terms = [_centred(change, weights, *each) for each in _along(_axes(input, axes), mode)]
    return [reduce(Array.__add__, terms or [change])]  # with no axes, SciPy copies


def _convolve2d(
    call: Call,
    in1: Memlet,
    in2: Memlet,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
) -> Tangents:
    if mode not in ("full", "same", "valid") or boundary not in _BOUNDARIES:
        what = f'`convolve2d` with the mode "{mode}" and the boundary "{boundary}"'
        raise call.refuse(what, 'Use the boundary "fill", "wrap" or "symm".')
    if mode == "valid":  # either operand may be the larger
        boundary, fillvalue = "fill", 0
    windows = []
    for axis, (extent, size) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        offsets = {"full": ZERO, "same": (size - 1) // 2, "valid": minimum(extent, size) - 1}
        windows.append(_Window(axis, offsets[mode], _BOUNDARIES[boundary]))
    return _of_convolution(call, in1, in2, windows, fillvalue)


def _recursive(call: Call, b: Array, a: Array, x: Array, axis: int) -> Array:
    dtype = call.results[0].dtype
    b, a, x = (each.astype(dtype) for each in (b, a, x))
    return call.builder.scipy("signal.lfilter", dtype, x.shape, b=b, a=a, x=x, axis=axis)


def _lfilter(
    call: Call, b: Memlet, a: Memlet, x: Memlet, axis: int = -1, zi: Memlet | None = None
) -> Tangents:
    """The result convolved with `a` equals `x` convolved with `b`."""
    if zi:
        raise call.refuse("`lfilter` with a state", "Filter the whole signal at once.")
    (above, db), (below, da) = (
        [v if v.shape else v.as_column for v in call.pair(each)] for each in (b, a)
    )
    (signal, dx), causal = call.pair(x), [_Window(axis, ZERO, "constant")]
    driving = [_convolved(signal, db, causal)] if call.is_active(b) else []
    driving += [-_convolved(call.results[0], da, causal)] if call.is_active(a) else []
    terms = [_recursive(call, above, below, dx, axis)] if call.is_active(x) else []
    if driving:
        one = call.builder.full((ONE,), 1, _DOUBLE)
        terms.append(_recursive(call, one, below, reduce(Array.__add__, driving), axis))
    return [reduce(Array.__add__, terms)]


def _transposed_lfilter(
    call: Call, b: Memlet, a: Memlet, x: Memlet, axis: int = -1, zi: Memlet | None = None
) -> Transposed | None:
    """The same filter, backwards in time."""
    if zi or call.is_active(b) or call.is_active(a):
        return None
    above, below = call.builder.array(b), call.builder.array(a)
    return x, _recursive(call, above, below, call.cotangent.flipped(axis), axis).flipped(axis)


TANGENTS: TangentRules = {
    "scipy.ndimage.correlate": partial(_weighted, True),
    "scipy.ndimage.correlate1d": partial(_weighted, True),
    "scipy.ndimage.convolve": partial(_weighted, False),
    "scipy.ndimage.convolve1d": partial(_weighted, False),
    "scipy.ndimage.uniform_filter": _uniform,
    "scipy.ndimage.uniform_filter1d": _uniform,
    "scipy.ndimage.gaussian_filter": _gaussian,
    "scipy.ndimage.gaussian_filter1d": _gaussian,
    "scipy.ndimage.sobel": partial(_edges, 2),
    "scipy.ndimage.prewitt": partial(_edges, 1),
    "scipy.ndimage.laplace": _laplace,
    "scipy.signal.convolve2d": _convolve2d,
    "scipy.signal.lfilter": _lfilter,
}
TRANSPOSES: TransposeRules = {"scipy.signal.lfilter": _transposed_lfilter}
