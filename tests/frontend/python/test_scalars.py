"""Python's own numbers, `math` and `cmath`, with Python's exceptions."""

import cmath
import math
import operator
from math import inf, nan

import numpy as np
import pytest

import dataflow as df
from tests.support import (
    BACKENDS,
    agree,
    agree_raising,
    refuses,
    sample,
)


def call(function, *args):
    return function(*args)


def table(functions, cases):
    return [[function(*args) for args in cases] for function in functions]


def named(module, names):
    return [getattr(module, name) for name in names.split()]


def test_arithmetic():
    functions = named(operator, "add sub mul truediv floordiv mod lt eq")
    agree(table, functions, [(7, 2), (-7, 2), (7, -2.5), (-0.5, 3), (inf, 2.0), (True, 3)])
    agree(table, named(operator, "and_ or_ xor lshift rshift pow"), [(-7, 2), (5, 9)])
    agree(table, [abs, operator.neg, operator.pos, int, float, bool, complex], [(-3,), (-2.5,)])
    agree(table, [pow], [(2, -2), (2.0, 0.5), (-2.0, 3), (0.0, 0)])


@pytest.mark.parametrize(
    "case",
    [
        (operator.truediv, 1, 0),
        (operator.floordiv, 1, 0),
        (operator.mod, 1.0, 0.0),
        (operator.lshift, 1, -1),
        (operator.and_, 1.0, 1),
        (pow, 0.0, -1),
        (pow, 10.0, 400),
        (int, nan),
        (int, inf),
        (np.int8, 128),
        (math.sqrt, -1),
        (math.sqrt, 1j),
        (math.log, 0),
        (math.log, 2, 1),
        (math.acos, 2),
        (math.atanh, 1),
        (math.sin, inf),
        (math.exp, 1000),
        (math.pow, 0, -1),
        (math.pow, -1, 0.5),
        (math.fmod, 1, 0),
        (math.remainder, 1, 0),
        (math.gamma, -2),
        (math.gamma, 200),
        (math.lgamma, 0),
        (math.ldexp, 1, 2000),
        (math.floor, nan),
        (math.trunc, np.float32(1)),
        (math.isqrt, -1),
        (math.factorial, 2.0),
        (math.comb, 3, -1),
        (math.fsum, [inf, -inf]),
        (math.dist, [1], [1, 2]),
        (round, inf),
        (round, sample(2)),
        (cmath.log, 0),
        (cmath.atan, 1j),
        (cmath.exp, 1000),
        (cmath.sin, 1000j),
    ],
    ids=lambda case: case[0].__name__,
)
def test_errors(case):
    agree_raising((OverflowError, TypeError, ValueError, ZeroDivisionError), call, *case)


@pytest.mark.parametrize("case", [(operator.mul, 2**40, 2**40), (pow, 3, 50), (math.factorial, 21)])
def test_an_integer_past_64_bits_is_a_named_error(case):
    with pytest.raises(OverflowError, match="64 bits"):
        BACKENDS["written"](call)(*case)


def test_real_functions():
    total = "atan tanh asinh cbrt fabs erf erfc degrees radians isnan isinf isfinite exp exp2 expm1"
    agree(table, named(math, f"{total} modf frexp"), [(-0.7,), (3,), (-inf,), (nan,)])
    others = "sqrt log log2 log10 log1p sin cos tan asin acos atanh sinh cosh gamma lgamma"
    agree(table, named(math, others), [(0.7,), (np.float32(0.2),), (nan,)])
    agree(table, named(math, "acosh floor ceil trunc"), [(2.5,), (3,), (np.float64(1.5),)])
    binary = "atan2 copysign fmod remainder hypot nextafter isclose"
    agree(table, named(math, binary), [(5, 2), (-7, 2), (0.3, -inf), (1.0, 1 + 1e-12)])
    agree(table, named(math, "pow log ldexp"), [(2.5, 3)])


def test_integer_functions():
    agree(table, named(math, "gcd lcm comb perm"), [(12, 8), (3, 5), (0, 0), (np.uint8(9), 3)])
    agree(table, named(math, "isqrt factorial"), [(0,), (20,)])
    agree(lambda k: (math.isqrt(k * k - 1), math.isqrt(k * k), math.comb(66, k % 40)), 3000000033)


def test_sums_and_lengths():
    def totals(x):
        return math.fsum(x), math.prod(x), math.dist(x, x[::-1]), math.hypot(x[0], x[1], 2)

    agree(totals, sample(4, np.float32))
    agree(table, [math.fsum], [([1e100, 1.0, -1e100],), ([inf, 1.0],)])
    for terms in [1e100, 1, 1e-100, -1e100, -1], [2.0**53, 1, 2.0**-100], [2.0**53, 1], [-0.0], []:
        assert BACKENDS["written"](call)(math.fsum, np.array(terms)) == math.fsum(terms)


def test_round():
    agree(table, [round], [(2.5,), (-3.5,), (7,), (np.float32(1.5),), (np.float64(2.675), 2)])
    agree(
        table, [round], [(25, -1), (35, -1), (-26, -1), (7, 2), (1250.0, -2), (inf, 1), (0.1, 400)]
    )
    agree(table, [round], [(3.0, -309), (-1e300, -400), (inf, -400), (nan, -400)])

    def ties(x):
        rounded = np.empty_like(x)
        for k in range(len(x)):
            rounded[k] = round(float(x[k]), 2)
        return rounded.view(np.int64)

    agree(ties, np.arange(-99, 300, 2) / 200)


def test_complex_functions():
    names = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
    agree(table, named(cmath, f"{names} phase polar isnan isinf isfinite"), [(1 - 2j,), (-3,)])
    agree(table, named(cmath, "rect log isclose"), [(2, 0.5)])


def test_integers_and_floats_compare_exactly():
    edges = [(2**53 + 1, 2.0**53), (2.0**63, 2**63 - 1), (-(2**63), -(2.0**63)), (3, nan), (3, 3.0)]
    agree(table, named(operator, "eq lt ge"), edges)


def test_constants_past_64_bits():
    agree(
        lambda k, x: (k < 2**70, k <= -(10**30), x < 2**70, np.where(x, 0.5, 10**30)),
        3,
        sample(2, int),
    )


def test_methods():
    agree(lambda k: [(j.bit_length(), j.bit_count()) for j in k], (0, -5, 2**62 + 1))
    agree(lambda x: [(y.is_integer(), math.ulp(y)) for y in x], (2.0, np.float32(0.5), inf, 0.0))


def test_an_array_is_not_a_number():
    refuses(lambda x: float(x), sample(1), match="item")


def test_an_operator_takes_its_own_number_of_operands():
    refuses(lambda a, b: operator.neg(a, b), sample(3), sample(3), match="too many positional")


def test_the_parts_of_a_bool_are_integers():
    assert list(map(type, df.program(lambda n: ((n > 1).real, (n > 1).imag))(3))) == [int, int]


def test_a_range_is_no_array():
    with pytest.raises(df.UnsupportedError, match="range"):
        df.program(lambda n: range(n) * 2)(2)


def test_a_failed_cast_has_a_message():
    def add(a):
        a += 1.5

    with pytest.raises(TypeError, match="Cannot cast"):
        df.program(add)(np.arange(3))
