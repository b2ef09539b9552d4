"""One system with many right sides: an LU factorisation, then a substitution for each column.

NumPy copies each column to LAPACK and back, which for a small matrix costs more than solving. Here
the columns are a map, so they get SIMD lanes and threads.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.numpy.linalg.elimination import estimated_condition, magnitude
from dataflow.frontend.numpy.primitives.unchecked import for_each

LARGEST_ORDER = 32  # past it, LAPACK's blocked kernels catch up
LEAST_COLUMNS = 256  # fewer gain too little to repay the compile time


def factorize(lu: Any) -> Any:
    """Overwrite a matrix with its LU factors, and return the permutation of its rows.

    The unit diagonal of L is not stored.
    """
    order = len(lu)
    permutation = np.arange(order)
    for k in range(order):
        for i in range(k + 1, order):
            if magnitude(lu[i, k]) > magnitude(lu[k, k]):
                permutation[i], permutation[k] = permutation[k], permutation[i]
                for j in range(order):
                    lu[i, j], lu[k, j] = lu[k, j], lu[i, j]
        if lu[k, k] != 0:
            for i in range(k + 1, order):
                lu[i, k] = lu[i, k] / lu[k, k]
                for j in range(k + 1, order):
                    lu[i, j] = lu[i, j] - lu[i, k] * lu[k, j]
    return permutation


def condition_of_factors(lu: Any) -> Any:
    """Estimate the condition number from both factors, since that of L can double with each row."""
    lower = np.where(np.eye(len(lu), dtype=bool), 1, lu)
    return estimated_condition(lu) + estimated_condition(lower.T)


def substitute(lu: Any, permutation: Any, b: Any) -> Any:
    """Return the solution for each column of `b`, in the precision of the factors."""
    x = np.empty(b.shape, lu.dtype)
    for_each(b.shape[1:], lambda j: _substitute_column(lu, permutation, b[:, j], x[:, j]))
    return x


def _substitute_column(lu: Any, permutation: Any, b: Any, x: Any) -> None:
    order = len(lu)
    for i in range(order):
        total = x.dtype.type(b[permutation[i]])
        for k in range(i):
            total = total - lu[i, k] * x[k]
        x[i] = total
    for i in range(order - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, order):
            total = total - lu[i, k] * x[k]
        x[i] = total / lu[i, i]
