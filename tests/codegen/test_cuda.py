"""The CUDA target, against a CuPy whose device is the CPU. It runs the real kernels."""

import sys

import numpy as np
import pytest

import dataflow as df
from benchmarks.kernels import KERNELS
from tests import support
from tests.emulator import cupy as fake
from tests.support import agree_raising_with, agree_with, sample


@pytest.fixture
def cupy(monkeypatch, tmp_path):
    support.require("g++")
    monkeypatch.setitem(sys.modules, "pyopencl", None)  # importing it is now an error
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(tmp_path / "cache"))
    with fake.installed() as module:
        yield module


def double(a):
    return a * 2


@pytest.mark.parametrize("name", ["jacobi_2d", "softmax", "descent_step"])
def test_kernels(cupy, name):
    kernel = KERNELS[name]
    agree_with(df.program(kernel.function, target="cuda"), kernel.function, *kernel.small())


def test_copies_scalars_and_checks(cupy):
    def mixed(a, where, half, z):
        b = a * half + z
        b[0, 0] = b[1, 1]
        return b[:, 1:].copy(), b.copy(), b[where]

    args = [sample((400, 3)), np.array([2, -1]), np.float16(1.5), 2j]
    compiled = df.program(mixed).graph(*args).compile("cuda")
    agree_with(compiled, mixed, *args)
    args[1][1] = 400
    agree_raising_with(compiled, IndexError, mixed, *args)


def test_binaries_are_cached_by_their_options(cupy):
    for math in ("strict", "strict", "fast"):
        df.program(double, target="cuda", math=math)(sample(3))
    assert [options for _, options in fake.state.builds] == [
        ("--fmad=false",),
        ("--use_fast_math",),
    ]


@pytest.mark.parametrize(
    "owner, name, error, expected, message",
    [
        ("runtime", "getDeviceCount", fake.CUDARuntimeError(), df.DeviceError, "NVIDIA's driver"),
        ("nvrtc", "getVersion", RuntimeError(), df.CompileError, "pip install nvidia-cuda-nvrtc"),
        ("function", "Module", fake.CUDADriverError("lost"), df.DeviceError, "failed: lost"),
    ],
)
def test_failures(cupy, monkeypatch, owner, name, error, expected, message):
    def fail():
        raise error

    monkeypatch.setattr(getattr(cupy.cuda, owner), name, fail)
    with pytest.raises(expected, match=message):
        df.program(double, target="cuda")(sample(3))


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(df.DeviceError, match=r"pip install dataflow-sdfg\[cuda\]"):
        df.program(double, target="cuda")(sample(3))
    assert "__global__" in df.program(double).graph(sample(3)).code("cuda")


def test_the_real_cupy():
    """It either runs the program or reports that it cannot."""
    if pytest.importorskip("cupy").is_available():
        agree_with(df.program(double, target="cuda"), double, sample(3))
    else:
        with pytest.raises(df.DeviceError, match="No CUDA device"):
            df.program(double, target="cuda")(sample(3))
