"""New arrays, grids, and the views that rearrange axes."""

import numpy as np
import pytest

from tests.support import (
    agree,
    agree_raising,
    cancelling,
    cases,
    layouts,
    raising_cases,
    refuses,
    sample,
)

V, M, T = sample(5), sample((3, 4), seed=1), sample((2, 3, 4), seed=2)


@cases(
    (lambda n: (np.zeros(n), np.ones((n, 2), np.int8, "F"), np.full((2, n), 1.5), np.empty(0)), 3),
    (lambda shape: (np.ones(shape), np.zeros(shape + 1, complex)), np.array([2, 1])),
    (lambda a: (np.zeros_like(a), np.ones_like(a, bool), np.full_like(a, 2.7, shape=(2,))), M.T),
    (lambda a: (np.full((2, 5), a), np.empty_like(a).shape, np.full_like(a, 2.7, int)), V),
    (lambda x, n: (np.array([[x, 1], [n, -x]]), np.array((n, True)), np.array([])), 0.5, 2),
    (lambda a: (np.array([a, 2 * a], np.float32), np.array(a, ndmin=3), np.array(a[0])), V),
    (lambda a: (np.asarray(a), np.asarray(a, np.float32), np.copy(a), a.astype(np.int16)), M),
    (lambda a: (np.ascontiguousarray(a), np.asfortranarray(a), a.copy(), a.flatten("F")), M.T),
    (lambda a: np.fromiter((x * x for x in a), float, 3), V),
)
def test_new_arrays(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda n: np.zeros(n), -1),
    (TypeError, lambda n: np.zeros(n), 2.0),
    (ValueError, lambda a: np.array([a, a[1:]]), V),
    (OverflowError, lambda n: np.array([n], np.uint8), 256),
)
def test_errors_of_new_arrays(kind, function, args):
    agree_raising(kind, function, *args)


@cases(
    (lambda n: (np.arange(n), np.arange(n, 0, -2), np.arange(1, n, dtype=np.float32)), 5),
    (lambda x: (np.arange(0, 1, x), np.arange(x, -1), np.arange(3.0)), 0.3),
    (lambda a: (np.arange(a.min(), a.max(), 0.7), np.arange(-2, 5, 1.5, int)), V.astype("f")),
    (lambda x, n: (np.linspace(x, 2, n), np.linspace(0, x, n, endpoint=False)), 0.1, 4),
    (lambda n: (np.linspace(0, 1, n, retstep=True), np.linspace(2, 3, n - 1)), 1),
    (lambda n: (np.linspace(0, 1, n, retstep=True), np.linspace(-8, 0, n, dtype=int)), 5),
    (lambda a: np.linspace(a, [1], 3, axis=-1), V.astype(np.float32)),
    (lambda n: (np.logspace(-1, 2, n), np.logspace(0, 3, n, base=2, dtype=np.float32)), 4),
    (lambda x: (np.geomspace(x, -100, 4), np.geomspace([1, 2], 8, 3, endpoint=False)), -0.1),
    (lambda a, b: (np.meshgrid(a, b), np.meshgrid(a, b, a, indexing="ij")), V[:2], np.arange(3)),
    (lambda a: (np.meshgrid(a, a[1:], sparse=True), np.meshgrid(a), np.meshgrid(a[:0], a)), V),
    (lambda n: np.fromfunction(lambda i, j: i * n + j, (n, 2), dtype=int), 3),
)
def test_grids(function, args):
    agree(function, *args)


@raising_cases(
    (ZeroDivisionError, lambda n: np.arange(0, 3, n), 0),
    (ZeroDivisionError, lambda x: np.arange(0, 3, x), 0.0),
    (ValueError, lambda n: np.linspace(0, 1, n), -1),
    (ValueError, lambda x: np.geomspace(x, 1, 3), 0.0),
)
def test_errors_of_grids(kind, function, args):
    agree_raising(kind, function, *args)


@pytest.mark.parametrize("count", [0, 1, 6])
@cancelling(1)
def test_windows(count):
    agree(lambda n: (np.hanning(n), np.hamming(n), np.blackman(n), np.bartlett(n)), count)
    agree(lambda n, beta: np.kaiser(n, beta), count, 8.6)


@pytest.mark.parametrize("a", [*layouts(T), T[:0], T[:, :1]], ids=range(6))
def test_views_alias_as_in_numpy(a):
    agree(lambda a: (a.T, a.transpose(1, 0, 2), a.swapaxes(0, -1), np.moveaxis(a, 0, -1), a.mT), a)
    agree(lambda a: (a.reshape(-1, 4), a.ravel(), np.reshape(a, (4, -1), order="F")), a)


@cases(
    (lambda a: (np.flip(a), np.flip(a, (0, 2)), np.flipud(a), np.fliplr(a)), T),
    (lambda a, k: (np.rot90(a), np.rot90(a, 2), np.rot90(a, k, (2, 0)), np.rot90(a, 4)), T, -1),
    (lambda a: (np.rollaxis(a, 2), np.rollaxis(a, 0, 3), np.rollaxis(a, 0, -1)), T),
    (lambda a: (np.expand_dims(a, (0, -1)), np.squeeze(a), a.squeeze(1)), T[:1, :1]),
    (lambda a: (np.atleast_1d(a[0], a), np.atleast_2d(a), np.atleast_3d(1, a, a[None])), V),
    (lambda a: (np.broadcast_to(a, (2, 3, 4)), np.broadcast_arrays(a, a[:, :1], 2)), M),
    (lambda a: (np.broadcast_shapes(a.shape, (2, 1, 1)), np.shape(a), np.ndim(a), np.size(a)), M),
    (lambda a: (a.size, a.nbytes, a.itemsize, a[0, :1].item(), a.item(5), a.item(1, 2)), M),
    (lambda a: (a.tolist(), a.view(), a.astype(np.float32, order="C", casting="same_kind")), M.T),
    (lambda a: a.fill(2), M),
    (lambda a: (a.view(np.int64), a[0, 0].view(np.uint64), a.view(np.uint64)[0].fill(0)), M),
    (lambda a: (np.copyto(a[0], a[1]), np.copyto(a, 7, where=a > 1)), M),
    (lambda a: [(np.isscalar(x), np.iterable(x)) for x in (a, a[0], a[0, ...], [1], 2, None)], V),
)
def test_shapes_and_methods(function, args):
    agree(function, *args)


@raising_cases(
    (ValueError, lambda a: a.squeeze(0), M),
    (ValueError, lambda a: a.reshape(5, -1), M),
    (TypeError, lambda a: a.astype(int, casting="safe"), M),
    (TypeError, lambda a: np.copyto(a, 0.5), M.astype(int)),
)
def test_errors_of_shapes_and_methods(kind, function, args):
    agree_raising(kind, function, *args)


def test_refusals():
    refuses(lambda a: a.view(np.uint8), V, match="one size")
    refuses(lambda a: np.zeros(3, like=a), V, match="like")
    refuses(lambda a: np.logspace(0, 1, base=a), V, match="array of bases")
    refuses(lambda a: np.flip(a, int(a[0])), V, match="An axis")


def test_moving_an_axis_of_an_array_of_high_rank():
    agree(lambda a: np.moveaxis(a, 0, -1), sample((2, *[1] * 22, 3)))
