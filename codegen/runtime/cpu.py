"""Running a graph on the CPU. entry.c makes the call; this describes the program to it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from ctypes import POINTER, c_int, c_void_p, py_object
from typing import Any, NoReturn

import numpy as np

from dataflow.codegen.cpu import c_source, header, host_calls
from dataflow.codegen.printer import checks_of
from dataflow.codegen.runtime import build
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind
from dataflow.settings import config


class _Program(ctypes.Structure):
    _fields_ = (
        ("enter", c_void_p),
        *((name, POINTER(c_int)) for name in ("parameters", "disjoint")),
        *((name, c_int) for name in ("count", "pairs", "slots", "values", "threads")),
        *((name, py_object) for name in ("assemble", "fail", "host")),
    )


_started: list[ctypes.PyDLL] = []


def _entry_library() -> ctypes.PyDLL:
    if not _started:
        source = "\n".join(map(header, ("call.h", "runtime/threads.c", "runtime/entry.c")))
        library = build.load(
            source, ["-O1", "-pthread", f"-DDF_OBJECT_HEAD={object.__basicsize__}"]
        )
        table = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
        library.df_start(py_object(table), py_object(np.matmul))
        library.df_function.restype = py_object
        _started.append(library)
    return _started[0]


def load(sdfg: SDFG) -> Callable[..., Any]:
    """A function of the signature's parameters, which gives NotImplemented if a guard fails."""
    with ThreadPoolExecutor(1) as other_thread:  # the first time, there are two files to compile
        entry = other_thread.submit(copy_context().run, _entry_library) if not _started else None
        library = build.load(c_source(sdfg), [*build.program_flags(), *config.cpu_flags])
    signature, checks, calls = sdfg.signature, checks_of(sdfg), host_calls(sdfg)

    def assemble(form: int, values: Sequence[Any]) -> Any:
        return signature.results[form].assemble(values)

    def fail(number: int, shown: Sequence[int]) -> NoReturn:
        if number < 0:
            raise MemoryError(f"{sdfg.name} could not allocate an array")
        raise signature.failure(checks[number - 1], shown)

    def host(number: int, values: Sequence[Any]) -> None:
        signature.callbacks[calls[number].function](*values)

    parameters, pairs = signature.parameters, signature.disjoint_pairs()
    rows = [
        (list(Kind).index(p.kind), ord(p.dtype.kind), p.dtype.itemsize, len(p.sizes), p.written)
        for p in parameters
    ]
    handed_over = [len(x.parts) for x in sdfg.walk() if isinstance(x, n.Return | n.HostCall)]
    program = _Program(
        ctypes.cast(library.df_enter, c_void_p),
        _integers(rows),
        _integers(pairs),
        len(parameters),
        len(pairs),
        sum(1 + len(p.symbols) for p in parameters),
        max(handed_over, default=0),
        config.threads,
        assemble,
        fail,
        host,
    )
    make_function = (entry.result() if entry else _entry_library()).df_function
    return make_function(py_object((ctypes.addressof(program), program, library)))


def _integers(rows: Sequence[Sequence[int]]) -> Any:
    flat = [value for row in rows for value in row]
    return (c_int * len(flat))(*flat)
