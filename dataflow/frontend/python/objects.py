"""Reading, setting and deleting attributes, by the rules of `object.__getattribute__`."""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dataflow.calling.flattening import require_readable
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import (
    bind,
    catching,
    class_of,
    is_native,
    is_object,
    special,
    unsupported_attribute,
)
from dataflow.frontend.core.values import (
    Collection,
    Dynamic,
    Method,
    Proxy,
    Raises,
    Unbound,
    Value,
    statically,
)
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.ir.pytree import FIELD_OF_TUPLE, Record, is_library, is_pytree_node, is_same

# The attributes of these never change.
_CONSTANT = (np.ufunc, np.dtype, np.finfo, np.iinfo, slice, range, str, type(sys.float_info))
# The classes in C that are known to look attributes up as `object` does.
_ORDINARY = (object, tuple, list, dict, type(None), SimpleNamespace)


@dataclass(frozen=True, eq=False)
class Super(Dynamic):
    """The value of `super()`: lookups on `receiver` start after the class `after`."""

    after: type
    receiver: Value


@dataclass(frozen=True, eq=False)
class Namespace(Proxy):
    """The `__dict__` of an object."""

    owner: Value

    def get_item(self, emitter: Emitter, key: Value) -> Value:
        if (value := _stored(emitter, self.owner, _static_name(key))) is Unbound:
            raise Raises(KeyError, repr(key))
        return value

    def set_item(self, emitter: Emitter, key: Value, value: Value) -> None:
        _store(emitter, self.owner, _static_name(key), value)

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return Method(_get, self.owner) if name == "get" else super().attribute(emitter, name)


@intrinsic
def _get(emitter: Emitter, owner: Value, key: Value, default: Value = None, /) -> Value:
    value = _stored(emitter, owner, _static_name(key))
    return default if value is Unbound else value


def _static_name(name: Value) -> str:
    if type(name) is not str:
        raise UnsupportedError("The name of an attribute must be known at compile time.")
    return name


def is_generated(function: Any) -> bool:
    """Whether a method was written by `dataclass`."""
    return isinstance(function, FunctionType) and function.__code__.co_filename == "<string>"


def _stored(emitter: Emitter, owner: Value, name: str) -> Value:
    """Return an instance's own attribute, or Unbound if it has none of that name."""
    if isinstance(owner, Record):
        emitter.environment.reads.note_entry(owner, name)
        require_readable(value := owner.fields.get(name, Unbound), name)
        return value
    if is_pytree_node(owner):
        return Unbound
    outside = owner.original if isinstance(owner, Collection) else owner
    return emitter.environment.stored(outside, name)


def _store(emitter: Emitter, owner: Value, name: str, value: Value) -> None:
    """Set an instance's own attribute, and record the change."""
    is_record = isinstance(owner, Record)
    old = owner.fields.get(name, Unbound) if is_record else _stored(emitter, owner, name)
    emitter.environment.reads.note_store(owner, name, value)
    if not is_same(old, value):  # else it is the second half of `owner.name += x`, on an array
        emitter.heap.change(owner)
        owner.fields[name] = value


def attribute(emitter: Emitter, owner: Value, name: str) -> Value:
    """`owner.name`, for anything but an array, a number or a list of run-time length."""
    if isinstance(owner, Super):
        return _inherited(emitter, owner, name)
    if type(owner) is ModuleType:
        return _of_module(emitter, owner, name)
    if not is_object(owner) and isinstance(owner, _CONSTANT):
        return emitter.environment.imported(name, statically(getattr, owner, name))

    def look_up() -> Value:
        if hook := special(emitter, owner, "__getattribute__"):
            return emitter.call(hook, [name], {})
        return (_of_class if isinstance(owner, type) else _of_instance)(emitter, owner, name)

    if fallback := special(emitter, owner, "__getattr__"):
        handler = partial(emitter.call, fallback, [name], {})
        return catching(emitter, AttributeError, look_up, handler)
    return look_up()


