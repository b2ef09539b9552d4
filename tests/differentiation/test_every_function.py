"""Each function's derivative agrees with central differences in both modes, or is refused.

A case is a call as source text, on names from `OPERANDS`. It is differentiated with respect to all
of those that hold floats or complex numbers, so a literal stands for what is kept constant.
"""

import cmath
import functools
import linecache
import math
import re
import warnings

import numpy as np
import pytest
import scipy

import dataflow as df
from benchmarks.floor import table as floor
from benchmarks.floor.row import calls, family
from docs.functions import NUMERICAL, functions_of
from tests.support import fresh

STEP = 1e-6
TOLERANCES = {np.float64: 2e-6, np.float32: 5e-4}
_MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 3, 0], [4, 5, 0, 6]])
GLOBALS = {
    **{"np": np, "poly": np.polynomial, "math": math, "cmath": cmath, "scipy": scipy},
    **{"sp": scipy.special, "la": scipy.linalg, "nd": scipy.ndimage},
    "distance": scipy.spatial.distance,
    **{"CSR": scipy.sparse.csr_array(_MATRIX), "CSC": scipy.sparse.csc_array(_MATRIX)},
    **{
        "COO": scipy.sparse.coo_array(_MATRIX),
        "COMPLEX_CSR": scipy.sparse.csr_matrix(_MATRIX * 2j),
    },
}


def _operands():
    rng = np.random.default_rng(0)

    def real(*shape, low=-0.9, high=0.9):
        return rng.uniform(low, high, shape)

    def complexes(*shape):
        return real(*shape) + 1j * real(*shape)

    def holed(a):
        a.flat[1] = np.nan
        return a

    def gram(a):
        return a @ a.conj().mT + np.eye(a.shape[-1])

    generic = {
        **{name: real(6) for name in ("x", "y", "z", "keys", "others", "ramp", "same")},
        **{name: real(6, low=1.1, high=2.9) for name in "uv"},
        **{name: real(6, low=0.1, high=0.9) for name in "pq"},
        **{name: real(4, 4) for name in "XYZ"},
        **{name: real(4) for name in ("row", "column")},
        **{name: real(4, 3) for name in ("points", "arrows", "TALL")},
        **{name: complexes(6) for name in "cd"},
        **{name: complexes(4, 4) for name in "CD"},
        **{"t": 0.7, "s": -0.4, "r": 1.8, "w": 0.3 + 0.6j, "taps": real(3), "crow": complexes(4)},
        **{"U": real(4, 4, low=1.1, high=2.9), "WIDE": real(3, 4), "CTALL": complexes(4, 3)},
        **{"near_one": 1 + real(6) / 9, "NEAR_ONE": 1 + real(4, 4) / 9},
        **{"holes": holed(real(6)), "HOLES": holed(real(4, 4))},
        **{"SPD": gram(real(4, 4)), "HPD": gram(complexes(4, 4)), "spds": gram(real(2, 3, 3))},
        **{"NEAR_EYE": np.eye(4) + real(4, 4) / 9, "BIG": real(7, 7) + 2 * np.eye(7)},
        **{"stack": real(2, 3, 3) + 2 * np.eye(3), "cstack": complexes(2, 3, 3) + 2 * np.eye(3)},
        **{"cube": real(2, 3, 4), "ccube": complexes(2, 3, 4), "KERNEL": real(2, 3)},
        **{"edges": np.array([-0.7, -0.1, 0.3, 0.8]), "bands": real(3, 4) + [[0], [3], [0]]},
    }
    special = {
        "zeros": np.zeros(3),
        "ones": np.ones(3),
        "czeros": np.zeros(3, complex),
        "zero": 0.0,
        "one": 1.0,
        "one_zero": np.array([0.5, -1.5, 0, 2, 0.7, 1]),
        "two_zeros": np.array([0, -1.5, 0, 2, 0.7, 1]),
        "ZEROS": np.zeros((3, 3)),
        "SOME_ZEROS": np.array([[0, 2, 3], [0.5, 0, 0], [1.5, -1, 2]]),
        "whole": np.array([1.0, 2, 3, 4]),
        "negative": np.array([-0.3, -1.4, -2.6]),
        "large": np.array([-800.0, -40, 40, 800]),
        "tiny": np.array([1e-200, -1e-30, 1e-12, -1e-8]),
        "on_real": np.array([0.5, -0.4], complex),
        "on_positive": np.array([0.5, 1, 2.5], complex),
        "past_one": np.array([1.5, 2.5], complex),
        "on_imaginary": np.array([0.5j, -0.4j]),
        "quadrants": np.array([1.5 + 2j, -1.5 + 2j, -1.5 - 2j, 1.5 - 2j]),
        "EYE": np.eye(3),
        "DIAGONAL": np.diag([3.0, 1, 2]),
        "SINGULAR": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]),
        "RANK_ONE": np.outer([1.0, 2, 3], [1, -1, 2]),
        "EMPTY": np.zeros((0, 3)),
    }
    mask, index = np.array([1, 0, 1, 1, 0, 0], bool), np.array([3, 0, 3, 5, 1, 0])
    discrete = {
        **{"n": 5, "m": 3, "i": index, "index": index, "small": index % 3, "mask": mask},
        **{
            "flags": np.roll(mask, 1),
            "order": rng.permutation(6),
            "starts": np.array([0, 2, 3, 5]),
        },
        **{"picks": np.array([2, 0, 2]), "INDEX": rng.integers(0, 4, (4, 4))},
        "ORDER": np.argsort(real(4, 4)),
    }
    return generic | special | discrete


