"""Python's operators on any values: truth, arithmetic and comparison."""

from __future__ import annotations

import ast
import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Set
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls, scalars
from dataflow.frontend.core.control import choose, each, each_of
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded, Operation, operands_in
from dataflow.frontend.core.frames import Function
from dataflow.frontend.core.protocols import (
    defines,
    is_object,
    numpy_operand,
    python_number,
    special,
    unsupported_use,
)
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Collection,
    Dynamic,
    IndexedIterable,
    Method,
    OneShot,
    Proxy,
    Raises,
    RunTimeList,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_key,
    is_number,
    is_plain,
    is_static,
    is_weak,
    number,
    statically,
    type_of,
)
from dataflow.frontend.numpy.linalg.products import matmul
from dataflow.frontend.numpy.primitives import ufuncs
from dataflow.frontend.numpy.primitives.elementwise import as_array, as_operand, assign
from dataflow.frontend.python import text
from dataflow.frontend.python.overloading import (
    BUILT_IN,
    is_implemented,
    is_numpy_value,
    overloaded,
)
from dataflow.frontend.sequences import methods
from dataflow.frontend.sequences.iterables import STATIC_ITERABLES, length, unrollable
from dataflow.frontend.sequences.list_arrays import arrays_for, has_lists
from dataflow.frontend.sequences.lists import new_list
from dataflow.ir.expr import BOOL, FALSE, TRUE, all_of, any_of, at_most, cast, equal, negate
from dataflow.ir.index import INT64
from dataflow.ir.operators import COMPARISONS
from dataflow.ir.pytree import Record, is_named_tuple, is_pytree_node
from dataflow.ir.term import Expr
from dataflow.settings import config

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
_SCALARS = (int, float, complex, str, bytes)
_CONSTANTS = (*_SCALARS, np.generic, np.dtype, enum.Enum, type(None))
_EXTENDING: dict[Any, str] = {(list, "add"): "extend", (dict, "bitwise_or"): "update"}


def truth(emitter: Emitter, value: Value) -> Expr:
    """Evaluate `bool(value)` to a boolean expression."""
    if isinstance(value, Choice):
        return expr_of(each_of(emitter, [value], lambda option: number(truth(emitter, option))))
    if isinstance(value, Array):
        message = "The truth value of an array is ambiguous. Use a.any() or a.all()"
        emitter.check(equal(value.size, 1), ValueError, message)
        return emitter.let(ufuncs.truth(value.memlet.first))
    if isinstance(value, Scalar):
        return emitter.let(ufuncs.truth(value.expr))
    if isinstance(value, Encoded):
        test = Operation(bool, "bool", lambda x: number(truth(emitter, x)), [value], {})
        return expr_of(test.emit(emitter))
    if hook := special(emitter, value, "__bool__"):
        return expr_of(each_of(emitter, [emitter.call(hook, [], {})], _checked_bool))
    if special(emitter, value, "__len__") and not defines(emitter, value, "__bool__"):
        return truth(emitter, length(emitter, value))
    if isinstance(value, Function | Method | OneShot) or (isinstance(value, Proxy) and value.kind):
        return TRUE
    if type(value) in (list, dict) or isinstance(value, _CONSTANTS):
        return TRUE if value else FALSE
    if isinstance(value, Dynamic) or defines(emitter, value, "__len__"):
        return truth(emitter, length(emitter, value))
    if defines(emitter, value, "__bool__"):
        raise unsupported_use(value, "a condition")
    return TRUE


def _checked_bool(result: Value) -> Value:
    if type_of(result) is not bool:
        raise Raises(TypeError, f"__bool__ should return bool, returned {type_of(result).__name__}")
    return result


def unary(emitter: Emitter, name: str, value: Value) -> Value:
    """Apply a unary operator, given by NumPy's name for it."""
    if isinstance(value, Choice):
        return each(emitter, value, lambda option: unary(emitter, name, option))
    if isinstance(value, Encoded):
        return Operation(_PYTHON[name], name, partial(unary, emitter, name), [value], {}).emit(
            emitter
        )
    if hook := special(emitter, value, f"__{_dunder(name)}__"):
        return emitter.call(hook, [], {})
    if is_plain(value) or is_pytree_node(value) or python_number(value) is not value:
        result = statically(_PYTHON[name], value)
        if name != "absolute" or not scalars.is_recomputed(result, value):
            return result
    if is_weak(value):
        return scalars.python_unary(emitter, name, Scalar(expr_of(value), weak=True))
    return ufuncs.call_ufunc(getattr(np, name), emitter, value)


