"""A local ensemble transform that blends station observations into a forecast."""

import numpy as np


def weather_assimilation(ensemble, grid_xy, obs, obs_cell, obs_var, radius=250.0, inflation=1.05):
    m = ensemble.shape[2]
    mean = ensemble.mean(axis=2)
    perturbations = ensemble - mean[..., None]
    y = perturbations[obs_cell, 0]
    innovation = obs - mean[obs_cell, 0]
    accepted = innovation**2 < 9 * (obs_var + y.var(axis=1, ddof=1))
    y, innovation = y[accepted], innovation[accepted]

    distance = np.linalg.norm(grid_xy[:, None] - grid_xy[obs_cell[accepted]], axis=2)
    weight = np.exp(-0.5 * (distance / radius) ** 2) / obs_var[accepted]
    weight[distance > 3.65 * radius] = 0
    c = y.T[None] * weight[:, None, :]
    values, vectors = np.linalg.eigh(c @ y + (m - 1) / inflation * np.eye(m))
    covariance = (vectors / values[:, None, :]) @ vectors.swapaxes(1, 2)
    transform = (vectors * np.sqrt((m - 1) / values)[:, None, :]) @ vectors.swapaxes(1, 2)
    shift = np.einsum("gij,gj->gi", covariance, c @ innovation)
    analysis = mean[..., None] + np.einsum(
        "gvi,gij->gvj", perturbations, transform + shift[:, :, None]
    )
    return analysis, analysis.std(axis=2, ddof=1).mean(axis=0), accepted.sum()


def _forecast(nx, ny, members, n_obs):
    rng = np.random.default_rng(17)
    xy = 50.0 * np.indices((nx, ny)).reshape(2, -1).T
    modes = np.cos(xy @ rng.normal(0, 1 / 300, (2, 30)) + rng.uniform(0, 2 * np.pi, 30))
    fields = 285 + np.tensordot(modes, rng.normal(0, 0.4, (30, 4, members + 1)), axes=1)
    cell, var = rng.integers(0, nx * ny, n_obs), rng.uniform(0.5, 1.5, n_obs)
    return fields[..., 1:].copy(), xy, fields[cell, 0, 0] + rng.normal(0, np.sqrt(var)), cell, var


def args_weather_assimilation():
    return [_forecast(5, 7, 6, 11), (*_forecast(8, 4, 9, 20), 90.0, 1.1)]


def bench_weather_assimilation():
    return _forecast(36, 36, 20, 200)