OPERANDS = _operands()


def operands_of(call):
    names = re.findall(r"(?<![\w.'])[A-Za-z_]\w*\b(?![='])", call)
    return [name for name in dict.fromkeys(names) if name in OPERANDS]


def is_inexact(value):
    return np.asarray(value).dtype.kind in "fc"


def _seeded(call):
    return call.replace("rng.", "np.random.default_rng(0).")


# Differences cannot check what depends on rounding, and `taps` is no valid concentration.
# A full `svd` has a derivative only where the matrix is known to be square, which a graph's is not.
UNSUITABLE = re.compile(r"float16|float32|complex64|nextafter|spacing|dirichlet|svd\(")
# The timed calls cover NumPy. One that works in place is followed by the array that it changes.
TIMED = [
    _seeded(f"{row.call}, {row.operands[0]}" if row.is_in_place else row.call)
    for row in floor.ROWS
    if set(row.operands) <= OPERANDS.keys() and "np.random" not in row.call
    if any(is_inexact(OPERANDS[name]) for name in row.operands) and not UNSUITABLE.search(row.call)
]

ANALYTIC = "sin cos tan sinh cosh tanh exp exp2 expm1 log1p arcsin arccos arctan arcsinh arctanh"
ELEMENTWISE = [
    *family("np.{}(zeros)", f"{ANALYTIC} sinc i0 square"),
    *family(
        "np.{}(np.concatenate((quadrants, on_real, on_imaginary, czeros)))",
        f"{ANALYTIC} square sinc",
    ),
    *family(
        "np.{}(np.concatenate((quadrants, on_positive, on_imaginary)))",
        "log log2 log10 sqrt reciprocal abs angle sign emath.sqrt",
    ),
    *family("np.{}(large)", "tanh arctan arcsinh cbrt"),
    *family("np.{}(tiny)", "sinc i0 expm1"),
    *family("np.{}(ones)", "log sqrt cbrt reciprocal sinc"),
    *family("np.{}(x, x); np.{}(zeros, zeros * 2); np.{}(large, 0.0)", "logaddexp logaddexp2"),
    *family("np.{}(x, -np.inf)", "logaddexp logaddexp2 maximum"),
    *family("np.{}(x, x)", "maximum minimum fmax fmin hypot arctan2"),
    *family("np.{}(zeros, ones); np.{}(ones, zeros); np.{}(-ones, zeros)", "hypot"),
    *family("np.{}(holes, y); np.{}(y, holes)", "fmax fmin"),
    *family("np.{}(c, d); np.{}(x, c); np.{}(c, u)", "multiply divide subtract maximum"),
    *family("np.{}(x * 9, -u); np.{}(x * 9, u)", "fmod remainder"),
    *family("zeros ** {}; czeros ** {}; negative ** {}", "0 1 2 3 2.0"),
    *calls("""
        np.arccosh(quadrants); np.arccosh(past_one); np.arccosh(on_imaginary); np.abs(on_real)
        np.arctan2(zeros, ones); np.arctan2(ones, zeros); np.arctan2(-ones, zeros); c ** d; u ** c
        c ** x; 2 ** c; c ** -2; c ** 0.5; u ** zero; ones ** taps; 0.0 ** u; x ** small
        two_zeros ** small; negative ** -1; zeros ** np.arange(3.0); (-2.0) ** (c * 1)
        np.float_power(c, d); np.float_power(zeros, 2); np.abs(czeros) ** 2; np.abs(zeros) ** 2
        abs(np.emath.sqrt(negative)); np.angle(c, deg=True); np.angle(x)
        np.clip(x, y - 0.5, y + 0.5); np.clip(x, None, t); np.clip(x, t, s); np.heaviside(0.0, x)
        np.nan_to_num(holes, nan=t); np.where(x > 0, np.sqrt(x), x); np.where(mask, c, x)
        np.where(two_zeros != 0, np.exp(-1 / two_zeros ** 2), 0); np.copysign(x, -1)
        np.ldexp(x, -3); np.add(x, y, out=z, where=mask); np.sqrt(x, out=y, where=x > 0)
        c.real * c.imag; c.conj(); x.astype(complex) * w; np.round(c, 1)
        np.select([x > 0, x < 0], [np.log(x), np.sqrt(-x)])
        np.piecewise(x, [x > 0], [np.sqrt, np.cos]); np.nan_to_num(c)
    """),
]
REDUCTIONS = [
    *family(
        "np.{}(one_zero); np.{}(two_zeros); np.{}(SOME_ZEROS, axis=0); np.{}(one_zero * c)",
        "prod cumprod nanprod multiply.reduce multiply.accumulate",
    ),
    *family(
        "np.{}(c); np.{}(ccube, axis=1)", "sum mean var std cumsum cumprod prod max sort median"
    ),
    *family("np.{}(cube, axis=(0, 2), keepdims=True)", "sum prod max min std median ptp nanmean"),
    *family("np.{}(x, where=mask, initial=t)", "sum prod max min"),
    *family("np.{}(x, where=mask)", "mean var"),
    *family("np.{}(np.stack((x, x)), axis=0)", "max min median sort var"),
    *family("np.{}(EMPTY, axis=0)", "sum prod cumsum"),
    *family(
        "np.{}.reduce(u); np.{}.accumulate(U, 1); np.{}.reduceat(u, starts); np.{}.outer(u, v)",
        "subtract multiply divide minimum fmax hypot logaddexp logaddexp2",
    ),
    *family("np.{}.at(u, index, v), u", "subtract multiply divide minimum power logaddexp hypot"),
    *family("np.{}.accumulate(near_one)", "power arctan2"),
    *family("np.quantile(x, 0.35, method='{}')", "lower nearest midpoint hazen weibull"),
    *calls("""
        np.multiply.at(u, index, two_zeros), u; np.multiply.at(two_zeros, index, u), two_zeros
        np.sin.at(x, index), x; np.multiply.reduceat(two_zeros, starts); np.var(ones)
        np.quantile(x, t); np.quantile(X, p, axis=1); np.percentile(x, 50 * t); np.median(x[1:])
        np.nanquantile(holes, t); np.var(x, ddof=1); np.std(x, ddof=t)
        np.average(X, 0, U, returned=True); np.cov(x, y); np.cov(C); np.cov(x, aweights=u)
        np.corrcoef(x, y); np.corrcoef(C); np.gradient(x, t); np.gradient(row, edges, edge_order=2)
        np.trapezoid(x, y); np.trapezoid(x, dx=t); np.diff(x, 2, prepend=t); np.unwrap(x * 9)
        np.unwrap(x * 9, period=r); np.ediff1d(x, t, s); np.histogram(x, 3, (-1, 1), weights=y)
        np.histogram(x, edges, density=True); np.histogram(x, 3, weights=u, density=True)
        np.histogram2d(x, y, 2, weights=u); np.bincount(i, x, 9); np.cumsum(x[::-1])
        np.gradient(row, whole); np.logaddexp.reduce(zeros); np.average(x, weights=two_zeros)
        np.nanmax(cube, axis=(0, 2)); np.amax(cube, axis=(1, 2)); np.amin(cube.T); np.around(x, 1)
    """),
]
REARRANGING = [
    *family("np.pad(WIDE, (2, 5), '{}')", "wrap symmetric reflect maximum mean median linear_ramp"),
    *calls("""
        np.pad(x, 2, constant_values=t); np.pad(x, 2, 'linear_ramp', end_values=t)
        np.interp(x, edges, crow); np.interp(x, edges, row, t, s)
        np.interp(x * 3, edges, row, period=2.0); np.interp(x, edges[:3], ones)
        np.interp(zero, [-1, 0, 1], [-2, 0, 2]); np.interp(t, edges, row)
        np.interp(edges, edges, row); np.trim_zeros(np.pad(x, 1)); np.arange(s, r, t)
        np.linspace(x, y, 3); np.linspace(s, t, 4, retstep=True); np.linspace(t, t, 3)
        np.linspace(zero, w, 3); np.logspace(s, t, 3, base=r); np.geomspace(s, -r, 4)
        np.geomspace(w, r, 4); np.kaiser(5, r); np.kaiser(5, zero); np.fft.fftfreq(5, t)
        np.fft.rfftfreq(5, t); np.vander(two_zeros); np.vander(c, 3); np.array([[t, s], [1, t]])
        np.r_[x, t, y]; np.c_[x, y]; np.mgrid[s:t:3j]; np.full(3, w); x[index]; x[mask]
        X[picks, picks]; X[picks][:, ::-2]; X.flat[index]; X[X > 0]; x[x > 9]
        np.put(x, index, y), x; np.take(x, index * 3, mode='wrap'); np.copyto(x, x[::-1]), x
        np.copyto(x, y, where=mask), x; np.put_along_axis(X, INDEX, Y, 0), X; np.sort(holes)[:5]
        np.lib.stride_tricks.as_strided(x, (4, 3), (8, 8)) * 2; np.sort(c); np.unique(c)
        np.unique(np.tile(x, 2)); np.sort(np.tile(x, 3) + np.arange(18) / 7); np.unique(X, axis=0)
        np.partition(X, 1, axis=0)[1]; X.ravel('F'); X.T.reshape(2, 8); np.intersect1d(x, x[:3])
        sorted([t, s, r]); max(t, s, r); min(x); sum(x); abs(w); pow(r, t); divmod(r, t)
        round(t, 2); complex(t, s); float(x[0]); w.conjugate(); r % t; t ** 2; w ** w; zero ** 2
        s ** 3
    """),
]
PRODUCTS = [
    *family("np.{}(C, D); np.{}(X, crow)", "dot matmul inner vecdot kron"),
    *family("np.{}(c, d)", "vdot outer convolve dot"),
    *family("np.correlate(c, crow, '{}'); np.correlate(crow, c, '{}')", "valid same full"),
    *calls("""
        stack @ WIDE; taps @ cstack; stack[:, None] @ spds; np.dot(cube, TALL); X @ X; X @ X.T
        np.dot(t, X); EMPTY.T @ EMPTY; np.cross(CTALL, taps)
        np.tensordot(cube, TALL, ([2, 1], [0, 1])); np.einsum('ii', X); np.einsum('ii->i', C)
        np.einsum('ij,jk,kl', X, C, Y); np.einsum('...ij,j', stack, taps)
        np.einsum('i,i,i', x, x, c); np.einsum('ij->', X)
    """),
]
SYMMETRIC = "cholesky eigvalsh"
LINEAR_ALGEBRA = [
    *family(
        "np.linalg.{}(C); np.linalg.{}(stack); np.linalg.{}(cstack); np.linalg.{}(BIG)",
        "det slogdet inv pinv svdvals cond qr eigvals",
    ),
    *family(
        "np.linalg.{}(TALL); np.linalg.{}(WIDE); np.linalg.{}(CTALL); np.linalg.{}(CTALL.T)",
        "pinv svdvals qr",
    ),
    *family("np.linalg.{}(HPD); np.linalg.{}(spds); np.linalg.{}(DIAGONAL)", SYMMETRIC),
    *family("np.linalg.{}(EYE)", "det slogdet inv pinv cholesky"),
    *family("np.linalg.det({}); la.det({})", "SINGULAR RANK_ONE ZEROS"),
    *family("np.linalg.svd({}, full_matrices=False)", "X TALL WIDE stack CTALL"),
    *family("np.linalg.norm(x, {}); np.linalg.norm(c, {})", "0 1 2 3 0.5 -1 np.inf -np.inf"),
    *family("np.linalg.norm(TALL, {}); np.linalg.cond(C, {})", "1 -1 2 -2 np.inf 'fro' 'nuc'"),
    *family("np.linalg.matrix_power(stack, {})", "0 1 5 -2"),
    *family("np.linalg.lstsq({})", "TALL,row TALL,X WIDE,taps CTALL,crow"),
    *calls("""
        np.linalg.det(np.stack((SINGULAR, EYE))); np.linalg.det(SINGULAR * w)
        np.linalg.det(BIG * (np.arange(7) > 0)); np.linalg.det(ZEROS[:1, :1])
        np.linalg.solve(stack, taps); np.linalg.solve(stack, WIDE); np.linalg.solve(EYE, stack)
        np.linalg.solve(cstack[:, None], spds); np.linalg.solve(C, row); np.linalg.solve(X, crow)
        np.linalg.solve(BIG, BIG.T); np.linalg.cholesky(HPD, upper=True); np.linalg.eigh(X, 'U')
        np.linalg.eigvalsh(C, 'U'); np.linalg.eigvalsh(EYE).sum(); np.linalg.eigh(EYE)[0].sum()
        np.linalg.eigh(spds); np.linalg.eigh(DIAGONAL)[1] ** 2; abs(np.linalg.eigh(HPD)[1])
        abs(np.linalg.eig(C)[1]); np.linalg.eig(SPD); np.linalg.eig(C)
        np.linalg.svd(TALL)[1]; np.linalg.svd(TALL)[2]
        abs(np.linalg.svd(C)[0]); np.linalg.svd(SPD, hermitian=True); np.linalg.svdvals(EYE).sum()
        np.linalg.svd(X, compute_uv=False, hermitian=True); np.linalg.pinv(X, hermitian=True)
        np.linalg.pinv(np.outer(row, taps)); np.linalg.pinv(X, 0.5); np.linalg.qr(TALL, 'r')
        np.linalg.lstsq(np.outer(row, taps), column)[0]; np.linalg.lstsq(TALL, row)[0]
        np.linalg.qr(TALL, 'complete'); np.linalg.norm(zeros) ** 2
        np.linalg.norm(two_zeros); np.linalg.norm(two_zeros, 3); np.linalg.norm(ccube, axis=(0, 2))
        np.linalg.vector_norm(cube, axis=(0, 1), ord=r); np.linalg.norm(x, r)
        np.polyfit(x, y, 2, w=u); np.polyfit(row, TALL, 1)
        np.polyval(c, d); np.polyval(x, zeros); np.roots(crow); np.polyint(x, 2, t)
        np.poly1d(two_zeros)(x)
        np.linalg.det(np.stack((SOME_ZEROS, ZEROS, RANK_ONE))); np.linalg.solve(SOME_ZEROS, zeros)
    """),
]
SCIPY_LINEAR_ALGEBRA = [
    *family("la.{}(X); la.{}(C)", "det inv pinv expm svdvals"),
    *family("la.qr({})", "TALL CTALL"),
    *family("la.{}(stack)", "det inv expm"),
    *family("la.{}(HPD); la.{}(SPD, lower=True); la.{}(SPD, lower=False)", SYMMETRIC),
    *family("la.solve(SPD, row, assume_a='{}')", "gen sym pos diagonal tridiagonal banded"),
    *family("la.solve(HPD, C, assume_a='{}', lower=True)", "sym her pos"),
    *family("la.solve_triangular(HPD, crow, {}); la.solve_triangular(SPD, X, {}, True)", "0 1 'C'"),
    *family("la.lu_solve(la.lu_factor(C), crow, {})", "0 1 2"),
    *family("la.cho_solve(la.cho_factor(HPD, {}), C); la.cho_solve((SPD, {}), row)", "True False"),
    *calls("""
        la.solve(X, row); la.solve(C, D); la.solve(X, row, transposed=True); la.solve(stack, taps)
        la.solve(SPD, row); la.solve(DIAGONAL, taps); la.inv(SPD); la.inv(EYE); la.expm(ZEROS)
        la.solve(SPD, row, assume_a='upper triangular'); la.inv(SPD, assume_a='pos'); la.expm(X * 9)
        la.solve_triangular(X, row, unit_diagonal=True); la.lu_factor(X); la.lu_factor(TALL)
        la.lu_solve((SPD, np.arange(4)), row); la.cho_factor(SPD); la.eigh(X, SPD)
        abs(la.eigh(SPD)[1])
        la.eigvalsh(X, SPD); la.eigh(X, eigvals_only=True); la.eigh(X, subset_by_index=(0, 1))
        la.eigvalsh(X, subset_by_index=(1, 2)); la.eigvalsh(X, SPD, type=2); la.svd(TALL)
        la.svd(TALL, full_matrices=False); la.svd(WIDE, compute_uv=False); la.pinv(TALL)
        la.qr(TALL, mode='economic'); la.qr(TALL, mode='r'); la.qr(X, pivoting=True)
        la.solve_banded((1, 1), bands, row); la.solve_banded((2, 0), bands + 2, C)
    """),
]
FOURIER = [
    *family(
        """np.fft.{}(ccube, 5, 1, 'ortho'); np.fft.{}(c, 4, norm='forward'); np.fft.{}(x, 9)
        np.fft.{}(C, 3, 0, 'backward'); np.fft.{}(c, 14); scipy.fft.{}(ccube, 4, 1, 'ortho')""",
        "fft ifft irfft hfft",
    ),
    *family(
        """np.fft.{}(cube, 5, 1, 'ortho'); np.fft.{}(x, 4, norm='forward'); np.fft.{}(x[1:])
        np.fft.{}(X, 8, 0); np.fft.{}(x, 1); scipy.fft.{}(cube, 2, 1, 'forward')""",
        "rfft ihfft",
    ),
    *family(
        """np.fft.{}(ccube, (3, 5), (2, 0), 'ortho'); np.fft.{}(ccube, norm='forward')
        scipy.fft.{}(ccube, (4, 2))""",
        "fft2 ifft2 fftn ifftn irfft2 irfftn",
    ),
    *family("np.fft.{}(cube, (3, 5), (2, 0), 'ortho'); scipy.fft.{}(cube, (4, 3))", "rfft2 rfftn"),
    *family("scipy.fft.{}(ccube); scipy.fft.{}(C, (3, 5), norm='ortho')", "hfft2 hfftn"),
    *family("scipy.fft.{}(cube); scipy.fft.{}(X, (3, 5), norm='forward')", "ihfft2 ihfftn"),
    *(
        f"scipy.fft.{name}(x, {kind}, norm={norm!r})"
        for name in ("dct", "idct", "dst", "idst")
        for kind in (1, 2, 3, 4)
        for norm in (None, "ortho", "forward")
    ),
    *family("scipy.fft.{}(cube, 2, 5, 1); scipy.fft.{}(c, 3, 4)", "dct idct dst idst"),
    *family(
        "scipy.fft.{}(cube); scipy.fft.{}(X, 1, (3, 5), norm='ortho')", "dctn idctn dstn idstn"
    ),
    *family("scipy.fft.{}(x)", "fftshift ifftshift"),
    *calls("""
        scipy.fft.dct(x, norm='ortho', orthogonalize=False); scipy.fft.dst(x, 3, orthogonalize=True)
        np.fft.fftn(C, axes=(0, 0)); np.fft.fftn(C, (-1, 3), (0, 1))
        scipy.fft.fftfreq(4, t); scipy.fft.rfftfreq(4, t); scipy.fft.fft(x, workers=1)
    """),
]
FILTERS = [
    *family(
        """nd.correlate(X, KERNEL, mode='{}'); nd.convolve1d(X, taps, 0, mode='{}')
        nd.gaussian_filter(X, 0.8, mode='{}'); nd.uniform_filter(X, 3, mode='{}')""",
        "reflect constant nearest mirror wrap",
    ),
    *family("nd.{}(X)", "laplace sobel prewitt"),
    *family("nd.{}(X, 3)", "maximum_filter minimum_filter median_filter"),
    *family("nd.{}(x, 3)", "maximum_filter1d minimum_filter1d uniform_filter1d"),
    *family("scipy.signal.convolve2d(X, KERNEL, '{}')", "full same valid"),
    *family("scipy.signal.convolve2d(X, KERNEL, 'same', '{}')", "wrap symm"),
    *family(
        "distance.cdist(points, arrows, '{}'); distance.pdist(points, '{}')",
        "euclidean sqeuclidean cityblock cosine chebyshev minkowski",
    ),
    *calls("""
        nd.convolve(X, KERNEL); nd.convolve(X, KERNEL, origin=(0, 1)); nd.correlate1d(x, taps)
        nd.correlate(X, KERNEL, mode='constant', cval=t); nd.correlate(C, KERNEL)
        nd.correlate1d(x, [1.0, 2.0, 4.0]); nd.gaussian_filter1d(x, 0.8); nd.gaussian_filter(X, t)
        nd.gaussian_filter(X, 0.8, order=1); nd.rank_filter(X, 1, 3); nd.percentile_filter(X, 30, 3)
        nd.correlate(X, np.eye(2) * (1 + 0 * t)); nd.correlate(X, SOME_ZEROS); nd.convolve(x, zeros)
        scipy.signal.convolve2d(X, KERNEL, fillvalue=t); scipy.signal.convolve2d(C, KERNEL)
        scipy.signal.convolve2d(KERNEL, X); scipy.signal.lfilter([1.0, 0.5], [2.0, 0.3], x)
        scipy.signal.lfilter(taps, u[:3], x); scipy.signal.lfilter(taps, u[:2], C, 0)
        scipy.signal.lfilter(taps, u[:3], x, zi=y[:2]); scipy.signal.lfilter(taps, r, x)
        distance.cdist(points, points); distance.squareform(x); distance.pdist(points, w=u[:3])
        distance.squareform(distance.pdist(points)); distance.squareform(X, checks=False)
    """),
]
SCALARS = [
    *family(
        "math.{}(t)",
        """acos asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor
        frexp gamma lgamma log log10 log1p log2 modf radians sin sinh sqrt tan tanh trunc""",
    ),
    *family("math.{}(r, t); math.{}(t, r)", "atan2 copysign fmod hypot log pow remainder"),
    *family("math.{}(s)", "gamma lgamma cbrt fabs frexp modf"),
    *family(
        "cmath.{}(w); cmath.{}(-3 * w)",
        """acos acosh asin asinh atan atanh cos cosh exp log log10 phase polar sin sinh sqrt tan
        tanh""",
    ),
    *calls("""
        math.acosh(r); math.ldexp(t, 3); math.fsum(x); math.prod(one_zero); math.dist(x, y)
        math.hypot(t, s, r); math.hypot(zero, t); math.pow(zero, 2); math.pow(s, 3)
        math.log(one, r); cmath.rect(r, t); cmath.rect(r, zero); cmath.rect(zero, t)
        cmath.log(w, r); cmath.sqrt(s * w); cmath.exp(zero); cmath.exp(t); math.atan2(zero, t)
        math.fsum([t, s, -t]); math.fsum(zeros); math.remainder(zero, t); cmath.sin(1j * t + zero)
        math.hypot(t, t); math.lgamma(one)
    """),
]
RANDOM = [
    *map(_seeded, family("rng.{}(x, u)", "normal uniform laplace logistic gumbel lognormal")),
    *map(_seeded, family("rng.{}(u)", "exponential rayleigh gamma weibull pareto power poisson")),
    *map(_seeded, calls("x + u * rng.standard_normal(6); rng.choice(x, 3, p=u / u.sum())")),
    *map(_seeded, calls("rng.beta(u, v); rng.triangular(x, u, u + v); rng.normal(t, r, 3)")),
    *map(_seeded, family("rng.{}(u)", "chisquare dirichlet standard_gamma standard_t")),
    *map(_seeded, family("rng.{}(u, v)", "f noncentral_chisquare vonmises wald")),
    _seeded("rng.noncentral_f(u, v, p)"),
]
SMOOTH = "erf erfc exp10 exp2 expit expm1 exprel log_expit ndtr sinc softmax log_softmax logsumexp"
SPECIAL = [
    *family("sp.{}(x * 3); sp.{}(zeros)", SMOOTH),
    *family("sp.{}(large)", "erf erfc expit log_expit ndtr softmax log_softmax logsumexp"),
    *family("sp.{}(p)", "cbrt entr gamma gammaln log1p logit"),
    *family("sp.{}(whole); sp.{}(negative)", "gamma gammaln"),
    *family("sp.{}(c)", "erf gamma expm1 log1p softmax sinc"),
    *family("sp.{}(p, q); sp.{}(p, p); sp.{}(0.0, u)", "xlogy xlog1py rel_entr"),
    *family("sp.{}(zeros, 2.0)", "xlogy xlog1py"),
    *family("sp.{}(cube, axis=(0, 2)); sp.{}(np.where(mask, x, -np.inf))", "softmax logsumexp"),
    *calls("""
        sp.exprel(tiny); sp.logit(zeros + 0.5); sp.logsumexp(x, b=u); sp.logsumexp(np.r_[x, x])
        sp.logsumexp(taps, b=SOME_ZEROS[0])
    """),
]
SPARSE = family(
    "{} @ row; {} @ C; taps @ {}; {}.T @ WIDE; (t * {}) @ row; -{}.dot(X)",
    "CSR CSC COO COMPLEX_CSR",
)
SINGLE = [
    *family("np.{}(x)", "sin tanh exp sinc cbrt prod cumprod std median sort linalg.norm"),
    *family("np.{}(u, v)", "power hypot arctan2 logaddexp remainder convolve"),
    *family("np.{}(c)", "abs angle sqrt log tanh fft.fft fft.irfft var"),
    *family("np.linalg.{}(SPD)", "det slogdet inv cholesky eigvalsh svdvals pinv qr"),
    *family("sp.{}(p)", "erf gammaln expit logit logsumexp softmax ndtr"),
    *calls("""
        x * t; x * np.float64(2); X @ C; np.linalg.solve(SPD, row); np.fft.rfft(x)
        np.interp(x, edges, row); np.bincount(i, x); nd.gaussian_filter(X, 0.8)
    """),
]
CASES = [
    *(TIMED + ELEMENTWISE + REDUCTIONS + REARRANGING + PRODUCTS + LINEAR_ALGEBRA),
    *(SCIPY_LINEAR_ALGEBRA + FOURIER + FILTERS + SCALARS + RANDOM + SPECIAL + SPARSE),
]
# The cases that start like this are refused. To test a new rule, take its function out.
WITHOUT_RULE = (
    *family("np.{}(", "i0 roots linalg.cond linalg.eig linalg.eigvals"),
    *family(
        "nd.{}(",
        """maximum_filter maximum_filter1d median_filter minimum_filter minimum_filter1d
        percentile_filter rank_filter""",
    ),
    *family(
        _seeded("rng.{}("),
        """beta chisquare dirichlet exponential f gamma gumbel laplace logistic lognormal
        multivariate_normal noncentral_chisquare noncentral_f normal pareto permutation permuted
        power rayleigh shuffle standard_gamma standard_t triangular uniform vonmises wald
        weibull""",
    ),
    *family(
        "distance.cdist(points, arrows, '{}'); distance.pdist(points, '{}')",
        "cosine chebyshev minkowski",
    ),
    *calls("""
        distance.squareform(; sp.erf(c)
        sp.gamma(c); distance.pdist(points, w=; np.random.default_rng(0).choice(x, 3, p=
        la.pinv(C); la.qr(TALL); la.qr(CTALL); la.qr(X, pivoting=; la.svd(TALL);
        la.eigvalsh(X, SPD, type=; scipy.signal.lfilter(taps, u[:3], x, zi=y[:2])
        np.linalg.qr(TALL, 'complete'); la.eigh(X, subset_by_index=
        np.linalg.svd(CTALL,; np.linalg.svd(TALL)[2]
        np.linalg.svd(SPD, hermitian=; np.linalg.svd(X, compute_uv=False, hermitian=
        np.linalg.pinv(X, hermitian=; abs(np.linalg.eigh(HPD); abs(np.linalg.eig(
        abs(np.linalg.svd(C)
    """),
)
# The length of this result depends on the data, so a cotangent cannot be passed.
FORWARD_ONLY = calls("x.tolist()")
# These results are real or complex, by the data. Only one of the two takes a cotangent.
OF_TWO_TYPES = calls("np.emath.sqrt(u); np.real_if_close(c)")


