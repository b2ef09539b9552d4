"""The disk cache: bytes under a hash of all that they depend on.

An entry is one file, which ends in a checksum and is renamed into place. It is read once, and what
was verified is what is used. So nothing takes a lock, and whatever befalls the folder is a miss.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from dataflow.settings import code_settings, config
from dataflow.support import machine

T = TypeVar("T")

_PREFIX, _DIGITS = "df-", 40
_SHARES = 16  # of the limit, by the first digit of a name: a write looks at one share only
_LATELY = 600  # seconds: within them, another use is not worth recording
_OWN = Path(__file__).resolve().parents[1]
_IS_CHECKOUT = _OWN.with_name("setup.cfg").exists()
# In a checkout two subpackages lie beside the package. Installed, it holds them.
_HOMES = [_OWN, *(_OWN.with_name(x) for x in ("codegen", "transformations") if _IS_CHECKOUT)]
_complaints: set[str] = set()


def entry(suffix: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """What is stored under a key. If that is missing or damaged, `make` gives it."""
    if (data := found(suffix, key)) is None:
        store(suffix, key, data := make())
    return data


def found(suffix: str, key: bytes) -> bytes | None:
    name = _name(suffix, key)
    try:
        # The folder may be swapped after its check, so the open file is checked too.
        with open(path := _folder() / name, "rb", opener=_opener) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            sealed = file.read(min(status.st_size, _share()))
    except OSError:
        return None
    if (data := sealed[:-_DIGITS]) + _seal(name, data) != sealed:
        return None
    if time.time() - status.st_mtime > _LATELY:
        with suppress(OSError):
            os.utime(path)
    return data


def store(suffix: str, key: bytes, data: bytes) -> None:
    # Once the package has been replaced, this process may run a mixture of two versions.
    if _own_version() == _IMPORTED_VERSION:
        _write(name := _name(suffix, key), data + _seal(name, data))


def loaded(
    suffix: str,
    key: bytes,
    make: Callable[[], bytes],
    load: Callable[[bytes], T],
    rejection: type[Exception],
) -> T:
    """A binary as a driver loads it. One that the driver rejects is made again."""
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
    """Those that the cache has put in its folder, drafts included. Others may be the user's."""
    own = {}
    for path in config.cache_dir.glob(_PREFIX + digit + "[0-9a-f]" * (_DIGITS - len(digit)) + ".*"):
        with suppress(OSError):  # another process is removing it
            own[path] = path.lstat()
    return own


def compiler_context() -> tuple[object, ...]:
    """What the compiler's decisions depend on, besides the program and the recipes."""
    return code_settings(), machine.tuning(), sys.version, np.__version__, _IMPORTED_VERSION


def stamp(path: str) -> tuple[object, ...]:
    """It changes with a file's content. Installers set the time of modification as they like."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _own_version() -> str:
    """It changes with any edit to this package."""
    return _digest(repr(sorted(map(stamp, _own_sources()))).encode())


def _own_sources() -> Iterator[str]:
    for home in _HOMES:
        for folder, inner, names in os.walk(home):  # which does not follow links
            inner[:] = [name for name in inner if name != "__pycache__"]
            yield from (f"{folder}/{x}" for x in names if x.endswith((".py", ".pyc", ".c", ".h")))


def _write(name: str, data: bytes) -> Path | None:
    """Under another name first, so that nobody sees half of it."""
    try:
        if len(data) > _share():
            raise OSError(f"an entry of {len(data)} bytes needs a larger max_cache_bytes")
        draft = (path := _folder() / name).with_name(f"{name}.{os.urandom(8).hex()}")
        _make_room(name.removeprefix(_PREFIX)[0], len(data))
        try:
            with open(draft, "xb", opener=_opener) as file:
                file.write(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except FileNotFoundError:  # another process is clearing the cache
        return None
    except OSError as error:
        _complain(error)
        return None
    return path


def _make_room(digit: str, wanted: int) -> None:
    """Remove what was used longest ago, in one share."""
    room = _share() - wanted
    for path, status in sorted(files(digit).items(), key=lambda item: -item[1].st_mtime_ns):
        if (room := room - status.st_size) < 0:
            with suppress(OSError):
                path.unlink()


def _share() -> int:
    return config.max_cache_bytes // _SHARES


def _folder() -> Path:
    """Its files are loaded as code, so it must be the user's alone."""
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
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)  # a pipe would never answer


def _complain(error: OSError) -> None:
    cause = f"{error.strerror} in {config.cache_dir}" if error.strerror else str(error)
    if cause not in _complaints:
        _complaints.add(cause)
        warnings.warn(
            f"dataflow cannot add to its cache: {cause}. Mend that or set DATAFLOW_CACHE_DIR; "
            "until then each process compiles afresh.",
            stacklevel=1,
        )


def _name(suffix: str, key: bytes) -> str:
    return f"{_PREFIX}{_digest(key)}{suffix}"


def _seal(name: str, data: bytes) -> bytes:
    """With the name in it, so that no entry passes for another."""
    return _digest(name.encode() + data).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


_IMPORTED_VERSION = _own_version()
