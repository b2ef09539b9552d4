"""Prints float64 as calls to float64.h, for OpenCL devices that have none of their own.

A float32 program needs it too: sums are taken in float64, and Python's own floats have that type.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from dataflow.codegen.c.expressions import FLOAT32, DType, Speller, held
from dataflow.codegen.c.sources import packaged
from dataflow.errors import DeviceError
from dataflow.ir.expr import BOOL, FLOAT64
from dataflow.ir.index import INT64
from dataflow.ir.operators import OPERATORS

_COMPLEX = np.dtype(np.complex64), np.dtype(np.complex128)
_BY_SIGN = {operator.infix: name for name, operator in OPERATORS.items() if operator.infix}


@cache
def _library() -> str:
    return packaged("gpu/float64.h")


class SoftwareFloat64(Speller):
    """Holds a float64 as a struct of its bits, so that no operator of C can take it by mistake."""

    def type(self, dtype: DType) -> str:
        if dtype != FLOAT64:
            return super().type(dtype)
        if "df_f64" not in self.definitions:
            self.definitions["df_f64"] = "typedef struct { ulong bits; } df_f64;"
            for each in _COMPLEX:
                self.type(each)
            self.definitions["float64.h"] = _library()
        return "df_f64"

    def constant(self, value: Any) -> str:
        if value.dtype != FLOAT64:
            return super().constant(value)
        return f"(({self.type(FLOAT64)}){{{int(value.view(np.uint64)):#x}ul}})"

    def by_sign(self, sign: str, dtype: DType, *args: str) -> str:
        if dtype != FLOAT64:
            return super().by_sign(sign, dtype, *args)
        operator = "negative" if len(args) == 1 else _BY_SIGN[sign]
        return f"{self._from_library(f'{operator}_f64')}({', '.join(args)})"

    def library_function(self, function: str, dtype: DType) -> str:
        if dtype != FLOAT64:
            return super().library_function(function, dtype)
        return self._from_library(f"{'absolute' if function == 'fabs' else function}_f64")

    def _define(self, name: str, body: str, given: list[DType], result: DType) -> str:
        if any(dtype.char in "dD" for dtype in (*given, result)):
            return self._from_library(name)
        return super()._define(name, body, given, result)

    def cast(self, text: str, old: DType, new: DType) -> str:
        if (held(old), new) in ((FLOAT32, FLOAT64), (FLOAT64, FLOAT32)):
            name = "f32_to_f64" if new == FLOAT64 else "f64_to_f32"
            return f"{self._from_library(name)}({text})"
        is_short_integer = old == BOOL or (old.kind in "iu" and old.itemsize < 8)
        return super().cast(text, INT64 if is_short_integer and new == FLOAT64 else old, new)

    def _from_library(self, name: str) -> str:
        self.type(FLOAT64)
        if f" df_{name}(" not in _library():
            operation = name.removesuffix("_f64").removesuffix("_c128")
            cause = f"The device has no float64, and `{operation}` has no software form for it."
            advice = "Compute that in float32, or choose another device or target."
            raise DeviceError(cause, advice=advice)
        return f"df_{name}"
