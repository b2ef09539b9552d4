"""What a program tells of its steps, the settings, and the forms that the decorator takes."""

import asyncio
import collections
import functools
import inspect
import logging
import sys
import time
import warnings

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend import build_graph
from tests.support import assert_same, python, sample

LOG = logging.getLogger(__name__)


def mixed(a, pause=0.0):
    b = np.sqrt(a * a + 1)
    LOG.debug("<b>%s", b)
    try:
        time.sleep(pause)
    finally:
        pass
    return b


def line(offset):
    return mixed.__code__.co_firstlineno + offset


def test_the_report_has_each_part_and_each_blocker():
    program = df.program(mixed)
    assert not program.report.parts and "not been" in repr(program.report)
    program(sample(5)), program(sample(7))
    (part,), steps = program.report.parts, program.report.steps
    assert (part.lines, part.calls) == (range(line(1), line(2)), 2) and part.seconds > 0
    assert_same(part.graph.run(sample(9)), (mixed(sample(9)),))
    assert [step.line for step in steps[:2]] == [line(2), line(3)]
    assert "debug" in steps[0].reason and "`try`" in steps[1].reason
    assert f"test_report.py:{line(2)}" in repr(program.report)
    assert "<table>" in program.report._repr_html_()


def test_a_function_that_compiles_whole_is_one_graph():
    program = df.program(lambda a: a + 1)
    program(sample(3))
    (part,) = program.report.parts
    assert not program.report.steps
    assert_same(part.graph.run(sample(4)), sample(4) + 1)


def test_one_warning_names_the_costliest_line():
    program = df.program(mixed)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for pause in (0.0, 0.2, 0.06):
            program(sample(5), pause)
    (warning,) = caught
    assert warning.category is df.PerformanceWarning and warning.filename == __file__
    assert "time.sleep(pause)" in str(warning.message)


def test_a_function_with_nothing_to_compile_ends_up_running_its_own_code():
    def function(words):
        counts = collections.Counter()
        for word in words:
            if word.isalpha():
                counts[word] += 1
        return sorted(counts)

    program, seen = df.program(function), []
    for _ in range(40):
        program(["b", "a", "b"] * 30)
    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code))
    try:
        assert program(["b", "a", "b"] * 30) == ["a", "b"]
    finally:
        sys.setprofile(None)
    assert any(code is function.__code__ for code in seen)


