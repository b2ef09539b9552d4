"""Signed zeros, empty indices, huge offsets and other edges at which NumPy has one answer."""

import numpy as np
import pytest
from scipy import special

from tests.support import BACKENDS, agree, agree_raising, sample

ZEROS = np.resize([-0.0, 0.0], 40)


@pytest.mark.parametrize("dtype", "efd")
def test_clip_keeps_the_sign_of_zero(dtype):
    def signs(x, low, high):
        return np.signbit(np.clip(x, low, high)), np.signbit(np.clip(x[0], low, high))

    for name in ("written", "cpu"):
        compiled = BACKENDS[name](signs)
        for limits in [(0.0, 1.0), (-0.0, 1.0), (-1.0, 0.0), (-1.0, -0.0), (0.0, -0.0)]:
            args = (ZEROS.astype(dtype), *limits)
            np.testing.assert_equal(compiled(*args), signs(*args))


def test_extremes_of_zeros_in_half_precision():
    def signs(x):
        return np.signbit(np.maximum(x, -x)), np.signbit(np.minimum(x, 0))

    x = ZEROS.astype(np.float16)
    np.testing.assert_equal(BACKENDS["cpu"](signs)(x), signs(x))


@pytest.mark.parametrize("limits", [(np.nan, 1.0), (0.0, np.nan), (2.0, 1.0)])
def test_clip_with_odd_limits(limits):
    agree(lambda x, low, high: np.clip(x, low, high), np.array([np.nan, -1, 0.5, 3]), *limits)


def test_sums_of_negative_zeros():
    def signs(x):
        results = np.median(x), np.convolve(x, -x), np.einsum("i,i->i", x, -x)
        return [np.signbit(result) for result in results]

    agree(signs, np.full(3, -0.0))


@pytest.mark.parametrize(
    "error, function",
    [
        (TypeError, lambda a, empty: np.take(a, empty)),
        (TypeError, lambda a, empty: np.put(a, empty, 1)),
        (TypeError, lambda a, empty: np.choose(empty, [1, 2])),
        (TypeError, lambda a, empty: np.repeat(empty, empty)),
        (TypeError, lambda a, empty: np.bincount(empty)),
        (IndexError, lambda a, empty: np.delete(a, empty)),
        (IndexError, lambda a, empty: np.insert(a, empty, 1)),
    ],
)
def test_an_empty_float_array_is_no_index(error, function):
    agree_raising(error, function, sample(4), np.zeros(0))


@pytest.mark.parametrize("limit", [0, 9])
def test_an_empty_list_is_an_index(limit):
    def picked(a, limit):
        places = [i for i in range(len(a)) if a[i] > limit]
        return np.take(a, places), np.delete(a, places), np.take(a, []), np.ix_(places, [])

    agree(picked, sample(6), limit)


def test_a_python_number_is_weak_in_a_union():
    agree(lambda a, x: np.union1d(a, x), sample((2, 3), np.float16), 0.5)


def test_huge_offsets():
    a = sample((2, 3))
    agree_raising(OverflowError, lambda a, k: np.diagonal(a, k), a, 2**31)
    agree_raising(OverflowError, lambda a, k: np.tril(a, k), a, -(2**63))
    agree(lambda k: (np.triu_indices(3, k), np.tril_indices(3, k)), 2**63 - 1)


@pytest.mark.parametrize(
    "function", [lambda x: sorted(x), lambda x: sorted([(v, 1) for v in x], reverse=True)]
)
def test_sorting_a_list_with_a_nan_is_an_error(function):
    agree(function, sample(5))
    with pytest.raises(NotImplementedError, match="NaN"):
        BACKENDS["written"](function)(np.array([3, np.nan, 1]))


@pytest.mark.parametrize("step", [1, -1])
def test_the_first_line_sets_the_dtype_of_nanquantile(step):
    a = np.array([[np.nan, np.nan], [1, 2]], np.float32)[::step]
    agree(lambda a, q: np.nanquantile(a, q, axis=1), a, np.array([0.5, 0.2]))


@pytest.mark.parametrize("k", [2, 4])
def test_the_dtype_of_perm(k):
    agree(lambda n, k: special.perm(n, k), np.float32(3), np.float32(k))


def test_chains_inside_functions_underflow_only_where_numpy_does():
    def chains(a, b, x):
        results = np.einsum("ij,jk,k", a, b, x), np.linalg.multi_dot([a, b, np.outer(x, [1, 2])])
        return [result * 1e25 for result in results]

    ones = np.ones((2, 2), np.float32)
    agree(chains, ones * 1e25, ones * 1e-25, ones[0] * 1e-25)
