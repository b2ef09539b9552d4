"""All that differs between OpenCL and CUDA at run time."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from dataflow.cache import disk
from dataflow.calling.device_arrays import DeviceArray
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.runtime.gpu.memory import Pool
from dataflow.codegen.runtime.gpu.replay import Graphs
from dataflow.codegen.toolchain import build
from dataflow.errors import CompileError, DeviceError

Rows = tuple[Any, int, int]  # memory, then in bytes the first row's offset and the pitch


class OutOfMemory(DeviceError, MemoryError):
    """The device has too little memory."""


class Limits(NamedTuple):
    threads: int  # in a block
    blocks: int  # in a grid
    grid: int  # threads in a grid
    shared: int  # bytes of a block's shared memory
    private: int  # bytes of the private arrays of all of a block's threads
    parameters: int  # bytes of a kernel's arguments
    memory: int  # bytes


class Function(NamedTuple):
    """A kernel as built. It may take fewer threads than the device does."""

    handle: Any
    address: int  # by which the library's C functions know it
    threads: int
    shared: int


class View(NamedTuple):
    """An array in device memory. The offset and the strides are in bytes."""

    memory: Any
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Device(Protocol):
    """A device with a queue or stream. Operations happen in order, and only `download` waits.

    A subclass for each target implements the methods that have no body here.
    """

    target: str
    name: str
    key: Hashable  # devices with the same key can share what is built
    limits: Limits
    settings: dict[str, Any]  # those that keep a graph within what the device can do
    errors: tuple[type[Exception], ...]  # of its library
    pool: Pool | None = None  # None if its library pools memory
    vector_alignment: int  # in bytes, that the usual version of a kernel needs

    def options(self) -> list[str]:
        """The compiler's, under the current settings."""

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        """It gives each kernel by name."""

    def enter(self, arrays: Sequence[DeviceArray]) -> Any:
        """Start a call, which comes after the caller's work on these. Return what `leave` needs."""

    def leave(self, arrays: Sequence[DeviceArray], before: Any) -> None:
        """End a call, so that the caller's later work on these comes after it."""

    def allocate(self, size: int) -> Any: ...

    def handle(self, memory: Any) -> int:
        """Return the value that a kernel takes for some memory."""

    def clear(self, memory: Any, size: int) -> None: ...

    def upload(self, memory: Any, offset: int, address: int, size: int) -> None: ...

    def download(self, memory: Any, offset: int, address: int, size: int) -> None: ...

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None: ...

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None: ...

    def submit(self, address: int, size: int, launches: int, graphs: Graphs) -> bool:
        """Queue a batch of launches, of `size` words. Return whether it ran as one of `graphs`."""

    def mark(self) -> Callable[[], None]:
        """A function that waits for what has been queued up to now."""

    def array(self, view: View, arrays: Sequence[DeviceArray]) -> Any:
        """As an array of the device's library, in a call that has these arguments."""

    def submitter(self, *functions: Any) -> Callable[[int, int, int], int]:
        """Return submit.c's function of a queue, an address and a size, given the library's."""
        addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        kind = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(functions) + 3))
        return partial(kind((f"df_submit_to_{self.target}", _submitting_library())), *addresses)

    def failure(self, error: Exception) -> DeviceError:
        """Restate an error of the device's library."""
        if "MemoryError" in type(error).__name__:
            return self.out_of_memory(error)
        advice = "If later calls fail too, restart Python."
        return DeviceError(f"{self.name} failed: {error}", advice=advice)

    def out_of_memory(self, cause: object) -> OutOfMemory:
        advice = "Use smaller arrays, free others, or choose another device or target."
        return OutOfMemory(f"{self.name} has too little memory: {cause}", advice=advice)

    def build_failure(self, log: object, options: Sequence[str], source: str) -> CompileError:
        compiler, suffix = ("NVRTC", ".cu") if self.target == "cuda" else (self.name, ".cl")
        kept = disk.kept(suffix, source)
        return CompileError(
            f"{compiler} could not build the kernels with `{' '.join(options)}`:\n{log}",
            advice=f"If no flag of yours is at fault, report this with their source, {kept}.",
        )

    @staticmethod
    def mismatch(places: Sequence[object]) -> DeviceError:
        """Return the error for arguments that are in several places."""
        listed = ", ".join(map(str, places))
        cause = f"The arguments are on different devices or contexts: {listed}."
        return DeviceError(cause, advice="Move them to one.")


@contextmanager
def using(device: Device) -> Iterator[None]:
    """Work on a device outside a call, with its library's errors raised as DeviceError."""
    try:
        before = device.enter(())
        try:
            yield
        finally:
            device.leave((), before)
    except device.errors as error:
        raise device.failure(error) from None


@cache
def _submitting_library() -> ctypes.CDLL:
    return build.load(build.library(packaged("runtime/gpu/submit.c"), ["-O2"]))
