"""The elementary functions are accurate, and give one result wherever they are evaluated."""

import cmath
import math
import os

import numpy as np
import pytest

import dataflow as df
from dataflow.elementary import ROUTINES, generate
from dataflow.ir import operators
from tests import support
from tests.elementary import accuracy

IS_FULL = bool(os.environ.get("TEST_FULL"))
FLOATS = [np.dtype("f4"), np.dtype("f8")]


def assert_same_bits(got, want):
    got, want = np.broadcast_arrays(got, want)
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(got), part(want), strict=True)
        assert (np.signbit(part(got)) == np.signbit(part(want)))[~np.isnan(part(want))].all()


def folded(name, *operands):
    dtype = operators.result_dtype(name, operands[0].dtype)
    with np.errstate(all="ignore"):
        return np.array([operators.evaluate(name, x, dtype) for x in zip(*operands, strict=True)])


def test_the_coefficients_are_the_scripts():
    assert generate.PATH.read_text() == generate.source()


def test_every_costly_operator_has_a_routine():
    assert ROUTINES.keys() == operators.TRANSCENDENTAL | {"erf", "erfc"}


def test_a_planted_error_is_measured():
    def off_by_two(function, x):
        return np.nextafter(np.nextafter(function(x), 9), 9)

    x = np.linspace(0.1, 1, 50)
    assert accuracy.errors("exp", off_by_two(np.exp, x), accuracy.reference("exp", x)).min() > 1
    for wrong in (-0.0, np.nan, 5e-324):
        assert accuracy.errors("sin", np.array([wrong]), accuracy.reference("sin", [0.0])) > 1


@pytest.mark.parametrize("name", ROUTINES)
def test_within_an_ulp_and_as_folded(name):
    function = accuracy.ufunc(name)

    @df.program
    def both(singles, doubles):
        return function(*singles), function(*doubles)

    given = [accuracy.inputs(name, dtype, 40_000) for dtype in FLOATS]
    for operands, got in zip(given, both(*given), strict=True):
        assert accuracy.errors(name, got, accuracy.reference(name, *operands)).max() < 1
        assert_same_bits(got[::131], folded(name, *(x[::131] for x in operands)))


@pytest.mark.parametrize("name", accuracy.UNARY if IS_FULL else ["exp", "cos"])
def test_a_sweep_of_float32(name):
    assert 0.4 < accuracy.worst_of_float32(name, step=1021)[0] < 1


@pytest.mark.parametrize("name", ROUTINES if IS_FULL else ["tan", "power"])
def test_every_target_gives_the_same_bits(target, name):
    function = accuracy.ufunc(name)

    def both(singles, doubles):
        return function(*singles), function(*doubles)

    given = [[x[::5] for x in accuracy.inputs(name, dtype, 1000)] for dtype in FLOATS]
    for operands, got in zip(given, df.program(both, target=target)(*given), strict=True):
        assert_same_bits(got, folded(name, *operands))


def mixture(x):
    return np.exp(x) * np.sin(1e3 * x) + np.log(x) * np.tanh(x) + x**3 + x**0.3


@pytest.mark.parametrize(
    "settings",
    [
        {"math": "strict"},
        {"cc": "clang", "cpu_flags": ["-fassociative-math", "-fno-signed-zeros"]},
        {"cpu_flags": ["-fassociative-math", "-fno-signed-zeros", "-ffp-contract=fast"]},
        {"cpu_flags": ["-mno-fma", "-mno-avx512f", "-mno-fma4"]},
    ],
    ids=["strict", "clang", "relaxed", "without FMA"],
)
def test_every_build_gives_the_same_bits(settings):
    if "cc" in settings:
        support.require("clang")
    if "-mno-fma" in settings.get("cpu_flags", ()) and os.uname().machine != "x86_64":
        pytest.skip("the flags are for x86")
    x = np.random.default_rng(0).uniform(0, 9, 1003)
    assert_same_bits(df.program(mixture, **settings)(x), df.program(mixture)(x))


def test_fast_math_leaves_the_routines_alone(target):
    def each(x):
        return np.exp(x), np.log(x), np.sin(x)

    (x,) = accuracy.inputs("sin", np.float64, 400)
    results = df.program(each, target=target, math="fast")(x)
    for name, got in zip(("exp", "log", "sin"), results, strict=True):
        assert_same_bits(got, folded(name, x))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"] if IS_FULL else ["f4", "c16"])
def test_one_result_in_every_place(target, dtype):
    def everywhere(a):
        last = a[0]
        for i in range(3):
            last = mixture(a[i])
        return mixture(a), mixture(a[::3]), last

    program = df.program(everywhere, target=target)
    for value in (support.sample(12, dtype) + 1.5).astype(dtype):
        whole, *others = program(np.full(67, value))
        for other in (whole, *others):
            assert_same_bits(other, whole[0])


