"""Exponentials and hyperbolic functions, from exp(x) = 2**k * exp(r) with |r| <= log(2) / 2."""

from __future__ import annotations

import math

from dataflow.elementary.arithmetic import (
    Value,
    copysign,
    fma,
    from_bits,
    polynomial,
    select,
    to_bits,
)
from dataflow.elementary.double_words import (
    Pair,
    fast_two_sum,
    multiply_add,
    quotient,
    rounded,
    two_sum,
)
from dataflow.elementary.formats import format_of, power_of_two

_LN2 = math.log(2)


class Exponent:
    """The integer k that is nearest to x * factor."""

    def __init__(self, x: Value, factor: Value) -> None:
        self.form = format_of(x)
        offset = self.form.rounder + 2 * self.form.bias
        self.biased = fma(x, factor, offset)
        self.k = self.biased - offset

    def factors(self) -> tuple[Value, Value]:
        """Two powers of two whose product is 2**k, which may itself be no float."""
        bits, shift = to_bits(self.biased), self.form.fraction_bits
        half = bits >> 1
        return from_bits(half << shift), from_bits((bits - half) << shift)

    def scale(self, x: Value) -> Value:
        """x * 2**k, which may be subnormal or overflow."""
        first, second = self.factors()
        return x * first * second

    def inverse_power(self) -> Value:
        """2**-k, or a number that is just as negligible beside 1."""
        most = 2 * self.form.fraction_bits
        return power_of_two(-select(self.k > most, most, self.k))


def saturated(x: Value, unit: float, exponent: Exponent, m: Value) -> Value:
    """m * 2**k, which is about 2**(x / unit), with 0 and infinity beyond the range of floats.

    Lanes that would underflow to zero are scaled by 0, as processors are slow to underflow.
    """
    form = format_of(x)
    vanishes = x < -(form.bias + form.fraction_bits + 1) * unit
    first, second = exponent.factors()
    result = select(vanishes, 0, m * select(vanishes, 0, first) * second)
    return select(x > (form.bias + 3) * unit, math.inf, result)


def exp(x: Value) -> Value:
    form = format_of(x)
    exponent = Exponent(x, form["log2(e)"][0])
    high, low = form["log(2)"]
    r = fma(exponent.k, -low, fma(exponent.k, -high, x))
    return saturated(x, _LN2, exponent, fma(r, fma(r, polynomial(r, form["exp"]), 1), 1))


def exp2(x: Value) -> Value:
    exponent = Exponent(x, 1)
    r = x - exponent.k
    return saturated(x, 1, exponent, fma(r, polynomial(r, format_of(x)["exp2"]), 1))


def _reduced(x: Value, x_low: Value = None) -> tuple[Exponent, Pair]:
    """k and u, with exp(x + x_low) = 2**k * (1 + u)."""
    form = format_of(x)
    exponent = Exponent(x, form["log2(e)"][0])
    ln2_high, ln2_low = form["log(2)"]
    r = fma(exponent.k, -ln2_high, x)
    r_low = exponent.k * -ln2_low if x_low is None else fma(exponent.k, -ln2_low, x_low)
    high, low = multiply_add(0.5 * r, r, r)
    low = fma(r * r * r, polynomial(r, form["expm1"]), low)
    return exponent, (high, fma(r_low, high + low, r_low + low))


def precise_exp(x: Value, x_low: Value = None) -> tuple[Exponent, Pair]:
    """k and m, with exp(x + x_low) = 2**k * m. The low word of m may be a hundredth of it."""
    exponent, u = _reduced(x, x_low)
    high, low = fast_two_sum(1, u[0])
    return exponent, (high, low + u[1])


def expm1(x: Value) -> Value:
    form = format_of(x)
    exponent, u = _reduced(x)
    first, first_low = two_sum(1, -exponent.inverse_power())
    high, low = fast_two_sum(first, u[0])
    result = exponent.scale(high + (low + first_low + u[1]))
    result = select(x < -(form.fraction_bits + 3) * _LN2, -1, result)
    return copysign(select(x > (form.bias + 3) * _LN2, math.inf, result), x)


def _half_sum_of_exponentials(size: Value, sign: int) -> Value:
    """(exp(size) + sign * exp(-size)) / 2."""
    exponent, m = precise_exp(size)
    m = fast_two_sum(*m)
    inverse = 1 / m[0]
    inverse_low = fma(-inverse, m[1], fma(-inverse, m[0], 1)) * inverse
    weight = exponent.inverse_power()
    weight = sign * weight * weight
    high, low = fast_two_sum(m[0], weight * inverse)
    result = exponent.scale(0.5 * (high + fma(weight, inverse_low, low + m[1])))
    return select(size > (format_of(size).bias + 3) * _LN2, math.inf, result)


def sinh(x: Value) -> Value:
    size = abs(x)
    result = copysign(_half_sum_of_exponentials(size, -1), x)
    return select(size < format_of(x).negligible, x, result)


def cosh(x: Value) -> Value:
    return _half_sum_of_exponentials(abs(x), 1)


def tanh(x: Value) -> Value:
    """With exp(2x) = 2**k * (1 + u), it is (1 - 2**-k + u) / (1 + 2**-k + u)."""
    size = abs(x)
    exponent, u = _reduced(size + size)
    weight = power_of_two(-exponent.k)
    high, low = fast_two_sum(1 - weight, u[0])
    top = fast_two_sum(high, low + u[1])
    high, low = two_sum(top[0], weight + weight)
    result = rounded(quotient(top, (high, low + top[1])))
    is_one = size > (format_of(x).fraction_bits + 4) * _LN2 / 2
    return copysign(select(is_one, 1, result), x)
