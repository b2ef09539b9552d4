"""Python's built-in functions, other than the conversions and the iterables."""

from __future__ import annotations

import functools
import operator
from abc import ABCMeta
from functools import partial
from types import UnionType
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.control import choose
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.frames import Function
from dataflow.frontend.core.host_calls import is_internal
from dataflow.frontend.core.protocols import class_of, defines, is_object, special, unsupported_use
from dataflow.frontend.core.values import (
    Array,
    Method,
    OneShot,
    Raises,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_weak,
    number,
    statically,
    type_of,
)
from dataflow.frontend.python.objects import set_attribute
from dataflow.frontend.python.operations import OPERATORS, binary, truth, unary
from dataflow.frontend.python.overloading import BUILT_IN, overloaded
from dataflow.frontend.python.subscripts import get_item
from dataflow.frontend.registry import PURE, implements, intrinsic, primitive
from dataflow.frontend.sequences.iterators import MISSING
from dataflow.ir.expr import apply
from dataflow.ir.index import Index, maximum, minimum

PURE.update((str, repr, complex, frozenset, ord, chr, sorted, bin, format))


def _unary(name: str, emitter: Emitter, value: Value, /) -> Value:
    return unary(emitter, name, value)


def _binary(name: str, emitter: Emitter, left: Value, right: Value, /) -> Value:
    return binary(emitter, name, left, right)


primitive(abs, operator.abs)(partial(_unary, "absolute"))
for _name, _function in OPERATORS.values():
    primitive(_function)(partial(_unary if getattr(np, _name).nin == 1 else _binary, _name))


@primitive(bool)
def bool_(emitter: Emitter, value: Value = False, /) -> Value:
    return number(truth(emitter, value))


@primitive(type)
def type_(emitter: Emitter, value: Value, /) -> Value:
    return value.kind.stands_for if is_internal(value) else class_of(emitter, value)


@primitive(isinstance)
def isinstance_(emitter: Emitter, value: Value, classes: Value, /) -> Value:
    candidates = _flat_classes(classes)
    is_opaque = isinstance(value, OneShot | Function | Method)
    if is_opaque and all(kind.__module__ in ("builtins", "numpy") for kind in candidates):
        return object in candidates
    kind = type_(emitter, value)
    if emitter.environment.member(kind, "__class__") is not vars(object)["__class__"]:
        raise unsupported_use(value, "an instance of another class")
    for candidate in candidates:
        if hook := special(emitter, candidate, "__instancecheck__"):
            found = kind is candidate or number(truth(emitter, emitter.call(hook, [value], {})))
        elif getattr(candidate, "_is_runtime_protocol", False):
            raise unsupported_use(candidate, "a class in `isinstance`")
        else:
            found = _is_subclass(emitter, kind, candidate)
        if not isinstance(found, bool):
            raise UnsupportedError("The answer of `isinstance` must be known at compile time.")
        if found:
            return True
    return False


def _is_subclass(emitter: Emitter, kind: type, base: Value) -> bool:
    """Evaluate `issubclass` at compile time, and record what the answer depends on."""
    environment = emitter.environment
    if type(base) is type:
        if not isinstance(kind, type):
            raise Raises(TypeError, "issubclass() arg 1 must be a class")
        return base in environment.bases(kind)
    if special(emitter, base, "__subclasscheck__") and not isinstance(base, ABCMeta):
        return statically(type.__subclasscheck__, base, kind)
    # An abstract class may have others registered with it, or a hook of its own.
    return statically(environment.read, kind, repr(base), partial(issubclass, kind, base))


@primitive(issubclass)
def issubclass_(emitter: Emitter, kind: Value, classes: Value, /) -> Value:
    for candidate in _flat_classes(classes):
        if special(emitter, candidate, "__subclasscheck__"):
            raise unsupported_use(candidate, "a class in `issubclass`")
    return any(_is_subclass(emitter, kind, candidate) for candidate in _flat_classes(classes))


