"""An evoked-potential contrast with artefact rejection and a max-t permutation test."""

import numpy as np


def welch_t(a, b):
    se = np.sqrt(a.var(axis=0, ddof=1) / len(a) + b.var(axis=0, ddof=1) / len(b))
    return (a.mean(axis=0) - b.mean(axis=0)) / se


def eeg_contrast(epochs, condition, shuffles, n_baseline, reject_uv=120.0):
    data = epochs - epochs.mean(axis=1, keepdims=True)
    data -= data[:, :, :n_baseline].mean(axis=2, keepdims=True)
    clean = np.ptp(data, axis=2).max(axis=1) < reject_uv
    data, labels = data[clean, :, n_baseline:], condition[clean]

    observed = welch_t(data[labels], data[~labels])
    null = np.empty(len(shuffles))
    for i, shuffle in enumerate(shuffles):
        relabelled = condition[shuffle][clean]
        null[i] = np.abs(welch_t(data[relabelled], data[~relabelled])).max()
    p = (1 + (null[:, None, None] >= np.abs(observed)).sum(axis=0)) / (1 + len(null))

    difference = data[labels].mean(axis=0) - data[~labels].mean(axis=0)
    field_power = difference.std(axis=0)
    reliability = np.corrcoef(data[::2].mean(axis=0).ravel(), data[1::2].mean(axis=0).ravel())[0, 1]
    return observed, p, np.quantile(null, 0.95), field_power, reliability


def _session(trials, channels, samples, n_shuffles):
    rng = np.random.default_rng(18)
    condition = np.arange(trials) % 2 == 0
    wave = np.outer(
        rng.normal(0, 4, channels), np.exp(-(((np.linspace(0, 1, samples) - 0.6) / 0.1) ** 2))
    )
    epochs = rng.normal(0, 8, (trials, channels, samples)) + (1 + condition)[:, None, None] * wave
    epochs[rng.random(trials) < 0.08, 0, samples // 2 :] += 200
    return (
        epochs,
        condition,
        np.array([rng.permutation(trials) for _ in range(n_shuffles)]),
        samples // 5,
    )


def args_eeg_contrast():
    return [_session(30, 5, 21, 12), (*_session(41, 8, 15, 7), 90.0)]


def bench_eeg_contrast():
    return _session(100, 32, 120, 160)
