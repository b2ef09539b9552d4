"""Builds the part of the C runtime that calls NumPy's routines, and hands it their addresses."""

from __future__ import annotations

import ctypes
import re
from ctypes import c_int64, c_void_p, py_object
from functools import cache
from typing import Any

import numpy as np

from dataflow.codegen.c.sources import packaged
from dataflow.codegen.runtime.cpu import extensions
from dataflow.ir.routines import GUFUNCS, ufunc

_SOURCES = "stacks ufunc_loops keys selection sorts generators draws"
# The C function for a distribution is `random_` and its name, but for these.
_SAMPLERS = {
    "random": "standard_uniform",
    "standard_normal": "standard_normal_fill",
    "standard_exponential": "standard_exponential_fill",
    "shuffle": "interval",
    "integers": "bounded_uint64_fill",
}
_TWISTER = np.dtype([("words", "u4", 624), ("position", "i8"), ("spare", "i8", 2)])


def address(has_draws: bool) -> int:
    """Return the address of the runtime's `df_routines`."""
    if has_draws:
        _find_samplers()
    return ctypes.addressof(c_void_p.in_dll(_library(), "df_routines"))


@cache
def _library() -> ctypes.PyDLL:
    paths = [
        *extensions.HEADERS,
        "cpu/routines.h",
        *(f"runtime/cpu/{x}.c" for x in _SOURCES.split()),
    ]
    library = extensions.built("\n".join(map(packaged, paths)), ["-ffp-contract=off", "-lm"])
    library.df_find_dtypes(py_object(extensions.numpy_table()))
    library.df_find_ufuncs(py_object(tuple(map(ufunc, GUFUNCS))))
    return library


@cache
def _find_samplers() -> None:
    """Look up NumPy's distributions, in the library that its documentation gives for CFFI."""
    library, numpys = _library(), ctypes.CDLL(np.random._generator.__file__)
    listed = re.findall(r"DF_RANDOM,.*?DF_INTEGERS", packaged("cpu/routines.h"), re.DOTALL)[0]
    names = re.findall(r"df_(\w+)", listed.lower())
    found = (getattr(numpys, f"random_{_SAMPLERS.get(name, name)}", 0) for name in names)
    library.df_start_generators(c_int64(_spare_offset(library)))
    table = (c_void_p * len(names)).in_dll(library, "df_samplers")
    table[:] = [ctypes.cast(function, c_void_p).value for function in found]


def _spare_offset(library: Any) -> int:
    """Find where a RandomState keeps its spare normal number, by watching it change.

    Gives 0, which leaves its draws to Python, if that fails or if NumPy's build rounds otherwise.
    """
    generator, twister, ours = np.random.RandomState(0), np.zeros((), _TWISTER), np.empty(65)
    state: Any = generator.get_state(legacy=False)
    twister["words"], twister["position"] = state["state"]["key"], state["state"]["pos"]
    library.df_polar_normals(*(c_void_p(x.ctypes.data) for x in (twister, ours)), c_int64(65))
    if not np.array_equal(ours, generator.normal(0.1, 0.7, 65)):
        return 0
    memory = ctypes.string_at(id(generator), np.random.RandomState.__basicsize__)
    return max(memory.find(np.array([1, twister["spare"][1]]).tobytes()), 0)
