"""SciPy's sparse matrices."""

import numpy as np
import pytest
from scipy import sparse

import dataflow as df
from tests.frontend.encodings.support import agree, agree_raising, functions
from tests.support import refuses

DENSE = np.arange(20).reshape(4, 5) * 7 % 5 * (np.arange(20).reshape(4, 5) % 3 == 0)


def given(kind, dtype=np.float64):
    return lambda: (kind(DENSE.astype(dtype)), np.arange(1.0, 6))


def iterate(a, x):
    a.data *= 2
    for _ in range(len(x)):
        x += 0.01 * a.T @ (a @ x)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@functions(
    iterate,
    lambda a, x: (a @ x, a.dot(x[::-1]), x[:4] @ a, -a @ x),
    lambda a, x: (a @ np.outer(x, x[:3]), np.outer(x[:2], x[:4]) @ a, a @ x[:, None]),
    lambda a, x: (a.shape, a.nnz, a.T.format, a.data, isinstance(a, sparse.spmatrix)),
)
def test_products_and_attributes(function, kind):
    agree(function, given(kind))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.complex64])
def test_dtypes(dtype):
    def function(a, x):
        return a @ x.astype(np.float16), a @ x.astype(np.int8), a @ (x > 1), a.diagonal()

    agree(function, given(sparse.csr_array, dtype))


def test_a_matrix_multiplies_by_the_star():
    agree(lambda a, x: (a * x, x[:4] * a, sparse.issparse(a)), given(sparse.csr_matrix))


def test_duplicates_are_summed():
    entries = [1.0, 2.0, 3.0], ([0, 0, 3], [1, 1, 4])
    agree(lambda a, x: (a @ x, a.row), lambda: (sparse.coo_matrix(entries), np.arange(5.0)))


@functions(lambda a, x: a @ x[1:], lambda a, x: x @ a)
def test_mismatched_sizes(function):
    agree_raising(ValueError, function, given(sparse.csr_array))


def scale_in_place(a, x):
    a *= 2


def replace_data(a, x):
    a.data = a.data * 2


@functions(
    scale_in_place,
    replace_data,
    lambda a, x: a * x,
    lambda a, x: a @ a.T,
    lambda a, x: a.T.indices,
    lambda a, x: np.dot(a, x),
    lambda a, x: a,
)
def test_refusals(function):
    refuses(function, *given(sparse.csr_array)())


def test_one_row_of_coo_is_refused():
    refuses(lambda a, x: a @ x, sparse.coo_array(DENSE[:1]), np.ones(5), match="one row")


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [2**30, -(2**30)])
def test_an_invalid_index_touches_no_other_memory(form, index):
    matrix = sparse.eye_array(5, format=form)
    for indices in matrix.coords if form == "coo" else (matrix.indices, matrix.indptr):
        indices[2] = index
    assert np.isfinite(df.program(lambda m, x: m @ x)(matrix, np.ones(5))).all()
