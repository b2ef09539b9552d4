"""Counts what calls ask of their devices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Counts:
    launches: int = 0
    widest: int = 0  # the most threads in one launch
    replayed: int = 0  # launches that were part of a CUDA graph
    copies: int = 0  # of arrays, within the device
    library_calls: int = 0
    uploads: int = 0
    downloads: int = 0
    waits: int = 0  # for a download or for the report of failed checks

    def add(self, *counts: int) -> None:
        """Add the counts of one call, which are in the order of the fields."""
        for (name, before), count in zip(list(vars(self).items()), counts, strict=True):
            setattr(self, name, max(before, count) if name == "widest" else before + count)


_unread = Counts()
variable: ContextVar[Counts] = ContextVar("counts", default=_unread)
current_counts = variable.get


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what this thread's calls ask of their devices."""
    token = variable.set(counts := Counts())
    try:
        yield counts
    finally:
        variable.reset(token)
