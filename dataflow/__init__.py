"""An optimising compiler for NumPy programs, for CPUs, OpenCL and CUDA."""

# ruff: noqa: E402
from pathlib import Path as _Path
from typing import TYPE_CHECKING

# A checkout without symbolic links still finds transformations/ and codegen/ beside it.
if (_root := _Path(__file__).parent.parent).joinpath("setup.cfg").exists():
    __path__.append(str(_root))

from dataflow.api.callbacks import callback
from dataflow.api.parallel_range import map as map
from dataflow.derivatives import grad, jvp, value_and_grad, vjp
from dataflow.errors import (
    CompileError,
    DeviceError,
    Error,
    FormatError,
    PerformanceWarning,
    Refused,
    UnsupportedError,
)
from dataflow.jit import program
from dataflow.settings import config
from dataflow.support.lazy import import_on_use as _import_on_use

if TYPE_CHECKING:
    from dataflow.api.annotations import (
        bool_,
        complex64,
        complex128,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        symbol,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from dataflow.api.builder import Builder
    from dataflow.graph import Graph, diff, load
    from dataflow.transformations.framework.registry import transformation

# `map` is public too, but a star import must not hide the builtin.
__all__ = [
    "Builder",
    "CompileError",
    "DeviceError",
    "Error",
    "FormatError",
    "Graph",
    "PerformanceWarning",
    "Refused",
    "UnsupportedError",
    "bool_",
    "callback",
    "complex128",
    "complex64",
    "config",
    "diff",
    "float16",
    "float32",
    "float64",
    "grad",
    "int16",
    "int32",
    "int64",
    "int8",
    "jvp",
    "load",
    "program",
    "symbol",
    "transformation",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "value_and_grad",
    "vjp",
]
_import_on_use(
    globals(),
    "api.annotations",
    "transformations.framework.registry",
    "graph",
    "api.builder",
    also=("ir", "map"),
)
