"""Python's operators on any values: truth, arithmetic, comparison and subscripts."""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.explicit import MapSpace
from dataflow.frontend import scalars, text
from dataflow.frontend.control import choose, each
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.numpy import indexing, ufuncs
from dataflow.frontend.numpy.elementwise import as_array, assign
from dataflow.frontend.numpy.products import matmul
from dataflow.frontend.registry import PRIMITIVES
from dataflow.frontend.sequences import STATIC_ITERABLES, length, range_
from dataflow.frontend.values import (
    Array,
    Choice,
    Dynamic,
    Proxy,
    Raises,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_static,
    is_weak,
    names_in,
    number,
    statically,
    type_of,
)
from dataflow.ir.expr import BOOL, FALSE, TRUE, all_of, any_of, at_most, cast, equal, negate
from dataflow.ir.index import INT64, Index
from dataflow.ir.structure import is_group, members
from dataflow.ir.term import Expr

# For each operator of Python's, NumPy's name for it and Python's own function.
OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.MatMult: ("matmul", operator.matmul),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
}
_PYTHON = dict(OPERATORS.values()) | {"absolute": abs}
_IMMUTABLE = (
    int,
    float,
    complex,
    str,
    bytes,
    range,
    frozenset,
    type,
    np.generic,
    np.dtype,
    enum.Enum,
)


def is_plain(value: Value) -> bool:
    """Whether a value is static, and operating on it runs no code of the user's."""
    if isinstance(value, slice):
        return is_plain((value.start, value.stop, value.step))
    if is_group(value):
        return all(map(is_plain, members(value)[1]))
    return value is None or value is Ellipsis or isinstance(value, _IMMUTABLE)


def truth(emitter: Emitter, value: Value) -> Expr:
    if isinstance(value, Choice):
        return expr_of(each(emitter, value, lambda option: number(truth(emitter, option))))
    if isinstance(value, Array):
        message = "The truth value of an array is ambiguous. Use a.any() or a.all()"
        emitter.check(equal(value.size, 1), ValueError, message)
        return emitter.let(ufuncs.truth(value.memlet.first))
    if isinstance(value, Scalar):
        return emitter.let(ufuncs.truth(value.expr))
    if is_group(value) or is_plain(value) or callable(value):
        return TRUE if value else FALSE
    return truth(emitter, length(emitter, value))


def unary(emitter: Emitter, name: str, value: Value) -> Value:
    if isinstance(value, Choice):
        return each(emitter, value, lambda option: unary(emitter, name, option))
    if is_plain(value) or is_group(value):
        return statically(_PYTHON[name], value)
    if is_weak(value):
        return scalars.python_unary(emitter, name, value)
    return ufuncs.call_ufunc(getattr(np, name), emitter, value)


