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

from dataflow.cache import disk
from dataflow.codegen.toolchain import compilers
from dataflow.errors import CompileError
from dataflow.settings import config
from dataflow.support.concurrency import delaying_forks

_FUNCTIONS_EACH = 3  # for fewer, another compiler process does not pay
_ROOM = 2**24  # bytes, for the files of a build


def library(source: str, flags: Sequence[str]) -> bytes:
    """A shared library, from the cache if it is there."""
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    flags = ["-std=gnu11", "-shared", "-fPIC", "-w", *linking, *flags]
    key = repr([source, flags, compilers.identity()]).encode()
    return disk.entry(".so", key, partial(_build, compilers.compiler(), source, flags))


def _build(command: list[str], source: str, flags: list[str]) -> bytes:
    folder = _scratch()
    file, output = folder / "program.c", folder / "program.so"
    try:
        file.write_text(source, "utf-8", "backslashreplace")
        parts = min(config.threads, source.count("#if DF_COMPILES") // _FUNCTIONS_EACH)
        while (log := _compile(command, flags, file, output, parts)) is not None:
            if flags == (flags := compilers.without_rejected(flags, log)):
                break
        else:
            return output.read_bytes()
    except OSError as error:
        log = str(error)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    kept = disk.kept(".c", source)
    advice = f"If the compiler builds other C programs, report this with the source, {kept}."
    raise CompileError(f"{shlex.join(command)} failed:\n{log[:4000]}", advice=advice)


def _compile(
    command: list[str], flags: list[str], file: Path, output: Path, parts: int
) -> str | None:
    """The compiler's log, if it fails."""
    variables = compilers.environment(file.parent)

    def run(*jobs: Sequence[str | Path]) -> str | None:
        return _failure([[*command, *given, *flags] for given in jobs], variables)

    if parts < 2:
        return run([file, "-o", output])
    objects = [output.with_suffix(f".{k}.o") for k in range(parts)]
    split = ["-c", str(file), f"-DDF_PARTS={parts}"]
    log = run(*([*split, f"-DDF_PART={k}", "-o", str(out)] for k, out in enumerate(objects)))
    return run([*objects, "-o", output]) if log is None else log


def _failure(commands: Sequence[Sequence[str | Path]], variables: Mapping[str, str]) -> str | None:
    """Run them side by side, and give the log of the first that fails. None outlives the call.

    Each has its own process group, so that Ctrl-C ends it only if Python's handler raises.
    """
    with delaying_forks():
        import signal  # a cached program starts without these two
        from subprocess import DEVNULL, PIPE, STDOUT, Popen

    def stop(job: Popen[bytes]) -> None:
        if job.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)

    with ExitStack() as running:
        jobs = []
        for command in commands:
            with delaying_forks():
                job = Popen(
                    command,
                    stdin=DEVNULL,
                    stdout=PIPE,
                    stderr=STDOUT,
                    env=variables,
                    process_group=0,
                )
                jobs.append(running.enter_context(job))
                running.callback(stop, job)
        for job in jobs:
            log = job.communicate()[0]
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
