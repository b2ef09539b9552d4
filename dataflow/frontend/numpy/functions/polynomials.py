"""Polynomials as arrays of coefficients: NumPy's classic functions, and its orthogonal series."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Value
from dataflow.frontend.numpy.functions.statistics import inexact
from dataflow.frontend.numpy.linalg.solvers import on_host
from dataflow.frontend.numpy.primitives.intrinsics import decided, refuse, static
from dataflow.frontend.numpy.primitives.releases import EIGENVALUES_ARE_COMPLEX
from dataflow.frontend.numpy.primitives.shapes import operand
from dataflow.frontend.numpy.primitives.ufuncs import plus_zero
from dataflow.frontend.registry import implements, intrinsic
from dataflow.frontend.sequences.iterables import as_sequence, items, unrollable


@intrinsic
def _unrolled(emitter: Emitter, iterable: Value) -> Value:
    """Return a short iterable as a list, so that a loop over it is unrolled and can fuse."""
    sequence = as_sequence(emitter, iterable)
    is_short = sequence and unrollable(emitter, sequence.length)
    return items(emitter, iterable) if is_short else iterable


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    value = np.zeros_like(x)
    for coefficient in _unrolled(np.asarray(p)):
        value = value * x + coefficient
    return value


@implements(np.poly1d)
def poly1d(coefficients: Any, /) -> Any:
    """Return the polynomial as a function. Calling it is the only supported use."""
    if np.ndim(coefficients) > 1:
        raise ValueError("Polynomial must be 1d only.")
    p = np.atleast_1d(coefficients)
    p = p if decided(len(p) > 0) else np.zeros(1, p.dtype)
    return lambda x: np.polyval(p, x)


@implements(np.roots)
def roots(p: Any) -> Any:
    """Return the eigenvalues of the companion matrix, and a zero for each trailing 0 in `p`."""
    p = np.atleast_1d(p)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    if not np.any(p):
        return np.zeros(0)
    leading = np.trim_zeros(p, "f")
    core = np.trim_zeros(leading, "b").astype(inexact(p.dtype))
    if len(core) == 1:
        return np.zeros(len(leading) - 1)
    companion = np.eye(len(core) - 1, k=-1, dtype=core.dtype)
    companion[0] = -core[1:] / core[0]
    found = np.pad(np.linalg.eigvals(companion), (0, len(leading) - len(core)))
    if EIGENVALUES_ARE_COMPLEX and not np.iscomplexobj(core) and not np.any(found.imag):
        return found.real
    return found


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = np.asarray(p)
    if p.ndim != 1:
        refuse("The coefficients must have one axis.", "Take one polynomial at a time.")
    for _ in _unrolled(range(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    m, p = static(m, "The order of an integral"), np.asarray(p)
    constants = np.atleast_1d(0.0 if k is None else k)
    if m < 0 or (len(constants) < m and len(constants) != 1):
        raise ValueError("the order must be positive, with one constant or one for each integral")
    if m > 1 and decided(len(constants) == 1):
        constants = constants[0] * np.ones(m)
    for step in _unrolled(range(m)):
        p = np.concatenate((p / np.arange(len(p), 0, -1), [constants[step]]))
    return p


def _termwise(ufunc: Any, a1: Any, a2: Any) -> Any:
    a, b = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(len(a), len(b))
    return ufunc(np.pad(a, (length - len(a), 0)), np.pad(b, (length - len(b), 0)))


implements(np.polyadd)(partial(_termwise, np.add))
implements(np.polysub)(partial(_termwise, np.subtract))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))


def _without_leading_zeros(p: Any) -> Any:
    p = np.atleast_1d(p) if np.size(p) else np.zeros(1, np.asarray(p).dtype)
    start = np.min(np.arange(len(p)), initial=len(p) - 1, where=p != 0)
    return _despite(p[start:], p[:start])


def _despite(kept: Any, zeros: Any) -> Any:
    """Return the coefficients that are left once `zeros` are dropped.

    The length of the result jumps if one of those changes, so there is no derivative with respect
    to them. The root of zero makes it come out as an infinity or a NaN, and not as a plausible 0.
    """
    if kept.dtype.kind not in "fc":
        return kept
    return plus_zero(kept, np.sum(np.sqrt(zeros[:, None] + np.zeros_like(kept)), 0))


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    result = np.ones((len(x), len(x) if N is None else N), np.promote_types(x.dtype, int))
    powers = (result if increasing else result[:, ::-1])[:, 1:]
    np.cumprod(np.broadcast_to(x[:, None], powers.shape), 1, result.dtype, powers)
    return result


def _fitted(increasing: bool, x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    """Fit a polynomial by least squares on a Vandermonde matrix with scaled columns."""
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if np.ndim(deg):
        refuse("Fitting a list of degrees is not supported.", "Use np.linalg.lstsq.")
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) == 0 or not decided(len(x) == len(y)):
        raise TypeError("expected a non-empty vector x, and a value of y for each of its points")
    powers = np.vander(x, int(deg) + 1, increasing)
    if increasing:  # np.polynomial stays in the precision of x
        powers = powers.astype(x.dtype)
    if w is not None:
        w = np.asarray(w) + 0.0
        if w.ndim != 1 or not decided(len(w) == len(x)):
            raise TypeError("expected one weight for each point")
        powers, y = powers * w[:, None], (y.T * w).T
    # Columns of equal length keep the problem well conditioned.
    lengths = np.linalg.norm(powers, axis=0)
    lengths = np.where(lengths == 0, 1, lengths) if increasing else lengths
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    return (np.linalg.lstsq(powers / lengths, y, cutoff)[0].T / lengths).T


implements(np.polyfit)(partial(_fitted, False))
implements(polynomial.polyfit)(partial(_fitted, True))


def _series(x: Any, c: Any, tensor: Any) -> Any:
    """Convert the points and the coefficients of a series so that they broadcast."""
    x, c = operand(x), np.atleast_1d(c)
    c = np.asarray(c, inexact(c.dtype))
    if len(c) == 0:
        raise IndexError("a series needs at least one coefficient")
    return x, c[(...,) + (None,) * np.ndim(x)] if tensor and c.ndim > 1 else c


@implements(polynomial.polyval)
def power_series(x: Any, c: Any, tensor: Any = True) -> Any:
    x, c = _series(x, c, tensor)
    value = c[-1] + x * 0
    for coefficient in _unrolled(c[-2::-1]):
        value = coefficient + value * x
    return value


def _clenshaw(recurrence: Any, x: Any, c: Any, tensor: Any = True) -> Any:
    """Evaluate an orthogonal series by Clenshaw's algorithm.

    `recurrence(x, k)` returns u and w in P[k + 1] = u P[k] - w P[k - 1].
    """
    x, c = _series(x, c, tensor)
    if np.result_type(x).kind == "u" or np.result_type(x).char in "bh":  # NumPy's would wrap
        refuse("A series at narrow or unsigned integers is not supported.", "Convert to floats.")
    if decided(len(c) == 1):
        return c[0] + 0 * x
    x = np.asarray(x, np.result_type(x, c))[()]
    value = c[-1] + np.zeros_like(x)
    previous = np.zeros_like(value)[()]
    for k in _unrolled(range(len(c) - 2, -1, -1)):
        step = recurrence(x, k)[0] * value - recurrence(x, k + 1)[1] * previous
        value, previous = c[k] + step, value
    return value


_RECURRENCES = {
    chebyshev.chebval: lambda x, k: (min(k + 1, 2) * x, 1),
    legendre.legval: lambda x, k: ((2 * k + 1) / (k + 1) * x, k / (k + 1)),
    hermite.hermval: lambda x, k: (2.0 * x, 2 * k),
    hermite_e.hermeval: lambda x, k: (x, k),
    laguerre.lagval: lambda x, k: ((2.0 * k + 1 - x) / (k + 1), k / (k + 1)),
}
for _function, _recurrence in _RECURRENCES.items():
    implements(_function)(partial(_clenshaw, _recurrence))


def _gauss(rule: Any, deg: Any) -> Any:
    """Call NumPy for the points and weights of a Gauss rule, which come from an eigenproblem."""
    if deg <= 0:
        raise ValueError("deg must be a positive integer")
    return on_host(rule, [deg, deg], deg)


@implements(chebyshev.chebgauss)
def chebgauss(deg: Any) -> Any:
    deg = operator.index(deg)
    if deg <= 0:
        raise ValueError("deg must be a positive integer")
    return np.cos(np.pi * np.arange(1, 2 * deg, 2) / (2.0 * deg)), np.full(deg, np.pi / deg)


for _rule in (legendre.leggauss, hermite.hermgauss, hermite_e.hermegauss, laguerre.laggauss):
    implements(_rule)(partial(_gauss, _rule))
