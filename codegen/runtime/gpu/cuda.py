"""A CUDA device, through CuPy."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, NoReturn

from dataflow.cache import disk
from dataflow.calling.device_arrays import DeviceArray, import_cupy
from dataflow.codegen.gpu.launches import VECTOR_ALIGNMENT
from dataflow.codegen.runtime.gpu.device import Device, Function, Limits, Rows, View, using
from dataflow.codegen.runtime.gpu.replay import FEWEST_LAUNCHES, Graphs
from dataflow.codegen.runtime.gpu.session import NativeDevice
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config

MATH_FLAGS = {"strict": ["--fmad=false"], "default": ["--fmad=false"], "fast": ["--use_fast_math"]}
_PARAMETERS, _PITCH = 4096, 2**31 - 1  # bytes


class Cuda(Device):
    """It works on CuPy's current stream, with memory from CuPy's pool."""

    target, vector_alignment = "cuda", VECTOR_ALIGNMENT

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.key, self.number = cupy, number, number
        self.cuda, self.runtime = cupy.cuda, cupy.cuda.runtime
        self.name, self.limits = _described(self.runtime, number)
        self.settings = {}
        self.errors = (
            self.runtime.CUDARuntimeError,
            self.cuda.driver.CUDADriverError,
            self.cuda.memory.OutOfMemoryError,
        )
        self.array_type, self.allocator = cupy.ndarray, self.cuda.alloc

    @cached_property
    def native(self) -> NativeDevice:
        return NativeDevice.of(
            "cuda",
            [driver_library().cuLaunchKernel],
            memory=self.limits.memory,
            launches_per_graph=FEWEST_LAUNCHES,
        )

    @property
    def place(self) -> int:
        return self.number

    def options(self) -> list[str]:
        return [*MATH_FLAGS[config.math], *config.cuda_flags]

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        cuda, driver = self.cuda, self.cuda.driver

        def make() -> bytes:
            # Not through RawModule, which flushes float32 denormals to zero.
            try:
                return cuda.compiler.compile_using_nvrtc(source, tuple(options))[0]
            except cuda.compiler.CompileException as error:
                raise self.build_failure(error, options, source) from None

        def load(binary: bytes) -> Any:
            (module := cuda.function.Module()).load(binary)
            return module

        machine = cuda.Device().compute_capability, self.runtime.driverGetVersion()
        key = repr([source, options, self.name, machine, self._compiler_version()]).encode()
        module = disk.loaded(".cubin", key, make, load, driver.CUDADriverError)

        def function(name: str) -> Function:
            kernel = module.get_function(name)
            wanted = (
                driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
            limits = (driver.funcGetAttribute(x, kernel.ptr) for x in wanted)
            return Function(kernel, kernel.ptr, *limits)

        return function

    def _compiler_version(self) -> tuple[int, int]:
        try:
            return self.cuda.nvrtc.getVersion()
        except (ImportError, OSError, RuntimeError) as error:
            advice = "Install it with `pip install nvidia-cuda-nvrtc`, or the CUDA toolkit."
            raise CompileError(f"NVRTC cannot be loaded: {error}", advice=advice) from None

    def enter(self) -> int:
        before = self.runtime.getDevice()
        self.runtime.setDevice(self.number)  # even the same one, since a new thread has no context
        return before

    def leave(self, before: int) -> None:
        if before != self.number:
            self.runtime.setDevice(before)

    def allocate(self, size: int) -> Any:
        return self.allocator(size)

    def clear(self, memory: Any, size: int) -> None:
        self.runtime.memsetAsync(memory.ptr, 0, size, self.cuda.get_current_stream().ptr)

    def _move(self, to: int, source: int, size: int, kind: int) -> None:
        self.runtime.memcpyAsync(to, source, size, kind, self.cuda.get_current_stream().ptr)

    def refuse_capture(self, action: str) -> None:
        """Raise if the stream is being captured, before a graph gets memory that will be gone."""
        if self.cuda.get_current_stream().is_capturing():
            raise DeviceError(
                f"This call {action}, so it cannot be captured in a CUDA graph.",
                advice="Capture calls that only run kernels on device arrays. "
                "Make each once before, so that its global arrays are on the device.",
            )

    def upload(self, memory: Any, offset: int, address: int, size: int) -> None:
        self.refuse_capture("sends data from the host")
        self._move(memory.ptr + offset, address, size, self.runtime.memcpyHostToDevice)
        # The driver has read pageable memory by the time it returns, but an argument may be pinned.
        if self.runtime.pointerGetAttributes(address).type != self.runtime.memoryTypeUnregistered:
            self.cuda.get_current_stream().synchronize()

    def download(self, memory: Any, offset: int, address: int, size: int) -> None:
        self.refuse_capture("waits for a result or a check on the device")
        self._move(address, memory.ptr + offset, size, self.runtime.memcpyDeviceToHost)
        self.cuda.get_current_stream().synchronize()

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None:
        (to, pitch), (origin, step) = ((x.ptr + at, gap) for x, at, gap in (output, source))
        kind = self.runtime.memcpyDeviceToDevice
        if rows > 1 and max(pitch, step) <= _PITCH:
            stream = self.cuda.get_current_stream().ptr
            self.runtime.memcpy2DAsync(to, pitch, origin, step, width, rows, kind, stream)
            return
        for row in range(rows):
            self._move(to + row * pitch, origin + row * step, width, kind)

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None:
        handle((blocks,), (threads,), given)

    def raise_status(self, status: int) -> NoReturn:
        raise self.cuda.driver.CUDADriverError(status)

    def replay(self, graphs: Graphs, address: int, size: int) -> bool:
        """Launch a batch of `size` words as one of `graphs`, and return whether it has one."""
        if self.cuda.get_current_stream().is_capturing():
            return False
        batch = ctypes.string_at(address, 8 * size)
        if graph := graphs.find(batch, partial(self._recorded, address, size)):
            graph.launch()
        return graph is not None

    def _recorded(self, address: int, size: int) -> Any:
        """Make a graph of a batch. The legacy default stream cannot be captured, so another is."""
        stream = self.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            if status := self.native.submit(stream.ptr, address, size):
                self.raise_status(status)
        finally:
            graph = stream.end_capture()
        return graph

    def mark(self) -> Callable[[], None]:
        stream = self.cuda.get_current_stream()
        return (lambda: None) if stream.is_capturing() else stream.record().synchronize

    def wait_for_all_streams(self) -> None:
        self.runtime.deviceSynchronize()

    def array(self, view: View) -> Any:
        if view.memory is None:
            return self.cupy.empty(view.shape, view.dtype)
        first = view.memory + view.offset if view.offset else view.memory
        return self.cupy.ndarray(view.shape, view.dtype, first, view.strides)


def driver_library() -> Any:
    """Return NVIDIA's driver library, which CuPy has loaded already."""
    return ctypes.CDLL("libcuda.so.1")


