"""Gives results the memory layout that they have in NumPy.

The layout shows in their strides, and in whether a later `reshape` or `ravel` is a view. For most
functions it follows from how NumPy happens to be written, so it is found by a trial call: NumPy
makes the same call on small placeholder arrays of the same layouts.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dataflow.frontend import numpy
from dataflow.frontend.core.control import each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.heap import Mark
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Scalar,
    Value,
    dynamic_parts,
    is_plain,
    type_of,
)
from dataflow.frontend.numpy.primitives.elementwise import copied
from dataflow.frontend.numpy.primitives.shapes import is_contiguous, permuted, transpose
from dataflow.frontend.registry import WITHOUT_TRIAL_CALL
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import at_most, less
from dataflow.ir.index import Index
from dataflow.ir.pytree import flattened, is_pytree_node, unflatten
from dataflow.ir.term import Expr

_SHORT = 3  # extent of a placeholder, which is what `np.cross` takes
_LARGEST = 8  # integer that is passed on as it is, since it may be an axis
_LARGE_BLOCK, _LARGE_TEMPORARY = 2**19, 2**18  # NumPy's thresholds, in elements and in bytes
# How many operands of each operator, from the left, NumPy tries to compute the result into.
_ELIDING = dict.fromkeys(("subtract", "divide", "floor_divide", "left_shift", "right_shift"), 1)
_ELIDING |= dict.fromkeys(("add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"), 2)


class ExpressionStart(NamedTuple):
    """Where the evaluation of some operands began."""

    names: int  # how many had been made
    heap: Mark


def follows_numpy(function: Any, module: str) -> bool:
    """Whether a function, which `module` implements, takes its layouts from a trial call."""
    is_numpys = module.startswith(numpy.__name__)
    is_elementwise = isinstance(function, np.ufunc) and not function.signature
    return is_numpys and module not in WITHOUT_TRIAL_CALL and not is_elementwise


def call_in_numpy_layout(
    emitter: Emitter,
    function: Any,
    run: Callable[..., Value],
    implementation: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
) -> Value:
    """`run` the implementation of a function, and put each new array in NumPy's order of axes."""
    result = run(implementation, args, kwargs)
    if function is np.block and (order := _order_of_large_block(emitter, result, *args, **kwargs)):
        is_in_order = emitter.axis_order(result.ndim, [result]) == order
        return result if is_in_order else copied(emitter, result, order=order)
    if not (callable(function) and _arrays_in(arguments := (tuple(args), kwargs))):
        return result

    choices = [part for part in dynamic_parts(result) if isinstance(part, Choice)]
    if any(x.ndim > 1 for choice in choices for x in _arrays_in(choice.options)):
        return each(emitter, result, partial(_laid_out, emitter, function, arguments))
    return _laid_out(emitter, function, arguments, result)


def _order_of_large_block(emitter: Emitter, result: Value, arrays: Value) -> list[int] | None:
    """Return the order of axes if `np.block` fills a new array, as it does past some size."""
    parts, depth = _arrays_in(arrays), 0
    while isinstance(arrays, list):
        arrays, depth = arrays[0], depth + 1
    rows = list(range(getattr(result, "ndim", 0)))
    if len(rows) < 2 or all(emitter.axis_order(len(rows), [x]) == rows for x in parts):
        return None
    if not _is_large(emitter, less(_LARGE_BLOCK, depth * result.size)):
        return None
    is_fortran = all(is_contiguous(emitter, transpose(emitter, x)) for x in parts)
    return rows[::-1] if is_fortran else rows


def _is_large(emitter: Emitter, condition: Expr) -> bool:
    """Decide a condition on a size. A graph must take every size, so only a call guards on it."""
    if emitter.strategy.may_recompile:
        return bool(emitter.decide(condition))
    return emitter.facts.holds(condition)


def as_if_elided(
    emitter: Emitter,
    operator: str,
    result: Value,
    operands: Sequence[Value],
    since: ExpressionStart,
) -> Value:
    """Give an operator's result the layout of a temporary operand that NumPy would reuse for it."""
    if not all(isinstance(x, Array) and x.shape == operands[0].shape for x in (*operands, result)):
        return result  # with a number, the result has the array's layout anyway
    candidates = [x for x in operands[: _ELIDING.get(operator, 0)] if x.dtype == result.dtype]
    orders = [emitter.axis_order(x.ndim, [x]) for x in (*candidates, result)]
    if all(order == orders[-1] for order in orders) or not _elides_temporaries():
        return result
    for x, order in zip(candidates, orders, strict=False):
        if _is_temporary(emitter, x, since):
            is_large = at_most(_LARGE_TEMPORARY, x.size * x.dtype.itemsize)
            needs_copy = order != orders[-1] and _is_large(emitter, is_large)
            return copied(emitter, result, order=order) if needs_copy else result
    return result


def _is_temporary(emitter: Emitter, array: Array, since: ExpressionStart) -> bool:
    """Whether an array was allocated since then, and no variable or older object refers to it."""
    owner = array.memlet.container
    if owner not in emitter.allocated or owner not in emitter.names.log[since.names :]:
        return False
    stored = tuple(emitter.heap.outcome(None, since.heap).changes.values())
    return all(other.storage.name != owner for other in _arrays_in(stored))


