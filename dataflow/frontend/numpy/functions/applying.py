"""Functions that apply a user's function along axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.frontend.numpy.primitives.shapes import as_tuple
from dataflow.frontend.registry import implements
from dataflow.frontend.sequences.iterators import indexable


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **keywords: Any) -> Any:
    axis = normalize_axis_index(axis, np.ndim(arr))
    lines = np.moveaxis(arr, axis, -1)
    outer = lines.shape[:-1]
    places = indexable(np.ndindex(outer))
    if len(places) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lines[(0,) * len(outer)], *args, **keywords))
    result = np.empty(outer + first.shape, first.dtype)
    result[(0,) * len(outer)] = first
    for k in range(1, len(places)):
        result[places[k]] = np.asarray(func1d(lines[places[k]], *args, **keywords))
    return np.moveaxis(result, range(len(outer), result.ndim), range(axis, axis + first.ndim))


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    rank = np.ndim(a)
    for given in as_tuple(axes):
        axis = normalize_axis_index(given, max(rank, 1))
        a = func(a, axis)
        a = a if a.ndim == rank else np.expand_dims(a, axis)
        if a.ndim != rank:
            raise ValueError("function is not returning an array of the correct shape")
    return a
