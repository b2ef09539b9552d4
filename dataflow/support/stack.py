"""Room on the interpreter's own stack, for deep recursion."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def with_large_stack(function: Callable[[], T]) -> T:
    """Call a function with half a megabyte of contiguous stack for Python's frames.

    CPython keeps frames in chunks of 16 KB, which it maps and unmaps whenever a call crosses the
    end of one. That costs a tenth of the frontend's time. A chunk's size is a power of two, so a
    frame that is just larger than one gets a chunk with as much to spare.
    """
    return function()


with_large_stack.__code__ = with_large_stack.__code__.replace(co_stacksize=2**16)
