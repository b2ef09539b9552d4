"""Sparse matrices, held as arrays of indices and values."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def csr_product_inputs(rng, n, per_row):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 2 * per_row + 1, n))])
    columns = rng.integers(0, n, starts[-1], dtype=np.int32)
    return starts, columns, rng.uniform(-1, 1, starts[-1]), rng.random(n)


@kernel(
    csr_product_inputs,
    large=(60_000, 100),
    small=(17, 3),
    work=lambda n, per_row: Work(12 * n * per_row + 24 * n, 2 * n * per_row),
)
def csr_product(starts, columns, values, x):
    """Multiply a matrix in compressed rows by a vector, one row at a time."""
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        first, last = starts[i], starts[i + 1]
        y[i] = values[first:last] @ x[columns[first:last]]
    return y


def page_rank_inputs(rng, n, per_page, steps):
    sources = np.repeat(np.arange(n), per_page)
    targets = (n * rng.random(n * per_page) ** 2).astype(np.int64)
    return sources, targets, np.full(n, 1 / n), 0.85, steps


@kernel(
    page_rank_inputs,
    large=(50_000, 12, 20),
    small=(19, 3, 4),
    work=lambda n, k, steps: Work(16 * n * (k + 1), n * (k + 3) * steps),
)
def page_rank(sources, targets, rank, damping, steps):
    """Run the power method on a graph given as a list of edges."""
    n = len(rank)
    degree = np.bincount(sources, minlength=n)
    for _ in range(steps):
        share = rank / degree
        received = np.bincount(targets, weights=share[sources], minlength=n)
        rank = (1 - damping) / n + damping * received
    return rank


def centre_rows_inputs(rng, n, per_row):
    counts = rng.integers(1, 2 * per_row, n)
    return rng.uniform(1, 5, counts.sum()), counts


@kernel(
    centre_rows_inputs,
    large=(150_000, 20),
    small=(13, 3),
    work=lambda n, per_row: Work(16 * n * per_row + 8 * n, 2 * n * per_row + n),
)
def centre_rows(values, counts):
    """Subtract each row's mean from its stored values, given how many each row has."""
    rows = np.repeat(np.arange(len(counts)), counts)
    means = np.bincount(rows, weights=values, minlength=len(counts)) / counts
    return values - np.repeat(means, counts)
