"""np.linalg and np.fft: through NumPy's own routines, and expanded."""

import numpy as np
import pytest
from numpy import fft, linalg

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from dataflow.ir import nodes as n
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    agree_with,
    cancelling,
    largest,
    layouts,
    sample,
)

NOT_FINITE = np.nan, np.inf


def regular(shape, dtype=float):
    """Well conditioned, but only with pivoting."""
    return (sample(shape, dtype) + 12 * np.eye(shape[-1])[::-1]).astype(dtype)


def inverse(a):
    return linalg.inv(a)


def systems(a, b):
    return linalg.solve(a, b), linalg.inv(a), linalg.det(a)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        *[((3, 3), (3,), dtype) for dtype in "fDi"],
        ((2, 3, 3), (3,), "f"),
        ((2, 4, 4), (4, 2), "D"),
        ((2, 1, 2, 2), (2, 2, 1), "i"),
        ((2, 7, 7), (7, 2), "d"),
    ],
)
def test_systems(a, b, dtype):
    agree(systems, regular(a, dtype), sample(b, dtype))


@pytest.mark.parametrize("a", [*layouts(regular((2, 2))), np.ones((0, 2, 2)), np.ones((0, 0))])
def test_layouts_and_empty_systems(a):
    agree(systems, a, sample(a.shape[-1]))


def test_small_systems_are_expanded_in_a_map():
    body = build_graph(inverse, [regular((5, 3, 3))], {}).sdfg.body
    assert [type(node) for node in body if node.contains(n.Loop)] == [n.Map]
    (recheck,) = (node for node in body if node.contains(n.HostCall))
    assert [type(node) for node in recheck.body if node.contains(n.HostCall)] == [n.Branch]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stack", [(), (2,)])
@pytest.mark.sampled(one_in=2)
def test_singular_and_invalid_systems(stack):
    singular = np.broadcast_to([[1.0, 2.0], [2.0, 4.0]], (*stack, 2, 2))
    agree_raising(np.linalg.LinAlgError, inverse, singular)
    agree(lambda a: linalg.det(a), singular)
    agree(systems, singular * np.nan, sample(2))
    agree_raising(np.linalg.LinAlgError, systems, sample((*stack, 2, 3)), sample(2))
    agree_raising(ValueError, systems, regular((*stack, 2, 2)), sample(3))
    agree_raising(TypeError, systems, regular((*stack, 2, 2), np.float16), sample(2))
    agree_raising(np.linalg.LinAlgError, systems, sample(stack), sample(2))
    agree_raising(np.linalg.LinAlgError, lambda a: linalg.cholesky(-a), singular)


def solution(a, b):
    return linalg.solve(a, b)


@pytest.fixture
def lapack_calls(monkeypatch, lapack_through_python):
    """The shapes of the right sides that reach LAPACK's solver."""
    shapes, solve = [], linalg._umath_linalg.solve

    def counted(a, b, **options):
        shapes.append(b.shape)
        return solve(a, b, **options)

    monkeypatch.setattr(linalg._umath_linalg, "solve", counted)
    return shapes


@pytest.mark.parametrize(("left", "right"), ["dd", "ff", "ii", "Dd", "fF"])
@cancelling(largest)
@pytest.mark.sampled(one_in=4)
def test_many_right_sides_need_no_lapack(left, right, target, lapack_calls):
    program = df.program(solution, target=target)
    for order, count in (9, 300), (12, 257), (1, 300):
        a, b = regular((order, order), left), sample((count, order), right).T
        agree_with(program, solution, a, b)
        lapack_calls.clear()
        assert program(a, b).flags.c_contiguous and not lapack_calls


@cancelling(largest)
def test_few_right_sides_and_large_systems_go_to_lapack(lapack_calls):
    program = df.program(solution)
    for order, count in (9, 300), (9, 20), (40, 300):
        a, b = regular((order, order)), sample((order, count))
        agree_with(program, solution, a, b)
        lapack_calls.clear()
        program(a, b)
        assert bool(lapack_calls) == ((order, count) != (9, 300))


@cancelling(largest)
def test_many_right_sides_in_a_loop_and_of_other_sizes():
    def distances(factors, points):
        found = np.empty((len(factors), len(points)))
        for k, factor in enumerate(factors):
            found[k] = np.sum(linalg.solve(factor, (points - k).T) ** 2, axis=0)
        constant = linalg.solve(factors[0], np.ones((len(factors[0]), 256)))
        return found, constant, linalg.solve(factors[0], points[points[:, 0] > 0].T)

    factors = regular((3, 8, 8))
    factors[1, 0] = factors[1, 1] + 1e-9 * np.arange(8)
    agree_with(df.program(distances), distances, factors, sample((300, 8)))


def test_many_right_sides_of_a_hard_system_get_lapacks_answer():
    program, b = df.program(solution), sample((32, 300))
    hilbert = 1 / (1 + np.add.outer(np.arange(32), np.arange(32)))
    growing = 2 * np.eye(32) - np.tri(32)  # its U is the identity
    holed = [np.where(np.eye(32, k=k), x, regular((32, 32))) for k in (-9, 9) for x in NOT_FINITE]
    for a in hilbert, growing, *holed:
        np.testing.assert_array_equal(program(a, b), solution(a, b))
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        program(np.ones((32, 32)), b)
    with pytest.raises(ValueError):
        program(growing, b[1:])


