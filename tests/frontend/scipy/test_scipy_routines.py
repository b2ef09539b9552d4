"""Calls of SciPy's own functions: in programs, in files, and what is refused."""

import numpy as np
import pytest
from scipy import fft, linalg, ndimage, signal
from scipy.spatial import distance

import dataflow as df
from dataflow.ir import nodes
from tests.support import (
    BACKENDS,
    agree,
    agree_raising,
    agree_with,
    cancelling,
    cases,
    largest,
    layouts,
    python,
    raising_cases,
    refuses,
    require,
    sample,
)

A, V = sample((4, 4)) + 12 * np.eye(4), sample(4, seed=1)
TAPS = [0.25, 0.5, 0.25]


def of_each_module(a, v):
    x = linalg.cho_solve(linalg.cho_factor(a @ a.T, lower=True), v)
    y = linalg.lu_solve(linalg.lu_factor(a), x) * linalg.det(a)
    spectrum = fft.rfft(signal.lfilter(TAPS, [1, -0.5], y), fft.next_fast_len(len(y) + 3))
    square = distance.squareform(distance.pdist(ndimage.uniform_filter(a, 2), "cosine"))
    return spectrum, square, linalg.qr(a, mode="economic", pivoting=True)


def diffuse(u, r, steps):
    bands = np.array([np.full(u.size, -r), np.full(u.size, 1 + 2 * r), np.full(u.size, -r)])
    for _ in range(steps):
        u = linalg.solve_banded((1, 1), bands, u)
    return u


def leading_minors(a):
    return [linalg.det(a[:k, :k]) for k in range(len(a) + 1)]


def from_a_growing_list(v):
    items = []
    for x in v:
        items.append(x * x)
    return fft.dct(items)


@pytest.mark.parametrize("backend", ["optimized", "saved", "pickled", "cpu", "opencl"])
@cancelling(1)
def test_on_each_backend(backend):
    if backend == "opencl":
        require("opencl")
    agree_with(BACKENDS[backend](of_each_module), of_each_module, A, V)


@cases(
    (diffuse, V, 0.3, 3),
    (leading_minors, A),
    (from_a_growing_list, V),
    (lambda v: fft.fft(v[v > -9]), V),
    (lambda a: fft.fftn(a, axes=range(1, a.ndim), s=a.shape[1:], workers=-1), A),
    (lambda v: signal.lfilter(TAPS, 1, v, zi=[0, 1]), V),
    (lambda a: linalg.solve(a, [1, 2, 3, 4], overwrite_a=False, check_finite=False), A),
    (lambda a, k: linalg.eigh(a, subset_by_index=[0, k], driver="evx"), A, 1),
    (lambda a, upper: linalg.cholesky(a, not upper), A, True),
    (lambda a: linalg.expm(a), np.ones((1, 1), np.int8)),
    (lambda a: linalg.qr(a), np.ones((2, 0), int)),
    (lambda a: (fft.fftshift(a), fft.ifftshift(a, 0), fft.fftfreq(5), fft.rfftfreq(6, 2)), A),
)
@cancelling(1)
def test_in_programs(function, args):
    agree(function, *args)


def pseudoinverse(a, **options):
    return linalg.pinv(a, **options)


@pytest.mark.parametrize(
    "a",
    [
        *(sample((4, 3), dtype) for dtype in "?bifD"),
        *layouts(sample((2, 5))),
        np.outer(V, V),
        *map(np.zeros, [(2, 3), (1, 1), (0, 2)]),
    ],
)
@cancelling(largest)
def test_pseudoinverses(a):
    agree(pseudoinverse, a, return_rank=True)
    assert BACKENDS["written"](pseudoinverse)(a).flags.f_contiguous


@pytest.mark.parametrize(
    "options", [{}, {"atol": 0.5}, {"rtol": 0.2, "check_finite": False}, {"atol": 3, "rtol": 0.3}]
)
def test_the_cutoff_of_a_pseudoinverse(options):
    agree(pseudoinverse, np.diag([8, 4, 1, 0.25]), **options)


def test_one_program_follows_the_dtypes_of_special_sizes():
    def exponential(a):
        return linalg.expm(a)

    compiled = df.program(exponential)
    for n in (3, 1, 0, 2):
        agree_with(compiled, exponential, np.eye(n, dtype=np.int8))


