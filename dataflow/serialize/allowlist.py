"""The allowlist of functions and classes that a saved graph may name.

The names are part of the file format, so they stay the same when the code moves.
"""

from __future__ import annotations

import builtins
import operator
import random
import sys
import time
import warnings
from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from dataflow.calling import flattening, write_back
from dataflow.calling.encodings import arrays, sparse
from dataflow.frontend.numpy.functions import random as draws
from dataflow.frontend.numpy.functions import special, streams
from dataflow.frontend.numpy.linalg import solvers
from dataflow.frontend.python import text
from dataflow.ir import collectives, pytree
from dataflow.ir.operators import UFUNCS
from dataflow.ir.routines import ROUTINES, scipy_functions

OWN = {
    "dataflow.Applied": pytree.Applied,
    "dataflow.Argument": pytree.Argument,
    "dataflow.Changed": write_back.Changed,
    "dataflow.Column": pytree.Column,
    "dataflow.EncodedArray": arrays.EncodedArray,
    "dataflow.RandomGenerator": flattening.RandomGenerator,
    "dataflow.Returned": collectives.Returned,
    "dataflow.Shared": pytree.Shared,
    "dataflow.SparseMatrix": sparse.SparseMatrix,
    "dataflow.Table": pytree.Table,
    "dataflow.Unchanged": write_back.Unchanged,
    "dataflow.eig": solvers._eig,
    "dataflow.eigvals": solvers._eigvals,
    "dataflow.field": text._field,
    "dataflow.formatted": text._formatted,
    "dataflow.lent": draws._object_at,
    "dataflow.lent_group": write_back.lent,
    "dataflow.lstsq": solvers._lstsq,
    "dataflow.raise": write_back.raise_,
    "dataflow.restored": arrays.restored,
    "dataflow.resumed": streams.resumed,
    "dataflow.seeded": streams.seeded,
    "dataflow.stream": text._stream,
    "dataflow.write_back": write_back.write_back,
}
_BUILTINS = "Ellipsis NotImplemented ascii bool complex dict float format int list print range "
_BUILTINS += "repr slice str str.center str.join str.ljust str.rjust tuple"
_NUMPY = """
    argpartition argsort i0 ndarray.partition ndarray.sort exceptions.AxisError
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float16 float32 float64 complex64 complex128
    fft.fft fft.ifft fft.irfft fft.rfft
    linalg.LinAlgError linalg.cholesky linalg.cond linalg.det linalg.eigh linalg.eigvalsh linalg.inv
    linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd
    polynomial.chebyshev.chebgauss polynomial.hermite.hermgauss polynomial.hermite_e.hermegauss
    polynomial.laguerre.laggauss polynomial.legendre.leggauss
    random.Generator random.RandomState random.default_rng random.seed
"""
_RESULTS = "EigResult EighResult QRResult SVDResult SlogdetResult"
_DRAWS = "uniform gauss normalvariate lognormvariate expovariate randint randrange seed"


def by_name() -> dict[str, Any]:
    """Return the allowed objects by name. SciPy's are included only if it has been imported."""
    return _current_tables()[0]


def name_of(thing: object) -> str | None:
    """Return the name of an allowed object, or None if it is not on the list."""
    return _current_tables()[1].get(id(thing))


def optional_module(name: str) -> str | None:
    """Return the module that the user must import before a name is allowed, if there is one."""
    module = name.rpartition(".")[0]
    is_routine = name in ROUTINES and ROUTINES[name].module == module
    return module if is_routine or module == "scipy.special" else None


def _current_tables() -> tuple[dict[str, Any], dict[int, str]]:
    routines = tuple(scipy_functions().items()) if "scipy" in sys.modules else ()
    return _tables(sys.modules.get("scipy.special"), routines)


@cache
def _tables(
    scipy_special: Any, scipy_routines: tuple[tuple[str, Any], ...]
) -> tuple[dict[str, Any], dict[int, str]]:
    """Build the table from names to objects, and its inverse by `id`."""
    errors = [k for k, v in vars(builtins).items() if is_exception(v) and k == v.__name__]
    table = {
        **OWN,
        **dict(scipy_routines),
        **_members("", builtins, [*_BUILTINS.split(), *errors]),
        **_members("numpy.", np, [*_NUMPY.split(), *sorted(UFUNCS)]),
        **_members("numpy.linalg.", sys.modules["numpy.linalg._linalg"], _RESULTS.split()),
        **_members("operator.", operator, ["add", "mod"]),
        **_members("random.Random.", random.Random, _DRAWS.split()),
        **_members("time.", time, ["monotonic", "perf_counter", "process_time", "sleep", "time"]),
        "numpy.random": np.random.mtrand._rand,  # the generators behind these modules' functions
        "random": random._inst,
        "random.random": random.random,
        "types.SimpleNamespace": SimpleNamespace,
        "warnings.warn_explicit": warnings.warn_explicit,
    }
    for kind in (np.random.Generator, np.random.RandomState):
        methods = [k for k, v in vars(kind).items() if k[0] != "_" and callable(v)]
        table |= _members(f"numpy.random.{kind.__name__}.", kind, methods)
    if scipy_special:
        ufuncs = [k for k, v in vars(scipy_special).items() if isinstance(v, np.ufunc)]
        table |= _members("scipy.special.", scipy_special, [*ufuncs, *special._BROADCASTING])
    return table, {id(thing): name for name, thing in reversed(table.items())}


def _members(prefix: str, owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {prefix + name: operator.attrgetter(name)(owner) for name in names}


def is_exception(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, BaseException)
