"""Builds the C library that serves calls on a device, and describes devices and plans to it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p, py_object
from typing import Any

import numpy as np

from dataflow.codegen.c.sources import packaged
from dataflow.codegen.runtime.cpu import entry, extensions
from dataflow.codegen.runtime.gpu import counts

_HEADERS = (*extensions.HEADERS, "cpu/services.h", "cpu/views.h", "gpu/device.h")
_SOURCES = (
    *("session.h", "objects.c", "pool.c", "backend.h"),
    *("cuda.c", "opencl.c", "requests.c", "session.c"),
)


class Built(ctypes.Structure):
    """The struct `df_built` of session.h."""

    _fields_ = (
        ("functions", c_void_p),
        *((name, c_int64) for name in ("most_blocks", "most_grid_threads", "most_spare_bytes")),
        *((name, c_int64) for name in ("vector_alignment", "has_tables", "writes_arguments")),
    )


class NativeDevice(ctypes.Structure):
    """The struct `Device` of backend.h."""

    _fields_ = (
        ("backend", c_void_p),
        ("functions", ctypes.POINTER(c_void_p)),
        ("pool", py_object),
        *((name, c_int64) for name in ("memory", "launches_per_graph", "launches_per_pause")),
        *((name, c_int64) for name in ("process", "launches")),
    )

    @staticmethod
    def of(target: str, functions: Sequence[Any], pool: Any = None, **fields: int) -> NativeDevice:
        """Describe a device, given the C functions that its backend declares."""
        table = (c_void_p * len(functions))(*(ctypes.cast(x, c_void_p).value for x in functions))
        return NativeDevice(_backend(target), table, py_object(pool), **fields)

    def submit(self, stream: int, address: int, size: int) -> int:
        """Queue a batch of `size` words on a stream. Return the status of the device's library."""
        given = ctypes.byref(self), c_void_p(stream), c_void_p(address), c_int64(size)
        return _library().df_submit(*given)


_loaded: list[Any] = []


def _library() -> Any:
    """Return the library. If several threads load it at once, all use the first."""
    if not _loaded:
        paths = [*_HEADERS, *(f"runtime/gpu/{name}" for name in _SOURCES)]
        # Its time goes to Python's functions, so more optimisation would only slow the build.
        library: Any = extensions.built("\n".join(map(packaged, paths)), ["-O1"])
        for maker in (library.df_start, library.df_router, library.df_new_pool):
            maker.restype = py_object
        shared = py_object(np.ndarray), py_object(counts.variable)
        library.run = library.df_start(entry.runtime().df_entry, *shared)
        _loaded.append(library)
    return _loaded[0]


def _backend(target: str) -> int:
    return ctypes.addressof(c_void_p.in_dll(_library(), f"df_{target}_backend"))


def new_pool(room: int) -> Any:
    """Return an empty pool of pool.c, for at most so many bytes."""
    return _library().df_new_pool(c_int64(room))


def runner() -> Callable[..., Any]:
    """Return the function `run` of session.c."""
    return _library().run


def router(
    target: str,
    array_type: type,
    positions: tuple[int, ...],
    bindings: dict[int, Any],
    otherwise: Callable[..., Any],
) -> Callable[..., Any]:
    """Return a function of a program's leaves, of which those at `positions` are arrays.

    If its device arrays are all of `array_type`, and in one place that has a binding, it runs the
    program with no Python code. Any other call goes to `otherwise`.
    """
    parts = array_type, _backend(target), positions, bindings, otherwise
    return _library().df_router(py_object(parts))
