"""The attributes and methods of arrays and NumPy scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Method, Raises, Value, is_weak, number, type_of
from dataflow.frontend.numpy.primitives.elementwise import as_array
from dataflow.frontend.numpy.primitives.shapes import flat, in_reading_order, swapaxes, transpose
from dataflow.frontend.registry import (
    IMPLEMENTATIONS,
    PRIMITIVES,
    WITHOUT_TRIAL_CALL,
    implements,
    intrinsic,
)
from dataflow.ir.expr import FLOAT64, cast, equal
from dataflow.ir.index import INT64

WITHOUT_TRIAL_CALL.add(__name__)  # these have effects, or take the layout as an argument

_ATTRIBUTES: dict[str, Callable[[Emitter, Array], Value]] = {
    "shape": lambda emitter, a: tuple(map(number, a.shape)),
    "size": lambda emitter, a: number(a.size),
    "ndim": lambda emitter, a: a.ndim,
    "itemsize": lambda emitter, a: a.dtype.itemsize,
    "nbytes": lambda emitter, a: number(a.size * a.dtype.itemsize),
    "T": transpose,
    "mT": lambda emitter, a: swapaxes(emitter, a, -1, -2),
}
_in_reading_order = intrinsic(in_reading_order)


def method_named(name: str) -> Any:
    """Return the registered function that implements an array method."""
    method = getattr(np.ndarray, name, None)
    if not callable(method) or method in PRIMITIVES or method in IMPLEMENTATIONS:
        return method
    # The others are the function of the same name, but for `resize`, which works in place.
    return method if name == "resize" else getattr(np, name, None)


def array_attribute(emitter: Emitter, value: Value, name: str) -> Value:
    """Evaluate an attribute of an array or of a number."""
    if not hasattr(type_of(value), name):
        raise Raises(
            AttributeError, f"'{type_of(value).__name__}' object has no attribute '{name}'"
        )
    if not isinstance(value, Array) and name == "T":
        return value
    if name == "dtype":
        return value.dtype
    if name in _ATTRIBUTES:
        return _ATTRIBUTES[name](emitter, as_array(emitter, value))
    method = getattr(np.ndarray, name, None)
    if method in PRIMITIVES and not callable(method):  # as in @primitive(np.ndarray.flat)
        return PRIMITIVES[method](emitter, value)
    method = method_named(name)
    if is_weak(value) or getattr(type_of(value), name) in IMPLEMENTATIONS:
        method = getattr(type_of(value), name)
    if not (method in PRIMITIVES or method in IMPLEMENTATIONS):
        raise UnsupportedError(f"`{type_of(value).__name__}.{name}` is not supported.")
    return Method(method, value)


@implements(np.ndarray.reshape)
def reshape(a: Any, *shape: Any, order: Any = "C") -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ndarray.transpose)
def transpose_method(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.ndarray.copy)
def copy(a: Any, order: Any = "C") -> Any:
    return np.copy(a, order) if isinstance(a, np.ndarray) else a


@implements(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> Any:
    return np.copy(_in_reading_order(np.asarray(a), order), "C").ravel()


@implements(np.ndarray.fill)
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements(np.ndarray.astype)
def astype(
    a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Any:
    if casting != "unsafe" and not np.can_cast(a.dtype, dtype, casting):
        raise TypeError("Cannot cast array data according to the given rule")
    if order == "K" or not isinstance(a, np.ndarray):
        return np.astype(a, dtype, copy=copy)
    return np.array(a, dtype, copy=copy or None, order=order)


@implements(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    place = index[0] if len(index) == 1 else index
    if not index:
        return _only_item(a)
    return _only_item(a[place] if isinstance(place, tuple) else flat(a)[place])


@intrinsic
def _only_item(emitter: Emitter, value: Value) -> Value:
    """Convert an array of size 1 to a Python number."""
    array = as_array(emitter, value)
    emitter.check(
        equal(array.size, 1), ValueError, "can only convert an array of size 1 to a Python scalar"
    )
    if array.dtype == np.uint64:
        return PRIMITIVES[int](emitter, number(emitter.let(array.memlet.first), weak=False))
    python = {"f": FLOAT64, "c": np.dtype(complex), "b": array.dtype}.get(array.dtype.kind, INT64)
    return number(emitter.let(cast(array.memlet.first, python)))
