"""erf and erfc."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.elementary.arithmetic import Value, branch, copysign, fma, polynomial, select
from dataflow.elementary.double_words import (
    Pair,
    fast_two_sum,
    product,
    quotient,
    rounded,
    two_product,
    two_sum,
)
from dataflow.elementary.exponentials import Exponent, precise_exp
from dataflow.elementary.formats import format_of

CENTRE = 3  # of the variable of the polynomial for erfc
ERF_PAIRS, ERFC_PAIRS = 2, 5  # how many of their first coefficients are double words


def _precise_polynomial(x: Pair, coefficients: Sequence[Value], pairs: int) -> Pair:
    total = polynomial(x[0], coefficients[2 * pairs :]), format_of(x[0]).number(0)
    for position in reversed(range(0, 2 * pairs, 2)):
        term = product(total, x)
        high, low = two_sum(coefficients[position], term[0])
        total = high, low + (term[1] + coefficients[position + 1])
    return total


def _scaled_erfc(x: Value) -> tuple[Exponent, Pair]:
    """k and m, with erfc(x) = 2**k * m. For an x from 0 to where that underflows.

    erfc(x) * exp(x**2) * (1 + 2x) is near 1, and a polynomial in (x - CENTRE) / (x + CENTRE).
    """
    t = quotient(two_sum(x, -CENTRE), two_sum(x, CENTRE))
    series = _precise_polynomial(t, format_of(x)["erfc"], ERFC_PAIRS)
    exponent, gaussian = precise_exp(*two_product(-x, x))
    return exponent, product(quotient(series, two_sum(x + x, 1)), fast_two_sum(*gaussian))


def _minus_erfc(minuend: int, size: Value, exponent: Exponent, m: Pair) -> Value:
    high, low = fast_two_sum(minuend, -exponent.scale(m[0]))
    is_negligible = size > math.sqrt(format_of(size).fraction_bits)
    return select(is_negligible, minuend, high + (low - exponent.scale(m[1])))


def erf(x: Value) -> Value:
    form, size = format_of(x), abs(x)

    def by_series() -> tuple[Value]:
        series = _precise_polynomial(two_product(x, x), form["erf"], ERF_PAIRS)
        scaled = size * 2.0**form.width  # so that the low word does not underflow
        return (fma(scaled, series[0], scaled * series[1]) * 2.0**-form.width,)

    (result,) = branch(size < 1, by_series, lambda: (_minus_erfc(1, size, *_scaled_erfc(size)),))
    return copysign(result, x)


def erfc(x: Value) -> Value:
    form, size = format_of(x), abs(x)
    exponent, m = _scaled_erfc(size)
    vanishes = size > math.sqrt((form.bias + form.fraction_bits) * math.log(2))
    positive = select(vanishes, 0, exponent.scale(rounded(m)))
    return select(x < 0, _minus_erfc(2, size, exponent, m), positive)
