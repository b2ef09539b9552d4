"""The calls to NumPy that have a routine in C. Each gives its file there, and a call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.ir.names import stem
from dataflow.ir.nodes import HostCall
from dataflow.ir.pytree import Group, Leaf, Structure
from dataflow.ir.sdfg import SDFG

Call = tuple[Any, ...]  # a file, a function and its arguments
NEED_LAPACK = "spectra.h"
_WORDS = ("backward", "ortho", "forward", "L", "U", "l", "u")


def _transform(kind: str, _: Any, a: str, n: Any, axis: int, norm: str | None, out: str) -> Call:
    return "fft.h", "df_transform", kind, out, a, n, axis, f"DF_{norm or 'backward'}".upper()


def _sort(results: list[str], a: str, *_: Any, **__: Any) -> Call:
    """Sorted is partitioned, and a stable order is right for every kind."""
    return ("sort.h", "df_argsort", *results, a) if results else ("sort.h", "df_sort", a)


def _linear(function: str, results: list[str], *operands: str) -> Call:
    return "linalg.h", function, *results, *operands


def _cholesky(results: list[str], a: str, upper: Any) -> Call:
    return "linalg.h", "df_cholesky", *results, a, upper if type(upper) is str else int(bool(upper))


def _eigh(results: list[str], a: str, triangle: str) -> Call:
    return NEED_LAPACK, "df_eigh", *[*results, "0"][:2], a, f"'{triangle.upper()}'"


def _svd(results: list[str], a: str, *_: Any) -> Call:
    return NEED_LAPACK, "df_svd", *(results if len(results) > 1 else ["0", *results, "0"]), a


_IN_C: dict[str, Callable[..., Call]] = {
    **{
        name: partial(_transform, f"DF_{name.upper()}") for name in ("fft", "ifft", "rfft", "irfft")
    },
    **dict.fromkeys(("sort", "partition", "argsort", "argpartition"), _sort),
    **{name: partial(_linear, f"df_{name}") for name in ("solve", "inv", "det", "slogdet")},
    "cholesky": _cholesky,
    **dict.fromkeys(("eigh", "eigvalsh"), _eigh),
    **dict.fromkeys(("svd", "svdvals"), _svd),
}


def routine_of(sdfg: SDFG, node: HostCall) -> Callable[..., Call] | None:
    """It takes the C text of the results, then the call's own arguments."""
    callback: Any = sdfg.signature.callbacks[node.function]
    routine = _IN_C.get(node.routine)
    if routine not in (None, _sort) and not _is_plain(callback.arguments.structure):
        return None
    is_half = any(memlet.dtype == np.float16 for memlet in node.written)
    return None if is_half and routine is not _sort else routine


def _is_plain(part: Structure) -> bool:
    """Static arguments go into the code, and a saved graph may have any in the place of these."""
    if isinstance(part, Group):
        return all(map(_is_plain, part.items))
    if isinstance(part, Leaf) or isinstance(part.value, int | np.integer | np.bool_ | None):
        return True
    return isinstance(part.value, str) and part.value in _WORDS


def refusal(node: HostCall) -> UnsupportedError:
    cause = f"This call of `{stem(node.function)}` needs Python, so it cannot be exported."
    advice = (
        "Pass its result as an argument, or make the call in a `df.callback`, "
        "which becomes a function pointer."
    )
    return UnsupportedError(cause, node.source, advice)
