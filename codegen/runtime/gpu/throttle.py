"""Keeps the host from running far ahead of a device: what is queued cannot be interrupted."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

Wait = Callable[[], None]

_SECONDS = 0.1  # of work between two marks
_MOST = 1024  # actions between two marks


class Throttle:
    """Limits the queued work. It waits for the last mark but one, so the device never idles."""

    def __init__(self, mark: Callable[[], Wait], allowed: int) -> None:
        """`mark` gives a function that waits for what has been queued up to then."""
        self.mark, self.allowed, self.queued = mark, allowed, 0
        self.earlier: tuple[Wait, int] | None = None
        self.reached = perf_counter()

    def after(self, actions: int) -> int:
        """Count some queued actions, perhaps wait, and return how many may lie between marks."""
        self.queued += actions
        if self.queued < self.allowed:
            return self.allowed
        earlier, self.earlier, self.queued = self.earlier, (self.mark(), self.queued), 0
        if earlier:
            wait, count = earlier
            wait()
            before, self.reached = self.reached, perf_counter()
            fitting = int(count * _SECONDS / max(self.reached - before, 1e-9))
            self.allowed = max(min(fitting, 4 * self.allowed, _MOST), 1)
        return self.allowed
