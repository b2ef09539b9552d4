"""Item analysis of an exam: difficulty, discrimination, reliability and group bias."""

import numpy as np


def exam_items(answers, key, focal, n_strata=5):
    answers = np.where(answers < 0, np.nan, answers)
    keep = np.isnan(answers).mean(axis=1) < 0.25
    answers, focal = answers[keep], focal[keep]
    scored = (answers == key).astype(float)
    k = scored.shape[1]
    total = scored.sum(axis=1)
    difficulty = np.nanmean(np.where(np.isnan(answers), np.nan, scored), axis=0)

    rest = total[:, None] - scored
    discrimination = ((scored - scored.mean(axis=0)) * (rest - rest.mean(axis=0))).mean(axis=0)
    discrimination /= scored.std(axis=0) * rest.std(axis=0)
    cov = np.cov(scored, rowvar=False)
    alpha = k / (k - 1) * (1 - np.trace(cov) / cov.sum())
    alpha_if_dropped = (
        (k - 1) / (k - 2) * (1 - (np.trace(cov) - np.diag(cov)) / rest.var(axis=0, ddof=1))
    )

    stratum = np.digitize(
        total, np.quantile(total, np.arange(1, n_strata) / n_strata, method="lower")
    )
    above, below = np.full(k, 0.5), np.full(k, 0.5)
    for s in np.unique(stratum):
        ref, foc = scored[(stratum == s) & ~focal], scored[(stratum == s) & focal]
        n = len(ref) + len(foc)
        above += ref.sum(axis=0) * (1 - foc).sum(axis=0) / n
        below += foc.sum(axis=0) * (1 - ref).sum(axis=0) / n
    z = (total - total.mean()) / total.std()
    return (
        difficulty,
        discrimination,
        alpha,
        alpha_if_dropped,
        -2.35 * np.log(above / below),
        np.mean(z**3),
    )


def _sitting(students, items):
    rng = np.random.default_rng(20)
    key = rng.integers(0, 4, items)
    knows = rng.logistic(size=(students, items)) < rng.normal(0, 1.3, (students, 1)) - rng.normal(
        0, 0.8, items
    )
    answers = np.where(knows, key, rng.integers(0, 4, (students, items)))
    answers[rng.random(answers.shape) < rng.beta(1, 15, (students, 1))] = -1
    return answers, key, rng.random(students) < 0.4


def args_exam_items():
    return [_sitting(123, 14), (*_sitting(80, 21), 3)]


def bench_exam_items():
    return _sitting(30_000, 60)
