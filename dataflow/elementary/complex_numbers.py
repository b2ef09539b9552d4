"""The IR's operators on complex numbers that round more than once."""

from __future__ import annotations

import math
from collections.abc import Callable

from dataflow.elementary import exponentials, logarithms, trigonometry
from dataflow.elementary.arithmetic import Value, branch, copysign, rint, select, sqrt, to_bits
from dataflow.elementary.formats import format_of, is_odd
from dataflow.elementary.powers import hypot

Complex = tuple[Value, ...]  # the real and the imaginary part
_MOST_FACTORS = 100  # NumPy computes smaller whole powers by products


def _either(test: Value, yes: Complex, no: Complex) -> Complex:
    return select(test, yes[0], no[0]), select(test, yes[1], no[1])


def _is_zero(z: Complex) -> Value:
    return (z[0] == 0) & (z[1] == 0)


def _is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


def multiply(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which does not overflow on the way."""

    def by_real_part() -> Complex:
        ratio = b[1] / b[0]
        scale = 1 / (b[0] + b[1] * ratio)
        return (a[0] + a[1] * ratio) * scale, (a[1] - a[0] * ratio) * scale

    def by_imaginary_part() -> Complex:
        ratio = b[0] / b[1]
        scale = 1 / (b[1] + b[0] * ratio)
        return (a[0] * ratio + a[1]) * scale, (a[1] * ratio - a[0]) * scale

    return branch(
        _is_zero(b),
        lambda: (a[0] / abs(b[0]), a[1] / abs(b[0])),
        lambda: branch(abs(b[0]) >= abs(b[1]), by_real_part, by_imaginary_part),
    )


def absolute(z: Complex) -> Value:
    return hypot(*z)


def root(z: Complex) -> Complex:
    x, y = z
    scale = select(abs(x) + abs(y) <= 1, 65536, format_of(x).number(0.5))
    scaled = x * scale * scale, y * scale * scale
    large = sqrt((abs(scaled[0]) + hypot(*scaled)) / 2) / scale
    small = select(_is_zero(z), 0, abs(y) / (2 * large))
    real, imaginary = _either(x >= 0, (large, small), (small, large))
    return _either(_is_infinite(y), (math.inf, y), (real, copysign(imaginary, y)))


def exp(z: Complex) -> Complex:
    """`split_complex` writes the same formula."""
    x, y = z
    cosine, sine = trigonometry.cos(y), trigonometry.sin(y)
    # Where exp(x) overflows, its product with a sine need not: take it in two halves.
    size = exponentials.exp(select(x > 64, x * 0.5, x))
    rest = select(x > 64, size, 1)
    is_lost = _is_infinite(x) & (cosine != cosine)
    imaginary = select(y == 0, y, size * sine * rest)
    imaginary = select(is_lost & (size < math.inf), copysign(size, y), imaginary)
    return select(is_lost, size, size * cosine * rest), imaginary


def log(z: Complex) -> Complex:
    x, y, size = abs(z[0]), abs(z[1]), hypot(*z)

    def near_one() -> tuple[Value]:
        large, small = _either(x < y, (y, x), (x, y))
        return (logarithms.log1p((large - 1) * (large + 1) + small * small) / 2,)

    def elsewhere() -> tuple[Value]:
        # The size may overflow, or be subnormal and so imprecise.
        form = format_of(x)
        is_tiny, factor = size < form.smallest_normal, 2.0**form.width
        scale = select(is_tiny, factor, select(size == math.inf, form.number(0.5), 1))
        excess = select(is_tiny, form.width, select(size == math.inf, form.number(-1), 0))
        return (logarithms.log(hypot(x * scale, y * scale)) - excess * math.log(2),)

    (real,) = branch((size > 0.5) & (size < 2), near_one, elsewhere)
    return real, trigonometry.arctan2(z[1], z[0])


def _direction(z: Complex) -> Complex:
    """An infinite number with parts of size 1 and 0, or a finite one with 0 for NaN."""
    one, is_infinite = format_of(z[0]).number(1), _is_infinite(z[0]) | _is_infinite(z[1])
    return tuple(
        select(is_infinite, copysign(select(_is_infinite(x), one, 0), x), select(x == x, x, 0))
        for x in z
    )


def _multiply_as_in_c(a: Complex, b: Complex) -> Complex:
    """There, a product with an infinite factor is not NaN in both parts."""
    x, y = multiply(a, b)
    has_infinity = _is_infinite(a[0]) | _is_infinite(a[1]) | _is_infinite(b[0]) | _is_infinite(b[1])
    return branch(
        (x != x) & (y != y) & has_infinity,
        lambda: tuple(math.inf * part for part in multiply(_direction(a), _direction(b))),
        lambda: (x, y),
    )


def _whole_power(z: Complex, n: Value) -> Complex:
    """By NumPy's products, in NumPy's order."""
    form, size = format_of(n), abs(n)
    one, bits = (form.number(1), form.number(0)), to_bits(size + form.rounder)

    def from_bit(place: int, result: Complex, square: Complex) -> Complex:
        # For the first three powers NumPy does not multiply by the one, which shows at infinity.
        is_first = n == 2 if place else (n > 0) & (n < 4)
        product = _either(is_first, square, multiply(result, square))
        result = _either(is_odd(bits >> place), product, result)
        if 2 ** (place + 1) >= _MOST_FACTORS:
            return result
        return branch(
            size >= 2 ** (place + 1),
            lambda: from_bit(place + 1, result, multiply(square, square)),
            lambda: result,
        )

    result = from_bit(0, one, z)
    return branch(n < 0, lambda: divide(one, result), lambda: result)


def power(z: Complex, w: Complex) -> Complex:
    number = format_of(z[0]).number
    result = branch(
        (w[1] == 0) & (abs(w[0]) < _MOST_FACTORS) & (rint(w[0]) == w[0]),
        lambda: _whole_power(z, w[0]),
        lambda: exp(_multiply_as_in_c(w, log(z))),
    )
    of_zero = select(w[0] > 0, number(0), math.nan)
    return _either(_is_zero(w), (1, 0), _either(_is_zero(z), (of_zero, of_zero), result))


# By the names of the IR's operators.
ROUTINES: dict[str, Callable[..., Value]] = {
    "multiply": multiply,
    "divide": divide,
    "absolute": absolute,
    "sqrt": root,
    "exp": exp,
    "log": log,
    "power": power,
}
