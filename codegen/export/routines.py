"""The calls to NumPy that have a routine in C. Each gives its file there, and a call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.ir.names import stem
from dataflow.ir.nodes import HostCall
from dataflow.ir.pytree import Group, Leaf, Static, Structure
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


def _table() -> dict[Any, Callable[..., Call]]:
    fft, linalg = np.fft, np.linalg
    return {
        **{
            f: partial(_transform, f"DF_{f.__name__.upper()}")
            for f in (fft.fft, fft.ifft, fft.rfft, fft.irfft)
        },
        **dict.fromkeys(
            (np.ndarray.sort, np.ndarray.partition, np.argsort, np.argpartition), _sort
        ),
        **{
            f: partial(_linear, f"df_{f.__name__}")
            for f in (linalg.solve, linalg.inv, linalg.det, linalg.slogdet)
        },
        linalg.cholesky: _cholesky,
        **dict.fromkeys((linalg.eigh, linalg.eigvalsh), _eigh),
        linalg.svd: _svd,
    }


def routine_of(sdfg: SDFG, node: HostCall) -> Callable[..., Call] | None:
    """It takes the C text of the results, then the call's own arguments."""
    callback: Any = sdfg.signature.callbacks[node.function]
    function = callback.function if hasattr(callback, "arguments") else None
    routine = next((value for known, value in _table().items() if known is function), None)
    if routine is _svd and callback.arguments.structure.items[0].items[-1] != Static(False):
        return None  # hermitian, which reads one triangle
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
