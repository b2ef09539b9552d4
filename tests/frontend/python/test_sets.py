"""A set display of constants can be read, but neither changed nor returned."""

import pytest

from tests.support import agree, refuses, sample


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
