"""NumPy's FFTs, LAPACK and sorts, called from C: the same bits, errors and ties as in NumPy."""

import sys

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir import assembly, routines
from tests.graphs import nodes, traced
from tests.support import agree, agree_raising_with, agree_with, layouts, sample


def without_python(compiled, *args):
    """Call a warm program, and check that it makes no call to Python."""
    result, modules = with_modules_entered(compiled, *args)
    assert assembly.__name__ not in modules
    return result


def with_modules_entered(function, *args):
    modules = set()
    sys.setprofile(lambda frame, event, _: modules.add(frame.f_globals.get("__name__")))
    try:
        return function(*args), modules
    finally:
        sys.setprofile(None)


def assert_same_bits(function, *cases):
    compiled = df.program(function)
    for args in cases:
        compiled(*args)
        for got, want in zip(without_python(compiled, *args), function(*args), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?"])
def test_transforms_of_real_numbers(dtype):
    def spectra(a, n):
        half = np.fft.rfft(a, n, axis=1)
        return half, np.fft.irfft(half, n, 1, "ortho"), np.fft.fft(a, axis=0, norm="forward")

    a = sample((5, 60, 70), dtype)  # enough for threads
    assert_same_bits(spectra, (a, 60), (a, 37), (a, 96), (a[:, ::-2, 1::3], 30))


@pytest.mark.parametrize("dtype", ["c16", "c8"])
def test_transforms_of_complex_numbers(dtype):
    def spectra(a):
        return np.fft.fft2(a), np.fft.ifft(a), np.fft.irfft(a, axis=0), np.fft.ifft(a[0], 7)

    assert_same_bits(spectra, *((a,) for a in layouts(sample((130, 90), dtype))[:3]))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c8", "i4"])
def test_lapack_on_stacks(dtype):
    def factors(a, b):
        yield from (np.linalg.solve(a, b), np.linalg.solve(a, b[0, :, 0]), np.linalg.inv(a))
        yield from (np.linalg.det(a), *np.linalg.slogdet(a), np.linalg.eigvalsh(a, "U"))
        yield from (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True), *np.linalg.eigh(a))
        yield from (*np.linalg.svd(b), *np.linalg.svd(b, False), np.linalg.svdvals(b))

    a = (sample((3, 1, 20, 20), dtype) + 200 * np.eye(20)).astype(dtype)
    assert_same_bits(lambda a, b: tuple(factors(a, b)), (a, sample((4, 20, 7), dtype, 1)[::-1]))


def test_lapack_raises_as_numpy_does_from_any_thread():
    def roots(stack):
        total = np.zeros(len(stack))
        for k in range(len(stack)):
            total[k] = np.linalg.cholesky(stack[k]).sum()
        return total

    stack, compiled = np.tile(np.eye(30), (40, 1, 1)), df.program(roots)
    agree_with(compiled, roots, stack)
    stack[37, 5, 5] = -1
    agree_raising_with(compiled, np.linalg.LinAlgError, roots, stack)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite") as raised:
        compiled(stack)
    assert "np.linalg.cholesky(stack[k])" in raised.value.__notes__[0]
    agree_with(compiled, roots, stack[:37])


def test_an_argument_shows_how_far_a_loop_got_before_lapack_raised():
    def roots(stack, out):
        for k in range(len(stack)):
            out[k] = np.linalg.cholesky(stack[k])[0, 0]

    stack, out = np.tile(np.eye(30), (200, 1, 1)), np.zeros(200)
    stack[90] = 0
    with pytest.raises(np.linalg.LinAlgError):
        df.program(roots)(stack, out)
    np.testing.assert_array_equal(out, np.arange(200) < 90)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "u4", "c16"])
def test_ties_fall_as_in_numpy(dtype):
    def orders(a):
        return np.sort(a, 0), np.argsort(a), np.argsort(a, 0), np.argsort(a[::2], kind="stable")

    assert_same_bits(orders, (sample((90, 300), np.int8).astype(dtype),))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u8", "i4", "u4"])
