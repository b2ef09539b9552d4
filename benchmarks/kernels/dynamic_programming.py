"""Tables whose entries depend on earlier ones."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def edit_distances_inputs(rng, n, m):
    return rng.integers(0, 4, n), rng.integers(0, 4, m)


@kernel(
    edit_distances_inputs,
    large=(1200, 1400),
    small=(13, 17),
    work=lambda n, m: Work(8 * n * m, 6 * n * m),
)
def edit_distances(a, b):
    """Tabulate the Levenshtein distance from each prefix of `a` to each prefix of `b`."""
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), dtype=np.int64)
    d[:, 0] = np.arange(n + 1)
    d[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i - 1, j - 1] + cost, d[i, j - 1] + 1)
    return d


def shortest_paths_inputs(rng, n):
    lengths = rng.integers(1, 1000, (n, n), dtype=np.int32)
    np.fill_diagonal(lengths, 0)
    return (lengths,)


@kernel(shortest_paths_inputs, large=(600,), small=(13,), work=lambda n: Work(8 * n**2, 2 * n**3))
def shortest_paths(lengths):
    """Find the distance between all pairs of vertices, after Floyd and Warshall."""
    d = lengths.copy()
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[k, :])
    return d


def search_tree_costs_inputs(rng, n):
    return (rng.random(n),)


@kernel(
    search_tree_costs_inputs, large=(240,), small=(12,), work=lambda n: Work(8 * n**2, n**3 / 3)
)
def search_tree_costs(frequency):
    """Tabulate the cost of the best binary search tree over each range of keys."""
    n = len(frequency)
    cost = np.zeros((n + 1, n + 1))
    for i in range(n - 1, -1, -1):
        weight = 0.0
        for j in range(i + 1, n + 1):
            weight += frequency[j - 1]
            best = np.inf
            for root in range(i, j):
                best = min(best, cost[i, root] + cost[root + 1, j])
            cost[i, j] = best + weight
    return cost
