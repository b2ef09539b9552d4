"""Writes coefficients.py: `python -m dataflow.elementary.generate`.

A polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to the minimax one.
Its coefficients are rounded one at a time, and the later ones make up for the earlier.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mpmath import MPContext

PATH = Path(__file__).with_name("coefficients.py")
_NODES = 80
_HEADING = '"""Constants, in hexadecimal. `python -m dataflow.elementary.generate` writes this."""'

mp = MPContext()
mp.prec = 320
Real = Any
Function = Callable[[Real], Real]


def _rounded(x: Real, precision: int) -> Real:
    with mp.workprec(precision):
        return +x


def _words(x: Real, *precisions: int) -> list[Real]:
    """Numbers of these precisions whose sum is as near to x as can be."""
    words = []
    for precision in precisions:
        words.append(_rounded(x, precision))
        x -= words[-1]
    return words


def _fit(
    function: Function,
    weight: Function,
    interval: tuple[Real, Real],
    terms: int,
    precision: int,
    pairs: int = 0,
) -> list[Real]:
    """Coefficients that make (polynomial - function) * weight small. Some first ones are pairs."""
    middle, radius = (interval[0] + interval[1]) / 2, (interval[1] - interval[0]) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * k + 1) / (2 * _NODES)) for k in range(_NODES)]
    weights = [weight(x) ** 2 for x in nodes]
    values = [function(x) * w for x, w in zip(nodes, weights, strict=True)]
    powers = [[x**k for x in nodes] for k in range(2 * terms - 1)]
    moments = [mp.fdot(weights, row) for row in powers]
    # The normal equations, made lower triangular so that the first coefficient is solved first.
    rows = [[*moments[k : k + terms], mp.fdot(values, powers[k])] for k in range(terms)]
    for k in reversed(range(terms)):
        for above in range(k):
            ratio = rows[above][k] / rows[k][k]
            rows[above] = [a - ratio * b for a, b in zip(rows[above], rows[k], strict=True)]
    found: list[list[Real]] = []
    for k, row in enumerate(rows):
        exact = (row[-1] - mp.fdot(row[:k], map(sum, found))) / row[k]
        found.append(_words(exact, *[precision] * (2 if k < pairs else 1)))
    return [word for words in found for word in words]


def _polynomials(info: np.finfo[Any]) -> Iterator[tuple[str, list[Real]]]:
    """Each approximates what is left of a series after the terms that its routine spells out."""
    precision, is_double = info.nmant + 1, info.bits == 64

    def fit(
        function: Function, weight: Function, low: Real, high: Real, *terms: int, pairs: int = 0
    ) -> list[Real]:
        interval = mp.mpf(low), mp.mpf(high)
        return _fit(function, weight, interval, terms[is_double], precision, pairs)

    def odd_tail(function: Function) -> Function:
        """P, with function(x) = x + x**3 * P(x**2)."""
        return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def exp_tail(r: Real) -> Real:
        return (mp.expm1(r) - r) / r**2

    def erfc_factor(t: Real) -> Real:
        x = 3 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    def cos_tail(z: Real) -> Real:
        return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2

    def erf_factor(z: Real) -> Real:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    def one(_: Real) -> Real:
        return mp.one

    def square(x: Real) -> Real:
        return x * x

    log_tail = odd_tail(lambda t: 2 * mp.atanh(t / 2))
    yield "exp", fit(exp_tail, lambda r: r**2 / mp.exp(r), -0.3466, 0.3466, 5, 10)
    yield "exp2", fit(lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, 6, 11)
    yield "expm1", fit(lambda r: (exp_tail(r) - 0.5) / r, square, -0.3466, 0.3466, 5, 10)
    yield "log", fit(log_tail, abs, 0, 0.1178, 3, 7)
    if not is_double:
        yield (
            "log1p",
            fit(lambda f: (mp.log1p(f) - f + f * f / 2) / f**3, square, -0.293, 0.4143, 8),
        )
    yield "precise log", fit(lambda z: (log_tail(z) - mp.one / 12) / z, square, 0, 0.1178, 3, 8)
    yield "1/cbrt", fit(lambda f: 1 / mp.cbrt(1 + f), one, -0.293, 0.4143, 6, 6)
    # The quadrant of a large float32 angle is found less precisely, so more may be left of it.
    angle = 0.786 if is_double else 0.795
    yield "sin", fit(odd_tail(mp.sin), abs, 0, angle**2, 4, 6)
    yield "cos", fit(cos_tail, square, 0, angle**2, 3, 6)
    yield "arcsin", fit(odd_tail(mp.asin), abs, 0, 0.25, 6, 13)
    yield "arctan", fit(odd_tail(mp.atan), abs, 0, 0.25, 6, 13)
    yield "erf", fit(erf_factor, one, 0, 1, 7, 13, pairs=2)
    yield "erfc", fit(erfc_factor, one, -1, 0.81 if is_double else 0.55, 12, 25, pairs=5)


def _constants(info: np.finfo[Any]) -> Iterator[tuple[str, list[Real]]]:
    """The first word of a short constant has exact products with the integers that it meets."""
    precision = info.nmant + 1
    short = precision - info.nexp
    yield "log(2)", _words(mp.ln2, precision, precision)
    yield "short log(2)", _words(mp.ln2, short, precision)
    yield "short log10(2)", _words(mp.log10(2), short, precision)
    yield "log2(e)", _words(1 / mp.ln2, precision, precision)
    yield "log10(e)", _words(1 / mp.ln10, precision, precision)
    yield "1/12", _words(mp.one / 12, precision, precision)
    yield "cbrt(2), cbrt(1/2)", [_rounded(mp.cbrt(x), precision) for x in (2, 0.5)]
    yield "pi/2", _words(mp.pi / 2, precision, precision, precision)
    yield "short pi/4", _words(mp.pi / 4, precision - 2, precision)
    yield "2/pi", _words(2 / mp.pi, precision)
    table = []
    with mp.workprec(info.maxexp + mp.prec):
        for exponent in range(0, info.maxexp + 1 - info.nmant, 32 if info.bits == 64 else 8):
            turns = mp.ldexp(2 / mp.pi, exponent)
            table += _words(turns - 4 * mp.nint(turns / 4), *[precision] * 4)
    yield "2/pi by rows", table


def _hexadecimal(x: Real) -> str:
    digits, exponent = float(x).hex().split("p")
    return f"{digits.rstrip('0')}p{exponent}"


def source() -> str:
    lines = [_HEADING, ""]
    for info in (np.finfo(np.float32), np.finfo(np.float64)):
        lines.append(f"FLOAT{info.bits} = {{")
        for name, numbers in (*_constants(info), *_polynomials(info)):
            rows = textwrap.wrap(" ".join(map(_hexadecimal, numbers)), 92, break_on_hyphens=False)
            lines += [f'    "{name}": """', *(f"        {row}" for row in rows), '    """,']
        lines.append("}")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PATH.write_text(source())
