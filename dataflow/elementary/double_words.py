"""Double-word arithmetic: a number as the unevaluated sum of a high and a low float."""

from __future__ import annotations

from dataflow.elementary.arithmetic import Value, fma, from_bits, sqrt, to_bits
from dataflow.elementary.formats import format_of

Pair = tuple[Value, Value]


def fast_two_sum(a: Value, b: Value) -> Pair:
    """The exact sum, if a is zero or its last place is no finer than that of b."""
    high = a + b
    return high, (a - high) + b


def two_sum(a: Value, b: Value) -> Pair:
    """The exact sum of any two floats."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def two_product(a: Value, b: Value) -> Pair:
    """The exact product."""
    high = a * b
    return high, fma(a, b, -high)


def multiply_add(a: Value, b: Value, c: Value) -> Pair:
    """a * b + c, for a product that changes c by less than a factor of two."""
    high = fma(a, b, c)
    return high, fma(a, b, c - high)


def product(a: Pair, b: Pair) -> Pair:
    high, low = two_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))


def quotient(a: Pair, b: Pair) -> Pair:
    """With one division. The low word of b must be within a few ulp of its high word."""
    inverse = 1 / b[0]
    high = a[0] * inverse
    return high, fma(-high, b[1], fma(-high, b[0], a[0]) + a[1]) * inverse


def root(x: Pair) -> Pair:
    """The square root of a positive number."""
    high = sqrt(x[0])
    return high, (fma(-high, high, x[0]) + x[1]) / (high + high)


def rough_root(x: Value, low: Value = None) -> Pair:
    """The square root of x + low, to six bits more than a float has. It needs no division."""
    form, high = format_of(x), sqrt(x)
    # Negating the bits of a float gives its reciprocal within 6%. Newton's step squares that.
    guess = from_bits((form.bits_of(0.95) + form.bits_of(0.5)) - to_bits(high))
    half_inverse = guess * fma(-guess, high + high, 2)
    rest = fma(-high, high, x)
    return high, (rest if low is None else rest + low) * half_inverse


def rounded(x: Pair) -> Value:
    return x[0] + x[1]
