"""Trial calls of SciPy on small placeholders, which give the dtypes and layouts of its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Value, is_number, statically
from dataflow.frontend.numpy.primitives.shapes import is_contiguous, permuted
from dataflow.frontend.scipy.arguments import VARIABLES, Call
from dataflow.ir.expr import equal
from dataflow.ir.index import Index
from dataflow.support.concurrency import without_warnings

# Changes the placeholders, by name, for a function that would reject them as they are.
Adjust = Callable[[dict[str, Any]], None]


def trial_call(call: Call, adjust: Adjust | None) -> Any:
    """Return SciPy's result for placeholders, or raise `Raises` if it rejects them."""
    arguments = {name: _placeholder(call.emitter, name, x) for name, x in call.given.items()}
    if adjust:
        statically(adjust, arguments)
    result = without_warnings(lambda: statically(call.function, **call.keywords(arguments)))
    operands = [x for x in arguments.values() if isinstance(x, np.ndarray)]
    if isinstance(result, np.ndarray) and any(
        result is x or np.may_share_memory(result, x) for x in operands
    ):
        raise call.refusal("where it returns a view of its operand", "Index the operand instead.")
    return result


def _placeholder(emitter: Emitter, name: str, value: Value) -> Any:
    if isinstance(value, Array):
        return _small_array(emitter, value)
    if isinstance(value, tuple):
        return tuple(_placeholder(emitter, name, item) for item in value)
    return VARIABLES[name] if name in VARIABLES and is_number(value) else value


def _small_extent(emitter: Emitter, extent: Index) -> int:
    """Return 0 or 1, for which SciPy has special cases, under a guard. Any other extent gives 2."""
    return next((k for k in (0, 1) if emitter.decide(equal(extent, k))), 2)


def _small_array(emitter: Emitter, array: Array) -> Any:
    """Return a stack of positive definite matrices, with the array's dtype and layout."""
    shape = [_small_extent(emitter, extent) for extent in array.shape]
    order = emitter.axis_order(array.ndim, [array])
    # Gaps show only in that an array is not in Fortran order, so row-major ones need no guard.
    is_packed = order == sorted(order) or is_contiguous(emitter, permuted(emitter, array, order))
    small = np.empty([*(shape[k] for k in order), 1 if is_packed else 2], array.dtype)[..., 0]
    small = small.transpose(np.argsort(order))
    small[...] = np.eye(shape[-2], shape[-1]) if array.ndim > 1 else 1
    return small
