"""Calls compiled CPU code. entry.c and dispatch.c make the call; this describes the program."""

from __future__ import annotations

import ctypes
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from ctypes import POINTER, c_char_p, c_int, c_void_p, py_object
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dataflow.calling import float_errors, write_back
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.runtime.cpu.support import support_object
from dataflow.codegen.toolchain import build
from dataflow.errors import HALF_WRITTEN, CompileError
from dataflow.ir.pytree import Leaf, Static, Structure
from dataflow.ir.signature import Kind, Signature
from dataflow.settings import WATCHED_PREFIXES, config, overrides, raw_settings

_SOURCES = ("threads.c", "signal_timer.c", "block_cache.c", "entry.c", "dispatch.c")
_IS_FREE_THREADED = "t" in sys.abiflags


class Binary(NamedTuple):
    """A shared library, and what is needed besides the graph's signature to call it."""

    name: str
    code: bytes
    checks: bytes  # pickled, so that the IR is not imported until one fails
    callbacks: tuple[str, ...]  # the name of the function for each call to Python
    values: int  # the most values that it returns, or passes to Python, at once


class _Program(ctypes.Structure):
    """The struct `Program` of entry.c."""

    _fields_ = (
        ("enter", c_void_p),
        *((name, POINTER(c_int)) for name in ("parameters", "disjoint")),
        *((name, c_int) for name in ("count", "pairs", "slots", "values", "threads")),
        ("takes_session", c_int),
        *((name, py_object) for name in ("assemble", "fail", "host")),
    )


_started: list[ctypes.PyDLL] = []


def _runtime() -> ctypes.PyDLL:
    """Return the C runtime, which is built, loaded and checked on first use."""
    if not _started:
        paths = ["cpu/call.h", *(f"runtime/cpu/{name}" for name in _SOURCES)]
        source = "\n".join(map(packaged, paths))
        prefixes = ",".join(f'"{prefix.decode()}"' for prefix in WATCHED_PREFIXES)
        defined = [f"-DDF_{k.__name__.upper()}_HEAD={k.__basicsize__}" for k in (object, tuple)]
        defined.append(f"-DDF_FREE_THREADED={_IS_FREE_THREADED:d}")
        defined.append(f"-DDF_WATCHED_PREFIXES={prefixes}")
        defined.append(f'-DDF_HALF_WRITTEN="{HALF_WRITTEN}"')
        library = build.load(
            build.library(source, ["-O2", "-fno-strict-aliasing", "-pthread", *defined])
        )
        _check_abi(library)
        main = c_void_p(threading.main_thread().ident)
        library.df_start(py_object(np.matmul), main)
        for maker in (library.df_function, library.df_dispatcher, library.df_keeper):
            maker.restype = py_object
        _started.append(library)
    return _started[0]


def _check_abi(library: ctypes.PyDLL) -> None:
    """Hand entry.c the table of NumPy's C API, and raise if its declarations do not fit."""
    # NumPy's own `import_array` reads the table from this attribute, so its ABI includes the name.
    table = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    array = np.zeros((3, 5), np.float32).T
    samples = array, array.base, array.dtype, 1.5, np.float32(2.5), 3.5j
    objects = map(py_object, (table, samples, list(samples), np.matmul))
    library.df_abi_mismatch.restype = c_char_p
    if mismatch := library.df_abi_mismatch(*objects, c_void_p(array.ctypes.data), np.matmul.ntypes):
        versions = f"Python {sys.version.split()[0]} and NumPy {np.__version__}"
        cause = f"Compiled code cannot be called with {versions}: {mismatch.decode()} is unknown."
        raise CompileError(cause, advice="Use CPython with NumPy 2, or upgrade dataflow.")


def is_started() -> bool:
    """Return whether the C runtime is loaded, so that using it costs no build."""
    return bool(_started)


def empty_block_cache() -> None:
    """Free the memory in the runtime's cache of blocks."""
    for library in _started:
        library.df_empty_block_cache()


@contextmanager
def runtime_built_meanwhile() -> Iterator[None]:
    """Build what all programs share on another core, since an empty cache lacks it."""

    def attempt() -> None:
        with suppress(Exception):  # the caller meets it again, when it needs the runtime
            _runtime()
            support_object()

    if _started:
        yield
        return
    (other := threading.Thread(target=copy_context().run, args=(attempt,))).start()
    yield
    other.join()  # but not after an error, which may be Ctrl-C


