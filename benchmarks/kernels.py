"""The benchmark programs, in plain NumPy, and their inputs.

To add a kernel, write it here with a function that makes its arguments, and give each peer in
`implementations/` a function of the same name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Kernel:
    """A plain NumPy function, with fresh and repeatable arguments at two sizes."""

    function: Callable[..., Any]
    inputs: Callable[..., Arguments]
    large_sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.function.__name__

    def large(self) -> Arguments:
        """Arguments for timing."""
        return self.inputs(np.random.default_rng(0), *self.large_sizes)

    def small(self) -> Arguments:
        """Arguments for tests: tiny, and not square, so that a swapped axis shows."""
        return self.inputs(np.random.default_rng(0), *self.small_sizes)


KERNELS: dict[str, Kernel] = {}


def kernel(
    inputs: Callable[..., Arguments], *, large: tuple[int, ...], small: tuple[int, ...]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function, unchanged, whose arguments are `inputs(rng, *sizes)`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        KERNELS[function.__name__] = Kernel(function, inputs, large, small)
        return function

    return register


def jacobi_2d_inputs(rng, n, m, steps):
    return rng.random((n, m)), steps


@kernel(jacobi_2d_inputs, large=(700, 800, 50), small=(11, 14, 3))
def jacobi_2d(u, steps):
    """Relax Laplace's equation in place, with the boundary fixed."""
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def heat_3d_inputs(rng, n, m, p, steps):
    return rng.random((n, m, p)), 0.1, steps


@kernel(heat_3d_inputs, large=(70, 80, 90, 25), small=(5, 6, 7, 3))
def heat_3d(u, rate, steps):
    """Take explicit Euler steps of the heat equation in place."""
    for _ in range(steps):
        old = u.copy()
        centre = old[1:-1, 1:-1, 1:-1]
        dxx = old[:-2, 1:-1, 1:-1] - 2 * centre + old[2:, 1:-1, 1:-1]
        dyy = old[1:-1, :-2, 1:-1] - 2 * centre + old[1:-1, 2:, 1:-1]
        dzz = old[1:-1, 1:-1, :-2] - 2 * centre + old[1:-1, 1:-1, 2:]
        u[1:-1, 1:-1, 1:-1] = centre + rate * (dxx + dyy + dzz)


def wave_packet_inputs(rng, n):
    return rng.uniform(-5, 5, n), rng.uniform(0, 2, n), 6.0, 1.5


@kernel(wave_packet_inputs, large=(3_000_000,), small=(203,))
def wave_packet(x, t, wavenumber, speed):
    """Sample a travelling sine wave under a Gaussian envelope."""
    offset = x - speed * t
    return np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t)


def softmax_inputs(rng, rows, columns):
    return (rng.standard_normal((rows, columns), dtype=np.float32),)


@kernel(softmax_inputs, large=(8000, 1500), small=(9, 23))
def softmax(x):
    """Normalise each row."""
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def descent_step_inputs(rng, n, m):
    return rng.uniform(-1, 1, (n, m)), rng.random(n), rng.random(m)


@kernel(descent_step_inputs, large=(6000, 4000), small=(17, 12))
def descent_step(a, b, x):
    """Take one step of steepest descent on |ax - b|: a chain of matrix-vector products."""
    gradient = a.T @ (a @ x - b)
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def dense_layer_inputs(rng, n, k, m):
    return rng.uniform(-1, 1, (n, k)), rng.uniform(-1, 1, (k, m)), rng.uniform(-1, 1, m)


@kernel(dense_layer_inputs, large=(3000, 600, 1200), small=(7, 9, 11))
def dense_layer(x, weights, bias):
    """Multiply two matrices, add a bias and rectify."""
    return np.maximum(x @ weights + bias, 0.0)


def pairwise_distances_inputs(rng, n, m, dimensions):
    return rng.random((n, dimensions)), rng.random((m, dimensions))


@kernel(pairwise_distances_inputs, large=(2000, 1500, 3), small=(13, 10, 3))
def pairwise_distances(p, q):
    """Find the Euclidean distance from each row of `p` to each row of `q`."""
    difference = p[:, None, :] - q[None, :, :]
    return np.sqrt((difference**2).sum(axis=2))


def edit_distances_inputs(rng, n, m):
    return rng.integers(0, 4, n), rng.integers(0, 4, m)


@kernel(edit_distances_inputs, large=(1200, 1400), small=(13, 17))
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
