"""Dense linear algebra and solvers."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def descent_step_inputs(rng, n, m):
    return rng.uniform(-1, 1, (n, m)), rng.random(n), rng.random(m)


@kernel(
    descent_step_inputs,
    large=(6000, 4000),
    small=(17, 12),
    work=lambda n, m: Work(8 * n * m, 6 * n * m),
)
def descent_step(a, b, x):
    """Take one step of steepest descent on |ax - b|: a chain of matrix-vector products."""
    gradient = a.T @ (a @ x - b)
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def rank_two_update_inputs(rng, n, m):
    a = rng.uniform(-1, 1, (n, m))
    return a, rng.random(n), rng.random(m), rng.random(n), rng.random(m), rng.uniform(-1, 1, m)


@kernel(
    rank_two_update_inputs,
    large=(3500, 3000),
    small=(13, 18),
    work=lambda n, m: Work(16 * n * m, 8 * n * m),
)
def rank_two_update(jacobian, u, v, p, q, x):
    """Correct a Jacobian in place, then apply its normal matrix to a vector."""
    jacobian += np.outer(u, v) - np.outer(p, q)
    return jacobian.T @ (jacobian @ x)


def covariance_inputs(rng, samples, features):
    return (rng.normal(2.0, 1.0, (samples, features)),)


@kernel(
    covariance_inputs,
    large=(1500, 700),
    small=(19, 7),
    work=lambda n, m: Work(8 * m * (n + m), n * m * (m + 3)),
)
def covariance(data):
    """Build the sample covariance matrix one column at a time."""
    samples, features = data.shape
    centred = data - data.mean(axis=0)
    c = np.empty((features, features))
    for j in range(features):
        column = centred[:, : j + 1].T @ centred[:, j] / (samples - 1)
        c[: j + 1, j] = column
        c[j, : j + 1] = column
    return c


def cholesky_inputs(rng, n):
    a = rng.uniform(-1, 1, (n, n))
    return (a + a.T + 2 * n * np.eye(n),)


@kernel(cholesky_inputs, large=(1200,), small=(11,), work=lambda n: Work(12 * n**2, n**3 / 3))
def cholesky(a):
    """Factorise a positive definite matrix one column at a time."""
    n = len(a)
    lower = np.zeros_like(a)
    for j in range(n):
        row = lower[j, :j]
        lower[j, j] = np.sqrt(a[j, j] - row @ row)
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ row) / lower[j, j]
    return lower


def ridge_regression_inputs(rng, n, m):
    return rng.uniform(-1, 1, (n, m)), rng.uniform(-1, 1, n), 0.5


@kernel(
    ridge_regression_inputs,
    large=(4000, 900),
    small=(21, 6),
    work=lambda n, m: Work(8 * n * m, n * m**2 + 2 * m**3 / 3),
)
def ridge_regression(x, y, penalty):
    """Solve the regularised normal equations."""
    gram = x.T @ x + penalty * np.eye(x.shape[1])
    return np.linalg.solve(gram, x.T @ y)


def low_rank_product_inputs(rng, n, k, m, rank):
    u, v = rng.uniform(-1, 1, (n, rank)), rng.uniform(-1, 1, (k, rank))
    return u, v, rng.uniform(-1, 1, (k, m)), rng.uniform(-1, 1, (n, m)), 1.5, 0.5


@kernel(
    low_rank_product_inputs,
    large=(1400, 1200, 1000, 200),
    small=(9, 11, 7, 3),
    work=lambda n, k, m, r: Work(8 * ((n + k) * r + (k + 2 * n) * m), 2 * r * m * (n + k)),
)
def low_rank_product(u, v, b, c, alpha, beta):
    """Apply a factored matrix: a chain of products with scalars and a transpose."""
    return alpha * u @ v.T @ b + beta * c


def kalman_filter_inputs(rng, steps, n):
    transition = 0.95 * np.eye(n) + 0.1 * np.eye(n, k=1)
    return rng.standard_normal(steps), transition, rng.random(n), 0.01 * np.eye(n), 0.25


@kernel(
    kalman_filter_inputs,
    large=(12_000, 4),
    small=(15, 4),
    work=lambda steps, n: Work(8 * steps * (n + 1), steps * (4 * n**3 + 7 * n**2 + 7 * n)),
)
def kalman_filter(readings, transition, sensor, process_noise, sensor_noise):
    """Track a small state from scalar readings: tiny products in a sequential loop."""
    n = len(sensor)
    x = np.zeros(n)
    p = np.eye(n)
    track = np.empty((len(readings), n))
    for t in range(len(readings)):
        x = transition @ x
        p = transition @ p @ transition.T + process_noise
        cross = p @ sensor
        gain = cross / (sensor @ cross + sensor_noise)
        x = x + gain * (readings[t] - sensor @ x)
        p = p - np.outer(gain, cross)
        track[t] = x
    return track


def portfolio_weights_inputs(rng, days, assets):
    history = rng.standard_normal((days, assets, 2 * assets))
    return history @ history.mT / (2 * assets), rng.uniform(0, 0.1, (days, assets))


@kernel(
    portfolio_weights_inputs,
    large=(12_000, 16),
    small=(5, 9),
    work=lambda days, n: Work(8 * days * n * (n + 2), days * (n**3 / 3 + 2 * n**2)),
)
def portfolio_weights(covariances, returns):
    """Find each day's mean-variance portfolio: a stack of small positive definite systems."""
    weights = np.linalg.solve(covariances, returns[:, :, None])[:, :, 0]
    return weights / np.abs(weights).sum(axis=1, keepdims=True)


def mass_matrix_product_inputs(rng, elements, fields, nodes, points):
    u, basis = rng.uniform(-1, 1, (elements, fields, nodes)), rng.uniform(-1, 1, (nodes, points))
    return u, basis, rng.random((elements, points))


@kernel(
    mass_matrix_product_inputs,
    large=(50_000, 3, 20, 36),
    small=(7, 3, 4, 5),
    work=lambda e, f, n, p: Work(8 * e * (2 * f * n + p), e * f * p * (4 * n + 1)),
)
def mass_matrix_product(u, basis, weights):
    """Apply the mass matrix of each finite element by quadrature: stacks of thin products."""
    at_points = u @ basis
    return (at_points * weights[:, None, :]) @ basis.T
