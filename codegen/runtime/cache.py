"""The disk cache. An entry is named by a hash of all that it depends on, and never changes."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from dataflow import machine
from dataflow.settings import code_settings, config

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

T = TypeVar("T")

_DIGITS = 40  # of a hash
_OWN, _CODEGEN = Path(machine.__file__).resolve().parent, Path(__file__).resolve().parents[1]
# In a checkout these lie side by side. Installed, the first holds the others.
_HOMES = [
    _OWN,
    *([] if _CODEGEN.parent == _OWN else [_CODEGEN, _CODEGEN.with_name("transformations")]),
]


def entry(suffix: str, key: bytes, make: Callable[[Path], object]) -> Path:
    """The file for a key. If it is missing or damaged, `make` writes it."""
    return found(suffix, key) or store(suffix, key, make)


def found(suffix: str, key: bytes) -> Path | None:
    return path if is_intact(path := _path(suffix, key)) else None


def is_intact(path: Path | str) -> bool:
    try:
        return _digest(Path(path).read_bytes()) == _seal(path).read_text(errors="replace")
    except OSError:
        return False


def store(suffix: str, key: bytes, make: Callable[[Path], object]) -> Path:
    """`make` writes the file under another name, so that nobody sees half of it."""
    seal = _seal(path := _path(suffix, key))
    with _scratch(path.parent) as scratch:
        make(draft := Path(scratch) / path.name)
        (draft_seal := Path(scratch) / seal.name).write_text(_digest(draft.read_bytes()))
        draft.replace(path)
        draft_seal.replace(seal)
    return path


def loaded(
    suffix: str,
    key: bytes,
    make: Callable[[Path], object],
    load: Callable[[bytes], T],
    rejection: type[Exception],
) -> T:
    """A binary as a driver loads it. One that the driver rejects is made again."""
    binary = (path := entry(suffix, key, make)).read_bytes()
    try:
        return load(binary)
    except rejection:
        _seal(path).unlink(missing_ok=True)
        return load(entry(suffix, key, make).read_bytes())


def files() -> dict[Path, int]:
    """The size of each file that the cache has put in its folder. Others may be the user's."""
    sizes = {}
    for path in config.cache_dir.glob("[0-9a-f]" * _DIGITS + ".*"):
        with suppress(FileNotFoundError):  # another process is clearing it
            sizes[path] = path.stat().st_size
    return sizes


def circumstances() -> tuple[object, ...]:
    """What the compiler's decisions depend on, besides the program and the recipes."""
    return code_settings(), machine.tuning(), np.__version__, _own_version()


@cache
def _own_version() -> str:
    """It changes with any edit to this package."""
    files = []
    for home in _HOMES:
        for folder, inner, names in os.walk(home):  # which does not follow links
            inner[:] = [name for name in inner if name != "__pycache__"]
            for name in names:
                if name.endswith((".py", ".pyc", ".c", ".h")):
                    status = os.stat(f"{folder}/{name}")
                    files.append((folder, name, status.st_size, status.st_mtime_ns))
    return _digest(repr(sorted(files)).encode())


def _path(suffix: str, key: bytes) -> Path:
    return _folder(config.cache_dir.absolute()) / f"{_digest(key)}{suffix}"


def _seal(path: Path | str) -> Path:
    return Path(f"{path}.sha")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def _folder(wanted: Path) -> Path:
    """Its files are loaded as code, so it must be the user's alone."""
    try:
        wanted.mkdir(0o700, parents=True, exist_ok=True)
        status = wanted.stat()
        if (
            status.st_uid == os.getuid()
            and not status.st_mode & 0o002
            and os.access(wanted, os.W_OK)
        ):
            return wanted
    except OSError:
        pass
    return Path(_stand_in(wanted).name)


@cache
def _stand_in(wanted: Path) -> TemporaryDirectory[str]:
    warnings.warn(
        f"dataflow cannot keep its cache in {wanted}, which must be writeable by you and not by "
        "everyone. Set DATAFLOW_CACHE_DIR; until then each process compiles afresh.",
        stacklevel=1,
    )
    return _scratch(None)


def _scratch(inside: Path | None) -> TemporaryDirectory[str]:
    import tempfile  # a cached program starts without it

    return tempfile.TemporaryDirectory(prefix="dataflow-", dir=inside)
