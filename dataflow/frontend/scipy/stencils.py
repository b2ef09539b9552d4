"""Linear filters of real floats, written in the compiled subset."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dataflow.frontend.core.emitter import Emitter
from dataflow.ir.expr import at_most
from dataflow.ir.memory import Shape

_EPSILON = float(np.finfo(np.float64).eps)


def fits(emitter: Emitter, window: Shape, shape: Shape) -> bool:
    """Whether a window is not empty and lies within a shape, by a proof or a guard."""
    return all(
        emitter.specialise(at_most(1, k)) and emitter.specialise(at_most(k, n))
        for k, n in zip(window, shape, strict=True)
    )


def padded(a: Any, widths: Any, mode: Any, fill: Any) -> Any:
    if mode == "constant":
        return np.pad(a, widths, constant_values=fill)
    return np.pad(a, widths, mode)


def weighted_sums(a: Any, weights: Any, skips_zeros: bool) -> Any:
    """Correlate an array with weights of the same rank, at each place where they fit inside it.

    With `skips_zeros`, a negligible weight hides even a NaN, as in `ndimage.correlate`.
    """
    windows, axes = sliding_window_view(a, weights.shape), tuple(range(a.ndim, 2 * a.ndim))
    taps = _flushed(weights) if skips_zeros else weights
    sums = np.sum(windows * taps, axes)
    if skips_zeros and np.any(np.isnan(sums)):  # a finite value stays, as the weight's derivative
        sums[...] = np.sum(np.where((taps != 0) | np.isfinite(windows), windows, 0) * taps, axes)
    return sums


def _flushed(weights: Any) -> Any:
    """Make negligible weights zero, with a derivative of 1 like the others.

    Each is a whole multiple of 2**-1074, which `rint` keeps without its derivative.
    """
    constant = np.rint(weights * 2.0**537 * 2.0**537) * 2.0**-537 * 2.0**-537
    zeros = np.where(np.isnan(weights), 0, weights - constant)
    return np.where(np.abs(weights) > _EPSILON, weights, zeros)


def correlate(a: Any, weights: Any, is_flipped: bool, mode: str, fill: Any) -> Any:
    """`ndimage.correlate` or `convolve`, which compute in float64."""
    before = [(k - 1) // 2 if is_flipped else k // 2 for k in weights.shape]
    widths = [(before[k], weights.shape[k] - 1 - before[k]) for k in range(a.ndim)]
    taps = (np.flip(weights) if is_flipped else weights).astype(np.float64)
    extended = padded(a.astype(np.float64, order="C"), widths, mode, fill)
    return weighted_sums(extended, taps, True).astype(a.dtype, order="C")


def along(a: Any, weights: Any, axis: int, mode: str, fill: Any) -> Any:
    """Correlate one axis with an odd number of weights, in float64, and round to `a`'s dtype."""
    radius = len(weights) // 2
    widths = [(radius, radius) if k == axis else (0, 0) for k in range(a.ndim)]
    extended = padded(a.astype(np.float64, order="C"), widths, mode, fill)
    terms = sliding_window_view(extended, 2 * radius + 1, axis) * weights
    return np.sum(terms, -1).astype(a.dtype, order="C")


def edges(a: Any, axis: int, centre: float, mode: str, fill: Any) -> Any:
    """Differentiate along one axis and smooth along the others, as Sobel's and Prewitt's do."""
    a = along(a, np.array([-1.0, 0.0, 1.0]), axis, mode, fill)
    for other in list(range(a.ndim)):
        if other != axis:
            a = along(a, np.array([1.0, centre, 1.0]), other, mode, fill)
    return a


def laplace(a: Any, mode: str, fill: Any) -> Any:
    weights = np.array([1.0, -2.0, 1.0])
    total = along(a, weights, 0, mode, fill)
    for axis in list(range(1, a.ndim)):
        total = total + along(a, weights, axis, mode, fill)
    return total


def gaussian(a: Any, sigmas: Any, truncate: float, mode: str, fill: Any) -> Any:
    """Blur along each axis whose standard deviation is not negligible."""
    result = a.copy()
    for axis in list(range(a.ndim)):
        sigma = sigmas[axis]
        if sigma > 1e-15:
            radius = int(truncate * sigma + 0.5)
            bell = np.exp(np.arange(-radius, radius + 1) ** 2 * (-0.5 / (sigma * sigma)))
            result = along(result, bell / bell.sum(), axis, mode, fill)
    return result


def convolve2d(a: Any, kernel: Any, size: str, mode: str, fill: Any) -> Any:
    """`signal.convolve2d`, for a kernel that is no larger than the array."""
    a = a.astype(np.result_type(a, kernel), order="C")
    if size == "full":
        a = padded(a, [(k - 1, k - 1) for k in kernel.shape], mode, fill)
    elif size == "same":
        a = padded(a, [(k // 2, (k - 1) // 2) for k in kernel.shape], mode, fill)
    return np.ascontiguousarray(weighted_sums(a, np.flip(kernel).astype(a.dtype), False))
