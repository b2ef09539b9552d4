"""Counting into bins."""

import numpy as np
import pytest

from tests.support import agree, agree_or_raise, refuses, sample

X, Y = sample(12), sample(12, seed=1)


@pytest.mark.parametrize(
    "x", [sample(9, np.uint8), sample(4, bool), sample(0, int), sample(5, int), sample(3)]
)
def test_bincount(x):
    agree_or_raise(
        (TypeError, ValueError),
        lambda x, w: (np.bincount(x), np.bincount(x, w, minlength=12)),
        x,
        sample(len(x), "f4"),
    )


@pytest.mark.parametrize(
    "a", [X.reshape(3, 4).T, X.astype("f4"), sample(12, np.int8), np.ones(3), sample(0), X * np.nan]
)
def test_equal_bins(a):
    agree_or_raise(ValueError, lambda a: np.histogram(a), a)
    agree(lambda a, n: np.histogram(a, n, (-2, 2), weights=a * a), a, 4)


def test_values_on_the_edges():
    agree(lambda a: np.histogram(a, bins=7, range=(0.1, 0.8)), np.linspace(0.1, 0.8, 8))


@pytest.mark.parametrize("bins", [np.array([-2, 0, 0.5, 2]), np.arange(3), np.array([1, 0]), 0])
def test_given_bins(bins):
    agree_or_raise(
        ValueError, lambda a, bins: np.histogram(a, bins, density=True), np.append(X, [2, 0]), bins
    )


@pytest.mark.parametrize(
    "count",
    [
        lambda x, y: np.histogram2d(x, y, 3),
        lambda x, y: np.histogram2d(x, y, (2, 3), [[-2, 2], [-1, 3]], True, x * x),
        lambda x, y: np.histogram2d(x, y, np.linspace(-2, 2, 4)),
        lambda x, y: np.histogram2d(x, y, [np.arange(3), 2]),
        lambda x, y: np.histogramdd(x.reshape(4, 3), 2),
        lambda x, y: np.histogram_bin_edges(x, 4),
    ],
)
def test_several_dimensions(count):
    agree(count, X, Y)


def test_estimators_are_refused():
    refuses(lambda a: np.histogram(a, "auto"), X, match="estimators")


def test_a_single_edge_makes_no_bins():
    agree(lambda x, edges: np.histogram(x, edges, weights=x), np.ones(3), np.ones(1))
