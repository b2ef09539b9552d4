"""Joining, splitting, tiling, rolling, padding and sliding windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    cases,
    layouts,
    raising_cases,
    refuses,
    sample,
)

V, M, T = sample(5), sample((3, 4), seed=1), sample((2, 3, 4), seed=2)


@cases(
    (lambda a, b: np.concatenate((a, b, [1, 2])), sample(3, np.float32), sample(2, np.int8)),
    (lambda a, b: np.concatenate([a, b], axis=-1), M, sample((3, 2), np.complex64)),
    (lambda a, b: np.concatenate([a, b, 2], axis=None), M.astype(np.float32), V > 0),
    (lambda a: (np.concatenate([a[:0], a], dtype=np.float32), np.concatenate(a)), M),
    (lambda a, out: np.concatenate([a[:2], a[2:]], out=out), V, np.zeros(5)),
    (lambda a, k: np.concatenate((a[k:], a[:k])), V, 2),
    (lambda a: (np.stack([a, -a]), np.stack((a, a), axis=-1), np.stack([a[0, 0], 1])), M),
    (lambda a: (np.stack(a, -1), np.vstack(a), np.hstack(a), np.column_stack(a[0])), T),
    (lambda a: (np.vstack([a, a[0]]), np.hstack([a, a]), np.hstack([a[0], 1.0])), M),
    (lambda a: (np.dstack([a, a]), np.column_stack([a[:, 0], a]), np.unstack(a, axis=1)), M),
    (lambda a: (np.append(a, 1), np.append(a, a[:1], axis=0)), M.astype(np.float32)),
    (lambda a: (np.block([[a, a[:, :1]], [a[0], 7]]), np.block([1, a[0]]), np.block(a)), M),
)
def test_joining(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: np.concatenate([a, a.T]), M),
    (ValueError, lambda a: np.concatenate([a, a[0]]), M),
    (np.exceptions.AxisError, lambda a: np.concatenate([a, a], 2), M),
    (TypeError, lambda a: np.concatenate([a, a], dtype=int), M),
    (ValueError, lambda a: np.stack([a, a[1:]]), V),
    (ValueError, lambda a: np.concatenate(a), M[:0]),
    (ValueError, lambda a: np.block([[a], a]), M),
)
def test_errors_of_joining(kind, function, args):
    agree_raising(kind, function, *args)


@cases(
    (lambda a, n: np.split(a, n, axis=1), M, 2),
    (lambda a: (np.split(a, [1, 3, 9]), np.array_split(a, 3)), V),
    (lambda a, cuts: np.split(a, cuts), V, np.array([3, 2])),
    (lambda a: (np.vsplit(a, 2), np.hsplit(a, [1]), np.dsplit(a, 2), np.hsplit(a[0, 0], 2)), T),
    (lambda a, n: (np.tile(a, n), np.tile(a, (n, 1)), np.tile(a, (2, 0, 2))), M, 2),
    (lambda a: (np.tile(a[0], 3), np.resize(a, (2, 4)), np.resize(a[:0], 2)), V),
)
def test_splitting_and_tiling(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: np.split(a, 2), M),
)
def test_errors_of_splitting_and_tiling(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.parametrize("a", [*layouts(M), M[:0], M[:1], M > 0], ids=str)
def test_roll(a):
    agree(lambda a: (np.roll(a, 1), np.roll(a, -1, 0), np.roll(a, (2, -7), (0, 1))), a)


@pytest.mark.parametrize("shift", [-9, 0, 3])
def test_roll_by_a_run_time_shift(shift):
    agree(lambda a, k: (np.roll(a, k, axis=(0, -1)), np.roll(a, [k, 1], axis=1)), M, shift)


@pytest.mark.parametrize(
    "mode",
    [
        "constant",
        "edge",
        "wrap",
        "reflect",
        "symmetric",
        "linear_ramp",
        "maximum",
        "minimum",
        "mean",
    ],
)
@pytest.mark.sampled(one_in=2)
def test_pad_modes(mode):
    agree(lambda a: np.pad(a, ((1, 2), (0, 9)), mode), M)
    agree(lambda a, n: np.pad(a, n, mode), sample(3, np.int16), 4)
    agree_or_raise(ValueError, lambda a: np.pad(a, 1, mode), M[:0])


@cases(
    (lambda a: np.pad(a, 2, "reflect"), M[:1]),
    (lambda a, x: np.pad(a, (1, 2), constant_values=((x, 2), (np.nan, 4))), M, 0.5),
    (lambda a: np.pad(a, [(1,), (2,)], constant_values=-1), M.astype(np.uint8)),
    (lambda a, widths: np.pad(a, widths, constant_values=True), M > 0, np.array([[0, 1], [2, 0]])),
    (lambda a: np.pad(a, 2, "linear_ramp", end_values=(5, -1)), V.astype(np.float32)),
    (lambda a: np.pad(a, 1, "mean", stat_length=2), np.asfortranarray(M)),
    (lambda a: np.pad(a, 1, "median"), M),
    (lambda a: (np.trim_zeros(a), np.trim_zeros(a, "b"), np.trim_zeros(0 * a)), np.eye(4)[1]),
    (lambda a, n: sliding_window_view(a, n).mean(axis=-1), V, 3),
    (lambda a: (sliding_window_view(a, (2, 3)), sliding_window_view(a, 2, axis=0)), M),
)
def test_padding_and_windows(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a, n: np.pad(a, n), V, -1),
    (TypeError, lambda a: np.pad(a, 1.0), V),
    (ValueError, lambda a: np.pad(a, 1, "edge", constant_values=1), V),
    (ValueError, lambda a: sliding_window_view(a, 6), V),
)
def test_errors_of_padding_and_windows(kind, function, args):
    agree_raising(kind, function, *args)


def test_refusals():
    refuses(lambda a: as_strided(a, (2, 9), (8, 8)), V, match="sliding_window_view")
    refuses(lambda a: np.pad(a, 1, "reflect", reflect_type="odd"), V, match="odd reflection")
    refuses(lambda a: sliding_window_view(a, 2, writeable=True), V, match="overlap")
    refuses(lambda a: np.split(a, np.flatnonzero(a)), V, match="number of sections")


def test_a_float_number_of_sections():
    a = np.arange(12.0)
    agree(lambda a: (np.split(a, 3.0), np.array_split(a, 5.5)), a)
    agree_raising(ValueError, lambda a: np.split(a, 2.5), a)
    refuses(lambda a: np.split(a, len(a) / 4), a, match="number of sections")
