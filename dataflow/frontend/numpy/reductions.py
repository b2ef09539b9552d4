"""Reductions over axes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy.creation import as_dtype
from dataflow.frontend.numpy.elementwise import as_array, as_operand, copied, decayed, into, stored
from dataflow.frontend.numpy.shapes import static_axes
from dataflow.frontend.numpy.ufuncs import ON_BOOLEANS, truth
from dataflow.frontend.registry import implements, primitive
from dataflow.frontend.scalars import static_int
from dataflow.frontend.values import Array, DType, Value, statically, supported
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, FLOAT64, all_of, cast, less
from dataflow.ir.index import ONE, ZERO
from dataflow.ir.memory import Combiner, Shape
from dataflow.ir.operators import IDENTITIES


def running_dtype(operator: str, dtype: DType) -> DType:
    """Float32 is summed in float64: that is as accurate as NumPy's pairwise sum, in any order."""
    return FLOAT64 if operator == "add" and dtype.kind == "f" else dtype


def reduce(
    ufunc: np.ufunc,
    emitter: Emitter,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
) -> Value:
    a = as_array(emitter, as_operand(emitter, array))
    axes = () if not a.ndim and axis in (0, -1) else static_axes(emitter, axis, a.ndim)
    keep = static_int(emitter, keepdims, "keepdims")
    dtype = supported(statically(ufunc.reduce, np.ones(1, a.dtype), dtype=as_dtype(dtype)).dtype)
    operator = ON_BOOLEANS.get(ufunc.__name__, ufunc.__name__) if dtype == BOOL else ufunc.__name__
    running = running_dtype(operator, dtype)
    combiner = Combiner.of("bitwise_xor" if operator == "not_equal" else operator, running)
    assert combiner.identity
    start = combiner.identity if initial is None else cast(stored(emitter, initial, dtype), running)
    if ufunc.identity is None and initial is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        emitter.check(all_of(*(less(0, a.shape[k]) for k in axes)), ValueError, message)

    kept = [k for k in range(a.ndim) if keep or k not in axes]
    order = emitter.axis_order(a.ndim, [a])
    shape = tuple(ONE if k in axes else a.shape[k] for k in kept)
    result = emitter.allocate(running, shape, [kept.index(k) for k in order if k in kept])
    emitter.emit(n.Fill(result.memlet, start))

    def accumulate(index: Shape) -> None:
        value = truth(a.memlet.at(index)) if dtype == BOOL else cast(a.memlet.at(index), dtype)
        place = result.memlet.at([ZERO if k in axes else index[k] for k in kept])
        emitter.emit(n.Accumulate(place, cast(value, running), combiner))

    emitter.map(a.shape, accumulate, order, reducing=axes, into=[result.storage.name])
    narrowed: Array = result if running == dtype else copied(emitter, result, dtype)
    return into(emitter, out, decayed(emitter, narrowed))


for _name in IDENTITIES:
    primitive(getattr(np, _name).reduce)(partial(reduce, getattr(np, _name)))


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    return np.add.reduce(a, axis, dtype, out, keepdims, initial)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    return np.multiply.reduce(a, axis, dtype, out, keepdims, initial)


@implements(np.max, np.amax)
def max_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
) -> Any:
    return np.maximum.reduce(a, axis, None, out, keepdims, initial)


@implements(np.min, np.amin)
def min_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
) -> Any:
    return np.minimum.reduce(a, axis, None, out, keepdims, initial)


@implements(np.any)
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.logical_or.reduce(a, axis, bool, out, keepdims)


@implements(np.all)
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.logical_and.reduce(a, axis, bool, out, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a) != 0, axis, keepdims=keepdims)


def _first_position(extreme: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """The first place that holds the extreme. A NaN is the extreme if there is one."""
    a = np.asarray(a)
    found = (a == extreme(a, axis, keepdims=True)) | (a != a)
    if axis is None:
        places = np.arange(a.size).reshape(a.shape)
    else:
        column = np.arange(a.shape[axis])[(slice(None),) + (None,) * (a.ndim - 1)]
        places = np.moveaxis(column, 0, axis)
    return np.min(np.where(found, places, a.size), axis, keepdims=keepdims)


@implements(np.argmax)
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _first_position(np.max, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _first_position(np.min, a, axis, keepdims)
