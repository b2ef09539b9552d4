"""float32 and float64: their fields, and the constants that routines use with each."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.elementary import coefficients
from dataflow.elementary.arithmetic import Value, from_bits, select, to_bits


class Format:
    def __init__(self, dtype: type[np.floating[Any]], constants: dict[str, str]) -> None:
        info = np.finfo(dtype)
        self.number = dtype
        self.width: int = info.bits
        self.fraction_bits: int = info.nmant
        self.bias: int = info.maxexp - 1
        self.smallest_normal = float(info.smallest_normal)
        self.sign_bit = 1 << (self.width - 1)
        # Adding this rounds a number to an integer, and leaves that in the low bits of the sum.
        self.rounder = 1.5 * 2.0**self.fraction_bits
        # Below this, x + x**3 rounds to x, or nearly.
        self.negligible = 2.0 ** -(self.fraction_bits // 2 + 2)
        self._constants = {
            name: tuple(dtype(float.fromhex(word)) for word in text.split())
            for name, text in constants.items()
        }

    def __getitem__(self, name: str) -> tuple[Value, ...]:
        """A polynomial, a table or the words of a constant, from `coefficients`."""
        return self._constants[name]

    def bits_of(self, number: float) -> int:
        return int(to_bits(self.number(number)))


_FORMATS = {
    4: Format(np.float32, coefficients.FLOAT32),
    8: Format(np.float64, coefficients.FLOAT64),
}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype.itemsize]


def power_of_two(k: Value) -> Value:
    """2**k, for a whole float k that gives a normal number."""
    form = format_of(k)
    return from_bits(to_bits(k + (form.rounder + form.bias)) << form.fraction_bits)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """m between sqrt(1/2) and sqrt(2), and a whole float k, with x = m * 2**k. For x > 0."""
    form = format_of(x)
    is_subnormal = x < form.smallest_normal
    normal = select(is_subnormal, x * 2.0**form.fraction_bits, x)
    lowest = form.bits_of(0.5**0.5)
    shifted = to_bits(normal) + (form.bits_of(1) - lowest)
    m = from_bits((shifted & (2**form.fraction_bits - 1)) + lowest)
    biased = from_bits((shifted >> form.fraction_bits) | form.bits_of(form.rounder))
    offset = form.number(form.rounder + form.bias)
    return m, biased - select(is_subnormal, offset + form.fraction_bits, offset)


def with_sign_flipped(x: Value, bits: Value) -> Value:
    """-x if the highest of these bits is set, else x."""
    return from_bits(to_bits(x) ^ (bits & format_of(x).sign_bit))


def is_odd(bits: Value) -> Value:
    return (bits & 1) == 1
