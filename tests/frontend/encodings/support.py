"""Compares calls on values that a deep copy would not keep, such as a memmap with its file."""

import tempfile
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from tests import support


class Empty(np.ndarray):
    """A subclass that changes nothing."""


def mapped(array):
    with tempfile.TemporaryFile() as file:
        memmap = np.memmap(file, array.dtype, "w+", shape=array.shape)
    memmap[...] = array
    return memmap


def functions(*listed):
    ids = [f"line{function.__code__.co_firstlineno}" for function in listed]
    return pytest.mark.parametrize("function", listed, ids=ids)


def makers(**named):
    """Parametrise `make` by functions that give fresh arguments."""
    return pytest.mark.parametrize("make", named.values(), ids=named)


def agree(function, make):
    for name in support.chosen_backends():
        agree_with(support.BACKENDS[name](function), function, make)


def agree_with(compiled, function, make):
    """Assert the same result, classes, changes to arguments and aliasing as in Python."""
    theirs, ours = make(), make()
    with warnings.catch_warnings(action="ignore"):
        expected = function(*theirs)
    result = compiled(*ours)
    assert_same((result, ours), (expected, theirs))
    assert support.sharing(result, ours) == support.sharing(expected, theirs)


def agree_raising(kind, function, make):
    for run in (function, support.as_written(function)):
        with pytest.raises(kind):
            run(*make())


def assert_same(got, want):
    if isinstance(want, tuple | list):
        assert type(got) is type(want)
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs)
    elif isinstance(want, SimpleNamespace):
        assert_same(list(vars(got).items()), list(vars(want).items()))
    elif hasattr(want, "toarray"):
        assert_same(got.toarray(), want.toarray())
    elif isinstance(want, np.ndarray | np.void | np.datetime64 | np.timedelta64):
        assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
        assert getattr(got, "mode", None) == getattr(want, "mode", None)
        for name in want.dtype.names or ():
            assert_same(np.array(got[name]), np.array(want[name]))
        if not want.dtype.names:
            support.assert_same(np.asarray(got), np.asarray(want))
    else:
        support.assert_same(got, want)
