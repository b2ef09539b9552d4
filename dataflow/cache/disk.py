"""The disk cache: bytes stored under a hash of all that they depend on.

An entry is one file, which ends in a checksum and is renamed into place. It is read once, so the
bytes that were verified are those that are used. No lock is needed, and any damage is a miss.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from dataflow.settings import code_settings, config
from dataflow.support import installation, machine

T = TypeVar("T")

_PREFIX, _DIGITS = "df-", 40
_SHARDS = 16  # by the first digit of a name, so that a write scans only one shard
_TOUCH_INTERVAL = 600  # seconds between updates of an entry's time of last use
_warned: set[str] = set()


def entry(suffix: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """Return the bytes under a key. If they are missing or damaged, `make` and store them."""
    if (data := found(suffix, key)) is None:
        store(suffix, key, data := make())
    return data


def found(suffix: str, key: bytes) -> bytes | None:
    """Return the verified bytes under a key, or None."""
    name = _name(suffix, key)
    try:
        # The folder may be swapped after its check, so the open file is checked too.
        with open(path := _folder() / name, "rb", opener=_opener) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            contents = file.read(min(status.st_size, _shard_limit()))
    except OSError:
        return None
    if (data := contents[:-_DIGITS]) + _checksum(name, data) != contents:
        return None
    if time.time() - status.st_mtime > _TOUCH_INTERVAL:
        with suppress(OSError):
            os.utime(path)
    return data


def store(suffix: str, key: bytes, data: bytes) -> None:
    """Store bytes under a key. A failure gives at most a warning."""
    # Once the package has been replaced, this process may run a mixture of two versions.
    if list(map(stamp, _SOURCES)) == _IMPORTED:
        _write(name := _name(suffix, key), data + _checksum(name, data))


def loaded(
    suffix: str,
    key: bytes,
    make: Callable[[], bytes],
    load: Callable[[bytes], T],
    rejection: type[Exception],
) -> T:
    """Pass a cached binary to a driver's `load`, and build it again if the driver rejects it."""
    if (binary := found(suffix, key)) is not None:
        with suppress(rejection):
            return load(binary)
    store(suffix, key, binary := make())
    return load(binary)


def kept(suffix: str, source: str) -> str:
    """Save a source for a person to read, and say where it is."""
    data = source.encode(errors="backslashreplace")
    return str(_write(_name(suffix, data), data) or "which the setting dump_code writes")


def files(digit: str = "") -> dict[Path, os.stat_result]:
    """Return the cache's own files, temporary ones included. Others may be the user's."""
    own = {}
    for path in config.cache_dir.glob(_PREFIX + digit + "[0-9a-f]" * (_DIGITS - len(digit)) + ".*"):
        with suppress(OSError):  # another process is removing it
            own[path] = path.lstat()
    return own


def compiler_context() -> tuple[object, ...]:
    """Return what the compiler's decisions depend on, besides the program and the recipes."""
    return code_settings(), machine.tuning(), sys.version, np.__version__, _IMPORTED_VERSION


def compiler_must_run() -> bool:
    """Whether a setting asks for output or checks from the passes, which a cache hit would skip."""
    return bool(config.debugprint or config.validate or config.dump_ir)


def stamp(path: str) -> tuple[object, ...]:
    """Return a key that changes with a file's content. It has ctime, as installers set mtime."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _write(name: str, data: bytes) -> Path | None:
    """Write a file atomically, by renaming a temporary one. Return its path, or None."""
    try:
        if len(data) > _shard_limit():
            raise OSError(f"an entry of {len(data)} bytes needs a larger max_cache_bytes")
        temporary = (path := _folder() / name).with_name(f"{name}.{os.urandom(8).hex()}")
        _make_room(name.removeprefix(_PREFIX)[0], len(data))
        try:
            with open(temporary, "xb", opener=_opener) as file:
                file.write(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except FileNotFoundError:  # another process is clearing the cache
        return None
    except OSError as error:
        _warn_once(error)
        return None
    return path


def _make_room(digit: str, wanted: int) -> None:
    """Evict the least recently used entries of one shard, until `wanted` bytes are free."""
    room = _shard_limit() - wanted
    for path, status in sorted(files(digit).items(), key=lambda item: -item[1].st_mtime_ns):
        if (room := room - status.st_size) < 0:
            with suppress(OSError):
                path.unlink()


def _shard_limit() -> int:
    return config.max_cache_bytes // _SHARDS


def _folder() -> Path:
    """Create the cache's folder, and check that it is private: its files are loaded as code."""
    try:
        (folder := config.cache_dir).mkdir(0o700, parents=True, exist_ok=True)
    except (FileNotFoundError, RuntimeError) as error:  # as in /proc; or the user has no home
        raise OSError(str(error)) from None
    if not _is_private(folder.stat()):
        raise OSError(f"{folder} must belong to you, and be closed to others (`chmod go-w`)")
    return folder


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _opener(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)  # a FIFO would block


def _warn_once(error: OSError) -> None:
    """Warn that the cache cannot be written, once for each cause."""
    cause = f"{error.strerror} in {config.cache_dir}" if error.strerror else str(error)
    if cause not in _warned:
        _warned.add(cause)
        warnings.warn(
            f"dataflow cannot add to its cache: {cause}. Fix that or set DATAFLOW_CACHE_DIR; "
            "until then each process compiles afresh.",
            stacklevel=1,
        )


def _name(suffix: str, key: bytes) -> str:
    return f"{_PREFIX}{_digest(key)}{suffix}"


def _checksum(name: str, data: bytes) -> bytes:
    """Return an entry's checksum. It covers the name, so that no entry passes for another."""
    return _digest(name.encode() + data).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


_SOURCES = sorted(set(installation.own_files()))
_IMPORTED = list(map(stamp, _SOURCES))
_IMPORTED_VERSION = _digest(repr(_IMPORTED).encode())  # it changes with any edit to this package
