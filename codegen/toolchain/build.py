"""Compiling C into a shared library, and loading it."""

from __future__ import annotations

import ctypes
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dataflow.cache import disk
from dataflow.codegen.toolchain import compilers
from dataflow.errors import CompileError
from dataflow.support import progress
from dataflow.support.concurrency import collect_if_paused, delaying_forks, uninterrupted

_ROOM = 2**24  # bytes, for the files of a build


class Unit(NamedTuple):
    """A translation unit."""

    source: str
    flags: Sequence[str]


def library(source: str, flags: Sequence[str]) -> bytes:
    """Build a shared library from one source, or take it from the cache."""
    return linked([Unit(source, flags)], flags)


def linked(units: Sequence[Unit], flags: Sequence[str], objects: Sequence[bytes] = ()) -> bytes:
    """Compile some units side by side, and link them and `objects`, unless that is cached."""
    key = repr([units, flags, objects, compilers.identity()]).encode()
    return disk.entry(".so", key, partial(_build, units, flags, objects))


def object_code(unit: Unit) -> bytes:
    """Compile one unit for `linked`, or take it from the cache."""
    key = repr([unit, compilers.identity()]).encode()
    return disk.entry(".o", key, partial(_build, [unit]))


def _build(
    units: Sequence[Unit], link_flags: Sequence[str] | None = None, objects: Sequence[bytes] = ()
) -> bytes:
    """Return a shared library, or without `link_flags` the object code of the one unit."""
    command, folder = compilers.compiler(), _scratch()
    compiler = [*command, "-std=gnu11", "-fPIC", "-w", "-pipe"]
    paths = [folder / f"program{k or ''}.o" for k in range(len(units) + len(objects))]
    output = paths[0] if link_flags is None else folder / "program.so"
    try:
        jobs = []
        for path, unit in zip(paths, units, strict=False):
            (source := path.with_suffix(".c")).write_text(unit.source, "utf-8", "backslashreplace")
            jobs.append([*compiler, "-c", str(source), "-o", str(path), *unit.flags])
        for path, code in zip(paths[len(units) :], objects, strict=True):
            path.write_bytes(code)
        log = _failure_without_rejected_flags(jobs, folder)
        if log is None and link_flags is not None:
            lookup = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
            job = [*compiler, "-shared", *lookup, "-o", str(output), *map(str, paths), *link_flags]
            log = _failure_without_rejected_flags([job], folder)
        if log is None:
            return output.read_bytes()
    except OSError as error:
        log = str(error)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    kept = disk.kept(".c", "\n".join(unit.source for unit in units))
    advice = f"If the compiler builds other C programs, report this with the source, {kept}."
    raise CompileError(f"{shlex.join(command)} failed:\n{log[:4000]}", advice=advice)


def _failure_without_rejected_flags(commands: list[list[str]], folder: Path) -> str | None:
    """Run commands, and again without any dispensable flag that the compiler turns down."""
    while (log := _failure(commands, compilers.environment(folder))) is not None:
        if (accepted := [compilers.without_rejected(each, log) for each in commands]) == commands:
            break
        commands = accepted
    return log


def _failure(commands: Sequence[Sequence[str]], variables: Mapping[str, str]) -> str | None:
    """Run them side by side, and give the log of the first that fails. None outlives the call.

    Each has its own process group, so that Ctrl-C ends it only if Python's handler raises.
    """
    with delaying_forks():
        import signal  # a cached program starts without these two
        from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired

    def stop(job: Popen[bytes]) -> None:
        if job.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)

    def log_of(job: Popen[bytes]) -> bytes:
        while True:
            progress.report("in the C compiler")
            with suppress(TimeoutExpired):
                return job.communicate(timeout=1)[0]

    def start(command: Sequence[str]) -> Popen[bytes]:
        with delaying_forks():
            job = Popen(
                command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=variables, process_group=0
            )
        running.enter_context(job)
        running.callback(stop, job)
        return job

    with ExitStack() as running:
        jobs = uninterrupted(lambda: list(map(start, commands)))  # else one could be left behind
        collect_if_paused()  # this process would only wait
        for job in jobs:
            log = log_of(job)
            if job.returncode:
                return log.decode(errors="replace")
    return None


def _scratch() -> Path:
    """A new private folder. It is not in the cache, which may be full or vanish meanwhile."""
    for place in (tempfile.gettempdir, lambda: "/var/tmp", lambda: "/dev/shm"):
        with suppress(OSError):
            if shutil.disk_usage(place()).free >= _ROOM:
                return Path(tempfile.mkdtemp(prefix="dataflow-", dir=place()))
    raise CompileError("No temporary folder has room for a build.", advice="Set TMPDIR to one.")


def load(code: bytes) -> ctypes.PyDLL:
    """Load a shared library from a private copy of its bytes.

    The cache's own file is never mapped: a process crashes if such a file is truncated, or is
    removed by another machine.
    """
    with suppress(AttributeError, OSError):  # only Linux has memfd_create
        return _load_from_memory(code)
    folder = _scratch()
    try:
        (file := folder / "program.so").write_bytes(code)
        return ctypes.PyDLL(str(file))
    except OSError as error:
        cause = f"The compiled code could not be loaded: {error}"
        advice = "Check the compiler and its flags, and that programs may be run from TMPDIR."
        raise CompileError(cause, advice=advice) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _load_from_memory(code: bytes) -> ctypes.PyDLL:
    """Load from an anonymous file, which works even where TMPDIR is mounted noexec.

    Given a path that it has seen, the loader returns the earlier library, and the numbers of closed
    descriptors are reused. So it is given a symbolic link in a new folder.
    """
    descriptors = Path("/proc/self").resolve() / "fd"  # by process id, for a debugger
    with open(os.memfd_create("dataflow"), "wb") as file:
        file.write(code)
        file.flush()
        try:
            folder = _scratch()
        except CompileError:  # a descriptor that is never closed has a unique path too
            return ctypes.PyDLL(f"{descriptors}/{os.dup(file.fileno())}")
        try:
            (link := folder / "program.so").symlink_to(f"{descriptors}/{file.fileno()}")
            return ctypes.PyDLL(str(link))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
