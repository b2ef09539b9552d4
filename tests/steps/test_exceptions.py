"""An exception in a part is Python's own, and a handler finds what it would find in Python."""

import logging
import signal
import warnings

import numpy as np
import pytest

import dataflow as df
from dataflow.errors import InvalidGraph
from dataflow.frontend import build_graph
from tests.steps.support import agree
from tests.support import sample

LOG = logging.getLogger(__name__)


@pytest.mark.parametrize("count", [4, 9])
def test_the_message_and_the_line_are_pythons(count):
    def function(a, count):
        LOG.debug("start")
        total = 0.0
        for k in range(count):
            total += a[k]
        return total

    agree(function, sample(6), count, parts=1)


def fill(a, count):
    for k in range(count):
        a[k] = k * 2.0


def test_a_handler_sees_the_variables_and_arrays_of_the_moment():
    def function(a, b):
        try:
            for k in range(9):
                last = a[k] * 2
                a[k] = -last
        except IndexError:
            seen = k, last, a.copy()
        try:
            fill(b, 9)
        except IndexError:
            return seen, b.sum()

    assert agree(function, sample(6), sample(6)).parts


def test_an_effect_in_a_try_happens_once(capsys):
    def function(a):
        try:
            for k in range(9):
                print(k)
                a[k] = 0
        except IndexError:
            pass

    df.program(function)(sample(3))
    assert capsys.readouterr().out.split() == ["0", "1", "2", "3"]


def test_integers_may_outgrow_64_bits():
    def function(count):
        LOG.debug("start")
        product = 1
        for k in range(1, count):
            product *= k
        return str(product)

    agree(function, 30, parts=1)


def test_numpys_errors_and_warnings_reach_a_handler():
    def function(a):
        caught = []
        for context in (np.errstate(divide="raise"), warnings.catch_warnings(action="error")):
            try:
                with context:
                    caught.append(np.log(a * a - a * a).shape)
            except (FloatingPointError, RuntimeWarning) as error:
                caught.append(type(error).__name__)
        return caught

    agree(function, sample(3), parts=0)


def test_an_exception_has_no_context_from_the_refusal():
    def function(a):
        LOG.debug("start")
        return {}["missing"]

    with pytest.raises(KeyError) as raised:
        df.program(function)(sample(3))
    assert raised.value.__context__ is None


def test_the_exception_of_a_signal_handler_is_not_swallowed():
    def function(x, steps):
        LOG.debug("start")
        for _ in range(steps):
            x = (x * x + 1) % 1009
        return x

    def expire(*_):
        raise ValueError("out of time")

    program, previous = df.program(function), signal.signal(signal.SIGALRM, expire)
    try:
        program(2, 5)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(ValueError, match="out of time"):
            program(2, 2**60)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("fault", [InvalidGraph("planted"), ZeroDivisionError("planted")])
@pytest.mark.parametrize("in_a_part", [False, True])
def test_a_fault_of_the_compiler_is_an_error(monkeypatch, fault, in_a_part):
    def function(a, options):
        return a * a + a * 2

    def verify(sdfg):
        raise fault

    monkeypatch.setattr(build_graph, "verify", verify)
    with pytest.raises((df.Error, ZeroDivisionError), match="planted"):
        df.program(function)(sample(3, np.float16), set() if in_a_part else None)


def test_a_loop_that_writes_may_outgrow_64_bits_too():
    def function(a):
        LOG.debug("start")
        state = 12345
        for k in range(len(a)):
            a[k] += state % 100
            state = (state * 6364136223846793005 + 1) % 2**61

    agree(function, np.zeros(4), parts=1)


def test_a_part_that_fails_after_a_write_is_not_run_again():
    def function(a, order):
        LOG.debug("start")
        a += a * a + 1
        return a[order]

    a = np.zeros(4)
    with pytest.raises(IndexError):
        df.program(function)(a, np.array([9]))
    assert a.tolist() in ([0] * 4, [1] * 4)


def test_a_recursion_through_the_decorator_goes_as_deep_as_python():
    @df.program
    def function(a, depth):
        LOG.debug("down")
        return function(a, depth - 1) + 1 if depth else (a * a + a).sum()

    assert function(np.ones(2), 700) == 704


def test_an_exception_of_the_users_is_made_once():
    made = []

    class Rejected(Exception):
        def __init__(self, value):
            made.append(value)

    def function(a, kind):
        try:
            for k in range(len(a)):
                if a[k] > 1:
                    raise kind(a[k])
        except kind:
            pass

    df.program(function)(np.arange(4.0), Rejected)
    assert made == [2]
