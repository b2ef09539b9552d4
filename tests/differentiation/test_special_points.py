"""Derivatives at points where a function is smooth but its formula has a special case."""

import cmath
import math

import numpy as np
import pytest
from scipy import ndimage, special

import dataflow as df
from tests.differentiation.support import assert_derivatives

AXES = np.array([0.5, -0.5, 0.4j, -0.4j, 0, complex(-0.0, -0.0), complex(0.5, -0.0)])
ZEROS = np.array([0.0, -0.0, 1e-30, -1e-12, 0.5])
NODES, SAMPLES = np.arange(4.0), np.array([1.0, 4, 2, 7])


def total(x):
    """A sum with unequal weights, in which errors do not cancel."""
    x = np.ravel(x)
    return np.sum((x.real + 0.7 * x.imag) * np.sqrt(np.arange(len(x)) + 1.0))


def of(function):
    return lambda x: total(function(x))


SMOOTH = {
    **{
        f"complex {f.__name__}": (of(f), AXES)
        for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.sinc)
        + (np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh)
    },
    "complex arccosh": (of(np.arccosh), np.array([1.5, complex(1.5, -0.0), 0.4j, -0.4j])),
    "rect": (lambda x: cmath.rect(x[0], x[1]).imag, np.array([2.0, 0])),
    "exprel": (of(special.exprel), ZEROS),
    "log_expit": (of(special.log_expit), ZEROS),
    "sinc": (of(np.sinc), ZEROS),
    "modf": (lambda x: total(np.modf(x)[0]), ZEROS),
    "xlogy": (lambda x: total(special.xlogy(x, 2.0) + special.xlog1py(x, x + 2)), ZEROS),
    "logsumexp": (lambda b: special.logsumexp(SAMPLES, b=b), np.array([0.0, 1, 2, 0])),
    "remainder": (lambda x: math.remainder(x[0], 0.7) + math.remainder(x[1], 0.7), ZEROS),
    "exponent of a half": (lambda x: total((SAMPLES * x[0]) ** x[1]), np.array([1.0, 0.5])),
    "fsum of zeros": (lambda x: math.fsum(x), np.zeros(3)),
    "fsum that cancels": (lambda x: math.fsum(x), np.array([1.0, -1, 0.1, 0, 0.2])),
    "even coordinates": (lambda x: total(np.gradient(SAMPLES, x, edge_order=2)), NODES),
    "flat table": (lambda fp: total(np.interp(NODES / 3 + 0.25, NODES, fp)), -np.zeros(4)),
    "at a node": (lambda x: total(np.interp(x, NODES, 2 * NODES)), NODES[1:3]),
    "moving a node": (lambda xp: np.interp(1.0, xp, 2 * NODES), NODES),
    "zero weights": (
        lambda w: total(ndimage.convolve(SAMPLES, w, mode="wrap")),
        np.array([0.0, 1, 1e-17]),
    ),
    "a zero weight on a NaN": (
        lambda w: ndimage.correlate(np.array([1.0, 4, 2, np.nan]), w)[1],
        np.array([1.0, 2, 0]),
    ),
    "constant leading zero": (lambda p: total(np.polymul(p * NODES, SAMPLES)), SAMPLES),
    "solve with zeros": (
        lambda a: total(np.linalg.solve(a.reshape(2, 2), SAMPLES[:2])),
        np.array([0.0, 1, 2, 0]),
    ),
    "order of a norm": (
        lambda p: np.linalg.norm(SAMPLES, p[0]) + np.linalg.norm(SAMPLES, p[1]),
        np.array([1.0, 2.0]),
    ),
    "singular det": (lambda a: np.linalg.det(a.reshape(2, 2)), np.array([0.0, 1, 0, 2])),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_derivative_at_a_special_point(name):
    assert_derivatives(*SMOOTH[name])


def test_modf_at_whole_numbers():
    x = np.array([-2.0, 2.0])
    gradient = df.grad(lambda x: np.modf(x)[0].sum()).graph(x).run(x)
    np.testing.assert_equal(gradient, 1)


def test_the_last_quantile_has_the_slope_from_below():
    assert df.grad(lambda q: np.quantile(SAMPLES, q)).graph(1.0).run(1.0) == 9


def test_a_dropped_coefficient_has_no_finite_derivative():
    p = np.array([0.0, 1.0])
    gradient = df.grad(lambda p: np.polyval(np.polymul(p, SAMPLES[:2]), 2.0)).graph(p).run(p)
    assert not np.isfinite(gradient[0])
    assert gradient[1] == 6
