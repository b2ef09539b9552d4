"""Where this package's code is stored: in folders, in a zip file or in a frozen application."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from zipimport import zipimporter

# In a checkout two subpackages lie beside the package. Installed, it holds them.
_PACKAGES = ("dataflow", "dataflow.codegen", "dataflow.transformations")


def is_frozen() -> bool:
    """Whether this process is an application that PyInstaller has built."""
    return hasattr(sys, "_MEIPASS")


def own_files() -> Iterator[str]:
    """Yield the files of which one changes whenever this package's code does."""
    if is_frozen():  # its files may be unpacked anew for each run
        yield sys.executable
        return
    for spec in filter(None, map(find_spec, _PACKAGES)):
        if isinstance(spec.loader, zipimporter):
            yield os.path.abspath(spec.loader.archive)
        elif spec.origin:
            yield from _sources_in(Path(spec.origin).resolve().parent)


def _sources_in(home: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(home):  # which does not follow links
        inner[:] = [name for name in inner if name != "__pycache__"]
        yield from (f"{folder}/{x}" for x in names if x.endswith((".py", ".pyc", ".c", ".h")))


def is_installed(file: str) -> bool:
    """Whether a file belongs to some installed package, rather than to the user's project."""
    return "site-packages" in file or "dist-packages" in file
