"""Runs one block of a launch on the emulator, and records the addresses that it touches.

Its stores are undone afterwards, so tracing a launch does not change what a program computes.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass

import numpy as np

from tests.emulator import kernels

FLAGS = [
    *("-include", "addresses.h", "-Og", "-g1", "-ffp-contract=off", "-fsanitize=thread"),
    *("--param=tsan-instrument-func-entry-exit=0", "-fno-semantic-interposition"),
]
_CAPACITY = 12_000_000  # accesses in one block, which is enough for a tile of a large product
_ACCESS = np.dtype(
    {
        "names": ["address", "before", "site", "thread", "size", "is_store"],
        "formats": ["i8", "V16", "u4", "u2", "u1", "?"],
    }
)


class _Trace(ctypes.Structure):
    _fields_ = [
        *(("block", ctypes.c_uint), ("grid_size", ctypes.c_uint), ("accesses", ctypes.c_void_p)),
        *(("count", ctypes.c_long), ("capacity", ctypes.c_long)),
        *(("buffers", ctypes.c_void_p), ("buffer_count", ctypes.c_long)),
    ]


@dataclass(frozen=True)
class Accesses:
    """What one block did, as an array for each field, in the order of execution."""

    address: np.ndarray
    size: np.ndarray
    thread: np.ndarray
    is_store: np.ndarray
    site: np.ndarray  # the instruction
    line: np.ndarray  # of the source, or 0 within an atomic function
    buffer: np.ndarray  # its position among those given, or -1 for shared memory
    is_complete: bool  # or else the block was stopped, since it did too much to record


class Tracer:
    """The kernels in a result of `kernels.build` with `FLAGS`."""

    def __init__(self, binary):
        self._module = kernels.Module(binary)
        self._starts, self._lines = _line_table(binary)
        self._trace = _Trace.in_dll(self._module.library, "trace")

    def trace(self, name, grid, threads, addresses, block, buffers):
        """Run block `block` of `grid`. `buffers` holds the ranges of global memory, in order."""
        bounds = np.array([(buffer.start, buffer.stop) for buffer in buffers]).reshape(-1, 2)
        trace, log = self._trace, _log()
        trace.__init__(block, grid, log.ctypes.data, 0, len(log), bounds.ctypes.data, len(bounds))
        try:
            self._module.launch(name, 1, threads, addresses)
        except kernels.Fault:
            if trace.count < len(log):
                raise
        finally:
            self._module.library.undo_stores()
        found = log[: trace.count]
        address, size, thread, site = (
            found[field].astype(np.int64) for field in ("address", "size", "thread", "site")
        )
        edge = np.searchsorted(bounds.ravel(), address, side="right")
        buffer = np.where(edge % 2, edge // 2, -1)
        line = self._lines[np.searchsorted(self._starts, site, side="right") - 1]
        fields = address, size, thread, found["is_store"].copy(), site, line, buffer
        return Accesses(*fields, is_complete=trace.count < len(log))


def _line_table(binary):
    """Return where each run of machine code starts, and its line of the source, or else 0."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(binary)
        command = ["readelf", "--wide", "--debug-dump=decodedline", file.name]
        rows = re.findall(
            r"(?m)^(\S+) +(\d+) +(0x\w+)", subprocess.check_output(command, text=True)
        )
    lines = {int(start, 0): int(line) * path.endswith("<stdin>") for path, line, start in rows}
    return np.array(sorted(lines.items())).T


@functools.cache
def _log():
    return np.empty(_CAPACITY, _ACCESS)
