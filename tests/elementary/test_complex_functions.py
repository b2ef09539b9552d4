"""Complex functions on the axes, at infinity, at NaN and where a factor overflows."""

import os
import platform

import numpy as np
import pytest

import dataflow as df

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="C leaves some of these signs to the library"
)
PARTS = [0.0, -0.0, 0.75, -2.0, 4.0, 711.0, -1e300, np.inf, -np.inf, np.nan]
NUMBERS = np.array([complex(x, y) for x in PARTS for y in PARTS])
FUNCTIONS = [np.sinh, np.cos, np.tanh, np.arcsin, np.arccos, np.arctanh, np.exp, np.reciprocal]
if os.environ.get("TEST_FULL"):
    FUNCTIONS += [np.sin, np.cosh, np.tan, np.arcsinh, np.arccosh, np.arctan, np.exp2, np.expm1]
    FUNCTIONS += [np.log, np.log2, np.log10, np.log1p, np.sqrt]


def assert_same_parts(function, *operands):
    got = df.program(lambda *z: function(*z))(*operands)
    with np.errstate(all="ignore"):
        want = function(*operands)
    for x, y in ((got.real, want.real), (got.imag, want.imag)):
        np.testing.assert_allclose(x, y, rtol=1e-12)
        np.testing.assert_array_equal(np.signbit(x[y == 0]), np.signbit(y[y == 0]))


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_special_values(function):
    assert_same_parts(function, NUMBERS)


def test_powers_that_are_not_finite():
    z, w = (grid.ravel() for grid in np.meshgrid(NUMBERS, NUMBERS))
    is_special = ~(np.isfinite(z) & np.isfinite(w))
    assert_same_parts(np.power, z[is_special], w[is_special])