# Differences cannot check what depends on rounding, so the slope is given.
SLOPES = {
    **dict.fromkeys(family("np.{}(x)", "float16 float32 float64 complex64"), 1),
    **dict.fromkeys(calls("np.astype(x, np.float32); np.nextafter(x, 9); math.nextafter(t, 9)"), 1),
    **dict.fromkeys(calls("np.spacing(x); math.ulp(t)"), 0),
}
# These take no floats, use only their shape or type, or give only integers or booleans.
NO_DERIVATIVE = """
    all any argwhere bartlett bitwise_and bitwise_count bitwise_invert bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor blackman bool bool_ broadcast_shapes
    count_nonzero datetime64 diag_indices empty empty_like flatnonzero fromfunction gcd hamming
    hanning identity indices invert iscomplexobj isnat isrealobj isscalar iterable ix_ lcm
    left_shift logical_and logical_not logical_or logical_xor longlong mask_indices ndarray ndindex
    nonzero ones ravel_multi_index result_type right_shift timedelta64 tri tril_indices triu_indices
    ubyte uint uint16 uint32 uint64 uint8 uintc uintp ulong ulonglong unravel_index ushort zeros
    chebgauss leggauss hermgauss hermegauss laggauss normalize_axis_index normalize_axis_tuple
    Generator PCG64 RandomState binomial geometric hypergeometric integers logseries multinomial
    multivariate_hypergeometric negative_binomial rand randint randn random random_integers
    random_sample seed standard_cauchy standard_exponential tomaxint zipf
    comb factorial isclose isfinite isinf isnan isqrt perm next_fast_len
"""


