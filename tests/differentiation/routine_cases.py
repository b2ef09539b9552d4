"""Calls of every routine: those that have a derivative, and those that are refused."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg as sl
import scipy.ndimage as ndi
from numpy import linalg
from scipy import signal
from scipy.spatial import distance

import dataflow as df

RNG = np.random.default_rng(0)


class Case(NamedTuple):
    routine: str
    function: Callable
    args: tuple
    message: str = ""  # of the refusal


def real(*shape):
    return RNG.normal(size=shape)


def cplx(*shape):
    return real(*shape) + 1j * real(*shape)


def regular(a):
    """Make both triangles those of a positive definite matrix. They still differ."""
    return a / 2 + 4 * np.eye(a.shape[-1])


def cases(routine, *rows):
    return [Case(routine, function, tuple(args)) for function, *args in rows]


def graded(a):
    """Give a matrix singular values on both sides of a relative cutoff of 0.3."""
    u, s, vh = linalg.svd(a, full_matrices=False)
    return u * np.array([2, 1.3, 0.4, 0.1])[: s.shape[-1]] @ vh


A, B, Z, STACK = (
    regular(real(4, 4)),
    regular(real(4, 4)),
    regular(cplx(4, 4)),
    regular(real(2, 3, 3)),
)
TALL, WIDE, V, COLUMNS, ZV = real(5, 3), real(3, 5), real(4), real(4, 2), cplx(4)
IMAGE, KERNEL, LINE = real(4, 5), real(2, 3), real(7)
PIVOTS, BANDS = np.array([2, 3, 2, 3], np.int32), real(4, 5) + [[0], [5], [0], [0]]

NUMPY = [
    *cases("matmul", (lambda a, b: a @ b, TALL, WIDE)),
    *cases(
        "solve", (linalg.solve, A, V), (linalg.solve, Z, COLUMNS), (linalg.solve, STACK, real(3))
    ),
    *cases("inv", (linalg.inv, Z)),
    *cases("det", (linalg.det, Z), (linalg.det, np.outer(V[:2], V[2:]))),
    *cases("slogdet", (linalg.slogdet, Z), (linalg.slogdet, STACK)),
    *cases("cholesky", (linalg.cholesky, Z), (lambda a: linalg.cholesky(a, upper=True), STACK)),
    *cases("eigh", (linalg.eigh, STACK), (lambda a: linalg.eigh(a, "U")[0], Z)),
    *cases("eigvalsh", (linalg.eigvalsh, Z)),
    *cases("svdvals", (linalg.svdvals, cplx(2, 3, 4))),
    *cases(
        "svd",
        (lambda a: linalg.svd(a, full_matrices=False), TALL),
        (lambda a: linalg.svd(a, full_matrices=False), real(2, 3, 4)),
        (lambda a: linalg.svd(a)[1], cplx(3, 4)),
    ),
    *cases(
        "qr",
        (linalg.qr, WIDE),
        (linalg.qr, cplx(2, 4, 3)),
        (lambda a: linalg.qr(a, "r"), cplx(3, 4)),
        (lambda a: linalg.qr(a, "complete")[1], TALL),
    ),
    *cases(
        "pinv",
        (lambda a: linalg.pinv(a, 0.3), graded(cplx(2, 5, 4))),
        (linalg.pinv, TALL),
        (lambda a: linalg.pinv(a, 0.1), np.eye(3)),
        (lambda a: linalg.pinv(a, rtol=0.3), graded(WIDE)),
        (lambda a, b: linalg.pinv(a @ b, rcond=1e-9), COLUMNS, real(2, 5)),
    ),
    *cases(
        "lstsq",
        (lambda a, b: linalg.lstsq(a, b, 0.3)[::3], graded(cplx(5, 4)), real(5, 2)),
        (lambda a, b: linalg.lstsq(a, b)[:2], TALL, cplx(5)),
        (lambda a, b: linalg.lstsq(a, b, -1)[0], WIDE, real(3)),
        (lambda x, y: np.polyfit(x, y, 2), LINE, real(7)),
    ),
    *cases("fft", (lambda x: np.fft.fft(x, 6, 0, "ortho"), IMAGE)),
    *cases("ifft", (lambda x: np.fft.ifft(x, 3), ZV)),
    *cases("rfft", (np.fft.rfft2, IMAGE)),
    *cases("irfft", (np.fft.irfft, ZV), (lambda x: np.fft.irfft(x, 5, norm="forward"), ZV)),
    *cases("sort", (np.sort, IMAGE)),
    *cases("partition", (lambda x: np.partition(x, 3)[3], LINE)),
    *cases("argsort", (lambda x: x[np.argsort(x)], LINE)),
    *cases("argpartition", (lambda x: x[np.argpartition(x, 3)[3]], LINE)),
]


def solving(**options):
    return lambda a, b: sl.solve(a, b, **options)


def inverting(**options):
    return lambda a: sl.inv(a, **options)


def triangular(**options):
    return lambda a, b: sl.solve_triangular(a, b, **options)


def factored(trans):
    return lambda lu, b: sl.lu_solve((lu, PIVOTS), b, trans)


SCIPY_LINALG = [
    *cases(
        "scipy.linalg.solve",
        (solving(assume_a="her", lower=True), Z, COLUMNS),
        (solving(assume_a="sym"), Z, ZV),
        (solving(assume_a="pos"), STACK, real(3)),
        (solving(transposed=True), A, V),
        (solving(assume_a="lower triangular", transposed=True), A, V),
        (solving(assume_a="her"), cplx(1, 1), cplx(1)),
        *(
            (solving(assume_a=x), A, V)
            for x in ("diagonal", "tridiagonal", "upper triangular", "banded")
        ),
    ),
    *cases(
        "scipy.linalg.inv",
        (sl.inv, STACK),
        (inverting(assume_a="pos", lower=True), Z),
        *((inverting(assume_a=x), Z) for x in ("sym", "her", "lower triangular")),
    ),
    *cases("scipy.linalg.det", (sl.det, Z), (sl.det, STACK)),
    *cases(
        "scipy.linalg.solve_triangular",
        (triangular(trans="C", lower=True), Z, COLUMNS),
        (triangular(unit_diagonal=True), STACK, real(3)),
        (triangular(trans=1), Z, ZV),
    ),
    *cases(
        "scipy.linalg.solve_banded",
        (lambda ab, b: sl.solve_banded((2, 1), ab, b), BANDS, cplx(5, 2)),
        (
            lambda ab, b: sl.solve_banded((1, 1), ab, b),
            np.stack([BANDS[:3], BANDS[:3] + 1]),
            real(5),
        ),
    ),
    *cases(
        "scipy.linalg.cho_solve",
        (lambda c, b: sl.cho_solve((c, True), b), Z, ZV),
        (lambda a, b: sl.cho_solve(sl.cho_factor(a), b), A, COLUMNS),
    ),
    *cases(
        "scipy.linalg.lu_solve",
        *((factored(trans), Z, ZV) for trans in range(3)),
        (lambda a, b: sl.lu_solve(sl.lu_factor(a), b), real(2, 3, 3), real(3, 2)),
    ),
    *cases(
        "scipy.linalg.cholesky", (sl.cholesky, Z), (lambda a: sl.cholesky(a, lower=True), STACK)
    ),
    *cases(
        "scipy.linalg.cho_factor",
        (lambda a: sl.cho_factor(a, lower=True)[0], Z),
        (lambda a: sl.cho_factor(a)[0], STACK),
    ),
    *cases(
        "scipy.linalg.lu_factor",
        *((lambda a: sl.lu_factor(a)[0], a) for a in (TALL, cplx(2, 3, 4))),
    ),
    *cases(
        "scipy.linalg.eigh",
        (sl.eigh, A, B),
        (lambda a: sl.eigh(a, lower=False, driver="evd"), STACK),  # "evr" flips signs at random
        (lambda a: sl.eigh(a, subset_by_index=(1, 2))[0], Z),
    ),
    *cases(
        "scipy.linalg.eigvalsh",
        (sl.eigvalsh, A, Z),
        (lambda a: sl.eigvalsh(a, lower=False, subset_by_index=(0, 0)), STACK),
    ),
    *cases(
        "scipy.linalg.svd",
        (lambda a: sl.svd(a, full_matrices=False), WIDE),
        (lambda a: sl.svd(a, compute_uv=False), Z),
        (sl.pinv, TALL),
    ),
    *cases("scipy.linalg.svdvals", (sl.svdvals, TALL)),
    *cases(
        "scipy.linalg.qr",
        (lambda a: sl.qr(a, mode="economic"), cplx(4, 3)),
        (lambda a: sl.qr(a, mode="r"), TALL),
        (lambda a: sl.qr(a)[1], WIDE),
        (lambda a: sl.qr(a @ a.T), WIDE),
    ),
    *cases(
        "scipy.linalg.expm", (sl.expm, cplx(3, 3)), (sl.expm, STACK), (sl.expm, np.zeros((2, 2)))
    ),
]


def transform(name, x, **options):
    function = getattr(scipy.fft, name)
    return Case(f"scipy.fft.{name}", lambda x: function(x, **options), (x,))


def fourier(kind):
    x = real(3, 4, 5) if kind in ("rfft", "ihfft") else cplx(3, 4, 5)
    yield transform(kind, x[0], n=7, axis=0, norm="forward")
    yield transform(kind + "2", x, norm="ortho")
    yield transform(kind + "n", x, s=(3, 4), axes=(2, 0))


def trigonometric(kind):
    yield transform(kind, IMAGE, n=6, axis=0, norm="ortho")
    for number in (1, 2, 3, 4):
        yield transform(kind + "n", cplx(3, 4), type=number, norm="forward" if number % 2 else None)
    yield transform(kind, LINE, type=1, n=5, orthogonalize=True)
    yield transform(kind, LINE, type=3, norm="ortho", orthogonalize=False)


SCIPY_FFT = [
    *(x for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for x in fourier(kind)),
    *(x for kind in ("dct", "idct", "dst", "idst") for x in trigonometric(kind)),
    transform("rfftn", IMAGE, s=(3, -1)),
    transform("fftn", IMAGE, workers=1),
    *cases(
        "scipy.fft.next_fast_len",
        (lambda x: scipy.fft.fft(x, scipy.fft.next_fast_len(len(x) + 4)), LINE),
    ),
]


def filtered(name, *args, **options):
    function = getattr(ndi, name)
    return Case(f"scipy.ndimage.{name}", lambda *arrays: function(*arrays, **options), args)


def convolving(*options):
    return lambda a, b: signal.convolve2d(a, b, *options)


FILTERS = [
    filtered("correlate", IMAGE, cplx(2, 3), mode="constant", cval=2.0, origin=(-1, 1)),
    filtered("correlate", IMAGE, real(3), axes=(0,), mode="grid-wrap"),
    filtered("convolve", cplx(4, 5), cplx(2, 4), mode="mirror", origin=(0, 1)),
    filtered("correlate1d", IMAGE, cplx(4), axis=0, mode="nearest", origin=1),
    *(filtered("convolve1d", real(3), real(10), mode=x) for x in ("reflect", "mirror", "wrap")),
    filtered("uniform_filter", IMAGE, size=(2, 3), mode=("wrap", "constant"), origin=(-1, 1)),
    filtered("uniform_filter", IMAGE, size=(1, 4)),
    filtered("uniform_filter1d", IMAGE, size=4, axis=0),
    filtered("gaussian_filter", IMAGE, sigma=(0.8, 1.1), order=(1, 2), mode="mirror"),
    filtered("gaussian_filter", cplx(3, 4), sigma=(0, 1.0), radius=2, axes=(1, 0)),
    filtered("gaussian_filter1d", IMAGE, sigma=0.9, axis=0, order=1, truncate=2.0),
    filtered("sobel", IMAGE, axis=0, mode=("wrap", "nearest")),
    filtered("prewitt", cplx(3, 4)),
    filtered("laplace", IMAGE, mode=("constant", "mirror"), cval=1.0),
    *cases(
        "scipy.signal.convolve2d",
        (convolving("same", "symm"), cplx(3, 4), cplx(4, 2)),
        (convolving("full", "fill", 2.0), cplx(3, 4), KERNEL),
        (convolving("valid", "wrap"), KERNEL, IMAGE),
        (convolving("full", "wrap"), KERNEL, IMAGE),
    ),
    *cases(
        "scipy.signal.lfilter",
        (lambda b, a, x: signal.lfilter(b, a, x, 0), cplx(2), np.array([2, 0.5, 0.2]), IMAGE),
        (lambda b, x: signal.lfilter(b, 2.0, x), real(3), LINE),
    ),
]
DERIVATIVES = [*NUMPY, *SCIPY_LINALG, *SCIPY_FFT, *FILTERS]


def refusal(routine, message, function, *args):
    return Case(routine, function, args, message)


SINE = df.callback(np.sin, returns=lambda x: np.empty_like(x))
REFUSALS = [
    refusal("callback", "has no derivative", lambda x: SINE(x), V),
    refusal("python", "`cond`", linalg.cond, A),
    refusal("hermitian_svd", "`svd`", lambda a: linalg.svd(a, hermitian=True)[1], A),
    refusal("svd", "full set", lambda a: linalg.svd(a)[0], TALL),
    refusal("svd", "phase", lambda a: linalg.svd(a, False)[0], Z),
    refusal("eigh", "phase", lambda a: linalg.eigh(a)[1], Z),
    refusal("qr", "full Q", lambda a: linalg.qr(a, "complete")[0], TALL),
    refusal("qr", "raw", lambda a: linalg.qr(a, "raw")[0], TALL),
    refusal("pinv", "one triangle", lambda a: linalg.pinv(a, hermitian=True), A),
    refusal("scipy.linalg.eigh", "type=2", lambda a, b: sl.eigh(a, b, type=2)[0], A, B),
    refusal("scipy.linalg.eigh", "subset", lambda a: sl.eigh(a, subset_by_index=(0, 1))[1], A),
    refusal("scipy.linalg.inv", "diagonal", inverting(assume_a="diagonal"), A),
    refusal("scipy.linalg.svd", "full set", lambda a: sl.svd(a)[2], WIDE),
    refusal("scipy.linalg.qr", "full Q", lambda a: sl.qr(a)[0], TALL),
    refusal("scipy.linalg.qr", "pivoting", lambda a: sl.qr(a, pivoting=True)[1], TALL),
    refusal("scipy.linalg.qr", "raw", lambda a: sl.qr(a, mode="raw")[1], TALL),
    refusal(
        "scipy.ndimage.gaussian_filter1d",
        "A number",
        lambda x: ndi.gaussian_filter1d(x, 1 + x[0] ** 2),
        LINE,
    ),
    refusal(
        "scipy.ndimage.uniform_filter",
        "A number",
        lambda x: ndi.uniform_filter(LINE, mode="constant", cval=x[0]),
        V,
    ),
    refusal(
        "scipy.ndimage.correlate",
        "out of order",
        lambda x: ndi.correlate(x, KERNEL, axes=(1, 0)),
        IMAGE,
    ),
    refusal(
        "scipy.signal.lfilter",
        "state",
        lambda x: signal.lfilter(V[:2], V[2:], x, zi=V[:1])[0],
        LINE,
    ),
    *(
        filtered(f"{kind}_filter{suffix}", LINE, size=3, **options)._replace(message=kind)
        for kind, suffix, options in [
            *((kind, suffix, {}) for kind in ("minimum", "maximum") for suffix in ("", "1d")),
            ("median", "", {}),
            ("rank", "", {"rank": 1}),
            ("percentile", "", {"percentile": 50}),
        ]
    ),
    refusal(
        "scipy.spatial.distance.cdist", "`cdist`", lambda a: distance.cdist(a, a, "cosine"), TALL
    ),
    refusal("scipy.spatial.distance.pdist", "`pdist`", lambda a: distance.pdist(a, "cosine"), TALL),
    refusal("scipy.spatial.distance.squareform", "`squareform`", distance.squareform, real(6)),
]
