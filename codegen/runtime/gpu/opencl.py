"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, NoReturn

import numpy as np

from dataflow.cache import disk
from dataflow.calling.device_arrays import DeviceArray, shared_virtual_memory
from dataflow.codegen.runtime.gpu.device import SPARE_SHARE, Device, Function, Limits, Rows, View
from dataflow.codegen.runtime.gpu.session import NativeDevice, new_pool
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config
from dataflow.support import concurrency, launcher

_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL to run on the CPU "
    "(Debian and Ubuntu: `apt install pocl-opencl-icd`)."
)
_STACK = 2**18  # bytes: a driver for CPUs keeps a whole group's private arrays on one stack
_GRID = 2**31 - 1  # threads: many drivers count them in 32 bits, whatever they report
_PATTERNS = (1, 2, 4, 8, 16, 32, 64, 128)  # the sizes that a fill takes
_AHEAD = 4096  # launches: each takes memory while it waits in the queue
_EXTENSIONS = {"cl_khr_fp64": "float64", "cl_khr_int64_base_atomics": "64-bit atomics"}
_SETTINGS = {"cl_khr_fp64": "native_float64", "cl_khr_int64_base_atomics": "int64_atomics"}
_first_process = cache(os.getpid)
_FUNCTIONS = (  # in the order of opencl.c
    *("clSetKernelArg", "clEnqueueNDRangeKernel", "clEnqueueMarkerWithWaitList", "clFlush"),
    *("clGetMemObjectInfo", "clGetEventInfo"),
)