def test_a_special_size_that_comes_from_the_data_raises():
    def exponential(a):
        k = a[0, 0]
        return linalg.expm(a[:k, :k])

    with pytest.raises(NotImplementedError, match="float16"):
        BACKENDS["written"](exponential)(np.eye(3, dtype=np.int8))


@raising_cases(
    (ValueError, lambda a: linalg.inv(a * np.nan), A),
    (ValueError, lambda a: linalg.pinv(a * np.inf), A),
    (ValueError, lambda a, x: linalg.pinv(a, rtol=x), A, -1.0),
    (ValueError, lambda a, v: linalg.solve(a, v[1:]), A, V),
    (np.linalg.LinAlgError, lambda a: linalg.cholesky(-a), A),
    (np.linalg.LinAlgError, lambda a: [linalg.inv(a * 0), 1][1], A),
    (TypeError, lambda v: fft.rfft(v * 1j), V),
    (TypeError, lambda v: fft.fft(v, length=3), V),
    (ValueError, lambda v, n: fft.fft(v, n), V, -3),
    (RuntimeError, lambda a: ndimage.sobel(a, mode="edge"), A),
    (ValueError, lambda v: distance.squareform(v), V),
)
def test_scipys_exceptions(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda a: linalg.inv(a, True), "overwrite_a"),
        (lambda a: linalg.solve(a, a, overwrite_b=1), "overwrite_b"),
        (lambda a: fft.dct(a, overwrite_x=True), "overwrite_x"),
        (lambda a: fft.dct(a, overwrite_x=a[0, 0] > 0), "overwrite_x"),
        (lambda a: linalg.eigh(a, subset_by_value=(0, 1)), "subset_by_value"),
        (lambda a: linalg.svd(a, compute_uv=a[0, 0] > 0), "compute_uv"),
        (lambda a: linalg.cholesky(a, a[0, 0] > 0), "lower"),
        (lambda a: linalg.det(a[..., None, None]), "view"),
        (lambda a: linalg.pinv(a[None]), "two axes"),
        (lambda a: fft.fftn(a, axes=()), "view"),
        (lambda a: fft.dct(a.astype(int).T, n=3), "C order"),
        (lambda a: ndimage.median_filter(a[0], 3, output=np.float32), "another dtype"),
        (lambda a: ndimage.gaussian_filter(a * 1j, 0, output=float), "complex input"),
        (lambda a: ndimage.laplace(a, a), "output"),
        (lambda a: ndimage.laplace(a.astype(np.float16)), "float16"),
        (lambda a: ndimage.gaussian_filter(a, a[0, :2]), "sigma"),
        (lambda a: distance.cdist(a, a, out=a), "out"),
        (lambda a: distance.pdist(a, lambda u, v: u @ v), "metric"),
        (lambda a: distance.pdist(a, distance.cosine), "metric"),
    ],
)
def test_refusals(function, match):
    refuses(function, A, match=match)


def test_equal_calls_are_merged():
    graph = df.program(lambda a: linalg.expm(a) + linalg.expm(a)).graph(A).optimize()
    assert sum(isinstance(node, nodes.HostCall) for node in nodes.walk(graph.sdfg.body)) == 1


def test_an_export_is_refused(tmp_path):
    with pytest.raises(df.UnsupportedError, match="`solve` needs Python"):
        df.program(lambda a, v: linalg.solve(a, v)).graph(A, V).export(tmp_path / "project")


def test_a_cached_transform_needs_no_frontend(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import sys, numpy as np, dataflow as df, scipy.fft
@df.program
def spectrum(a):
    return scipy.fft.rfft(a)
assert spectrum(np.ones(4))[0] == 4
print("dataflow.frontend.build_graph" in sys.modules)
""")
    assert [python(script).strip() for _ in range(2)] == ["True", "False"]


def test_loading_imports_nothing_and_says_what_to_import(tmp_path):
    df.program(lambda v: fft.dct(v)).graph(V).save(path := tmp_path / "graph.json")
    code = """
import sys, numpy as np, dataflow as df, dataflow.frontend.build_graph
try:
    df.load(sys.argv[1])
except df.FormatError as error:
    print(error)
assert "scipy" not in sys.modules and "dataflow.frontend.scipy.calls" not in sys.modules
import scipy.fft
assert np.array_equal(df.load(sys.argv[1]).run(np.ones(3)), scipy.fft.dct(np.ones(3)))
"""
    assert "Importing scipy.fft first" in python(code, str(path))
