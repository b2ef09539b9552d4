"""Writes an export's files without overwriting anything of the user's.

Each file ends with a checksum of the rest, which distinguishes it from a user's file and from an
edited one.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from dataflow.errors import Error

_MARK = b" Written by dataflow, which replaces this file only while it has the checksum "


class WouldOverwrite(Error, FileExistsError):
    """A file of the user's is in the way. Nothing has been written."""


def write(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of the files, or none if any would replace a user's file."""
    contents = {
        folder / name: _signed(text.encode(), name.endswith(".txt")) for name, text in files.items()
    }
    inner = sorted({path.parent for path in contents} - {folder})
    blocked = [x for x in (folder, *inner) if os.path.lexists(x) and not x.is_dir()]
    blocked += [x for x in inner if x.is_symlink()]
    blocked += [x for x in contents if os.path.lexists(x) and not _is_untouched(x)]
    if blocked:
        listed = "".join(f"\n  {path}" for path in blocked)
        cause = f"Export did not write these, or they have been edited since:{listed}"
        raise WouldOverwrite(
            cause, advice="Nothing was written. Move them, or choose another folder."
        )
    for path, data in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and path.read_bytes() == data):  # so that make need not rebuild
            path.write_bytes(data)


def _signed(body: bytes, is_cmake: bool) -> bytes:
    """Append the checksum comment."""
    digest = hashlib.sha256(body).hexdigest()[:16].encode()
    return body + (b"\n#" if is_cmake else b"\n//") + _MARK + digest + b"\n"


def _is_untouched(path: Path) -> bool:
    """Whether a path is a file that an earlier export wrote, and that has not been edited."""
    if path.is_symlink() or not path.is_file():
        return False
    data = path.read_bytes()
    return data == _signed(data[:-1].rpartition(b"\n")[0], path.suffix == ".txt")
