"""CUDA exports build with nvcc, and their host code runs against an emulated runtime."""

import subprocess

import numpy as np
import pytest

from tests.export import emulated, harness
from tests.export import test_programs as programs
from tests.support import sample


def filtered(a, b):
    return np.fft.irfft(np.fft.rfft(a @ b) * 2)


def stacked(a, b):
    return a @ b, a[0] @ b[::-1]


def shifted(a, steps):
    for _ in range(steps):
        a = (a * 2)[1:]
    return a + 1


def too_large(a, n):
    return np.cumsum(a[0] + np.arange(n))[-1]


def test_nvcc_builds_them_without_warnings(tmp_path):
    harness.exported(filtered, [sample((70, 80)), sample((80, 90))], tmp_path, "cuda")
    assert "without cuBLAS" not in harness.build(tmp_path)
    assert "cublasDgemm" in harness.run("nm", "-u", tmp_path / "build/example").stdout
    done = subprocess.run(tmp_path / "build/example", capture_output=True, text=True)
    # With no GPU it must say so.
    assert "succeeded" in done.stdout or "cudaGetDeviceCount failed" in done.stderr


@pytest.mark.parametrize("definitions", [["-DDF_HAS_CUBLAS"], *[[]] * bool(programs.FULL)], ids=str)
def test_they_match_numpy_on_the_emulator(definitions, tmp_path):
    rows = [programs.PRODUCTS, (filtered, sample((5, 6)), sample((6, 12))), programs.MORE[3]]
    stacks = sample((2, 3, 5, 6)), sample((3, 6, 7), seed=1)
    rows.append((stacked, *stacks))
    if programs.FULL and definitions:
        rows += programs.ROWS + programs.MORE + programs.LIBRARIES[1:3]
    harness.agree(tmp_path, "cuda", rows, *definitions, optimize=False, builder=emulated.build)


def test_vectors_behind_a_handle_and_too_little_memory(tmp_path):
    rows = [(shifted, (sample(99, "f"), 3)), (too_large, (sample(2), 3_000_000))]
    calls = []
    for function, args in rows:
        graph = harness.exported(function, args, tmp_path / function.__name__, "cuda")
        calls.append(harness.Call(tmp_path, function.__name__, graph, args))
    fine, failed = harness.outcomes(tmp_path, calls, builder=emulated.build)
    harness.assert_agrees(*rows[0], calls[0], fine)
    message = "MemoryError: cudaMallocFromPoolAsync failed: out of memory"
    assert (failed.status, failed.message) == (2, message)
