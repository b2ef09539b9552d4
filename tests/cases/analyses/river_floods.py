"""Flood frequency by L-moments, low flows and rank-based trends for daily river gauges."""

import numpy as np


def l_moments(sample):
    x = np.sort(sample, axis=-1)
    n = x.shape[-1]
    i = np.arange(n)
    b0 = x.mean(axis=-1)
    b1 = (x * i / (n - 1)).mean(axis=-1)
    return b0, 2 * b1 - b0


def river_floods(flow, resamples, periods):
    years = flow.reshape(len(flow), -1, 365)
    n = years.shape[1]
    peaks = np.nanmax(years, axis=2)
    reduced = -np.log(-np.log(1 - 1 / periods))
    l1, l2 = l_moments(peaks[:, resamples])
    scale = l2 / np.log(2)
    floods = (l1 - np.euler_gamma * scale)[..., None] + scale[..., None] * reduced
    interval = np.percentile(floods, [5, 50, 95], axis=1)

    i, j = np.triu_indices(n, 1)
    change = peaks[:, j] - peaks[:, i]
    trend_z = np.sign(change).sum(axis=1) / np.sqrt(n * (n - 1) * (2 * n + 5) / 18)
    slope = np.median(change / (j - i), axis=1)

    seasonal = np.nanmean(years, axis=1, keepdims=True)
    filled = np.where(np.isnan(years), seasonal, years)
    running = np.cumsum(filled, axis=2)
    low_flow = ((running[..., 7:] - running[..., :-7]) / 7).min(axis=2).mean(axis=1)
    return (
        interval,
        trend_z,
        slope,
        low_flow,
        np.corrcoef(np.log(filled / seasonal).reshape(flow.shape)),
    )


def _gauges(gauges, years, n_boot):
    rng = np.random.default_rng(21)
    day = np.arange(years * 365)
    log_flow = (
        rng.normal(3, 1, (gauges, 1))
        + 0.7 * np.sin(2 * np.pi * day / 365)
        + rng.normal(0, 0.3, len(day))
    )
    flow = np.exp(log_flow + rng.normal(0, 0.4, log_flow.shape))
    flow[rng.random(flow.shape) < 0.01] = np.nan
    return flow, rng.integers(0, years, (n_boot, years)), np.array([2.0, 10.0, 50.0, 100.0])


def args_river_floods():
    return [_gauges(3, 9, 25), _gauges(5, 12, 14)]


def bench_river_floods():
    return _gauges(120, 50, 500)
