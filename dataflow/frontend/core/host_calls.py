"""Calls back into Python at run time, with run-time values anywhere in their arguments."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.calling.flattening import has_members, require_readable
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.values import (
    Array,
    Collection,
    Dynamic,
    IndexedIterable,
    Proxy,
    RunTimeList,
    Scalar,
    Value,
    dtype_of,
    is_number,
    is_plain,
    is_weak,
    number,
    statically,
    type_of,
)
from dataflow.frontend.registry import intrinsic
from dataflow.ir.host_functions import HostFunction
from dataflow.ir.pytree import (
    Applied,
    Group,
    Record,
    Static,
    Structure,
    flatten,
    flattened,
    is_pytree_node,
    map_members,
    members,
    parts_of,
    unflatten,
)
from dataflow.ir.signature import Kind, Result
from dataflow.support.frozen import Frozen

DICT_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))


class Deferred(Proxy, Frozen, eq=False):
    """A lazy `function(*args)`, such as a string, which Python evaluates when a call needs it."""

    function: Callable[..., Any]
    args: tuple[Value, ...]


def outside_objects(value: Value) -> list[Any]:
    """Return the user's own objects in a value, which are passed to Python by reference."""
    structure, leaves = flattened(value, lambda x: isinstance(x, Dynamic))
    statics = (x.value for x in parts_of(structure) if isinstance(x, Static))
    deques = (x.original for x in leaves if isinstance(x, Collection) and type_of(x) is deque)
    return [*filter(has_members, statics), *deques]


def with_tables(emitter: Emitter, value: Value) -> Value:
    """Replace the lists of run-time length in a value by Tables, which Python gets as lists."""
    if isinstance(value, RunTimeList):
        return value.rows(emitter).table
    return map_members(partial(with_tables, emitter), value)


def split(value: Value) -> tuple[Structure, list[Value]]:
    """Flatten a value into its pytree structure, and its numbers and arrays."""
    return flattened(value, lambda x: is_number(x) or isinstance(x, Array | np.ndarray))


def call(
    emitter: Emitter,
    function: Callable[..., Any],
    args: Sequence[Value] = (),
    kwargs: Mapping[str, Value] | None = None,
    result: Value = None,
    changes: Sequence[Array] = (),
) -> Value:
    """Emit a call to Python, which may write to the arrays in `changes`, and return its result.

    `result` is a template for that, with fresh arrays to fill and any numbers of the right types.
    """
    leaves: list[Array | Scalar] = []
    structure = _describe(with_tables(emitter, (tuple(args), dict(kwargs or {}))), leaves)
    form, examples = split(result)
    outputs = [x if isinstance(x, Array) else emitter.allocate(dtype_of(x)) for x in examples]
    arrays = [x for x in dict.fromkeys(leaves) if isinstance(x, Array) and x not in changes]
    scalars = [x for x in leaves if isinstance(x, Scalar)]
    order = [*arrays, *scalars, *changes]
    arguments = Result(structure, tuple((kind_of(x), order.index(x)) for x in leaves))
    name = getattr(function, "__name__", "callback").strip("<>_")
    runner = HostFunction(function, arguments, len(outputs))
    emitter.call_host(name, runner, arrays, [x.expr for x in scalars], [*changes, *outputs])
    values = [
        output if output is example else number(emitter.let(output.memlet), is_weak(example))
        for example, output in zip(examples, outputs, strict=True)
    ]
    return unflatten(form, values)


def kind_of(leaf: Array | Scalar) -> Kind:
    """Return how an array or a number is presented to Python."""
    if isinstance(leaf, Array):
        return Kind.ARRAY if leaf.writeable else Kind.READ_ONLY
    return Kind.PYTHON if leaf.weak else Kind.NUMPY


def is_internal(value: Value) -> bool:
    """Whether a value is an object of this package's that stands for a built-in one."""
    return isinstance(value, Record) and value.kind.__module__.startswith("dataflow.")


def _describe(value: Value, leaves: list[Any]) -> Structure:
    """Flatten the arguments of a call, with a node that evaluates each Deferred at run time."""
    require_readable(value)
    if isinstance(value, Deferred):
        return Group(Applied, (0, 1), (Static(value.function), _describe(value.args, leaves)))
    if isinstance(value, Encoded) and is_number(value.data):  # Python cannot change a scalar
        return _describe(Deferred(*value.restoration()), leaves)
    if is_internal(value):
        return _describe(Deferred(value.kind.in_python, (value.fields,)), leaves)
    if is_pytree_node(value):
        keys, items = members(value)
        kind = value.kind if isinstance(value, Record) else type(value)
        return Group(kind, keys, tuple(_describe(item, leaves) for item in items))
    if isinstance(value, Collection):
        return Static(value.original)
    if isinstance(value, slice):
        return _describe(Deferred(slice, (value.start, value.stop, value.step)), leaves)
    if isinstance(value, IndexedIterable) and value.bounds:
        start, stop, step = value.bounds
        return _describe(Deferred(range, (number(start), number(stop), step)), leaves)
    if isinstance(value, DICT_VIEWS) and is_plain(tuple(value)):  # of a copy, as it is now
        return Static(getattr(dict(value.mapping), type(value).__name__.removeprefix("dict_"))())
    if isinstance(value, (Dynamic, *DICT_VIEWS)) and not isinstance(value, Array | Scalar):
        cause = "This value exists only in compiled code, and cannot be handed to Python."
        raise UnsupportedError(
            cause, advice="Hand over arrays, numbers, strings, or lists and tuples of them."
        )
    return flatten(value, lambda x: isinstance(x, Dynamic), leaves)


def with_restorations(value: Value) -> Value:
    """Replace each encoded value in a pytree by a call that restores it."""
    if isinstance(value, Encoded):
        return Deferred(*value.restoration())
    return map_members(with_restorations, value)


def flattened_with_restorations(value: Value) -> tuple[Structure, list[Value]]:
    """Flatten a result, with a node that restores each encoded value at run time."""
    leaves: list[Value] = []
    return _describe(with_restorations(value), leaves), leaves


def trial_call(function: Callable[..., Any], /, *args: Value, **kwargs: Value) -> Any:
    """Call a pure function on placeholders, to learn its result types or what it raises.

    Numbers are 1, and arrays are stacks of 2 by 2 identity matrices.
    """

    def placeholder(leaf: Array | Scalar) -> Any:
        if isinstance(leaf, Scalar):
            return type_of(leaf)(1)
        return np.full((2,) * leaf.ndim, np.eye(2) if leaf.ndim > 1 else 1, leaf.dtype)

    leaves: list[Array | Scalar] = []
    structure = _describe((args, kwargs), leaves)
    given, keywords = statically(unflatten, structure, list(map(placeholder, leaves)))
    return statically(function, *given, **keywords)


@intrinsic
def in_map(emitter: Emitter) -> bool:
    """Whether the current code is in a df.map, which a call to Python would make sequential."""
    return emitter.map_depth > 0
