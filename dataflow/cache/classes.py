"""Describes the user's classes, and the descriptors in them, for a fingerprint.

The frontend watches each member that it looks up, and those are described when it has. This is what
it takes from a class without a watch, since no program changes that after the class is made.
"""

from __future__ import annotations

import dataclasses
import enum
from functools import cached_property
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from dataflow.ir.pytree import FIELD_OF_TUPLE


def definition(kind: type) -> tuple[Any, ...]:
    """Return the values that a class is made of, but for the bodies of its members."""
    own = vars(kind)
    # Python adds the others on first use.
    names = [name for name in own if name not in ("__slotnames__", "__annotations__")]
    return (
        kind.__qualname__,
        type(kind),
        kind.__mro__[1:],
        tuple((name, type(own[name]).__name__) for name in names),
        tuple(sorted(own.get("__abstractmethods__", ()))),
        tuple(own.get("__dataclass_fields__", {}).values()),
        repr(own.get("__dataclass_params__")),
        own.get("_fields") if issubclass(kind, tuple) else None,
        _of_enum(kind) if isinstance(kind, enum.EnumType) else None,
    )


def _of_enum(kind: Any) -> tuple[Any, ...]:
    """Return an enum's members, and what decides the result of an operation on its flags."""
    missing = vars(kind).get("_missing_")
    return tuple(kind.__members__.items()), getattr(kind, "_boundary_", None), missing


def contents(thing: Any) -> tuple[Any, ...] | None:
    """Return the values that a descriptor, a field or an enum's member is made of, or None."""
    kind = type(thing)
    if isinstance(thing, enum.Enum):  # as a number or a string, it need not equal its `value`
        bases: Any = [base for base in (int, float, str) if isinstance(thing, base)]
        return kind, thing._name_, thing._value_, *(base.__getnewargs__(thing) for base in bases)
    if kind is property:
        return thing.fget, thing.fset, thing.fdel
    if kind in (staticmethod, classmethod):
        return (thing.__func__,)
    if kind is cached_property:
        return thing.func, thing.attrname
    if kind in (MemberDescriptorType, GetSetDescriptorType):
        return thing.__objclass__, thing.__name__
    if kind is FIELD_OF_TUPLE:
        return thing.__reduce__()[1]
    if kind is enum.property:
        return (thing.name,)
    if kind is dataclasses.Field:
        defaults = thing.default, thing.default_factory
        return thing.name, *defaults, thing.init, thing.compare, repr(thing._field_type)
    return () if kind.__module__ == "dataclasses" else None  # a sentinel, such as MISSING