def binary(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    """Apply a binary operator or a comparison, given by NumPy's name for it."""
    left, right = _untagged(emitter, left, right), _untagged(emitter, right, left)
    if isinstance(left, Choice) or isinstance(right, Choice):
        return each_of(emitter, (left, right), partial(binary, emitter, name))
    if _is_constant_set(left) and _is_constant_set(right):
        sets = (getattr(side, "original", side) for side in (left, right))
        return read_only_set(statically(_PYTHON[name], *sets))
    if (is_object(left) or is_object(right)) and type(left) is not host_calls.Deferred:
        if (result := overloaded(emitter, _dunder(name), left, right)) is not BUILT_IN:
            return result
        left, right = _built_in_operands(emitter, name, left, right)
    sides = (left, right)
    if text.is_text(left) and (name == "remainder" or (name == "add" and text.is_text(right))):
        return each(emitter, sides, lambda pair: text.deferred(_PYTHON[name], emitter, *pair))
    if any(isinstance(side, Encoded) for side in sides):
        operation = Operation(_PYTHON[name], name, partial(binary, emitter, name), (), {})
        return each(emitter, sides, lambda pair: operation._replace(args=pair).emit(emitter))
    if any(isinstance(side, (*STATIC_ITERABLES, RunTimeList)) for side in sides):
        if not any(map(is_numpy_value, sides)):
            return _on_containers(emitter, name, left, right)
        if name == "multiply" and not any(isinstance(side, Array) for side in sides):
            return _on_containers(emitter, name, left, right)
        if has_lists(sides):
            return binary(emitter, name, *arrays_for(emitter, sides))
    elif is_plain(sides):
        result = statically(_PYTHON[name], left, right)
        becomes_complex = type(result) is complex and complex not in map(type, sides)
        if name != "power" or becomes_complex or not scalars.is_recomputed(result, left, right):
            return result
    are_ranges = [isinstance(x, IndexedIterable) and bool(x.bounds) for x in sides]
    if any(are_ranges) and not any(map(is_numpy_value, sides)):
        raise UnsupportedError(f"`{name}` on a range is not supported.")
    if any(side is None for side in sides):
        if name not in ("equal", "not_equal"):
            raise Raises(TypeError, f"unsupported operand type for {name}: 'NoneType'")
        if any(map(is_number, sides)):
            return name == "not_equal"
    if name == "matmul":
        if all(map(is_number, sides)):
            raise Raises(TypeError, "unsupported operand types for @: two numbers")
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


def read_only_set(value: Any) -> Value:
    """Let a set be read as a global one is, which cannot change. Any other value is kept."""
    return Collection(value, tuple(value)) if type(value) is set else value


def _is_constant_set(value: Value) -> bool:
    if isinstance(value, Collection):
        return type(value.original) is set and is_plain(value.contents)
    return type(value) is frozenset


def _untagged(emitter: Emitter, value: Value, other: Value) -> Value:
    """Collapse a Choice of numbers into one, if promotion with `other` hides which type it had."""
    if isinstance(value, Choice) and value.common and is_numpy_value(other):
        dtype, *others = {ufuncs.result_type(option, other) for option in value.options}
        if not others and (dtype.kind == "f" or dtype == value.common.dtype == INT64):
            ufuncs.note_narrowing(emitter, [Scalar(value.common, weak=True)], [dtype])
            return Scalar(emitter.let(cast(value.common, dtype)), weak=False)
    return value


def _on_python_numbers(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    """Apply an operator to Python numbers. An integer to a negative power is a float."""

    operate = partial(scalars.python_operation, emitter, name, left, right)

    def in_floats() -> Value:
        return scalars.python_operation(emitter, name, scalars.to_float(emitter, left), right)

    if name == "power" and dtype_of(left).kind in "bi" and dtype_of(right) == INT64:
        return choose(emitter, at_most(0, scalars.as_index(emitter, right)), operate, in_floats)
    return operate()


def _dunder(name: str) -> str:
    """Return Python's name for an operator, as in its special method."""
    return _PYTHON[name].__name__.rstrip("_")


def _built_in_operands(emitter: Emitter, name: str, *sides: Value) -> tuple[Value, ...]:
    """Convert operands whose classes inherit an operator from a built-in base to that base."""
    if is_plain(sides) or (text.is_text(sides[0]) and name == "remainder"):
        return sides
    if any(map(is_numpy_value, sides)):
        # NumPy repeats a sequence only if that has no product of its own.
        hooks = (special(emitter, side, x) for side in sides for x in ("__mul__", "__rmul__"))
        operands = numpy_operand(emitter, sides)
        return tuple(as_operand(emitter, x) for x in operands) if any(hooks) else operands
    if any(isinstance(side, enum.Flag) for side in sides) and name.startswith("bitwise"):
        raise UnsupportedError(
            "Combining a flag with a run-time integer is not supported.", advice="Use its `.value`."
        )
    if any(isinstance(side, enum.Enum) and not isinstance(side, _SCALARS) for side in sides):
        if name in ("equal", "not_equal"):  # it is equal to itself alone
            return 0, int(sides[0] is not sides[1])
    if name in COMPARISONS and any(isinstance(side, Collection) for side in sides):
        return _compared_contents(sides)
    return tuple(tuple(side) if is_named_tuple(side) else python_number(side) for side in sides)


def _compared_contents(sides: tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the plain lists, tuples and dicts that two collections compare as."""
    kinds = [type_of(side) for side in sides if isinstance(side, Collection)]
    is_ordered = len(kinds) > 1 and all(issubclass(kind, OrderedDict) for kind in kinds)
    is_plain_like = all(issubclass(kind, list | tuple | dict) for kind in kinds)
    if any(side is None or is_number(side) or isinstance(side, str) for side in sides):
        return sides
    if is_ordered or not is_plain_like:
        cause = f"Comparing this {kinds[0].__name__} is not supported."
        raise UnsupportedError(cause, advice="Compare it outside the compiled function.")
    return tuple(side.contents if isinstance(side, Collection) else side for side in sides)


def _on_containers(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    """Apply an operator to containers: comparison, repetition, concatenation or union."""
    kinds = [tuple if issubclass(k := type_of(side), tuple) else k for side in (left, right)]
    are_alike = kinds[0] is kinds[1] and kinds[0] in (tuple, list)
    if name in COMPARISONS and not is_plain((left, right)):
        if (
            isinstance(left, tuple)
            and isinstance(right, tuple)
            and name in ("equal", "not_equal")
            and all(map(is_number, (*left, *right)))
            and not any(map(methods.may_both_be_nan, left, right))
        ):
            pairs = zip(left, right, strict=False)
            same = [truth(emitter, binary(emitter, "equal", *pair)) for pair in pairs]
            holds = all_of(*same) if len(left) == len(right) else FALSE
            return number(emitter.let(holds if name == "equal" else negate(holds)))
        if are_alike:
            return emitter.call(methods.compared, [_PYTHON[name], left, right], {})
        are_sets = all(issubclass(kind, Set) for kind in kinds)  # as the views of a dict are
        if kinds[0] is not kinds[1] and not are_sets and name in ("equal", "not_equal"):
            return name == "not_equal"
    if name == "multiply":
        items, times = (right, left) if is_number(left) else (left, right)
        if isinstance(items, RunTimeList) or _repeats_at_run_time(emitter, items, times):
            return emitter.call(methods.repeated, [items, times], {})
        left, right = items, scalars.static_int(emitter, times, "A repeat count")
    elif name == "add" and are_alike and any(isinstance(s, RunTimeList) for s in (left, right)):
        return emitter.call(methods.joined, [left, right], {})
    elif name == "bitwise_or" and kinds == [dict, dict]:
        return emitter.mutable(left | right)
    elif not (
        is_plain((left, right))
        or (name == "add" and is_pytree_node(left) and is_pytree_node(right))
    ):
        named = " and a ".join(kind.__name__ for kind in kinds)
        raise UnsupportedError(f"`{name}` on a {named} is not supported.")
    result = statically(_PYTHON[name], left, right)
    return new_list(emitter, result) if type(result) is list else result


def _repeats_at_run_time(emitter: Emitter, items: Value, times: Value) -> bool:
    """Whether `items * times` should be a list of run-time length.

    A few integers are likely to be a shape, which is better static.
    """
    if type(items) in (list, tuple) and isinstance(times, int | np.integer):
        return len(items) * int(times) > config.max_nodes  # too many to go through while compiling
    if type(items) is not list or is_static(times):
        return False
    count = scalars.as_index(emitter, times)
    return not (all(type(item) is int for item in items) and unrollable(emitter, count))


def in_place(emitter: Emitter, name: str, target: Value, value: Value) -> Value:
    """Apply an augmented assignment, and return the value that its target is bound to."""
    if isinstance(target, Choice) and not all(map(is_number, target.options)):
        return each_of(emitter, [target], lambda option: in_place(emitter, name, option, value))
    if isinstance(target, Array):
        value = arrays_for(emitter, numpy_operand(emitter, value))
    if _updates_encoded(target, value):
        if name == "matmul" or is_object(value):
            raise UnsupportedError("This in-place operation is not supported.")
        return emitter.call(getattr(np, name), [target, value], {"out": target})
    if hook := special(emitter, target, f"__i{_dunder(name)}__"):
        if is_implemented(result := emitter.call(hook, [value], {})):
            return result
    if isinstance(target, Collection):
        emitter.heap.change(target)  # which refuses it
    if is_list_or_dict(target):
        method = _EXTENDING.get((type_of(target), name))
        reflected = special(emitter, value, f"__r{_dunder(name)}__")
        if method is None or isinstance(value, Array | Encoded) or reflected:
            raise UnsupportedError("This in-place operation on a list or a dict is not supported.")
        emitter.call(Method(method, target), [value], {})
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
        each(emitter, operand, partial(ufuncs.call_ufunc, ufunc, emitter, target, out=target))
    return target


def _updates_encoded(target: Value, value: Value) -> bool:
    """Whether an augmented assignment changes an array, and either side is encoded."""
    if isinstance(target, Encoded):
        return target.is_mutable
    return isinstance(target, Array) and any(operands_in(getattr(value, "options", value)))


def identical(emitter: Emitter, left: Value, right: Value) -> Value:
    """Evaluate `left is right`."""
    if isinstance(right, Choice):
        left, right = right, left
    if isinstance(left, Choice):
        if right is None or type(right) is object:  # as a test of the tag, which branches remember
            tags = (equal(left.tag, k) for k, option in enumerate(left.options) if option is right)
            return number(any_of(*tags))
        return each_of(emitter, (left, right), partial(identical, emitter))
    if isinstance(left, Proxy) and right is None:
        return left.is_none()
    if left is not right and _may_be_one_object(emitter, left, right):
        if not all(map(emitter.environment.reads.is_argument, (left, right))):
            cause = "Whether an argument is also a global is not known at compile time."
            raise UnsupportedError(cause, advice="Use None as the default, and test for that.")
        emitter.compares_arguments = True
        return False
    if left is not right and all(map(_is_mutable, (left, right))):
        reads, heap = emitter.environment.reads, emitter.heap
        # What was loaded from a list of run-time length is a new object at each access.
        is_known = [heap.is_tracked(x) or reads.is_from_outside(x) for x in (left, right)]
        if all(is_known) and not (heap.is_copied(left) or heap.is_copied(right)):
            return False
    elif left is right or is_static((left, right)) or left is None or right is None:
        return left is right
    elif (
        type(left) is not type(right)
        and not (is_number(left) and is_number(right))
        or type_of(left) is not type_of(right)
    ):
        return False
    elif type_of(left) is bool:
        return binary(emitter, "equal", left, right)
    advice = "Compare with `==`." if is_number(left) else "Test that outside, and pass a flag."
    raise UnsupportedError("`is` between run-time values is not supported.", advice=advice)


def _may_be_one_object(emitter: Emitter, left: Value, right: Value) -> bool:
    """Whether one is in the arguments, and the caller may have the other in that place too."""
    reads = emitter.environment.reads
    if not (reads.is_argument(left) or reads.is_argument(right)):
        return False
    are_from_outside = all(
        reads.is_from_outside(side) or not (is_pytree_node(side) or isinstance(side, Dynamic))
        for side in (left, right)
    )
    return are_from_outside and type_of(left) is type_of(right)


def is_list_or_dict(value: Value) -> bool:
    return type(value) in (list, dict) or (isinstance(value, RunTimeList) and not value.is_tuple)


def _is_mutable(value: Value) -> bool:
    return isinstance(value, list | dict | Record | RunTimeList)


def _may_hash_alike(key: Value, dtype: np.dtype[Any]) -> bool:
    """Whether a number of a dtype can be a key exactly. NumPy's `==` would round the key first."""
    if dtype.kind != "f" or not isinstance(key, int | float) or isinstance(key, np.generic):
        return True
    return key != key or float(statically(dtype.type, key)) == key


def contains(emitter: Emitter, item: Value, container: Value) -> Value:
    """Evaluate `item in container`."""
    if isinstance(container, Choice):
        return each_of(emitter, [container], partial(contains, emitter, item))
    if hook := special(emitter, container, "__contains__"):
        return number(truth(emitter, emitter.call(hook, [item], {})))
    is_hashed = isinstance(getattr(container, "original", container), dict | set | frozenset)
    container = container.contents if isinstance(container, Collection) else container
    if is_hashed and isinstance(item, Array | RunTimeList | list | dict):
        raise Raises(TypeError, f"unhashable type: '{type_of(item).__name__}'")
    if is_hashed and is_number(item):
        container = tuple(key for key in container if _may_hash_alike(key, dtype_of(item)))
    if isinstance(container, dict) and not is_number(item):
        item = methods.static_key(emitter, item)
    if is_plain((item, container)) or (isinstance(container, dict) and is_key(item)):
        return statically(operator.contains, container, item)
    if isinstance(container, str):
        raise UnsupportedError("A search in a string must be known at compile time.")
    if not (isinstance(container, tuple | list | dict | frozenset) and is_number(item)) or any(
        methods.may_both_be_nan(x, item) for x in container
    ):
        return emitter.call(methods.holds, [container, item], {})
    numbers = [x for x in container if not (x is None or isinstance(x, str))]
    return number(
        emitter.let(any_of(*(truth(emitter, binary(emitter, "equal", x, item)) for x in numbers)))
    )