@cancelling(largest)
def test_a_right_side_that_is_not_finite_spoils_only_its_column():
    a, b = regular((9, 9)), sample((9, 300))
    b[3, 5], b[8, 200] = NOT_FINITE
    agree_with(df.program(solution), solution, a, b)


@pytest.mark.parametrize("a", [regular((3, 3)), regular((2, 2, 2), "F"), regular((2, 2), "i")])
def test_decompositions_of_square_matrices(a):
    def decompose(a, positive):
        factors = linalg.cholesky(positive), linalg.cholesky(positive, upper=True)
        spectra = linalg.eigh(a), linalg.eigvalsh(a, "U"), linalg.eigh(a).eigenvalues
        return factors, spectra, linalg.slogdet(a), linalg.cond(a), linalg.cond(a, 1)

    agree(decompose, a, a @ a.mT.conj())


@pytest.mark.parametrize("a", [[[1, 2], [3, 4]], [[0.0, 1], [-1, 0]], [[1j, 0], [0, 1]]])
def test_eigenvalues_are_real_or_complex_as_the_data_decides(a):
    def spectrum(a):
        values, vectors = linalg.eig(a)
        return values + 0, vectors + 0, np.abs(linalg.eigvals(a)).max()

    agree(spectrum, np.array(a))


@pytest.mark.parametrize("a", [sample((4, 2)), sample((2, 3), "F"), sample((2, 3, 2), "f")])
def test_decompositions_of_any_matrix(a):
    def decompose(a):
        singular = linalg.svd(a), linalg.svd(a, full_matrices=False), linalg.svdvals(a)
        orthogonal = [linalg.qr(a, mode) for mode in ("reduced", "complete", "r", "raw")]
        return singular, orthogonal, linalg.pinv(a, rcond=1e-6), linalg.matrix_rank(a)

    agree(decompose, a)


@pytest.mark.parametrize(
    ("a", "b"), [((4, 2), (4,)), ((4, 2), (4, 3)), ((2, 3), (2,)), ((3, 2), 2)]
)
def test_least_squares(a, b):
    agree_or_raise(
        np.linalg.LinAlgError, lambda a, b: linalg.lstsq(a, b, rcond=None), sample(a), sample(b)
    )


@pytest.mark.parametrize("x", [*layouts(sample((3, 4))), sample((2, 5), "f"), sample((2, 3), "i")])
@cancelling(largest)  # the FFT of a GPU leaves other rounding errors in the place of zeros
def test_transforms(x):
    def transforms(x, n):
        one = (
            fft.fft(x),
            fft.ifft(x, n, 0),
            fft.rfft(x, norm="ortho"),
            fft.irfft(x),
            fft.irfft(x, n),
        )
        two = fft.fft2(x), fft.ifft2(x, (n, 2)), fft.rfft2(x), fft.irfft2(fft.rfft2(x), x.shape)
        many = fft.fftn(x), fft.ifftn(x, axes=[0]), fft.rfftn(x, (-1, n), (1, 0)), fft.irfftn(x)
        return one, two, many, fft.hfft(x), fft.ihfft(x, norm="forward")

    agree(transforms, x, 3)


@pytest.mark.parametrize("n", [4, 5, 0, 2.0])
def test_frequencies(n):
    agree_or_raise(
        (ValueError, ZeroDivisionError), lambda n: (fft.fftfreq(n), fft.rfftfreq(n, d=0.1)), n
    )


def test_shifts():
    agree(lambda x: (fft.fftshift(x), fft.ifftshift(x), fft.fftshift(x, axes=1)), sample((3, 4)))


def test_invalid_transforms():
    agree_raising(ValueError, lambda x: fft.fft(x), sample(0))
    agree_raising(IndexError, lambda x: fft.fft(x, axis=1), sample(2))
    agree_raising(ValueError, lambda x: fft.fft(x, norm="unit"), sample(2))
    agree_raising(TypeError, lambda x: fft.rfft(x), sample(2, complex))


def filtered_rows(x, norm):
    out = np.empty((len(x), 2, x.shape[1]), complex)
    for i in df.map[0 : len(x)]:
        out[i, 0] = fft.irfft(fft.rfft(x[i], norm=norm) * 1j, x.shape[1])
        out[i, 1] = fft.ifft(fft.fft(x[i]) ** 2, norm=norm)
    return out


@pytest.mark.parametrize(("size", "norm"), [(1, None), (4, "ortho"), (5, "forward"), (12, None)])
def test_transforms_in_a_map(size, norm):
    agree(filtered_rows, sample((2, size)), norm)


def test_a_map_with_transforms_stays_parallel():
    body = build_graph(filtered_rows, [sample((2, 6)), None], {}).sdfg.body
    assert [type(node) for node in body if node.contains(n.While)] == [n.Map]


def test_the_rank_has_the_shape_of_its_tolerance():
    agree(lambda m, tol: np.linalg.matrix_rank(m, tol), np.eye(2), np.array([0.5, 2]))