def frames_in(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def seldom_numeric(words, a, pause=0.0):
    time.sleep(pause)
    if len(set(words)) > 1:
        for _ in range(3):
            a = np.sqrt(a * a + 1)
    return a


@pytest.fixture
def settled():
    """A program that has given its warning, and has had nothing to compile in many calls."""
    df.program(lambda: 1)()  # which loads the C dispatcher
    program = df.program(seldom_numeric)
    with pytest.warns(df.PerformanceWarning):
        program(["a"], sample(3), 0.06)
    for _ in range(600):
        program(["a"], sample(3))
    return program


def test_a_function_with_nothing_to_compile_ends_up_called_directly(settled, monkeypatch):
    a = sample(3)
    assert frames_in(lambda: settled(["a"], a)) == ["seldom_numeric"]
    monkeypatch.setattr(seldom_numeric, "__defaults__", ("no number",))
    with pytest.raises(TypeError):
        settled(["a"], a)


def test_a_branch_that_is_first_taken_late_still_gets_its_part(settled):
    for _ in range(3):
        assert_same(settled(["a", "b"], sample(3)), seldom_numeric(["a", "b"], sample(3)))
    assert [part.calls for part in settled.report.parts] == [2]


def test_a_part_that_is_first_worth_compiling_late_still_gives_its_value():
    def function(a, is_rare, out):
        LOG.debug("start")
        b = a
        if is_rare:
            if a.size < 100:
                return
            b = np.sin(a) * 2 + np.cos(a) * a
            out["total"] = b.sum()
        for k in range(2):
            LOG.debug("%d", k)

    program, large = df.program(function), sample(2**17)
    with warnings.catch_warnings(action="ignore"):
        for k in range(100):
            program(sample(10), k == 3, {})
        function(large, True, want := {}), program(large, True, got := {})
    assert_same(got, want)


def test_an_inner_function_keeps_its_parts_after_many_calls():
    def outer(a):
        def cost(x):
            return np.sqrt(x * x + 1).sum() * 2 + x.max() / 3

        return set(map(cost, [a]))

    program = df.program(outer)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(600):
            program(sample(3))
    assert [part.calls for part in program.report.parts] == [600]


def test_a_refusal_is_remembered(monkeypatch):
    program = df.program(mixed)
    program(sample(5))
    monkeypatch.delattr(build_graph, "build_graph")
    assert_same(program(sample(6)), mixed(sample(6)))


def test_a_refusal_for_one_kind_of_call_leaves_the_others_whole():
    program = df.program(lambda a: a * 2)
    program(np.ones(2, np.longdouble)), program(np.ones(2))
    assert [part.calls for part in program.report.parts] == [None]


def test_without_steps_a_refusal_lists_every_blocker():
    program, a = df.program(mixed), sample(5)
    program(a)
    with df.config.override(python_steps=False), pytest.raises(df.UnsupportedError) as off:
        program(a)
    with pytest.raises(df.UnsupportedError) as whole:
        program.graph(a)
    for error in (off.value, whole.value):
        assert all(f"test_report.py:{line(k)}" in str(error) for k in (2, 3))
        assert f"test_report.py:{line(1)}" not in str(error)


def test_a_use_of_a_refused_value_is_no_further_blocker():
    def helper(a):
        return {x + 1 for x in a}

    def function(a):
        seen = helper(a)
        for item in seen:
            a = a + item
        LOG.debug("end")
        return a, len(seen)

    with pytest.raises(df.UnsupportedError) as raised:
        df.program(function).graph(sample(3))
    assert [x.source.text for x in raised.value.others] == ['LOG.debug("end")']


def test_the_setting_disable_calls_the_plain_function():
    program = df.program(lambda a: a + 1)
    assert not program(sample(3)).flags.owndata
    with df.config.override(disable=True):
        assert program(sample(3)).flags.owndata
    assert not program(sample(3)).flags.owndata


def test_a_function_without_source_runs_and_says_why():
    names = {}
    exec("def double(a):\n    return 2 * a\n", names)
    program = df.program(names["double"])
    assert_same(program(sample(3)), 2 * sample(3))
    assert "no source" in program.report.steps[0].reason


def test_the_decorator_goes_on_either_side_of_others():
    class Colour:
        weight = 2.0

        @df.program
        @staticmethod
        def grey(rgb):
            return rgb.mean()

        @df.program
        @classmethod
        def scaled(cls, rgb):
            return rgb * cls.weight

        @classmethod
        @df.program
        def halved(cls, rgb):
            return rgb / cls.weight

    a = np.ones(3)
    assert Colour.grey(a) == Colour().grey(a) == 1
    assert (Colour().scaled(a)[0], Colour.halved(a)[0]) == (2, 0.5)
    bound = df.program(functools.partial(mixed, pause=0.0))
    assert_same(bound(a), mixed(a))
    assert len(bound.report.parts) == 1


def test_the_command_prints_the_reports_of_a_script(tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import sys, numpy as np, dataflow as df\n"
        "@df.program\n"
        "def energy(a):\n"
        "    sys.stdout.write(sys.argv[1])\n"
        "    return (a * a + a).sum()\n"
        "energy(np.ones(3))\n"
    )
    printed = python("from dataflow.__main__ import main; main()", "report", script, "--loud")
    assert printed.startswith("--loud\nenergy\n")
    assert "job.py:4  energy    Python step" in printed
    assert "job.py:5  energy    compiled part  1" in printed


def test_inspect_recognises_generators_and_coroutines():
    def counts(n):
        yield from range(n)

    async def waits(n):
        return n

    programs = [df.program(function) for function in (counts, waits, lambda n: n)]
    assert list(map(inspect.isgeneratorfunction, programs)) == [True, False, False]
    assert list(map(inspect.iscoroutinefunction, programs)) == [False, True, False]
    assert asyncio.run(programs[1](3)) == 3
