"""Binary operators on the user's objects: which special methods run, and in what order."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.protocols import (
    class_of,
    defines,
    is_object,
    is_opaque,
    python_number,
    special,
)
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Collection,
    Method,
    Raises,
    Unbound,
    Value,
    is_number,
    is_weak,
    type_of,
)
from dataflow.ir.pytree import is_plain_class

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NUMBERS = (int, float, complex)  # each takes those before it as its other operand
_BUILT_IN = (*_NUMBERS, tuple, str, bytes, enum.Enum, Collection)
BUILT_IN = object()  # the result is that of the built-in types that the operands derive from


def overloaded(emitter: Emitter, operator: str, left: Value, right: Value) -> Value:
    """Dispatch an operator such as "add" or "lt" to special methods, or return BUILT_IN."""
    reflected = _MIRRORED.get(operator, f"r{operator}")
    attempts = [(left, operator, right), (right, reflected, left)]
    left_class, right_class = class_of(emitter, left), class_of(emitter, right)
    if left_class is right_class:
        attempts = attempts if operator in _MIRRORED else attempts[:1]
    elif left_class in emitter.environment.bases(right_class):
        member = emitter.environment.member
        inherited, own = (member(kind, f"__{reflected}__") for kind in (left_class, right_class))
        if operator in _MIRRORED or own is not inherited:
            attempts.reverse()  # a subclass goes first
    has_declined = False
    for position, (owner, name, other) in enumerate(attempts):
        if method := _method(emitter, owner, name):
            if is_implemented(result := emitter.call(method, [other], {})):
                return result
            has_declined = True
        elif isinstance(owner, Encoded):
            raise owner.refusal(f"`__{name}__` with a {type_of(other).__name__}")
        elif is_numpy_value(owner):
            if _defers(emitter, owner, other):
                continue
            if isinstance(other, _BUILT_IN):
                return BUILT_IN
            if position or not _is_one_element(emitter, owner, other):
                raise _unsupported(operator, left, right)
            # NumPy makes an array of one object, and hands that object a number of Python's.
            attempts[1] = right, reflected, emitter.call(Method("item", owner), [], {})
        elif _built_in_accepts(owner, name, other):
            return BUILT_IN
        elif is_opaque(owner) and not is_object(owner):
            raise _unsupported(operator, left, right)
    are_built_in = all(isinstance(x, _BUILT_IN) or not is_object(x) for x in (left, right))
    if are_built_in and not has_declined:
        return BUILT_IN
    if operator == "mul" and any(special(emitter, x, "__index__") for x in (left, right)):
        raise _unsupported(operator, left, right)  # it may repeat a sequence
    if not all(_is_understood(emitter, side, operator) for side in (left, right)):
        raise _unsupported(operator, left, right)
    if operator in ("eq", "ne"):
        same = emitter.call(_is, [left, right], {})
        return same if operator == "eq" else not same
    kinds = f"'{left_class.__name__}' and '{right_class.__name__}'"
    raise Raises(TypeError, f"unsupported operand types for __{operator}__: {kinds}")


def is_implemented(result: Value) -> bool:
    """Whether a special method's result is other than NotImplemented. This must be static."""
    if isinstance(result, Choice) and any(x is NotImplemented for x in result.options):
        cause = "Whether this special method gives NotImplemented depends on run-time values."
        raise UnsupportedError(cause, advice="Raise TypeError in its place.")
    return result is not NotImplemented


def _is(left: Any, right: Any) -> bool:
    return left is right


def _differs(equals: Any, other: Any) -> Any:
    """Implement `object.__ne__`."""
    result = equals(other)
    return result if result is NotImplemented else not result


def _method(emitter: Emitter, owner: Value, name: str) -> Value | None:
    """Return the user's bound special method, or None if there is none."""
    if hook := special(emitter, owner, f"__{name}__"):
        return hook
    if name == "ne" and (equals := special(emitter, owner, "__eq__")):
        if emitter.environment.member(class_of(emitter, owner), "__ne__") is object.__ne__:
            return Method(_differs, equals)
    return None


def _is_understood(emitter: Emitter, value: Value, operator: str) -> bool:
    """Whether a value has no way to carry out an operator but the methods that were tried."""
    if not is_object(value) or isinstance(value, _BUILT_IN):
        return True
    kind = class_of(emitter, value)
    is_by_identity = emitter.environment.member(kind, "__eq__") is object.__eq__
    return is_plain_class(kind) or (operator in ("eq", "ne") and is_by_identity)


def is_numpy_value(value: Value) -> bool:
    """Whether a value is an array or a NumPy scalar."""
    return isinstance(value, Array) or (is_number(value) and not is_weak(value))


def _defers(emitter: Emitter, owner: Value, other: Value) -> bool:
    """Whether an array or a scalar of NumPy's leaves the operation to the other operand."""
    kind = class_of(emitter, other)
    if (hook := emitter.environment.member(kind, "__array_ufunc__")) is not Unbound:
        if hook is not None:
            raise UnsupportedError(
                f"{kind.__name__} defines `__array_ufunc__`, which is not supported.",
                advice="Operate on the arrays in it.",
            )
        return True
    priority = emitter.environment.member(kind, "__array_priority__")
    own = 0 if isinstance(owner, Array) else np.float64(0).__array_priority__
    return isinstance(priority, int | float) and priority > own


def _is_one_element(emitter: Emitter, owner: Value, other: Value) -> bool:
    """Whether NumPy takes both operands for scalars."""
    hooks = ("__array__", "__array_interface__", "__array_struct__", "__buffer__", "__len__")
    return is_number(owner) and not any(defines(emitter, other, hook) for hook in hooks)


def _built_in_accepts(owner: Value, name: str, other: Value) -> bool:
    """Whether the built-in method of `owner` gives a result, rather than NotImplemented.

    Sequences are joined and repeated only after both operands have declined.
    """
    ours, theirs = (type_of(python_number(x)) for x in (owner, other))
    ranks = [
        next((k for k, base in enumerate(_NUMBERS) if issubclass(kind, base)), None)
        for kind in (ours, theirs)
    ]
    if ranks[0] is not None:
        return ranks[1] is not None and ranks[1] <= ranks[0]
    if issubclass(ours, str) and name == "mod":
        return True
    bases = (tuple, list, str, dict)
    return name in _MIRRORED and any(issubclass(ours, x) and issubclass(theirs, x) for x in bases)


def _unsupported(operator: str, left: Value, right: Value) -> UnsupportedError:
    kinds = " and a ".join(type_of(side).__name__ for side in (left, right))
    cause = f"`__{operator}__` on a {kinds} is not supported."
    return UnsupportedError(cause, advice="Operate on the arrays and numbers in them.")
