"""Device memory, and its reuse."""

from __future__ import annotations

import gc
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.calling.arguments import Array
from dataflow.codegen.runtime.gpu.device import Device, out_of_memory

_BLOCKS, _SHARE = 256, 4  # a pool keeps so many blocks, in one such part of the device's memory


class Pool:
    """Free memory, for one call at a time. The queue keeps order, so it can be reused at once.

    The latest block of the very size goes first, so a loop soon repeats its addresses.
    """

    def __init__(self) -> None:
        self.free: list[tuple[int, Any]] = []

    def take(self, device: Device, size: int) -> Any:
        for place in reversed(range(len(self.free))):
            if self.free[place][0] == size:
                return self.free.pop(place)[1]
        self.trim(device)
        try:
            if size > device.limits.memory:
                raise MemoryError(f"it has {device.limits.memory} in all")
            try:
                return device.allocate(size)
            except MemoryError:
                gc.collect()
                self.free.clear()
                return device.allocate(size)
        except MemoryError as error:
            raise out_of_memory(device.name, f"{size} bytes are wanted; {error}") from None

    def trim(self, device: Device) -> None:
        del self.free[:-_BLOCKS]
        excess = sum(size for size, _ in self.free) - device.limits.memory // _SHARE
        while excess > 0:
            excess -= self.free.pop(0)[0]


@dataclass(eq=False)
class Buffer:
    """Elements on the device. They go back to their pool when no name or handle refers to them."""

    memory: Any
    dtype: np.dtype[Any]
    size: int
    pool: Pool | None = None  # None if the caller has the memory
    start: int = 0  # the element of `memory` at which it begins
    argument: Array | None = None  # the NumPy array, or the placeholder, that it is the span of
    is_borrowed: bool = False  # from an argument that is on the device
    on_host: Array | None = None  # a NumPy argument's own memory, or the latest copy
    as_fetched: bytes = b""  # that copy before Python had it, if the memory is borrowed
    is_fetched: bool = True  # whether the device has nothing newer

    def offset(self, position: int) -> int:
        """In bytes from the start of its memory."""
        return (self.start + position) * self.dtype.itemsize

    def is_kept(self) -> bool:
        """Whether Python still refers to the host's copy. If not, that is let go."""
        if self.on_host is not None:
            copy, self.on_host = weakref.ref(self.on_host), None
            self.on_host = copy()
        return self.on_host is not None

    def __del__(self) -> None:
        if self.pool:
            self.pool.free.append((max(self.size, 1) * self.dtype.itemsize, self.memory))
