"""Stand-ins for the functions of cuBLAS and cuFFT that dataflow calls through CuPy.

They replace CuPy's Python functions, since the real libraries need a real driver. Each queues a
`Call` on the current stream, where it is traced and captured like a launch.
"""

import ctypes
import re
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

_GEMM = {"sgemm": "f", "dgemm": "d", "cgemm": "F", "zgemm": "D"}


@dataclass(frozen=True)
class Call:
    name: str
    size: int  # the bytes of its operands and its result
    run: Callable[[], None]


def view(address, shape, dtype, strides):
    """Return a NumPy array over the mock's memory."""
    interface = {"data": (address, False), "shape": shape, "strides": strides, "version": 3}
    interface["typestr"] = np.dtype(dtype).str
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def on_host(array):
    """Return a NumPy view of a CuPy array."""
    return view(array.data.ptr, array.shape, array.dtype, array.strides)


def run_kernel(name, arguments):
    """Do the work of one of CuPy's own kernels, which g++ cannot compile. Only copies are known."""
    if not (found := re.fullmatch(r"cupy_copy__([a-z]+\d*)_([a-z]+\d*)", name)):
        raise NotImplementedError(f"CuPy's kernel {name} does not run on the emulator")
    source, output = map(_passed_array, arguments, found.groups())
    output[...] = source


def _passed_array(argument, dtype):
    """CuPy passes an array as its address, its size, its shape and its strides."""
    address, _, *layout = np.frombuffer(argument, np.int64).tolist()
    rank = len(layout) // 2
    return view(address, tuple(layout[:rank]), dtype, tuple(layout[rank:]))


def replace(cupy, device):
    def queue(call):
        if status := device.call_library(call, cupy.cuda.get_current_stream().ptr):
            raise cupy.cuda.driver.CUDADriverError(status)

    cublas = types.SimpleNamespace(
        CUBLAS_OP_N=0,
        CUBLAS_OP_T=1,
        CUBLAS_POINTER_MODE_HOST=0,
        getPointerMode=lambda handle: 0,
        setPointerMode=lambda handle, mode: None,
    )
    for name, char in _GEMM.items():
        setattr(cublas, name, partial(_gemm, queue, name, char))
        batched = f"{name}StridedBatched"
        setattr(cublas, batched, partial(_batched_gemm, queue, batched, char))
    cupy.cuda.cublas, cupy.cuda.get_cublas_handle = cublas, lambda: 1
    for name in ("fft", "ifft", "rfft", "irfft"):
        setattr(cupy.fft, name, partial(_transform, cupy, queue, name))


def _gemm(queue, name, char, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    operands = a, lda, 0, b, ldb, 0, beta, c, ldc, 0
    _batched_gemm(queue, name, char, handle, transa, transb, m, n, k, alpha, *operands, 1)


def _batched_gemm(
    queue, name, char, handle, transa, transb, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b,
    beta, c, ldc, stride_c, count,
):  # fmt: skip
    size = np.dtype(char).itemsize

    def stack(address, is_transposed, rows, columns, leading, stride):
        if leading < (columns if is_transposed else rows):
            raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
        steps = (stride, leading, 1) if is_transposed else (stride, 1, leading)
        shape = count if stride else 1, rows, columns
        return view(address, shape, char, tuple(step * size for step in steps))

    left, right = stack(a, transa, m, k, lda, stride_a), stack(b, transb, k, n, ldb, stride_b)
    out = stack(c, False, m, n, ldc, stride_c)
    alpha, beta = (np.frombuffer(ctypes.string_at(x, size), char)[0] for x in (alpha, beta))

    def run():
        out[...] = alpha * (left @ right) + (beta * out if beta else 0)

    queue(Call(name, left.nbytes + right.nbytes + out.nbytes, run))


def _transform(cupy, queue, name, a, n=None, axis=-1, norm=None):
    function, shape = getattr(np.fft, name), list(a.shape)
    line = function(np.zeros(shape[axis], a.dtype), n)
    shape[axis] = line.size
    out = cupy.empty(shape, line.dtype)
    run = partial(function, on_host(a), n, axis, norm, on_host(out))
    queue(Call(name, a.nbytes + out.nbytes, run))
    return out
