"""Booleans whose byte is not 0 or 1. Any byte but 0 is true, and a copy keeps it."""

import os

import numpy as np
import pytest

import dataflow as df
from tests.export import harness
from tests.support import agree, agree_with, cancelling, sample

# Pairs such as 2 and 1 are both true and share no bit. 128 is negative as a signed byte.
BYTES = np.array([[0, 255, 2, 1, 0, 128], [4, 0, 1, 2, 0, 7], [255, 255, 64, 3, 9, 128]], np.uint8)
MASK, OTHER, X = BYTES.view(bool), BYTES[::-1, ::-1].copy().view(bool), sample((3, 6))


def as_bytes(value):
    """So that a comparison sees the bytes of each boolean array."""
    if isinstance(value, tuple):
        return tuple([as_bytes(part) for part in value])
    return value.view(np.uint8) if isinstance(value, np.ndarray) and value.dtype == bool else value


def one_by_one(m, k, x):
    out, count = np.zeros(m.shape, bool), 0
    for i in range(len(m)):
        for j in range(m.shape[1]):
            out[i, j] = m[i, j]
            count += m[i, j] + (m[i, j] == k[i, j]) + int(m[i, j] and k[i, j])
    return out, count, m[0, 1], m[0, 1].view(np.uint8), m.item(2), m.tolist(), sum(m[2])


def in_place(m, k, x):
    m[0] &= k[0]
    m[1] ^= k[1]
    np.logical_and.at(m[2], [0, 2, 2], k[0, :3])
    np.add.at(x[0], [0, 0, 1], k[0, :3])
    x[1] = k[1]
    k[2] = k[0]
    return m, k


COMPUTED = [
    lambda m, k, x: (m.sum(), m.sum(1), m.mean(0), np.count_nonzero(m), m.cumsum(), m.prod(1)),
    lambda m, k, x: (m.any(0), m.all(0), m.all(1), m.max(0), m.min(1), m[2].all(), m.var()),
    lambda m, k, x: (m.astype(int), m.astype("u1"), m.astype("f2"), m.astype("F"), m * x, m + 1),
    lambda m, k, x: (m == k, m != k, m < k, m >= k, m == 1, m > 0.5, np.array_equal(m, m != 0)),
    lambda m, k, x: (m ^ k, m & k, m | k, ~m, m + k, m * k, np.maximum(m, k), np.minimum(m, k)),
    lambda m, k, x: (~~m, m & m, m | False, m & True, np.logical_and(m, x), np.logical_xor(m, k)),
    lambda m, k, x: (x[m], x[:, m[0]], np.where(m, x, 0), x.sum(where=m), np.compress(m[0], x[0])),
    lambda m, k, x: (np.nonzero(m), np.flatnonzero(m), np.argwhere(m), np.bincount(m[0])),
    lambda m, k, x: (m.argmax(), m.argmax(1), m.argmin(1), np.diff(m), np.isin(m, k[2])),
    lambda m, k, x: (np.isin(m, [True]), np.isin([True, False], m[m])),
    lambda m, k, x: (m @ k.T, m @ x.T, np.dot(m[2], k[0]), np.einsum("ij,ij", m, x), m.trace()),
    lambda m, k, x: (np.outer(m[0], k[0]), np.choose(m, [x, -x]), np.take(x[0], m[0])),
    lambda m, k, x: (np.logical_xor.reduce(m), np.logical_or.accumulate(m[0]), np.abs(m)),
    one_by_one,
    in_place,
]
COPIED = [
    lambda m, k, x: (m, m.copy(), m.T.copy(), m.astype(bool), np.array(m[::2]), m.flatten("F")),
    lambda m, k, x: (m[[2, 0]], m[k], m.take([1, 2]), np.where(x > 0, m, k), m[:, k[0]]),
    lambda m, k, x: (np.concatenate([m, k]), np.stack([m, k]), np.tile(m, 2), np.roll(m, 1)),
    lambda m, k, x: (np.repeat(m, 2), np.pad(m, 1), np.triu(m), np.delete(m, 1, 0), np.diag(m[0])),
    lambda m, k, x: (np.sort(m), np.argsort(m, stable=True), np.sort(m, None)),
]


@pytest.mark.parametrize("function", COMPUTED + COPIED)
@pytest.mark.sampled(one_in=2)
def test_values_and_bytes(function):
    agree(lambda *args: as_bytes(function(*args)), MASK, OTHER, X)


def ordered_in_an_inner_loop(m, k, x):
    order, values = np.empty(m.shape, np.intp), np.empty_like(m)
    for _ in range(len(x)):
        for i in range(len(m)):
            order[i], values[i] = np.argsort(m[i], stable=True), np.sort(m[i])
    return order, values.view(np.uint8), np.searchsorted(values[0], k), np.unique(m).sum()


def test_they_are_ordered_by_their_bytes():
    agree(ordered_in_an_inner_loop, MASK, OTHER, X)


@df.callback(returns=lambda shape: np.empty(shape, bool))
def read_image(shape):
    return MASK.copy()


def test_globals_and_the_results_of_callbacks():
    agree(lambda x: (MASK.sum(0), x * MASK, MASK == OTHER, MASK[0, 1] + x), X)
    agree(lambda x: (read_image(x.shape).sum(1), x * read_image(x.shape)), X)


def viewed(pixels, x):
    mask = pixels.view(bool)
    doubled = (pixels * np.uint8(2)).view(bool)
    results = mask.sum(), x * doubled, mask ^ doubled, mask.copy().view(np.int8), mask[0, 1]
    mask[0] = ~mask[0]
    return results, mask, pixels[1, 0].view(bool)


def test_bytes_viewed_as_booleans():
    agree(viewed, BYTES, X)


def carried(m, steps):
    counts, state = 0, m[:1].copy()
    for i in range(steps):
        counts += state.sum()
        state = m[: i + 1].copy()
    return counts, state.sum()


def test_a_copy_that_is_carried_from_turn_to_turn(target):
    agree_with(df.program(carried, target=target), carried, MASK, 3)


def mixed(m, k, pixels):
    sums = (
        m.sum(1),
        (m & k).sum(),
        (m == k).sum(0),
        pixels.view(bool).sum(),
        m.all(0),
        m[:, 1].all(),
    )
    return *sums, m[0, 1], m.T.copy().view(np.uint8), (~~m).view(np.uint8), m[k].view(np.uint8)


def test_each_target_at_a_size_that_fills_vectors(target):
    pixels = np.tile(BYTES, (23, 11))
    args = pixels.view(bool), pixels[::-1].copy().view(bool), pixels.copy()
    agree_with(df.program(mixed, target=target), mixed, *args)


def spectrum(m):
    return np.fft.fft(m)


@cancelling(1)
@pytest.mark.parametrize("target", ["cpu", "opencl"] if os.environ.get("TEST_FULL") else ["cpu"])
def test_exports(target, tmp_path):
    rows = [(mixed, MASK, OTHER, BYTES.copy()), (spectrum, MASK)]
    harness.agree(tmp_path, target, rows, "-DCMAKE_BUILD_TYPE=Debug")
