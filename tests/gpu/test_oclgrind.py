"""No kind of kernel has a race or an access out of bounds, and one that had would be seen."""

from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.c.dialects import OPENCL
from dataflow.codegen.c.printer import Printer
from tests import oclgrind, support
from tests.gpu.programs import KINDS


@pytest.fixture(autouse=True)
def _needs_oclgrind():
    support.require("oclgrind")


def compare(kind):
    function, args, settings = KINDS[kind]
    support.agree_with(df.program(function, target="opencl", **settings), function, *args)


def run_edited(kind, old, new):
    """With one change to the source, by hand."""
    function, args, settings = KINDS[kind]
    line = Printer.line
    with mock.patch.object(Printer, "line", lambda self, text: line(self, text.replace(old, new))):
        df.program(function, target="opencl", **settings)(*support.fresh(args))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(one_in=2)
def test_the_log_is_empty(kind):
    assert oclgrind.run(compare, kind) == (None, "")


def halved_rows(a, b, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] * 2
        size = a[i, 0]
        while size > 1:
            for j in range(a.shape[1]):
                b[i, j] += size
            size /= 2
        out[i, 0] += out[i, -1]


def compare_halved_rows():
    a, b, out = (support.sample((2, 70), seed=seed) for seed in range(3))
    a[:, 0] = 0, 9
    support.agree_with(df.program(halved_rows, target="opencl"), halved_rows, a, b, out)


def test_a_loop_that_is_left_before_its_barrier_still_needs_one():
    assert oclgrind.run(compare_halved_rows) == (None, "")


def test_a_missing_bound_is_seen():
    _, log = oclgrind.run(
        run_edited, "vectors in rows", "if (df_place >= ", "if (df_place - 50 >= "
    )
    assert "Invalid write" in log


@pytest.mark.parametrize("kind", ["shared stencil", "transpose", "row scan", "matrix product"])
@pytest.mark.sampled(one_in=4)
def test_a_removed_barrier_is_seen(kind):
    _, log = oclgrind.run(run_edited, kind, OPENCL.barrier, "")
    assert "data race" in log


def many_scans(a):
    """It has over ten kernels, so the number of one begins like that of another."""
    for _ in (1, 2, 3, 4, 5):
        a = np.cumsum(abs(a) % 3)
    return a


def compare_many_scans():
    a = support.sample(40, np.int64)
    support.agree_with(df.program(many_scans, target="opencl"), many_scans, a)


def test_it_can_run_many_kernels_with_local_memory_and_absolute_values():
    assert oclgrind.run(compare_many_scans) == (None, "")
