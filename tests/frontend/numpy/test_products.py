"""Products, einsum, diagonals, triangles and norms."""

import numpy as np
import pytest

from dataflow.frontend.build_graph import build_graph
from dataflow.frontend.numpy.primitives.releases import CROSS_TAKES_PAIRS
from dataflow.ir import nodes as n
from tests.support import (
    agree,
    agree_raising,
    cases,
    layouts,
    raising_cases,
    refuses,
    sample,
)

V, M, T = sample(4), sample((3, 4), seed=1), sample((2, 3, 4), seed=2)
S = sample((3, 3), seed=3)
EXTENTS = {"i": 2, "j": 3, "k": 4, "l": 2, "b": 3, "B": 2}


def operands(subscripts, dtype=np.float64):
    terms = subscripts.split("->")[0].replace("...", "bl").split(",")
    return [sample([EXTENTS[k] for k in term], dtype, seed) for seed, term in enumerate(terms)]


@pytest.mark.parametrize(
    "subscripts",
    [
        *("ii", "ii->i", "ji", "ij->", "ijk->kj", "iB", "i,i", "i,j", "ij,j", "i,ij", "ij,ij->i"),
        *("ij,jk", "ij,kj->ki", "bij,bjk->bik", "bij,bj->bi", "ijk,jkl->li", "ijk,kl", "ij,jk->k"),
        *("ijk,k", "ij,jk,kl", "i,ij,j", "i,j,k", "...i,...i", "i...,ij->...j", "iij,jk", ",i"),
    ],
)
def test_einsum(subscripts):
    agree(lambda arrays: np.einsum(subscripts, *arrays), operands(subscripts))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.complex128])
def test_dtypes(dtype):
    a, b = operands("ij,jk", dtype)
    agree(lambda a, b: (a @ b, np.einsum("ij,jk->j", a, b), np.vdot(a, a), np.kron(a, b)), a, b)
    agree(lambda a: (np.tril(a), np.trace(a), np.diag(a[0]), np.linalg.norm(a, axis=0)), a)


@pytest.mark.parametrize("a", [*layouts(T), T[:0], T[..., :0]], ids=range(6))
def test_layouts(a):
    agree(lambda a: (a @ a.mT, np.tensordot(a, a, ((0, 2), (0, 2))), np.triu(a, 1)), a)


def test_einsum_multiplies_matrices_in_a_good_order():
    graph = build_graph(
        lambda a, v: np.einsum("ij,jk,k", a, a, v), (np.eye(9), np.ones(9)), {}
    ).sdfg
    products = [node for node in graph.walk() if isinstance(node, n.Library)]
    assert [len(product.output.shape) for product in products] == [1, 1]


@cases(
    (lambda a: np.einsum("ij,ij->j", a, a[:1], optimize=True), M),
    (lambda a, out: np.einsum(a, [0, 1], a, [2, 1], [2, 0], out=out), M, S),
    (lambda a, v: (a @ v, v @ a.mT, v @ v, np.matmul(a[:, None], a.mT)), T, V),
    (lambda a, v: (a.dot(v), np.dot(a, a.mT), np.dot(v, a.mT), np.dot(2, v)), T, V),
    (lambda a, v: (np.inner(a, a), np.inner(v, v), np.outer(a, v), np.vecdot(a, v)), M, V),
    (lambda a: (np.tensordot(a, a), np.tensordot(a, a.T, 1), np.tensordot(a, a[0], 0)), M),
    (lambda a, v: (np.kron(v, a), np.kron(2, v), np.kron(2, 3)), M, V),
    (lambda a: (np.cross(a, a[0]), np.cross(a[0], [1, 0, 2]), np.cross(a, a.T, axis=0)), S),
    (lambda a, v: (np.linalg.multi_dot([a, a.T, a, v]), np.linalg.multi_dot([v, a.T, a])), M, V),
    *[(lambda a, k: np.linalg.matrix_power(a, k), S / 3, k) for k in (-2, 0, 1, 6)],
    (lambda v: np.linalg.outer(v, v), V * 1j),
    (lambda a: (np.linalg.cross(a, a.T), np.linalg.trace(a), np.linalg.diagonal(a, offset=1)), S),
)
def test_products(function, args):
    agree(function, *args)


def test_cross_products_of_pairs_work_as_long_as_numpy_takes_them():
    def crossed(a):
        return np.cross(a[:, :2], a[0, :2]), np.cross(a[:, :2], a), np.cross(a, a[0, 1:])

    agree(crossed, S) if CROSS_TAKES_PAIRS else agree_raising(ValueError, crossed, S)


@raising_cases(
    (ValueError, lambda a: np.einsum("ij,jk", a, a), M),
    (ValueError, lambda a: np.einsum("ii", a), M),
    (ValueError, lambda a: np.einsum("ijk", a), M),
    (ValueError, lambda a: a @ a, M),
    (ValueError, lambda a: np.tensordot(a, a[:1]), M),
    (ValueError, lambda v: np.cross(v, v), V),
    (np.linalg.LinAlgError, lambda a: np.linalg.matrix_power(a, 2), M),
)
def test_errors_of_products(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="new in NumPy 2.2")
def test_matvec_and_vecmat():
    agree(lambda a, v: (np.matvec(a, v), np.vecmat(v, a.mT)), T * 1j, V * 1j)


@cases(
    (lambda k: (np.eye(k), np.eye(2, k, 1, int), np.identity(k, bool), np.tri(k, 2, -1)), 3),
    *[(lambda a, k: (np.diag(a, k), np.diag(a[0], k), np.tril(a, k)), M, k) for k in (-1, 2, 5)],
    (lambda a: (a.diagonal(1, 2, 0), a.trace(0, 1, 2), np.diagflat(a[0, :2, :2])), T),
    (lambda a: np.fill_diagonal(a, np.inf), M.T),
    (lambda a: np.fill_diagonal(a, [1, 2]), M),
    (lambda a: np.fill_diagonal(a, 1), T[:, :2, :2]),
    (lambda v: [np.linalg.norm(v, k) for k in (None, 0, 1, 2, 3, -1.5, np.inf, -np.inf)], V),
    (lambda a: [np.linalg.norm(a, k) for k in (None, "fro", "nuc", 2, -2, 1, -1, np.inf)], M),
    (lambda a: (np.linalg.norm(a), np.linalg.norm(a, 1, (2, 0), True), np.linalg.norm(a[:0])), T),
    (lambda a, k: (np.linalg.vector_norm(a, ord=k), np.linalg.matrix_norm(a)), T, 1.0),
)
def test_matrices(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: np.diagonal(a).fill(0), M),
    (ValueError, lambda a: np.fill_diagonal(a, 1), T),
    (ValueError, lambda a: np.linalg.norm(a, 1), T),
)
def test_errors_of_matrices(kind, function, args):
    agree_raising(kind, function, *args)


def test_refusals():
    refuses(lambda a: np.einsum(a, [int(a[0])]), V, match="subscripts")
    refuses(lambda a: np.fill_diagonal(a, 1, wrap=True), M, match="wrap")
