"""Whole applications on each device: NumPy's answer, with the parallel work done there."""

import os
import re

import pytest

from dataflow.analysis.batches import as_batched
from dataflow.analysis.kernels import block_maps, is_kernel, kernels, on_host
from dataflow.ir import nodes as n
from tests import support
from tests.cases import APPS
from tests.cases.__main__ import main

TARGET, FULL = os.environ.get("TEST_TARGET"), os.environ.get("TEST_FULL")
NAMES = list(APPS) if FULL or TARGET else ["gray_scott", "kmeans", "pic_two_stream"]
BACKENDS = [TARGET or "emulated", f"{TARGET or 'emulated'}-resident"] + ["opencl"] * (not TARGET)


def assert_runs_on_device(case, backend):
    for counts in case.run(backend):
        assert counts.launches > 0
        # A host that went through an array would make transfers with no launch between them.
        assert counts.uploads + counts.downloads <= counts.launches + 16, counts
    for sdfg in case.graphs("opencl" if backend == "opencl" else "cuda"):
        for node in on_host(sdfg.body):  # the host goes through a map only to launch its rows
            if isinstance(node, n.Map) and not as_batched(sdfg, node):  # that is one cuBLAS call
                assert any(map(is_kernel, n.walk([node])))
        for kernel in kernels(sdfg):  # and one thread is left only with what cannot be parallel
            assert has_many_threads(kernel) or not any(map(is_long_map, n.walk(kernel.body)))
        assert any(map(has_many_threads, kernels(sdfg)))


def is_long_map(node):
    return isinstance(node, n.Map) and any(axis.size.constant is None for axis in node.axes)


def has_many_threads(kernel):
    return bool(block_maps(kernel)) or any(axis.size != 1 for axis in kernel.axes)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(one_in=3)
def test_apps(name):
    """One test for all back ends, so that one process optimises for CUDA, once."""
    for backend in BACKENDS:
        if backend in support.NEEDS:
            support.require(support.NEEDS[backend])
        assert_runs_on_device(APPS[name], backend)
    if not TARGET:
        support.require("nvrtc")
        APPS[name].compile_with_nvrtc()


CASES = """
import numpy as np


def doubled(a): return a * 2
def args_doubled(): return [(np.arange(1000.0),), (np.arange(3.0),)]

def refused(a): yield a
def args_refused(): return [(1,)]

def differs(a): return a + 1
def args_differs(): return [(np.arange(3.0),)]
"""


def test_the_runner(tmp_path, capsys, monkeypatch):
    support.require("g++")
    (tmp_path / "some.py").write_text(CASES)
    assert main([str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"match +doubled +launches=2 .*uploads=2 downloads=2", printed)
    assert printed.endswith("3 cases: 2 match, 1 refused\n")
    monkeypatch.setitem(support.BACKENDS, "emulated", lambda function: lambda a: a)
    assert main([str(tmp_path), "-k", "differs"]) == 1
    assert capsys.readouterr().out.startswith("FAILED")


def test_the_runner_tells_an_exception_from_a_match(tmp_path, capsys):
    (tmp_path / "raising.py").write_text(
        "def divided(x): return 1 // x\n"
        "def args_divided(): return [(1,), (0,)]\n"
        "def misspelt(x): return y\n"
        "def args_misspelt(): return [(1,)]\n"
    )
    assert main([str(tmp_path), "--backend", "written"]) == 1
    assert capsys.readouterr().out.endswith("2 cases: 1 raises, 1 FAILED\n")
