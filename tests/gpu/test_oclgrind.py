"""No kind of kernel has a race or an access out of bounds, and one that had would be seen."""

from unittest import mock

import pytest

import dataflow as df
from dataflow.codegen.dialects import OPENCL
from dataflow.codegen.printer import Printer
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
def test_the_log_is_empty(kind):
    assert oclgrind.run(compare, kind) == (None, "")


def test_a_missing_bound_is_seen():
    _, log = oclgrind.run(
        run_edited, "vectors in rows", "if (df_place >= ", "if (df_place - 50 >= "
    )
    assert "Invalid write" in log


@pytest.mark.parametrize("kind", ["shared stencil", "transpose", "row scan", "matrix product"])
def test_a_removed_barrier_is_seen(kind):
    _, log = oclgrind.run(run_edited, kind, OPENCL.barrier, "")
    assert "data race" in log