def is_unshared(
    emitter: Emitter, value: Value, since: ExpressionStart, nodes: Sequence[n.Node]
) -> bool:
    """Whether a value is an array on new memory, which the `nodes` that made it kept nowhere."""
    if not isinstance(value, Array) or value.storage.name not in emitter.allocated:
        return False
    is_new = value.storage.name in emitter.names.log[since.names :]
    may_be_kept = any(node.has(Effect.RUNS_USER_CODE) for node in nodes)
    may_be_kept = may_be_kept or bool(emitter.heap.outcome(None, since.heap).changes)
    return is_new and not may_be_kept and value.storage.name not in emitter.maybe_views


@cache
def _elides_temporaries() -> bool:
    """Whether NumPy does so here, which depends on the platform and on Python's version."""
    rows = np.zeros((2, _LARGE_TEMPORARY // 8))
    return (rows.copy("F") + rows).flags.f_contiguous


def _arrays_in(value: Value) -> list[Array]:
    return [part for part in dynamic_parts(value) if isinstance(part, Array)]


def _laid_out(emitter: Emitter, function: Any, arguments: Value, result: Value) -> Value:
    """Rearrange the newly allocated arrays of a result to match those of a trial call."""
    structure, leaves = _leaves(result)
    old = {x.storage.name for x in _arrays_in(arguments)} | emitter.maybe_views
    is_new = [isinstance(x, Array) and x.ndim > 1 and x.storage.name not in old for x in leaves]
    if not any(is_new):
        return result
    examples = _leaves(trial_call(emitter, function, arguments))[1]
    if len(examples) != len(leaves):
        return result
    arranged = [
        _arranged(emitter, leaf, example) if new else leaf
        for leaf, example, new in zip(leaves, examples, is_new, strict=True)
    ]
    if all(new is leaf for new, leaf in zip(arranged, leaves, strict=True)):
        return result
    changed = unflatten(structure, arranged)
    return emitter.mutable(changed) if isinstance(changed, list) else changed


def _leaves(value: Value) -> tuple[Any, list[Value]]:
    return flattened(value, lambda part: not is_pytree_node(part))


def _arranged(emitter: Emitter, array: Array, example: Any) -> Array:
    """Return the array, or a copy of it if its order of axes differs from the example's."""
    if not isinstance(example, np.ndarray) or example.ndim != array.ndim:
        return array
    spacing = emitter.spacing(array)
    axes = [
        k for k in range(array.ndim) if spacing[k] and example.shape[k] > 1 and example.strides[k]
    ]
    order = sorted(range(array.ndim), key=lambda k: -abs(example.strides[k]))
    if [k for k in order if k in axes] == sorted(axes, key=lambda k: -spacing[k]):
        return array
    return replace(copied(emitter, array, order=order), writeable=array.writeable)


def trial_call(emitter: Emitter, function: Any, arguments: Value) -> Any:
    """Return NumPy's result for placeholder arguments, or None if it accepts none."""
    structure, leaves = _leaves(arguments)
    if not all(isinstance(x, Array | Scalar) or is_plain(x) for x in leaves):
        return None
    for longest in (_SHORT, _LARGEST + 1):  # the second has room for any index among the integers
        args, kwargs = unflatten(structure, [_placeholder(emitter, x, longest) for x in leaves])
        with (
            suppress(Exception),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            return function(*args, **kwargs)
    return None


def _placeholder(emitter: Emitter, value: Value, longest: int) -> Any:
    if isinstance(value, Array):
        return _small_array(emitter, value, longest)
    if isinstance(value, Scalar):
        example = emitter.assume.estimate(x, _SHORT) if isinstance(x := value.expr, Index) else 1
        value = type_of(value)(example)
    is_large = isinstance(value, int | np.integer) and not -_LARGEST <= value <= _LARGEST
    return type(value)(_SHORT) if is_large else value


def _small_array(emitter: Emitter, array: Array, longest: int) -> Any:
    """Return a small array with the same dtype, order of axes, gaps and broadcast axes."""
    spacing, order = emitter.spacing(array), emitter.axis_order(array.ndim, [array])
    estimate = emitter.assume.estimate
    shape = [1 if x == 1 else min(max(estimate(x, _SHORT), 2), longest) for x in array.shape]
    stored = [shape[k] if spacing[k] else 1 for k in order]
    # Gaps show only in that an array is not in Fortran order, so row-major ones need no guard.
    is_packed = order == sorted(order) or is_contiguous(emitter, permuted(emitter, array, order))
    small = np.empty([*stored, 1 if is_packed else 2], array.dtype)[..., 0]
    small = small.transpose(np.argsort(order))
    # These are valid as indices, counts, weights and quantiles, and as matrices to invert.
    small[...] = np.eye(*small.shape[-2:]) if array.ndim > 1 else 1
    return small if list(small.shape) == shape else np.broadcast_to(small, shape)
