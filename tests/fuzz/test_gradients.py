import collections

import numpy as np
import pytest

from dataflow.transformations.differentiation import operator_rules
from tests.fuzz import gradients

SEEDS = (*range(6), 23, 24)  # the last two are compiled


def test_derivatives_of_random_programs_are_right():
    counts = collections.Counter()
    reports = [x for seed in SEEDS if (x := gradients.fault(seed, counts))]
    assert not reports, reports[0]
    assert counts["compared"] > len(SEEDS) / 2
    for kind in (*set(gradients.ROUTES), "with a tiny tape"):
        assert counts[f"compared, {kind}"], kind


def finds(error):
    return any(error.__name__ in (gradients.fault(seed) or "") for seed in range(20))


def test_it_finds_a_rule_that_is_slightly_wrong(monkeypatch):
    """Both modes use the rule, so only the differences can show it."""
    monkeypatch.setitem(operator_rules.RULES, "multiply", lambda r, x, y: (y * 1.0001, x))
    assert finds(gradients.WrongSlope)


def test_it_finds_a_wrong_transpose(monkeypatch):
    """Forward mode is right, so only the dot-product test can show it."""
    wrong = operator_rules.LinearMap(lambda x: x, lambda x: operator_rules.apply("negative", x))
    monkeypatch.setitem(operator_rules.RULES, "add", lambda r, x, y: (wrong, 1))
    assert finds(gradients.ModesDisagree)


def test_it_finds_a_write_to_an_argument():
    with pytest.raises(gradients.ChangedArgument):
        gradients.run_on_copies(np.ndarray.sort, np.array([2.0, 1.0]))


def test_it_trusts_differences_only_where_the_function_is_smooth():
    def function(x):
        rough = abs(x), abs(x - 1e-7), np.floor(x), np.sin(1e7 * x), 1e13 + x, np.sqrt(x)
        return np.exp(x), abs(x - 1e-5), *rough

    slopes = gradients.Plain(function, (np.float64(0),)).slopes({0: 1.0})
    np.testing.assert_allclose(slopes, [1, -1, *[np.nan] * 6], rtol=1e-7)
