"""Finds the batches of launches that repeat, within a call or across calls, for CUDA graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.support import concurrency

FEWEST_LAUNCHES = 4  # in a batch that is worth a graph
_SIGHTINGS = 3  # to make a graph costs as much as a few plain runs of its launches
_BATCHES = 64


class Graphs:
    """The batches that one program submitted lately, each with its graph once it has repeated.

    A batch holds its kernels, sizes, addresses and scalars, so equal bytes mean equal work.
    """

    def __init__(self) -> None:
        self.seen: dict[bytes, tuple[int, Any]] = {}  # the latest last
        self.lock = concurrency.lock()

    def find(self, batch: bytes, record: Callable[[], Any]) -> Any:
        """Count a sighting of a batch, and return its graph, or None while it has none."""
        with self.lock:
            count, graph = self.seen.pop(batch, (0, None))
            if graph is None and count + 1 >= _SIGHTINGS:
                graph = record()
            self.seen[batch] = count + 1, graph
            if len(self.seen) > _BATCHES:
                del self.seen[next(iter(self.seen))]
        return graph
