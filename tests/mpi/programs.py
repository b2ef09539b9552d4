"""Plain NumPy programs, for the tests that distribute them."""

import numpy as np


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def heat_3d(a, b, steps):
    for _ in range(steps):
        middle = a[1:-1, 1:-1, 1:-1]
        b[1:-1, 1:-1, 1:-1] = middle + 0.1 * (
            (a[2:, 1:-1, 1:-1] + a[:-2, 1:-1, 1:-1] + a[1:-1, 2:, 1:-1] + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] + a[1:-1, 1:-1, :-2] - 6 * middle)
        )
        a, b = b, a
    return a


def wide(u, steps):
    for _ in range(steps):
        u[4:-3] = 0.4 * u[4:-3] + 0.1 * (u[:-7] + u[7:]) + 0.2 * (u[2:-5] + u[5:-2])
        u[0] = u[5]
        u[-1] = 0.5 * u[-2]


def corners(u):
    return u[:-2, :-2] - 2 * u[2:, 2:] + 3 * u[:-2, 2:] * u[2:, :-2]


def periodic(u, steps):
    for _ in range(steps):
        ahead = np.roll(u, -1, axis=0) + np.roll(u, (2, 1), axis=(0, 1))
        u = 0.4 * u + 0.2 * (ahead + np.roll(u, -1, axis=1))
    return u


def solver(u, f, tolerance):
    count = 0
    while True:
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + f[1:-1, 1:-1]
        )
        new[-1] = new[-2]
        residual = np.abs(new - u).max()
        u[:] = new
        count += 1
        if residual < tolerance:
            return residual, count


def product(a, b):
    return a @ b


def gram(a):
    return a.T @ a


def power_iteration(a, x, steps):
    for _ in range(steps):
        y = a @ x
        x = y / np.linalg.norm(y)
    return x, x @ a


def reductions(a):
    masked = a[a > 0.5]
    return a.sum(), a.min(axis=0), a.max(axis=1), masked.mean(), a.argmax(), (a > 2.9).any()


def pivoted(a):
    k = np.abs(a[:, 0]).argmax()
    return a - a[:, :1] / a[k, 0] * a[k], k


def picked(scores, labels, table):
    return scores[np.arange(len(scores)), labels] * table[labels]


def coarsened(u):
    return 0.5 * u[1:-1:2] + 0.25 * (u[:-2:2] + u[2::2])


def histogram(labels, weights):
    counts = np.zeros(10)
    np.add.at(counts, labels, weights)
    return counts


def added(a, b):
    a += b
    return a
