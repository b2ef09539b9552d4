"""Binary search, and interpolation in a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.numpy.functions.sorting import precedes
from dataflow.frontend.numpy.primitives.intrinsics import static
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements


def _binary_search(x: Any, ordered: Any, after_equals: bool) -> int:
    """Return the insertion point of `x`, with no branch to mispredict or to diverge on."""
    low, size = 0, len(ordered)
    while size > 0:
        middle = ordered[low + size // 2]
        is_later = ~precedes(x, middle) if after_equals else precedes(middle, x)
        low, size = low + int(is_later) * (size - size // 2), size // 2
    return low


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if a.ndim != 1:
        raise ValueError("searchsorted needs a 1-dimensional array")
    if side not in ("left", "right"):
        raise ValueError("search side must be 'left' or 'right'")
    if sorter is not None and len(sorter) != len(a):
        raise ValueError("sorter.size must equal a.size")
    if a.dtype == v.dtype == np.bool_:  # NumPy orders booleans by their bytes
        a, v = a.view(np.uint8), v.view(np.uint8)
    ordered = a if sorter is None else a[sorter]
    places = np.empty(v.shape, np.intp)

    def search(*index: int) -> None:
        places[index] = _binary_search(v[index], ordered, side == "right")

    for_each(v.shape, search)
    return places if v.ndim else places[()]


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, bins = np.asarray(x), np.asarray(bins)
    if x.dtype.kind == "c":
        raise TypeError("x may not be complex")
    side = "left" if static(right, "`right`") else "right"
    falls = np.any(bins[1:] < bins[:-1])
    if falls and np.any(bins[1:] > bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    places = np.searchsorted(np.where(falls, bins[::-1], bins), x, side)
    return places + falls * (len(bins) - 2 * places)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = np.asarray(x), np.asarray(xp), np.asarray(fp)
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("Cannot cast complex coordinates to float64")
    if xp.ndim != 1 or fp.ndim != 1 or len(xp) != len(fp):
        raise ValueError("fp and xp must be 1-dimensional and of the same length")
    if not len(xp):
        raise ValueError("array of sample points is empty")
    if period is not None:
        return np.interp(*_one_period(x, xp, fp, period))
    result = np.empty(x.shape, np.result_type(fp, np.float64))
    widen = result.dtype.type
    below, above = widen(fp[0] if left is None else left), widen(fp[-1] if right is None else right)
    density = (len(xp) - 1) / (np.float64(xp[-1]) - np.float64(xp[0]))

    def look_up(*index: int) -> None:
        point = np.float64(x[index])
        guess = (point - np.float64(xp[0])) * density  # most tables are evenly spaced
        k = int(np.int64(guess)) if 0 <= guess < len(xp) - 1 else -1
        if k < 0 or not xp[k] <= point < xp[k + 1]:
            k = -1 if point < xp[0] else _binary_search(point, xp, after_equals=True) - 1
        if np.isnan(point) and len(xp) > 1:
            result[index] = point
        elif k < 0:
            result[index] = below
        elif k + 1 == len(xp):
            result[index] = above if point > xp[k] else fp[k]
        else:
            ends = np.float64(xp[k]), np.float64(xp[k + 1]), widen(fp[k]), widen(fp[k + 1])
            result[index] = _on_line(point, *ends)

    for_each(x.shape, look_up)
    return result if x.ndim else result[()]


def _on_line(x: Any, x0: Any, x1: Any, y0: Any, y1: Any) -> Any:
    """Interpolate linearly between (x0, y0) and (x1, y1)."""
    if x == x0 or y0 == y1:
        return y0
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    return slope * (x - x1) + y1 if np.isnan(y) else y  # one end may be infinite


def _one_period(x: Any, xp: Any, fp: Any, period: Any) -> tuple[Any, Any, Any]:
    """Reduce a periodic interpolation to one period, with one more point on each side."""
    if period == 0:
        raise ValueError("period must be a non-zero value")
    period = np.float64(abs(period))
    periods, places = np.divmod(np.arange(-1, len(xp) + 1), len(xp))
    order = np.argsort(xp % period)[places]
    return x % period, xp[order] % period + periods * period, fp[order]
