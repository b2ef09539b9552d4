"""Copies the arguments of a call, and describes how the outcomes of two calls differ."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dataflow.calling.arguments import Array, overlapping
from dataflow.calling.flattening import has_members, is_leaf
from dataflow.ir.pytree import flattened, from_members, members

_ALIGNMENT = 64
_AGREEING_DIGITS = 2 / 3  # of those that a float has


def copied(value: Any) -> Any:
    """Deep-copy a pytree. Arrays keep their strides, flags and overlaps; functions are shared."""
    _, leaves = flattened(value, is_leaf, objects=True)
    arrays = list({id(x): x for x in leaves if type(x) is np.ndarray}.values())
    clusters = overlapping(arrays, range(len(arrays)))
    clusters += [(k,) for k in range(len(arrays)) if not any(k in cluster for cluster in clusters)]
    copies: dict[int, Any] = {}
    for cluster in clusters:
        together = [arrays[k] for k in cluster]
        copies |= zip(map(id, together), _copied_together(together), strict=True)

    def duplicate(part: Any) -> Any:
        if id(part) not in copies and has_members(part):
            keys, items = members(part)
            copies[id(part)] = from_members(type(part), keys, list(map(duplicate, items)))
        elif id(part) not in copies and isinstance(part, np.random.Generator):
            copies[id(part)] = copy.deepcopy(part)
        return copies.get(id(part), part)

    return duplicate(value)


def _copied_together(arrays: list[Array]) -> Iterator[Array]:
    """Copy overlapping arrays into one new buffer, with the same offsets and alignment."""
    if arrays[0].dtype.hasobject or not arrays[0].size:
        yield from (array.copy() for array in arrays)
        return
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    memory = np.empty(max(highs) - min(lows) + _ALIGNMENT, np.uint8)
    start = min(lows) - (min(lows) - memory.ctypes.data) % _ALIGNMENT
    for array in arrays:
        duplicate = np.ndarray(
            array.shape, array.dtype, memory, array.ctypes.data - start, array.strides
        )
        duplicate[...] = array
        duplicate.flags.writeable = array.flags.writeable
        yield duplicate


def first_difference(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> str | None:
    """Compare two sets of named values, and describe the first that differs."""
    found = map(difference, expected.values(), actual.values(), expected)
    return next(filter(None, found), None)


def difference(expected: Any, actual: Any, name: str = "the result") -> str | None:
    """Describe the first place where two values differ by more than rounding, or return None."""
    if _is_numeric(expected) and _is_numeric(actual):
        if isinstance(expected, np.ndarray) == isinstance(actual, np.ndarray):
            return _difference_of_numbers(np.asarray(expected), np.asarray(actual), name)
    if type(expected) is not type(actual):
        return f"{name} is of type {type(actual).__name__}, not {type(expected).__name__}"
    if isinstance(expected, np.random.Generator):
        return difference(expected.bit_generator.state, actual.bit_generator.state, name)
    if not has_members(expected):
        is_same = expected is actual or np.all(expected == actual)
        return None if is_same else f"{name} is {actual!r}, not {expected!r}"
    (keys, wanted), (given_keys, given) = members(expected), members(actual)
    if len(keys) != len(given_keys):
        return f"{name} has {len(given_keys)} items, not {len(keys)}"
    if keys != given_keys:
        return f"{name} has the keys {given_keys}, not {keys}"
    found = map(difference, wanted, given, (f"{name}[{key!r}]" for key in keys))
    return next(filter(None, found), None)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex)


def _difference_of_numbers(expected: Array, actual: Array, name: str) -> str | None:
    if expected.dtype != actual.dtype:
        return f"{name} has the dtype {actual.dtype}, not {expected.dtype}"
    if expected.shape != actual.shape:
        return f"{name} has the shape {actual.shape}, not {expected.shape}"
    agrees = np.asarray(actual == expected)
    if expected.dtype.kind in "mMV":  # NaT, or a record with a NaN, differs from itself
        agrees = agrees | ((actual != actual) & (expected != expected))
    if expected.dtype.kind in "fc" and not agrees.all():
        tolerance = float(np.finfo(expected.dtype).eps) ** _AGREEING_DIGITS
        # A sum that cancels is only as accurate as its terms are large. The median estimates them.
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        typical = float(np.median(sizes)) if sizes.size else 0.0
        with np.errstate(all="ignore"):
            agrees = np.isclose(actual, expected, tolerance, tolerance * typical, equal_nan=True)
    if agrees.all():
        return None
    first = tuple(map(int, np.unravel_index(np.argmin(agrees), expected.shape)))
    wrong = f"{name}{list(first) or ''} is {actual[first]}, not {expected[first]}"
    return f"{wrong} ({np.count_nonzero(~agrees)} of {agrees.size} differ)" if first else wrong
