"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from dataflow.arguments import Array
from dataflow.codegen.launches import Kernel
from dataflow.codegen.runtime.plan import Launch, Rows
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config

_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL to run on the CPU "
    "(Debian and Ubuntu: `apt install pocl-opencl-icd`)."
)
_STACK = 2**18  # bytes: a driver for CPUs keeps a whole group's private arrays on one stack


class OpenCL:
    def __init__(self, device: Any) -> None:
        import pyopencl

        self.cl, self.device, self.name = pyopencl, device, device.name.strip()
        self.context = pyopencl.Context([device])
        self.queue = pyopencl.CommandQueue(self.context)
        self.lock = threading.Lock()  # a kernel holds its arguments until it is queued
        self.process = os.getpid()

    def _check_process(self) -> None:
        """A forked child lacks the driver's threads, and would wait for them for ever."""
        if os.getpid() != self.process:
            advice = 'Start processes with `multiprocessing.get_context("spawn")`.'
            raise DeviceError("OpenCL was in use before this process was forked.", advice=advice)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        self._check_process()
        try:
            yield
        except self.cl.Error as error:
            advice = "If it ran out of memory, use smaller arrays, or another device or target."
            raise DeviceError(f"{self.name} failed: {error}", advice=advice) from None

    def build(self, source: str, kernels: Sequence[Kernel]) -> list[Launch]:
        self._check_process()
        if "EXTENSION cl_khr_fp64" in source and "cl_khr_fp64" not in self.device.extensions:
            advice = "Choose another device with DATAFLOW_OPENCL_DEVICE, or another target."
            raise DeviceError(
                f"{self.name} has no float64, which this program needs.", advice=advice
            )
        options = ["-cl-std=CL1.2", "-w", *["-cl-fast-relaxed-math"] * (config.math == "fast")]
        if self.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        try:
            with warnings.catch_warnings(action="ignore"):
                program = self.cl.Program(self.context, source).build(options)
        except self.cl.Error as error:
            advice = 'Report this with the text of `graph.code("opencl")`.'
            raise CompileError(
                f"{self.name} could not build the kernels: {error}", advice=advice
            ) from None
        return [self._launcher(self.cl.Kernel(program, k.name), k) for k in kernels]

    def _launcher(self, kernel: Any, described: Kernel) -> Launch:
        limit = kernel.get_work_group_info(
            self.cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device
        )
        full = min(limit, self.device.max_work_item_sizes[0])
        while full > 1 and full * described.private_bytes > _STACK:
            full //= 2

        def launch(count: int, group: int, given: Sequence[Any]) -> None:
            group = 1 if count == 1 and described.width is None else min(group, full)
            threads = count if described.width is None else count * group
            with self._errors(), self.lock:
                for position, value in enumerate(given):
                    kernel.set_arg(position, value)
                self.cl.enqueue_nd_range_kernel(
                    self.queue, kernel, (threads + -threads % group,), (group,)
                )

        return launch

    def allocate(self, size: int) -> Any:
        if size > self.device.max_mem_alloc_size:
            raise MemoryError(f"{self.name} cannot allocate {size} bytes at once")
        with self._errors():
            return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, size)

    def upload(self, memory: Any, offset: int, data: Array) -> None:
        with self._errors():
            self.cl.enqueue_copy(self.queue, memory, data, dst_offset=offset)

    def download(self, memory: Any, offset: int, data: Array) -> None:
        with self._errors():
            self.cl.enqueue_copy(self.queue, data, memory, src_offset=offset)

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None:
        how: dict[str, Any] = {
            "byte_count": width,
            "dst_offset": output[1],
            "src_offset": source[1],
        }
        if rows > 1:
            how = {"region": (width, rows)}
            for end, (_, offset, pitch) in (("dst", output), ("src", source)):
                how |= {f"{end}_origin": (offset, 0), f"{end}_pitches": (pitch,)}
        with self._errors():
            self.cl.enqueue_copy(self.queue, output[0], source[0], **how)


def device() -> OpenCL:
    return _device(config.opencl_device)


@cache
def _device(wanted: str) -> OpenCL:
    """The first that can build a kernel, GPUs first. Some drivers list devices that cannot."""
    try:
        import pyopencl
    except ImportError as error:
        raise DeviceError(
            f"pyopencl cannot be imported: {error}", advice="`pip install pyopencl`"
        ) from None
    found = []
    with suppress(pyopencl.Error):
        for platform in pyopencl.get_platforms():
            with suppress(pyopencl.Error):  # one broken driver must not hide the others
                found += platform.get_devices()
    reasons = []
    for candidate in sorted(found, key=lambda d: not d.type & pyopencl.device_type.GPU):
        if wanted.lower() not in f"{candidate.platform.name} {candidate.name}".lower():
            reasons.append(f"{candidate.name} does not match the setting opencl_device={wanted!r}.")
            continue
        try:
            (chosen := OpenCL(candidate)).build("__kernel void trial(void) {}", [])
            return chosen
        except (CompileError, pyopencl.Error):
            reasons.append(f"{candidate.name} cannot build a kernel.")
    raise DeviceError(" ".join(["No usable OpenCL device was found.", *reasons]), advice=_INSTALL)
