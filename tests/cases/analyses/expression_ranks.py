"""Quantile-normalise microarray intensities, and rank genes against negative controls."""

import numpy as np


def quantile_normalise(x):
    order = np.argsort(x, axis=0)
    reference = np.take_along_axis(x, order, axis=0).mean(axis=1)
    out = np.empty_like(x)
    np.put_along_axis(out, order, reference[:, None], axis=0)
    return out


def expression_ranks(intensity, treated, controls, min_level=6.0):
    log_x = np.log2(intensity + 1)
    expressed = (np.median(log_x, axis=1) > min_level) | controls
    x = quantile_normalise(log_x[expressed])
    a, b = x[:, treated], x[:, ~treated]
    fold_change = np.median(a, axis=1) - np.median(b, axis=1)
    se = np.sqrt(a.var(axis=1, ddof=1) / a.shape[1] + b.var(axis=1, ddof=1) / b.shape[1])
    score = np.abs(a.mean(axis=1) - b.mean(axis=1)) / (se + np.percentile(se, 10))

    null = np.sort(score[controls[expressed]])
    p = (len(null) - np.searchsorted(null, score) + 1) / (len(null) + 1)
    order = np.argsort(p)
    adjusted = p[order] * len(p) / np.arange(1, len(p) + 1)
    q = np.empty_like(p)
    q[order] = np.minimum(np.minimum.accumulate(adjusted[::-1])[::-1], 1)
    top = np.flatnonzero(expressed)[np.argsort(-score)[:20]]
    return fold_change, q, top


def _arrays(genes, samples):
    rng = np.random.default_rng(5)
    treated, controls = np.arange(samples) % 2 == 1, rng.random(genes) < 0.15
    effect = rng.normal(0, 1, genes) * (rng.random(genes) < 0.1) * ~controls
    level = rng.normal(8, 1.8, (genes, 1)) + np.outer(effect, treated) + rng.normal(0, 0.3, samples)
    return 2 ** (level + rng.normal(0, 0.4, (genes, samples))), treated, controls


def args_expression_ranks():
    return [_arrays(151, 10), (*_arrays(90, 13), 5.0)]


def bench_expression_ranks():
    return _arrays(22_000, 48)