def _flat_classes(classes: Any) -> tuple[Any, ...]:
    """Flatten nested tuples and unions of classes."""
    if isinstance(classes, tuple | UnionType):
        parts = classes if isinstance(classes, tuple) else classes.__args__
        return tuple(kind for part in parts for kind in _flat_classes(part))
    return (classes,)


@primitive(vars)
def vars_(emitter: Emitter, value: Value, /) -> Value:
    return emitter.call(getattr, [value, "__dict__"], {})


@primitive(setattr)
def setattr_(emitter: Emitter, owner: Value, name: Value, value: Value, /) -> None:
    if not (is_object(owner) and type(name) is str):
        raise UnsupportedError("`setattr` takes an object of yours, and a constant name.")
    set_attribute(emitter, owner, name, value)


@primitive(slice)
def slice_(emitter: Emitter, *bounds: Value) -> Value:
    return statically(slice, *bounds)


@primitive(callable)
def callable_(emitter: Emitter, value: Value, /) -> Value:
    return isinstance(value, Function | Method) or defines(emitter, value, "__call__")


@implements(functools.partial)
def partial_(function: Any, /, *given: Any, **named: Any) -> Any:
    return lambda *args, **kwargs: function(*given, *args, **(named | kwargs))


@implements(operator.itemgetter)
def itemgetter(key: Any, /) -> Any:
    return lambda container: container[key]


primitive(operator.getitem)(get_item)


@intrinsic
def _better(emitter: Emitter, beats: str, best: Value, other: Value) -> Value:
    """Return `other` if it beats `best`, else `best`, without a branch where possible."""
    wins = truth(emitter, binary(emitter, beats, other, best))
    if not (is_number(best) and is_number(other) and type_of(best) is type_of(other)):
        return choose(emitter, wins, lambda: other, lambda: best)
    old, new = expr_of(best), expr_of(other)
    extreme = minimum if beats == "less" else maximum
    if isinstance(old, Index) and isinstance(new, Index):
        return number(emitter.simplified(extreme(old, new)), is_weak(best))
    if dtype_of(best).kind in "iu":
        name = "minimum" if beats == "less" else "maximum"
        return number(emitter.let(apply(name, old, new)), weak=False)
    return number(emitter.let(apply("select", wins, new, old)), is_weak(best))


@intrinsic
def _is_array(emitter: Emitter, value: Value) -> bool:
    return isinstance(value, Array)


def _extreme(
    beats: str, first: Any, /, *others: Any, key: Any = None, default: Any = MISSING
) -> Any:
    """Implement `min` or `max`.

    The earlier value stays unless a later one beats it; NaN never does.
    """
    if others and default is not MISSING:
        raise TypeError("Cannot specify a default with multiple positional arguments")
    values = (first, *others) if others else first
    best: Any = MISSING
    if key is None and _is_array(values) and len(values):
        best = values[0]  # spares the loop a test
    for value in values:
        if key is None:
            best = value if best is MISSING else _better(beats, best, value)
        else:
            score = key(value)
            if best is MISSING or (score < best[0] if beats == "less" else score > best[0]):
                best = score, value
    if best is not MISSING:
        return best if key is None else best[1]
    if default is MISSING:
        raise ValueError("min() or max() of an empty sequence")
    return default


implements(min, pure=True)(partial(_extreme, "less"))
implements(max, pure=True)(partial(_extreme, "greater"))


@implements(pow)
def pow_(base: Any, exp: Any) -> Any:
    return base**exp


@implements(divmod)
def divmod_(x: Any, y: Any, /) -> Any:
    result = _overloaded_divmod(x, y)
    return (x // y, x % y) if result is BUILT_IN else result


@intrinsic
def _overloaded_divmod(emitter: Emitter, x: Value, y: Value) -> Value:
    return overloaded(emitter, "divmod", x, y) if is_object(x) or is_object(y) else BUILT_IN
