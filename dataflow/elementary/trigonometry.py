"""Trigonometric functions and their inverses.

A caller that knows that no angle is past `HUGE` may say so, and gets the same result for less.
"""

from __future__ import annotations

import math

from dataflow.elementary.arithmetic import Value, copysign, fma, polynomial, select, to_bits
from dataflow.elementary.double_words import (
    Pair,
    fast_two_sum,
    multiply_add,
    quotient,
    rough_root,
    rounded,
)
from dataflow.elementary.formats import format_of, is_odd, with_sign_flipped
from dataflow.elementary.reduction import reduced


def _sine_and_cosine(x: Value, may_be_rare: bool) -> tuple[Value, Pair, Pair]:
    """k, sin(r) and cos(r), with |x| = k * pi/2 + r. The low words may be a tenth of the sums."""
    form = format_of(x)
    k, r, r_low = reduced(abs(x), may_be_rare)
    z = r * r
    cosine, cosine_low = multiply_add(-0.5 * r, r, 1)
    sine_low = fma(r * z, polynomial(z, form["sin"]), r_low * cosine)
    cosine_low = fma(z, z * polynomial(z, form["cos"]), fma(-r, r_low, cosine_low))
    return k, (r, sine_low), (cosine, cosine_low)


def sin(x: Value, may_be_rare: bool = True) -> Value:
    k, sine, cosine = _sine_and_cosine(x, may_be_rare)
    result = select(is_odd(k), rounded(cosine), rounded(sine))
    return with_sign_flipped(result, (k << (format_of(x).width - 2)) ^ to_bits(x))


def cos(x: Value, may_be_rare: bool = True) -> Value:
    k, sine, cosine = _sine_and_cosine(x, may_be_rare)
    result = select(is_odd(k), rounded(sine), rounded(cosine))
    return with_sign_flipped(result, (k + 1) << (format_of(x).width - 2))


def tan(x: Value, may_be_rare: bool = True) -> Value:
    k, sine, cosine = _sine_and_cosine(x, may_be_rare)
    sine, cosine, swaps = fast_two_sum(*sine), fast_two_sum(*cosine), is_odd(k)
    top = select(swaps, cosine[0], sine[0]), select(swaps, cosine[1], sine[1])
    bottom = select(swaps, sine[0], cosine[0]), select(swaps, sine[1], cosine[1])
    sign = (k << (format_of(x).width - 1)) ^ to_bits(x)
    return with_sign_flipped(rounded(quotient(top, bottom)), sign)


def _plus_eighths(eighths: Value, factor: Value, angle: Pair) -> Value:
    """eighths * pi/4 + factor * angle, for a factor that is a power of two or its negative."""
    unit, unit_low = format_of(eighths)["short pi/4"]
    high, low = fast_two_sum(eighths * unit, factor * angle[0])
    return high + fma(factor, angle[1], fma(eighths, unit_low, low))


def _small_arcsine(size: Value) -> Pair:
    """arcsin(size) up to 1/2, and beyond that arccos(size) / 2 = arcsin(sqrt((1 - size) / 2))."""
    is_large = size > 0.5
    z = select(is_large, fma(size, -0.5, 0.5), size * size)
    radical = rough_root(z)
    s, s_low = select(is_large, radical[0], size), select(is_large, radical[1], 0)
    return s, fma(s * z, polynomial(z, format_of(size)["arcsin"]), fma(0.5 * z, s_low, s_low))


def arcsin(x: Value) -> Value:
    size, two = abs(x), format_of(x).number(2)
    eighths, factor = select(size > 0.5, two, 0), select(size > 0.5, -two, 1)
    return copysign(_plus_eighths(eighths, factor, _small_arcsine(size)), x)


def arccos(x: Value) -> Value:
    size, two = abs(x), format_of(x).number(2)
    eighths = select(size > 0.5, two - copysign(two, x), two)
    factor = copysign(two, x) * select(size > 0.5, two / 2, -0.5)
    return _plus_eighths(eighths, factor, _small_arcsine(size))


def arctan2(y: Value, x: Value) -> Value:
    """From the arctangent of a ratio t with |t| <= 1/2, taken about an axis or a diagonal."""
    form = format_of(x)
    one, is_steep = form.number(1), abs(y) > abs(x)
    large, small = select(is_steep, abs(y), abs(x)), select(is_steep, abs(x), abs(y))
    # Scaling keeps the reciprocal and the remainder of the division in range.
    limit = 2.0 ** (form.bias // 2 - 3)
    scale = select(large < limit, form.number(limit), 1 / 16)
    is_infinite = large == math.inf
    small = select(is_infinite, select(small == math.inf, 1, small * 0), small * scale)
    large = select(is_infinite | (large == 0), 1, large * scale)

    is_diagonal = small + small > large
    top = select(is_diagonal, small - large, small)
    bottom, bottom_low = fast_two_sum(large, select(is_diagonal, small, 0))
    inverse = 1 / bottom
    t = top * inverse
    t_low = fma(-t, bottom_low, fma(-t, bottom, top)) * inverse
    z = t * t
    angle = t, fma(t * z, polynomial(z, form["arctan"]), fma(-z, t_low, t_low))

    # The angle from the y axis is taken away from pi/2 on the right, and added to it on the left.
    side = copysign(one, x)
    factor = select(is_steep, -side, side)
    axis = select(is_steep, 2, fma(side, -2, 2))
    return copysign(_plus_eighths(select(is_diagonal, axis + factor, axis), factor, angle), y)


def arctan(x: Value) -> Value:
    return arctan2(x, format_of(x).number(1))
