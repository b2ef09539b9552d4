"""Histograms and `bincount`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.frontend.numpy.functions.selection import as_indices
from dataflow.frontend.numpy.primitives.intrinsics import decided, refuse, require_same, static
from dataflow.frontend.numpy.primitives.unchecked import unchecked
from dataflow.frontend.registry import implements


def _check_weights(weights: Any, shape: Any) -> None:
    if weights is not None:
        for own, wanted in zip(np.shape(weights), shape, strict=True):
            require_same(own, wanted, "weights should have the same shape as the data")


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = as_indices(x)
    if x.ndim != 1:
        raise ValueError("bincount needs a 1-dimensional array")
    lowest, highest = x.min(initial=0), x.max(initial=-1)
    if minlength < 0 or lowest < 0:
        raise ValueError("the argument of bincount, and its minlength, must not be negative")
    _check_weights(weights, x.shape)
    if weights is not None and np.iscomplexobj(weights):
        raise TypeError("the weights of bincount must be real")
    length = max(int(highest) + 1, int(minlength))
    if not decided(len(x) > 0):
        return np.zeros(length, np.intp)  # with weights too, as in NumPy
    counts = np.zeros(length, np.intp if weights is None else np.float64)
    unchecked(np.add.at, counts, x, 1 if weights is None else weights)
    return counts


def _edges(x: Any, bins: Any, limits: Any, like_x: bool) -> Any:
    """Return the bin edges. With `like_x`, those of equal bins take the precision of `x`."""
    if isinstance(bins, str) or x.dtype.kind == "c":
        refuse("Named bin estimators and complex data are not supported.", "Give the bins.")
    if np.ndim(bins):
        edges = np.asarray(bins)
        if edges.ndim != 1 or np.any(edges[1:] < edges[:-1]):
            raise ValueError("`bins` must be 1-dimensional and increase monotonically")
        return edges
    if np.result_type(bins).kind not in "biu":
        raise TypeError("`bins` must be an integer, a string, or an array")
    if bins < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if limits is None:
        unit = x.dtype.type if like_x else np.float64
        limits = (x.min(), x.max()) if decided(x.size > 0) else (unit(0), unit(1))
    low, high = (limit * 1.0 for limit in limits)
    if not (low <= high and np.isfinite(low) and np.isfinite(high)):
        raise ValueError("the range of a histogram must be finite and increasing")
    if low == high:
        low, high = low - 0.5, high + 0.5
    # np.linspace, but `abs` stops a fused multiply-add from moving an edge past a value on it.
    steps = np.arange(int(bins) + 1).astype(np.result_type(low, high))
    edges = np.abs(steps * ((high - low) / steps[-1])) + low
    edges[-1] = high
    if not like_x:
        return edges
    edges = edges.astype(np.result_type(low, high, x), copy=False)
    if np.any(edges[1:] <= edges[:-1]):
        raise ValueError("Too many bins for data range.")
    return edges


def _bins_of(x: Any, edges: Any, are_equal: bool) -> Any:
    """Return the bin of each value between the outer edges. The last bin includes both edges."""
    last = len(edges) - 2
    if not are_equal:
        return np.maximum(np.minimum(np.searchsorted(edges, x, "right") - 1, last), 0)
    scale = (last + 1) / (np.float64(edges[last + 1]) - edges[0])
    guess = np.maximum(np.minimum(((x - edges[0]) * scale).astype(np.intp), last), 0)
    return guess - (x < edges[guess]) + ((x >= edges[guess + 1]) & (guess < last))


def _counted(columns: Any, edges: Any, are_equal: bool, weights: Any, counts: Any) -> Any:
    """Add the samples that lie within the edges to `counts`."""
    inside = np.ones(columns[0].shape, bool)
    for x, own in zip(columns, edges, strict=True):
        inside &= (own[0] <= x) & (x <= own[-1]) & (len(own) > 1)
    _check_weights(weights, inside.shape)
    pairs = zip(columns, edges, strict=True)
    bins = [unchecked(_bins_of, x[inside], own, are_equal) for x, own in pairs]
    terms = 1 if weights is None else np.asarray(weights)[inside]
    unchecked(np.add.at, counts, tuple(bins), terms)
    return counts


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(np.asarray(a), bins, range, like_x=True)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = np.histogram_bin_edges(a, bins, range)
    dtype = np.dtype(np.intp) if weights is None else np.asarray(weights).dtype
    if dtype.kind == "b":
        refuse("Boolean weights are not supported.", "Convert them to integers.")
    summing = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
    counts = _counted(
        [np.asarray(a)], [edges], not np.ndim(bins), weights, np.zeros(len(edges) - 1, summing)
    )
    counts = counts.astype(dtype, copy=False)
    if density:
        return counts / (edges[1:] - edges[:-1]).astype(np.float64) / counts.sum(), edges
    return counts, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_table = isinstance(sample, np.ndarray) and sample.ndim == 2
    columns = list(sample.T if is_table else np.atleast_2d(sample))
    bins = list(bins) if isinstance(bins, (tuple, list)) or np.ndim(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    edges = [_edges(*given, like_x=False) for given in zip(columns, bins, limits, strict=True)]
    # NumPy's counts are a view that leaves out a bin for outliers at each end.
    padded = np.zeros([len(own) + 1 for own in edges])
    counts = _counted(columns, edges, False, weights, padded[(slice(1, -1),) * len(edges)])
    if density:
        counts = counts.copy()
        counts /= counts.sum()
        for axis, own in enumerate(edges):
            lines = np.moveaxis(counts, axis, -1)
            lines /= own[1:] - own[:-1]
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, (tuple, list)) or np.ndim(bins):
        if static(min(len(bins), 3), "The length of `bins`") == 3:
            bins = [np.asarray(bins)] * 2
    counts, edges = np.histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
