"""A program for each kind of kernel, at sizes that reach it and that no tile divides."""

import numpy as np

from tests.support import sample

F32 = np.float32


def places(count, bins):
    return np.random.default_rng(1).integers(0, bins, count)


def axpy(x, y):
    return 2 * x + y


def biased(x, bias):
    return x + bias


def differences(x):
    return x[1:] - x[:-1]


def gather(x, where):
    return x[where]


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def laplacian(u):
    sides = u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
    return u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + sides - 6 * u[1:-1, 1:-1, 1:-1]


def blur(u, steps):
    for _ in range(steps):
        windows = np.lib.stride_tricks.sliding_window_view(u, (5, 5))
        u[2:-2, 2:-2] = windows.sum(axis=(2, 3)) / 25


def wide_planes(u):
    return sum(u[1:, i : i - 4, j : j - 4] for i in range(4) for j in range(4)) + u[:-1, 4:, 4:]


def transposed(a):
    return a.T.copy()


def total(a):
    return a.sum()


def extremes(a):
    return a.min(), a.argmax(), (a > 2).any()


def row_sums(a):
    return a.sum(axis=1)


def column_sums(a):
    return a.sum(axis=0)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def gathered_rows(a, where):
    out = np.zeros(len(where))
    for i in range(len(where)):
        for j in range(where.shape[1]):
            out[i] += a[where[i, j]]
    return out


def running(a):
    return np.cumsum(a)


def running_rows(a):
    return np.cumsum(a, axis=1)


def counts(where):
    return np.bincount(where)


def histogram(x):
    return np.histogram(x, bins=20, range=(-2, 2))[0]


def deposit(grid, where, weights):
    np.add.at(grid, where, weights)


def peaks(grid, where, weights):
    np.maximum.at(grid, where, weights)


def assign(grid, where, values):
    grid[where] = values


def assign_rows(grid, where, values):
    grid[where] += values


def positive(a):
    return a[a > 0]


def ordered(a):
    return np.sort(a), np.argsort(a, kind="stable")


def layer(x, weights, bias):
    return np.maximum(x @ weights + bias, 0)


def distances(p, q):
    return np.abs(p[:, None, :] - q[None, :, :]).sum(axis=2)


def recurrence(a):
    for i in range(1, len(a)):
        a[i] += 0.5 * a[i - 1]


def normalised(x, steps):
    for _ in range(steps):
        x = x * x + 1
        x = x / np.sqrt(x @ x)
    return x


ATOMIC, RUNS = {"enable_atomic_add": True}, {"shared_inversed_thread_map": True}
KINDS = {
    "vectors": (axpy, (sample(1031, F32), sample(1031, F32, 1)), {}),
    "vectors in rows": (biased, (sample((9, 36)), sample(36, seed=1)), {}),
    "several for each thread": (differences, (sample(1300),), {}),
    "checked": (gather, (sample(50), places(300, 50)), {}),
    "stencil": (relax, (sample((37, 45)), 3), {}),
    "steps in shared memory": (relax, (sample((35, 65)), 5), {}),
    "stencil in planes": (laplacian, (sample((5, 19, 37), F32),), {}),
    "shared stencil": (blur, (abs(sample((37, 75))), 3), {}),
    "shared stencil in runs": (blur, (abs(sample((37, 45))), 2), RUNS | {"shared_vector_align": 4}),
    "shared planes": (wide_planes, (abs(sample((3, 41, 39), F32)),), {}),
    "transpose": (transposed, (sample((35, 67)),), {}),
    "full reduction": (total, (sample((70, 90)),), {}),
    "atomic reduction": (total, (sample((70, 90)),), ATOMIC),
    "other reductions": (extremes, (sample(4200, F32),), {}),
    "row reduction": (row_sums, (sample((5, 300)),), {}),
    "column reduction": (column_sums, (sample((300, 7)),), {}),
    "atomic column reduction": (column_sums, (sample((300, 7)),), ATOMIC),
    "fused rows": (softmax, (sample((5, 150), F32),), {}),
    "fused rows on two warps": (softmax, (sample((2, 1100), F32),), {}),
    "rows over the grid": (softmax, (sample((2, 8300), F32),), {}),
    "checked rows": (gathered_rows, (sample(9), places(200, 9).reshape(5, 40)), {}),
    "scan": (running, (sample(4500),), {}),
    "row scan": (running_rows, (sample((2, 300), np.int32),), {}),
    "integer atomics": (counts, (places(500, 11),), {}),
    "counts in shared memory": (counts, (places(17_001, 11),), {}),
    "maxima in shared memory": (peaks, (sample(5, F32), places(1500, 5), sample(1500, F32, 2)), {}),
    "histogram": (histogram, (sample(2500, F32),), {}),
    "float atomics": (deposit, (sample(11), places(500, 11), sample(500)), ATOMIC),
    "compare and swap": (peaks, (sample(11, F32), places(500, 11), sample(500, F32, 2)), {}),
    "private copies": (deposit, (sample(11), places(500, 11), sample(500)), {}),
    "fixed point": (deposit, (sample(40), places(500, 40), sample(500)), {}),
    "fixed point in shared memory": (deposit, (sample(20), places(2600, 20), sample(2600)), {}),
    "last store wins": (assign, (sample(40), places(90, 40), sample(90, seed=1)), {}),
    "last row wins": (assign_rows, (sample((40, 3)), places(90, 40), sample((90, 3))), {}),
    "compaction": (positive, (sample(700),), {}),
    "sort": (ordered, (sample(100, np.int16),), {}),
    "matrix product": (layer, (sample((33, 19)), sample((19, 66), seed=1), sample(66)), {}),
    "contraction": (distances, (sample((33, 9), F32), sample((35, 9), F32, 1)), {}),
    "one thread": (recurrence, (sample(30),), {}),
    "scalars on the device": (normalised, (sample(40), 3), {}),
}
