"""The ufuncs on booleans, integers and floats that are not operators of the IR."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.numpy.primitives.formulas import compiled, formula, select, unsigned

formula("positive", kinds="biufc")(lambda x: x)
formula("conjugate", kinds="biuf")(lambda x: x)
formula("square", kinds="iufc")(lambda x: x * x)
formula("reciprocal")(lambda x: 1 / x)
formula("reciprocal", kinds="iu")(lambda x: (1 / x.astype(float)).astype(x.dtype))
formula("float_power", kinds="fc")(np.power)
formula("fabs")(np.absolute)
formula("deg2rad", "radians")(lambda x: _scaled(x, np.pi / 180))
formula("rad2deg", "degrees")(lambda x: _scaled(x, 180 / np.pi))
formula("heaviside")(lambda x, at_zero: select(x == 0, at_zero, select(x < 0, 0, np.sign(x))))

formula("logical_and", kinds="iufc")(lambda x, y: (x != 0) & (y != 0))
formula("logical_or", kinds="iufc")(lambda x, y: (x != 0) | (y != 0))
formula("logical_xor", kinds="iufc")(lambda x, y: (x != 0) != (y != 0))
formula("logical_xor", kinds="b")(np.not_equal)
formula("absolute", kinds="b")(lambda x: x & x)
formula("logical_not", kinds="iufc")(lambda x: x == 0)

formula("floor", "ceil", "trunc", kinds="biu")(lambda x: x)
formula("isnan", "isinf", kinds="biu")(lambda x: False)
formula("isfinite", kinds="biu")(lambda x: True)

formula("divmod", kinds="iuf")(np.floor_divide)
formula("divmod", kinds="iuf")(np.remainder)
formula("modf")(lambda x: np.copysign(select(np.isinf(x), 0, unsigned(x) - np.trunc(abs(x))), x))
formula("modf")(np.trunc)


def _widened(x: Any) -> Any:
    """Widen float16 to float32, since NumPy rounds to float16 only once, at the end."""
    return x.astype(np.promote_types(x.dtype, np.float32))


def _scaled(x: Any, factor: float) -> Any:
    return (_widened(x) * factor).astype(x.dtype)


def _log_of_sum(x: Any, y: Any, power: np.ufunc, log_of_e: float) -> Any:
    # At a tie `maximum` takes x, and so must the gap, for the derivative to be right.
    gap = select(x >= y, y - _widened(x), _widened(x) - y)
    gap = select((x == y) & np.isinf(x), 0, gap)
    return (np.maximum(x, y) + np.log1p(power(gap)) * log_of_e).astype(x.dtype)


formula("logaddexp")(lambda x, y: _log_of_sum(x, y, np.exp, 1))
formula("logaddexp2")(lambda x, y: _log_of_sum(x, y, np.exp2, np.log2(np.e)))


@formula("spacing")
def spacing(x: Any) -> Any:
    outwards = np.inf if x.dtype == np.float16 else select(x < 0, -np.inf, np.inf).astype(x.dtype)
    return select(np.isinf(x), np.nan, np.nextafter(x, outwards) - x)


def _power_of_two(exponent: Any) -> Any:
    """Return 2**exponent as a float64, for an exponent in the normal range."""
    return ((exponent + 1023) << 52).view(np.float64)


@formula("ldexp")
def ldexp(x: Any, exponent: Any) -> Any:
    # Three factors reach every exponent that matters. The largest is last, so that one rounds.
    rest = np.minimum(np.maximum(exponent.astype(np.int64), -2200), 2200)
    factors = []
    for _ in range(3):
        step = np.minimum(np.maximum(rest, -1022), 1023)
        factors.append(_power_of_two(step))
        rest = rest - step
    return (x.astype(float) * factors[2] * factors[1] * factors[0]).astype(x.dtype)


def _binary_exponent(x: Any) -> Any:
    wide = abs(x.astype(float))
    is_small = wide < 1  # perhaps subnormal, so it is scaled up first
    biased = select(is_small, wide * 2.0**64, wide).view(np.int64) >> 52
    exponent = select(is_small, biased - 64, biased) - 1022
    return select(np.isfinite(x) & (x != 0), exponent, 0).astype(np.intc)


formula("frexp")(lambda x: ldexp(x, -_binary_exponent(x)))
formula("frexp")(_binary_exponent)


def _magnitude(x: Any) -> Any:
    return abs(x).astype(f"u{x.dtype.itemsize}")


@formula("bitwise_count", kinds="iu")
def bitwise_count(x: Any) -> Any:
    counts = _magnitude(x).astype(np.uint64)
    for width in (1, 2, 4):  # add neighbouring fields of this many bits
        mask = (2**64 - 1) // (2**width + 1)
        counts = (counts & mask) + ((counts >> width) & mask)
    return ((counts * 0x0101010101010101) >> 56).astype(np.uint8)


def _euclid(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return a


@formula("gcd", kinds="iu")
def gcd(x: Any, y: Any) -> Any:
    return compiled(_euclid, _magnitude(x), _magnitude(y)).astype(x.dtype)


@formula("lcm", kinds="iu")
def lcm(x: Any, y: Any) -> Any:
    a, b = _magnitude(x), _magnitude(y)
    return (a // np.maximum(compiled(_euclid, a, b), 1) * b).astype(x.dtype)
