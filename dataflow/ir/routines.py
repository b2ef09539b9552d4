"""The routine table: what each `Library` and `HostCall` node computes, and its effects.

Passes ask a node for its routine. Only `routine_for` looks at which Python function is called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from dataflow.ir.effects import Effect, Effects
from dataflow.ir.pytree import Static
from dataflow.support.frozen import Frozen

# The label of a nested graph that has LAPACK redo the ill-conditioned results of an elimination.
LAPACK_RECHECK = "lapack_recheck"
LIN_ALG_ERROR = "numpy.linalg.LinAlgError"
# The generalised ufuncs behind np.fft and np.linalg, with the signatures that C relies on.
_OF_FFT = dict.fromkeys(("fft", "rfft_n_even", "rfft_n_odd"), "(n),()->(m)")
_OF_FFT |= dict.fromkeys(("ifft", "irfft"), "(m),()->(n)")
GUFUNCS = _OF_FFT | {
    **dict.fromkeys(("inv", "cholesky_lo", "cholesky_up"), "(m,m)->(m,m)"),
    **dict.fromkeys(("eigh_lo", "eigh_up"), "(m,m)->(m),(m,m)"),
    **dict.fromkeys(("eigvalsh_lo", "eigvalsh_up"), "(m,m)->(m)"),
    "solve": "(m,m),(m,n)->(m,n)",
    "solve1": "(m,m),(m)->(m)",
    "det": "(m,m)->()",
    "slogdet": "(m,m)->(),()",
    "svd": "(m,n)->(p)",
    "svd_s": "(m,n)->(m,p),(p),(p,n)",
    "svd_f": "(m,n)->(m,m),(p),(n,n)",
}


@cache
def ufunc(name: str) -> Any:
    """Return one of `GUFUNCS`, or None if this NumPy lacks it. They are not public."""
    module = getattr(np.fft, "_pocketfft_umath", None)
    module = module if name in _OF_FFT else getattr(np.linalg, "_umath_linalg", None)
    found = getattr(module, name, None)
    return found if getattr(found, "signature", "").replace(" ", "") == GUFUNCS[name] else None


class Family(StrEnum):
    """The kind of computation that a routine performs."""

    PRODUCT = "product"
    SOLVER = "solver"
    FACTORIZATION = "factorization"
    FFT = "fft"
    SORT = "sort"
    FILTER = "filter"
    DISTANCE = "distance"
    PYTHON = "python"  # not a computation that the compiler knows


_COSTS = {Family.FFT: 15, Family.SORT: 40, Family.SOLVER: 40, Family.FACTORIZATION: 100}


class Routine(Frozen):
    """One kind of call. A pure one depends only on its operands, and changes only its outputs."""

    name: str
    family: Family
    function: str = ""  # its path in `module`, if it is called through Python
    effects: Effects = frozenset()
    errors: frozenset[str] = frozenset()  # the exceptions that it may raise, by name
    on_device: bool = False  # whether CUDA's libraries compute it with NumPy's result
    touches_arrays: bool = True  # whether it may read or write the elements of any array
    module: str = "numpy"
    takes_device_arrays: bool = False  # whether its own callback does, on any GPU
    ufuncs: tuple[str, ...] | None = None  # if C can call it: those whose loops that takes
    cost: int = 1  # in additions, for each element of its operands

    def is_native_for(self, dtypes: Iterable[np.dtype[Any]]) -> bool:
        """Return whether C can call it on arrays of these dtypes, without the interpreter."""
        if self.ufuncs is None or not all(map(ufunc, self.ufuncs)):
            return False
        return not (self.ufuncs and np.dtype(np.float16) in dtypes)  # it has no loop, and C no cast

    @property
    def is_pure(self) -> bool:
        return Effect.OPAQUE not in self.effects

    def runs_on_device(self, target: str) -> bool:
        """Return whether it works in the target's own memory, with no copy to the host."""
        return self.takes_device_arrays or (self.on_device and target == "cuda")


def _of_numpy(
    function: str,
    family: Family,
    on_device: bool = False,
    name: str = "",
    ufuncs: str | None = None,
) -> Routine:
    is_lapack = family in (Family.SOLVER, Family.FACTORIZATION)
    effects = frozenset([Effect.RAISES] if is_lapack else [])
    errors = frozenset([LIN_ALG_ERROR] if is_lapack else [])
    name = name or function.rpartition(".")[2]
    loops = None if ufuncs is None else tuple(ufuncs.split())
    cost = _COSTS[family]
    return Routine(name, family, function, effects, errors, on_device, ufuncs=loops, cost=cost)


def _of_scipy(module: str, family: Family, functions: str) -> list[Routine]:
    """Return a row for each function of a SciPy module. They all check their own arguments."""
    effects = frozenset([Effect.RAISES])
    errors = frozenset(["ValueError", "TypeError", "RuntimeError", LIN_ALG_ERROR])
    return [
        Routine(f"{module}.{function}", family, function, effects, errors, module=module)
        for function in functions.split()
    ]


def _opaque(name: str, *others: Effect, **fields: Any) -> Routine:
    effects = frozenset([Effect.OPAQUE, Effect.RAISES, *others])
    errors = frozenset([BaseException.__name__])
    return Routine(name, Family.PYTHON, "", effects, errors, **fields)


