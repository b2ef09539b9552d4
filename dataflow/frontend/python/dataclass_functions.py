"""The comparisons that `dataclass` generates, and the functions that go through its fields."""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.control import each_of
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import class_of, is_object
from dataflow.frontend.core.values import (
    Array,
    Raises,
    Unbound,
    Value,
    dynamic_parts,
    is_plain,
)
from dataflow.frontend.python import objects
from dataflow.frontend.python.stdlib import deep_copy
from dataflow.frontend.registry import primitive
from dataflow.frontend.sequences.lists import new_list
from dataflow.ir.pytree import is_named_tuple

_COMPARISONS = {f"__{name}__": getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}


def is_comparison(function: FunctionType) -> bool:
    """Whether a function is a comparison that `dataclass` has generated."""
    is_named = function.__code__.co_qualname == f"__create_fn__.<locals>.{function.__name__}"
    return is_named and function.__name__ in _COMPARISONS and objects.is_generated(function)


def compare(emitter: Emitter, function: FunctionType, first: Value, second: Value) -> Value:
    """Emulate a generated comparison, which takes two objects of exactly one class."""
    name, kind = function.__name__, class_of(emitter, first)
    if class_of(emitter, second) is not kind:
        return NotImplemented
    bases = emitter.environment.bases(kind)
    owner: Any = next((base for base in bases if vars(base).get(name) is function), None)
    is_ordinary = emitter.environment.member(kind, "__class__") is vars(object)["__class__"]
    if not (is_ordinary and owner and "__dataclass_fields__" in vars(owner)):
        raise UnsupportedError(f"`{name}` of a dataclass cannot be used on a {kind.__name__}.")
    names = tuple(field.name for field in dataclasses.fields(owner) if field.compare)
    if name == "__eq__" and sys.version_info >= (3, 13):
        return emitter.call(_equal_field_by_field, [first, second, names], {})
    rows = [tuple(objects.attribute(emitter, side, x) for x in names) for side in (first, second)]
    if any(isinstance(part, Array) for part in dynamic_parts(rows)):
        cause = "Comparing dataclasses that hold arrays depends on which arrays are one object."
        raise UnsupportedError(cause, advice="Compare the arrays with np.array_equal.")
    return emitter.call(_COMPARISONS[name], rows, {})


def _equal_field_by_field(first: Any, second: Any, names: Any) -> Any:
    """Implement `__eq__` as of Python 3.13, which no longer compares tuples."""
    if first is second or not names:
        return True
    for name in names[:-1]:
        same = getattr(first, name) == getattr(second, name)
        if not same:
            return same
    return getattr(first, names[-1]) == getattr(second, names[-1])


def _is_dataclass(emitter: Emitter, kind: type) -> bool:
    return emitter.environment.member(kind, "__dataclass_fields__") is not Unbound


def _is_instance(emitter: Emitter, value: Value) -> bool:
    return is_object(value) and _is_dataclass(emitter, class_of(emitter, value))


@primitive(dataclasses.fields)
def fields(emitter: Emitter, class_or_instance: Value) -> tuple[dataclasses.Field[Any], ...]:
    given = class_or_instance
    kind = given if isinstance(given, type) else class_of(emitter, given)
    if not _is_dataclass(emitter, kind):
        raise UnsupportedError("`fields` takes a dataclass, or an instance of one.")
    return dataclasses.fields(kind)


def _converted(pack: Callable[..., Value], emitter: Emitter, obj: Value) -> Value:
    """Implement `astuple` or `asdict`. `pack` makes the result from field names and values."""
    if not _is_instance(emitter, obj):
        raise Raises(TypeError, "astuple() and asdict() should be called on dataclass instances")

    def convert_each(values: Sequence[Value]) -> list[Value]:
        return [each_of(emitter, [value], convert) for value in values]

    def convert(value: Value) -> Value:
        if _is_instance(emitter, value):
            names = [field.name for field in fields(emitter, value)]
            read = partial(objects.attribute, emitter, value)
            return pack(emitter, names, [each_of(emitter, [read(x)], convert) for x in names])
        emitter.environment.reads.note_whole(value)
        if is_named_tuple(value):
            return emitter.call(type(value), convert_each(value), {})
        if type(value) is tuple:
            return tuple(convert_each(value))
        if type(value) is list:
            return new_list(emitter, convert_each(value))
        if type(value) is dict:
            if not is_plain(tuple(value)):
                raise UnsupportedError("Copying a dict with objects as keys is not supported.")
            return _as_dict(emitter, list(value), convert_each(list(value.values())))
        return deep_copy(emitter, value)

    return convert(obj)


def _as_tuple(emitter: Emitter, names: list[Any], values: list[Value]) -> Value:
    return tuple(values)


def _as_dict(emitter: Emitter, names: list[Any], values: list[Value]) -> Value:
    return emitter.mutable(dict(zip(names, values, strict=True)))


primitive(dataclasses.astuple)(partial(_converted, _as_tuple))
primitive(dataclasses.asdict)(partial(_converted, _as_dict))
