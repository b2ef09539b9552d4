"""Exports of small programs give NumPy's results, views and errors, from C."""

import dataclasses
import os

import numpy as np
import pytest

from tests.export import harness
from tests.support import layouts, sample

FULL = os.environ.get("TEST_FULL")
TABLE = np.array([[1.5, -np.inf], [np.nan, -0.0]], np.float32)[::-1]
WIDE = np.array([-(2**63), 2**63 - 1])
PHASES = np.array([1 + 2j, -1j])


@dataclasses.dataclass
class Summary:
    low: float
    parts: dict


def swaps(u, v, steps):
    for _ in range(steps):
        v[1:-1] = (u[:-2] + u[2:]) / 2
        u, v = v, u
    return u, u[::-2] + 1


def strided(a, b):
    a[1:] += b[:-1]
    return a.T


def summary(a, options):
    doubled = a * options["scale"]
    return Summary(a.min(), {"all": doubled, "tail": doubled[1:], "kind": options["kind"]}), None, 3


def either(a):
    if a[0] > 0:
        return a + 1, "positive"
    return a.sum()


def history(a, limit):
    sums, kept = [], []
    while a.sum() < limit:
        a = a * 2
        sums.append((len(sums), a.sum()))
        kept.append(a[: len(sums)])
    return sums, kept


def globals_of_each_kind(a):
    return a[:2] * TABLE, WIDE[::-1] // 2, PHASES * a[0]


def numbers(h, z, flag, small, zero_d, halves):
    zero_d[...] = zero_d + small
    return h * 2, z * z, not flag, halves + h, (z * halves).imag


def picked(a, places):
    a[0] = 7
    return a[places]


def own_error(a):
    if a.sum() > 0:
        raise ArithmeticError('100% "sure"??/')


def rows_copied(a, b):
    b[1:, 1:4] = a[:-1, 2:5]
    b[0] = a[-1]


def searched(a):
    at = 0
    while a[at] < a[at + 1]:
        a[at] = np.sum(a[at + 1 :])
        at += 1
    return at


WHOLE = sample(20)
ROWS = [
    (swaps, sample(9), sample(9, seed=1), 4),
    (strided, sample((4, 10))[::-1, ::2], layouts(sample((4, 5)))[1]),
    (strided, WHOLE[3:], WHOLE[:-3]),
    (summary, sample(5, np.int16), {"scale": 2.5, "kind": 'a "b"\n'}),
    (either, np.array([-1.0, 2])),
    (history, np.ones(6), 70),
    (globals_of_each_kind, sample(3)),
    (IndexError, picked, sample(5), np.array([0, 9])),
]
MORE = [
    (either, np.array([1.0, 2])),
    (numbers, np.float16(0.3), 1 + 2j, np.True_, np.int8(-3), np.array(2.0), sample(4, np.float16)),
    (ArithmeticError, own_error, np.ones(3)),
    (rows_copied, sample((4, 6)), sample((4, 6), seed=1)),
    (searched, np.array([1.0, 2, 3, 0])),
    (swaps, np.empty(0), np.empty(0), 2),
]


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.sampled(one_in=2)
def test_results_views_and_errors(target, tmp_path):
    """As written, where much is left that no compiler may warn of."""
    rows = ROWS + MORE if FULL else ROWS if target == "cpu" else ROWS[::2] + MORE[3:5]
    sanitized = f"-DCMAKE_C_FLAGS={harness.WARNINGS} -fsanitize=address -fno-sanitize-recover"
    options = ["-DCMAKE_BUILD_TYPE=Debug", sanitized] if target == "cpu" else []
    harness.agree(tmp_path, target, rows, *options, optimize=False)


def products(a, b, z, out):
    np.matmul(a, b, out=out)
    return a @ b, b.T @ a.T, a[::2, ::2] @ b[::2], z @ z.T, a[:, :0] @ b[:0]


def transforms(x, z, n):
    spectrum = np.fft.rfft(x, axis=0, norm="ortho")
    back = np.fft.irfft(z, n), np.fft.irfft(z, n + 1, norm="forward")
    return spectrum, back, np.fft.fft2(z), np.fft.ifft(x, 64), np.fft.fft(x > 0, 1)


def sorts(x, z, k, h):
    x[::2].sort()
    order = np.argsort(x, stable=True), np.argsort(k, axis=0, stable=True)
    return order, np.sort(z), np.sort(k), np.sort(h), np.partition(k[0], 3)[3]


def systems(a, b):
    positive = a @ a.conj().mT + np.eye(a.shape[-1])
    roots = np.linalg.cholesky(positive), np.linalg.cholesky(positive, upper=True)
    solved = np.linalg.solve(a, b), np.linalg.solve(a, b[0, :, 0]), np.linalg.inv(a)
    return roots, solved, np.linalg.det(a), np.linalg.slogdet(a)


def spectra(a):
    values, vectors = np.linalg.eigh(a[..., :3, :], "U")
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    sizes = np.abs(vectors), np.abs(u), np.abs(vh), np.abs(np.linalg.svd(a.mT)[0])
    return values, np.linalg.eigvalsh(a[..., :3, :]), s, np.linalg.svdvals(a), sizes


def inverse(a):
    return np.linalg.inv(a)


def unordered(dtype):
    odd = [np.nan, -0.0, 0.0, np.inf, -np.inf, np.nan]
    values = np.concatenate([odd, sample(35)]).astype(dtype)
    if values.dtype.kind == "c":
        values.real[6:20], values.imag[::4] = 1, np.nan
        values.imag[1::4] = sample(10)
    return values


PRODUCTS = (products, sample((6, 70)), sample((70, 67)), sample((3, 5), "F"), np.empty((67, 6)).T)
LIBRARIES = [
    PRODUCTS,
    (systems, sample((2, 8, 8)), sample((1, 8, 3))),
    (np.linalg.LinAlgError, inverse, np.ones((9, 9))),
    *[(systems, sample((7, 7), "D"), sample((2, 7, 3), "f"))] * bool(FULL),
]


def test_routines_with_blas_and_lapack(tmp_path):
    rows = [
        *LIBRARIES,
        (transforms, sample((6, 35)), sample((4, 9), "D"), 15),
        (sorts, unordered("d"), unordered("D"), sample((40, 40), "i1"), unordered("e")),
        *((spectra, sample((2, 5, 3), dtype)) for dtype in ("dD" if FULL else "d")),
    ]
    harness.require_lapack()
    harness.agree(tmp_path, "cpu", rows, "-DCMAKE_BUILD_TYPE=Debug", optimize=False)
    for name, symbol in (("f0", "dgemm_"), ("f1", "dgetrf_")):
        assert symbol in harness.run("nm", "-u", tmp_path / f"build/{name}/libdf_{name}.a").stdout


def test_routines_without_them(tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("BLAS", "LAPACK", "OpenMP")]
    singular = np.linalg.LinAlgError, inverse, np.arange(1.0, 10).reshape(1, 3, 3)
    rows = [*LIBRARIES, singular]  # its last pivot is rounding error
    harness.agree(tmp_path, "cpu", rows, *absent, "-DCMAKE_BUILD_TYPE=Debug", optimize=False)
    needed = harness.run("nm", "-u", tmp_path / "build/driver").stdout
    assert not any(name in needed for name in ("gemm_", "getrf_", "GOMP"))


def test_eigenvalues_need_lapack(tmp_path):
    harness.exported(spectra, [sample((5, 3))], tmp_path, optimize=False)
    command = harness.configure_command(tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_LAPACK=ON")
    with pytest.raises(AssertionError, match="spectra needs LAPACK"):
        harness.run(*command)
