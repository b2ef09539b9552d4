"""Measures a decorated call over the mock driver.

The first call is traced, and each distinct launch in it is profiled. Later calls give the counts
and the time of a warm call. In those, kernels do nothing, and each download gets what it got in the
first call, so the host takes the same path.
"""

import gc
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.gpu.model import launches
from benchmarks.gpu.model.workloads import Workload
from tests import mock_driver
from tests.mock_driver.device import Action
from tests.mock_driver.libraries import on_host
from tests.mock_driver.library import Kind

_WARM_UP, _TIMED = 4, 15  # calls


@dataclass
class Measurement:
    workload: Workload
    launches: Counter = field(default_factory=Counter)  # how often each `Profile` runs
    other_bytes: int = 0  # that copies, fills and libraries move
    footprint: int = 0  # the bytes of the arguments and the results
    peak: int = 0  # the most bytes that the call held from the pool at once
    is_sound: bool = True  # or else a launch followed the download of a value that was not computed
    counts: Counter = field(default_factory=Counter)  # of a warm call's actions, by `Kind`
    host_seconds: float = 0

    @property
    def bytes(self) -> float:
        return self.other_bytes + sum(x.bytes * count for x, count in self.launches.items())

    @property
    def ideal_bytes(self) -> int:
        return self.footprint * self.workload.passes


class _Recorder:
    """Observes a first call, and enters what it does in a measurement."""

    def __init__(self, measurement: Measurement, allocations: dict[int, range]) -> None:
        self.measurement, self.allocations = measurement, allocations
        self.held_before = self.held()
        self.profiles, self.tape = {}, b""

    def held(self) -> int:
        return sum(map(len, self.allocations.values()))

    def __call__(self, action: Action) -> None:
        measurement = self.measurement
        measurement.peak = max(measurement.peak, self.held() - self.held_before)
        self.tape += action.data
        if action.kernel and action.kernel.image.source:
            measurement.launches[self.profile(action)] += 1
            measurement.is_sound &= measurement.workload.needs_data or not self.tape
        elif action.call:
            measurement.other_bytes += action.call.size
        elif action.kind in (Kind.COPY, Kind.FILL):
            measurement.other_bytes += action.size * (2 if action.kind == Kind.COPY else 1)

    def profile(self, launch: Action) -> launches.Profile:
        """Launches of one shape share a profile, if their arguments have the same magnitudes."""
        magnitudes = (int.from_bytes(x, "little").bit_length() for x in launch.arguments)
        if (
            key := (launch.kernel, launch.blocks, launch.threads, *magnitudes)
        ) not in self.profiles:
            self.profiles[key] = launches.profile(launch, list(self.allocations.values()))
        return self.profiles[key]


def measure(workload: Workload, program: Callable[..., Any]) -> Measurement:
    """`program` is the workload's function, as decorated."""
    device, measurement = mock_driver.install(), Measurement(workload)
    import cupy

    gc.collect()  # earlier programs may hold memory
    cupy.get_default_memory_pool().free_all_blocks()
    with _pool_watched(cupy) as allocations:
        args = [_on_device(cupy, value) for value in workload.arguments()]
        emulated = device.emulate(is_checked=False) if workload.needs_data else nullcontext()
        with device.observing(recorder := _Recorder(measurement, allocations)), emulated:
            result = program(*args)
    arrays = {id(x): x for x in _leaves([args, result]) if hasattr(x, "nbytes")}
    measurement.footprint = sum(x.nbytes for x in arrays.values())
    seconds = []
    for _ in range(_WARM_UP + _TIMED):
        with device.playing(recorder.tape), device.counting() as measurement.counts:
            start = time.perf_counter()
            program(*args)
            seconds.append(time.perf_counter() - start)
    measurement.host_seconds = statistics.median(seconds[_WARM_UP:])
    return measurement


def _leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _on_device(cupy, value):
    """Like `cupy.asarray`, without its staging copy."""
    if not isinstance(value, np.ndarray):
        return value
    on_host(array := cupy.empty(value.shape, value.dtype))[...] = value
    return array


@contextmanager
def _pool_watched(cupy):
    """Give a dict that holds the addresses of each block that is taken from CuPy's pool."""
    allocations = {}

    class Hook(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, mem_ptr, mem_size, **_):
            allocations[mem_ptr] = range(mem_ptr, mem_ptr + mem_size)

        def free_postprocess(self, mem_ptr, **_):
            allocations.pop(mem_ptr, None)

    with Hook():
        yield allocations
