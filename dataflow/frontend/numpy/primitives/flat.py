"""Row-major iteration over an array: `.flat`, `np.ndindex` and `np.ndenumerate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import (
    Array,
    IndexedIterable,
    Proxy,
    Raises,
    Value,
    dtype_of,
    is_number,
    number,
)
from dataflow.frontend.numpy.primitives.elementwise import as_array, copied
from dataflow.frontend.numpy.primitives.indexing import entries_of, get_item, is_basic
from dataflow.frontend.numpy.primitives.shapes import as_shape, is_contiguous
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.ir.index import Index, product
from dataflow.ir.memory import unravel


class Flat(IndexedIterable, Proxy):
    """The value of `a.flat`.

    `made_of` is a 1-D view that may have no strides, so it never escapes.
    """

    array: Array | None = None

    def get_item(self, emitter: Emitter, key: Value) -> Value:
        part = get_item(emitter, self.made_of, _only(key))
        if isinstance(part, Array) and (is_basic(key) or part.ndim > 1):
            return copied(emitter, part, order=range(part.ndim))
        return part

    def as_array(self, emitter: Emitter) -> Array:
        return emitter.call(np.ravel, [self.array], {})

    def set_item(self, emitter: Emitter, key: Value, value: Value) -> None:
        emitter.call(_assign_cyclically, [self.made_of, _only(key), value], {})


def _only(key: Value) -> Value:
    if len(entries_of(key)) != 1 or key is None:
        raise Raises(IndexError, "a flat iterator takes one index")
    if is_number(key) and dtype_of(key).kind == "b":
        raise UnsupportedError("A lone boolean as an index of `.flat` is not supported.")
    return key


@intrinsic
def _overlaps(emitter: Emitter, target: Array, value: Value) -> bool:
    """Whether a value may lie in an array's memory, and needs no conversion that would copy it."""
    if not isinstance(value, Array) or value.dtype != target.dtype:
        return False
    first, second = (emitter.memory_of([x.storage.name]) for x in (target, value))
    return not first.isdisjoint(second)


def _assign_cyclically(flat: Any, key: Any, value: Any) -> None:
    if not np.ndim(value):
        flat[key] = value
    elif _overlaps(flat, value) and value.size:  # NumPy reads each value only as it stores it
        for k, place in enumerate(np.ravel(np.arange(flat.size)[key])):
            flat[place] = value.flat[k % value.size]
    elif np.size(value):
        flat[key] = np.resize(np.asarray(value, flat.dtype), np.shape(flat[key]))


_is_c_contiguous = intrinsic(is_contiguous)


def replace_elements(a: Any, value: Any) -> None:
    """Evaluate `a.flat = value`. For an array in Fortran order, NumPy first puts the value so."""
    is_converted = _overlaps(a, value) and _is_c_contiguous(a.T)
    a.flat[:] = np.asfortranarray(value) if is_converted else value


@primitive(np.ndarray.flat)
def flat(emitter: Emitter, a: Value) -> Flat:
    array = as_array(emitter, a)
    view = emitter.view(array, array.memlet.reshaped((array.size,)))
    return Flat(array.size, lambda k: get_item(emitter, view, number(k)), view, array=array)


@primitive(np.ndindex)
def ndindex(emitter: Emitter, *extents: Value) -> IndexedIterable:
    is_packed = len(extents) == 1 and isinstance(extents[0], tuple)
    shape = as_shape(emitter, extents[0] if is_packed else extents)
    return IndexedIterable(product(shape), lambda k: tuple(map(number, unravel(k, shape))), extents)


@primitive(np.ndenumerate)
def ndenumerate(emitter: Emitter, arr: Value) -> IndexedIterable:
    array = as_array(emitter, arr)

    def item(k: Index) -> Value:
        index = unravel(k, array.shape)
        return tuple(map(number, index)), number(emitter.let(array.memlet.at(index)), weak=False)

    return IndexedIterable(array.size, item, array)