def functions_in(call):
    """The functions of modules that a call names."""
    for name in re.findall(r"(?<![\w.)])([a-z]+\.[\w.]+)\(", call):
        first, *rest = name.split(".")
        if first in GLOBALS:
            yield functools.reduce(getattr, rest, GLOBALS[first])


def _other_special_functions():
    """A call for each argument of each function of scipy.special that has no case."""
    covered = {function for call in SPECIAL for function in functions_in(call)}
    for name, function in functions_of("scipy.special").items():
        if function in covered:
            continue
        if isinstance(function, np.ufunc):
            count = function.nin
            positions = [k for k in range(count) if any(t[k] in "dD" for t in function.types)]
        else:
            count = 1 if name in ("factorial", "factorial2", "lambertw") else 2
            positions = [count - 1]
        for position in positions:
            yield f"sp.{name}({', '.join('u' if k == position else '2' for k in range(count))})"


CASES = list(dict.fromkeys(CASES))
DIFFERENTIABLE = [call for call in CASES if not call.startswith(WITHOUT_RULE)]
REFUSED = [*(call for call in CASES if call.startswith(WITHOUT_RULE)), *_other_special_functions()]


def function_of(call):
    source = f"def case({', '.join(operands_of(call))}):\n    return {call}\n"
    file = f"<{call}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), namespace := dict(GLOBALS))
    return namespace["case"]


