"""Calls of functions under `functools.cache` and `lru_cache`."""

from functools import cache, lru_cache

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_with, refuses, sample

V, SCALE, WEIGHTS = sample(4), 2, np.ones(3)


@cache
def ramp(n, power=1):
    return np.linspace(0, np.pi, n) ** power


@lru_cache(maxsize=2)
def triangle(n):
    return sum(range(n + 1))


def test_entries_are_used():
    agree(lambda a: a * ramp(len(a), power=2), V)
    agree(lambda a, n: a * triangle(n) + sum(triangle(k) for k in range(4)), V, 5)


def test_an_array_is_shared_with_the_cache():
    def bump(n):
        ramp(n)[0] += 1
        return ramp(n).sum()

    compiled = df.program(bump)
    ramp.cache_clear()
    assert (compiled(2), compiled(2), bump(2)) == (np.pi + 1, np.pi + 2, np.pi + 3)
    ramp(2)[0] = 9
    assert compiled(2) == np.pi + 10
    ramp.cache_clear()
    assert (compiled(2), compiled(1), ramp(2)[0]) == (np.pi + 1, 1, 1)


def test_an_entry_under_an_equal_key_is_found():
    @cache
    def add(x, y):
        return x + y

    def use(n):
        return add(n, 1)

    add(1.0, 1)
    agree_with(df.program(use), use, 1)


@cache
def prints(n):
    print(n)


@cache
def draws(n):
    return np.random.rand(n)


@cache
def reads_a_global(n):
    return SCALE * n


@cache
def reads_an_array(n, weights=WEIGHTS):
    return weights.sum() * n


@cache
def raises(n):
    return 1 // (n - 2)


@lru_cache(maxsize=1)
def may_be_dropped(n):
    return np.ones(n)


@pytest.mark.parametrize(
    "function", [prints, draws, reads_a_global, reads_an_array, raises, may_be_dropped]
)
def test_refused(function):
    refuses(lambda n: function(n), 2, match="cached function")
    assert function is may_be_dropped or not function.cache_info().misses, "it has run"


def test_run_time_arguments_are_refused():
    refuses(lambda a: triangle(int(a[0])), V, match="cached function")
    refuses(lambda x: triangle(x), 1.5, match="cached function")
