"""The Builder's proxies for arrays, parts of arrays and scalars, with Python's operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.api.annotations import as_index
from dataflow.ir.expr import apply, cast, constant
from dataflow.ir.index import FUNCTIONS, Index
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.nodes import Axis
from dataflow.ir.operators import UFUNCS
from dataflow.ir.term import Expr

_ON_INDICES: dict[str, Any] = {
    **{"add": Index.__add__, "subtract": Index.__sub__, "multiply": Index.__mul__},
    **{"floor_divide": FUNCTIONS["floordiv"], "remainder": FUNCTIONS["mod"]},
    **{"negative": Index.__neg__, "minimum": FUNCTIONS["min"], "maximum": FUNCTIONS["max"]},
}


def operand(value: Any, dtype: np.dtype[Any] | None = None) -> Expr:
    """Convert a proxy, a number or a sympy size to an expression, of `dtype` if that is given."""
    if isinstance(value, Handle):
        expr = value._expr
    elif isinstance(value, int | float | complex | np.generic):
        expr = constant(value, dtype or np.asarray(value).dtype)
    else:
        expr = as_index(value)
    return expr if dtype is None else cast(expr, dtype)


class Handle(np.lib.mixins.NDArrayOperatorsMixin):
    """A proxy for an expression in a graph under construction.

    Subscripts are used as they are: negative indices do not wrap, and slices are not clamped.
    """

    __iter__ = None  # Python would subscript for ever, since no index is out of range

    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    @property
    def _memlet(self) -> Memlet:
        if not isinstance(self._expr, Memlet):
            raise TypeError("this needs an array or an element of one, not a computed value")
        return self._expr

    @property
    def _index(self) -> Index:
        if not isinstance(self._expr, Index):
            raise TypeError("an index must be made of symbols; name this value with `let` first")
        return self._expr

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords or ufunc.__name__ not in UFUNCS:
            return NotImplemented
        exprs = [operand(arg) for arg in args]
        if ufunc.__name__ in _ON_INDICES and all(isinstance(expr, Index) for expr in exprs):
            return Handle(_ON_INDICES[ufunc.__name__](*exprs))
        kinds = (
            type(a) if type(a) in (int, float, complex) else e.dtype
            for a, e in zip(args, exprs, strict=True)
        )
        dtypes = ufunc.resolve_dtypes((*kinds, None))
        return Handle(apply(ufunc.__name__, *map(operand, args, dtypes)))

    def __bool__(self) -> bool:
        raise TypeError(
            "this value is not known until the graph runs; use `with builder.branch(...)`"
        )

    def __getitem__(self, key: Any) -> Handle:
        memlet, entries = self._memlet, list(key if isinstance(key, tuple) else [key])
        if (spare := len(memlet.shape) - sum(entry is not None for entry in entries)) < 0:
            raise IndexError(f"too many indices for {memlet.container}")
        extents, index, shape = list(memlet.shape), [], []
        for entry in entries + [slice(None)] * spare:
            if entry is None:
                shape.append(Index.of(1))
            elif isinstance(entry, slice):
                axis = _sliced(entry, extents.pop(0))
                index.append(axis.start + axis.step * positions(len(shape) + 1)[-1])
                shape.append(
                    axis.size if abs(axis.step) > 1 else axis.step * (axis.stop - axis.start)
                )
            else:
                extents.pop(0)
                index.append(index_of(entry))
        return Handle(memlet.at(index, tuple(shape)))

    def transpose(self, *axes: int) -> Handle:
        shape = self._memlet.shape
        axes = axes or tuple(range(len(shape)))[::-1]
        index = [positions(len(shape))[axes.index(k)] for k in range(len(shape))]
        return Handle(self._memlet.at(index, tuple(shape[k] for k in axes)))

    T = property(transpose)

    def reshape(self, *shape: Any) -> Handle:
        result = self._memlet.reshaped(tuple(map(index_of, shape)))
        if (result.size - self._memlet.size).constant:
            raise ValueError(f"{self._memlet.size} elements do not fit the shape {shape}")
        return Handle(result)


def index_of(value: Any) -> Index:
    """Convert a proxy, an integer or a sympy size to an index."""
    return value._index if isinstance(value, Handle) else as_index(value)


def _sliced(entry: slice, extent: Index) -> Axis:
    """Convert a slice to an axis, with the defaults of its missing ends."""
    step = entry.step or 1
    whole = (Index.of(0), extent) if step > 0 else (extent - 1, Index.of(-1))
    start, stop = (
        d if end is None else index_of(end)
        for end, d in zip((entry.start, entry.stop), whole, strict=True)
    )
    return Axis("", start, stop, step)
