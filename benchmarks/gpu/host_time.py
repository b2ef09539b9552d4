"""Measures what a warm call costs the host, against the device's own library.

    python -m benchmarks.gpu.host_time

CUDA is the real CuPy over the mock driver, whose kernels do nothing. OpenCL is the default device.
Each time is the least, over interleaved rounds, of the calling thread's CPU time. The exit status
is 1 if a ratio misses its goal.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import dataflow as df
from dataflow.codegen.runtime.gpu import opencl
from dataflow.codegen.runtime.gpu.counts import counting
from tests import mock_driver

GOAL = 1.5
_SIZE, _ROUNDS, _CALLS = 64, 40, 50
_FURTHER = 24  # launches
_CUDA_KERNEL = 'extern "C" __global__ void bare(double *a, double step) { a[threadIdx.x] += step; }'
_OPENCL_KERNEL = (
    "__kernel void bare(__global float *a, float step) { a[get_global_id(0)] += step; }"
)


class Comparison(NamedTuple):
    subject: str
    ours: float  # seconds
    peer: str
    theirs: float


def doubled(x: Any) -> Any:
    return x + x


def stepped(x: Any, start: int, steps: int) -> None:
    for step in range(start, start + steps):
        x[:] = np.sqrt(x + step)


def least_times(calls: list[Callable[[], object]], finish: Callable[[], object]) -> list[float]:
    """Return the seconds of each call. `finish` waits for the device, outside the timed spans."""
    least = [float("inf")] * len(calls)
    for _ in range(_ROUNDS):
        for k, call in enumerate(calls):
            start = time.thread_time()
            for _ in range(_CALLS):
                call()
            least[k] = min(least[k], (time.thread_time() - start) / _CALLS)
            finish()
    return least


def compared(
    target: str, x: Any, launch: Callable[[], object], finish: Callable[[], object]
) -> Iterator[Comparison]:
    """Compare a call with `x + x`, and a further launch with the library's bare `launch`."""
    once, loop = df.program(doubled), df.program(stepped)
    starts = iter(range(2**62))  # so that no batch repeats, and none becomes a CUDA graph
    calls: list[Callable[[], object]] = [
        lambda: once(x),
        lambda: x + x,
        lambda: loop(x, next(starts), 1),
        lambda: loop(x, next(starts), 1 + _FURTHER),
        launch,
    ]
    with counting() as counts:
        for call in calls:
            call()
    assert counts.launches == 3 + _FURTHER
    ours, theirs, short, long, bare = least_times(calls, finish)
    yield Comparison(f"{target}: a call of one kernel", ours, "x + x", theirs)
    yield Comparison(
        f"{target}: a further launch", (long - short) / _FURTHER, "a bare launch", bare
    )


def on_cuda() -> Iterator[Comparison]:
    mock_driver.install()
    import cupy

    x = cupy.empty(_SIZE)
    kernel = cupy.RawKernel(_CUDA_KERNEL, "bare").kernel
    launch = partial(kernel, (1,), (_SIZE,), (x, np.float64(1)))
    return compared("CUDA", x, launch, cupy.cuda.get_current_stream().synchronize)


def on_opencl() -> Iterator[Comparison]:
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(opencl.device().context)
    x = cl.array.zeros(queue, _SIZE, np.float32)
    kernel = cl.Kernel(cl.Program(queue.context, _OPENCL_KERNEL).build(), "bare")
    kernel.set_scalar_arg_dtypes([None, np.float32])  # pyopencl's quickest way to pass them
    launch = partial(kernel, queue, (_SIZE,), (_SIZE,), x.base_data, 1.0)
    return compared("OpenCL", x, launch, queue.finish)


def main() -> int:
    comparisons = [*on_cuda(), *on_opencl()]
    for subject, ours, peer, theirs in comparisons:
        times = f"{ours * 1e6:6.2f} us, and {peer:13} {theirs * 1e6:6.2f} us"
        print(f"{subject:29} {times}: {ours / theirs:.2f} times")
    return int(any(x.ours > GOAL * x.theirs for x in comparisons))


if __name__ == "__main__":
    sys.exit(main())
