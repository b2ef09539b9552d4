"""Subscripts: basic ones, index arrays, and ufunc.at."""

import numpy as np
import pytest

from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    from_numpy,
    layouts,
    sample,
)

S = slice
CUBE = sample((3, 4, 5))
ROWS, COLUMNS = np.array([2, -1, 0, 2]), np.array([1, 3, -4, 1])


def get(a, key):
    return a[key]


def put(a, key, value):
    a[key] = value


def add(a, key, value):
    a[key] += value


@pytest.mark.parametrize("i", [0, 2, -3, 3, -4, np.uint8(1), np.array(-1)])
def test_run_time_integers(i):
    agree_or_raise(
        IndexError, lambda a, i: (a[i], a[i, i, i], a[..., i], a[None, :, i, None]), CUBE, i
    )


@pytest.mark.parametrize(
    "bounds", [(1, 4, 2), (-9, 9, 1), (4, 1, 1), (5, -9, -2), (-1, 2, -1), (1, 4, -1), (0, 3, 0)]
)
def test_run_time_slices(bounds):
    agree_or_raise(
        ValueError, lambda a, i, j, k: (a[i:j:k], a[i::k], a[:j:k], a[::k][::k]), sample(6), *bounds
    )


@pytest.mark.parametrize("a", layouts(CUBE))
def test_views_write_through(a):
    def shift(a):
        a[1:, ::-1, 0] = a[:-1, :, 0]
        a[..., -1] += a[0, :, 1]
        return a[1, ..., None], a[()], a[...]

    agree(shift, a)


@pytest.mark.parametrize(
    "invalid",
    [
        lambda a, i: a[0, 0, 0, 0],
        lambda a, i: a[..., 0, ...],
        lambda a, i: a[1.0],
        lambda a, i: a[i * 1.0],
        lambda a, i: a[i, i, i, i],
        lambda a, i: a[i, i[:3]],
        lambda a, i: a[i + 1],
        pytest.param(lambda a, i: a[i - 3, :0], marks=from_numpy("2.3")),
        lambda a, i: a[i, 4],
    ],
)
def test_invalid_subscripts(invalid):
    agree_raising(IndexError, invalid, CUBE, ROWS)


@pytest.mark.parametrize(
    "gather",
    [
        lambda a, i, j: (a[i], a[:, j], a[..., j], a[i, j], a[i, j, j]),
        lambda a, i, j: (a[i, :, j], a[1, :, j], a[:, 1, j], a[:, j, 1], a[:, j, ..., j]),
        lambda a, i, j: (a[i, None, j], a[None, i, j], a[::-1, None, j, 1:3], a[0, ..., j]),
        lambda a, i, j: (a[i[:, None], j], a[i.reshape(2, 2)], a[i[:1], j], a[i[:0, None], j + 9]),
        lambda a, i, j: (a[[0, -1]], a[[[0], [1]], (1, 2)], a[[]], a[range(2)], a[[i[0], 1]]),
        lambda a, i, j: (a[True], a[False], a[i, True], a[0, :, True], a[[True, False, True], 1]),
    ],
)
def test_where_the_axes_of_index_arrays_go(gather):
    agree(gather, CUBE, ROWS, COLUMNS)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_index_dtypes(dtype):
    agree(get, sample(300), np.array([127, 0, 5], dtype))


@pytest.mark.parametrize("a", [*layouts(sample((3, 4))), sample((3, 0)), sample(3, np.complex64)])
def test_gather_and_scatter_over_layouts(a):
    agree(get, a, ROWS)
    agree(put, a, ROWS, sample((4, *a.shape[1:]), seed=1))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (ROWS, 7),
        (ROWS, sample(5)),
        (ROWS, sample(3)),
        ((ROWS, COLUMNS), sample((1, 4, 1), np.int16)),
        ((ROWS[:, None], COLUMNS), sample((4, 4, 5))),
        ((ROWS, S(None), COLUMNS), sample((4, 4), np.float32)),
        ((..., COLUMNS), [1, 2, 3, 4]),
        (ROWS[:0], 1.5),
        (ROWS + 1, 0.0),
    ],
)
def test_scatter_with_repeats(key, value):
    agree_or_raise((IndexError, ValueError), put, CUBE, key, value)
    agree_or_raise((IndexError, ValueError), add, CUBE, key, value)


