"""Differences, gradients, integrals, convolutions and polynomials."""

import numpy as np
import pytest
from numpy import polynomial as series

from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    cases,
    layouts,
    raising_cases,
    sample,
)

V, M = sample(5), sample((3, 4), seed=1)
X = np.array([0, 0.5, 2, 2.25])


@pytest.mark.parametrize(
    "a", [*layouts(M), M.astype(np.float32), sample((3, 4), np.uint8), M * 1j], ids=range(7)
)
def test_layouts_and_dtypes(a):
    agree(lambda a: (np.diff(a, 2), np.gradient(a), np.trapezoid(a), np.polyval(a[0], a)), a)


@cases(
    (lambda a, k: (np.diff(a, k, 0), np.diff(a > 0), np.diff(a, 0), np.diff(a, 5)), M, 1),
    (lambda a: (np.diff(a, prepend=0), np.diff(a, axis=0, append=a[:1])), M.astype(np.float32)),
    (lambda a: (np.ediff1d(a), np.ediff1d(a, 9, [1, 2]), np.diff(a[:0], axis=0)), M),
    (lambda a, h: (np.gradient(a, h), np.gradient(a, h, 2, edge_order=2)), M, 0.1),
    (lambda a, x: (np.gradient(a, x, axis=1), np.gradient(a, 2, x, edge_order=2)), M, X),
    (lambda a: np.gradient(a, [1, 3, 5, 7]), np.array([1, np.nan, 2, 4])),
    (lambda a: (np.gradient(a[a > -2]), np.convolve(a[a > 0], a[a < 0], "same")), V),
    (lambda a, x: (np.trapezoid(a, x), np.trapezoid(a, dx=2, axis=0), np.trapezoid(a, a)), M, X),
    (lambda a: (np.trapezoid(a[:0]), np.unwrap(a * 3), np.unwrap(a[:0])), V),
    (lambda a: (np.unwrap(a, axis=0, period=4), np.unwrap(a, 4, period=5)), sample((3, 4), int)),
)
def test_differences_and_integrals(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: np.gradient(a), V[:1]),
    (ValueError, lambda a: np.gradient(a, a[1:]), V),
)
def test_errors_of_differences_and_integrals(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "a, v",
    [
        (V, np.array([np.inf, 1, 2, 3])),
        (sample(2, np.int8), sample(5, np.int8)),
        (sample(3, np.float32), sample(4, np.complex64)),
        (V > 0, V[:1] > 0),
        (V, V[:0]),
        (sample(19), sample(18, seed=1)),
    ],
)
def test_convolve_and_correlate(a, v, mode):
    agree_or_raise(
        ValueError, lambda a, v: (np.convolve(a, v, mode), np.correlate(a, v, mode)), a, v
    )


@cases(
    (lambda p, x: (np.polyval(p, x), np.polyval([1, 0, 2], x), np.polyval(p[:0], x)), V, 0.5),
    (lambda p, x: np.polyval(p, x), sample(20), V / 3),
    (lambda x, y, k: (np.polyfit(x, y[0], k), np.polyfit(x, y.T, 1, w=x + 1)), X, M, 2),
    (lambda x, y: series.polynomial.polyfit(x, y, 2), X, M[0]),
    (lambda p, x: np.poly1d(p)(x), V, M),
    *[(lambda p: np.roots(p), np.array(p)) for p in ([0, 1, -3, 2, 0], [1.0, 0, 4], [2, 0], [0])],
    (lambda k: (series.legendre.leggauss(k), series.hermite.hermgauss(3)), 4),
    (lambda k: (series.chebyshev.chebgauss(k), series.laguerre.laggauss(k)), 2),
    (lambda p: (np.polyder(p), np.polyder(p, 2), np.polyint(p), np.polyint(p, 2, [1, 2])), V),
    (lambda p: (np.polyadd(p, [1, 2]), np.polysub(1, p), np.polymul([0, 1, 2], p)), V),
    (lambda x, k: (np.vander(x), np.vander(x, k, True), np.vander(x, 0)), sample(3, np.int8), 4),
)
def test_polynomials(function, args):
    agree(function, *args)


@raising_cases(
    (TypeError, lambda x, y: np.polyfit(x, y, 1), X, V),
    (ValueError, lambda k: series.hermite_e.hermegauss(k), 0),
)
def test_errors_of_polynomials(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.parametrize(
    "evaluate",
    [
        *(series.polynomial.polyval, series.chebyshev.chebval, series.legendre.legval),
        *(series.hermite.hermval, series.hermite_e.hermeval, series.laguerre.lagval),
    ],
)
def test_series(evaluate):
    agree(lambda x, c: (evaluate(x, c), evaluate(x[0], [1, 2]), evaluate(x, c[0, :1])), V, M)
    agree(lambda x, c: evaluate(x, c), V / 3, sample(20))
