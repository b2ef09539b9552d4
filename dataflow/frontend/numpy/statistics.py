"""Statistics and differences, in the compiled subset."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.registry import implements


def count(a: Any, axis: Any) -> Any:
    """How many elements go into each result of a reduction."""
    if axis is None:
        return a.size
    total = 1
    for k in axis if isinstance(axis, tuple) else (axis,):
        total *= a.shape[k]
    return total


def inexact(dtype: Any) -> Any:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    total = np.sum(a, axis, inexact(a.dtype) if dtype is None else dtype, keepdims=keepdims)
    return (total / count(a, axis)).astype(total.dtype, copy=False)


@implements(np.var)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    total = np.sum(np.square(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return (total / max(count(a, axis) - ddof, 0)).astype(total.dtype, copy=False)


@implements(np.std)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
