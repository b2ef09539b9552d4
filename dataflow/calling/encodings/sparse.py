"""Encodes SciPy's CSR, CSC and COO matrices by their arrays, without importing SciPy."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from dataflow.calling.encodings.arrays import NUMBERS

_CLASSES = {f"{form}_{kind}" for form in ("csr", "csc", "coo") for kind in ("array", "matrix")}


class SparseMatrix(NamedTuple):
    """A sparse matrix of two axes. For COO, `major` and `minor` are the rows and the columns."""

    name: str  # of its class in scipy.sparse
    rows: int
    columns: int
    data: Any
    major: Any  # `indptr`
    minor: Any  # `indices`


def encode_sparse(matrix: Any) -> SparseMatrix | None:
    kind, name = type(matrix), type(matrix).__name__
    if name not in _CLASSES or kind is not getattr(sys.modules.get("scipy.sparse"), name, None):
        return None
    if len(shape := matrix.shape) != 2:
        return None
    is_coo = name.startswith("coo")
    indices = (matrix.row, matrix.col) if is_coo else (matrix.indptr, matrix.indices)
    arrays = matrix.data, *indices
    if not all(type(x) is np.ndarray and x.ndim == 1 and x.dtype in NUMBERS for x in arrays):
        return None
    if matrix.data.dtype == np.float16:  # which SciPy's loops lack
        return None
    return SparseMatrix(name, int(shape[0]), int(shape[1]), *arrays)
