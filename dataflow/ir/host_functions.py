"""The callee of a `HostCall` that the compiler makes, and how its operands become arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.assembly import LEAVES, caller
from dataflow.ir.pytree import Structure, flattened, unflatten
from dataflow.ir.routines import routine_for
from dataflow.ir.signature import Kind, Result
from dataflow.ir.term import Expr, cached
from dataflow.support.frozen import Frozen


class HostFunction(Frozen):
    """The callee of a HostCall: rebuilds the arguments, calls `function` and stores the results."""

    function: Callable[..., Any]
    arguments: Result
    result_count: int

    def __reduce__(self) -> tuple[Any, ...]:
        return HostFunction, (self.function, self.arguments, self.result_count)

    @property
    def __call__(self) -> Callable[..., None]:
        return self._compiled

    @cached
    def _compiled(self) -> Callable[..., None]:
        """The whole call as one Python function, since each frame costs a tenth of a small call."""
        is_scipys, count = routine_for(self).module != "numpy", self.result_count
        store = (
            partial(_store_exactly, self.function, count) if is_scipys else partial(_store, count)
        )
        given = self.arguments.structure, self.arguments.reads
        return caller(self.function, *given, store if count else None, 0 if is_scipys else count)


def _store(count: int, result: Any, values: Sequence[Any]) -> None:
    for target, value in zip(values[-count:], _leaves_of(result), strict=True):
        target[...] = value


def _leaves_of(result: Any) -> Sequence[Any]:
    if isinstance(result, LEAVES):
        return [result]
    is_flat = isinstance(result, tuple) and all(isinstance(item, LEAVES) for item in result)
    return result if is_flat else flattened(result, lambda x: isinstance(x, LEAVES))[1]


def _store_exactly(function: Any, count: int, result: Any, values: Sequence[Any]) -> None:
    """Store results in the last `count` values, or raise if that would cast, broadcast or unalias.

    SciPy has special cases for empty and 1 by 1 input, which a size computed from the data may hit.
    """
    results = _leaves_of(result)
    operands = [x for x in values[:-count] if isinstance(x, np.ndarray)]
    for target, value in zip(values[-count:], map(np.asarray, results), strict=True):
        is_view = any(np.may_share_memory(value, x) for x in operands)
        if is_view or value.dtype != target.dtype or value.shape != target.shape:
            raise NotImplementedError(
                f"`{function.__name__}` gave {'a view of ' * is_view}{value.dtype}{value.shape}, "
                f"but was compiled for a new {target.dtype}{target.shape}"
            )
        target[...] = value


def host_call(
    name: str,
    function: Callable[..., Any],
    structure: Structure,
    leaves: Sequence[tuple[Kind, Any]],
    changed: Sequence[Any],
    outputs: Sequence[Any],
) -> tuple[n.HostCall, HostFunction]:
    """Build a call on the `args` and `kwargs` in a structure, and the callback that it names.

    The leaves are memlets and expressions. It may write to those in `changed`.
    """
    is_array = {Kind.ARRAY, Kind.READ_ONLY}.__contains__
    arrays = dict.fromkeys(x for kind, x in leaves if is_array(kind) and x not in changed)
    scalars = [x for kind, x in leaves if not is_array(kind)]
    order = [*((True, x) for x in arrays), *((False, x) for x in scalars)]
    order += ((True, x) for x in changed)
    places = tuple((kind, order.index((is_array(kind), x))) for kind, x in leaves)
    callback = HostFunction(function, Result(structure, places), len(outputs))
    operands = tuple(arrays), tuple(scalars), (*changed, *outputs)
    return n.HostCall(name, *operands, routine=routine_for(callback).name), callback


def leaves_of(callback: Any, call: n.HostCall) -> list[Expr]:
    """List the operands of a call, in the order in which they stand in its callback's arguments."""
    values = (*call.arrays, *call.scalars, *call.written)
    return [values[position] for _, position in callback.arguments.leaves]


def arguments_of(callback: Any, call: n.HostCall) -> Any:
    """Return the `args` and `kwargs` of a call to NumPy, with expressions for run-time values."""
    return unflatten(callback.arguments.structure, leaves_of(callback, call))
