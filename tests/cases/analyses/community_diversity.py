"""Species diversity of survey plots, and a permutational ANOVA between habitats."""

import numpy as np


def pseudo_f(d2, groups, n_groups):
    n = len(groups)
    total = d2.sum() / (2 * n)
    within = 0.0
    for g in range(n_groups):
        members = np.flatnonzero(groups == g)
        within += d2[np.ix_(members, members)].sum() / (2 * len(members))
    return (total - within) / (n_groups - 1) / (within / (n - n_groups))


def community_diversity(counts, habitat, elevation, permutations):
    counts = counts[:, np.count_nonzero(counts, axis=0) >= 2]
    p = counts / counts.sum(axis=1, keepdims=True)
    entropy = -np.sum(p * np.log(np.where(p > 0, p, 1)), axis=1)
    singles, doubles = (counts == 1).sum(axis=1), (counts == 2).sum(axis=1)
    richness = (counts > 0).sum(axis=1) + singles * (singles - 1) / (2 * (doubles + 1))

    root = np.sqrt(p)
    d = np.array([np.abs(row - root).sum(axis=1) / (row + root).sum(axis=1) for row in root])
    levels, groups = np.unique(habitat, return_inverse=True)
    d2 = d**2
    f = pseudo_f(d2, groups, len(levels))
    null = np.array([pseudo_f(d2, groups[perm], len(levels)) for perm in permutations])
    i, j = np.triu_indices(len(d), k=1)
    turnover = np.corrcoef(d[i, j], np.abs(elevation[i] - elevation[j]))[0, 1]
    trend = np.polyfit(elevation / 1000, entropy, 2)
    return (
        entropy,
        richness,
        f,
        (np.sum(null >= f) + 1) / (len(null) + 1),
        null.std(),
        turnover,
        trend,
    )


def _survey(plots, species, n_perm):
    rng = np.random.default_rng(19)
    elevation = rng.uniform(0, 2000, plots)
    niche = np.exp(-(((elevation[:, None] - rng.uniform(0, 2000, species)) / 600) ** 2))
    counts = rng.poisson(niche * rng.lognormal(1, 1, species))
    return (
        counts,
        (elevation // 500).astype(int) + 1,
        elevation,
        np.array([rng.permutation(plots) for _ in range(n_perm)]),
    )


def args_community_diversity():
    return [_survey(27, 40, 19), _survey(42, 25, 9)]


def bench_community_diversity():
    return _survey(330, 220, 199)
