"""`np.seterr` and `np.errstate` around a call."""

import io
import threading
import warnings

import numpy as np
import pytest

import dataflow as df

ONES, ZEROS = np.ones(2), np.zeros(2)


def divide(a, b):
    return a / b


def test_raise_runs_the_plain_function_and_says_so_once():
    program = df.program(divide)
    assert np.isinf(program(ONES, ZEROS)).all()
    with warnings.catch_warnings(record=True, action="always") as said, np.errstate(divide="raise"):
        for _ in range(2):
            with pytest.raises(FloatingPointError):
                program(ONES, ZEROS)
        assert program(ONES, ONES).tolist() == [1, 1]
    assert [(x.category, x.filename) for x in said] == [(df.PerformanceWarning, __file__)]
    with warnings.catch_warnings(action="error"):  # NumPy would warn
        assert np.isinf(program(ONES, ZEROS)).all()


@pytest.mark.filterwarnings("ignore::dataflow.PerformanceWarning")
def test_call_and_log():
    program, seen, log = df.program(divide), [], io.StringIO()
    with np.errstate(divide="call", call=lambda kind, flag: seen.append(kind)):
        program(ONES, ZEROS)
    with np.errstate(divide="log", call=log):
        program(ONES, ZEROS)
    assert seen == ["divide by zero"] and "divide by zero" in log.getvalue()


def test_other_states_and_other_threads_stay_compiled():
    program, results = df.program(divide), []
    with warnings.catch_warnings(action="error"):
        with np.errstate(all="warn"):
            results.append(program(ONES, ZEROS))
        with np.errstate(all="raise"):
            (other := threading.Thread(target=lambda: results.append(program(ONES, ZEROS)))).start()
            other.join()
    assert np.isinf(results).all() and len(results) == 2


def test_a_graph_has_no_plain_function_to_run():
    graph = df.program(divide).graph(ONES, ONES)
    for run in (graph.run, graph.compile("cpu")):
        with np.errstate(over="raise"), pytest.raises(df.UnsupportedError, match="over='raise'"):
            run(ONES, ONES)


def test_a_callback_that_changes_the_state():
    tighten = df.callback(np.seterr)
    with np.errstate(), pytest.raises(df.UnsupportedError, match="divide='raise'"):
        df.program(lambda a, b: (tighten(divide="raise"), a / b)[1])(ONES, ZEROS)


def test_a_callback_sees_the_state_of_a_block_in_the_program():
    seen = []
    look = df.callback(lambda: seen.append(np.geterr()))

    def function(x):
        with np.errstate(over="warn", all="ignore"):
            look()
            with np.errstate(invalid="warn"):
                look()
        look()

    function(x := np.ones(2))
    df.program(function)(x)
    assert seen[:3] == seen[3:]
