"""Making and coding pictures."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def zigzag_scan_inputs(rng, rows, columns):
    i, j = np.divmod(np.arange(64), 8)
    order = np.lexsort((np.where((i + j) % 2, i, j), i + j))
    coefficients = rng.standard_normal((8 * rows, 8 * columns), dtype=np.float32)
    return coefficients, order, np.linspace(1, 0.1, 64, dtype=np.float32)


@kernel(
    zigzag_scan_inputs,
    large=(270, 480),
    small=(2, 3),
    work=lambda n, m: Work(8 * 64 * n * m, 64 * n * m),
)
def zigzag_scan(coefficients, order, scale):
    """Cut an image into blocks of 8 by 8, and list each block's scaled entries in a given order."""
    height, width = coefficients.shape
    blocks = coefficients.reshape(height // 8, 8, width // 8, 8).swapaxes(1, 2).reshape(-1, 64)
    return blocks[:, order] * scale


def julia_set_inputs(rng, n, m, steps):
    plane = np.linspace(-1.6, 1.6, m) + 1j * np.linspace(-1, 1, n)[:, None]
    return plane, -0.8 + 0.156j, steps


@kernel(
    julia_set_inputs,
    large=(500, 800, 60),
    small=(9, 13, 12),
    # The average point escapes after a quarter of the steps.
    work=lambda n, m, steps: Work(24 * n * m, 10 * n * m * steps / 4),
)
def julia_set(plane, c, steps):
    """Count the steps that each point takes to escape, iterating under a mask."""
    z = plane.copy()
    counts = np.zeros(z.shape, dtype=np.int64)
    for _ in range(steps):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c
        counts += inside
    return counts
