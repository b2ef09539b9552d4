"""Short-circuit evaluation of `any` and `all`."""

from __future__ import annotations

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import OBSERVABLE
from dataflow.ir.expr import BOOL, any_of, apply, at_most, negate
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.reductions import updates

_LONGEST_BLOCK = 2**20
_DOUBLING = "doubling"


@transformation
def short_circuit(sdfg: SDFG, node: n.Reduce, first: int = 512) -> SDFG:
    """Run an `any` or an `all` in blocks, and stop after the block that decides it.

    Each block is twice as long as the one before, from `first` iterations on. So the work is at
    most twice what is needed, while long blocks still fill vectors and threads. Safe when the
    reduction has no other result or effect.
    """
    if not 0 < first <= _LONGEST_BLOCK:
        raise ValueError(f"first must be from 1 to {_LONGEST_BLOCK}, not {first}")
    flag, axis = sdfg.containers[node.accumulators[0]].whole, node.axes[0]
    if node.writes - node.inner_names != {flag.container} or node.has(*OBSERVABLE):
        raise Refused("The reduction has other results or effects.", node.source, "Try fission.")
    combiner = updates(sdfg, node, flag.container)[0].name
    if flag.shape or flag.dtype != BOOL or combiner not in ("logical_or", "logical_and"):
        raise Refused("This is no `any` or `all` into a scalar.", node.source, "Choose another.")
    if axis.step != 1:
        raise Refused("The first axis has a step.", node.source, "Choose another reduction.")
    names = sdfg.fresh_names()
    doubling = n.Axis.over(names.fresh(_DOUBLING), 63 - first.bit_length())
    label = names.fresh("decided")
    length = n.Let(names.fresh("length"), apply("left_shift", Index.of(first), doubling.index))
    start = axis.start + Index.of(length.name) - first
    stop = start + Index.of(length.name)
    block = axis.but(start=maximum(start, axis.start), stop=minimum(stop, axis.stop))
    is_over = any_of(flag if combiner == "logical_or" else negate(flag), at_most(axis.stop, stop))
    body = (length, node.but(axes=(block, *node.axes[1:])), n.Branch(is_over, (n.Exit(label),)))
    loop = n.Loop((doubling,), tuple(x.but(source=node.source) for x in body), source=node.source)
    return sdfg.replace(node, n.Nested(label, (loop,), source=node.source))


def is_block(sdfg: SDFG, node: n.Reduce) -> bool:
    """Return whether a reduction is one block of a short-circuited one."""
    return isinstance(loop := sdfg.parents[node], n.Loop) and stem(loop.axis.name) == _DOUBLING
