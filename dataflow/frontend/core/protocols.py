"""Python's protocols: special methods, descriptors, and the subclasses of built-in types."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.values import (
    Collection,
    Dynamic,
    Method,
    PathEnds,
    Raises,
    Unbound,
    Value,
    is_number,
    is_plain,
    statically,
    type_of,
)
from dataflow.frontend.registry import Inlinable, intrinsic
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import FALSE
from dataflow.ir.pytree import Record, is_library, is_named_tuple, is_pytree_node, is_same

if TYPE_CHECKING:
    from dataflow.frontend.core.emitter import Emitter

_BUILT_IN = {bool, int, float, str, tuple, list, dict, slice, type(None)}  # the commonest


def is_object(value: Value) -> bool:
    """Whether a value's class is the user's, and so may define special methods."""
    kind = type(value)
    if issubclass(kind, Record | Collection):
        return True
    return not (kind in _BUILT_IN or issubclass(kind, Dynamic) or is_library(kind))


def is_opaque(value: Value) -> bool:
    """Whether operations on a value are defined by special methods, not by the frontend."""
    if is_object(value):
        return True
    return not (isinstance(value, Dynamic | slice) or is_pytree_node(value) or is_plain(value))


def class_of(emitter: Emitter, value: Value) -> type:
    """Evaluate `type(value)`, and watch the class of an outside object."""
    if isinstance(value, Collection):
        return emitter.environment.class_of(value.original)
    if isinstance(value, Dynamic) or is_pytree_node(value):
        return type_of(value)
    return emitter.environment.class_of(value)


def defines(emitter: Emitter, value: Value, name: str) -> bool:
    """Whether the class of a value, the user's or built in, has an attribute."""
    return emitter.environment.member(class_of(emitter, value), name) is not Unbound


def is_native(member: Any) -> bool:
    """Whether a member of a class is a method that is written in C."""
    return isinstance(member, type(object.__init__) | type(str.join))


def special(emitter: Emitter, value: Value, name: str) -> Value | None:
    """Return a value's bound special method, or None if it has only the built-in behaviour.

    As in Python, it is looked up in the class, and never in the instance.
    """
    if not is_object(value):
        return None
    found = emitter.environment.member(kind := class_of(emitter, value), name)
    if found is Unbound or (is_native(found) and found.__name__ == name):
        return None
    if isinstance(value, enum.Enum) and is_plain(value):
        return None  # the library's own methods, which are run at compile time
    if found is None:
        raise Raises(TypeError, f"'{kind.__name__}' object has disabled {name}")
    return bind(emitter, found, value, kind, name)


special_method = intrinsic(special)


def bind(emitter: Emitter, member: Any, instance: Value, kind: type, name: str) -> Value:
    """Evaluate `member.__get__(instance, kind)`. Through the class, `instance` is None."""
    environment, member_class = emitter.environment, type(member)
    getter = environment.member(environment.class_of(member), "__get__")
    if getter is Unbound:
        return environment.imported(name, member)
    if getter is staticmethod.__get__:
        return environment.imported(name, member.__func__)
    if getter is classmethod.__get__ and callable(member.__func__):
        return Method(member.__func__, kind)
    if is_object(member) and not is_native(getter):
        return emitter.call(getter, [member, instance, kind], {})
    is_function = issubclass(member_class, FunctionType | Inlinable) or is_native(member)
    is_function = is_function or member_class.__name__ == "cython_function_or_method"
    if instance is None and (is_function or getter is property.__get__):
        return member
    if isinstance(instance, Collection) and is_native(member) and member.__name__ != "copy":
        if method := getattr(type(instance.contents), member.__name__, None):
            return bind(emitter, method, instance.contents, type(instance.contents), name)
    if is_native(member) and member.__name__ not in ("get", "__getitem__"):
        environment.reads.note_whole(instance)
    if is_function or (inspect.ismethoddescriptor(member) and hasattr(member, "cache_info")):
        return Method(member, instance)
    if getter is property.__get__ and member.fget is None:
        raise Raises(AttributeError, f"property '{name}' of '{kind.__name__}' object has no getter")
    if getter is property.__get__ and not is_library(member.fget):
        return emitter.call(member.fget, [instance], {})
    if getter is property.__get__ and not isinstance(instance, Dynamic | Record):
        # A library's property, such as the shape of a sparse matrix, if it gives a stored value.
        read = partial(member.fget, instance)
        if is_same(statically(read), read()):
            return environment.imported(name, environment.read(instance, name, read))
    raise unsupported_attribute(kind, name)


def unsupported_attribute(kind: type, name: str) -> UnsupportedError:
    cause = f"The attribute `{name}` of this {kind.__name__} is not supported."
    return UnsupportedError(cause, advice="Read it outside the compiled function and pass it in.")


def unsupported_use(value: Value, use: str) -> UnsupportedError:
    cause = f"Using a {type_of(value).__name__} as {use} is not supported."
    return UnsupportedError(cause, advice="Convert it outside the compiled function.")


def catching(
    emitter: Emitter,
    error: type[Exception],
    code: Callable[[], Value],
    handler: Callable[[], Value],
) -> Value:
    """Emit `try: code() except error: handler()`, or refuse it if raising depends on data."""

    def is_caught(node: n.Node) -> bool:
        return isinstance(node, n.Check) and issubclass(emitter.exception(node.error), error)

    def without_raising(node: n.Node) -> n.Region | None:
        is_raise = isinstance(node, n.HostCall) and node.routine == "raise"
        return () if is_raise and node.source == caught[0].source else None

    start, facts = len(emitter.nodes), emitter.facts
    falls_through, value = emitter.attempt(code)
    caught = list(filter(is_caught, n.walk(emitter.nodes[start:])))
    if not caught:
        if not falls_through:
            raise PathEnds
        return value
    if caught != emitter.nodes[-1:] or getattr(caught[0], "condition", None) != FALSE:
        cause = f"Whether this raises {error.__name__}, which Python would catch, depends on data."
        raise UnsupportedError(cause, advice="Test for the condition with `if`.")
    emitter.nodes.pop()
    emitter.nodes[start:] = rewrite(emitter.nodes[start:], without_raising)
    for node in emitter.nodes[start:]:
        facts = facts.after(node)
    emitter.facts = facts
    return handler()


def python_number(value: Value) -> Value:
    """Convert an instance of a subclass of int, float or complex to that base. Others stay."""
    kind = type(value)
    if is_number(value) or not issubclass(kind, int | float | complex):
        return value
    if issubclass(kind, int):
        return int.__index__(value)
    return float.__float__(value) if issubclass(kind, float) else complex.__complex__(value)


def numpy_operand(emitter: Emitter, value: Value) -> Value:
    """Convert the subclasses of numbers and sequences in a value as NumPy would.

    To NumPy, only an int, a float or a complex of exactly that type is weak.
    """
    if type(value) in (tuple, list):
        items = [numpy_operand(emitter, item) for item in value]
        is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_unchanged else type(value)(items)
    if (number := python_number(value)) is not value:
        return np.asarray(number)[()]
    is_sequence = isinstance(value, Collection) and not isinstance(value.contents, dict)
    if not (is_named_tuple(value) or (is_sequence and defines(emitter, value, "__getitem__"))):
        return value
    hooks = ("__array__", "__array_ufunc__", "__array_function__", "__getitem__", "__len__")
    if any(special(emitter, value, hook) for hook in hooks):
        raise unsupported_use(value, "an array")
    return numpy_operand(emitter, value.contents if is_sequence else tuple(value))
