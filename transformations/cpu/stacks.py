"""Loops over the lines of a sort, so that each can be sorted while it is in the cache."""

from __future__ import annotations

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def expand_stack(sdfg: SDFG, node: n.HostCall) -> SDFG:
    """Turn a sort of a stack of lines into a map of sorts, over the stack's first axis.

    The map can then fuse with those around it. Safe because the lines are sorted independently.
    """
    return sdfg.replace(node, map_over_lines(sdfg, node))


def map_over_lines(sdfg: SDFG, node: n.HostCall) -> n.Map:
    """Build the map that takes the place of a sort of a stack, or refuse another call."""
    operands = (*node.arrays, *node.written)
    if node.routine not in ("sort", "argsort") or len(operands[0].shape) < 2:
        raise Refused("This is not a sort of several lines.", node.source, "Choose another call.")
    axis = n.Axis.over(sdfg.fresh_names().fresh("line"), operands[0].shape[0])

    def item(stack: Memlet) -> Memlet:
        return stack.at((axis.index, *positions(len(stack.shape) - 1)), stack.shape[1:])

    call = node.but(arrays=tuple(map(item, node.arrays)), written=tuple(map(item, node.written)))
    return n.Map((axis,), (call,), source=node.source)
