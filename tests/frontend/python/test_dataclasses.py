"""What `dataclass` generates, and the functions that go through its fields."""

import operator
from dataclasses import InitVar, asdict, astuple, dataclass, field, fields
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

from tests.support import agree, agree_or_raise, agree_raising, refuses, sample

V = sample(3)


@dataclass(order=True, frozen=True)
class Version:
    major: int
    minor: float
    note: int = field(default=0, compare=False)


class Tagged(Version):
    pass


@dataclass(eq=False, frozen=True)
class Extended(Version):
    patch: int = 0


@dataclass
class Box:
    item: object
    limit: ClassVar[int] = 3
    seed: InitVar[int] = 0


class Pair(NamedTuple):
    first: object
    second: object


FIRST = Version(1, 2.0)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons(name):
    compare = getattr(operator, name)
    for other in (Version(1, 2.0, 9), Version(1, 3.0), Version(0, 5.0), Tagged(1, 2.0), 1, None):
        agree_or_raise(TypeError, lambda x, y: compare(x, y), Version(1, 2.0), other)
    agree(lambda a: compare(Version(1, a[0]), FIRST), V)
    agree(lambda k: compare(Extended(1, 2, 0, k), Extended(1, 2, 0, 5)), 4)


def test_comparisons_inside_other_operations():
    agree(lambda k: Box(Version(k, 2)) == Box(Version(1, 2)), 1)
    agree(lambda k: Version(k, 2) in [Version(0, 2), Version(1, 2)], 1)
    agree(lambda k: max(Version(k, 2), Version(1, 3)).minor, 1)
    agree_raising(TypeError, lambda k: Box(k) < Box(2), 1)


def test_comparing_arrays_is_refused():
    refuses(lambda x, y: x == y and x.item is y.item, Box(V), Box(V))


@pytest.mark.parametrize("convert", [astuple, asdict])
def test_conversions_recurse_and_copy(convert):
    agree(lambda a: convert(Box([a, a, {"k": Pair(Version(1, a[0]), (a.T, None))}])), V)
    agree(lambda box: convert(box), Box(np.asfortranarray(sample((2, 3)))))
    agree(lambda a: convert(Box(a if a[0] > 0 else None)), V)
    agree(lambda: convert(FIRST))
    for wrong in (Box, 1, V):
        agree_raising(TypeError, lambda x: convert(x), wrong)


def test_fields():
    agree(lambda x: {f.name: getattr(x, f.name) for f in fields(x) if f.compare}, FIRST)
    agree(lambda: [(f.name, f.type is object) for f in fields(Box)])