def binary(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    left, right = _untagged(emitter, left, right), _untagged(emitter, right, left)
    if isinstance(left, Choice) or isinstance(right, Choice):
        return each(emitter, (left, right), lambda pair: binary(emitter, name, *pair))
    sides = (left, right)
    if text.is_text(left) and (name == "remainder" or (name == "add" and text.is_text(right))):
        return each(emitter, sides, lambda pair: text.deferred(_PYTHON[name], emitter, *pair))
    if any(isinstance(side, STATIC_ITERABLES) for side in sides):
        if not any(
            isinstance(side, Array) or (is_number(side) and not is_weak(side)) for side in sides
        ):
            return _on_containers(emitter, name, left, right)
        if name == "multiply" and not any(isinstance(side, Array) for side in sides):
            return _on_containers(emitter, name, left, right)
    elif is_plain(sides):
        return statically(_PYTHON[name], left, right)
    if any(side is None for side in sides):
        if name not in ("equal", "not_equal"):
            raise Raises(TypeError, f"unsupported operand type for {name}: 'NoneType'")
        if any(map(is_number, sides)):
            return name == "not_equal"
    if name == "matmul":
        return matmul(emitter, left, right)
    if is_weak(left) and type_of(left) is complex and type_of(right) is np.float64:
        right = scalars.to_float(emitter, right)  # it is a float, so Python's complex takes it
    if is_weak(left) and is_weak(right):
        return _on_python_numbers(emitter, name, left, right)
    if name == "power" and isinstance(left, Array) and is_weak(right) and dtype_of(right) == INT64:
        if left.dtype == BOOL:  # NumPy squares it instead, which gives another dtype
            right = scalars.static_int(emitter, right, "The exponent of a boolean array")
        if is_static(right) and right == 2:
            return ufuncs.call_ufunc(np.square, emitter, left)
    return ufuncs.call_ufunc(getattr(np, name), emitter, left, right)


def _untagged(emitter: Emitter, value: Value, other: Value) -> Value:
    """A choice of numbers as one number, if promotion with `other` hides which it was."""
    is_strong = isinstance(other, Array) or (is_number(other) and not is_weak(other))
    if isinstance(value, Choice) and value.common and is_strong:
        dtype, *others = {ufuncs.result_type(option, other) for option in value.options}
        if not others and (dtype.kind == "f" or dtype == value.common.dtype == INT64):
            return Scalar(emitter.let(cast(value.common, dtype)), weak=False)
    return value


def _on_python_numbers(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    def operate(base: Value) -> Value:
        return scalars.python_operation(emitter, name, base, right)

    if name == "power" and dtype_of(left).kind in "bi" and dtype_of(right) == INT64:
        stays_whole = at_most(0, scalars.as_index(emitter, right))
        return choose(
            emitter,
            stays_whole,
            lambda: operate(left),
            lambda: operate(scalars.to_float(emitter, left)),
        )
    return operate(left)


def _on_containers(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    if name in ("equal", "not_equal") and not is_plain((left, right)):
        same = FALSE
        if any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, list)):
            if len(left) == len(right):
                pairs = zip(left, right, strict=True)
                same = all_of(*(truth(emitter, binary(emitter, "equal", *pair)) for pair in pairs))
        elif not (is_number(left) or is_number(right) or left is None or right is None):
            raise UnsupportedError("This comparison of run-time values is not supported.")
        return number(emitter.let(same if name == "equal" else negate(same)))
    if name == "multiply":
        left, right = (
            scalars.static_int(emitter, v, "A repeat count") if is_number(v) else v
            for v in (left, right)
        )
    elif not (is_plain((left, right)) or (name == "add" and is_group(left) and is_group(right))):
        kinds = " and a ".join(type_of(side).__name__ for side in (left, right))
        raise UnsupportedError(f"`{name}` on a {kinds} is not supported.")
    result = statically(_PYTHON[name], left, right)
    return emitter.mutable(result) if type(result) in (list, dict) else result


def in_place(emitter: Emitter, name: str, target: Value, value: Value) -> Value:
    """What an augmented assignment binds its target to."""
    if isinstance(target, Choice) and not all(map(is_number, target.options)):
        return each(emitter, target, lambda option: in_place(emitter, name, option, value))
    if type(target) in (list, dict):
        emitter.require_mutable(target)
        if not (name == "add" and isinstance(target, list) and isinstance(value, list | tuple)):
            raise UnsupportedError("This in-place operation on a list or a dict is not supported.")
        target.extend(value)
    elif not isinstance(target, Array):
        return binary(emitter, name, target, value)
    elif name == "matmul":
        product = as_array(emitter, matmul(emitter, target, value))
        if product.ndim != target.ndim or not np.can_cast(product.dtype, target.dtype, "same_kind"):
            raise UnsupportedError("This `@=` is not supported.", advice="Write `a[...] = a @ b`.")
        emitter.require_same(
            product.shape[-1], target.shape[-1], "matmul: the output has another shape"
        )
        assign(emitter, target, product)
    else:
        ufunc, operand = getattr(np, name), _untagged(emitter, value, target)
        each(
            emitter,
            operand,
            lambda option: ufuncs.call_ufunc(ufunc, emitter, target, option, out=target),
        )
    return target


def identical(emitter: Emitter, left: Value, right: Value) -> Value:
    """`left is right`."""
    if isinstance(left, Choice) or isinstance(right, Choice):
        return each(emitter, (left, right), lambda pair: identical(emitter, *pair))
    if left is right or is_static((left, right)) or left is None or right is None:
        return left is right
    if type_of(left) is not type_of(right):
        return False
    if type_of(left) is bool:
        return binary(emitter, "equal", left, right)
    raise UnsupportedError(
        "`is` between run-time values is not supported.", advice="Compare with `==`."
    )


def contains(emitter: Emitter, item: Value, group: Value) -> Value:
    if is_plain(item) and (is_plain(group) or isinstance(group, dict)):
        return statically(operator.contains, group, item)
    if not isinstance(group, tuple | list):
        raise UnsupportedError("`in` is supported only on tuples and lists, and on static values.")
    return number(
        emitter.let(any_of(*(truth(emitter, binary(emitter, "equal", x, item)) for x in group)))
    )


def get_item(emitter: Emitter, value: Value, key: Value) -> Value:
    if isinstance(value, Choice):
        return each(emitter, value, lambda option: get_item(emitter, option, key))
    return each(emitter, key, lambda settled: _get_item(emitter, value, settled))


class MapRanges(Dynamic):
    """What `df.map[...]` gives."""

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

    @property
    def names(self) -> frozenset[str]:
        return names_in(self.ranges)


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
    if is_number(value) or value is None:
        raise Raises(TypeError, f"'{type_of(value).__name__}' object is not subscriptable")
    if not isinstance(value, STATIC_ITERABLES):
        raise UnsupportedError(f"Indexing a {type_of(value).__name__} is not supported.")
    if isinstance(value, tuple | list) and isinstance(key, Scalar) and value:
        if all(map(is_number, value)) and not emitter.assume.knows(key.expr):
            return _looked_up(emitter, value, scalars.as_index(emitter, key))
    result = statically(operator.getitem, value, _static_key(emitter, key))
    return emitter.mutable(result) if isinstance(key, slice) and type(result) is list else result


def _looked_up(emitter: Emitter, numbers: Any, index: Index) -> Value:
    place = indexing.position(emitter, index, Index.of(len(numbers)), 0)
    if len({type_of(item) for item in numbers}) > 1:
        return each(emitter, Choice(place, tuple(numbers)), lambda option: option)
    return Scalar(emitter.let(as_array(emitter, numbers).memlet.at([place])), is_weak(numbers[0]))


def _static_key(emitter: Emitter, key: Value) -> Value:
    if is_static(key):
        return key
    if isinstance(key, slice):
        return slice(*_static_key(emitter, (key.start, key.stop, key.step)))
    if isinstance(key, tuple):
        return tuple(_static_key(emitter, part) for part in key)
    if is_number(key) and dtype_of(key).kind not in "iu":
        raise UnsupportedError("A run-time key that is not an integer is not supported.")
    return scalars.static_int(emitter, key, "An index into a tuple, a list or a dict")


def set_item(emitter: Emitter, target: Value, key: Value, value: Value) -> None:
    if type(target) in (list, dict):
        emitter.require_mutable(target)
        statically(operator.setitem, target, _static_key(emitter, key), value)
        return

    def store(array: Value, settled_key: Value, settled_value: Value) -> None:
        if isinstance(array, Array):
            indexing.set_item(emitter, array, settled_key, settled_value)
        elif isinstance(array, Proxy):
            array.set_item(emitter, settled_key, settled_value)
        elif is_number(array) or array is None or isinstance(array, tuple | str):
            raise Raises(
                TypeError, f"'{type_of(array).__name__}' object does not support item assignment"
            )
        else:
            raise UnsupportedError(
                f"Assigning to an item of a {type_of(array).__name__} is not supported."
            )

    if (
        isinstance(target, Array)
        and target.dtype.kind == "f"
        and isinstance(value, Choice)
        and value.common
    ):
        value = Scalar(value.common, weak=False)
    each(emitter, (target, key, value), lambda settled: store(*settled))