def of_constant(x):
    python = [math.exp(x), math.sin(x), math.log(x, 3), x**2.7, x**-5, math.hypot(x, 2)]
    numpy = [np.exp(x), np.tan(np.float32(x)), np.logaddexp(x, 1), np.float64(x) ** 3]
    z = complex(x, 0.7)
    return (*python, *numpy, math.erf(x), math.gamma(x), cmath.exp(z), np.cos(z), abs(z), z**2.5)


def test_a_constant_gives_what_a_variable_gives():
    values = tuple(np.random.default_rng(0).uniform(0.1, 5, 12).tolist())

    def constants():
        return [of_constant(x) for x in values]

    assert df.program(constants)() == list(map(df.program(of_constant), values))


def test_constants_still_decide_structure():
    def halved(a):
        shape = (2,) * int(np.log2(16)) + (1,) * round(math.log(10**400) / math.log(10**200))
        return a.reshape(shape).sum(axis=int(27 ** (1 / 3)))

    support.agree(halved, np.arange(16.0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_constant_exponent_gives_what_a_variable_one_gives(dtype):
    exponents = (-16, -3, -1.5, -1, -0.5, 0, 1, 1.5, 2, 2.5, 3, 7, 16, 17, 0.3)

    @df.program
    def powers(x):
        return [np.power(x, p) for p in exponents]

    (x,) = accuracy.inputs("cbrt", dtype, 4000)
    for p, got in zip(exponents, powers(x), strict=True):
        y = np.full_like(x, p)
        assert_same_bits(got, accuracy.applied(np.power, x, y))
        assert accuracy.errors("power", got, accuracy.reference("power", x, y)).max() < 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_results(dtype):
    info, (x,) = np.finfo(dtype), accuracy.inputs("cbrt", dtype, 400)
    k, ones = np.arange(1, 200, dtype=dtype), np.ones_like(x)
    bits = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, digits = np.ldexp(dtype.type(1), bits), np.arange(23 if dtype == "f8" else 11)
    tens = np.array([float(10**n) for n in digits.tolist()], dtype)
    with np.errstate(all="ignore"):
        cases = [
            ("cbrt", [k * k * k], k),
            ("log2", [twos], bits),
            ("exp2", [bits], twos),
            ("log10", [tens], digits),
            ("log10", [1 / tens[1:]], -digits[1:]),
            ("hypot", [3 * k, 4 * k], 5 * k),
            ("power", [2 + 0 * bits, bits], twos),
            ("power", [10 + 0 * digits, digits], tens),
            ("power", [10 + 0 * digits, -digits], 1 / tens),
            ("power", [k, 3 + 0 * k], k * k * k),
            ("power", [k * k, 1.5 + 0 * k], k * k * k),
            ("power", [x, ones], x),
            ("power", [x, 2 * ones], x * x),
            ("power", [x, -ones], 1 / x),
            ("power", [abs(x), ones / 2], np.sqrt(abs(x))),
        ]
    for name, operands, want in cases:
        assert_same_bits(folded(name, *(x.astype(dtype) for x in operands)), want.astype(dtype))


def test_a_small_exponent_leaves_its_neighbours_alone():
    x, y = np.random.default_rng(0).uniform(0, 9, (2, 1003))
    usual = accuracy.applied(np.power, x, y)
    y[500] = 2
    usual[500] = x[500] * x[500]
    assert_same_bits(accuracy.applied(np.power, x, y), usual)


def leapfrog(x, v, mask):
    x += v
    v -= np.sin(x)
    return np.cos(x * np.sin(v)) + (np.tan(v) if mask.any() else 0)


def masked(x, v, mask):
    for i in range(len(x)):
        if mask[i]:
            x[i] = x[i] * v[i]
            v[i] = np.cos(x[i])
        v[i] += np.sin(x[i])
    return v


def modulated(x, v, mask):
    """It writes nothing that it reads, so the fast loop runs first and may be repeated."""
    angle = x * v
    return np.cos(np.sin(angle) * v) + np.sin(angle) ** 3


@pytest.mark.parametrize("function", [leapfrog, masked, modulated])
def test_a_huge_angle_is_found_and_leaves_its_neighbours_alone(function):
    rng, program = np.random.default_rng(0), df.program(function)
    x, v, mask = rng.random(3001), rng.random(3001), rng.random(3001) < 0.5
    usual = program(x.copy(), v.copy(), mask)
    v[1500], mask[1500] = 1e200, True  # the angle is huge only once it has been stored
    got = program(x.copy(), v.copy(), mask)
    assert_same_bits(np.delete(got, 1500), np.delete(usual, 1500))
    alone = program(x[1500:1501].copy(), v[1500:1501].copy(), mask[1500:1501])
    assert_same_bits(got[1500], alone[0])
    support.agree(lambda x, v: np.sin(x + v).sum(), x, v)
