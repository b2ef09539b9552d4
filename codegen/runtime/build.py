"""Compiling C into a shared library, and loading it."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextvars import copy_context
from functools import cache, partial
from pathlib import Path

from dataflow import machine
from dataflow.codegen.runtime import cache as disk
from dataflow.errors import CompileError
from dataflow.settings import config

_INSTALL = (
    "Install gcc or clang (Debian and Ubuntu: `apt install gcc`; macOS: `xcode-select --install`), "
    "or name a compiler in DATAFLOW_CC."
)
_FUNCTIONS_EACH = 3  # for fewer, another compiler process does not pay
_MATH = {
    "strict": ["-ffp-contract=off"],
    # A fused multiply-add would move grid points and thresholds by an ulp, for little gain.
    "default": ["-ffp-contract=off"],
    "fast": ["-ffp-contract=fast", "-fassociative-math", "-freciprocal-math", "-fno-signed-zeros"],
}


def compiler() -> list[str]:
    for choice in [config.cc] if config.cc else ["gcc", "clang", "cc"]:
        name, *options = shlex.split(choice)
        if path := shutil.which(name):
            return [path, *options]
    missing = (
        f"The C compiler {config.cc!r} was not found." if config.cc else "No C compiler was found."
    )
    raise CompileError(missing, advice=_INSTALL)


def portable_flags() -> list[str]:
    """Those for any processor, under the current settings."""
    flags = ["-O3", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", *_MATH[config.math]]
    # gcc 12 may address an array from a null base, then take the function for one that never runs.
    flags.append("-fno-delete-null-pointer-checks")
    # Joined into sincos, these two would have no vector form.
    return flags + [f"-fno-builtin-{name}" for name in ("sin", "cos", "sinf", "cosf")]


def program_flags() -> list[str]:
    flags = portable_flags()
    if platform.machine() not in ("x86_64", "AMD64"):
        return [*flags, "-mcpu=native", "-lm"]
    flags += ["-march=native", "-mprefer-vector-width=512"]
    if version := _glibc_with_vector_math():
        flags += [f"-DDF_LIBMVEC={version}", "-lmvec"]
        # Sunk into the arm of a select, a call to one of its functions would not be vectorised.
        flags += ["-fno-tree-sink"] * ("gcc" in os.path.realpath(compiler()[0]).split("/")[-1])
    return [*flags, "-lm"]


@cache
def _glibc_with_vector_math() -> int:
    try:
        ctypes.CDLL("libmvec.so.1")
        return int((os.confstr("CS_GNU_LIBC_VERSION") or "").split(".")[1])
    except (OSError, ValueError, IndexError):
        return 0


def toolchain() -> tuple[object, ...]:
    """What a library depends on besides its source and its flags."""
    command = compiler()
    return command, os.stat(command[0]).st_mtime_ns, _glibc_with_vector_math(), machine.identity()


def library(source: str, flags: Sequence[str]) -> str:
    """The path of a shared library, from the cache if it is there."""
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    flags = ["-std=gnu11", "-shared", "-fPIC", "-w", *linking, *flags]
    key = repr([source, flags, toolchain()]).encode()
    return str(disk.entry(".so", key, partial(_build, compiler(), source, flags, key)))


def _build(command: list[str], source: str, flags: list[str], key: bytes, library: Path) -> None:
    import subprocess  # a cached program starts without these two
    from concurrent.futures import ThreadPoolExecutor

    def run(*given: str | Path) -> None:
        done = subprocess.run([*command, *given, *flags], capture_output=True, text=True)
        if done.returncode:
            kept = disk.entry(".c", key, lambda path: path.write_text(source))
            log = done.stderr.replace(str(file), str(kept))[:4000]
            advice = f"If the compiler builds other C programs, report this with the file {kept}."
            raise CompileError(f"{shlex.join(command)} failed:\n{log}", advice=advice)

    (file := library.with_suffix(".c")).write_text(source)
    if (parts := min(config.threads, source.count("#if DF_COMPILES") // _FUNCTIONS_EACH)) < 2:
        return run(file, "-o", library)
    objects = [library.with_suffix(f".{k}.o") for k in range(parts)]
    split = ["-c", str(file), f"-DDF_PARTS={parts}"]
    with ThreadPoolExecutor(parts) as pool:
        jobs = [
            pool.submit(copy_context().run, partial(run, *split, f"-DDF_PART={k}", "-o", out))
            for k, out in enumerate(objects)
        ]
    for job in jobs:
        job.result()
    run(*objects, "-o", library)


def load(path: str) -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(path)
    except OSError as error:
        advice = "Set DATAFLOW_CACHE_DIR to a folder from which programs may be run."
        raise CompileError(
            f"The compiled code could not be loaded: {error}", advice=advice
        ) from None