def numbers_in(value):
    """The floats and complex numbers in a result, as one vector."""
    if isinstance(value, tuple | list):
        return np.concatenate([np.zeros(0), *map(numbers_in, value)])
    return np.ravel(value) if is_inexact(value) else np.zeros(0)


def random_like(value, rng):
    """A tangent or a cotangent for a value."""
    if isinstance(value, tuple | list):
        parts = [random_like(part, rng) for part in value]
        return getattr(value, "_make", type(value))(parts)
    if not is_inexact(value):
        return None
    real, imaginary = rng.uniform(0.5, 1.5, (2, *np.shape(value)))
    drawn = real + 1j * imaginary if np.iscomplexobj(value) else real
    if isinstance(value, np.ndarray):
        return np.asarray(drawn, value.dtype)
    return type(value)(drawn)


def with_precision(value, real):
    if isinstance(value, np.ndarray) and is_inexact(value):
        return value.astype(np.result_type(real, 1j) if np.iscomplexobj(value) else real)
    return value


def difference(function, args, directions):
    """The central difference of the plain function, along a direction for some positions."""

    def at(step):
        moved = [with_precision(arg, np.float64) for arg in fresh(args)]
        for k, direction in directions.items():
            moved[k] = moved[k] + step * with_precision(direction, np.float64)
        return numbers_in(function(*moved))

    return (at(STEP) - at(-STEP)) / (2 * STEP)


