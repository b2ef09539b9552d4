"""Functions that read an axis at shifted positions: rolling, padding and sliding windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import Array, Raises, Value
from dataflow.frontend.numpy.primitives.elementwise import as_array, tabulate
from dataflow.frontend.numpy.primitives.intrinsics import refuse
from dataflow.frontend.numpy.primitives.shapes import (
    along,
    as_indices,
    as_shape,
    as_tuple,
    flat,
    listed,
    static_axis,
)
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, intrinsic, primitive
from dataflow.ir.expr import at_most
from dataflow.ir.index import ZERO, Index, maximum, minimum, when
from dataflow.ir.memory import Shape, positions
from dataflow.ir.term import Expr


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    shift = [int(k) for k in as_tuple(shift)]
    return _rolled(flat(a), shift, 0).reshape(a.shape) if axis is None else _rolled(a, shift, axis)


@intrinsic
def _rolled(emitter: Emitter, a: Array, shift: Value, axis: Value) -> Array:
    """Emit `np.roll` as one map."""
    given, axes = as_indices(emitter, shift), listed(axis)
    if len(given) != len(axes) and 1 not in (len(given), len(axes)):
        raise Raises(ValueError, "shift and axis cannot be broadcast together")
    totals = [ZERO] * a.ndim
    for k in range(max(len(given), len(axes)) if given and axes else 0):
        totals[static_axis(emitter, axes[k % len(axes)], a.ndim)] += given[k % len(given)]
    shifts = [_reduced_shift(emitter, *pair) for pair in zip(totals, a.shape, strict=True)]
    place, order = positions(a.ndim), emitter.axis_order(a.ndim, [a])
    sources = list(map(_wrapped, place, shifts, a.shape))
    return tabulate(emitter, a.shape, a.dtype, a.memlet.at(sources, a.shape).at, order)


def _reduced_shift(emitter: Emitter, shift: Index, extent: Index) -> Index:
    """Return an equivalent shift that is no longer than the axis.

    Only a constant can be negative.
    """
    size = shift.constant
    is_short = size is not None and (abs(size) < 2 or emitter.decide(at_most(abs(size), extent)))
    return shift if is_short else shift % maximum(extent, 1)


def _wrapped(i: Index, shift: Index, extent: Index) -> Index:
    """Return the source index of element `i` of a rolled axis, without a division."""
    if shift == 0:
        return i
    behind = i - shift - extent if (shift.constant or 0) < 0 else i - shift
    return when(behind, behind, behind + extent)


def _mirrored(i: Index, period: Index, last: Index) -> Index:
    return minimum(i % period, last - i % period)


# For each mode of padding that copies, the element of an axis of length n that position i holds.
_SOURCES: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda i, n: maximum(minimum(i, n - 1), 0),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: _mirrored(i, maximum(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda i, n: _mirrored(i, 2 * n, 2 * n - 1),
}
_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_KEYWORDS: dict[str, Any] = {
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **{"constant": "constant_values", "linear_ramp": "end_values"},
}


@intrinsic
def _extended(
    emitter: Emitter, a: Array, axis: int, mode: str, start: Value, count: Value
) -> Array:
    """Emit `count` positions from `start` of an axis that `mode` extends past both its ends."""
    first, extent = as_index(emitter, start), maximum(a.shape[axis], 1)
    shape = (*a.shape[:axis], *as_shape(emitter, count), *a.shape[axis + 1 :])

    def element(index: Shape) -> Expr:
        source = emitter.simplified(_SOURCES[mode](first + index[axis], extent))
        return a.memlet.at((*index[:axis], source, *index[axis + 1 :]))

    return tabulate(emitter, shape, a.dtype, element, emitter.axis_order(a.ndim, [a]))


def _broadcast_items(values: Any, length: Any) -> Any:
    """Broadcast a number or a sequence to a tuple. Unlike an array, that keeps constants static."""
    values = as_tuple(values)
    if len(values) not in (1, length):
        raise ValueError("the values cannot be broadcast to a pair for each axis")
    return values * (length // len(values))


def _pairs(values: Any, rank: Any) -> Any:
    """Broadcast an argument of `np.pad` to a (before, after) pair for each axis."""
    rows = _broadcast_items(values, rank) if np.ndim(values) > 1 else (values,) * rank
    return [_broadcast_items(row, 2) for row in rows]


def _margin(a: Any, axis: Any, side: Any, width: Any, mode: Any, setting: Any) -> Any:
    """Return the padding before (side 0) or after (side 1) an array along one axis."""
    length = a.shape[axis]
    if mode in ("constant", "empty"):
        return np.asarray(0 if setting is None else setting)[()]
    if mode in _SOURCES:
        return _extended(a, axis, mode, length if side else -width, width)
    inwards = np.flip(a, axis) if side else a
    if mode == "linear_ramp":
        end, edge = np.asarray(0 if setting is None else setting), inwards[along(axis, 0)]
        ramp = np.linspace(end, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    value = _STATISTICS[mode](inwards[along(axis, slice(setting))], axis, keepdims=True)
    return np.round(value) if a.dtype.kind in "iu" else value


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **keywords: Any) -> Any:
    a = np.asarray(array)
    if not isinstance(mode, str) or keywords.get("reflect_type", "even") != "even":
        refuse("Padding by a function or by odd reflection is not supported.", "Assign to slices.")
    if mode not in _KEYWORDS or any([name != _KEYWORDS[mode] for name in keywords]):  # noqa: C419
        raise ValueError("unknown mode of padding, or a keyword that does not go with it")
    if np.asarray(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    given = None if mode in _SOURCES else keywords.get(_KEYWORDS[mode])
    settings = [(None, None)] * a.ndim if given is None else _pairs(given, a.ndim)
    widths = [(int(low), int(high)) for low, high in _pairs(pad_width, a.ndim)]
    for axis in range(a.ndim):
        if min(widths[axis]) < 0:
            raise ValueError("index can't contain negative values")
        if mode not in ("constant", "empty") and a.shape[axis] == 0 and max(widths[axis]) > 0:
            raise ValueError("can't extend an empty axis in this mode")
    result = np.empty_like(a, order="A", shape=[sum(widths[k]) + a.shape[k] for k in range(a.ndim)])
    inner = tuple([slice(widths[k][0], widths[k][0] + a.shape[k]) for k in range(a.ndim)])  # noqa: C409
    result[inner] = a
    for axis in range(a.ndim):
        # The axes before this one are padded already, which fills the corners.
        band = result[(slice(None),) * (axis + 1) + inner[axis + 1 :]]
        for side, margin in enumerate((slice(inner[axis].start), slice(inner[axis].stop, None))):
            width = widths[axis][side]
            if mode == "constant" or mode in _SOURCES or width > 0:
                filled = band[along(axis, inner[axis])]
                values = _margin(filled, axis, side, width, mode, settings[axis][side])
                band[along(axis, margin)] = values
    return result


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    items = flat(a)
    result = np.empty(new_shape, items.dtype)
    places, period = result.reshape(-1), len(items)
    if not period:
        places[:] = 0
        return result

    def copy_period(turn: int) -> None:
        for k in range(min(period, len(places) - turn * period)):
            places[turn * period + k] = items[k]

    for_each(((len(places) + period - 1) // period,), copy_period)
    return result


@primitive(sliding_window_view)
def sliding_windows(
    emitter: Emitter, x: Value, window_shape: Value, axis: Value = None, *, writeable: Value = False
) -> Array:
    if writeable is not False:
        cause = "Windows overlap, so writing through them is not supported."
        raise UnsupportedError(cause, advice="Write to slices of the array itself.")
    a, window = as_array(emitter, x), as_shape(emitter, window_shape)
    axes = listed(range(a.ndim) if axis is None else axis)
    if len(axes) != len(window):
        raise Raises(ValueError, "window_shape must have one extent for each axis")
    shape, place = list(a.shape), positions(a.ndim + len(window))
    index = list(place[: a.ndim])
    for given, extent, offset in zip(axes, window, place[a.ndim :], strict=True):
        k, message = static_axis(emitter, given, a.ndim), "the window is larger than the array"
        emitter.check(at_most(extent, shape[k]), ValueError, message)
        shape[k], index[k] = shape[k] - extent + 1, index[k] + offset
    return emitter.view(a, a.memlet.at(index, (*shape, *window)), writeable=False)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if not isinstance(filt, np.ndarray) or filt.ndim != 1:
        refuse("Only an array of one axis can be trimmed.", "Slice between its nonzero ends.")
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ValueError("unexpected characters in `trim`")
    places, kept = np.arange(len(filt)), filt != 0
    start = np.min(places, initial=len(filt), where=kept) if "f" in trim.lower() else 0
    stop = np.max(places, initial=-1, where=kept) + 1 if "b" in trim.lower() else None
    return filt[start:stop]
