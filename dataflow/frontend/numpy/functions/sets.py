"""`np.unique`, and set operations on arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.numpy.primitives.intrinsics import static
from dataflow.frontend.registry import implements

_TABLE_ROOM = 6  # bytes that `isin` may spend on a table, for each element, as NumPy does


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    a = np.asarray(ar)
    flags = [static(flag, "A flag") for flag in (return_index, return_inverse, return_counts)]
    is_flat = axis is None or a.ndim == 1
    items = a.flatten() if axis is None else np.moveaxis(a, axis, 0)
    if is_flat and not (flags[0] or flags[1]):
        ordered = np.sort(items)
    else:
        order = np.argsort(items, stable=True) if is_flat else _order_of_rows(items)
        ordered = items[order]
    differs = ordered[1:] != ordered[:-1]
    if is_flat and a.dtype.kind in "fc":
        differs &= ~(np.isnan(ordered[:-1]) & bool(equal_nan))
    is_first = np.ones(len(items), bool)
    is_first[1:] = differs if is_flat else differs.any(tuple(range(1, a.ndim)))

    starts = np.flatnonzero(is_first)
    results = [ordered[starts] if is_flat else np.moveaxis(ordered[starts], 0, axis)]
    if flags[0]:
        results.append(order[starts])
    if flags[1]:
        inverse = np.empty(len(items), np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(inverse.reshape(a.shape) if is_flat else inverse)
    if flags[2]:
        results.append(np.append(starts, len(items))[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _order_of_rows(items: Any) -> Any:
    if not items.size:
        return np.arange(len(items))
    return np.lexsort(items.copy().reshape(len(items), -1).T[::-1])


@implements(np.unique_values)
def unique_values(x: Any, /) -> Any:
    return np.unique(x, equal_nan=False)


def _named_unique(result: type, flags: Any, x: Any, /) -> Any:
    return result(*np.unique(x, *flags, equal_nan=False))


for _function in (np.unique_counts, np.unique_inverse, np.unique_all):
    _result: Any = type(_function([0]))  # a named tuple that NumPy does not export
    _flags = tuple(field in _result._fields for field in ("indices", "inverse_indices", "counts"))
    implements(_function)(partial(_named_unique, _result, _flags))


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    element, members = _by_truth(element), _by_truth(test_elements).flatten()
    are_integers = all(np.can_cast(x.dtype, np.int64) for x in (element, members))
    if (
        are_integers
        and len(members)
        and _span(members) < _TABLE_ROOM * (element.size + len(members))
    ):
        found = _in_table(element, members)
    else:
        found = _in_sorted(element, np.sort(members))
    return np.asarray(found != bool(invert))


def _span(integers: Any) -> Any:
    return np.float64(integers.max()) - np.float64(integers.min())


def _in_table(element: Any, members: Any) -> Any:
    """Look integers up in a table over the range of the members, whose last entry is for others."""
    least = np.int64(members.min())
    size = members.max() - least + 1
    table = np.zeros(size + 1, bool)
    table[members - least] = True
    offsets = (element - least).astype(np.uint64)  # one below the range wraps around
    return np.asarray(table[np.minimum(offsets, np.uint64(size)).astype(np.intp)])


def _in_sorted(element: Any, members: Any) -> Any:
    places = np.searchsorted(members, element)
    padded = np.append(members, np.zeros(1, members.dtype))
    return np.asarray((places < len(members)) & (padded[places] == element))


def _by_truth(a: Any) -> Any:
    """Convert booleans to 0 and 1, since a sort and a search would go by their bytes."""
    a = np.asarray(a)
    return a.astype(np.uint8) if a.dtype == np.bool_ else a


def _as_set(a: Any, assume_unique: Any) -> Any:
    return np.asarray(a).flatten() if static(assume_unique, "`assume_unique`") else np.unique(a)


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((ar1, ar2), axis=None))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    both = np.sort(np.append(_as_set(ar1, assume_unique), _as_set(ar2, assume_unique)))
    common = both[:-1][both[1:] == both[:-1]]
    if not static(return_indices, "`return_indices`"):
        return common
    return common, _first_places(common, ar1), _first_places(common, ar2)


def _first_places(values: Any, a: Any) -> Any:
    flat = np.asarray(a).flatten()
    order = np.argsort(flat, stable=True)
    return order[np.searchsorted(flat, values, sorter=order)]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    first = _as_set(ar1, assume_unique)
    return first[np.isin(first, ar2, invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    both = np.append(_as_set(ar1, assume_unique), _as_set(ar2, assume_unique))
    values, counts = np.unique(both, return_counts=True, equal_nan=False)
    return values[counts == 1]
