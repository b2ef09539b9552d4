"""All that differs between OpenCL and CUDA at run time."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from dataflow.cache import disk
from dataflow.codegen.runtime.gpu.session import NativeDevice
from dataflow.codegen.runtime.gpu.throttle import Throttle
from dataflow.errors import CompileError, DeviceError

SPARE_SHARE = 4  # unused memory is kept in at most one such part of the device's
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

    A subclass for each target implements the methods that have no body here. The usual steps of a
    call are in C, in the backend of the same name, which comes here for the rest.
    """

    target: str
    name: str
    key: Hashable  # devices with the same key can share what is built
    limits: Limits
    settings: dict[str, Any]  # those that keep a graph within what the device can do
    errors: tuple[type[Exception], ...]  # of its library
    array_type: type  # of its library
    allocator: Callable[[int], Any]  # its library's own, which is not written in Python
    vector_alignment: int  # in bytes, that the usual version of a kernel needs

    @property
    def native(self) -> NativeDevice:
        """Its description for the runtime in C."""

    @property
    def place(self) -> int:
        """The value of its backend's `place_of` for the arrays that it serves."""

    def options(self) -> list[str]:
        """The compiler's, under the current settings."""

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        """It gives each kernel by name."""

    def enter(self) -> Any:
        """Prepare this thread for work outside a call. Return what `leave` needs."""

    def leave(self, before: Any) -> None:
        """Undo `enter`."""

    def allocate(self, size: int) -> Any:
        """Return new memory, or raise MemoryError."""

    def clear(self, memory: Any, size: int) -> None: ...

    def upload(self, memory: Any, offset: int, address: int, size: int) -> None: ...

    def download(self, memory: Any, offset: int, address: int, size: int) -> None: ...

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None: ...

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None: ...

    def raise_status(self, status: int) -> NoReturn:
        """Raise the error for a status that one of its library's C functions has returned."""

    def mark(self) -> Callable[[], None]:
        """A function that waits for what has been queued up to now."""

    def wait_for_all_streams(self) -> None:
        """Wait for what has been queued, and until memory that any stream has used may be freed."""

    def array(self, view: View) -> Any:
        """As an array of the device's library."""

    def allocate_or_fail(self, size: int) -> Any:
        """Return new memory, if need be after a garbage collection, or raise OutOfMemory."""
        try:
            if size > self.limits.memory:
                raise MemoryError(f"it has {self.limits.memory} in all")
            with suppress(MemoryError):
                return self.allocate(size)
            gc.collect()
            return self.allocate(size)
        except MemoryError as error:
            raise self.out_of_memory(f"{size} bytes are wanted; {error}") from None

    def throttle(self, allowed: int) -> Throttle:
        return Throttle(self.mark, allowed)

    def restated(self, error: BaseException) -> BaseException:
        """Return a DeviceError for an error of the device's library, and any other as it is."""
        return self.failure(error) if isinstance(error, self.errors) else error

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
        before = device.enter()
        try:
            yield
        finally:
            device.leave(before)
    except device.errors as error:
        raise device.failure(error) from None
