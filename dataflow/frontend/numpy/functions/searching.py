"""Binary search, and interpolation in a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array
from dataflow.frontend.numpy.functions.sorting import precedes
from dataflow.frontend.numpy.primitives.intrinsics import static
from dataflow.frontend.numpy.primitives.ufuncs import plus_zero
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, intrinsic

_SMALL_TABLE = 8  # entries, which are all compared rather than searched


@intrinsic
def _is_small(emitter: Emitter, table: Array) -> bool:
    return 0 < (table.shape[0].constant or 0) <= _SMALL_TABLE


def _steps_of_search(length: Any) -> Any:
    """Return the number of bits in a length, which is its exponent as a float."""
    return np.maximum((np.float64(length).view(np.int64) >> 52) - 1022, 0)


def _is_before(entry: Any, x: Any, after_equals: bool) -> int:
    return int(~precedes(x, entry) if after_equals else precedes(entry, x))


def _insertion_point(x: Any, table: Any, steps: Any, after_equals: bool) -> int:
    """Search a whole table."""
    if not _is_small(table):
        return _bisected(x, table, 0, len(table), steps, after_equals)
    low = 0
    for k in tuple(range(static(len(table), "A length"))):
        low += _is_before(table[k], x, after_equals)
    return low


def _bisected(x: Any, table: Any, low: int, length: int, steps: Any, after_equals: bool) -> int:
    """Search a range. All keys take the same steps and no branch, so they can run in lanes."""
    for step in range(steps):
        size = int(np.int64(length) >> step)
        low += -_is_before(table[low + size // 2], x, after_equals) & (size - size // 2)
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
    places, steps = np.empty(v.shape, np.intp), _steps_of_search(len(ordered))

    def search(*index: int) -> None:
        places[index] = _insertion_point(v[index], ordered, steps, side == "right")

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
    last = len(xp) - 1
    density = last / (np.float64(xp[-1]) - np.float64(xp[0]))

    def guess(point: Any) -> int:
        """Return the segment that an evenly spaced table would have. It grows with the point."""
        place = (np.float64(point) - np.float64(xp[0])) * density
        return int(np.int64(np.fmin(np.fmax(place, 0.0), last)))

    # How far the guesses are off for the table's own points bounds how far they are for any.
    behind, width = 0, last
    if not _is_small(xp) and len(xp) <= x.size:
        ahead = 0
        for k in range(len(xp)):
            behind, ahead = max(behind, guess(xp[k]) - k), max(ahead, k - guess(xp[k]))
        width = min(behind + ahead + 1, last)
    steps = _steps_of_search(width)

    def segment(k: int) -> Any:
        after = min(k + 1, last)
        return np.float64(xp[k]), np.float64(xp[after]), widen(fp[k]), widen(fp[after])

    def selected(point: Any) -> Any:
        x0, x1, y0, y1 = segment(0)
        for k in tuple(range(1, static(last, "A length"))):
            u0, u1, v0, v1 = segment(k)
            x0, x1, y0, y1 = (u0, u1, v0, v1) if point >= u0 else (x0, x1, y0, y1)
        return x0, x1, y0, y1

    def searched(point: Any) -> Any:
        first = min(max(guess(point) - behind, 1), len(xp) - width)
        return segment(_bisected(point, xp, first, width, steps, after_equals=True) - 1)

    def look_up(*index: int) -> None:
        point, end, at_end = np.float64(x[index]), np.float64(xp[last]), widen(fp[last])
        y = _on_line(point, *(selected(point) if _is_small(xp) else searched(point)))
        y = above if point > end else at_end if point == end else y
        y = below if point < np.float64(xp[0]) else y
        result[index] = widen(point) if np.isnan(point) & (last > 0) else y

    for_each(x.shape, look_up)
    return result if x.ndim else result[()]


def _on_line(x: Any, x0: Any, x1: Any, y0: Any, y1: Any) -> Any:
    """Interpolate linearly between (x0, y0) and (x1, y1)."""
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = slope * (x - x1) + y1 if np.isnan(y) else y  # one end may be infinite
    return plus_zero(y0, y - y0) if (x == x0) | (y0 == y1) else y


def _one_period(x: Any, xp: Any, fp: Any, period: Any) -> tuple[Any, Any, Any]:
    """Reduce a periodic interpolation to one period, with one more point on each side."""
    if period == 0:
        raise ValueError("period must be a non-zero value")
    period = np.float64(abs(period))
    periods, places = np.divmod(np.arange(-1, len(xp) + 1), len(xp))
    order = np.argsort(xp % period)[places]
    return x % period, xp[order] % period + periods * period, fp[order]
