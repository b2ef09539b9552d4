"""Lists, dicts and objects keep their identity, though compiled code holds some by value."""

import logging

import numpy as np
import pytest

import dataflow as df
from tests.steps.support import agree
from tests.support import assert_same, refuses

LOG = logging.getLogger(__name__)
DEFAULTS = {"mass": 1}


def first_row(a, n):
    for _ in range(2):
        rows = [[a[i], 0] for i in range(n)]
        first = rows[0]
        LOG.debug("next")
        first[1] = 7
    return rows


def best_row(a, n):
    for _ in range(2):
        rows = [[a[i], 0] for i in range(n)]
        best = max(rows)
        LOG.debug("next")
        best[1] += 1
    return rows


def repeated_rows(a, n):
    for _ in range(2):
        for j in range(n):
            a[j] += 1
        rows = [[0, 0]] * n
        LOG.debug("next")
        rows[0][0] = 1
    return rows


def filtered_rows(a, n):
    for _ in range(2):
        rows = [[a[i], 0] for i in range(n)]
        large = [row for row in rows if row[0] > 0]
        LOG.debug("next")
        large[0][1] = 5
    return rows


def chosen(a, n):
    for _ in range(2):
        for j in range(n):
            a[j] += 1
        low, high = [], []
        side = high if a[0] > 0 else low
        LOG.debug("next")
        side.append(1)
    return low, high


@pytest.mark.parametrize("function", [first_row, best_row, repeated_rows, filtered_rows, chosen])
def test_a_step_writes_through_an_alias_that_a_part_made(function):
    agree(function, np.arange(4.0), 3)


def heavy(bodies):
    return [body for body in bodies if body["mass"] > 1]


def test_a_result_holds_the_arguments_themselves():
    bodies = [{"mass": 3.0}, {"mass": 1.0}]
    (found,) = df.program(heavy)(bodies)
    assert found is bodies[0]
    with df.config.override(python_steps=False):
        refuses(heavy, bodies, match="copy")


def test_a_result_holds_a_global_itself():
    assert df.program(lambda n: [DEFAULTS for _ in range(n)])(2)[1] is DEFAULTS


def test_lists_of_new_rows_compile_whole():
    def function(a):
        return [[x, 1] for x in a], sorted([[-x, 2] for x in a])

    program = df.program(function)
    assert_same(program(a := np.arange(4.0)), function(a))
    assert [part.calls for part in program.report.parts] == [None]
