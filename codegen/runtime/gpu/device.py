"""All that differs between OpenCL and CUDA at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from dataflow.cache import disk
from dataflow.calling.arguments import Array
from dataflow.calling.device_arrays import DeviceArray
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
    """A device with a queue or stream. Operations happen in order, and only `download` waits."""

    target: str
    name: str
    key: Hashable  # devices with the same key can share what is built
    limits: Limits
    settings: dict[str, Any]  # those that keep a graph within what the device can do
    errors: tuple[type[Exception], ...]  # of its library
    pools: list[Any]  # of memory, left by earlier calls

    def options(self) -> list[str]:
        """The compiler's, under the current settings."""

    def build(self, source: str, options: Sequence[str]) -> Callable[[str], Function]:
        """It gives each kernel by name."""

    def using(self, arrays: Sequence[DeviceArray]) -> AbstractContextManager[None]:
        """Around a call: it comes after the caller's work on these, and before what follows."""

    def allocate(self, size: int) -> Any: ...

    def is_aligned(self, memory: Any, offset: int) -> bool:
        """Whether vector loads and stores may start there."""

    def upload(self, memory: Any, offset: int, data: Array) -> None: ...

    def download(self, memory: Any, offset: int, data: Array) -> None: ...

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None: ...

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None: ...

    def recorded(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """Some launches and copies, not yet made, as something cheap to repeat, if there is one."""

    def mark(self) -> Callable[[], None]:
        """A function that waits for what has been queued up to now."""

    def array(self, view: View, arrays: Sequence[DeviceArray]) -> Any:
        """As an array of the device's library, in a call that has these arguments."""


def out_of_memory(name: str, cause: object) -> OutOfMemory:
    advice = "Use smaller arrays, free others, or choose another device or target."
    return OutOfMemory(f"{name} has too little memory: {cause}", advice=advice)


def build_failure(
    name: str, log: object, options: Sequence[str], source: str, suffix: str
) -> CompileError:
    kept = disk.kept(suffix, source)
    return CompileError(
        f"{name} could not build the kernels with `{' '.join(options)}`:\n{log}",
        advice=f"If no flag of yours is at fault, report this with their source, {kept}.",
    )


def on_different_devices(places: Sequence[object]) -> DeviceError:
    cause = f"The arguments are on different devices or contexts: {', '.join(map(str, places))}."
    return DeviceError(cause, advice="Move them to one.")
