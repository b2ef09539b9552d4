"""NumPy's arithmetic of dates and durations on their counts, written in the compiled subset."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.ir.operators import COMPARISONS

NAT = np.int64(np.iinfo(np.int64).min)


def widened(x: Any) -> Any:
    """Convert an operand to int64 or float64, as NumPy's loops for times do."""
    wide = np.float64 if np.asarray(x).dtype.kind == "f" else np.int64
    return wide(x)


def rescaled(counts: Any, numerator: int, denominator: int) -> Any:
    return np.where(counts == NAT, NAT, counts * numerator // denominator)


def stepped(counts: Any, step: int) -> Any:
    """Add a step, and wrap around."""
    return np.add(counts, step)


def _arithmetic(ufunc: Any, a: Any, b: Any) -> Any:
    return np.where((a == NAT) | (b == NAT), NAT, ufunc(a, b))


def _comparison(ufunc: Any, a: Any, b: Any) -> Any:
    return np.where((a == NAT) | (b == NAT), ufunc is np.not_equal, ufunc(a, b))


def _truncated(counts: Any, exact: Any) -> Any:
    return np.where((counts == NAT) | ~np.isfinite(exact), NAT, exact.astype(np.int64))


def _scale(a: Any, factor: Any) -> Any:
    if factor.dtype.kind == "f":
        return _truncated(a, a * factor)
    return np.where(a == NAT, NAT, a * factor)


def _divide_by_number(a: Any, divisor: Any) -> Any:
    """Divide and round towards zero, which NumPy does even for `//`."""
    if divisor.dtype.kind == "f":
        return _truncated(a, a / divisor)
    return np.where((a == NAT) | (divisor == 0), NAT, (a - np.fmod(a, divisor)) // divisor)


def _divide(a: Any, b: Any) -> Any:
    return np.where((a == NAT) | (b == NAT), np.nan, a / b)


def _floor_divide(a: Any, b: Any) -> Any:
    return np.where((a == NAT) | (b == NAT), 0, a // b)


def _remainder(a: Any, b: Any) -> Any:
    return np.where((a == NAT) | (b == NAT) | (b == 0), NAT, a % b)


def _isnat(a: Any) -> Any:
    return a == NAT


def _diff(a: Any, *, axis: Any = -1) -> Any:
    a = np.moveaxis(a, axis, -1)
    return np.moveaxis(_arithmetic(np.subtract, a[..., 1:], a[..., :-1]), -1, axis)


def _sum(a: Any, axis: Any = None) -> Any:
    return np.where(np.any(a == NAT, axis), NAT, np.sum(a, axis))


def _cumsum(a: Any, axis: Any = None) -> Any:
    return np.where(np.cumsum(a == NAT, axis) > 0, NAT, np.cumsum(a, axis))


def _mean(a: Any, axis: Any = None) -> Any:
    total = _sum(a, axis)
    return _divide_by_number(total, np.int64(a.size // max(total.size, 1)))


# By the name of the function. Negating NaT wraps around to NaT.
MODELS: dict[str, Any] = {
    **{name: partial(_arithmetic, getattr(np, name)) for name in ("add", "subtract")},
    **{name: partial(_comparison, getattr(np, name)) for name in COMPARISONS},
    "negative": lambda a: -a,
    "absolute": lambda a: np.abs(a),
    "scale": _scale,
    "divide_by_number": _divide_by_number,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "isnat": _isnat,
    "diff": _diff,
    "sum": _sum,
    "cumsum": _cumsum,
    "mean": _mean,
}
