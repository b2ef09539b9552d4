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
