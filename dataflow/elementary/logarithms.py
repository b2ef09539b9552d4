"""Logarithms and inverse hyperbolic functions.

With x = 2**k * (1 + f) and t = f / (1 + f / 2), log(x) = k log(2) + t + t**3 / 12 + t**5 / 80 + ...
"""

from __future__ import annotations

import math

from dataflow.elementary.arithmetic import Value, copysign, fma, polynomial, select
from dataflow.elementary.double_words import (
    Pair,
    fast_two_sum,
    multiply_add,
    product,
    quotient,
    root,
    rounded,
    two_product,
    two_sum,
)
from dataflow.elementary.formats import format_of, power_of_two, split_exponent


def _series_argument(f: Value, f_low: Value = None) -> Pair:
    half = 0.5 * f
    inverse = 1 / (1 + half)
    t = f * inverse
    rest = fma(-t, half, f - t)
    return t, (rest if f_low is None else fma(f_low, inverse, rest)) * inverse


def _log_near_one(f: Value, f_low: Value = None) -> Pair:
    """log(1 + f + f_low). The low word may be a hundredth of it."""
    t, t_low = _series_argument(f, f_low)
    z = t * t
    return t, fma(t * z, polynomial(z, format_of(f)["log"]), t_low)


def _plus_multiple(x: Pair, k: Value, unit: str) -> Pair:
    """x + k * unit. The high word of the unit is short, so that its product is exact."""
    unit_high, unit_low = format_of(k)[unit]
    high = fma(k, unit_high, x[0])
    low = fma(k, unit_high, -high) + x[0]
    return high, low + fma(k, unit_low, x[1])


def _with_special_values(x: Value, result: Value) -> Value:
    """The logarithm of any x, given that of a positive finite one."""
    outside = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, outside)


def log(x: Value) -> Value:
    form = format_of(x)
    m, k = split_exponent(x)
    f = m - 1
    if form.width == 64:
        result = rounded(_plus_multiple(_log_near_one(f), k, "short log(2)"))
    else:  # a polynomial in f is short enough to beat the division
        high, low = form["short log(2)"]
        tail = f * fma(f, polynomial(f, form["log1p"]), -0.5)
        result = fma(k, high, f + fma(f, tail, k * low))
    return _with_special_values(x, result)


def log2(x: Value) -> Value:
    m, k = split_exponent(x)
    fraction = product(_log_near_one(m - 1), format_of(x)["log2(e)"])
    high, low = fast_two_sum(k, fraction[0])
    return _with_special_values(x, high + (low + fraction[1]))


def log10(x: Value) -> Value:
    m, k = split_exponent(x)
    fraction = product(_log_near_one(m - 1), format_of(x)["log10(e)"])
    return _with_special_values(x, rounded(_plus_multiple(fraction, k, "short log10(2)")))


def precise_log(x: Value) -> Pair:
    """log(x) to 13 bits more than a float has, which a power needs to be within an ulp."""
    form = format_of(x)
    m, k = split_exponent(x)
    t, t_low = _series_argument(m - 1)
    z, z_low = two_product(t, t)
    cube, cube_low = two_product(t, z)
    twelfth, twelfth_low = form["1/12"]
    series = polynomial(z, form["precise log"])
    factor, factor_low = multiply_add(z, series, twelfth)
    factor_low += fma(z_low, series, twelfth_low)
    tail, tail_low = product((cube, fma(t, z_low, cube_low)), (factor, factor_low))
    high, low = fast_two_sum(t, tail)
    slope = polynomial(z, (1, 1 / 4, 1 / 16, 1 / 64))
    high, low = fast_two_sum(
        *_plus_multiple((high, fma(t_low, slope, low + tail_low)), k, "short log(2)")
    )
    return _with_special_values(x, high), low


def _log_of_pair(x: Pair, doublings: Value = None) -> Value:
    """log(x * 2**doublings), for a positive finite x."""
    m, k = split_exponent(x[0])
    most = format_of(k).bias - 1
    f = fast_two_sum(m - 1, x[1] * power_of_two(-select(k > most, most, k)))
    k = k if doublings is None else k + doublings
    return rounded(_plus_multiple(_log_near_one(*f), k, "short log(2)"))


def log1p(x: Value) -> Value:
    is_large = x > 1
    total = fast_two_sum(select(is_large, x, 1), select(is_large, 1, x))
    return select(x == 0, x, _with_special_values(total[0], _log_of_pair(total)))


def _log_of_sum_with_root(x: Value, addend: int) -> Value:
    """log(x + sqrt(x**2 + addend)), which for a large x is log(2x)."""
    form = format_of(x)
    square, square_low = two_product(x, x)
    high, low = two_sum(square, addend)
    radical = root(fast_two_sum(high, low + square_low))
    high, low = two_sum(x, radical[0])
    is_large = x > 4 / form.negligible
    total = select(is_large, x, high), select(is_large, 0, low + radical[1])
    return select(x < math.inf, _log_of_pair(total, select(is_large, form.number(1), 0)), x)


def arcsinh(x: Value) -> Value:
    size = abs(x)
    return select(size < format_of(x).negligible, x, copysign(_log_of_sum_with_root(size, 1), x))


def arccosh(x: Value) -> Value:
    return select(x < 1, math.nan, select(x == 1, 0, _log_of_sum_with_root(x, -1)))


def arctanh(x: Value) -> Value:
    form, size = format_of(x), abs(x)
    result = 0.5 * _log_of_pair(quotient(fast_two_sum(1, size), fast_two_sum(1, -size)))
    result = select(size < 1, result, select(size == 1, form.number(math.inf), math.nan))
    return select(size < form.negligible, x, copysign(result, x))
