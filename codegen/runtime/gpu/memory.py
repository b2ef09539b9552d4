"""Keeps freed device memory for later calls, where the device's library has no pool of its own."""

from __future__ import annotations

from typing import Any

from dataflow.support import concurrency

SPARE_SHARE = 4  # unused memory is kept in at most one such part of the device's
_BLOCKS = 256


class Pool:
    """The free memory of one queue. The queue keeps order, so it can be reused at once."""

    def __init__(self, device_bytes: int) -> None:
        self.free: list[tuple[int, Any]] = []
        self.room, self.lock = device_bytes // SPARE_SHARE, concurrency.lock()

    def take(self, size: int) -> Any:
        """Return the latest block of exactly this size, or None."""
        with self.lock:
            for place in reversed(range(len(self.free))):
                if self.free[place][0] == size:
                    self.room += size
                    return self.free.pop(place)[1]
        return None

    def keep(self, size: int, memory: Any) -> None:
        """Add a block, and drop the oldest if there are too many."""
        with self.lock:
            self.free.append((size, memory))
            self.room -= size
            while self.room < 0 or len(self.free) > _BLOCKS:
                self.room += self.free.pop(0)[0]

    def clear(self) -> None:
        with self.lock:
            while self.free:
                self.room += self.free.pop()[0]
