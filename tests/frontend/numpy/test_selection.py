"""The take family, `.flat`, and NumPy's index helpers."""

import numpy as np
import pytest

from tests.support import (
    agree,
    agree_or_raise,
    layouts,
    refuses,
    sample,
)

GRID, PLACES = sample((3, 4)), np.array([2, -1, 0, 2])


@pytest.mark.parametrize("a", [*layouts(GRID)[1:3], sample((3, 0), np.int8)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, i: (np.take(a, i, 0), a.take(1, axis=0), np.take(a, i * 3, 0, mode="clip")),
        lambda a, i: (a.take(i), a.take(5), a.take(i * 9, mode="wrap"), a.take(i > 0)),
        lambda a, i: (a.put(i, [7, 8, 9]), np.put(a, [[40]], 1, mode="clip")),
        lambda a, i: np.take_along_axis(a, i[:3, None], axis=1),
        lambda a, i: np.put_along_axis(a, i[None], a[0] + 1, 0),
        lambda a, i: (np.compress(i[:3], a, 0), a.compress([0, 1]), np.extract(a > 0, a)),
        lambda a, i: (np.putmask(a, a > 0, [1, 2, 3, 4, 5]), np.place(a, a < 0, [6, 7])),
        lambda a, i: (a.repeat(2), np.repeat(a, i[0], 1), np.repeat(a, i[:3] + 1, 0)),
        lambda a, i: (np.delete(a, i[1], 0), np.delete(a, i, 0), np.delete(a, np.s_[::2])),
        lambda a, i: (np.insert(a, i, 5, axis=0), np.insert(a, 0, [1, 2, 3], axis=1)),
        lambda a, i: (a.flat[5], a.flat[1::5], a.flat[i], a.flat[a.ravel() > 0], sum(a.flat)),
    ],
)
@pytest.mark.sampled(one_in=2)
def test_over_layouts(function, a):
    agree_or_raise(IndexError, function, a, PLACES)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, i: np.take(a, i, axis=1, out=a),
        lambda a, i: np.take(a, i + 1, axis=0),
        lambda a, i: np.take(a, i * 1.0),
        lambda a, i: np.take_along_axis(a, i, None),
        lambda a, i: np.take_along_axis(a, i, 0),
        lambda a, i: (np.choose(i % 3, a), i.choose([a, 1, a[0]], mode="wrap")),
        lambda a, i: np.choose(i, a),
        lambda a, i: np.putmask(i, i > 0, a),
        lambda a, i: (np.repeat(1.5, 3), np.repeat(i, [2]), np.repeat(a, 0, 0)),
        lambda a, i: np.repeat(a, i, 1),
        lambda a, i: (np.delete(a, i > 0, 1), np.delete(a, [], 0), np.delete(a, (0, 2), 1)),
        lambda a, i: np.delete(a, 3, 0),
        lambda a, i: (np.insert(i, 4, 9.5), np.insert(i, [1], i), np.insert(a, np.s_[1:3], [7, 8])),
        lambda a, i: np.insert(a, [1], [[1], [2], [3]], axis=1),
        lambda a, i: np.insert(i, 5, 0),
        lambda a, i: (np.choose(i > 0, (a, [1, 2, 3, 4])), np.take(a[0, 0], 0, axis=0)),
        lambda a, i: (np.trim_zeros(i - 2), np.trim_zeros(i - 2, "b"), np.trim_zeros(i * 0, "f")),
        lambda a, i: (np.sum(a.flat), np.asarray(a.flat), np.array(a.T.flat)),
    ],
)
def test_other_forms_and_errors(function):
    agree_or_raise((IndexError, TypeError, ValueError), function, GRID, PLACES)


@pytest.mark.parametrize("limit", [0, 9])
def test_a_list_of_indices_may_stay_empty(limit):
    def sift(a, limit):
        found = []
        for i in range(len(a)):
            if a[i] > limit:
                found.append(i)
        return (
            a[found],
            a[np.ix_(found)],
            a.take(found),
            np.delete(a, found),
            np.insert(a, found, 0),
        )

    agree(sift, sample(5), limit)


@pytest.mark.parametrize("a", layouts(GRID))
def test_assigning_to_flat(a):
    def assign(a, i):
        a.flat[::5] += 1
        a.flat[i] = [1, 2, 3]
        a.flat[-2] = 9
        a.flat[6:9] = a[:, 0]

    agree(assign, a, PLACES)


@pytest.mark.parametrize("a", [GRID.T, sample(()), sample((2, 0))])
def test_iterating_over_indices(a):
    def weighted(a):
        out = np.zeros(a.shape)
        for index in np.ndindex(a.shape):
            out[index] = sum(index)
        for index, value in np.ndenumerate(a):
            out[index] *= value
        return out

    agree(weighted, a)


@pytest.mark.parametrize(
    "helper",
    [
        lambda a, i, n: (a[np.ix_(i, [0, 1])], np.ix_(i > 0, range(n), [])),
        lambda a, i, n: (np.indices((n, 2)), np.indices(a.shape, np.float32, sparse=True)),
        lambda a, i, n: (np.ogrid[:n, 1:7:2], np.mgrid[:n, -1:2], np.mgrid[2:n]),
        lambda a, i, n: (
            np.mgrid[0:1:4j, :n],
            np.ogrid[0:1:0.3, 0 : 1 : n * 1j],
            np.ogrid[-1:1:3j],
        ),
        lambda a, i, n: (np.r_[0, i, n], np.r_[1:n, 0.5, 0:1:3j, [1, 2]], np.r_[a, a]),
        lambda a, i, n: (np.c_[i, a.T], np.c_[1, 2], np.r_[a[0].astype("f4"), 1.0]),
        lambda a, i, n: (a[np.s_[1:n, ::2]], a[np.index_exp[0] + (1,)]),
        lambda a, i, n: (np.triu_indices(n, 1), np.tril_indices(n, -1, 2), np.diag_indices(n, 3)),
        lambda a, i, n: (a[np.triu_indices_from(a)], np.tril_indices_from(a, 1)),
        lambda a, i, n: (np.diag_indices_from(a[:, :n]), np.mask_indices(n, np.triu, 1)),
        lambda a, i, n: np.mgrid[: np.int32(n), :2],
        lambda a, i, n: np.mgrid[n:1, :2],
        lambda a, i, n: (
            np.unravel_index(a.argmax(), a.shape),
            np.unravel_index(i + 5, (n, 4), "F"),
        ),
        lambda a, i, n: np.unravel_index(i, a.shape),
        lambda a, i, n: np.ravel_multi_index((i, i[:, None]), (n, 2), ("wrap", "clip"), "F"),
        lambda a, i, n: np.ravel_multi_index((1, n), a.shape),
        lambda a, i, n: np.ravel_multi_index((i, i), a.shape),
    ],
)
def test_index_helpers(helper):
    agree_or_raise(ValueError, helper, GRID, PLACES, 3)


def test_directives_are_refused():
    refuses(lambda a: np.r_["1", a, a], GRID, match="directive")
