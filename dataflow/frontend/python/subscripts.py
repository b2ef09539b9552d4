"""Python's subscripts: getting, setting and deleting an item of any value."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial

from dataflow.api.parallel_range import MapSpace
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import scalars
from dataflow.frontend.core.control import each, each_of
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.protocols import defines, is_opaque, numpy_operand, special
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Collection,
    Dynamic,
    IndexedIterable,
    Method,
    Proxy,
    Raises,
    RunTimeList,
    Scalar,
    Unbound,
    Value,
    is_number,
    is_weak,
    number,
    type_of,
)
from dataflow.frontend.numpy.primitives import indexing
from dataflow.frontend.numpy.primitives.elementwise import as_array
from dataflow.frontend.python.objects import Namespace
from dataflow.frontend.python.operations import is_list_or_dict
from dataflow.frontend.registry import PRIMITIVES
from dataflow.frontend.sequences import methods
from dataflow.frontend.sequences.iterables import STATIC_ITERABLES, range_
from dataflow.frontend.sequences.list_arrays import arrays_for, as_index_array
from dataflow.ir.pytree import Record


def get_item(emitter: Emitter, value: Value, key: Value) -> Value:
    """Evaluate `value[key]`."""
    if isinstance(value, Choice):
        return each_of(emitter, [value], lambda option: get_item(emitter, option, key))
    if hook := special(emitter, value, "__getitem__"):
        emitter.environment.reads.note_whole(value)
        return emitter.call(hook, [key], {})
    key = _array_index(emitter, key) if isinstance(value, Array | Proxy) else key
    return each(emitter, key, lambda resolved: _get_item(emitter, value, resolved))


def _array_index(emitter: Emitter, key: Value) -> Value:
    """Convert the lists in a subscript to arrays. An empty one counts as integers."""
    if isinstance(key, RunTimeList):
        return as_index_array(emitter, key)
    if isinstance(key, Choice) and any(map(is_opaque, key.options)):
        return each_of(emitter, [key], partial(_array_index, emitter))
    if type(key := numpy_operand(emitter, key)) is tuple:
        return tuple(_array_index(emitter, part) for part in key)
    return number(scalars.as_index(emitter, key)) if is_opaque(key) else key


class MapRanges(Dynamic):
    """The value of `df.map[...]`: a range for each axis."""

    def __init__(self, emitter: Emitter, key: Value) -> None:
        self.is_tuple = isinstance(key, tuple)
        slices = key if self.is_tuple else (key,)
        if not all(isinstance(part, slice) and part.stop is not None for part in slices):
            raise Raises(TypeError, "df.map takes slices with an end, as in df.map[0:n, 0:m]")
        self.ranges = [
            range_(
                emitter, 0 if s.start is None else s.start, s.stop, 1 if s.step is None else s.step
            )
            for s in slices
        ]


def _get_item(emitter: Emitter, value: Value, key: Value) -> Value:
    if isinstance(value, Array):
        return indexing.get_item(emitter, value, key)
    if isinstance(value, Proxy):
        return value.get_item(emitter, key)
    if subscript := PRIMITIVES.get(getattr(type(value), "__getitem__", None)):
        return subscript(emitter, value, key)
    if isinstance(value, MapSpace):
        return MapRanges(emitter, key)
    if is_number(value) and not is_weak(value):
        return indexing.get_item(emitter, as_array(emitter, value), key)
    if is_number(value) or isinstance(value, Record | None):
        raise Raises(TypeError, f"'{type_of(value).__name__}' object is not subscriptable")
    if isinstance(value, Collection) and defines(emitter, value, "__getitem__"):
        return _item_of_collection(emitter, value, key)
    if not isinstance(value, (*STATIC_ITERABLES, RunTimeList, IndexedIterable)):
        raise UnsupportedError(f"Indexing a {type_of(value).__name__} is not supported.")
    return methods.get_item(emitter, value, key)


def _item_of_collection(emitter: Emitter, collection: Collection, key: Value) -> Value:
    """Index a subclass of a built-in container, honouring `__missing__`."""
    contents, kind = collection.contents, type_of(collection)
    missing = emitter.environment.member(kind, "__missing__")
    if isinstance(contents, dict) and missing is not Unbound:
        emitter.environment.reads.note_entry(contents, key := methods.static_key(emitter, key))
        if key not in contents:
            if missing is Counter.__missing__:
                return 0
            if missing is defaultdict.__missing__:
                cause = f"The global defaultdict lacks the key {key!r}, and would gain it here."
                raise UnsupportedError(cause, advice="Add the key before the call, or use `.get`.")
            return emitter.call(special(emitter, collection, "__missing__"), [key], {})
    return methods.get_item(emitter, contents, key)


def delete_item(emitter: Emitter, target: Value, key: Value) -> None:
    if isinstance(target, Record) and not defines(emitter, target, "__delitem__"):
        raise Raises(TypeError, f"'{target.kind.__name__}' object doesn't support item deletion")
    method = special(emitter, target, "__delitem__") or Method("__delitem__", target)
    emitter.call(method, [key], {})


def set_item(emitter: Emitter, target: Value, key: Value, value: Value) -> None:
    """Evaluate `target[key] = value`."""
    if isinstance(target, Choice):
        each_of(emitter, [target], lambda option: set_item(emitter, option, key, value))
    elif is_list_or_dict(target):
        each(emitter, key, lambda resolved: methods.set_item(emitter, target, resolved, value))
    elif hook := special(emitter, target, "__setitem__"):
        emitter.call(hook, [key, value], {})
    elif isinstance(target, Collection):
        set_item(emitter, target.contents, key, value)
    elif isinstance(target, Namespace):
        target.set_item(emitter, key, value)
    elif isinstance(target, Array | Proxy):
        _set_elements(emitter, target, key, value)
    elif is_number(target) or isinstance(target, tuple | str | Record | RunTimeList | None):
        message = f"'{type_of(target).__name__}' object does not support item assignment"
        raise Raises(TypeError, message)
    else:
        cause = f"Assigning to an item of a {type_of(target).__name__} is not supported."
        raise UnsupportedError(cause)


def _set_elements(emitter: Emitter, target: Array | Proxy, key: Value, value: Value) -> None:
    """Evaluate `target[key] = value`, with the key and the value converted as by NumPy."""
    if isinstance(value, Choice) and any(map(is_opaque, value.options)):
        each_of(emitter, [value], partial(_set_elements, emitter, target, key))
        return
    key, value = _array_index(emitter, key), arrays_for(emitter, numpy_operand(emitter, value))
    if isinstance(target, Proxy):
        each(emitter, (key, value), lambda resolved: target.set_item(emitter, *resolved))
        return
    value = value.as_array(emitter) if isinstance(value, Encoded) else value
    if target.dtype.kind == "f" and isinstance(value, Choice) and value.common:
        value = Scalar(value.common, weak=False)
    each(emitter, (key, value), lambda resolved: indexing.set_item(emitter, target, *resolved))
