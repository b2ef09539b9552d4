"""Every ufunc against NumPy, on ordinary and on extreme values, and their keywords."""

import numpy as np
import pytest

import dataflow as df
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    agree_with,
    layouts,
    refuses,
    sample,
)

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature} - {np.isnat},
    key=lambda f: f.__name__,
)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *map(np.dtype, "efdFD")]
BITS = {2: np.uint16, 4: np.uint32, 8: np.uint64}


def accepts(ufunc, dtype):
    try:
        ufunc(*[np.ones(1, dtype)] * ufunc.nin)
    except TypeError:
        return False
    return True


def values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, 2, 7, *[-1, -6][: -limits.min]], dtype)
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 1, -1, 0.3, -2.5, 7, np.inf, -np.inf, np.nan], dtype)
    return np.array([0.3 + 0.4j, 0.3 - 2j, -1.5 + 0.2j, -2 - 3j, 2.5, -0.5, 1.5j], dtype)


def each(ufunc, operands):
    return [ufunc(*group) for group in operands]


def operands_for(ufunc, dtype):
    x = values(dtype)
    if ufunc is np.power and dtype.kind == "i":
        return x[:, None], x[x >= 0]
    if ufunc is np.reciprocal and dtype.kind in "biu":  # that of 0 is left to the processor
        return (x[x != 0],)
    if ufunc in (np.sin, np.cos, np.tan, np.power, np.float_power) and dtype.kind in "iu":
        x = x if ufunc is np.power else x[2:]
    return (x[:, None], x) if ufunc.nin == 2 else (x,)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
@pytest.mark.sampled(one_in=4)
def test_every_dtype(ufunc):
    agree(each, ufunc, [operands_for(ufunc, dtype) for dtype in DTYPES if accepts(ufunc, dtype)])


@pytest.mark.parametrize("ufunc", [np.subtract, np.invert, np.floor, np.arctan2, np.isnat, np.gcd])
def test_dtypes_without_a_loop(ufunc):
    dtype = bool if ufunc is np.subtract else complex
    agree_raising(TypeError, each, ufunc, [[sample(2, dtype)] * ufunc.nin])


def test_the_sign_of_zero():
    def signs(x):
        results = [-x, abs(x), np.sqrt(x), np.rint(x), np.ceil(x), np.trunc(x), x * 0, x + 0.0]
        results += [x % 2, x % -2, x // 5, np.fmod(x, 2), np.modf(x)[0], np.conj(x + 0j).imag]
        return [np.signbit(result) & (result == 0) for result in results]

    agree(signs, np.array([0.0, -0.0, -0.25, 4.0, -4.0]))


def test_promotion_of_arrays():
    def sums(arrays):
        return [x + y for x in arrays for y in arrays]

    agree(sums, [sample(1, code) for code in "?bBiQefF"])


@pytest.mark.parametrize("scalar", [3, 2.5, 1 - 2j, np.int16(3), np.float64(2.5), np.array(2)])
def test_python_numbers_are_weak(scalar):
    agree(lambda xs, s: [(x * s, s - x) for x in xs], [sample(2, c) for c in "?BiefF"], scalar)


@pytest.mark.parametrize("number", [255, 256, -1])
def test_a_python_integer_must_fit(number):
    agree_or_raise(OverflowError, lambda x, k: x + k, sample(3, np.uint8), number)
    agree(lambda x, k: (x < k, x == k, np.clip(x, None, abs(k))), sample(3, np.uint8), number)


def test_signed_and_unsigned_compare_exactly():
    signed, unsigned = values(np.dtype(np.int64)), values(np.dtype(np.uint64))[:, None]
    agree(lambda x, y: (x < y, y <= x, x == y, y > 2**63, y != -1), signed, unsigned)


def test_numpy_scalars_wrap():
    agree(lambda x, y: (x + x, x * x, -y, y * 3, x // 0), np.int8(100), np.int64(2**62))


@pytest.mark.parametrize("x", [*layouts(sample((2, 3))), sample((0, 3)), sample(())])
def test_layouts_and_ranks(x):
    agree(lambda x: (np.hypot(x, 2), np.modf(x), np.subtract.outer(x, [1, 2])), x)


def test_out():
    def stores(x, a, b, whole):
        np.multiply(x, 2, a)
        np.add(x[0], 1.5, out=(b,))
        np.negative(x[::-1], out=x)
        np.sqrt(a * a, out=whole, casting="unsafe")
        return np.divmod(x, 0.75, out=(a, None))

    agree(stores, sample(3), sample(3), sample((2, 3), np.float32), sample(3, np.int32))


@pytest.mark.parametrize("out", [sample(3, int), sample(2), sample(()), 1.0, (None, None)])
def test_an_unsuitable_out(out):
    agree_raising((TypeError, ValueError), lambda x, out: np.add(x, x, out=out), sample(3), out)


def test_where():
    def masked(x, k):
        np.power(k, k, out=k, where=k >= 0)
        np.add(x[0], 1, out=x[1], where=False)
        safe = np.divide(1, x, out=np.zeros_like(x), where=x > 0)
        return safe, np.abs(x, where=[True, False, True], out=None)[:, ::2]

    agree(masked, sample((2, 3)), sample(6, int))
    agree_raising(TypeError, lambda x: np.abs(x, out=x, where=x), sample(3))


def test_dtype():
    agree(lambda k: (np.add(k, 120, dtype=np.int16), np.sqrt(k, dtype="f4")), sample(3, np.int8))
    agree_raising(TypeError, lambda x: np.add(x, x, dtype=int), sample(3))
    agree(lambda x: np.add(x, x, dtype=int, casting="unsafe"), sample(3))


def test_other_keywords_are_refused():
    refuses(lambda x: np.add(x, x, subok=False), sample(3), match="subok")
    refuses(lambda x: np.add.outer(x, x, order="F"), sample(3), match="order")


def test_broadcasting_errors():
    agree_raising(ValueError, lambda x, y: x + y, sample(3), sample(2))
    agree_raising(ValueError, lambda k: k**k, np.array([2, -1]))


@pytest.mark.parametrize("dtype", "efd")
def test_exponents_at_the_ends_of_the_range(dtype):
    def exact(x, k):
        fraction, exponent = np.frexp(x)
        bits = BITS[x.itemsize]
        return exponent, fraction.view(bits), np.ldexp(x[:, None], k).view(bits)

    limits = np.finfo(dtype)
    x = np.array([limits.smallest_subnormal * 3, limits.tiny, 1.7, -limits.max], dtype)
    agree(exact, x, np.array([-5000, -2090, -1074, -140, -20, -1, 0, 30, 1030, 2090]))


@pytest.mark.parametrize("exponent", [0.5, np.float64(0.5), np.array(0.5), 1.5])
def test_a_run_time_exponent_of_a_half_is_a_root(exponent):
    def power(a, exponent):
        return a**exponent, np.signbit((a**exponent)[1:])

    agree(power, np.array([-np.inf, -0.0, 0.0, 2.0, np.inf]), exponent)


def test_the_absolute_value_of_the_lowest_integer_wraps_on_every_target(target):
    def magnitudes(*arrays):
        return [(np.abs(a) < 0, np.bitwise_count(a)) for a in arrays]

    arrays = [np.array([np.iinfo(dtype).min, -1, 5], dtype) for dtype in ("i1", "i2", "i4", "i8")]
    agree_with(df.program(magnitudes, target=target), magnitudes, *arrays)
