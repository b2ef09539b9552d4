"""Points in space, and the forces between them."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def pairwise_distances_inputs(rng, n, m, dimensions):
    return rng.random((n, dimensions)), rng.random((m, dimensions))


@kernel(
    pairwise_distances_inputs,
    large=(2000, 1500, 3),
    small=(13, 10, 3),
    work=lambda n, m, d: Work(8 * n * m, 3 * d * n * m),
)
def pairwise_distances(p, q):
    """Find the Euclidean distance from each row of `p` to each row of `q`."""
    difference = p[:, None, :] - q[None, :, :]
    return np.sqrt((difference**2).sum(axis=2))


def n_body_inputs(rng, n, steps):
    return rng.standard_normal((n, 3)), rng.standard_normal((n, 3)), rng.random(n) / n, 0.01, steps


@kernel(
    n_body_inputs,
    large=(800, 5),
    small=(14, 3),
    work=lambda n, steps: Work(104 * n, 18 * n**2 * steps),
)
def n_body(position, velocity, mass, dt, steps):
    """Move bodies in place under their own softened gravity."""
    for _ in range(steps):
        offset = position[None, :, :] - position[:, None, :]
        squared = (offset**2).sum(axis=2) + 0.01
        pull = mass / squared**1.5
        velocity += dt * (pull[:, :, None] * offset).sum(axis=1)
        position += dt * velocity


def deposit_charge_inputs(rng, n, rows, columns):
    return (
        rng.uniform(0, rows - 1, n),
        rng.uniform(0, columns - 1, n),
        rng.random(n),
        np.zeros((rows, columns)),
    )


@kernel(
    deposit_charge_inputs,
    large=(1_000_000, 200, 260),
    small=(57, 5, 7),
    work=lambda n, rows, columns: Work(24 * n + 16 * rows * columns, 14 * n),
)
def deposit_charge(x, y, charge, grid):
    """Share each particle's charge among the four corners of its cell."""
    i, j = x.astype(np.int64), y.astype(np.int64)
    fx, fy = x - i, y - j
    np.add.at(grid, (i, j), charge * (1 - fx) * (1 - fy))
    np.add.at(grid, (i + 1, j), charge * fx * (1 - fy))
    np.add.at(grid, (i, j + 1), charge * (1 - fx) * fy)
    np.add.at(grid, (i + 1, j + 1), charge * fx * fy)


def nearest_neighbours_inputs(rng, n, m, dimensions):
    return rng.random((n, dimensions)), rng.random((m, dimensions)), rng.random(m)


@kernel(
    nearest_neighbours_inputs,
    large=(1000, 3000, 3),
    small=(7, 29, 3),
    work=lambda n, m, d: Work(8 * (n + m) * (d + 1), (3 * d + 1) * n * m),
)
def nearest_neighbours(queries, points, values):
    """Average the values at the eight points nearest to each query: the head of a sort."""
    squared = ((queries[:, None, :] - points[None, :, :]) ** 2).sum(axis=2)
    nearest = np.argsort(squared, axis=1)[:, :8]
    return values[nearest].mean(axis=1)


def radial_profile_inputs(rng, n):
    return rng.standard_normal(n), rng.standard_normal(n), rng.random(n)


@kernel(
    radial_profile_inputs, large=(2_000_000,), small=(307,), work=lambda n: Work(24 * n, 10 * n)
)
def radial_profile(x, y, speed):
    """Count the particles in 64 rings and find their mean speeds: two histograms of one key."""
    radius = np.sqrt(x**2 + y**2)
    counts, _ = np.histogram(radius, bins=64)
    totals, _ = np.histogram(radius, bins=64, weights=speed)
    return counts, totals / np.maximum(counts, 1)


def ising_sweeps_inputs(rng, n, m, sweeps):
    return rng.choice([-1, 1], (n, m)), 0.4, sweeps, 7


@kernel(
    ising_sweeps_inputs,
    large=(120, 150, 8),
    small=(5, 7, 3),
    work=lambda n, m, sweeps: Work(16 * n * m, 6 * n * m * sweeps),
)
def ising_sweeps(spins, beta, sweeps, seed):
    """Update a periodic lattice of spins in place from a heat bath, with a draw for each site."""
    rng = np.random.default_rng(seed)
    n, m = spins.shape
    for _ in range(sweeps):
        for i in range(n):
            for j in range(m):
                vertical = spins[i - 1, j] + spins[(i + 1) % n, j]
                field = vertical + spins[i, j - 1] + spins[i, (j + 1) % m]
                spins[i, j] = 1 if rng.random() < 1 / (1 + np.exp(-2 * beta * field)) else -1
