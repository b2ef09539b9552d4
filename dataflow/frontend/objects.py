"""Attributes, methods and construction of plain objects, dataclasses and named tuples."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.environment import Environment
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.frontend.values import (
    Dynamic,
    Method,
    Raises,
    Unbound,
    Value,
    names_in,
    statically,
    type_of,
)
from dataflow.ir.structure import (
    Record,
    Static,
    is_group,
    is_library,
    is_plain_class,
    members,
    record_class,
)


@dataclass(frozen=True, eq=False)
class Super(Dynamic):
    after: type
    receiver: Value

    @property
    def names(self) -> frozenset[str]:
        return names_in(self.receiver)


def is_object(value: Value) -> bool:
    """Whether a value's class is the user's, and may define operators."""
    kind: Any = type(value)
    return issubclass(kind, Record) or is_plain_class(kind)


def attribute(emitter: Emitter, environment: Environment, owner: Value, name: str) -> Value:
    after, owner = (owner.after, owner.receiver) if isinstance(owner, Super) else (None, owner)
    is_class = isinstance(owner, type)
    kind = owner if is_class else type_of(owner)
    if name == "__class__":
        return type_of(owner)
    if (
        is_class
        and name == "__name__"
        or isinstance(owner, enum.Enum)
        and name in ("name", "value")
    ):
        return environment.imported(name, getattr(owner, name))
    if is_class and issubclass(kind, enum.Enum):
        return statically(getattr, kind, name)
    found = environment.member(kind, name, after)
    if isinstance(found, property) and not (is_class or is_library(found.fget)):
        return emitter.call(found.fget, [owner], {})
    if after is None and is_group(owner):
        if name in (entries := dict(zip(*members(owner), strict=True))) and type(owner) is not dict:
            return entries[name]
    elif after is None and (own := environment.own_attribute(owner, name)) is not Unbound:
        return own
    if isinstance(owner, tuple) and name in _OF_NAMED_TUPLES and hasattr(owner, name):
        return Method(_OF_NAMED_TUPLES[name], owner)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return Method(found.__func__, kind)
    if name == "__init__" and _is_generated(found):
        return Method(_initialise_fields, owner) if after is None else _refuse(owner, name)
    if isinstance(found, FunctionType) or (inspect.ismethoddescriptor(found) and callable(found)):
        return found if is_class else Method(found, owner)
    if found is Unbound and kind.__module__.startswith("dataflow."):  # it stands for a class
        return _refuse(owner, name)
    if found is Unbound and (is_group(owner) or owner is None or is_plain_class(kind)):
        raise Raises(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
    if found is Unbound or hasattr(type(found), "__get__"):
        return _refuse(owner, name)
    return environment.imported(name, found)


def _refuse(owner: Value, name: str) -> Value:
    cause = f"The attribute `{name}` of this {type(owner).__name__} is not supported."
    raise UnsupportedError(cause, advice="Read it outside the compiled function and pass it in.")


def set_attribute(
    emitter: Emitter, environment: Environment, owner: Value, name: str, value: Value
) -> None:
    kind = type_of(owner)
    if isinstance(owner, tuple):
        raise Raises(AttributeError, "can't set attribute")
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        raise Raises(dataclasses.FrozenInstanceError, f"cannot assign to field '{name}'")
    found = environment.member(kind, name)
    if isinstance(found, property):
        if found.fset is None:
            raise Raises(AttributeError, f"property '{name}' has no setter")
        emitter.call(found.fset, [owner, value], {})
        return
    is_slot = inspect.ismemberdescriptor(found)
    if not inspect.ismethoddescriptor(kind.__setattr__) or (
        hasattr(found, "__set__") and not is_slot
    ):
        raise UnsupportedError(f"{kind.__name__} has its own rules for setting attributes.")
    if not (is_slot or kind.__dictoffset__):
        raise Raises(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
    is_record = isinstance(owner, Record)
    old = owner.fields.get(name, Unbound) if is_record else environment.own_attribute(owner, name)
    if Static(old) != Static(value):  # else the second half of `owner.name += x`, on an array
        emitter.heap.change(owner)
        owner.fields[name] = value


def construct(
    emitter: Emitter, environment: Environment, kind: type, args: Any, kwargs: Any
) -> Value:
    if inspect.isabstract(kind):
        raise Raises(TypeError, f"Can't instantiate abstract class {kind.__name__}")
    record = emitter.mutable(record_class(kind)({}))
    if kind is SimpleNamespace and not args:
        record.fields |= kwargs
    elif environment.member(kind, "__init__") is not object.__init__:
        emitter.call(attribute(emitter, environment, record, "__init__"), args, kwargs)
    elif args or kwargs:
        raise Raises(TypeError, f"{kind.__name__}() takes no arguments")
    return record


def _is_generated(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__code__.co_filename == "<string>"


@intrinsic
def _initialise_fields(emitter: Emitter, record: Record, /, *args: Value, **kwargs: Value) -> None:
    """What a dataclass's own `__init__` does."""
    kind: Any = record.kind
    given = statically(inspect.signature(kind).bind, *args, **kwargs).arguments
    fields = dataclasses.fields(kind)
    if inspect.signature(kind).parameters.keys() != {f.name for f in fields if f.init}:
        raise UnsupportedError(f"Making a {kind.__name__}, with its InitVar, is not supported.")
    emitter.heap.change(record)
    for field in fields:
        if field.name in given:
            record.fields[field.name] = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            record.fields[field.name] = emitter.call(field.default_factory, [], {})
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(kind)):
            record.fields[field.name] = field.default
    if hasattr(kind, "__post_init__"):
        emitter.call(Method("__post_init__", record), [], {})


@primitive(dataclasses.replace)
def replace(emitter: Emitter, record: Value, /, **changes: Value) -> Value:
    fields = statically(dataclasses.fields, kind := type_of(record))
    kept = {f.name: emitter.call(getattr, [record, f.name], {}) for f in fields if f.init}
    return emitter.call(kind, [], kept | changes)


@intrinsic
def _replace(emitter: Emitter, named: Value, /, **changes: Value) -> Value:
    return statically(named._replace, **changes)


@intrinsic
def _asdict(emitter: Emitter, named: Value, /) -> Value:
    return emitter.mutable(named._asdict())


_OF_NAMED_TUPLES = {"_replace": _replace, "_asdict": _asdict}
