"""The complex ufuncs that the back ends lack, as formulas over real ones and the complex `sqrt`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.numpy.primitives.formulas import (
    formula,
    operation,
    plus_zero,
    select,
    unsigned,
)

on_complex = partial(formula, kinds="c")
join = partial(operation, "complex")
Function = Callable[[Any], Any]

on_complex("conjugate")(lambda z: join(z.real, -z.imag))
on_complex("rint")(lambda z: join(np.rint(z.real), np.rint(z.imag)))
on_complex("isnan")(lambda z: np.isnan(z.real) | np.isnan(z.imag))
on_complex("isinf")(lambda z: np.isinf(z.real) | np.isinf(z.imag))
on_complex("isfinite")(lambda z: np.isfinite(z.real) & np.isfinite(z.imag))


@on_complex("reciprocal")
def reciprocal(z: Any) -> Any:
    is_flat = abs(z.imag) <= abs(z.real)
    large, small = select(is_flat, z.real, z.imag), select(is_flat, z.imag, z.real)
    ratio = small / large
    size = large + small * ratio
    return join(select(is_flat, 1, ratio) / size, -select(is_flat, ratio, 1) / size)


def _precedes(on_ties: np.ufunc, z: Any, w: Any) -> Any:
    """Compare lexicographically. `on_ties` compares the imaginary parts."""
    by_real = (z.real < w.real) & ~np.isnan(z.imag) & ~np.isnan(w.imag)
    return by_real | ((z.real == w.real) & on_ties(z.imag, w.imag))


on_complex("less")(partial(_precedes, np.less))
on_complex("less_equal")(partial(_precedes, np.less_equal))
on_complex("greater")(lambda z, w: w < z)
on_complex("greater_equal")(lambda z, w: w <= z)
on_complex("fmin")(lambda z, w: select(np.isnan(w) | (z <= w), z, w))
on_complex("fmax")(lambda z, w: select(np.isnan(w) | (z >= w), z, w))


def _by_parts(z: Any, function: Function) -> Any:
    return join(function(z.real), function(z.imag))


on_complex("exp2")(lambda z: np.exp(_by_parts(z, lambda part: part * np.log(2))))
on_complex("log2")(lambda z: _by_parts(np.log(z), lambda part: part * np.log2(np.e)))
on_complex("log10")(lambda z: _by_parts(np.log(z), lambda part: part * np.log10(np.e)))
on_complex("log1p")(lambda z: np.log(join(z.real + 1, z.imag)))


@on_complex("expm1")
def expm1(z: Any) -> Any:
    x, y = z.real, z.imag
    return join(np.expm1(x) * np.cos(y) - 2 * np.square(np.sin(y / 2)), np.exp(x) * np.sin(y))


@on_complex("sign")
def sign(z: Any) -> Any:
    size = abs(z)
    along_axis = _by_parts(z, lambda part: select(np.isinf(part), np.sign(part), 0))
    is_on_axis = np.isinf(z.real) != np.isinf(z.imag)
    return select(is_on_axis | (size == 0), along_axis, _by_parts(z, lambda part: part / size))


def _hyperbolic_parts(x: Any) -> tuple[Any, Any, Any]:
    """Return sinh(x) and cosh(x) divided by a factor, and that factor.

    The caller applies the factor last, which avoids a premature overflow.
    """
    is_large, root = abs(x) > 64, np.exp(abs(x) / 2)
    odd = select(is_large, np.copysign(root / 2, x), np.sinh(x))
    return odd, select(is_large, root / 2, np.cosh(x)), select(is_large, root, 1)


def _unless_nan(general: Any, is_special: Any, special: Any) -> Any:
    """Take a special case only where the general formula fails, since that has the derivative."""
    return select(is_special & np.isnan(general), special, general)


@on_complex("sinh")
def sinh(z: Any) -> Any:
    x, y = z.real, z.imag
    odd, even, rest = _hyperbolic_parts(x)
    has_no_phase = ~np.isfinite(y)
    real = select(has_no_phase & np.isinf(x), np.inf, odd * np.cos(y) * rest)
    imaginary = _unless_nan(even * np.sin(y) * rest, y == 0, y)
    return join(select(has_no_phase & (x == 0), x, real), imaginary)


@on_complex("cosh")
def cosh(z: Any) -> Any:
    x, y = z.real, z.imag
    odd, even, rest = _hyperbolic_parts(x)
    has_no_phase = ~np.isfinite(y)
    real = select(has_no_phase & np.isinf(x), np.inf, even * np.cos(y) * rest)
    on_axis = select(np.signbit(x) & ~np.isnan(x), -y, y)
    imaginary = _unless_nan(odd * np.sin(y) * rest, y == 0, on_axis)
    return join(real, select(has_no_phase & (x == 0), 0, imaginary))


@on_complex("tanh")
def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    sech, cos = 1 / np.cosh(x), np.cos(y)  # dividing through by cosh(x)**2 avoids overflow
    scale = np.square(np.tanh(x)) + np.square(cos * sech)
    real = _unless_nan(np.tanh(x) / scale, np.isinf(x) | (x == 0), np.tanh(x))
    imaginary = np.sin(y) * cos * (sech * sech / scale)
    return join(real, _unless_nan(imaginary, np.isinf(x) | (y == 0), np.copysign(0, y)))


def _roots(z: Any) -> tuple[Any, Any, Any]:
    """Return z, sqrt(1 - z) and sqrt(1 + z), which put the inverse functions on the right branch.

    An infinite part is replaced by a huge one, and a finite one beside it by zero. That gives the
    same angles.
    """
    huge = np.finfo(z.dtype).max / 8
    is_infinite = np.isinf(z)

    def replaced(part: Any) -> Any:
        return select(np.isinf(part), np.copysign(huge, part), select(is_infinite, 0 * part, part))

    z = _by_parts(z, replaced)
    return z, np.sqrt(join(1 - z.real, -z.imag)), np.sqrt(join(1 + z.real, z.imag))


def _height(z: Any, below: Any, above: Any) -> Any:
    """Return the imaginary part of arcsin(z)."""
    finite = np.arcsinh(below.real * above.imag - below.imag * above.real)
    return select(np.isinf(z), np.copysign(np.inf, z.imag), finite)


@on_complex("arcsin")
def arcsin(z: Any) -> Any:
    finite, below, above = _roots(z)
    angle = np.arctan2(finite.real, below.real * above.real - below.imag * above.imag)
    return join(_unless_nan(angle, z.real == 0, z.real), _height(z, below, above))


@on_complex("arccos")
def arccos(z: Any) -> Any:
    _, below, above = _roots(z)
    tilt = z.real / (below.real * above.real - below.imag * above.imag)  # tan(pi / 2 - angle)
    angle = select(z.real == 0, plus_zero(np.pi / 2, -tilt), 2 * np.arctan2(below.real, above.real))
    return join(angle, -_height(z, below, above))


@on_complex("arccosh")
def arccosh(z: Any) -> Any:
    angle = arccos(z)
    return join(unsigned(angle.imag), np.copysign(angle.real, z.imag))


@on_complex("arctanh")
def arctanh(z: Any) -> Any:
    x, y = unsigned(z.real), z.imag
    distance = np.hypot(1 - x, y)
    near = np.log(np.hypot(1 + x, y) / distance) / 2
    far = _unless_nan(np.log1p(4 * (x / distance) / distance) / 4, np.isinf(z) | (x == 0), 0)
    angle = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y)
    angle = select(np.isinf(z) & ~np.isnan(y), np.copysign(np.pi, y), angle)
    return join(np.copysign(select(distance < 0.5, near, far), z.real), angle / 2)


def _mirrored(function: Function) -> Function:
    """Wrap a function to swap the parts of its argument and result, which turns sinh into sin."""

    def swap(z: Any) -> Any:
        return join(z.imag, z.real)

    return lambda z: swap(function(swap(z)))


on_complex("sin")(_mirrored(sinh))
on_complex("tan")(_mirrored(tanh))
on_complex("arcsinh")(_mirrored(arcsin))
on_complex("arctan")(_mirrored(arctanh))
on_complex("cos")(lambda z: cosh(join(-z.imag, z.real)))
