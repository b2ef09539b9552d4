"""The disk cache. An entry is named by a hash of all that it depends on, and never changes."""

from __future__ import annotations

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from dataflow.settings import config

T = TypeVar("T")


def entry(suffix: str, key: bytes, make: Callable[[Path], object]) -> Path:
    """The file for a key. If it is missing or damaged, `make` writes it, under another name."""
    path = _folder(config.cache_dir.absolute()) / f"{_digest(key)}{suffix}"
    seal = path.with_name(f"{path.name}.sha")
    with suppress(OSError):
        if _digest(path.read_bytes()) == seal.read_text(errors="replace"):
            return path
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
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
        path.with_name(f"{path.name}.sha").unlink(missing_ok=True)
        return load(entry(suffix, key, make).read_bytes())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:40]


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
def _stand_in(wanted: Path) -> tempfile.TemporaryDirectory[str]:
    warnings.warn(
        f"dataflow cannot keep its cache in {wanted}, which must be writeable by you and not by "
        "everyone. Set DATAFLOW_CACHE_DIR; until then each process compiles afresh.",
        stacklevel=1,
    )
    return tempfile.TemporaryDirectory(prefix="dataflow-")
