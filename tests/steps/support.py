"""Compares a function that runs in steps with the plain one."""

import copy
import traceback
import warnings

import dataflow as df
from tests.support import assert_same


def outcome(function, args):
    try:
        return function(*args), None
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        return None, (type(error), str(error), last.name, last.lineno)


def agree(function, *args, parts=None, view=lambda args: args, **settings):
    """Assert the same result, exception and changes in three calls, and return the report.

    `parts` is the number of compiled parts, and `view` gives what to compare of the arguments.
    """
    program = df.program(function, **settings)
    for _ in range(3):
        theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
        with warnings.catch_warnings(action="ignore"):
            (want, error), (got, our_error) = outcome(function, theirs), outcome(program, ours)
        assert our_error == error
        assert_same(got, want)
        assert_same(view(ours), view(theirs))
    report = program.report
    assert all(part.calls is not None for part in report.parts), "it compiled whole"
    assert parts is None or len(report.parts) == parts, report
    return report