def test_one_long_line_is_sorted_in_parts(dtype):
    def orders(a):
        return np.sort(a), np.argsort(a, stable=True)

    rng, size = np.random.default_rng(0), 150_000
    any_bits = rng.integers(0, 256, size * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    # One outlier leaves no room for the bits in which the others differ.
    close = np.ones(size, dtype).view(f"u{any_bits.itemsize}") + rng.integers(
        0, 999, size, np.uint16
    )
    close[7] = 2 ** (8 * close.itemsize - 2)
    few = (rng.integers(-2, 2, size) * rng.choice([-1.0, 1.0], size)).clip(-9 * ("u" not in dtype))
    lines = any_bits, close.view(dtype), few.astype(dtype), np.arange(size, dtype=dtype) % 40_000
    for threads in (2, 5):
        with df.config.override(threads=threads):
            assert_same_bits(orders, *((a,) for a in (*lines, any_bits[:100], lines[1][::-1])))


def test_a_loop_of_sorts_runs_on_threads():
    def medians(cube):
        out = np.empty(cube.shape[:2])
        for i in range(cube.shape[0]):
            for j in range(cube.shape[1]):
                out[i, j] = np.sort(cube[i, j])[cube.shape[2] // 2]
        return (out,)

    cube = sample((20, 30, 400))
    outer = nodes(traced(medians, cube).optimize(), ir.Map)[0]
    assert outer.schedule is ir.Schedule.THREADS and outer.contains(ir.HostCall)
    assert_same_bits(medians, (cube,))
    agree(medians, cube[:2, :3, :40])


def head(a, k):
    return (np.argsort(a)[:, :k],)


def tail(a, k):
    return (np.argsort(a, stable=True)[:, ::-1][:, :k] + 0,)


def of_columns(a, k):
    order = np.argsort(a.T, axis=0)
    return (order[1 : k + 1] - order[0],)


@pytest.mark.parametrize(("function", "dtype"), [(head, "f8"), (tail, "f4"), (of_columns, "i8")])
def test_only_the_end_that_is_read_is_sorted(function, dtype):
    a = (sample((8, 500)) * 1e6).astype(dtype)
    a[1], a[2] = np.sort(a[1]), np.sort(a[2])[::-1]
    a[3], a[4, ::2] = a[3] // 1e6, 0
    if a.dtype.kind == "f":
        a[5, 3:], a[6, 7], a[7, :3] = np.nan, np.nan, (-np.inf, np.inf, -0.0)
    assert nodes(traced(function, a, 3).optimize(), ir.HostCall)[0].scalars
    assert_same_bits(function, *((a, k) for k in (3, 1, 0, 30, 31, 32, 499, 600)))


def test_an_order_that_is_read_at_computed_places_is_sorted_whole():
    def chosen(a, places):
        order = np.argsort(a)
        return order[:2] + 0, order[places]

    assert_same_bits(chosen, (sample(900), np.array([450, -1])))


def test_python_makes_the_call_if_numpy_lacks_the_ufunc(monkeypatch):
    def spectrum(a):
        return np.fft.ifft(a)

    monkeypatch.setattr(routines, "ufunc", lambda name: None)
    assert "call->routines->loop" not in traced(spectrum, sample(9)).code()
    agree_with(compiled := df.program(spectrum), spectrum, sample(9))
    assert assembly.__name__ in with_modules_entered(compiled, sample(9))[1]


def parted(a, k):
    return np.argpartition(a, k, axis=0)


@pytest.mark.parametrize("shape", [100_000, (400, 300)])
def test_a_large_result_of_a_call_through_python_is_numpys(shape):
    compiled = df.program(parted)
    for a in layouts(sample(shape)) if isinstance(shape, tuple) else [sample(shape)]:
        first, second = compiled(a, 7), compiled(a, 300)
        assert np.array_equal(first, parted(a, 7)) and np.array_equal(second, parted(a, 300))


def test_a_large_result_is_allocated_where_it_is_to_go():
    compiled, a = df.program(parted), sample(100_000)
    compiled(a, 7)
    addresses = []

    def spy(frame, event, value):
        if event == "return" and frame.f_code.co_name == "argpartition":
            addresses.append(value.ctypes.data)

    sys.setprofile(spy)
    try:
        result = compiled(a, 7)
    finally:
        sys.setprofile(None)
    assert addresses == [result.ctypes.data]


def test_a_routine_that_fails_leaves_numpys_allocator_in_place():
    def inverse(a):
        return np.linalg.pinv(a)

    a = np.full((200, 200), np.nan)
    agree_raising_with(df.program(inverse), np.linalg.LinAlgError, inverse, a)
    assert np._core.multiarray.get_handler_name() == "default_allocator"
