"""Functions that depend on where elements lie in memory, or on whether a result is a view."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import dataflow as df
from tests.support import (
    agree,
    agree_or_raise,
    agree_raising,
    agree_with,
    cases,
    layouts,
    refuses,
    sample,
)

V, M, T = sample(12), sample((3, 4)), sample((2, 3, 4))


def frames(x, width, hop):
    count = (len(x) - width) // hop + 1
    return as_strided(x, (count, width), (hop * x.strides[0], x.strides[0]), writeable=False)


def patches(m):
    return as_strided(m, (m.shape[0] - 1, m.shape[1] - 1, 2, 2), m.strides * 2)


def shifted_in_place(a):
    a[:6] = as_strided(a, (6, 2), (16, 8))[::-1, 1]


def sees_later_writes(a):
    pairs = as_strided(a, (3, 2), (8, 8))
    a[1] = 7
    return pairs + 0


@cases(
    (frames, V, 4, 2),
    (frames, V, 12, 5),
    (lambda a: frames(np.pad(a, 2), 4, 3).sum(1), V),
    (lambda n: frames(np.arange(n), 4, 3) + 1, 20),
    (lambda x, hop: (frames(x, 3, hop) * 2).ravel("K"), V, 1),
    (lambda m: patches(m).sum((2, 3)), M),
    (lambda m: patches(m) * 2, np.asfortranarray(M)),
    (lambda m: as_strided(m, (3,), (40,), writeable=False), M),
    (lambda m: as_strided(m * 2, (3, 2), (8, 24)), M),
    (lambda a: as_strided(a[2:], (3, 4), (0, 16)) + 1, V),
    (lambda a: as_strided(a, (0, 4), (8, 8)) + 1, V),
    (lambda a: as_strided(a, (2, 2), (32, 16)).real + 1, sample(5, complex)),
    (lambda a, k: (as_strided(a, (2, 3), (8 * k, 16)) + 1).ravel("K"), V, 1),
    (shifted_in_place, V),
    (sees_later_writes, V),
)
def test_as_strided(function, args):
    agree(function, *args)


def test_as_strided_is_guarded_at_each_call():
    def window(a, count, hop):
        return as_strided(a, (count, 2), (8 * hop, 8)).sum(1)

    compiled = df.program(window)
    for count, hop in [(3, 2), (4, 3), (5, 0), (11, 1)]:
        agree_with(compiled, window, V, count, hop)
    for count, hop in [(12, 1), (3, -1), (5, 2**59)]:
        with pytest.raises(df.UnsupportedError, match="as_strided"):
            compiled.graph(V, count, hop)
    with pytest.raises(df.Error):
        compiled.graph(V, 3, 2).run(V, 7, 2)


def test_what_as_strided_refuses():
    def writes(a):
        as_strided(a, (3, 2), (8, 8))[1:][0] += 1

    def scatters(a):
        as_strided(a, (3, 2), (8, 8))[[0, 1], [1, 0]] = 1

    def stores(a):
        as_strided(a, (3, 2), (8, 8))[0, 1] = 1

    def read_only(a):
        frames(a, 2, 1)[0] = 1

    for function in (writes, scatters, stores):
        refuses(function, V, match="overlap")
    agree_raising(ValueError, read_only, V)
    refuses(lambda a: as_strided(a[:4], (6,), (8,)), V, match="inside")
    refuses(lambda a: as_strided(a, (int(a[0] > 0) + 2,), (80,)), V, match="inside")
    refuses(lambda a: as_strided(a, (2,), (4,)), V, match="whole number")
    refuses(lambda a: as_strided(a[::2], (2,), (8,)), V, match="contiguous")
    refuses(lambda m: as_strided(np.nonzero(m)[0], (2,), (8,)), M, match="contiguous")
    refuses(lambda a: a[:, None].strides, V, match="fewer than 2")


def test_strides():
    for a in layouts(M):
        agree(lambda a: (a.strides, a.T[::2].strides, (a + 1).strides, (a * 1j).imag.strides), a)


def test_flattening_in_memory_order():
    arrays = [T.transpose(axes) for axes in itertools.permutations(range(3))]
    arrays += [*layouts(T)[1:], T.T[::-1, ::2], T[:, :1].T, T[:0].T, V[::-1], np.array(2.0)]
    arrays += [np.broadcast_to(M.T[:, None], (4, 2, 3)), np.broadcast_to(V[:3, None], (3, 2))]
    for a in arrays:
        agree(lambda a: (np.ravel(a, "K"), a.flatten("K"), a.flatten("F"), (a + 1).ravel("K")), a)
    refuses(lambda m: m.T[:: int(m[0, 0] > 0) + 1].ravel(order="K"), M, match="order")
    agree(lambda m: m[m[:, 0] > 0].T.flatten("K"), M)
    agree(lambda a: np.lib.stride_tricks.sliding_window_view(a, 3)[::2].T.ravel("K"), V)


@pytest.mark.parametrize("order", "KACF")
def test_array_without_a_copy(order):
    for a in (*layouts(M), M[:0, ::2], M[:1]):
        agree_or_raise(ValueError, lambda a: np.array(a, copy=False, order=order), a)


def test_a_needed_copy_raises():
    agree(lambda a: np.asarray(a, float, copy=False), V)
    agree(lambda a: np.array(a, copy=False, ndmin=2), V)
    agree_raising(ValueError, lambda a: np.array(a, np.float32, copy=False), V)
    agree_raising(ValueError, lambda a: np.array([a, a], copy=False), V)
    agree_raising(ValueError, lambda a: np.array(a[0], copy=False), V)
    agree_raising(ValueError, lambda x: np.asarray(x, copy=False), 1.5)


def flattened(a):
    b = a * 2
    row = b[0]
    b[0, 0] = 5
    b.shape = b.size
    b[1] = 7
    b.shape = (2, -1)
    return b, row


def reshaped_in_a_loop(a, count):
    total = 0.0
    for k in range(count):
        b = np.arange(6.0) + k
        b.shape = 2, 3
        total += b[1].sum()
    return total


def test_assignment_to_shape():
    def wrong(a):
        b = a + 1
        b.shape = 5, -1

    agree(flattened, M)
    agree(reshaped_in_a_loop, V, 3)
    agree_raising(ValueError, wrong, M)
    refuses(flattened, np.asfortranarray(M), match="copy")


def test_an_assignment_to_shape_that_others_could_see_is_refused():
    def argument(a):
        a.shape = -1

    def renamed(a):
        b = np.asarray(a)
        b.shape = -1

    def aliased(a):
        b = a + 1
        c = np.squeeze(b)
        b.shape = -1
        return c

    def captured(a):
        b = a + 1
        size = lambda: len(b)  # noqa: E731
        b.shape = -1
        return size()

    def kept(a):
        held = []
        b = held.append(a + 1) or held[0]
        b.shape = -1
        return held

    def in_a_branch(a):
        c = a + 1
        b = c if a[0, 0] > 0 else a + 2
        b.shape = -1
        return c

    for function in (argument, renamed, aliased, captured, kept, in_a_branch):
        refuses(function, M, match="others may refer")


def uncertain(a):
    """A view if the first element is positive, and else a copy."""
    return a.reshape(4, 4)[:, : 2 + 2 * int(a[0] > 0)].reshape(-1)


def test_the_source_of_a_possible_view_is_written_after_its_last_use():
    def smooth(a, steps):
        for _ in range(steps):
            total = uncertain(a).sum()
            a[:] -= total / 8

    def transform(x, levels):
        for level in range(levels):
            sides = x.reshape(2**level, 2, -1).swapaxes(0, 1).reshape(2, -1)
            x[:] = np.concatenate([sides[0] + sides[1], sides[0] - sides[1]])

    for sign in (1, -1):
        agree(smooth, sign * np.arange(1.0, 17), 3)
    agree(transform, np.arange(16.0), 4)


def test_a_possible_view_is_not_used_after_a_write():
    def read_later(a):
        part = uncertain(a)[1:]
        a[1] = 0
        return part[0]

    def returned(a):
        b = a + 1
        part = uncertain(b)
        b[1] = 0
        return part

    def read_in_the_next_iteration(a):
        part, total = uncertain(a), 0.0
        for k in range(len(a)):
            total += part[1]
            a[1] = k
        return total

    def written(a):
        uncertain(a)[0] = 1

    def printed(a):
        part = uncertain(a)
        a[1] = 0
        print(part)

    def copied_again(a):
        part = uncertain(a)
        again = part.reshape(2, -1)[:, : 2 + int(a[1] > 0)].ravel()
        a[1] = 0
        return again.sum()

    for f in (read_later, returned, read_in_the_next_iteration, written, printed, copied_again):
        refuses(f, np.arange(1.0, 17), match="view or a copy")
