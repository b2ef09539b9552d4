"""Pieces of a weather model. Its fields are indexed by longitude, latitude and level."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def great_circle_inputs(rng, n):
    return rng.uniform(-1.5, 1.5, n), rng.uniform(-np.pi, np.pi, n), 0.8, 0.15


@kernel(great_circle_inputs, large=(1_000_000,), small=(131,), work=lambda n: Work(32 * n, 23 * n))
def great_circle(latitude, longitude, site_latitude, site_longitude):
    """Find the distance in kilometres and the bearing from a radar to each point."""
    turn = longitude - site_longitude
    sine, cosine = np.sin(latitude), np.cos(latitude)
    east = cosine * np.sin(turn)
    north = np.cos(site_latitude) * sine - np.sin(site_latitude) * cosine * np.cos(turn)
    up = np.sin(site_latitude) * sine + np.cos(site_latitude) * cosine * np.cos(turn)
    return 6371.0 * np.arctan2(np.sqrt(east**2 + north**2), up), np.arctan2(east, north)


def vertical_diffusion_inputs(rng, n, m, levels):
    return rng.uniform(250, 300, (n, m, levels)), rng.uniform(0.1, 2, (n, m, levels + 1))


@kernel(
    vertical_diffusion_inputs,
    large=(180, 200, 64),
    small=(4, 5, 7),
    work=lambda n, m, k: Work(24 * n * m * k, 10 * n * m * k),
)
def vertical_diffusion(field, mixing):
    """Take an implicit step of mixing: a tridiagonal solve in each column."""
    levels = field.shape[2]
    below, above = mixing[:, :, :-1], mixing[:, :, 1:]
    diagonal = 1 + below + above
    factor, out = np.empty_like(field), np.empty_like(field)
    factor[:, :, 0] = above[:, :, 0] / diagonal[:, :, 0]
    out[:, :, 0] = field[:, :, 0] / diagonal[:, :, 0]
    for k in range(1, levels):
        pivot = diagonal[:, :, k] - below[:, :, k] * factor[:, :, k - 1]
        factor[:, :, k] = above[:, :, k] / pivot
        out[:, :, k] = (field[:, :, k] + below[:, :, k] * out[:, :, k - 1]) / pivot
    for k in range(levels - 2, -1, -1):
        out[:, :, k] += factor[:, :, k] * out[:, :, k + 1]
    return out


def hyperdiffusion_inputs(rng, n, m, levels):
    return rng.random((n, m, levels)), rng.uniform(0.01, 0.03, (n - 4, m - 4, levels))


def laplacian(f):
    return f[:-2, 1:-1] + f[2:, 1:-1] + f[1:-1, :-2] + f[1:-1, 2:] - 4 * f[1:-1, 1:-1]


def limited(flux, slope):
    return np.where(flux * slope < 0, flux, 0.0)


@kernel(
    hyperdiffusion_inputs,
    large=(220, 240, 60),
    small=(8, 9, 3),
    work=lambda n, m, k: Work(24 * n * m * k, 18 * n * m * k),
)
def hyperdiffusion(field, strength):
    """Damp the shortest horizontal waves without making new extremes: a chain of stencils."""
    curvature = laplacian(field)
    inner = field[1:-1, 1:-1]
    east = limited(np.diff(curvature[:, 1:-1], axis=0), np.diff(inner[:, 1:-1], axis=0))
    north = limited(np.diff(curvature[1:-1], axis=1), np.diff(inner[1:-1], axis=1))
    return field[2:-2, 2:-2] - strength * (np.diff(east, axis=0) + np.diff(north, axis=1))


def condensation_inputs(rng, n, m, levels):
    shape = n, m, levels
    temperature, pressure = rng.uniform(260, 300, shape), rng.uniform(6e4, 1e5, shape)
    return temperature, rng.uniform(0, 0.015, shape), rng.uniform(0, 0.001, shape), pressure


@kernel(
    condensation_inputs,
    large=(160, 180, 60),
    small=(4, 5, 6),
    work=lambda n, m, k: Work(56 * n * m * k, 20 * n * m * k),
)
def condensation(temperature, vapour, cloud, pressure):
    """Turn excess vapour into cloud in place, under a mask, and give each column's rain."""
    saturated = 380.0 / pressure * np.exp(17.27 * (temperature - 273.15) / (temperature - 35.85))
    wet = vapour > saturated
    feedback = 1 + 1.35e7 * saturated[wet] / temperature[wet] ** 2
    condensed = (vapour[wet] - saturated[wet]) / feedback
    vapour[wet] -= condensed
    cloud[wet] += condensed
    temperature[wet] += 2490.0 * condensed
    rain = np.maximum(cloud - 0.001, 0.0)
    cloud -= rain
    return rain.sum(axis=2)
