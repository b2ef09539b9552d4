"""Construction of plain objects, dataclasses and named tuples."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import special
from dataflow.frontend.core.values import Method, Raises, Unbound, Value, statically, type_of
from dataflow.frontend.python import objects
from dataflow.frontend.registry import primitive
from dataflow.ir.pytree import Record, from_members, is_named_tuple, is_plain_class, record_class


def construct(
    emitter: Emitter, kind: type, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value:
    """Evaluate a call of a class."""
    member = emitter.environment.member
    if issubclass(kind, tuple):
        return _named_tuple(emitter, kind, args, kwargs)
    if kind is not SimpleNamespace and member(kind, "__new__") is not object.__new__:
        raise _unsupported(kind, "it has a `__new__` of its own")
    if inspect.isabstract(kind):
        raise Raises(TypeError, f"Can't instantiate abstract class {kind.__name__}")
    record = emitter.mutable(record_class(kind)({}))
    if kind is SimpleNamespace and not args:
        record.fields |= kwargs
    elif initialise := special(emitter, record, "__init__"):
        if emitter.call(initialise, args, kwargs) is not None:
            raise Raises(TypeError, "__init__() should return None")
    elif args or kwargs:
        raise Raises(TypeError, f"{kind.__name__}() takes no arguments")
    return record


@primitive(type.__call__)
def _call_class(emitter: Emitter, kind: type, /, *args: Value, **kwargs: Value) -> Value:
    """Implement `type.__call__`, which a metaclass reaches through `super().__call__`."""
    if not is_plain_class(kind):
        raise _unsupported(kind, "its objects are more than their attributes")
    return construct(emitter, kind, args, kwargs)


@primitive(object.__init__)
def _initialise_nothing(emitter: Emitter, instance: Value, /) -> None:
    pass


def _unsupported(kind: type, reason: str) -> UnsupportedError:
    cause = f"Calling `{kind.__name__}` is not supported: {reason}."
    return UnsupportedError(cause, advice="Make the object outside the function, and pass it in.")


def _bound(emitter: Emitter, function: FunctionType, args: Any, kwargs: Any) -> dict[str, Value]:
    """Bind the arguments and defaults of a generated method, without its first parameter."""
    environment, signature = emitter.environment, inspect.signature(function)
    environment.watches.function(function)
    given = statically(signature.bind, None, *args, **kwargs).arguments
    return {
        name: given[name] if name in given else environment.imported(name, parameter.default)
        for name, parameter in list(signature.parameters.items())[1:]
    }


def _named_tuple(emitter: Emitter, kind: Any, args: Any, kwargs: Any) -> Value:
    member = emitter.environment.member
    generated: Any = next((vars(base) for base in kind.__mro__ if "_fields" in vars(base)), {})
    has_own_new = member(kind, "__new__") is not generated.get("__new__")
    if has_own_new or not is_named_tuple(tuple.__new__(kind)):
        raise _unsupported(kind, "it is a tuple that makes or reads its items in its own way")
    fields = _bound(emitter, kind.__new__, args, kwargs)
    named = from_members(kind, kind._fields, list(fields.values()))
    if initialise := special(emitter, named, "__init__"):
        emitter.call(initialise, args, kwargs)
    return named


def initialise_fields(
    emitter: Emitter, function: FunctionType, record: Record, /, *args: Value, **kwargs: Value
) -> None:
    """Emulate the `__init__` that `dataclass` has generated."""
    kind: Any = next(x for x in record.kind.__mro__ if vars(x).get("__init__") is function)
    given = _bound(emitter, function, args, kwargs)
    fields = dataclasses.fields(kind)
    is_frozen = kind.__dataclass_params__.frozen
    assign = objects.set_on_instance if is_frozen else objects.set_attribute
    for field in fields:
        value = given.pop(field.name, Unbound)
        if field.default_factory is not dataclasses.MISSING:
            parameter = inspect.signature(function).parameters.get(field.name)
            if parameter is None or value is parameter.default:
                value = emitter.call(field.default_factory, [], {})
        elif not field.init and field.default is not dataclasses.MISSING:
            if "__slots__" in vars(kind):  # else the class holds the default
                value = emitter.environment.imported(field.name, field.default)
        if value is not Unbound:
            assign(emitter, record, field.name, value)
    if "__post_init__" in function.__code__.co_names:
        emitter.call(Method("__post_init__", record), list(given.values()), {})  # each InitVar


@primitive(dataclasses.replace)
def replace(emitter: Emitter, record: Value, /, **changes: Value) -> Value:
    fields = statically(dataclasses.fields, kind := type_of(record))
    if fixed := [field.name for field in fields if not field.init and field.name in changes]:
        raise UnsupportedError(f"The field `{fixed[0]}` has init=False, and cannot be replaced.")
    kept = [field.name for field in fields if field.init and field.name not in changes]
    values = {name: objects.attribute(emitter, record, name) for name in kept}
    return emitter.call(kind, [], values | changes)
