"""A CUDA device, through CuPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dataflow.arguments import Array
from dataflow.codegen.runtime.plan import Launch, Rows
from dataflow.errors import CompileError, DeviceError
from dataflow.settings import config

_BLOCK = 256
_MATH = {"strict": ["--fmad=false"], "default": ["--fmad=false"], "fast": ["--use_fast_math"]}


class Cuda:
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError:
            advice = "Install it with `pip install dataflow-sdfg[cuda]`, or use another target."
            raise DeviceError(
                "CuPy, which runs CUDA kernels, is not installed.", advice=advice
            ) from None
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

    def build(self, source: str, names: Sequence[str]) -> dict[str, Launch]:
        # Not through RawModule, which flushes float32 denormals to zero.
        compiler = self.cupy.cuda.compiler
        try:
            binary, _ = compiler.compile_using_nvrtc(source, tuple(_MATH[config.math]))
        except compiler.CompileException as error:
            advice = 'Report this with the text of `graph.code("cuda")`.'
            raise CompileError(
                f"NVRTC could not build the kernels: {error}", advice=advice
            ) from None
        with self._errors():
            (module := self.cupy.cuda.function.Module()).load(binary)
            return {name: self._launcher(module.get_function(name)) for name in names}

    def _launcher(self, kernel: Any) -> Launch:
        def launch(threads: int, given: Sequence[Any]) -> None:
            block = min(threads, _BLOCK)
            with self._errors():
                kernel((-(-threads // block),), (block,), tuple(given))

        return launch

    def allocate(self, size: int) -> Any:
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
