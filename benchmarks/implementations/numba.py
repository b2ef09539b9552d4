"""Numba: explicit loops, compiled both serial and, where they have a `prange`, parallel."""

import numpy as np
from numba import njit, prange

from benchmarks.implementations import Variant, sources
from benchmarks.kernels import Kernel

# Enough to vectorise sums and fuse multiply-adds, while NaN and infinity still behave.
FASTMATH = {"reassoc", "contract"}


def variants(kernel: Kernel) -> list[Variant]:
    return [
        Variant(
            f"{name}, {mode}",
            njit(source, parallel=mode == "parallel", fastmath=FASTMATH, error_model="numpy"),
        )
        for name, source in sources(globals(), kernel).items()
        for mode in ("serial", "parallel")
        if mode == "serial" or "prange" in source.__code__.co_names
    ]


# Copies are loops too: a slice assignment takes Numba seconds to compile.
def jacobi_2d(u, steps):
    n, m = u.shape
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(1, n - 1):
            above, row, below, out = old[i - 1], old[i], old[i + 1], new[i]
            for j in range(m - 2):
                out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
        old, new = new, old
    if steps % 2:
        for i, j in np.ndindex(n, m):
            u[i, j] = old[i, j]


def heat_3d(u, rate, steps):
    n, m, p = u.shape
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, m - 1):
                for k in range(p - 2):
                    centre = old[i, j, k + 1]
                    dxx = old[i - 1, j, k + 1] - 2 * centre + old[i + 1, j, k + 1]
                    dyy = old[i, j - 1, k + 1] - 2 * centre + old[i, j + 1, k + 1]
                    dzz = old[i, j, k] - 2 * centre + old[i, j, k + 2]
                    new[i, j, k + 1] = centre + rate * (dxx + dyy + dzz)
        old, new = new, old
    if steps % 2:
        for i, j, k in np.ndindex(n, m, p):
            u[i, j, k] = old[i, j, k]


def wave_packet(x, t, wavenumber, speed):
    out = np.empty_like(x)
    for i in prange(len(x)):
        offset = x[i] - speed * t[i]
        out[i] = np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t[i])
    return out


def softmax(x):
    rows, columns = x.shape
    out = np.empty_like(x)
    for i in prange(rows):
        peak = x[i, 0]
        for j in range(columns):
            peak = max(peak, x[i, j])
        total = np.float32(0)
        for j in range(columns):
            out[i, j] = np.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(columns):
            out[i, j] /= total
    return out


def descent_step(a, b, x):
    gradient = a.T @ (a @ x - b)
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def descent_step__loops(a, b, x):
    n, m = a.shape
    # Each row serves the first two products while it is in cache.
    gradient = np.zeros(m)
    for i in prange(n):
        residual = -b[i]
        for j in range(m):
            residual += a[i, j] * x[j]
        gradient += residual * a[i]
    curvature = 0.0
    for i in prange(n):
        image = 0.0
        for j in range(m):
            image += a[i, j] * gradient[j]
        curvature += image * image
    return x - (gradient**2).sum() / curvature * gradient


def dense_layer(x, weights, bias):
    out = x @ weights
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.maximum(out[i, j] + bias[j], 0.0)
    return out


def pairwise_distances(p, q):
    n, dimensions = p.shape
    m = len(q)
    columns = q.T.copy()  # so that the inner loops are long and have unit stride
    out = np.empty((n, m))
    for i in prange(n):
        row = out[i]
        row[:] = 0.0
        for k in range(dimensions):
            for j in range(m):
                row[j] += (p[i, k] - columns[k, j]) ** 2
        for j in range(m):
            row[j] = np.sqrt(row[j])
    return out


def edit_distances(a, b):
    n, m = len(a), len(b)
    d = np.empty((n + 1, m + 1), dtype=np.int64)
    for j in range(m + 1):
        d[0, j] = j
    for i in range(n):
        left = d[i + 1, 0] = i + 1
        for j in range(m):
            left = min(d[i, j + 1] + 1, d[i, j] + (a[i] != b[j]), left + 1)
            d[i + 1, j + 1] = left
    return d
