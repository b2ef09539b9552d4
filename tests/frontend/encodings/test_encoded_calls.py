"""Encoded values as globals and attributes, in parts, and in graphs that are saved or checked."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import dataflow as df
from tests.frontend.encodings.support import agree, agree_with, assert_same, makers, mapped
from tests.support import BACKENDS, require

RECORD = [("k", "u1"), ("x", "f8")]


def model():
    records = np.zeros(4, RECORD)
    records["x"] = np.arange(4)
    state = SimpleNamespace(
        records=records, frame=mapped(np.arange(4.0)), now=np.datetime64(9, "s")
    )
    state.matrix, state.dt = sparse.csr_array(np.eye(4, k=1)), np.timedelta64(2, "m")
    return (state,)


def advance(state):
    for _ in range(len(state.frame)):
        state.frame += state.matrix @ state.records["x"]
        state.records["x"] *= 0.5
        state.now += state.dt
    return state.frame[1:]


@pytest.mark.parametrize("backend", ["written", "cpu", "opencl", "saved"])
def test_attributes(backend):
    if backend == "opencl":
        require(backend)
    agree_with(BACKENDS[backend](advance), advance, model)


def test_attributes_are_written_back_before_a_raise():
    def failing(state):
        state.now += state.dt
        raise ValueError

    theirs, ours = model(), model()
    for function, args in ((failing, theirs), (df.program(failing), ours)):
        with pytest.raises(ValueError):
            function(*args)
    assert_same(ours, theirs)


def test_parts_take_them():
    def logged(state):
        for _ in range(3):
            for _ in range(len(state.frame)):
                state.frame[:] += state.matrix @ state.records["x"]
            state.now = sorted({state.now + state.dt})[0]

    program = df.program(logged, python_steps=True)
    agree_with(program, logged, model)
    assert program.report.parts


@makers(
    mapped=lambda: (mapped(np.ones(3)),),
    swapped=lambda: (np.ones(3, ">f8"),),
    records=lambda: (np.ones(3, RECORD),),
    dates=lambda: (np.ones(3, "M8[s]"),),
)
def test_an_argument_comes_back_as_itself(make):
    (a,) = make()
    assert df.program(lambda a: a)(a) is a


def test_one_program_tells_the_kinds_apart():
    def function(a):
        return a[1:], a[0] + a[1]

    ones = np.ones(3, np.int64)
    for _ in range(2):  # the second loads from the disk cache
        program = df.program(function)
        for dtype in ("i8", ">i8", "m8[s]", "m8[ms]"):
            agree_with(program, function, lambda dtype=dtype: (ones.astype(dtype),))
        agree_with(program, function, lambda: (mapped(ones),))


def test_changes_to_globals_are_noticed():
    (state,) = model()
    matrix, records, dt = state.matrix, state.records, state.dt

    def function(x):
        for _ in range(len(x)):
            x = matrix @ x + records[records.dtype.names[1]]
        return x, dt * 2

    def check():
        agree_with(program, function, lambda: (np.arange(4.0),))

    program = df.program(function)
    check()
    matrix.data *= 2
    records["x"] += 1
    check()
    matrix.data = matrix.data + 1
    check()
    records, dt = np.ones(4, [("k", "u1"), ("y", ">f4")]), np.timedelta64(2, "s")
    check()


def test_a_global_is_written():
    counts = np.zeros(3, RECORD)

    def count(k):
        counts[k]["x"] += 1

    program = df.program(count)
    for k in (0, 2, 2):
        program(k)
    assert counts["x"].tolist() == [1, 0, 2]


def test_a_class_that_gains_a_method_is_noticed():
    class Late(np.ndarray):
        pass

    weights = np.ones(3).view(Late)
    program = df.program(lambda x: weights[0] * x)
    assert program(2.0) == 2
    Late.__getitem__ = lambda self, key: 5.0
    with pytest.raises(df.UnsupportedError, match="subclass"):
        program(2.0)


def test_recursion():
    def total(a):
        return a[0] if len(a) == 1 else total(a[1:]) + a[0]

    agree(total, lambda: (mapped(np.arange(4.0)),))


def test_export_is_refused(tmp_path):
    for function, a in (
        (lambda a: a + 1, np.ones(3, ">f8")),
        (lambda a: a.astype("m8[s]"), np.arange(3)),
    ):
        with pytest.raises(df.UnsupportedError, match="C has no form"):
            df.program(function).graph(a).export(tmp_path)


def test_a_check_does_not_write_to_a_file():
    def double(a):
        a *= 2

    a = mapped(np.ones(3))
    with pytest.raises(df.Refused, match="cannot be copied"):
        df.program(double).graph(a).check(a)
    dates = np.array([1, "NaT"], object).astype("m8[s]")
    assert df.program(double).graph(dates).check(dates)
