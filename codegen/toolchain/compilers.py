"""Which C compiler there is, and the flags that it gets."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from dataflow.cache.disk import stamp
from dataflow.errors import CompileError
from dataflow.settings import config
from dataflow.support import installation, machine

_INSTALL = (
    "Install gcc or clang (Debian and Ubuntu: `apt install gcc`; macOS: `xcode-select --install`) "
    "or this package's extra `zig` (`pip install ziglang`), or name a compiler in DATAFLOW_CC."
)
_MATH = {
    "strict": ["-ffp-contract=off"],
    # A fused multiply-add would move grid points and thresholds by an ulp, for little gain.
    "default": ["-ffp-contract=off"],
    "fast": ["-ffp-contract=fast", "-fassociative-math", "-freciprocal-math", "-fno-signed-zeros"],
}
_SCHEDULING = ("-fschedule-insns", "-fsched-pressure", "-fno-sched-interblock")
# Tuned for an old processor, as it is for any that it does not know, gcc splits them in halves.
_WHOLE_ACCESSES = ("-mno-avx256-split-unaligned-load", "-mno-avx256-split-unaligned-store")
# Flags that only make the code or its build faster, by the word with which a compiler rejects them.
_DISPENSABLE = {
    "align-loops": ("-falign-loops=",),
    **dict.fromkeys(("sched-pressure", "register to spill"), _SCHEDULING),
    "internal compiler error": ("-fno-trapping-math",),  # gcc 12, on some nested selects
    "native": ("-march=native", "-mcpu=native"),
    "split-unaligned": _WHOLE_ACCESSES,
    "prefer-vector-width": ("-mprefer-vector-width=",),
}
# They tell gcc or clang where its parts are, or add to its arguments.
_VARIABLES = ["GCC_EXEC_PREFIX", "COMPILER_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH"]
_VARIABLES += ["CCC_OVERRIDE_OPTIONS", "SDKROOT"]


def compiler() -> list[str]:
    if named := config.cc.strip():
        return _command(named)
    if path := next(filter(None, map(shutil.which, ("gcc", "clang", "cc"))), None):
        return [path]
    if (zig := find_spec("ziglang")) and zig.origin:
        return [os.path.join(os.path.dirname(zig.origin), "zig"), "cc", "-s"]
    raise CompileError("No C compiler was found.", advice=_INSTALL)


def _command(named: str) -> list[str]:
    """A path, spaces and all, or else a command as a shell would split it."""
    try:
        name, *options = [named] if shutil.which(named) else shlex.split(named)
    except ValueError:  # a quote is left open
        name, options = named, []
    if path := shutil.which(os.path.expanduser(name)):
        return [path, *options]
    raise CompileError(f"The C compiler {named!r} was not found.", advice=_INSTALL)


def portable_flags() -> list[str]:
    """Those for any processor, under the current settings."""
    flags = ["-O3", "-fno-math-errno", "-fno-trapping-math", *_MATH[config.math]]
    # Loops arrive as vector code or are meant to stay scalar. Straight-line code may be packed.
    flags += "-fno-tree-vectorize", "-ftree-slp-vectorize"
    flags.append("-Wno-psabi")  # vectors are passed only to functions that are inlined
    # gcc 12 may address an array from a null base, then take the function for one that never runs.
    flags.append("-fno-delete-null-pointer-checks")
    # The compiler would fold these two to other bits than the library gives.
    return flags + [f"-fno-builtin-{name}" for name in ("tgamma", "lgamma", "tgammaf", "lgammaf")]


def program_flags() -> list[str]:
    flags = portable_flags()
    if platform.machine() not in ("x86_64", "AMD64"):
        return [*flags, "-mcpu=native", "-lm"]
    # A short loop that straddles two cache lines can take half as long again.
    flags += "-march=native", "-mprefer-vector-width=512", "-falign-loops=32", "-lm"
    # clang would pack the addresses in a register tile, and no built-in needs packing on x86.
    return [*flags, *(["-fno-slp-vectorize"] if _is_clang() else _WHOLE_ACCESSES)]


def scheduling_flags() -> list[str]:
    """Those that interleave the long dependence chains of inlined math routines."""
    return [] if _is_clang() else list(_SCHEDULING)  # it does so by itself


def _is_clang() -> bool:
    """Tell it from gcc by its name."""
    names = " ".join(map(os.path.basename, compiler()))
    return "clang" in names or "zig" in names


def environment(scratch: Path) -> dict[str, str]:
    """What the compiler writes goes with the build's folder, but for zig's own libraries."""
    variables = dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch))
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", "")
    homeless = {} if os.access(home, os.W_OK) else {"ZIG_GLOBAL_CACHE_DIR": str(scratch)}
    if installation.is_frozen():  # the application's bundled libraries are not the compiler's
        variables["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH_ORIG", "")
    return {**homeless, **os.environ, **variables}


def without_rejected(flags: Sequence[str], log: str) -> list[str]:
    """The flags, less those that a failed build complains of and can do without."""
    rejected = tuple(flag for word, group in _DISPENSABLE.items() if word in log for flag in group)
    return [flag for flag in flags if not flag.startswith(rejected)]


def identity() -> tuple[object, ...]:
    """What a library depends on besides its source and its flags."""
    command = compiler()
    words = [*command, *config.cpu_flags]
    # A wrapper such as ccache names the compiler, or stands ahead of it on the PATH by its name.
    names = [os.path.basename(command[0]), *(word for word in command[1:] if word[:1] != "-")]
    programs = [os.path.join(folder, name) for folder in os.get_exec_path() for name in names]
    files = [file for file in (*programs, *(x.lstrip("@") for x in words)) if os.path.isfile(file)]
    stamps = sorted({stamp(os.path.realpath(file)) for file in files})
    variables = list(map(os.environ.get, _VARIABLES))
    return command, stamps, variables, _glibc(), machine.identity()


def _glibc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        return ""
