"""np.linalg and np.fft: through NumPy's own routines, and expanded."""

import numpy as np
import pytest
from numpy import fft, linalg

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from dataflow.ir import nodes as n
from tests.support import agree, agree_or_raise, agree_raising, cancelling, largest, layouts, sample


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
