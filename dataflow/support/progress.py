"""Says what a long compilation is doing, on a terminal or in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

QUIET_SECONDS = 5.0  # a shorter compilation prints nothing
REFRESH_SECONDS = 1.0


class _StatusLine:
    """One line of standard error, which each update overwrites."""

    def __init__(self) -> None:
        self.start = time.monotonic()
        self.due = self.start + QUIET_SECONDS
        self.width = 0

    def show(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):  # the stream is missing or closed
            if sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel."):
                print(
                    f"\r{text:{self.width}}", end="" if text else "\r", file=sys.stderr, flush=True
                )
                self.width = len(text)


_line: ContextVar[_StatusLine | None] = ContextVar("status line", default=None)


@contextmanager
def reporting() -> Iterator[None]:
    """Time a compilation, unless it is part of another, and erase its line at the end."""
    token = _line.set(line := _line.get() or _StatusLine())
    try:
        yield
    finally:
        _line.reset(token)
        if line.width and _line.get() is None:
            line.show("")


def report(activity: str) -> None:
    """Say what the compiler is doing, if it has run long enough and an update is due."""
    if (line := _line.get()) and (now := time.monotonic()) >= line.due:
        line.due = now + REFRESH_SECONDS
        line.show(f"dataflow: compiling for {now - line.start:.0f} s, now {activity}")
