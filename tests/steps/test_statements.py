"""Python's own statements run between compiled parts, and share their variables."""

import asyncio
import collections
import contextlib
import functools
import logging
import pickle
import threading

import numpy as np
import pytest

import dataflow as df
from dataflow.steps.parts import Part
from tests.steps.support import agree
from tests.support import assert_same, sample

LOG = logging.getLogger(__name__)
CALLS = 0


def smooth(a):
    return (a[:-2] + a[1:-1] + a[2:]) / 3


def logged(a, steps):
    LOG.debug("start")
    for step in range(steps):
        a[1:-1] = smooth(a)
        peak = np.abs(a).max()
        LOG.debug("%d: %g", step, peak)
    return peak, step


def test_a_loop_with_a_step_calls_a_part_in_each_iteration(target):
    report = agree(logged, sample(20), 4, parts=1, target=target)
    assert report.parts[0].calls == 12 and len(report.parts[0].lines) == 2


def test_a_variable_that_a_loop_never_binds_stays_unbound():
    agree(logged, sample(20), 0)


def test_a_loop_without_a_step_is_one_part():
    def function(a, steps):
        LOG.debug("start")
        total = 0.0
        for _ in range(steps):
            total += smooth(a).sum()
            a *= 0.5
        LOG.debug("end")
        return total

    assert agree(function, sample(20), 5, parts=1).parts[0].calls == 3


@pytest.mark.parametrize("limit", [-1.0, 0.5, 9.0])
def test_a_part_may_return_or_leave_a_variable_alone(limit):
    def function(a, limit):
        found, log = {"nothing"}, set()
        try:
            for k in range(len(a)):
                if a[k] > limit + 5:
                    found = k
                if a[k] > limit:
                    return k, a * 2
        finally:
            log.add(k)
            a[0] = len(log) + k
        return found

    agree(function, np.linspace(0, 1, 9), limit, parts=1)


def test_jumps_out_of_a_python_loop():
    def function(a, names):
        seen = []
        for name in names:
            a = a * 0.5 + np.sin(a)
            if (a * a + 1).sum() > 1e9 or name == "skip":
                continue
            if name == "stop":
                break
            seen.append((a - 1) * (a + 1))
        else:
            seen.append(None)
        return seen

    agree(function, sample(6), {"a": 1, "skip": {2}, "b": 3, "stop": 4, "c": 5})


def test_a_generator_yields_between_parts():
    def states(a):
        while True:
            a = np.tanh(a) * 2 + a
            a += (yield (a * a - 1).sum()) or 0

    def function(a):
        source = states(a)
        return [next(source), source.send(2.0), next(source)]

    agree(function, sample(6), parts=2)
    ours, theirs = df.program(states)(sample(6)), states(sample(6))
    assert_same([next(ours), ours.send(1.0)], [next(theirs), theirs.send(1.0)])


def counted(a):
    global CALLS
    CALLS += 1
    return np.sqrt(a * a + 1)


def test_globals_and_nonlocals_are_assigned_by_python():
    def function(a):
        first, total = CALLS, 0.0

        def add(x):
            nonlocal total
            total += (x * x + x).sum()

        for _ in range(3):
            a = counted(a)
            add(a)
        return CALLS - first, total

    agree(function, sample(6))


def test_an_inner_function_that_a_library_calls_has_parts():
    import cloudpickle  # a machine that runs only the GPU tests collects this file too

    def function(a):
        def misfit(scale):
            return ((a * scale - 1) ** 2).sum()

        return functools.reduce(max, sorted({1.0, 2.0, 3.0}, key=misfit)), misfit

    program = df.program(function)
    best, misfit = program(sample(6))
    assert best == 3 and [part.calls for part in program.report.parts] == [3]
    expected = function(sample(6))[1](2.0)
    assert_same(pickle.loads(cloudpickle.dumps(misfit))(2.0), expected)
    assert_same(df.program(misfit, python_steps=False)(2.0), expected)


