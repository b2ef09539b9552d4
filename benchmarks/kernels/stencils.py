"""Time loops over regular grids."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def jacobi_2d_inputs(rng, n, m, steps):
    return rng.random((n, m)), steps


@kernel(
    jacobi_2d_inputs,
    large=(700, 800, 50),
    small=(11, 14, 3),
    work=lambda n, m, steps: Work(16 * n * m, 4 * n * m * steps),
)
def jacobi_2d(u, steps):
    """Relax Laplace's equation in place, with the boundary fixed."""
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def heat_3d_inputs(rng, n, m, p, steps):
    return rng.random((n, m, p)), 0.1, steps


@kernel(
    heat_3d_inputs,
    large=(70, 80, 90, 25),
    small=(5, 6, 7, 3),
    work=lambda n, m, p, steps: Work(16 * n * m * p, 11 * n * m * p * steps),
)
def heat_3d(u, rate, steps):
    """Take explicit Euler steps of the heat equation in place."""
    for _ in range(steps):
        old = u.copy()
        centre = old[1:-1, 1:-1, 1:-1]
        dxx = old[:-2, 1:-1, 1:-1] - 2 * centre + old[2:, 1:-1, 1:-1]
        dyy = old[1:-1, :-2, 1:-1] - 2 * centre + old[1:-1, 2:, 1:-1]
        dzz = old[1:-1, 1:-1, :-2] - 2 * centre + old[1:-1, 1:-1, 2:]
        u[1:-1, 1:-1, 1:-1] = centre + rate * (dxx + dyy + dzz)


def wave_2d_inputs(rng, n, m, steps):
    u = rng.random((n, m), dtype=np.float32)
    return u, u.copy(), 0.2, steps


@kernel(
    wave_2d_inputs,
    large=(2800, 3200, 6),
    small=(12, 15, 3),
    work=lambda n, m, steps: Work(12 * n * m, 9 * n * m * steps),
)
def wave_2d(current, previous, courant, steps):
    """Take leapfrog steps of the wave equation, on grids far larger than the cache."""
    for _ in range(steps):
        centre = current[1:-1, 1:-1]
        around = current[:-2, 1:-1] + current[2:, 1:-1] + current[1:-1, :-2] + current[1:-1, 2:]
        previous[1:-1, 1:-1] = 2 * centre - previous[1:-1, 1:-1] + courant * (around - 4 * centre)
        current, previous = previous, current
    return current


def gauss_seidel_inputs(rng, n, m, sweeps):
    return rng.random((n, m)), rng.uniform(-0.1, 0.1, (n, m)), 1.5, sweeps


@kernel(
    gauss_seidel_inputs,
    large=(200, 240, 15),
    small=(9, 12, 3),
    work=lambda n, m, sweeps: Work(24 * n * m, 8 * n * m * sweeps),
)
def gauss_seidel(u, source, omega, sweeps):
    """Over-relax Poisson's equation point by point, so that each update sees the last."""
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] += omega * (0.25 * (around - source[i, j]) - u[i, j])