def function(
    signature: Signature, binary: Binary, takes_session: bool = False
) -> Callable[..., Any]:
    """Load a binary as a function of the signature's flat parameters.

    The function returns NotImplemented if a guard fails. That of a GPU program takes the session
    that serves its requests first.
    """

    checks = cache(partial(pickle.loads, binary.checks))

    def assemble(form: int, values: Sequence[Any]) -> Any:
        return write_back.finished(signature.results[form].assemble(values))

    def fail(number: int, shown: Sequence[int]) -> NoReturn:
        if number < 0:
            if shown[0] < 0:  # as in NumPy
                raise ValueError(f"array is too big: {binary.name} needs one of over 2**63 bytes")
            raise MemoryError(f"{binary.name} could not allocate {shown[0]:,} bytes for an array")
        raise signature.failure(checks()[number - 1], shown)

    def host(number: int, values: Sequence[Any]) -> None:
        try:
            signature.callbacks[binary.callbacks[number]](*values)
        except KeyboardInterrupt as interrupt:
            if (held := write_back.current.get()).objects and not held.is_up_to_date:
                interrupt.add_note(HALF_WRITTEN)
            raise

    runtime, library = _runtime(), build.load(binary.code)
    keeper = runtime.df_keeper(c_void_p(library._handle))
    parameters, pairs = signature.parameters, signature.disjoint_pairs()
    rows = [
        (list(Kind).index(p.kind), ord(p.dtype.kind), p.dtype.itemsize, len(p.sizes), p.written)
        for p in parameters
    ]
    program = _Program(
        ctypes.cast(library.df_enter, c_void_p),
        _integers(rows),
        _integers(pairs),
        len(parameters),
        len(pairs),
        sum(1 + len(p.symbols) for p in parameters),
        binary.values,
        config.threads,
        takes_session,
        assemble,
        fail,
        host,
    )
    return runtime.df_function(py_object((ctypes.addressof(program), program, keeper)))


def _integers(rows: Sequence[Sequence[int]]) -> Any:
    flat = [value for row in rows for value in row]
    return (c_int * len(flat))(*flat)


def route(signature: Signature, run: Callable[..., Any], watches: Any) -> tuple[Any, ...] | None:
    """Describe to dispatch.c how a call's arguments reach `run`. None if that needs Python."""
    given = list(signature.python.parameters.values())
    if signature.shared or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in given):
        return None
    if not all(map(_is_immutable, signature.structure.items)):
        return None
    rows = [
        (None if p.kind is p.POSITIONAL_ONLY else p.name, _pattern(item))
        + (() if p.default is p.empty else (p.default,))
        for p, item in zip(given, signature.structure.items, strict=True)
    ]
    positional = sum(p.kind is not p.KEYWORD_ONLY for p in given)
    return run, len(signature.parameters), positional, tuple(rows), signature.captured, watches


def _is_immutable(structure: Structure) -> bool:
    """Return whether a pytree holds only tuples.

    Another thread could empty a list while the program works on the arrays in it.
    """
    if isinstance(structure, Leaf | Static):
        return True
    return issubclass(structure.kind, tuple) and all(map(_is_immutable, structure.items))


def _pattern(structure: Structure) -> Any:
    """Encode a pytree for dispatch.c.

    A leaf is None, a static value is `(value,)`, and a tuple is `(class, patterns)`.
    """
    if isinstance(structure, Leaf):
        return None
    if isinstance(structure, Static):
        return (structure.value,)
    return structure.kind, tuple(map(_pattern, structure.items))


def dispatcher(
    routes: Sequence[Any],
    settings: tuple[Any, ...],
    unrouted: Callable[..., Any],
    otherwise: Callable[..., Any],
) -> Callable[..., Any]:
    """Return a function that takes the first route that fits a call, else calls `unrouted`.

    It calls `otherwise` unless `raw_settings()` equals `settings` and NumPy only warns of errors.
    """
    errors = float_errors.STATE, float_errors.passive, float_errors.active
    parts = overrides, *settings, raw_settings, *errors, tuple(routes), unrouted, otherwise
    return _runtime().df_dispatcher(py_object(parts))
