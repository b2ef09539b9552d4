"""The reverse of a `df.callback` that has a rule of its own: a call of that rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.host_functions import host_call, leaves_of
from dataflow.ir.memory import Memlet
from dataflow.ir.pytree import Applied, Group, Leaf, Static, Structure, leaf_positions, parts_of
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.activity import Activity, no_derivative
from dataflow.transformations.differentiation.formulas import is_inexact, zero
from dataflow.transformations.differentiation.matrices import Builder
from dataflow.transformations.differentiation.results import ARRAYS, grafted, tuple_of


def rule_of(callback: Any) -> Callable[..., Any] | None:
    """Return the `vjp` of the user's callback behind a call, if it has one."""
    checked = getattr(callback, "function", None)
    return getattr(getattr(checked, "function", None), "vjp", None)


def pull_back(
    builder: Builder,
    call: n.HostCall,
    activity: Activity,
    shadow: Callable[[Memlet], Memlet | None],
) -> list[tuple[Expr, Memlet]]:
    """Emit `vjp(*args, cotangent, **kwargs)`, and pair each active operand with its cotangent."""
    callback = builder.callbacks[call.function]
    kinds = (kind for kind, _ in callback.arguments.leaves)
    leaves = [
        (Kind.READ_ONLY if kind in ARRAYS else kind, operand)
        for kind, operand in zip(kinds, leaves_of(callback, call), strict=True)
    ]
    given, result = callback.arguments.structure.items[0].items[:2]
    args, kwargs = given.items
    hidden = leaf_positions(kwargs, *parts_of(args, Applied))
    if any(activity.is_active(leaves[k][1]) for k in hidden):
        what = "A keyword argument of a callback, or a list or an object of the caller's in one,"
        raise no_derivative(what, call.source, "Pass each array to it by position.")
    results = iter(call.written[len(call.written) - callback.result_count :])
    outputs: list[Memlet] = []
    found: list[tuple[Expr, Memlet]] = []

    def leaf(kind: Kind, value: Expr) -> Leaf:
        leaves.append((kind, value))
        return Leaf(len(leaves) - 1)

    def cotangent(part: Leaf | Static) -> Structure:
        """Give a result's cotangent. A number in the description of the results is static."""
        if isinstance(part, Static) and not hasattr(part.value, "real"):
            return part
        if not is_inexact((value := next(results)).dtype):
            return Static(None)
        zeros = builder.array(value).map(lambda x: zero(x.dtype))
        given = builder.array(summed).astype(value.dtype) if (summed := shadow(value)) else zeros
        place = builder.memlet(given)
        return leaf(Kind.READ_ONLY if isinstance(part, Leaf) else Kind.NUMPY, place)

    def expected(part: Structure) -> Structure:
        if isinstance(part, Group) and part.kind is not Applied:
            return part.but(items=tuple(map(expected, part.items)))
        if isinstance(part, Static) and isinstance(part.value, float | complex):
            outputs.append(builder.allocate(np.result_type(part.value), ()))
            return part
        if not (isinstance(part, Leaf) and is_inexact((operand := leaves[part.position][1]).dtype)):
            return Static(None)
        outputs.append(builder.allocate(operand.dtype, getattr(operand, "shape", ())))
        found.extend([(operand, outputs[-1])] if activity.is_active(operand) else [])
        return leaf(Kind.ARRAY, outputs[-1])

    handed = tuple_of(tuple_of(*args.items, grafted(result, cotangent)), kwargs)
    template = expected(args.items[0] if len(args.items) == 1 else args)
    structure = tuple_of(tuple_of(handed, template), Group(dict, (), ()))
    checked = replace(callback.function, function=rule_of(callback), entries=(), later_use="")
    checked.needs_own_result = checked.needs_python_numbers = False
    name = builder.names.fresh(f"{call.function}_vjp")
    node, builder.callbacks[name] = host_call(name, checked, structure, leaves, (), outputs)
    builder.nodes.append(node.but(source=call.source))
    return found