_OF_SCIPY = (
    *_of_scipy(
        "scipy.linalg",
        Family.SOLVER,
        "solve inv det solve_triangular solve_banded cho_solve lu_solve",
    ),
    *_of_scipy(
        "scipy.linalg",
        Family.FACTORIZATION,
        "cholesky cho_factor lu_factor eigh eigvalsh svd svdvals qr expm",
    ),
    *_of_scipy(
        "scipy.fft",
        Family.FFT,
        """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 hfft2 ihfft2
        fftn ifftn rfftn irfftn hfftn ihfftn dct idct dst idst dctn idctn dstn idstn
        next_fast_len""",
    ),
    *_of_scipy(
        "scipy.ndimage",
        Family.FILTER,
        """correlate correlate1d convolve convolve1d uniform_filter uniform_filter1d
        gaussian_filter gaussian_filter1d sobel prewitt laplace minimum_filter minimum_filter1d
        maximum_filter maximum_filter1d median_filter rank_filter percentile_filter""",
    ),
    *_of_scipy("scipy.signal", Family.FILTER, "convolve2d lfilter"),
    *_of_scipy("scipy.spatial.distance", Family.DISTANCE, "cdist pdist squareform"),
)
_TABLE = (
    Routine("matmul", Family.PRODUCT, on_device=True),
    _of_numpy("linalg.solve", Family.SOLVER, on_device=True, ufuncs="solve solve1"),
    _of_numpy("linalg.inv", Family.SOLVER, on_device=True, ufuncs="inv"),
    _of_numpy("linalg.det", Family.SOLVER, on_device=True, ufuncs="det"),
    _of_numpy("linalg.slogdet", Family.FACTORIZATION, on_device=True, ufuncs="slogdet"),
    _of_numpy(
        "linalg.cholesky", Family.FACTORIZATION, on_device=True, ufuncs="cholesky_lo cholesky_up"
    ),
    _of_numpy(
        "linalg.eigvalsh", Family.FACTORIZATION, on_device=True, ufuncs="eigvalsh_lo eigvalsh_up"
    ),
    _of_numpy("linalg.svd", Family.FACTORIZATION, on_device=True, name="svdvals", ufuncs="svd"),
    # On a device, the vectors of these could differ in sign, or a rank could be another.
    _of_numpy("linalg.svd", Family.FACTORIZATION, name="hermitian_svd"),
    _of_numpy("linalg.svd", Family.FACTORIZATION, ufuncs="svd_s svd_f"),
    _of_numpy("linalg.eigh", Family.FACTORIZATION, ufuncs="eigh_lo eigh_up"),
    _of_numpy("linalg.qr", Family.FACTORIZATION),
    _of_numpy("linalg.pinv", Family.FACTORIZATION),
    _of_numpy("", Family.FACTORIZATION, name="lstsq"),  # through a function that pads its results
    _of_numpy("fft.fft", Family.FFT, on_device=True, ufuncs="fft"),
    _of_numpy("fft.ifft", Family.FFT, on_device=True, ufuncs="ifft"),
    _of_numpy("fft.rfft", Family.FFT, on_device=True, ufuncs="rfft_n_even rfft_n_odd"),
    _of_numpy("fft.irfft", Family.FFT, on_device=True, ufuncs="irfft"),
    _of_numpy("ndarray.sort", Family.SORT, ufuncs=""),
    _of_numpy("ndarray.partition", Family.SORT),
    # Two scalars may follow its operands: the least and the greatest place that is read afterwards.
    _of_numpy("argsort", Family.SORT, ufuncs=""),
    _of_numpy("argpartition", Family.SORT),
    *_OF_SCIPY,
    _opaque("callback", Effect.RUNS_USER_CODE),
    _opaque("python"),  # any other function of a library, such as `print` or a random draw
    _opaque("halo", takes_device_arrays=True),  # sends or receives some rows of a rank's block
    _opaque("write_back", touches_arrays=False),  # updates the objects among the arguments
    _opaque("raise", touches_arrays=False),  # makes an exception that carries values
    _opaque("timer", touches_arrays=False),  # the profiler's
)
ROUTINES = {routine.name: routine for routine in _TABLE}


def routine_for(callback: Callable[..., object]) -> Routine:
    """Return the routine that a callback implements. An unknown one counts as the user's code.

    The package's own callables name theirs in the attribute `routine`. A wrapper that arranges the
    arguments has `function` and `arguments`.
    """
    wrapper: Any = callback
    is_wrapper = _is_own(wrapper) and hasattr(wrapper, "arguments")
    function = wrapper.function if is_wrapper else wrapper
    if _is_own(function) and hasattr(function, "routine"):
        return ROUTINES[function.routine]
    if not is_wrapper:
        return ROUTINES["callback"]
    routine = _by_function().get(id(function)) or _scipy_routine(function) or ROUTINES["python"]
    if routine.name == "svd":
        _, _, compute_uv, hermitian = wrapper.arguments.structure.items[0].items
        if hermitian != Static(False):
            return ROUTINES["hermitian_svd"]
        return ROUTINES["svdvals" if compute_uv == Static(False) else "svd"]
    return routine


def static_generator(callback: Any) -> object:
    """Return the random generator of a callback that draws from a constant one."""
    args = callback.arguments.structure.items[0].items
    return args[0].value if args else callback.function.__self__


def _is_own(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("dataflow.")


@cache
def _by_function() -> dict[int, Routine]:
    return {id(attrgetter(x.function)(np)): x for x in _TABLE if x.function and x.module == "numpy"}


def scipy_functions() -> dict[str, Any]:
    """Return SciPy's functions by the name of their routine, from the modules that are imported."""
    found = {x.name: getattr(sys.modules.get(x.module), x.function, None) for x in _OF_SCIPY}
    return {name: function for name, function in found.items() if function is not None}


def _scipy_routine(function: object) -> Routine | None:
    return next((ROUTINES[name] for name, x in scipy_functions().items() if x is function), None)
