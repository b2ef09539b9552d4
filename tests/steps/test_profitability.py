"""Which expressions between Python steps become parts."""

import logging

import numpy as np
import pytest
from scipy import linalg

from tests.steps.support import agree
from tests.support import cancelling, largest, sample

LOG = logging.getLogger(__name__)


def logged(expression, a, b):
    LOG.debug("start")
    return expression(a, b)


def row_norms(a, b):
    return np.linalg.norm(a - b, axis=1)


def column_peaks(a, b):
    return (a * b).max(axis=0)


def total(a, b):
    return (a * b).sum()


def row_sums(a, b):
    return a.sum(axis=1)


def around_lapack(a, b):
    return linalg.pinv(a + b) - b


def much_around_lapack(a, b):
    return linalg.pinv(a * a + b) - b


def around_a_compiled_solver(a, b):
    return np.linalg.inv((a + b)[:3, :3]) - 1


@pytest.mark.parametrize(
    ("expression", "parts"),
    [
        (row_norms, 1),
        (column_peaks, 1),
        (total, 0),
        (row_sums, 0),
        (around_lapack, 0),
        (much_around_lapack, 1),
        (around_a_compiled_solver, 1),
    ],
)
@cancelling(largest)
def test_what_counts_as_an_operation(expression, parts):
    agree(logged, expression, sample((4, 4)), 12 * np.eye(4), parts=parts)
