"""`Frozen` behaves as a frozen dataclass does."""

import dataclasses
import pickle

import pytest

from dataflow.support.frozen import Frozen, cached


class Point(Frozen):
    x: int
    y: int = 2
    label: str = dataclasses.field(default="", kw_only=True)

    @cached
    def norm(self):
        return abs(self.x) + abs(self.y)


class Pixel(Point):
    def __post_init__(self):
        object.__setattr__(self, "x", max(self.x, 0))


class Handle(Point, eq=False):
    pass


def test_records_compare_by_class_and_fields():
    assert Point(1) == Point(1, 2) != Point(1, label="a")
    assert len({Point(1), Point(1, 2), Pixel(1), Handle(1), Handle(1)}) == 4
    assert repr(Point(1)) == "Point(x=1, y=2, label='')"


def test_a_changed_copy_keeps_nothing_that_was_cached():
    point = Point(1)
    assert (point.norm, point.but(y=5).norm, point.y) == (3, 6, 2)
    assert vars(pickle.loads(pickle.dumps(point))) == {"x": 1, "y": 2, "label": ""}
    assert Pixel(-4).x == Pixel(3).but(x=-1).x == 0


@pytest.mark.parametrize("make", [Point, lambda: Point(1, 2, ""), lambda: Point(1).but(z=1)])
def test_wrong_fields_are_errors(make):
    with pytest.raises(TypeError):
        make()


def test_a_record_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Point(1).x