def test_a_variable_that_a_library_finds_by_its_name_is_assigned():
    def look_up(name):
        return __import__("sys")._getframe(1).f_locals[name]

    def function(a):
        limit = (a * a + 1).sum()  # noqa: F841
        return look_up("limit")

    agree(function, sample(6), parts=1)


def test_a_function_that_looks_at_its_variables_runs_as_it_is():
    def function(a):
        b = a * a + a * 2
        return sorted(locals())

    assert "`locals`" in agree(function, sample(6), parts=0).steps[0].reason


def test_an_array_whose_shape_is_assigned_is_numpys_own():
    def function(a):
        with contextlib.nullcontext():
            same, other = a[:], a * a + a * 2
            same.shape = (2, 3)
            other.resize(9, refcheck=False)
        return same, other

    agree(function, sample(6))


class Base:
    def scale(self):
        return 2.0


class Derived(Base):
    def __init__(self):
        self.__gain, self.tags = 3.0, {"raw"}

    def apply(self, a, *rest, by=1.0, **others):
        try:
            factor = super().scale() + others["missing"]
        except KeyError as __error:
            factor = len(__error.args) + super().scale()
        match rest:
            case (first, *_):
                by += first
        return (a * self.__gain + factor) * by


def test_methods_keep_super_private_names_and_patterns():
    agree(Derived.apply, Derived(), sample(6), 4.0, parts=1, view=lambda args: args[1:])


@pytest.mark.parametrize("value", [np.longdouble(2), np.ma.ones(3), np.ones(3, object), 2**70])
def test_a_value_that_no_part_takes_is_left_to_python(value):
    def function(a):
        LOG.debug("start")
        return a * a + a * 2

    program = df.program(function)
    for given in (sample(3), value, sample(3)):
        result, expected = program(given), function(given)
        assert type(result) is type(expected) and np.allclose(*map(np.float64, (result, expected)))
    assert program.report.parts[0].calls == 2


def test_a_part_that_needs_ever_new_versions_is_given_up():
    def function(a):
        for name in map(str, range(60)):
            a = a * 0.5 + len(name) * np.cos(a)
            LOG.debug(name)
        return a

    report = agree(function, sample(3), parts=1)
    assert report.parts[0].calls == 6 and "again and again" in repr(report)


def test_threads_share_a_program():
    program, results = df.program(logged), {}

    def work(k):
        results[k] = program(sample(20, seed=k), 50)

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same([results[k] for k in range(4)], [logged(sample(20, seed=k), 50) for k in range(4)])


HIGH, LOW = [1.0], [2.0]


def test_a_global_list_that_a_loop_chooses_keeps_its_identity():
    def function(a):
        LOG.debug("start")
        for _ in range(len(a)):
            a *= 2
            chosen = HIGH if a[0] > 2 else LOW
        LOG.debug("end")
        return chosen is HIGH, chosen is LOW

    agree(function, np.ones(3))


def test_a_part_that_is_given_up_still_hands_over_its_last_value(monkeypatch):
    def function(a):
        log, t = collections.Counter(), a
        try:
            for k in range(5):
                t = a * k + 1
                a[:2] = t[:2] * 0.1
                log[k] = t.sum()
        finally:
            pass
        return list(log.values())

    monkeypatch.setattr(Part, "_copies_too_much", lambda part: part.calls > 2)
    assert "copy" in repr(agree(function, sample(4)))


def test_a_coroutine_sees_the_variables_that_it_closes_over():
    def function(a):
        async def get():
            return total

        total = 0.0
        for k in range(4):
            total += a[k]
        return asyncio.run(get())

    agree(function, sample(4))


def test_a_test_for_none_fails_on_an_unbound_variable():
    def function(a, is_bound):
        if is_bound:
            options = {1}
        LOG.debug("start")
        for k in range(4):
            if options is not None:
                a[k] += 1

    program = df.program(function)
    program(sample(4), True)
    with pytest.raises(UnboundLocalError):
        program(sample(4), False)
