"""Term-assurance cash flows and reserves, projected from mortality and lapse tables."""

import numpy as np


def life_reserves(age, sex, smoker, term, assured, premium, mortality, lapse, spot, expense=45.0):
    policy = np.repeat(np.arange(len(age)), term)
    first = np.cumsum(term) - term
    year = np.arange(term.sum()) - first[policy]
    attained = np.minimum(age[policy] + year, mortality.shape[1] - 1)
    q = mortality[sex[policy], attained]
    q[smoker[policy]] *= 1.8
    q[year < 2] *= 0.7
    w = lapse[np.minimum(year, len(lapse) - 1)]

    in_force = np.ones(len(policy))
    for t in range(1, term.max()):
        rows = first[term > t] + t
        in_force[rows] = in_force[rows - 1] * (1 - q[rows - 1]) * (1 - w[rows - 1])

    discount = (1 + spot) ** -np.arange(len(spot))
    claims = in_force * q * assured[policy]
    income = in_force * (premium[policy] - expense * 1.025**year)
    reserve = np.add.reduceat(claims * discount[year + 1] - income * discount[year], first)
    by_band = np.zeros((2, 10))
    np.add.at(by_band, (sex, age // 10), np.maximum(reserve, 0))
    return reserve, by_band, np.bincount(year, weights=claims), np.bincount(year, weights=income)


def _portfolio(n):
    rng = np.random.default_rng(4)
    age, term = rng.integers(20, 61, n), rng.integers(5, 31, n)
    mortality = np.minimum(0.0004 + np.outer([4e-5, 2.5e-5], 1.095 ** np.arange(111)), 0.5)
    assured = np.round(rng.lognormal(12, 0.6, n), -3)
    premium = 60 + 1.1 * assured * mortality[0, age + term // 3]
    lapse, spot = np.array([0.12, 0.09, 0.07, 0.05, 0.04]), np.linspace(0.02, 0.04, 41)
    return (
        age,
        rng.integers(0, 2, n),
        rng.random(n) < 0.18,
        term,
        assured,
        premium,
        mortality,
        lapse,
        spot,
    )


def args_life_reserves():
    return [_portfolio(61), (*_portfolio(18), 70.0)]


def bench_life_reserves():
    return _portfolio(70_000)
