"""Maps library routines to their C versions in the export runtime."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.ir.names import stem
from dataflow.ir.nodes import HostCall
from dataflow.ir.pytree import Static, Structure, parts_of
from dataflow.ir.sdfg import SDFG

Call = tuple[Any, ...]  # a file, a function and its arguments
NEED_LAPACK = "spectra.h"
_SAFE_STRINGS = ("backward", "ortho", "forward", "L", "U", "l", "u")


def _transform(kind: str, _: Any, a: str, n: Any, axis: int, norm: str | None, out: str) -> Call:
    return "fft.h", "df_transform", kind, out, a, n, axis, f"DF_{norm or 'backward'}".upper()


def _sort(results: list[str], a: str, *_: Any, **__: Any) -> Call:
    """Map any sort or partition to the stable sort, whose result is valid for all of them."""
    return "sort.h", "df_sort", *(results or ["0"]), a


def _solve(results: list[str], a: str, b: str = "0") -> Call:
    return "linalg.h", "df_solve", *results, a, b


def _slogdet(results: list[str], a: str) -> Call:
    return "linalg.h", "df_slogdet", *[*results, "0"][:2], a


def _cholesky(results: list[str], a: str, upper: Any) -> Call:
    return "linalg.h", "df_cholesky", *results, a, upper if type(upper) is str else int(bool(upper))


def _eigh(results: list[str], a: str, triangle: str) -> Call:
    return NEED_LAPACK, "df_eigh", *[*results, "0"][:2], a, f"'{triangle.upper()}'"


def _svd(results: list[str], a: str, *_: Any) -> Call:
    return NEED_LAPACK, "df_svd", *(results if len(results) > 1 else ["0", *results, "0"]), a


_IN_C: dict[str, Callable[..., Call]] = {
    **{x: partial(_transform, f"DF_{x.upper()}") for x in ("fft", "ifft", "rfft", "irfft")},
    **dict.fromkeys(("sort", "partition", "argsort", "argpartition"), _sort),
    **dict.fromkeys(("solve", "inv"), _solve),
    **dict.fromkeys(("det", "slogdet"), _slogdet),
    "cholesky": _cholesky,
    **dict.fromkeys(("eigh", "eigvalsh"), _eigh),
    **dict.fromkeys(("svd", "svdvals"), _svd),
}


def routine_of(sdfg: SDFG, node: HostCall) -> Callable[..., Call] | None:
    """Return a function that builds the C call for a node, or None if there is no C version.

    That function takes the C text of the results, then the call's own arguments.
    """
    callback: Any = sdfg.signature.callbacks[node.function]
    routine = _IN_C.get(node.routine)
    if routine not in (None, _sort) and not _has_safe_constants(callback.arguments.structure):
        return None
    is_half = any(memlet.dtype == np.float16 for memlet in node.written)
    return None if is_half and routine is not _sort else routine


def _has_safe_constants(structure: Structure) -> bool:
    """Whether every static argument is safe to print as C. A saved graph may hold any value."""
    constants = (x.value for x in parts_of(structure) if isinstance(x, Static))
    others = (x for x in constants if not isinstance(x, int | np.integer | np.bool_ | None))
    return all(isinstance(x, str) and x in _SAFE_STRINGS for x in others)


def refusal(node: HostCall) -> UnsupportedError:
    """Return the error for a call that only Python can make."""
    cause = f"This call of `{stem(node.function)}` needs Python, so it cannot be exported."
    advice = (
        "Pass its result as an argument, or make the call in a `df.callback`, "
        "which becomes a function pointer."
    )
    return UnsupportedError(cause, node.source, advice)