def _described(runtime: Any, number: int) -> tuple[str, Limits]:
    found = runtime.getDeviceProperties(number)
    return found["name"].decode(), Limits(
        threads=found["maxThreadsPerBlock"],
        blocks=found["maxGridSize"][0],
        grid=2**62,
        shared=found["sharedMemPerBlock"],
        private=2**63,
        parameters=_PARAMETERS,
        memory=found["totalGlobalMem"],
    )


@contextmanager
def _finding() -> Iterator[Any]:
    runtime = import_cupy().cuda.runtime
    try:
        if not runtime.getDeviceCount():
            raise RuntimeError("the driver lists none")
        yield runtime
    except RuntimeError as error:
        advice = "Install NVIDIA's driver on a machine with a GPU, or use another target."
        raise DeviceError(f"No CUDA device was found: {error}", advice=advice) from None


def device(arrays: Sequence[DeviceArray] = ()) -> Cuda:
    numbers = {array.memory.device_id for array in arrays if array.memory is not None}
    if len(numbers) > 1:
        raise Cuda.mismatch([f"CUDA device {number}" for number in sorted(numbers)])
    if numbers:
        return _numbered(import_cupy(), *numbers)
    with _finding() as runtime:
        return _numbered(import_cupy(), runtime.getDevice())


_numbered = cache(Cuda)


def candidates() -> list[tuple[str, Any]]:
    with _finding() as runtime:
        return [(_described(runtime, k)[0], k) for k in range(runtime.getDeviceCount())]


def tried(number: int) -> Cuda:
    with using(chosen := _numbered(import_cupy(), number)):
        chosen.build('extern "C" __global__ void trial() {}', [])("trial")
    return chosen