def gradient_by_differences(function, args, k, cotangent):
    """As in JAX, a complex gradient is the conjugate of the direction of steepest ascent."""
    gradient = np.zeros(np.shape(args[k]), np.result_type(args[k], np.float64))
    for index in np.ndindex(gradient.shape):
        for unit in (1, 1j) if np.iscomplexobj(gradient) else (1,):
            direction = np.zeros_like(gradient)
            direction[index] = unit
            change = difference(function, args, {k: direction if index else direction.item()})
            gradient[index] += np.conj(unit) * (change @ numbers_in(cotangent)).real
    return gradient


def assert_close(got, want, real):
    assert np.isfinite(want).all(), "the case is not at a smooth point"
    scale = max(1, np.abs(want).max(initial=0))
    np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCES[real] * scale)


def inexact_positions(args):
    return tuple(k for k, arg in enumerate(args) if is_inexact(arg))


def check(function, args, mode, real=np.float64):
    rng, argnums = np.random.default_rng(1), inexact_positions(args)
    graph = df.program(function).graph(*args).apply("differentiate", mode=mode, argnums=argnums)
    with warnings.catch_warnings(action="ignore"):
        want = function(*fresh(args))
        if mode == "jvp":
            tangents = {k: random_like(args[k], rng) for k in argnums}
            value, tangent = graph.run(*fresh(args), tuple(tangents.values()))
            assert_close(numbers_in(tangent), difference(function, args, tangents), real)
            assert numbers_in(tangent).dtype == numbers_in(value).dtype
        else:
            cotangent = random_like(want, rng)
            value, gradients = graph.run(*fresh(args), cotangent)
            for k, gradient in zip(argnums, gradients, strict=True):
                assert_close(gradient, gradient_by_differences(function, args, k, cotangent), real)
                assert np.result_type(gradient) == np.result_type(args[k])
    assert_close(numbers_in(value), numbers_in(want), real)


