"""Whole applications, built with CMake and run outside Python."""

import os
import shutil

import pytest

from dataflow.support import machine
from tests import support
from tests.cases import APPS
from tests.export import cross_compiled, emulated, harness

FULL = os.environ.get("TEST_FULL")
GROUPS = [list(APPS)[k::4] for k in range(4)] if FULL else [["gray_scott"]]


def rows(names):
    return [(function, *calls[0]) for function, calls in (APPS[name].load() for name in names)]


@pytest.mark.parametrize("names", GROUPS, ids="+".join)
@pytest.mark.parametrize("target", ["cpu", "opencl"])
@support.cancelling(support.largest)
def test_they_match_numpy(names, target, tmp_path):
    harness.agree(tmp_path, target, rows(names))


@pytest.mark.skipif(not FULL, reason="slow: set TEST_FULL")
@pytest.mark.parametrize("names", GROUPS, ids="+".join)
@support.cancelling(support.largest)
def test_nvcc_builds_them_and_they_match_numpy_on_the_emulator(names, tmp_path):
    harness.agree(tmp_path, "cuda", rows(names), "-DDF_HAS_CUBLAS", builder=emulated.build)
    shutil.rmtree(tmp_path / "build")
    harness.build(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("names", GROUPS, ids="+".join)
@support.cancelling(support.largest)
def test_they_match_numpy_on_aarch64(names, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "vector_bytes", lambda: 16)
    monkeypatch.setattr(machine, "vector_registers", lambda: 32)
    harness.agree(tmp_path, "cpu", rows(names), builder=cross_compiled.build)
