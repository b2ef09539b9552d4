"""A set display of constants can be read, but neither changed nor returned."""

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_raising, refuses, sample


def allowed(a):
    kinds = {"f", "c"}
    return a * (a.dtype.kind in kinds) * len(kinds | {"i"}) * (kinds - {"c"} <= {"f"})


def changed(a):
    first = second = {1}
    first |= {2}
    return a * len(second)


@pytest.mark.parametrize(
    "function",
    [
        allowed,
        lambda a: a * (a.ndim in {1, 2}) * sum({3, 4}),
        lambda a: a * isinstance({1}, set) + isinstance({1}, frozenset),
        lambda a: a * ({1, 2} == frozenset([2, 1])) * (type({1} & {1}) is set),
    ],
)
def test_it_is_read_as_in_python(function):
    agree(function, sample(3))


@pytest.mark.parametrize("function", [changed, lambda a: (a, {1, 2})])
def test_it_is_neither_changed_nor_returned(function):
    refuses(function, sample(3))


def test_a_number_is_found_only_if_it_is_exactly_a_key():
    agree(
        lambda a: (a[0] in {0.1, 0.5}, a[1] in {0.1, 0.5}, a[0] in {0.1: 1}), np.float32([0.1, 0.5])
    )


@pytest.mark.parametrize("function", [lambda a: a in {1, 2}, lambda a: list(reversed({1, 2}))])
def test_what_python_rejects(function):
    agree_raising(TypeError, function, np.ones(1))


def test_the_keys_of_a_dict_are_compared_as_a_set():
    keys = frozenset("a")
    with df.config.override(python_steps=True):
        assert df.program(lambda table: table.keys() == keys)({"a": 1.0}) is True