@from_numpy("2.3")
def test_scatter_reads_before_it_writes():
    def permute(a, p):
        a[p] = a
        a[[0, 1]] = a[[1, 0]]
        p[p] = np.arange(4)

    agree(permute, sample(4), np.array([1, 2, 3, 0]))


def test_values_that_do_not_fit():
    agree_raising(OverflowError, put, sample(3, np.int8), ROWS, 300)


@from_numpy("2.4")  # which no longer takes an array of one element, so the size does not matter
def test_an_array_does_not_fit_in_one_element():
    agree_raising(ValueError, put, sample(3), 0, sample(2))


@pytest.mark.parametrize(
    ("ufunc", "target", "operand"),
    [
        (np.add, np.float64, np.float64),
        (np.add, np.float32, np.float64),
        (np.add, np.uint8, np.int64),
        (np.add, np.int32, np.float64),
        (np.add, bool, bool),
        (np.subtract, np.float64, np.int64),
        (np.subtract, bool, bool),
        (np.multiply, np.int64, np.int8),
        (np.maximum, np.float32, np.float32),
        (np.minimum, np.int8, np.int64),
        (np.bitwise_or, np.int64, np.int64),
        (np.logical_or, bool, bool),
        (np.divide, np.float64, np.float64),
    ],
)
def test_ufunc_at(ufunc, target, operand):
    agree_or_raise(
        TypeError, lambda a, i, v: ufunc.at(a, i, v), sample(3, target), ROWS, sample(4, operand, 1)
    )


def test_ufunc_at_with_any_subscript():
    def update(a, i, j):
        np.add.at(a, (i, j), 1)
        np.add.at(a, (i[:, None], j), a[0, 0])
        np.add.at(a[::-1], (slice(1, None), j, 0), a[0, :, 0])
        np.add.at(a, a > 0, 2.0)
        np.multiply.at(a, 1, 3)
        np.negative.at(a, i)

    agree(update, CUBE, ROWS, COLUMNS)


@pytest.mark.parametrize(
    "key",
    [
        (S(None), ROWS),
        (..., COLUMNS),
        (ROWS,),
        (ROWS, S(None), COLUMNS),
        (S(None), ROWS.reshape(2, 2).T),
    ],
)
def test_a_gather_has_numpys_layout(key):
    def write_through_ravel(a, key):
        parts = a[key], np.take(a, key[-1], 2)
        for part in parts:
            part.ravel()[0] = part.T.ravel()[-1] = 7
        return parts

    for a in layouts(CUBE)[:2]:
        agree(write_through_ravel, a, key)


def reversed_through_flat(a):
    a.flat[:] = a[::-1]


def flat_replaced(a):
    a.flat = a[::-1]


def places_through_flat(a):
    a.flat[np.arange(1, 6)] = a[0]


@pytest.mark.parametrize(
    "function",
    [
        reversed_through_flat,
        flat_replaced,
        lambda a: flat_replaced(a[0]),
        places_through_flat,
        lambda a: np.fill_diagonal(a, a[::-1, 0]),
        lambda a: np.fill_diagonal(a, a.diagonal()[::-1]),
        lambda a: np.put(a, np.arange(1, 5), a[0]),
        lambda a: np.place(a, a > 0, a),
        lambda a: np.place(a, a > 0, a[::-1]),
    ],
)
def test_values_that_overlap_their_flat_target(function):
    agree(function, np.arange(12.0).reshape(3, 4))


def test_slices_of_slices_at_places_from_the_data_stay_small():
    def function(a, places):
        for k in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9):
            a = a[: places[k]][places[k + 1] // 20 :]
        return a

    agree(function, np.arange(40.0), np.array([39, -1, 25, 30, -2, 21, 30, 30, -1, 18, 20]))


def test_sizes_from_the_data_may_be_equal_by_the_arguments_alone():
    def function(a, step):
        count = int(a[0])
        return np.ones(count) + np.arange(0, count * step, step)

    agree(function, np.array([3.0]), 16)


def test_the_shape_of_an_assigned_array_is_checked_before_the_indices():
    def assign(a, picks, values):
        a[picks] = values

    agree_raising(ValueError, assign, np.zeros(5), np.array([0, 9, 1]), np.ones(4))
    agree_raising(IndexError, assign, np.zeros(5), np.array([0, 9, 1]), np.ones(3))
