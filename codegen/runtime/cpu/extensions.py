"""Builds the C files that use the binary interfaces of Python and NumPy."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from dataflow.codegen.toolchain import build
from dataflow.errors import HALF_WRITTEN

HEADERS = ("cpu/call.h", "runtime/cpu/python.h", "runtime/cpu/entry.h")


def built(source: str, flags: Sequence[str] = ()) -> ctypes.PyDLL:
    """Build and load C that uses Python's interface, as `HEADERS` declare it."""
    defined = [f"-DDF_{k.__name__.upper()}_HEAD={k.__basicsize__}" for k in (object, tuple)]
    defined.append(f'-DDF_HALF_WRITTEN="{HALF_WRITTEN}"')
    common = ["-O2", "-fno-strict-aliasing", "-pthread"]
    return build.load(build.library(source, [*common, *defined, *flags]))


def numpy_table() -> object:
    """Return the capsule of NumPy's C API.

    NumPy's own `import_array` reads it from this attribute, so its ABI includes the name.
    """
    return np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
