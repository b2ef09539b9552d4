"""Keeps the global arrays that a program only reads on its device, from one call to the next."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from numpy.lib.array_utils import byte_bounds

from dataflow.codegen.cpu.exchange import host_calls
from dataflow.codegen.runtime.gpu.device import Device
from dataflow.ir.effects import Effect
from dataflow.ir.sdfg import SDFG

_MOST_BYTES = 2**26  # of a table, which the host holds a second time


class Copy(NamedTuple):
    """A table on the device. Nothing tells of a write to an array, so each call compares bytes."""

    contents: bytes = b""
    memory: Any = None


def empty_copies(sdfg: SDFG) -> list[Copy | None]:
    """Return a blank copy for each parameter that is a table, and None for each other one.

    A program with a callback has no tables, since that may change one in the middle of a call.
    """
    signature = sdfg.signature
    copies: list[Copy | None] = [None] * len(signature.parameters)
    if not any(call.has(Effect.RUNS_USER_CODE) for call in host_calls(sdfg)):
        for position, array in enumerate(signature.captured, len(copies) - len(signature.captured)):
            low, high = byte_bounds(array)
            if not signature.parameters[position].written and high - low <= _MOST_BYTES:
                copies[position] = Copy()
    return copies


def uploaded(
    device: Device, memory: Any, first: int, address: int, size: int, stale: Copy | None
) -> Copy:
    """Copy some bytes of the host to new memory, from its byte `first` on.

    It waits, since calls on other streams may use the new copy next, or still use the stale one.
    """
    copy = Copy(ctypes.string_at(address, size), memory)
    contents = ctypes.cast(copy.contents, ctypes.c_void_p).value  # type: ignore[arg-type]
    device.upload(copy.memory, first, contents or 0, size)
    if stale and stale.memory is not None:
        device.wait_for_all_streams()
    else:
        device.mark()()
    return copy