class OpenCL(Device):
    target, vector_alignment = "opencl", 1

    def __init__(self, context: Any, device: Any, queue: Any = None) -> None:
        """It works on the caller's queue, if there is one that keeps order."""
        self.cl = cl = _import()
        _check_process()
        self.context, self.device, self.name = context, device, device.name.strip()
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        is_fit = queue is not None and not queue.properties & unordered
        self.queue = queue if is_fit else cl.CommandQueue(context, device)
        self.key = context, device
        self.errors = (cl.Error,)
        # A driver allocates at the first use, and this allocator makes one, to fail early.
        self.allocator = concurrency.import_whole("pyopencl.tools").ImmediateAllocator(self.queue)
        self.array_type = concurrency.import_whole("pyopencl.array").Array
        self.blank_array, self.event_type = self.array_type(context, 0, np.uint8), cl.Event
        self.extensions = set(device.extensions.split())
        self.settings = {name: False for x, name in _SETTINGS.items() if x not in self.extensions}
        self.limits = Limits(
            threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            blocks=_GRID,
            grid=_GRID,
            shared=device.local_mem_size,
            private=_STACK if device.type & cl.device_type.CPU else 2**63,
            parameters=device.max_parameter_size,
            memory=device.global_mem_size,
        )
        self.milestone: Callable[[], None] = lambda: None

    @cached_property
    def native(self) -> NativeDevice:
        library = ctypes.CDLL(self.cl._cl.__file__)  # so the loader of drivers is pyopencl's own
        return NativeDevice.of(
            "opencl",
            [getattr(library, name) for name in _FUNCTIONS],
            new_pool(self.limits.memory // SPARE_SHARE),
            memory=min(self.limits.memory, self.device.max_mem_alloc_size),
            launches_per_pause=_AHEAD,
            process=_first_process(),
        )

    @property
    def place(self) -> int:
        return self.queue.int_ptr

    def options(self) -> list[str]:
        options = ["-cl-std=CL1.2", "-w", *["-cl-fast-relaxed-math"] * (config.math == "fast")]
        if self.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return [*options, *config.opencl_flags]

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        _check_process()
        for extension, feature in _EXTENSIONS.items():
            if f"EXTENSION {extension}" in source and extension not in self.extensions:
                advice = "Choose another device with DATAFLOW_OPENCL_DEVICE, or another target."
                cause = f"{self.name} has no {feature}, which this program needs."
                raise DeviceError(cause, advice=advice)
        try:
            # A log is no sign of failure.
            program = concurrency.without_warnings(lambda: self._program(source, list(options)))
        except self.cl.Error as error:
            raise self.build_failure(error, options, source) from None

        def function(name: str) -> Function:
            kernel, info = self.cl.Kernel(program, name), self.cl.kernel_work_group_info
            wanted = info.WORK_GROUP_SIZE, info.LOCAL_MEM_SIZE
            limits = (kernel.get_work_group_info(x, self.device) for x in wanted)
            return Function(kernel, kernel.int_ptr, *limits)

        return function

    def _program(self, source: str, options: list[str]) -> Any:
        from pyopencl.characterize import has_src_build_cache

        cl, device = self.cl, self.device

        def from_source() -> Any:
            return cl.Program(self.context, source).build(options, [device], cache_dir=False)

        def make() -> bytes:
            program = from_source()
            return bytes(program.binaries[program.devices.index(device)])

        def load(binary: bytes) -> Any:
            return cl.Program(self.context, [device], [binary]).build(options, [device])

        if has_src_build_cache(device):  # asked for a binary, PoCL would compile everything twice
            return from_source()
        machine = device.platform.name, device.platform.version, device.name, device.driver_version
        return disk.loaded(".bin", repr([source, options, machine]).encode(), make, load, cl.Error)

    def enter(self) -> None:
        _check_process()

    def leave(self, before: None) -> None:
        """There is nothing to undo."""

    def follow(self, arrays: Sequence[Any]) -> set[Any]:
        """Make the queue wait for the work on some arrays. Return the other queues of those."""
        others = {array.queue for array in arrays} - {None, self.queue}
        pending = {event for array in arrays for event in array.events}
        events = [event for event in pending if event.command_queue != self.queue]
        if events := events + list(map(self.cl.enqueue_marker, others)):
            for queue in {event.command_queue for event in events} - {None}:
                queue.flush()  # or its driver may never start the work
            self.cl.enqueue_barrier(self.queue, events)
        return others

    def precede(self, queues: set[Any], done: Any) -> None:
        """Make other queues wait for an event."""
        for queue in queues:
            self.cl.enqueue_barrier(queue, [done])

    def refuse_memory(self) -> NoReturn:
        raise shared_virtual_memory()

    def allocate(self, size: int) -> Any:
        if size > self.device.max_mem_alloc_size:
            raise MemoryError(f"a buffer holds at most {self.device.max_mem_alloc_size} bytes")
        try:
            return self.allocator(size)
        except self.cl.Error as error:
            raise (MemoryError(error) if error.what.is_out_of_memory() else error) from None

    def clear(self, memory: Any, size: int) -> None:
        self.cl.enqueue_fill_buffer(self.queue, memory, np.uint8(0), 0, size)

    def upload(self, memory: Any, offset: int, address: int, size: int) -> None:
        data = _bytes_at(address, size)
        if size in _PATTERNS and offset % size == 0:  # a fill does not block
            self.cl.enqueue_fill_buffer(self.queue, memory, data, offset, size)
        else:
            self.cl.enqueue_copy(self.queue, memory, data, dst_offset=offset)

    def download(self, memory: Any, offset: int, address: int, size: int) -> None:
        self.cl.enqueue_copy(self.queue, _bytes_at(address, size), memory, src_offset=offset)

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None:
        (to, at, pitch), (origin, start, step) = output, source
        if rows > 1 and to.int_ptr != origin.int_ptr:  # a driver may refuse rows in one buffer
            ends = {"dst_origin": (at, 0), "dst_pitches": (pitch,)}
            ends |= {"src_origin": (start, 0), "src_pitches": (step,)}
            self.cl.enqueue_copy(self.queue, to, origin, region=(width, rows), **ends)
            return
        for row in range(rows):
            places = {"dst_offset": at + row * pitch, "src_offset": start + row * step}
            self.cl.enqueue_copy(self.queue, to, origin, byte_count=width, **places)

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None:
        handle(self.queue, (blocks * threads,), (threads,), *given)

    def raise_status(self, status: int) -> NoReturn:
        cause = self.cl.status_code.to_string(status, "the status %d")
        if status == self.cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
            raise self.out_of_memory(cause)
        raise self.cl.RuntimeError(f"the driver gave {cause}")

    def pause(self) -> None:
        """Wait for the work before the last pause, which bounds the queue across short calls."""
        wait, self.milestone = self.milestone, self.mark()
        wait()

    def mark(self) -> Callable[[], None]:
        return self.cl.enqueue_marker(self.queue).wait

    def wait_for_all_streams(self) -> None:
        """The driver itself keeps a buffer while any queue uses it."""
        self.queue.finish()

    def array(self, view: View) -> Any:
        place = {"data": view.memory, "offset": view.offset, "strides": view.strides}
        ready = self.cl.enqueue_marker(self.queue)
        return self.array_type(self.queue, view.shape, view.dtype, events=[ready], **place)


def _bytes_at(address: int, size: int) -> Any:
    return (ctypes.c_char * size).from_address(address)


def _check_process() -> None:
    """A forked child lacks the driver's threads, and would wait for them for ever."""
    if os.getpid() != _first_process():
        advice = 'Start processes with `multiprocessing.get_context("spawn")`.'
        raise DeviceError("OpenCL was in use before this process was forked.", advice=advice)


def _import() -> Any:
    try:
        return concurrency.import_whole("pyopencl")
    except ImportError as error:
        cause = f"pyopencl cannot be imported: {error}"
        raise DeviceError(cause, advice="`pip install pyopencl`") from None


def device(arrays: Sequence[DeviceArray] = ()) -> OpenCL:
    if not arrays:
        return _default(config.opencl_device, launcher.local_rank() or 0)
    contexts = list(dict.fromkeys(array.original.context for array in arrays))
    queues = [array.original.queue for array in arrays if array.original.queue is not None]
    for places in (contexts, list(dict.fromkeys(queue.device for queue in queues))):
        if len(places) > 1:
            raise OpenCL.mismatch(places)
    return _of_caller(contexts[0], queues[0] if queues else None)


@lru_cache(8)
def _of_caller(context: Any, queue: Any) -> OpenCL:
    return OpenCL(context, context.devices[0] if queue is None else queue.device, queue)


def candidates() -> list[tuple[str, Any]]:
    """Every device with its name, GPUs first."""
    cl, found = _import(), []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # one broken driver must not hide the others
                found += platform.get_devices()
    if not found:
        raise DeviceError("No usable OpenCL device was found.", advice=_INSTALL)
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return [(f"{device.name.strip()} ({device.platform.name})", device) for device in found]


def tried(candidate: Any) -> OpenCL:
    """Some drivers list devices that cannot build a kernel."""
    cl = _import()
    try:
        chosen = OpenCL(cl.Context([candidate]), candidate)
    except cl.Error as error:
        raise DeviceError(f"{candidate.name} cannot be opened: {error}") from None
    chosen.build("__kernel void trial(void) {}", ["-cl-std=CL1.2"])
    return chosen


@cache
def _default(wanted: str, local_rank: int) -> OpenCL:
    """Open the first usable device. The ranks of a node take those of one kind in turn."""
    _check_process()
    reasons, kinds = [], dict[Any, list[tuple[str, Any]]]()
    for name, candidate in candidates():
        if wanted.lower() in f"{candidate.platform.name} {name}".lower():
            is_gpu = candidate.type & _import().device_type.GPU
            kinds.setdefault((candidate.platform, is_gpu), []).append((name, candidate))
        else:
            reasons.append(f"{name} does not match the setting opencl_device={wanted!r}.")
    turns = (x[(local_rank + k) % len(x)] for x in kinds.values() for k in range(len(x)))
    for name, candidate in turns:
        try:
            return tried(candidate)
        except (CompileError, DeviceError):
            reasons.append(f"{name} cannot build a kernel; `dataflow devices` says why.")
    raise DeviceError(" ".join(["No usable OpenCL device was found.", *reasons]), advice=_INSTALL)
