"""A GPU program as built for a device, and the session that serves one call of it."""

from __future__ import annotations

import ctypes
import gc
from array import array as words
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.calling.device_arrays import DeviceArray, target_of
from dataflow.calling.device_views import DeviceView
from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.runtime.gpu import host_program, libraries
from dataflow.codegen.runtime.gpu.counts import current_counts
from dataflow.codegen.runtime.gpu.device import Device, View, using
from dataflow.codegen.runtime.gpu.functions import Functions
from dataflow.codegen.runtime.gpu.memory import SPARE_SHARE
from dataflow.codegen.runtime.gpu.replay import Graphs
from dataflow.codegen.runtime.gpu.throttle import Throttle
from dataflow.errors import HALF_WRITTEN
from dataflow.ir.collectives import Step
from dataflow.ir.sdfg import SDFG

_BATCH = 16  # launches that a loop submits together


class Plan:
    """A graph's kernels and the host code that launches them, for all devices with one key."""

    def __init__(self, sdfg: SDFG, source: str, device: Device) -> None:
        signature, limits = sdfg.signature, device.limits
        with exact_arithmetic(sdfg):
            with using(device):
                self.functions = Functions(sdfg, source, device)
            binary = host_program.binary(sdfg, device.target)
        self.host = entry.function(signature, binary, takes_session=True)
        self.callbacks = [signature.callbacks[name] for name in binary.callbacks]
        self.graphs = Graphs()
        functions, spare = ctypes.addressof(self.functions.table), limits.memory // SPARE_SHARE
        self.session_fields = functions, limits.blocks, limits.grid, spare, device.vector_alignment
        self.writes_arguments = any(parameter.written for parameter in signature.parameters)

    def run(
        self,
        device: Device,
        leaves: Sequence[Any],
        arrays: Sequence[DeviceArray],
        places: list[int],
    ) -> Any:
        """Run on the arguments that `device_arrays.for_host_code` gives.

        It returns NotImplemented if a guard fails.
        """
        session = Session(self, device, arrays, places)
        try:
            return self.host(session, *leaves)
        except KeyboardInterrupt as interrupt:
            if self.writes_arguments and session.is_open:
                interrupt.add_note(HALF_WRITTEN)
            raise
        finally:
            session("close", ())


class Session:
    """Serves what the host code of one call asks of its device. driver.c makes the requests.

    The host code knows memory by its handle, which is an integer.
    """

    def __init__(
        self, plan: Plan, device: Device, arrays: Sequence[DeviceArray], places: list[int]
    ) -> None:
        """`places` holds a handle and an offset for each parameter, as driver.c reads them."""
        self.plan, self.device, self.arrays, self.places = plan, device, arrays, places
        self.memory = {array.handle: array.memory for array in arrays}
        self.memory[0] = None  # of an empty array
        self.sizes: dict[int, int] = {}  # of the memory that this call must give back
        self.counts = current_counts()
        self.is_open = False
        self.report = 0  # the handle of the report of failed checks
        self.queued = 0  # actions since the host last waited
        self.throttle: Throttle | None = None

    def __call__(self, request: str, given: tuple[Any, ...]) -> Any:
        try:
            return getattr(self, request)(*given)
        except self.device.errors as error:
            raise self.device.failure(error) from None

    def open(self) -> int:
        """Start on the device, now that the guards hold. Return the address of a `df_session`."""
        self.before = self.device.enter(self.arrays)
        self.is_open = True
        fields = *self.plan.session_fields, _BATCH, bool(self.arrays), *self.places
        self.table = words("q", fields)
        return self.table.buffer_info()[0]

    def close(self) -> None:
        if self.is_open:
            if pool := self.device.pool:
                for handle, size in self.sizes.items():
                    pool.keep(size, self.memory[handle])
            self.memory.clear()  # a traceback may keep this object
            self.device.leave(self.arrays, self.before)

    def allocate(self, size: int, is_last_try: int) -> int:
        """Return the handle of new memory, or 0 if the caller should free some and try again."""
        device, pool = self.device, self.device.pool
        try:
            if size > device.limits.memory:
                raise MemoryError(f"it has {device.limits.memory} in all")
            if is_last_try:
                gc.collect()
                if pool:
                    pool.clear()
            if (memory := pool and pool.take(size)) is None:
                memory = device.allocate(size)
        except MemoryError as error:
            if not is_last_try:
                return 0
            raise device.out_of_memory(f"{size} bytes are wanted; {error}") from None
        handle = device.handle(memory)
        self.memory[handle], self.sizes[handle] = memory, size
        return handle

    def free(self, handle: int) -> None:
        memory, size = self.memory.pop(handle), self.sizes.pop(handle, 0)
        if size and self.device.pool:
            self.device.pool.keep(size, memory)

    def clear_report(self, handle: int, size: int) -> None:
        self.report = handle
        self.device.clear(self.memory[handle], size)

    def upload(self, handle: int, offset: int, address: int, size: int) -> None:
        self.counts.uploads += 1
        self.device.upload(self.memory[handle], offset, address, size)

    def download(self, handle: int, offset: int, address: int, size: int) -> None:
        self.counts.downloads += handle != self.report
        self.counts.waits += 1
        self.device.download(self.memory[handle], offset, address, size)
        self.queued, self.throttle = 0, None  # nothing is queued now

    def copy(self, to: int, at: int, pitch: int, origin: int, *rest: int) -> None:
        start, step, width, rows = rest
        self.counts.copies += 1
        ends = (self.memory[to], at, pitch), (self.memory[origin], start, step)
        self.device.copy(*ends, width, rows)
        self._paced(1)

    def submit(self, address: int, size: int, launches: int, widest: int) -> int:
        """Queue a batch of launches. Return how many the next should have, if a loop makes it."""
        counts = self.counts
        counts.launches += launches
        if widest > counts.widest:
            counts.widest = widest
        if self.device.submit(address, size, launches, self.plan.graphs):
            counts.replayed += launches
        return self._paced(launches)

    def _paced(self, actions: int) -> int:
        """Keep the queue short, and return the size of the next batch. A short call never waits."""
        self.queued += actions
        if self.queued < _BATCH:
            return _BATCH
        if not self.throttle:
            self.throttle, actions = Throttle(self.device, _BATCH), self.queued
        return min(self.throttle.after(actions), _BATCH)

    def build_general(self, number: int) -> None:
        self.plan.functions.build(number, is_usual=False)

    def array(
        self, handle: int, offset: int, dtype: np.dtype[Any], shape: Any, strides: Any
    ) -> Any:
        """Return an array of the device's library: an argument itself, if it is all of one.

        The array then owns its memory, so the pool does not get that back.
        """
        view = View(self.memory[handle], offset if all(shape) else 0, dtype, shape, strides)
        if self.sizes.pop(handle, None) is None:
            for argument in self.arrays:
                if argument.is_at(handle, offset) and argument.has_layout(dtype, shape, strides):
                    return argument.original
        return self.device.array(view, self.arrays)

    def matmul(self, *operands: Any) -> None:
        self.counts.library_calls += 1
        libraries.matmul(*operands)
        self._paced(1)

    def routine(self, number: int, *values: Any) -> bool:
        """Have the device's library make a call to Python. Return False if it declines."""
        if isinstance(callback := self.plan.callbacks[number], Step):
            queue = getattr(self.device, "queue", None)
            callback(*(DeviceView.of(x, queue) if target_of(x) else x for x in values))
            return True
        is_done = libraries.call(callback, values)
        self.counts.library_calls += is_done
        self._paced(1)
        return is_done
