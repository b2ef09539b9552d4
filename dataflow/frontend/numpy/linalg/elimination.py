"""Gaussian elimination of one matrix, in the compiled subset, with an estimate of its condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Value
from dataflow.frontend.registry import intrinsic

SMALL_ORDER = 6  # up to this, eliminating in place is faster than calling LAPACK
# Past the first condition number half of the digits are lost, and past the second all of them.
ILL_CONDITIONED, SINGULAR = 2.0**26, 2.0**48
_LARGEST = 2.0**1000  # of the partial products of a determinant, and of their reciprocals


def magnitude(x: Any) -> Any:
    """Return |re| + |im|, the cheap magnitude that LAPACK pivots on."""
    return abs(x.real) + abs(x.imag) if np.iscomplexobj(x) else abs(x)


def _eliminate(rows: Any) -> Any:
    """Make the leading square upper triangular, and return the sign of the row permutation.

    Pivoting is by conditional swaps, so no index depends on the data and small systems stay in
    registers.
    """
    order, width = rows.shape
    sign = 1.0
    for k in range(order):
        for i in range(k + 1, order):
            if magnitude(rows[i, k]) > magnitude(rows[k, k]):
                sign = -sign
                for j in range(k, width):
                    rows[i, j], rows[k, j] = rows[k, j], rows[i, j]
        if rows[k, k] != 0:
            for i in range(k + 1, order):
                factor = rows[i, k] / rows[k, k]
                for j in range(k + 1, width):
                    rows[i, j] = rows[i, j] - factor * rows[k, j]
    return sign


@intrinsic
def _steps(emitter: Emitter, count: Value) -> Value:
    """Return `range(count)`, as a tuple that unrolls if `count` is a small constant."""
    is_short = isinstance(count, int) and count <= SMALL_ORDER
    return tuple(range(count)) if is_short else emitter.call(range, [count], {})


def _column_magnitude(rows: Any, k: Any) -> Any:
    total = magnitude(rows[k, k])
    for i in _steps(k):
        total = total + magnitude(rows[i, k])
    return total


def _condition(rows: Any) -> Any:
    """Estimate the condition number of the triangle, or return 1 if its determinant is large."""
    pivots = columns = np.float64(1)
    for k in _steps(len(rows)):
        pivots, columns = pivots * magnitude(rows[k, k]), columns * _column_magnitude(rows, k)
    return np.float64(1) if pivots * ILL_CONDITIONED > columns else estimated_condition(rows)


def estimated_condition(rows: Any) -> Any:
    """Estimate the condition number of the triangle, whatever the scales of its columns.

    It solves for a right side of ones, each with the sign that makes the solution grow. A zero
    pivot gives infinity, and an element that is not finite gives NaN.
    """
    order = len(rows)
    solution = np.empty(order, rows.dtype)
    estimate, has_zero = np.float64(0), np.False_
    for i in range(order - 1, -1, -1):
        total = rows.dtype.type(0)
        for k in range(i + 1, order):
            total = total - rows[i, k] * solution[k]
        solution[i] = (total + np.copysign(1.0, total.real)) / rows[i, i]
        estimate = estimate + _column_magnitude(rows, i) * magnitude(solution[i])
        has_zero = has_zero | (rows[i, i] == 0)
    return np.float64(np.inf) if has_zero else estimate


def solve_one(a: Any, b: Any, x: Any, condition: Any) -> None:
    """Solve `a @ x = b` for one matrix, and store an estimate of its condition number."""
    order, count = x.shape
    rows = np.empty((order, order + count), np.result_type(x, np.float64))
    rows[:, :order] = a
    rows[:, order:] = b
    _eliminate(rows)
    condition[...] = _condition(rows)
    for i in range(order - 1, -1, -1):
        for j in range(order, order + count):
            for k in range(i + 1, order):
                rows[i, j] = rows[i, j] - rows[i, k] * rows[k, j]
            rows[i, j] = rows[i, j] / rows[i, i]
    x[...] = rows[:, order:]


def det_one(a: Any, result: Any, condition: Any) -> None:
    """Compute one determinant. An intermediate overflow or underflow counts as ill-conditioned."""
    rows = np.array(a, np.result_type(result, np.float64))
    product, is_in_range = rows.dtype.type(_eliminate(rows)), np.True_
    for k in range(len(rows)):
        product = product * rows[k, k]
        is_in_range = (
            is_in_range & (magnitude(product) > 1 / _LARGEST) & (magnitude(product) < _LARGEST)
        )
    result[...] = product + 0  # never -0.0
    estimate = _condition(rows)
    condition[...] = estimate if is_in_range else np.float64(np.inf)