def _is_data_descriptor(emitter: Emitter, member: Any) -> bool:
    """Whether a member of a class takes precedence over what an instance holds."""
    environment = emitter.environment
    kind = environment.class_of(member)
    has_get, has_set, has_delete = (
        environment.member(kind, x) is not Unbound for x in ("__get__", "__set__", "__delete__")
    )
    return has_get and (has_set or has_delete)


@primitive(object.__getattribute__)
def _of_instance(emitter: Emitter, owner: Value, name: Value, /) -> Value:
    """Implement `object.__getattribute__`: data descriptors, then the instance, then the class."""
    kind, name = class_of(emitter, owner), _static_name(name)
    found = emitter.environment.member(kind, name)
    if found is Unbound or not _is_data_descriptor(emitter, found):
        if (own := _stored(emitter, owner, name)) is not Unbound:
            return own
    if found is Unbound:
        raise _missing(kind, name)
    return _through_instance(emitter, found, owner, kind, name)


def _missing(kind: type, name: str) -> Exception:
    """Return AttributeError, or a refusal if a library base class may provide the attribute."""
    bases = [
        base
        for base in kind.__mro__
        if (is_library(base) or is_native(vars(base).get("__getattribute__")))
        and base not in _ORDINARY
    ]
    if any(base.__module__ not in ("abc", "typing", "enum") for base in bases):
        return unsupported_attribute(kind, name)
    return Raises(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")


def _through_instance(emitter: Emitter, member: Any, owner: Value, kind: type, name: str) -> Value:
    """Bind a member of a class, which may be one of the descriptors of Python's own library."""
    member_class = type(member)
    if member is vars(object)["__class__"]:
        return kind
    if name == "__dict__" and not hasattr(kind, "__slots__") and is_object(owner):
        return Namespace(owner)
    if member_class is FIELD_OF_TUPLE and is_pytree_node(owner):
        return member.__get__(owner)
    if member_class is MemberDescriptorType:
        if isinstance(owner, Record):
            value = _stored(emitter, owner, member.__name__)
        else:
            value = emitter.environment.slot(getattr(owner, "original", owner), member)
        if value is Unbound:
            raise Raises(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
        return value
    if member_class is functools.cached_property:
        value = emitter.call(member.func, [owner], {})
        _store(emitter, owner, member.attrname, value)
        return value
    if member_class is enum.property and name in ("name", "value"):
        return emitter.environment.imported(name, vars(owner)[f"_{name}_"])  # which is fixed
    if isinstance(member, FunctionType) and is_library(member) and name in _OF_NAMED_TUPLES:
        return Method(_OF_NAMED_TUPLES[name], owner)
    return bind(emitter, member, owner, kind, name)


def _of_class(emitter: Emitter, kind: type, name: str) -> Value:
    """Look up an attribute of a class, as `type.__getattribute__` does."""
    environment, metaclass = emitter.environment, class_of(emitter, kind)
    if name in ("__name__", "__qualname__"):
        return environment.look_up(kind, name)
    if is_library(kind):
        return environment.imported(name, statically(environment.attribute, kind, name))
    if isinstance(kind, enum.EnumType) and name in kind.__members__:
        return kind.__members__[name]  # which cannot be assigned to
    of_metaclass = environment.member(metaclass, name)
    if of_metaclass is Unbound or not _is_data_descriptor(emitter, of_metaclass):
        if (found := environment.member(kind, name)) is not Unbound:
            return bind(emitter, found, None, kind, name)
    if of_metaclass is Unbound:
        raise Raises(AttributeError, f"type object '{kind.__name__}' has no attribute '{name}'")
    if of_metaclass is vars(object)["__class__"]:
        return metaclass
    return bind(emitter, of_metaclass, kind, metaclass, name)


def _of_module(emitter: Emitter, module: ModuleType, name: str) -> Value:
    """Look up an attribute of a module, with its `__getattr__` as a fallback."""
    environment = emitter.environment
    if name not in vars(module) and is_library(module):
        return environment.imported(name, statically(environment.attribute, module, name))
    if (value := environment.stored(module, name)) is not Unbound:
        return value
    if (fallback := environment.stored(module, "__getattr__")) is not Unbound:
        return emitter.call(fallback, [name], {})
    if hasattr(ModuleType, name):
        raise unsupported_attribute(ModuleType, name)
    raise Raises(AttributeError, f"module '{module.__name__}' has no attribute '{name}'")


def _inherited(emitter: Emitter, parent: Super, name: str) -> Value:
    """Look up an attribute through `super()`."""
    receiver = parent.receiver
    is_class = isinstance(receiver, type) and issubclass(receiver, parent.after)
    kind = receiver if is_class else class_of(emitter, receiver)
    if (found := emitter.environment.member(kind, name, parent.after)) is Unbound:
        raise Raises(AttributeError, f"'super' object has no attribute '{name}'")
    if is_class:
        return bind(emitter, found, None, kind, name)
    return _through_instance(emitter, found, receiver, kind, name)


def _hook_for_change(emitter: Emitter, owner: Value, hook: str, name: str) -> Value | None:
    """Return the user's `__setattr__` or `__delattr__`, if there is one."""
    kind = class_of(emitter, owner)
    if is_generated(emitter.environment.member(kind, hook)) and dataclasses.is_dataclass(kind):
        if "__dataclass_fields__" in vars(kind) or name in kind.__dataclass_fields__:
            raise Raises(dataclasses.FrozenInstanceError, f"cannot change field '{name}'")
        return None  # a plain subclass of a frozen dataclass may have other attributes
    return special(emitter, owner, hook)


def set_attribute(emitter: Emitter, owner: Value, name: str, value: Value) -> None:
    if hook := _hook_for_change(emitter, owner, "__setattr__", name):
        emitter.call(hook, [name, value], {})
    else:
        set_on_instance(emitter, owner, name, value)


@primitive(object.__setattr__)
def set_on_instance(emitter: Emitter, owner: Value, name: Value, value: Value, /) -> None:
    if not _change_through_descriptor(emitter, owner, _static_name(name), "set", [value]):
        _store(emitter, owner, name, value)


def delete_attribute(emitter: Emitter, owner: Value, name: str) -> None:
    if hook := _hook_for_change(emitter, owner, "__delattr__", name):
        emitter.call(hook, [name], {})
    else:
        _delete_from_instance(emitter, owner, name)


@primitive(object.__delattr__)
def _delete_from_instance(emitter: Emitter, owner: Value, name: Value, /) -> None:
    if not _change_through_descriptor(emitter, owner, _static_name(name), "delete", []):
        if _stored(emitter, owner, name) is Unbound:
            raise Raises(AttributeError, name)
        emitter.heap.change(owner)
        del owner.fields[name]


def _change_through_descriptor(
    emitter: Emitter, owner: Value, name: str, action: str, args: list[Value]
) -> bool:
    """Let a descriptor set or delete an attribute. False if the instance is to do that itself."""
    environment, kind = emitter.environment, class_of(emitter, owner)
    found = environment.member(kind, name)
    found_class = environment.class_of(found)
    hooks = {x: environment.member(found_class, f"__{x}__") for x in ("set", "delete")}
    if found_class is MemberDescriptorType and found.__name__ == name:
        return False
    if found is Unbound or all(hook is Unbound for hook in hooks.values()):
        if not kind.__dictoffset__:
            raise Raises(AttributeError, f"'{kind.__name__}' object has no attribute '{name}'")
        return False
    hook, receivers = hooks[action], [found, owner]
    if hook is getattr(property, f"__{action}__"):
        hook, receivers = found.fset if action == "set" else found.fdel, [owner]
    if hook is Unbound or hook is None or found_class is FIELD_OF_TUPLE:
        raise Raises(AttributeError, f"can't {action} attribute '{name}'")
    if is_native(hook):
        raise unsupported_attribute(kind, name)
    emitter.call(hook, [*receivers, *args], {})
    return True


@intrinsic
def _replace(emitter: Emitter, named: Value, /, **changes: Value) -> Value:
    return statically(named._replace, **changes)


@intrinsic
def _asdict(emitter: Emitter, named: Value, /) -> Value:
    return emitter.mutable(named._asdict())


_OF_NAMED_TUPLES = {"_replace": _replace, "_asdict": _asdict}
