"""An optimising compiler for NumPy programs, for CPUs, OpenCL and CUDA."""

from pathlib import Path as _Path

# A checkout without symbolic links still finds transformations/ and codegen/ beside it.
if (_root := _Path(__file__).parent.parent).joinpath("setup.cfg").exists():
    __path__.append(str(_root))

from dataflow.callbacks import callback  # noqa: E402
from dataflow.errors import (  # noqa: E402
    CompileError,
    DeviceError,
    Error,
    FormatError,
    Refused,
    UnsupportedError,
)
from dataflow.explicit import map  # noqa: E402
from dataflow.graph import Graph  # noqa: E402
from dataflow.jit import program  # noqa: E402
from dataflow.settings import config  # noqa: E402
from dataflow.transformations.registry import transformation  # noqa: E402

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "FormatError",
    "Graph",
    "Refused",
    "UnsupportedError",
    "callback",
    "config",
    "map",
    "program",
    "transformation",
]
