"""Powers and roots."""

from __future__ import annotations

import math

from dataflow.elementary.arithmetic import (
    Value,
    branch,
    copysign,
    fma,
    polynomial,
    rint,
    select,
    sqrt,
    to_bits,
)
from dataflow.elementary.double_words import (
    Pair,
    fast_two_sum,
    product,
    rough_root,
    rounded,
    two_product,
)
from dataflow.elementary.exponentials import precise_exp, saturated
from dataflow.elementary.formats import (
    format_of,
    is_odd,
    power_of_two,
    split_exponent,
    with_sign_flipped,
)
from dataflow.elementary.logarithms import precise_log

LARGEST_SMALL_EXPONENT = 16


def is_small_exponent(y: Value) -> Value:
    """Whether x**y is computed by products and a square root."""
    is_small = abs(y) <= LARGEST_SMALL_EXPONENT
    twice = 2 * select(is_small, y, 0)
    return is_small & (rint(twice) == twice)


def power(x: Value, y: Value) -> Value:
    """The method depends on the value of y alone, and not on whether that is a constant."""
    arms = (lambda: (_by_products(x, y),)), (lambda: (_by_logarithm(x, y),))
    return branch(is_small_exponent(y), *arms, is_coherent=True)[0]


def _by_logarithm(x: Value, y: Value) -> Value:
    size = abs(x)
    logarithm = precise_log(size)
    high, low = two_product(y, logarithm[0])
    low = fma(y, logarithm[1], low)
    exponent, m = precise_exp(high, low)
    result = saturated(high, math.log(2), exponent, rounded(m))
    result = select((x == 1) | ((x == -1) & (y == y)), 1, result)
    is_whole, half = rint(y) == y, 0.5 * y
    result = select(is_whole & (rint(half) != half), with_sign_flipped(result, to_bits(x)), result)
    return select(is_whole, result, select((x < 0) & (x > -math.inf), math.nan, result))


def _either(test: Value, yes: Pair, no: Pair) -> Pair:
    return select(test, yes[0], no[0]), select(test, yes[1], no[1])


def _whole_power(x: Value, n: Value) -> Pair:
    """x**n by squaring and multiplying in double words, for a small positive n."""
    result = x, format_of(x).number(0)
    for place in reversed(range(LARGEST_SMALL_EXPONENT.bit_length() - 1)):
        has_begun = n >= 2 ** (place + 1)
        high, low = two_product(result[0], result[0])
        low = select(n >= 2 ** (place + 2), fma(result[0] + result[0], result[1], low), low)
        result = _either(has_begun, (high, low), result)
        high, low = two_product(result[0], x)
        has_bit = is_odd(to_bits(n + format_of(x).rounder) >> place)
        result = _either(has_begun & has_bit, (high, fma(result[1], x, low)), result)
    return result


def _by_products(given: Value, y: Value) -> Value:
    """For whole and half exponents. With a constant y, only the steps that it takes are left."""
    form, size = format_of(given), abs(y)
    whole = rint(size - 0.25)
    has_root = whole != size
    # Under a root, -0.0 and -inf are as good as positive.
    x = select(has_root, select(given == -math.inf, math.inf, given + 0), given)
    # Moving x towards 1 keeps the low words from underflowing, and its reciprocal finite.
    shift = select(size < 2, form.number(form.width), 4)
    is_small = abs(x) < 1
    scaled = x * select(is_small, power_of_two(shift), power_of_two(-shift))
    unscale = select(is_small, power_of_two(-shift * y), power_of_two(shift * y))

    base = select(y < 0, 1 / scaled, scaled)
    result, radical = _whole_power(base, whole), rough_root(base)
    high, low = _either(has_root, _either(whole == 0, radical, product(result, radical)), result)
    low = select(y < 0, fma(high, size * fma(-base, scaled, 1), low), low)
    value = select(abs(low) < abs(high), high + low, high) * unscale

    # NumPy rounds the first five correctly. The last two are common enough for shorter formulas.
    shortcuts = {-1: 1 / x, 0: 1, 0.5: radical[0] * unscale, 1: x, 2: x * x}
    shortcuts |= {1.5: _three_halves(given), 3: _cube(x)}
    for exponent, shortcut in shortcuts.items():
        value = select(y == exponent, shortcut, value)
    return value


def _three_halves(x: Value) -> Value:
    radical = sqrt(x)
    result = fma(x, radical, fma(-radical, radical, x) * (0.5 * radical))
    overflows = (x > 2.0 ** (2 * format_of(x).bias // 3 + 2)) | (x == -math.inf)
    return select(overflows, math.inf, result)


def _cube(x: Value) -> Value:
    square, low = two_product(x, x)
    overflows = abs(x) > 2.0 ** (format_of(x).bias // 3 + 1)
    return fma(square, x, select(overflows, 0, low * x))


def cbrt(x: Value) -> Value:
    """A polynomial for the root's reciprocal, then Newton's steps, the last in double words."""
    form, size = format_of(x), abs(x)
    m, k = split_exponent(size)
    third = rint(k * (1 / 3))
    rest = fma(third, -3, k)
    a = m * power_of_two(rest)
    inverse = polynomial(m - 1, form["1/cbrt"])
    up, down = form["cbrt(2), cbrt(1/2)"]
    inverse *= select(rest < 0, up, select(rest > 0, down, 1))
    if form.width == 64:
        inverse = fma(inverse * (1 / 3), fma(-a * inverse, inverse * inverse, 1), inverse)
    slope = inverse * inverse
    y = a * slope
    square, square_low = two_product(y, y)
    y = fma(fma(-square_low, y, fma(-square, y, a)), slope * (1 / 3), y)
    return select((size > 0) & (size < math.inf), copysign(y * power_of_two(third), x), x)


def hypot(x: Value, y: Value) -> Value:
    form, x, y = format_of(x), abs(x), abs(y)
    large, small = select(x < y, y, x), select(x < y, x, y)
    # Scaling keeps the squares and their low words in range.
    limit, factor = 2.0 ** (form.bias * 5 // 16), form.number(2.0 ** (form.bias * 3 // 4))
    is_huge, is_tiny = large > limit, large < 1 / limit
    scale = select(is_huge, 1 / factor, select(is_tiny, factor, 1))
    first, second = (two_product(side, side) for side in (large * scale, small * scale))
    high, low = fast_two_sum(first[0], second[0])
    result = rounded(rough_root(high, low + (first[1] + second[1])))
    result *= select(is_huge, factor, select(is_tiny, 1 / factor, 1))
    return select((x == math.inf) | (y == math.inf), math.inf, result)
