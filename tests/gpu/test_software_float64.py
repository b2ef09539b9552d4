"""OpenCL devices without float64: the software form gives the bits that hardware does."""

import numpy as np
import pytest

import dataflow as df
from tests import support
from tests.gpu import programs
from tests.support import agree_with, sample

F32 = np.float32
EDGES = [0.0, 5e-324, 2.3e-308, 1e-45, 1e-39, 0.5, 1.0, 1.5, 2.5, 2.0**31, 2.0**52, 2.0**63]
EDGES += [3.4028235677973366e38, 1.7976931348623157e308, np.inf, np.nan]


@pytest.fixture
def program():
    support.require("opencl")
    return support.BACKENDS["opencl-float32"]


def operands():
    """Pairs of edge cases, of any bits, of like size, and that nearly cancel or tie."""
    rng, count = np.random.default_rng(0), 20_000
    edges = np.array([*EDGES, *(-x for x in EDGES)])
    anything = rng.integers(0, 2**64, (2, count), np.uint64).view(np.float64)
    alike = rng.normal(size=(2, count)) * 2.0 ** rng.integers(-60, 60, (2, count))
    tiny = alike * np.array([[2.0**-1020], [1]])
    near = (alike[0].view(np.int64) + rng.integers(-3, 4, count)).view(np.float64)
    halves = rng.integers(-(2**27), 2**27, (2, count)) / 2
    pairs = np.array(np.meshgrid(edges, edges)).reshape(2, -1)
    return np.hstack([pairs, anything, alike, tiny, [alike[0], -near], halves])


def assert_same_bits(program, function, *args):
    with np.errstate(all="ignore"):
        expected = function(*args)
    for got, want in zip(program(function)(*args), expected, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(*(np.signbit(x[want == want]) for x in (got, want)))


def test_arithmetic_and_order(program):
    def everything(a, b):
        rounded = np.rint(a), np.floor(a), np.ceil(a), np.trunc(a)
        return a + b, a - b, a * b, a / b, np.sqrt(a), *rounded, a < b, a >= b, a == b, a != b

    assert_same_bits(program, everything, *operands())


def test_conversions(program):
    def converted(a, single, whole):
        integers = whole.astype(float), whole.view(np.uint64).astype(float)
        return a.astype(F32), single.astype(float), *integers, a.astype(int), a.astype(np.int32)

    a, b = operands()
    single = np.ascontiguousarray(b.view(np.uint32)[1::2]).view(F32)
    assert_same_bits(program, converted, a, single, b.view(np.int64))


def test_math_functions_give_the_bits_that_they_do_in_hardware(program):
    def functions(a, b):
        return np.exp(a), np.log(b)

    given = operands()
    for got, want in zip(program(functions)(*given), df.program(functions)(*given), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_long_float32_sum_is_as_accurate_as_numpy_s(program):
    x = np.random.default_rng(0).random(3_000_000, F32) + F32(1000)
    exact = x.sum(dtype=np.float64)
    assert abs(program(programs.total)(x) - exact) <= abs(x.sum() - exact)


def normalised(x, scale):
    centred = x - x.mean(axis=-1, keepdims=True)
    return scale * centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5), np.linalg.norm(x)


@support.cases(
    (programs.softmax, sample((5, 150), F32)),
    (normalised, sample((5, 150), F32), 0.3),
    (programs.column_sums, sample((300, 7), np.complex64)),
    (programs.histogram, sample(2500, F32)),
)
@support.cancelling(1)
def test_float32_programs_agree(program, function, args):
    agree_with(program(function), function, *args)


def test_what_has_no_software_form_is_an_error_and_is_never_narrowed(program):
    with pytest.raises(df.DeviceError, match=r"no float64.*remainder"):
        program(lambda a: a % 3)(sample(9))
