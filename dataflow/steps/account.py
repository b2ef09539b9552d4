"""Where a program's time goes: to compiled parts, to the compiler, or to Python steps."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class Account(threading.local):
    """Charges each second of a thread once, to the innermost thing that was timed."""

    def __init__(self) -> None:
        self.in_parts = self.in_compiler = self.in_steps = 0.0
        self.in_python = 0.0  # the steps, and all that lies between them

    def clock(self) -> float:
        """Return a time that leaves out all that has been charged."""
        return perf_counter() - self.in_parts - self.in_compiler - self.in_steps

    @contextmanager
    def compiling(self) -> Iterator[None]:
        start = self.clock()
        try:
            yield
        finally:
            self.in_compiler += self.clock() - start
