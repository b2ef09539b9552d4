"""A list, a dict or an object that reaches Python in several places is one object there."""

from dataclasses import dataclass

import pytest

import dataflow as df
from tests.support import reloaded

SETTINGS = {"steps": [1, 2]}


@dataclass
class Point:
    x: float
    partner: object = None


def listed(x, count):
    values = [x]
    return values, values, [x]


def grown(x, count):
    values = [x * k for k in range(count)]
    values.append(x)
    return values, values, list(values)


def nested(x, count):
    point = Point(x)
    return point, {"again": [point]}["again"][0], Point(x)


@pytest.mark.parametrize("function", [listed, grown, nested])
def test_a_result_that_is_there_twice(function, target):
    first, second, other = df.program(function, target=target)(1.5, 3)
    assert first is second is not other
    assert (first, second, other) == function(1.5, 3)


def test_a_saved_graph_keeps_that():
    first, second, other = reloaded(df.program(listed).graph(1.5, 3)).run(1.5, 3)
    assert first is second is not other


def test_an_object_that_is_stored_and_returned():
    def paired(owner):
        owner.x = owner.partner = Point(1.0, owner)
        return owner.partner

    result = df.program(paired)(owner := Point(0.0))
    assert result is owner.x is owner.partner
    assert result.partner is owner


def test_what_is_stored_twice_before_an_exception():
    def failing(owner):
        owner.x = owner.partner = [1.0]
        raise ValueError("late")

    with pytest.raises(ValueError, match="late"):
        df.program(failing)(owner := Point(0.0))
    assert owner.x is owner.partner == [1.0]


def test_a_global_is_handed_over_itself():
    def configured(owner):
        owner.partner = SETTINGS
        return SETTINGS["steps"]

    for _ in range(2):  # the second program may come from the disk
        assert df.program(configured)(owner := Point(0.0)) is SETTINGS["steps"]
        assert owner.partner is SETTINGS
        assert df.program(lambda: SETTINGS)() is SETTINGS


def test_a_comparison_that_ends_in_an_exception_checks_the_arguments_too():
    def checked(points, best):
        if best is not points[1]:
            raise ValueError("not among them")

    points, program = [Point(0.0), Point(1.0)], df.program(checked)
    with pytest.raises(ValueError, match="not among them"):
        program(points, Point(1.0))
    assert program(points, points[1]) is None
