"""The CUDA runtime, against a CuPy whose device is the CPU. It runs the real kernels, as C++."""

import ctypes
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from benchmarks.kernels import KERNELS
from tests import support
from tests.support import agree_with, sample

PRELUDE = """
#include <math.h>
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __forceinline__ inline
#define __mul64hi(a, b) (long long)((__int128)(a) * (b) >> 64)
#define atomicCAS __sync_val_compare_and_swap
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class... T> void run(void (*kernel)(T...), unsigned grid, unsigned block, void **given) {
    for (blockDim.x = block, blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block; threadIdx.x++) {
            void **next = given;
            struct Call { Call(void (*f)(T...), T... x) { f(x...); } };
            Call{kernel, *(T *)*next++...};
        }
}
"""
LAUNCHER = 'extern "C" void run_{0}(unsigned n, unsigned m, void **x) {{ run({0}, n, m, x); }}\n'


class CudaError(RuntimeError):
    pass


class Memory:
    def __init__(self, array):
        self.array, self.data = array, SimpleNamespace(ptr=array.ctypes.data)

    def __getitem__(self, part):
        return Memory(self.array[part])

    def set(self, given):
        assert (given.dtype, given.shape) == (self.array.dtype, self.array.shape)
        self.array[...] = given

    def get(self, *, out):
        Memory(out).set(self.array)


def copy_rows(output, output_pitch, source, source_pitch, width, rows, kind, stream):
    assert 0 < width <= min(output_pitch, source_pitch)
    for row in range(rows):
        ctypes.memmove(output + row * output_pitch, source + row * source_pitch, width)


@pytest.fixture
def cupy(monkeypatch, tmp_path):
    support.require("g++")
    builds = []

    def compile_using_nvrtc(source, options):
        builds.append(options)
        launchers = "".join(map(LAUNCHER.format, re.findall(r"df_kernel\d+", source)))
        command = ["g++", "-xc++", "-", "-shared", "-fPIC", "-o", tmp_path / "built"]
        subprocess.run(command, input=PRELUDE + source + launchers, text=True, check=True)
        return (tmp_path / "built").read_bytes(), None

    class Module:
        def load(self, binary):
            if not (path := tmp_path / f"{hash(binary)}.so").exists():
                path.write_bytes(binary)
            self.library = ctypes.CDLL(str(path))

        def get_function(self, name):
            def launch(grid, block, given):
                assert grid[0] > 0
                assert 0 < block[0] <= 1024
                assert all(isinstance(x, Memory | np.generic) for x in given)
                values = [np.array(x.data.ptr if isinstance(x, Memory) else x) for x in given]
                addresses = np.array([value.ctypes.data for value in values])
                self.library[f"run_{name}"](*grid, *block, addresses.ctypes)

            return launch

    cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            driverGetVersion=lambda: 13000,
            CUDARuntimeError=CudaError,
            memcpyDeviceToDevice=3,
            memcpyAsync=lambda to, source, size, kind, stream: ctypes.memmove(to, source, size),
            memcpy2DAsync=copy_rows,
        ),
        driver=SimpleNamespace(CUDADriverError=CudaError),
        compiler=SimpleNamespace(
            compile_using_nvrtc=compile_using_nvrtc, CompileException=subprocess.CalledProcessError
        ),
        function=SimpleNamespace(Module=Module),
        nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
        Device=lambda: SimpleNamespace(compute_capability="90"),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
    )
    mock = SimpleNamespace(cuda=cuda, empty=lambda *args: Memory(np.empty(*args)))
    monkeypatch.setitem(sys.modules, "cupy", mock)
    monkeypatch.setitem(sys.modules, "pyopencl", None)  # importing it is now an error
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return SimpleNamespace(mock=mock, builds=builds)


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
    agree_with(compiled, mixed, *args)


def test_binaries_are_cached_by_their_options(cupy):
    for math in ("strict", "strict", "fast"):
        df.program(double, target="cuda", math=math)(sample(3))
    assert cupy.builds == [("--fmad=false",), ("--use_fast_math",)]


@pytest.mark.parametrize(
    "owner, name, error, expected, message",
    [
        ("runtime", "getDeviceCount", CudaError(), df.DeviceError, "NVIDIA's driver"),
        ("nvrtc", "getVersion", RuntimeError(), df.CompileError, "pip install nvidia-cuda-nvrtc"),
        ("function", "Module", CudaError("lost"), df.DeviceError, "failed: lost"),
    ],
)
def test_failures(cupy, owner, name, error, expected, message):
    def fail():
        raise error

    setattr(getattr(cupy.mock.cuda, owner), name, fail)
    with pytest.raises(expected, match=message):
        df.program(double, target="cuda")(sample(3))


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(df.DeviceError, match=r"pip install dataflow-sdfg\[cuda\]"):
        df.program(double, target="cuda")(sample(3))
    assert "__global__" in df.program(double).graph(sample(3)).code("cuda")


def test_the_real_cupy(cupy, monkeypatch):
    """It has all that the mock has, and either runs the program or reports that it cannot."""
    monkeypatch.delitem(sys.modules, "cupy")
    real = pytest.importorskip("cupy")

    def compare(ours, theirs):
        for name, value in vars(ours).items():
            found = getattr(theirs, name)
            if isinstance(value, SimpleNamespace):
                compare(value, found)

    compare(cupy.mock, real)
    if real.is_available():
        agree_with(df.program(double, target="cuda"), double, sample(3))
    else:
        with pytest.raises(df.DeviceError, match="No CUDA device"):
            df.program(double, target="cuda")(sample(3))
