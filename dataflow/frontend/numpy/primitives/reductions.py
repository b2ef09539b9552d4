"""Reductions over axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import decayed, static_int
from dataflow.frontend.core.values import Array, DType, Raises, Value, number, statically, supported
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.elementwise import as_array, copied, into, stored
from dataflow.frontend.numpy.primitives.formulas import ON_BOOLEANS, truth
from dataflow.frontend.numpy.primitives.intrinsics import is_presumed
from dataflow.frontend.numpy.primitives.shapes import broadcast_to, expand_dims, static_axes
from dataflow.frontend.numpy.primitives.ufuncs import where_mask
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.registry import implements, primitive
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, FLOAT64, all_of, apply, cast, less
from dataflow.ir.memory import Combiner, Memlet, Shape
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.term import Expr

_ON_BOOLEANS = ON_BOOLEANS | dict.fromkeys(("bitwise_xor", "logical_xor"), "bitwise_xor")
_BLOCK = 1024  # elements that one extreme stands for in a long search
_WIDEST = {"f": FLOAT64, "c": np.dtype(np.complex128)}


def fold(
    emitter: Emitter,
    operator: str,
    dtype: DType,
    shape: Shape,
    axes: Sequence[int],
    element: Callable[[Shape], Expr],
    order: Sequence[int],
    initial: Expr | None = None,
    mask: Memlet | None = None,
) -> Array:
    """Emit a reduction of `element(index)` along some axes of a shape, into a new array."""
    operator = _ON_BOOLEANS.get(operator, operator) if dtype == BOOL else operator
    # A sum in double precision is as accurate as NumPy's pairwise one, in any order.
    running = _WIDEST.get(dtype.kind, dtype) if operator == "add" else dtype
    combiner = Combiner.of(operator, running)
    identity = combiner.identity
    assert identity
    kept = [k for k in range(len(shape)) if k not in axes]
    layout = [kept.index(k) for k in order if k in kept]
    result = emitter.allocate(running, tuple(shape[k] for k in kept), layout)
    emitter.emit(n.Fill(result.memlet, identity if initial is None else cast(initial, running)))

    def accumulate(index: Shape) -> None:
        value = cast(truth(element(index)) if dtype == BOOL else element(index), dtype)
        value = cast(value, running)
        value = apply("select", mask.at(index), value, identity) if mask else value
        emitter.emit(n.Accumulate(result.memlet.at([index[k] for k in kept]), value, combiner))

    emitter.map(shape, accumulate, order, reducing=axes, into=[result.storage.name])
    return result if running == dtype else copied(emitter, result, dtype)


def total_dtype(emitter: Emitter, method: Any, a: Array, dtype: Value, out: Value) -> DType:
    """Return the dtype that a ufunc's method accumulates in, which a wider `out` decides."""
    is_wider = dtype is None and isinstance(out, Array) and np.can_cast(a.dtype, out.dtype)
    chosen = out.dtype if is_wider and method.__self__ in (np.add, np.multiply) else as_dtype(dtype)
    return supported(statically(method, np.ones(1, a.dtype), 0, chosen).dtype)


def reduce(
    ufunc: np.ufunc,
    emitter: Emitter,
    array: Value,
    axis: Value = 0,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
    initial: Value = None,
    where: Value = True,
) -> Value:
    a, name = as_array(emitter, array), ufunc.__name__
    axes = () if not a.ndim and axis in (0, -1) else static_axes(emitter, axis, a.ndim)
    dtype = total_dtype(emitter, ufunc.reduce, a, dtype, out)
    if dtype.kind == "c" and name in ("fmin", "fmax"):
        cause = f"Reducing complex numbers with {name} is not supported."
        raise UnsupportedError(cause, advice="Reduce their real parts or their magnitudes.")
    mask = None if where is True else _mask(emitter, where, a.shape)
    if ufunc.identity is None and initial is None:
        if mask:
            raise Raises(ValueError, f"{name} has no identity, so a where mask needs 'initial'")
        message = f"zero-size array to reduction operation {name} which has no identity"
        emitter.check(all_of(*(less(0, a.shape[k]) for k in axes)), ValueError, message)
    start = None if initial is None else stored(emitter, decayed(emitter, initial), dtype)
    order = emitter.axis_order(a.ndim, [a])
    result = fold(emitter, name, dtype, a.shape, axes, a.memlet.at, order, start, mask)
    if static_int(emitter, keepdims, "keepdims"):
        result = expand_dims(emitter, result, axes)
    return into(emitter, out, decayed(emitter, result))


def _mask(emitter: Emitter, where: Value, shape: Shape) -> Memlet:
    return broadcast_to(emitter, where_mask(emitter, where), [*map(number, shape)]).memlet


REORDERABLE = (*IDENTITIES, "logical_xor")
for _name in REORDERABLE:
    primitive(getattr(np, _name).reduce)(partial(reduce, getattr(np, _name)))


def _total(ufunc: Any, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
    return ufunc.reduce(a, axis, *args, **keywords)


def _in_dtype(ufunc: Any, dtype: Any, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
    return ufunc.reduce(a, axis, dtype, *args, **keywords)


implements(np.sum)(partial(_total, np.add))
implements(np.prod)(partial(_total, np.multiply))
implements(np.max, np.amax)(partial(_in_dtype, np.maximum, None))
implements(np.min, np.amin)(partial(_in_dtype, np.minimum, None))
implements(np.nanmax)(partial(_in_dtype, np.fmax, None))
implements(np.nanmin)(partial(_in_dtype, np.fmin, None))
implements(np.any)(partial(_in_dtype, np.logical_or, bool))
implements(np.all)(partial(_in_dtype, np.logical_and, bool))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a) != 0, axis, keepdims=keepdims)


def _first_position(
    extreme: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """Implement `argmax` or `argmin`: the first position of the extreme, or of a NaN."""
    a = np.asarray(a)
    is_whole = a.ndim and axis is None and out is None and not keepdims
    # Both reductions of booleans stop early by themselves.
    if is_whole and a.dtype != np.bool_ and is_presumed(a.size >= _BLOCK * _BLOCK // 4):
        return _first_position_by_blocks(extreme, a)
    return _search(extreme, a, axis, out, keepdims)


def _first_position_by_blocks(extreme: Any, a: Any) -> Any:
    """Find the first block that holds the extreme in one pass, then search only that block."""
    rows = max(_BLOCK // max(a[0].size, 1), 1)
    peaks = np.empty((len(a) + rows - 1) // rows, a.dtype)

    def find(block: Any) -> None:
        peaks[block] = extreme(a[block * rows : (block + 1) * rows])

    for_each(peaks.shape, find)
    start = int(_search(extreme, peaks)) * rows
    return start * a[0].size + _search(extreme, a[start : start + rows])


def _search(extreme: Any, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    """Find the first position of the extreme by two reductions."""
    if axis is None or not a.ndim:
        places = np.arange(a.size).reshape(a.shape)
    else:
        axis = normalize_axis_index(axis, a.ndim)
        places = np.arange(a.shape[axis])[(slice(None),) + (None,) * (a.ndim - 1 - axis)]
    found = (a == extreme(a, axis, keepdims=True)) | (a != a)
    return np.min(np.where(found, places, a.size), axis, out, keepdims)


implements(np.argmax)(partial(_first_position, np.max))
implements(np.argmin)(partial(_first_position, np.min))
