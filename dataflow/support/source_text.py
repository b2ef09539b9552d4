"""The text that a function was compiled from."""

from __future__ import annotations

import linecache
from contextlib import suppress
from importlib.util import decode_source
from types import FunctionType
from zipimport import zipimporter


def source_text(function: FunctionType) -> str:
    """Return the text of the whole file or notebook cell that defines a function, or ""."""
    file, loader = function.__code__.co_filename, function.__globals__.get("__loader__")
    if isinstance(loader, zipimporter):  # it would give linecache any file as plain UTF-8
        with suppress(OSError):
            return decode_source(loader.get_data(file))
    return "".join(linecache.getlines(file, function.__globals__))
