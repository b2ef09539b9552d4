"""Boolean masks and other data-dependent shapes."""

import numpy as np
import pytest

from dataflow.frontend.build_graph import build_graph
from dataflow.frontend.numpy.primitives.masks import BLOCK
from tests.support import agree, agree_or_raise, agree_raising, layouts, sample

GRID, OTHER = sample((3, 4)), sample((3, 4), seed=1)


def is_compacted(function, *args):
    return any(name.startswith("hits") for name in build_graph(function, args, {}).sdfg.containers)


def fill(a, b):
    a[b > 0] = 7


def update(a, b):
    low = a < 0
    a[low] *= 2
    a[low] = np.exp(a[low]) + b[low]
    b[~low] = a[~low] - b[~low].max()
    a[(a > 1) & (b < 2)] -= b[(a > 1) & (b < 2)]


def statistics(a, b):
    kept = a[b > 0]
    return kept.sum(), kept.mean(), kept.std(), len(kept), kept[kept > 1].sum()


def rows(a, b):
    m = b[..., 0] > 0
    a[m] = b[m] / a[m].sum(axis=-1, keepdims=True)
    a[m, 0] = 1
    return b[m].mean(axis=0)


def by_coordinates(a, b):
    a[np.where(b > 0)] = 0


@pytest.mark.parametrize("function", [fill, update, statistics, rows, by_coordinates])
@pytest.mark.parametrize("a", [*layouts(GRID)[1:3], sample((2, 3, 2)), sample((5, 3))[1:-1, 1:]])
@pytest.mark.sampled(one_in=2)
def test_masks_become_predicates(function, a):
    b = sample(a.shape, seed=1)
    agree(function, a, b)
    assert not is_compacted(function, a, b)


def reversed_hits(a, b):
    a[b > 0] = a[b > 0][::-1]


def numbered_hits(a, b):
    m = b > 0
    a[m] = np.arange(m.sum())


def all_pairs(a, b):
    return (a[b > 0][:, None] * b.ravel()).sum()


def reused_in_a_loop(a, b):
    i, j = np.nonzero(b > 0)
    for _ in range(3):
        a[i, j] += 1


@pytest.mark.parametrize("function", [reversed_hits, numbered_hits, all_pairs, reused_in_a_loop])
def test_hits_are_listed_where_that_is_needed_or_cheaper(function):
    agree(function, GRID, OTHER)
    assert is_compacted(function, GRID, OTHER)


def test_a_mask_that_changes_is_read_again():
    def changing(a, m):
        first = a[m].sum() + a[a > 0].sum()
        m[0] = ~m[0]
        a[1] *= -1
        second = a[m].sum() + a[a > 0].sum()
        for k in range(3):
            second += a[m].sum()
            m[k, k] = True
        m[m] = a[m] > 0
        return first, second

    agree(changing, GRID, OTHER > 0)


@pytest.mark.parametrize("a", [*layouts(GRID), sample(0), sample((2, 0)), sample(()), sample(1)])
def test_selection(a):
    agree(lambda a: (a[a > 0], a[a > 9], a[a < 9] * 2), a)
    agree(fill, a, a.copy())


def test_masks_among_other_indices():
    def mixed(a, m, i):
        a[:, m] = a[::-1, m]
        return a[:, m], a[m[0, :2]], a[1, m[:, 0], 1:], a[..., m[0], None], a[i[:, None], m]

    agree(mixed, sample((2, 3, 4)), OTHER > 0, np.array([1, 0, 1]))


@pytest.mark.parametrize("shape", [(3,), (1,), (2,), (1, 3), ()])
def test_values_must_match_the_hits(shape):
    def assign(a, m, v):
        a[m] = v

    agree_or_raise(
        (TypeError, ValueError),
        assign,
        sample(4),
        np.array([True, False, True, True]),
        sample(shape),
    )


def test_errors():
    agree_raising(IndexError, lambda a, m: a[m], sample(4), np.ones(3, bool))
    agree(lambda a, m: a[m], sample(4), np.ones(0, bool))
    agree_raising(ValueError, lambda a: a[a > 9].max(), GRID)
    agree_raising(ValueError, lambda a: a[a > 0] + a[a > 2], GRID)
    agree_raising(ValueError, lambda a: np.nonzero(a), sample(()))


@pytest.mark.parametrize(
    "a",
    [sample(7, bool), sample((2, 3, 2), np.uint8) // 4, np.array([0, np.nan, -0.0]), GRID[:0].T],
)
def test_coordinates(a):
    agree(lambda a: (a.nonzero(), np.where(a), np.flatnonzero(a), np.argwhere(a)), a)


def test_hits_across_blocks():
    agree(lambda m: np.flatnonzero(m), sample(2 * BLOCK + 5) > 2)


def test_an_array_that_shrinks_in_a_loop():
    def survivors(x):
        steps = 0
        while len(x) > 1:
            x = x[x > x.mean()]
            steps += 1
        return x, steps

    agree(survivors, sample(12))