def arguments_of(call, real=np.float64):
    return [with_precision(OPERANDS[name], real) for name in operands_of(call)]


@pytest.mark.parametrize("call", DIFFERENTIABLE)
@pytest.mark.sampled(one_in=37)
def test_agrees_with_differences(call):
    function = function_of(call)
    check(function, arguments_of(call), "jvp")
    if call not in (*FORWARD_ONLY, *OF_TWO_TYPES):
        check(function, arguments_of(call), "vjp")


@pytest.mark.parametrize("call", SINGLE)
@pytest.mark.sampled(one_in=11)
def test_single_precision(call):
    function = function_of(call)
    for mode in ("jvp", "vjp"):
        check(function, arguments_of(call, np.float32), mode, np.float32)


@pytest.mark.parametrize(("call", "slope"), SLOPES.items())
def test_known_slope(call, slope):
    function, (arg,) = function_of(call), arguments_of(call)
    graph, rng = df.program(function).graph(arg), np.random.default_rng(1)
    given = random_like(arg, rng)
    tangent = graph.apply("differentiate", mode="jvp", argnums=(0,)).run(arg, (given,))[1]
    np.testing.assert_allclose(tangent, slope * given, rtol=1e-3)
    given = random_like(function(arg), rng)
    (gradient,) = graph.apply("differentiate", mode="vjp", argnums=(0,)).run(arg, given)[1]
    np.testing.assert_allclose(gradient, slope * np.real(given), rtol=1e-3)


