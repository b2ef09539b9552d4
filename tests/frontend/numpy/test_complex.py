"""Complex numbers, Python's and NumPy's, and views of memory as another dtype."""

import numpy as np
import pytest

from tests.support import (
    agree,
    agree_raising,
    layouts,
    refuses,
    sample,
)

INVERSES = [np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh]


@pytest.mark.parametrize("z", [*layouts(sample((2, 3), "D")), sample(0, "F"), sample((), "F")])
def test_parts_are_views(z):
    def parts(z):
        z.real[...] += z.imag
        np.imag(z)[...] = 2
        return z.real, z.T.imag, z.imag.sum(), z.conj(), np.angle(z), np.angle(z, deg=True)

    agree(parts, z)


def test_flattening_a_part_copies_it():
    agree(lambda z: (z.real.ravel(), np.ascontiguousarray(z.imag)), sample((2, 2), "D"))


@pytest.mark.parametrize("flag", [0, 1])
def test_a_part_chosen_at_run_time(flag):
    def chosen(z, flags):
        part = z.real if flags[0] else z.imag
        return part * 2

    agree(chosen, sample(3, "D"), np.array([flag]))


@pytest.mark.parametrize(
    "x", [sample(3), sample(3, "i"), 2.5, 3, np.float32(-2), 1j, np.cdouble(2)]
)
def test_parts_of_anything(x):
    def parts(x):
        tests = np.iscomplexobj(x), np.isrealobj(x), np.iscomplex(x), np.isreal(x)
        return x.real, x.imag, x.conjugate(), np.real(x), np.angle(x), tests

    agree(parts, x)


def test_the_imaginary_part_of_reals_is_read_only():
    def write(x):
        x.imag[0] = 1

    agree_raising(ValueError, write, sample(2))


@pytest.mark.parametrize("imaginary", [1e-20, 1e-3])
def test_real_if_close(imaginary):
    agree(lambda z: np.real_if_close(z) + 1, sample(3) + 1j * imaginary)


def test_branch_cuts_and_infinities():
    def parts(z):
        return [(f(z).real.copy(), f(z).imag.copy()) for f in INVERSES]

    sides = [(x, y) for x in (2, -2, np.inf, -np.inf) for y in (0.0, -0.0)] + [(0, 0), (1e-9, 1e-9)]
    agree(parts, np.array([complex(*p) for side in sides for p in (side, side[::-1])]))
    agree(lambda z: (np.tanh(z), np.tan(z), np.sign(z)), np.array([800 + 1j, -2 - 900j, 0]))
    agree(lambda z: (np.arctanh(z), np.reciprocal(z)), np.array([1 + 1e-200j, -0.8 + 0.1j, 0]))


def test_python_arithmetic():
    def mandelbrot(x, y):
        c, z, steps = complex(x, y), 0, 0
        while abs(z) < 2 and steps < 9:
            z, steps = z**2 + c, steps + 1
        return z, steps, -c / (1 + c), 2**c, c**steps, c == x, bool(c), complex(x)

    agree(mandelbrot, 0.4, 0.3)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: 1 / z,
        lambda z: z**-1,
        lambda z: z < 1,
        lambda z: z // 2,
        lambda z: ~z,
        lambda z: float(z),
        lambda z: abs(z + 1.7e308 + 1.7e308j),
    ],
)
def test_python_errors(function):
    agree_raising((OverflowError, TypeError, ZeroDivisionError), function, 0j)


def test_pythons_complex_absorbs_a_float64():
    agree(lambda t, z: (1j * t * z, t * 1j * z), np.float64(2), sample(2, "F"))


@pytest.mark.parametrize("x", [abs(sample(3)), sample(3, "f"), -4])
def test_roots_that_turn_complex(x):
    agree(lambda x: np.emath.sqrt(x), x)


def test_conversions():
    def convert(z, x):
        x[0] = z[0]
        x[1:] = z[1:]
        return z.astype(np.float32), z.astype(bool), np.complex64(x[0]), z[0].item(), float(z[1])

    agree(convert, sample(3, "D"), sample(3))
    agree_raising(TypeError, lambda x, z: x.fill(z), sample(3), 1j)


@pytest.mark.parametrize("x", layouts(sample((2, 2), np.float32)))
def test_view_as_another_dtype(x):
    def flip(x):
        bits = x.view(np.uint32)
        bits ^= np.uint32(1 << 31)
        return bits, x.view(), x[0, 0].view(np.int32), (x > 0).view(np.uint8)

    agree(flip, x)


def test_a_view_of_another_size_is_refused():
    refuses(lambda x: x.view(np.uint8), sample(2), match="view of float64 as uint8")


def test_a_float64_dtype_is_not_taken_for_none():
    agree(lambda k: k.view(np.dtype(np.float64)), sample(3, np.uint64))
