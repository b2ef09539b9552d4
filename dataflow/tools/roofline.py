"""Measures the roofline of a CPU or a device: its memory bandwidth and its arithmetic peak."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dataflow.analysis.kernels import THREADS
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.runtime.gpu.device import Device, using
from dataflow.settings import config
from dataflow.support import machine

_LEAST_STREAM, _MOST_STREAM = 2**28, 2**30  # bytes
_ORDER = 1000
_BLOCKS, _CHAINS = 2048, 8
_LONG_ENOUGH, _FEWEST_ITERATIONS = 0.02, 64  # seconds, for arithmetic to outweigh the launch
_VECTOR_BYTES = 64  # an OpenCL device may be a CPU, which needs vectors to reach its peak
_ENABLE_DOUBLE = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
_measured: dict[Any, float] = {}


def peak(device: Device | None, dtype: Any = None) -> float:
    """Return the peak bytes per second or, with a dtype, operations per second.

    Each is measured once in a process. A `device` of None means the CPU.
    """
    key = ((device.target, device.key) if device else config.threads, dtype)
    if key not in _measured:
        if device:
            with using(device):
                found = _device_arithmetic(device, dtype) if dtype else _device_bandwidth(device)
        else:
            size = min(max(4 * machine.cache_bytes(3), _LEAST_STREAM), _MOST_STREAM)
            found = arithmetic(dtype, _ORDER) if dtype else bandwidth(config.threads, size)
        _measured[key] = found
    return _measured[key]


def bandwidth(cores: int, size: int) -> float:
    """Measure bytes read and written per second, by the faster of a reduction and an update."""
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(np.ones, [size // 8 // cores] * cores))
        read = _best_time(lambda: list(pool.map(np.max, parts)))
        update = _best_time(lambda: list(pool.map(np.add, parts, parts, parts)))
    return size * max(1 / read, 2 / update)


def arithmetic(dtype: Any, order: int) -> float:
    """Measure the operations per second of a large matrix product in BLAS."""
    a, b, out = np.ones((3, order, order), np.dtype(dtype))
    return 2 * order**3 / _best_time(lambda: np.matmul(a, b, out))


def wait_for(device: Device) -> None:
    """Wait until a device has finished all its queued work."""
    device.mark()()


def _device_bandwidth(device: Device) -> float:
    size = min(_LEAST_STREAM, device.limits.memory // 8)
    here, there = ((device.allocate(size), 0, size) for _ in range(2))

    def copy_both_ways() -> None:
        device.copy(here, there, size, 1)
        device.copy(there, here, size, 1)
        wait_for(device)

    return 4 * size / _best_time(copy_both_ways)


def _device_arithmetic(device: Device, dtype: Any) -> float:
    """Measure a device's operations per second, on independent chains of multiply-adds."""
    size = np.dtype(dtype).itemsize
    lanes = _VECTOR_BYTES // size if device.target == "opencl" else 1
    source = _peak_source(device.target, "double" if size == 8 else "float", lanes)
    function = device.build(source, device.options())("df_peak")
    threads, iterations = min(function.threads, THREADS), _FEWEST_ITERATIONS
    out = device.allocate(_BLOCKS * threads * size)

    def run() -> None:
        device.launch(function.handle, _BLOCKS, threads, (out, np.int32(iterations), dtype(0.5)))
        wait_for(device)

    while _best_time(run, 2) < _LONG_ENOUGH:
        iterations *= 4
    return 2 * _CHAINS * lanes * iterations * _BLOCKS * threads / _best_time(run, 3)


def _peak_source(target: str, real: str, lanes: int) -> str:
    """Return the source of the kernel that `_device_arithmetic` times."""
    dialect, chains = DIALECTS[target], [f"x{k}" for k in range(_CHAINS)]
    vector = f"{real}{lanes}" if lanes > 1 else real
    ramp = f"({vector})({', '.join(f'{k}.0f' for k in range(lanes))})"  # no two lanes are alike
    place = f"(int)({dialect.place})"
    starts = (f"{x} = {ramp} + ({real})({place} + {k})" for k, x in enumerate(chains))
    steps = (f"{x} = fma({x}, factor, factor);" for x in chains)
    folded = " + ".join(f"sum.s{k:x}" for k in range(lanes)) if lanes > 1 else "sum"
    kernel = dialect.kernel.format(threads=THREADS)
    return f"""
        {_ENABLE_DOUBLE if vector == "double8" else ""}
        typedef {dialect.long} df_i64;
        {kernel} df_peak({dialect.memory}{real} *out, int iterations, {real} seed) {{
            {vector} factor = seed, {", ".join(starts)};
            for (int k = 0; k < iterations; k++) {{ {" ".join(steps)} }}
            {vector} sum = {" + ".join(chains)};
            out[{dialect.place}] = {folded};
        }}
    """


def _best_time(call: Callable[[], object], repeat: int = 5) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))
