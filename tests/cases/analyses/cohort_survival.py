"""A proportional-hazards fit with tied days, and survival curves for each quartile of risk."""

import numpy as np


def survival_curve(days, died, grid):
    event_days, deaths = np.unique(days[died], return_counts=True)
    at_risk = len(days) - np.searchsorted(np.sort(days), event_days)
    curve = np.concatenate([[1.0], np.cumprod(1 - deaths / at_risk)])
    return curve[np.searchsorted(event_days, grid, side="right")]


def cohort_survival(days, died, covariates, grid, n_iter=5):
    order = np.argsort(-days)
    t, event = days[order], died[order]
    x = covariates[order] - covariates.mean(axis=0)
    last = np.searchsorted(-t, -t[event], side="right") - 1
    beta = np.zeros(x.shape[1])
    for _ in range(n_iter):
        risk = np.exp(x @ beta)
        s0 = np.cumsum(risk)[last]
        mean = np.cumsum(risk[:, None] * x, axis=0)[last] / s0[:, None]
        hazard = np.cumsum(np.bincount(last, 1 / s0, len(t))[::-1])[::-1]
        information = (x.T * (risk * hazard)) @ x - mean.T @ mean
        beta += np.linalg.solve(information, (x[event] - mean).sum(axis=0))
    score = covariates @ beta
    ranks = np.argsort(np.argsort(score))
    quartile = 4 * ranks // len(ranks)
    curves = np.array(
        [survival_curve(days[quartile == g], died[quartile == g], grid) for g in range(4)]
    )
    follow_up = np.percentile(days[~died], [25, 50, 75])
    return np.exp(beta), np.sqrt(np.diag(np.linalg.inv(information))), curves, follow_up


def _cohort(n, p):
    rng = np.random.default_rng(7)
    x = rng.standard_normal((n, p))
    onset = rng.exponential(2500 * np.exp(-x @ np.linspace(-0.3, 0.4, p)))
    censor = rng.uniform(200, 3650, n)
    return np.ceil(np.minimum(onset, censor)).astype(int), onset < censor, x, np.arange(0, 3000, 90)


def args_cohort_survival():
    return [_cohort(211, 3), (*_cohort(140, 2), 8)]


def bench_cohort_survival():
    return _cohort(130_000, 6)
