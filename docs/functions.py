"""The public names of the functions in the frontend's registry."""

import importlib
from collections.abc import Hashable

import numpy as np
import numpy.testing  # noqa: F401
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.spatial.distance
import scipy.special  # noqa: F401  (their functions register once they are imported)

import dataflow.frontend.build_graph  # noqa: F401  (it imports every module that registers functions)
from dataflow.frontend.numpy.primitives.attributes import method_named
from dataflow.frontend.registry import IMPLEMENTATIONS, PRIMITIVES, register_imported

register_imported()
REGISTERED = PRIMITIVES | IMPLEMENTATIONS
_SERIES = ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")
NUMERICAL = (
    *("numpy", "numpy.ndarray", "numpy.linalg", "numpy.fft", "numpy.emath"),
    *(f"numpy.polynomial.{series}" for series in _SERIES),
    *("numpy.lib.stride_tricks", "numpy.lib.array_utils"),
    *("numpy.random", "numpy.random.Generator", "numpy.random.RandomState"),
    *("math", "cmath", "scipy.special"),
    *("scipy.linalg", "scipy.fft", "scipy.ndimage", "scipy.signal", "scipy.spatial.distance"),
)
GENERAL = (
    *("builtins", "builtins.int", "builtins.float", "builtins.complex", "builtins.str"),
    *("builtins.list", "builtins.tuple", "builtins.dict", "collections", "heapq", "copy"),
    *("dataclasses", "itertools", "functools", "operator", "random", "time", "warnings"),
    *("sys", "numpy.testing", "scipy.sparse"),
)
UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")


def resolved(path):
    try:
        return importlib.import_module(path)
    except ImportError:
        owner, _, name = path.rpartition(".")
        return getattr(resolved(owner), name)


def functions_of(path):
    """The functions of a module or a class that compile, by name."""
    owner = resolved(path)
    if owner is np.ndarray:
        members = {name: method_named(name) for name in dir(owner)}
    elif path.startswith("scipy."):  # without what these modules import for their own use
        members = {name: vars(owner).get(name) for name in owner.__all__}
    else:
        members = vars(owner)
    return {
        name: function
        for name, function in sorted(members.items())
        if not name.startswith("_") and callable(function) and isinstance(function, Hashable)
        if getattr(function, "__func__", function) in REGISTERED
    }


def methods_of(ufunc):
    methods = {name: getattr(ufunc, name) for name in UFUNC_METHODS}
    return {name: method for name, method in methods.items() if method in REGISTERED}
