"""A CUDA device, through CuPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from dataflow.cache import disk
from dataflow.calling.arguments import Array
from dataflow.calling.device_arrays import DeviceArray, import_cupy
from dataflow.codegen.gpu.launches import VECTOR_ALIGNMENT
from dataflow.codegen.runtime.gpu.device import (
    Function,
    Limits,
    Rows,
    View,
    build_failure,
    on_different_devices,
)
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config

MATH_FLAGS = {"strict": ["--fmad=false"], "default": ["--fmad=false"], "fast": ["--use_fast_math"]}
_PARAMETERS, _PITCH = 4096, 2**31 - 1  # bytes


class Cuda:
    """For one call. It works on the current stream, and its pool goes back to CuPy's afterwards."""

    target = "cuda"

    def __init__(self, number: int) -> None:
        self.cupy = import_cupy()
        self.cuda, self.runtime = self.cupy.cuda, self.cupy.cuda.runtime
        self.key: Hashable = number
        self.name, self.limits = _described(self.runtime, number)
        self.settings: dict[str, Any] = {}
        self.errors: tuple[type[Exception], ...] = (
            self.runtime.CUDARuntimeError,
            self.cuda.driver.CUDADriverError,
            self.cuda.memory.OutOfMemoryError,
        )
        self.pools: list[Any] = []

    def options(self) -> list[str]:
        return [*MATH_FLAGS[config.math], *config.cuda_flags]

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        cuda, driver = self.cuda, self.cuda.driver

        def make() -> bytes:
            # Not through RawModule, which flushes float32 denormals to zero.
            try:
                return cuda.compiler.compile_using_nvrtc(source, tuple(options))[0]
            except cuda.compiler.CompileException as error:
                raise build_failure("NVRTC", error, options, source, ".cu") from None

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
            return Function(kernel, *(driver.funcGetAttribute(x, kernel.ptr) for x in wanted))

        return function

    def _compiler_version(self) -> tuple[int, int]:
        try:
            return self.cuda.nvrtc.getVersion()
        except (ImportError, OSError, RuntimeError) as error:
            advice = "Install it with `pip install nvidia-cuda-nvrtc`, or the CUDA toolkit."
            raise CompileError(f"NVRTC cannot be loaded: {error}", advice=advice) from None

    @contextmanager
    def using(self, arrays: Sequence[DeviceArray]) -> Iterator[None]:
        with self.cuda.Device(self.key):
            try:
                yield
            finally:
                self.pools.clear()  # a plan keeps the device that it was built on
                # Another library may read or free its array on a stream that is not known here.
                if not all(isinstance(x.original, self.cupy.ndarray) for x in arrays):
                    self.cuda.get_current_stream().synchronize()

    def allocate(self, size: int) -> Any:
        return self.cuda.alloc(size)

    def is_aligned(self, memory: Any, offset: int) -> bool:
        return (memory.ptr + offset) % VECTOR_ALIGNMENT == 0

    def _move(self, to: int, source: int, size: int, kind: int) -> None:
        self.runtime.memcpyAsync(to, source, size, kind, self.cuda.get_current_stream().ptr)

    def upload(self, memory: Any, offset: int, data: Array) -> None:
        kind = self.runtime.memcpyHostToDevice
        # The driver has read pageable memory by the time it returns, but an argument may be pinned.
        self._move(memory.ptr + offset, data.ctypes.data, data.nbytes, kind)
        if not data.flags.owndata:
            self.cuda.get_current_stream().synchronize()

    def download(self, memory: Any, offset: int, data: Array) -> None:
        kind = self.runtime.memcpyDeviceToHost
        self._move(data.ctypes.data, memory.ptr + offset, data.nbytes, kind)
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

    def recorded(self, work: Callable[[], None]) -> Callable[[], None]:
        """On a stream of its own: the legacy default stream cannot be captured."""
        callers, own = self.cuda.get_current_stream(), self.cuda.Stream(non_blocking=True)
        own.begin_capture()
        try:
            own.use()  # leaving `with own` would forget a stream that the caller chose by `use`
            work()
        finally:
            callers.use()
            graph = own.end_capture()
        return graph.launch

    def mark(self) -> Callable[[], None]:
        return self.cuda.get_current_stream().record().synchronize

    def array(self, view: View, arrays: Sequence[DeviceArray] = ()) -> Any:
        return self.cupy.ndarray(view.shape, view.dtype, view.memory + view.offset, view.strides)


@cache
def _described(runtime: Any, number: int) -> tuple[str, Limits]:
    found = runtime.getDeviceProperties(number)
    return found["name"].decode(), Limits(
        threads=found["maxThreadsPerBlock"],
        blocks=found["maxGridSize"][0],
        grid=2**63,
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
    numbers = sorted({array.memory.device_id for array in arrays if array.memory is not None})
    if len(numbers) > 1:
        raise on_different_devices([f"CUDA device {number}" for number in numbers])
    with _finding() as runtime:
        return Cuda(numbers[0] if numbers else runtime.getDevice())


def candidates() -> list[tuple[str, Any]]:
    with _finding() as runtime:
        return [(_described(runtime, k)[0], k) for k in range(runtime.getDeviceCount())]


def tried(number: int) -> Cuda:
    chosen = Cuda(number)
    try:
        with chosen.using(()):
            chosen.build('extern "C" __global__ void trial() {}', [])("trial")
    except chosen.errors as error:
        raise DeviceError(f"{chosen.name} failed: {error}") from None
    return chosen
