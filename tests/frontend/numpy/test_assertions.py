"""The assertions of `np.testing`, and `sys.exit`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_or_raise, agree_raising, refuses, sample

V = sample(4)
ODD = np.array([1, np.nan, np.inf, -np.inf])
PAIRS = [(V, V), (V, V + 1e-9), (V, V + 1), (V, 9), (V, V[:3]), (V, V[:1]), (V[None], V)]
PAIRS += [(ODD, ODD), (ODD, -ODD), (ODD, ODD + 1), (V[:0], 1.0), (2, 2), ([1, 2], np.arange(1, 3))]
PAIRS += [(np.ones(2), np.ones(1)), (np.float32([0.1]), 0.1), (np.uint8([1]), np.uint8([2]))]


@pytest.mark.parametrize("name", ["assert_allclose", "assert_array_equal", "assert_array_less"])
def test_assertions(name):
    check = getattr(np.testing, name)
    for x, y in PAIRS:
        agree_or_raise(AssertionError, lambda x, y: check(x, y), x, y)
    agree_raising(AssertionError, lambda x: check(x, x.astype("f4") + 9, strict=True), V)


def test_tolerances():
    agree(lambda a, t: np.testing.assert_allclose(a, a + 0.1, atol=t), V, 0.2)
    agree_raising(AssertionError, lambda a: np.testing.assert_allclose(a, a, equal_nan=False), ODD)


def outcome(function, error, *args):
    """The exception's arguments, and what a handler finds in an object that was passed."""
    state = SimpleNamespace(step=0, field=np.ones(3))
    with pytest.raises(error) as raised:
        function(state, *args)
    return raised.value.args, state.step, state.field.tolist()


def test_a_failed_assertion_has_numpys_message_and_pythons_state():
    def run(state, limit):
        for k in range(5):
            state.step += 1
            state.field *= 2
            np.testing.assert_array_less(state.field, limit, err_msg=f"step {k}")

    assert outcome(df.program(run), AssertionError, 7) == outcome(run, AssertionError, 7)


@pytest.mark.parametrize("status", [None, 3, "stopped"])
def test_exit(status):
    def run(state, status):
        for _ in range(5):
            state.step += 1
            state.field *= 2
            if state.field[0] > 5:
                sys.exit(status)

    assert outcome(df.program(run), SystemExit, status) == outcome(run, SystemExit, status)


def test_exit_with_a_tuple_is_refused():
    refuses(lambda: sys.exit((1, 2)), match="sys.exit")
