"""The reduction of an angle to x = k * pi/2 + r, with |r| about pi/4 at most."""

from __future__ import annotations

import math

from dataflow.elementary.arithmetic import (
    Value,
    branch,
    fma,
    from_bits,
    look_up,
    rint,
    select,
    to_bits,
)
from dataflow.elementary.double_words import fast_two_sum, product, two_product, two_sum
from dataflow.elementary.formats import format_of

# By the width of a float: where three words of pi/2 stop being enough, and the log2 of how many
# exponents share a row of the table of 2/pi.
HUGE = {32: 2.0**17, 64: 2.0**40}
_ROW_SHIFT = {32: 3, 64: 5}
_ROW_WORDS = 4


def reduced(size: Value, may_be_rare: bool) -> tuple[Value, ...]:
    """For an angle that is not negative: an integer that ends in the bits of k, and r as a pair."""
    if not may_be_rare:
        return _cody_waite(size)
    is_huge = (size > HUGE[format_of(size).width]) & (size < math.inf)
    return branch(is_huge, lambda: _payne_hanek(size), lambda: _cody_waite(size))


def _cody_waite(x: Value) -> tuple[Value, ...]:
    form = format_of(x)
    first, second, third = form["pi/2"]
    biased = fma(x, form["2/pi"][0], form.rounder)
    k = biased - form.rounder
    middle, middle_low = two_product(k, -second)
    high, low = fast_two_sum(fma(k, -first, x), middle)
    return to_bits(biased), high, low + fma(k, -third, middle_low)


def _payne_hanek(x: Value) -> tuple[Value, ...]:
    """With x = n * 2**e for a whole n, only 2**e * 2/pi modulo 4 matters, which is tabulated."""
    form = format_of(x)
    shift, lowest = _ROW_SHIFT[form.width], 2.0**form.fraction_bits
    exponent = to_bits(select(x > lowest, x, lowest)) - form.bits_of(lowest)
    row = exponent >> (form.fraction_bits + shift)
    n = from_bits(to_bits(x) - (row << (form.fraction_bits + shift)))
    table = form["2/pi by rows"]
    words = [look_up(table[column::_ROW_WORDS], row) for column in range(_ROW_WORDS)]
    first, second, third = (two_product(n, word) for word in words[:3])

    middle, middle_low = two_sum(first[1], second[0])
    turns, turns_low = two_sum(fma(rint(0.25 * first[0]), -4, first[0]), middle)
    biased = turns + form.rounder
    high, low = turns - (biased - form.rounder), fma(n, words[3], third[1])
    for term in (turns_low, middle_low, second[1], third[0]):
        high, error = two_sum(high, term)
        low += error
    return to_bits(biased), *product(two_sum(high, low), form["pi/2"][:2])