def assert_refused(call, derivative):
    function = function_of(call)
    with pytest.raises(df.UnsupportedError) as raised:
        derivative(function, arguments_of(call))
    assert raised.value.source.file == function.__code__.co_filename


def forward(function, args):
    rng = np.random.default_rng(1)
    return df.jvp(function, args, [random_like(arg, rng) for arg in args])


def reverse(function, args):
    return df.vjp(function, *args)


@pytest.mark.parametrize("call", REFUSED)
@pytest.mark.sampled(one_in=53)
def test_is_refused(call):
    assert_refused(call, forward)
    assert_refused(call, reverse)


@pytest.mark.parametrize("call", FORWARD_ONLY)
def test_is_refused_in_reverse(call):
    assert_refused(call, reverse)


def test_only_the_richer_of_two_types_takes_a_cotangent():
    root, x = function_of("np.emath.sqrt(u)"), np.array([4.0, -1.0])
    np.testing.assert_allclose(df.vjp(root, x)[1](np.ones(2))[0], [0.25, 0], atol=1e-12)
    with pytest.raises(TypeError, match="same types on every path"):
        df.vjp(root, abs(x))[1](np.ones(2))


def test_each_refusal_has_a_case():
    assert [start for start in WITHOUT_RULE if not any(c.startswith(start) for c in CASES)] == []


def test_every_function_has_a_case():
    cases = [*CASES, *REFUSED, *SLOPES]
    covered = {function for call in cases for function in functions_in(call)}
    methods = {name for call in cases for name in re.findall(r"\.(\w+)\(", call)}
    missing = [
        f"{path}.{name}"
        for path in NUMERICAL
        for name, function in functions_of(path).items()
        if function not in covered and name not in NO_DERIVATIVE.split()
        if not (path.startswith(("numpy.ndarray", "numpy.random")) and name in methods)
    ]
    assert missing == []
