"""Elementwise functions that are not NumPy's ufuncs, and scipy.special."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from dataflow.ir.nodes import HostCall
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    layouts,
    refuses,
    sample,
)

EXTREMES = np.array([0.0, 0.3, 0.5, 1, 2.5, -0.7, -3, 40, -800, np.inf, -np.inf, np.nan])
INPUTS = [*layouts(sample((2, 3))), sample((0, 2)), sample(()), 1.25, EXTREMES]
INPUTS += [sample(3, code) for code in "efiB"]


@pytest.mark.parametrize("x", INPUTS)
def test_over_dtypes_and_layouts(x):
    def functions(x):
        rounded = np.round(x), np.round(x, 1), np.around(x * 9, -1), np.fix(x)
        bounded = np.clip(x, 1, 2), np.clip(x, None, 0.5), np.nan_to_num(x), np.sinc(x)
        tests = np.isposinf(x), np.isneginf(x), np.isclose(x, 1, 0.5), np.allclose(x, x)
        chosen = np.where(x > 0, x, 0), np.select([x > 1, x > 0], [x, 2 * x], 7)
        return rounded, bounded, tests, chosen, np.array_equal(x, x, equal_nan=True)

    agree(functions, x)


def test_complex_arguments():
    z = np.array([1.26 - 0.74j, complex(np.nan, np.inf)])
    agree(lambda z: (z.round(1), np.nan_to_num(z), np.isclose(z, z), np.sinc(z[0])), z)


def test_options():
    def options(x, y, digits):
        np.round(x, digits, out=y)
        np.clip(y, min=x[1], max=[3], out=y)
        close = np.isclose(x, y, atol=x, equal_nan=True), np.array_equal(x, y[1:])
        return close, np.nan_to_num(x, copy=False, nan=-1, posinf=9)

    agree(options, EXTREMES, np.zeros_like(EXTREMES), 1)


def test_invalid_choices():
    agree_raising(TypeError, lambda x: np.select([x], [x]), sample(2))
    agree_raising(ValueError, lambda x: np.select([x > 0], [x, x]), sample(2))
    agree_raising(ValueError, lambda x: np.piecewise(x, [x > 0], [1, 2, 3]), sample(2))


@pytest.mark.parametrize("x", [sample(5), sample((2, 2), int), sample(0)])
def test_piecewise(x):
    def pieces(x):
        three = np.piecewise(x, [x < 0, x > 2], [lambda v, k: v * k, 1.5, lambda v, k: k], 3)
        return three, np.piecewise(x, [x > 0], [np.sqrt])

    agree(pieces, x)


@np.vectorize
def ramp(x, slope=1):
    return 0 if x < 0 else slope * x


@pytest.mark.parametrize("x", [sample((2, 2), "f"), -sample(3), sample(0), 2.0])
def test_vectorize(x):
    agree_or_raise(ValueError, lambda x: ramp(x, slope=[[2], [3]]), x)
    agree(lambda x: np.vectorize(lambda v: (v + 1, v > 0), otypes=[int, float])(x), x)


def test_vectorize_refusals():
    total = np.vectorize(np.sum, signature="(n)->()")
    refuses(lambda x: total(x), sample(2), match="signature")
    refuses(lambda x: np.vectorize(lambda v: "text")(x), sample(2), match="anything but numbers")


def apply(functions, *args):
    return [function(*args) for function in functions]


UNARY = "erf erfc gamma gammaln ndtr expit log_expit logit entr exprel exp10 expm1 log1p cbrt"


@pytest.mark.parametrize("x", [EXTREMES, EXTREMES[:7].astype("f"), sample(3, int), 0.25])
def test_special_functions_that_compile(x):
    unary = [getattr(special, name) for name in UNARY.split()]
    agree(apply, unary, x)
    agree(apply, [special.xlogy, special.xlog1py, special.rel_entr], EXTREMES[:, None], x)
    assert not any(
        isinstance(node, HostCall) for node in build_graph(apply, [unary, x], {}).sdfg.walk()
    )


@pytest.mark.parametrize("x", [abs(sample((2, 2))), abs(sample(2, "f")), np.arange(3), 0.25])
def test_special_functions_that_scipy_computes(x):
    agree(
        apply,
        [special.j0, special.digamma, special.ndtri, special.sici, special.factorial, np.i0],
        x,
    )
    agree(apply, [special.jv, special.eval_legendre, special.comb, special.spherical_jn], 2, x)
    agree(lambda x: special.erf(x + 1j) * special.comb(5, 2, exact=True), x)


@pytest.mark.parametrize("x", [sample((2, 3)) * 400, sample((2, 3), "f"), EXTREMES.reshape(4, 3)])
def test_normalised_exponentials(x):
    def normalised(x):
        weighted = special.logsumexp(x, 1, b=np.array([1, 0, 2], x.dtype), keepdims=True)
        logs = special.logsumexp(x), special.logsumexp(x, axis=1), special.log_softmax(x, 0)
        return weighted, logs, special.softmax(x, axis=-1)

    agree(normalised, x)


def test_the_package_does_not_import_scipy():
    code = "import sys, dataflow.frontend.build_graph; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_log_expit_ends_in_negative_zero():
    special = pytest.importorskip("scipy.special")
    assert np.signbit(df.program(lambda x: special.log_expit(x))(np.array([800, np.inf]))).all()
