"""A CUDA device, through CuPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dataflow.arguments import Array
from dataflow.codegen.launches import Kernel
from dataflow.codegen.runtime import cache as disk
from dataflow.codegen.runtime.plan import Launch, Rows
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config

_MATH = {"strict": ["--fmad=false"], "default": ["--fmad=false"], "fast": ["--use_fast_math"]}


class Cuda:
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            cause = f"CuPy, which runs CUDA kernels, cannot be imported: {error}"
            advice = "Install it with `pip install dataflow-sdfg[cuda]`, or use another target."
            raise DeviceError(cause, advice=advice) from None
        self.cupy = cupy
        try:
            cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            advice = "Install NVIDIA's driver on a machine with a GPU, or use another target."
            raise DeviceError(f"No CUDA device was found: {error}", advice=advice) from None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        cuda = self.cupy.cuda
        try:
            yield
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            raise DeviceError(
                f"The CUDA device failed: {error}", advice="Restart Python."
            ) from None

    def build(self, source: str, kernels: Sequence[Kernel]) -> list[Launch]:
        cuda, options = self.cupy.cuda, tuple(_MATH[config.math])

        def make(path: Path) -> None:
            # Not through RawModule, which flushes float32 denormals to zero.
            try:
                path.write_bytes(cuda.compiler.compile_using_nvrtc(source, options)[0])
            except cuda.compiler.CompileException as error:
                cause = f"NVRTC could not build the kernels: {error}"
                advice = 'Report this with the text of `graph.code("cuda")`.'
                raise CompileError(cause, advice=advice) from None

        with self._errors():
            machine = cuda.Device().compute_capability, cuda.runtime.driverGetVersion()
            key = repr([source, options, machine, self._compiler_version()]).encode()
            (module := cuda.function.Module()).load(disk.entry(".cubin", key, make).read_bytes())
            return [self._launcher(module.get_function(k.name), k) for k in kernels]

    def _compiler_version(self) -> tuple[int, int]:
        try:
            return self.cupy.cuda.nvrtc.getVersion()
        except (ImportError, OSError, RuntimeError) as error:
            advice = "Install it with `pip install nvidia-cuda-nvrtc`, or the CUDA toolkit."
            raise CompileError(f"NVRTC cannot be loaded: {error}", advice=advice) from None

    def _launcher(self, kernel: Any, described: Kernel) -> Launch:
        def launch(count: int, block: int, given: Sequence[Any]) -> None:
            threads = count if described.width is None else count * block
            with self._errors():
                kernel((-(-threads // block),), (block,), tuple(given))

        return launch

    def allocate(self, size: int) -> Any:
        if size >= 2**63:
            raise MemoryError(f"no device can allocate {size} bytes")
        with self._errors():
            return self.cupy.empty(size, "uint8")

    def upload(self, memory: Any, offset: int, data: Array) -> None:
        with self._errors():
            memory[offset : offset + data.nbytes].set(data.view("uint8"))

    def download(self, memory: Any, offset: int, data: Array) -> None:
        with self._errors():
            memory[offset : offset + data.nbytes].get(out=data.view("uint8"))

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None:
        runtime, stream = self.cupy.cuda.runtime, self.cupy.cuda.get_current_stream().ptr
        ends = [
            x
            for memory, offset, pitch in (output, source)
            for x in (memory.data.ptr + offset, pitch)
        ]
        with self._errors():
            if rows == 1:
                runtime.memcpyAsync(ends[0], ends[2], width, runtime.memcpyDeviceToDevice, stream)
            else:
                runtime.memcpy2DAsync(*ends, width, rows, runtime.memcpyDeviceToDevice, stream)
