"""Memmaps, subclasses of ndarray and arrays with swapped bytes."""

import numpy as np
import pytest

from tests.frontend.encodings.support import (
    Empty,
    agree,
    agree_raising,
    functions,
    makers,
    mapped,
)
from tests.support import refuses


def grid(dtype="f8"):
    return (np.arange(12).reshape(3, 4) * 7 % 5 + 1).astype(dtype)


KINDS = makers(
    mapped=lambda: (mapped(grid()),),
    copy_of_mapped=lambda: (mapped(grid()).copy(),),
    subclass=lambda: (grid().view(Empty),),
    swapped=lambda: (grid(">f8"),),
    swapped_mapped=lambda: (mapped(grid(">f4")),),
)


def update(a):
    a += 1
    a[0] *= 2
    a[1, 1] = 7
    a[1:] = a[:-1]
    a[a > 6] = 0
    a[[0, 2], 1] = [3, 4]
    return a


def outputs(a):
    np.multiply(a, a, a)
    np.copyto(a[0], a[1])
    a[2].fill(3)
    np.asarray(a)[0, 0] = 9
    return np.sqrt(a, out=a)


def double_buffer(a):
    u, v = a, np.zeros_like(a)
    for _ in range(len(a)):
        v[1:] = u[:-1] + 1
        u, v = v, u
    return u + 0


def by_rows_and_chunks(a):
    total = np.zeros(a.shape[1])
    for row in a:
        total += row
        row[0] = total[1]
    for k in range(0, len(a), 2):
        total[0] += a[k : k + 2].sum()
    return total


def converted(a):
    b = np.asarray(a, np.float64)
    b[0] = 1
    return b


@KINDS
@functions(
    update,
    outputs,
    double_buffer,
    by_rows_and_chunks,
    converted,
    lambda a: (a[1:], a[1, 2], a[..., 0], a[[0, 1]], a[a > 2], a[1, 2, ...]),
    lambda a: (a + 1, -a, a > 2, a @ a.T, a.sum(), a.mean(0), 1 if a.max() > 3 else 2),
    lambda a: (a.copy(), np.copy(a), np.sort(a), a.astype("f4"), np.ones_like(a), np.roll(a, 1)),
    lambda a: (np.concatenate([a, a]), np.where(a > 2, a, 0), a.reshape(2, 6) * 2),
    lambda a: (a.dtype == np.float64, type(a[0]) is np.ndarray, isinstance(a + 1, Empty), a.shape),
)
def test_results_have_numpys_class_and_dtype(function, make):
    agree(function, make)


@pytest.mark.parametrize("dtype", [">i2", ">u8", ">f2", ">c8", ">c16"])
def test_swapped_dtypes(dtype):
    agree(lambda a: (np.add(a, a[0], out=a), a[::-1].copy()), lambda: (grid(dtype).copy("F"),))


def test_a_memmap_at_an_odd_offset_is_written_in_place(tmp_path):
    a = np.memmap(tmp_path / "odd", np.float64, "w+", offset=3, shape=(3, 4))
    agree(update, lambda: (np.memmap(a.filename, a.dtype, "c", offset=3, shape=a.shape),))


def test_errors():
    def read_only():
        a = grid(">f8")
        a.flags.writeable = False
        return (a,)

    agree_raising(ValueError, update, read_only)
    agree_raising(IndexError, lambda a: a[0, 0, 0], read_only)
    agree_raising(ValueError, lambda a: a + np.ones(7), read_only)


def written_through_reshape(a):
    a.reshape(-1)[5] = 9


class Doubling(np.ndarray):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


def test_refusals():
    refuses(written_through_reshape, grid(">f8"), match="view or a copy")
    refuses(lambda a: a.view(np.int64), grid(">f8"), match="`view`")
    refuses(lambda a: a[int(a[0, 0]) :], mapped(grid()), match="may be empty")
    refuses(lambda a: type(a[int(a[0, 0]) :]), mapped(grid()), match="class")
    refuses(lambda a: a.flush(), mapped(grid()), match="flush")
    refuses(lambda a: np.random.shuffle(a), mapped(grid()), match="shuffle")
    refuses(lambda a: np.vectorize(abs)(a), grid().view(Empty), match="vectorize")
    refuses(lambda a: a[0], grid().view(Doubling), match="subclass")
