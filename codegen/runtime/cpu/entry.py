"""Calls compiled CPU code. entry.c makes the call; this describes the program."""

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

from dataflow.calling import write_back
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.runtime.cpu import extensions, routines
from dataflow.codegen.runtime.cpu.support import support_object
from dataflow.codegen.toolchain import build
from dataflow.errors import HALF_WRITTEN, CompileError
from dataflow.ir.routines import routine_for, static_generator
from dataflow.ir.signature import Kind, Signature
from dataflow.settings import WATCHED_PREFIXES, config

_SOURCES = "threads signal_timer block_cache entry placement patterns dispatch"
IS_FREE_THREADED = "t" in sys.abiflags


class Binary(NamedTuple):
    """A shared library, and what is needed besides the graph's signature to call it."""

    name: str
    code: bytes
    checks: bytes  # pickled, so that the IR is not imported until one fails
    callbacks: tuple[str, ...]  # the name of the function for each call to Python
    values: int  # the most values that it returns, or passes to Python, at once
    has_routines: bool = False  # whether it calls any of NumPy's without the interpreter
    has_draws: bool = False
    generators: tuple[str, ...] = ()  # the callbacks whose generators `call->generators` holds


class _Program(ctypes.Structure):
    """The struct `Program` of entry.c."""

    _fields_ = (
        ("enter", c_void_p),
        *((name, POINTER(c_int)) for name in ("parameters", "disjoint")),
        *((name, c_int) for name in ("count", "pairs", "slots", "values", "threads")),
        *((name, py_object) for name in ("assemble", "fail", "hosts", "host_failed")),
        ("routines", c_void_p),
        ("generators", POINTER(py_object)),
    )


_started: list[ctypes.PyDLL] = []


def runtime() -> ctypes.PyDLL:
    """Return the C runtime, which is built, loaded and checked on first use."""
    if not _started:
        paths = [*extensions.HEADERS, *(f"runtime/cpu/{name}.c" for name in _SOURCES.split())]
        source = "\n".join(map(packaged, paths))
        prefixes = ",".join(f'"{prefix.decode()}"' for prefix in WATCHED_PREFIXES)
        defined = [f"-DDF_FREE_THREADED={IS_FREE_THREADED:d}", f"-DDF_WATCHED_PREFIXES={prefixes}"]
        library = extensions.built(source, defined)
        _check_abi(library)
        main = c_void_p(threading.main_thread().ident)
        library.df_start(py_object(np.matmul), main)
        for maker in ("df_function", "df_dispatcher", "df_keeper", "df_with_placement"):
            getattr(library, maker).restype = py_object
        _started.append(library)
    return _started[0]


def _check_abi(library: ctypes.PyDLL) -> None:
    """Hand entry.c the table of NumPy's C API, and raise if its declarations do not fit."""
    array = np.zeros((3, 5), np.float32).T
    samples = array, array.base, array.dtype, 1.5, np.float32(2.5), 3.5j
    objects = map(py_object, (extensions.numpy_table(), samples, list(samples), np.matmul))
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
            runtime()
            support_object()

    if _started:
        yield
        return
    (other := threading.Thread(target=copy_context().run, args=(attempt,))).start()
    yield
    other.join()  # but not after an error, which may be Ctrl-C


def function(signature: Signature, binary: Binary) -> Callable[..., Any]:
    """Load a binary as a function of the signature's flat parameters.

    The function returns NotImplemented if a guard fails.
    """
    return runtime().df_function(py_object(loaded(signature, binary)))


def loaded(signature: Signature, binary: Binary) -> tuple[Any, ...]:
    """Load a binary. Return the address of its `Program`, then whatever must live as long."""
    checks = cache(partial(pickle.loads, binary.checks))

    finisher = cache(lambda form: write_back.finisher(signature, signature.results[form]))

    def assemble(form: int, values: Sequence[Any]) -> Any:
        return finisher(form)(values)

    def fail(number: int, shown: Sequence[int]) -> NoReturn:
        if number < 0:
            if shown[0] < 0:  # as in NumPy
                raise ValueError(f"array is too big: {binary.name} needs one of over 2**63 bytes")
            raise MemoryError(f"{binary.name} could not allocate {shown[0]:,} bytes for an array")
        raise signature.failure(checks()[number - 1], shown)

    def host_failed(error: BaseException) -> None:
        held = write_back.current.get()
        if isinstance(error, KeyboardInterrupt) and held.objects and not held.is_up_to_date:
            error.add_note(HALF_WRITTEN)

    hosts: list[Any] = [signature.callbacks[name] for name in binary.callbacks]
    generators: Any = [static_generator(signature.callbacks[x]) for x in binary.generators]
    shared, library = runtime(), build.load(binary.code)
    keeper = shared.df_keeper(c_void_p(library._handle))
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
        assemble,
        fail,
        tuple(map(_host_function, hosts)),
        host_failed,
        routines.address(binary.has_draws) if binary.has_routines or binary.has_draws else None,
        (py_object * len(generators))(*generators),
    )
    return ctypes.addressof(program), program, keeper


def _host_function(callback: Any) -> Callable[..., Any]:
    """Return what C calls for a callback. A pure routine's one result is allocated in place.

    With several results, the assignment of one could overwrite another.
    """
    function = callback.__call__  # which is quicker than calling an object
    if routine_for(callback).is_pure and callback.result_count == 1:
        return runtime().df_with_placement(py_object(function))
    return function


def _integers(rows: Sequence[Sequence[int]]) -> Any:
    flat = [value for row in rows for value in row]
    return (c_int * len(flat))(*flat)
