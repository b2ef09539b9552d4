"""Recognises a map of matrix products as one batched product, which a library can do in a call."""

from __future__ import annotations

from dataflow.analysis.legality import perfect_nest
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.sdfg import SDFG


def as_batched(sdfg: SDFG, node: n.Node) -> n.Library | None:
    """Return the product of stacks that a nest of maps around one product computes, or None.

    Each operand gets the axes of the maps in front of its own, and must have fixed strides.
    """
    if type(node) is not n.Map or not node.contains(n.Library):
        return None
    nest = perfect_nest(node)
    axes, (product, *others) = [axis for scope in nest for axis in scope.axes], nest[-1].body
    is_plain = all(type(scope) is n.Map for scope in nest) and rectangular(axes) == len(axes)
    if others or not is_plain or not isinstance(product, n.Library):
        return None

    def stack(matrix: Memlet) -> Memlet:
        moving = positions(len(axes) + len(matrix.shape))
        shifted = matrix.at(moving[len(axes) :], (*(axis.size for axis in axes), *matrix.shape))
        return shifted.substitute({a.name: a.value_at(moving[k]) for k, a in enumerate(axes)})

    matrices = product.output, *product.operands
    if any(len(x.shape) != 2 or any(e.names & node.inner_names for e in x.shape) for x in matrices):
        return None
    output, *operands = stacks = list(map(stack, matrices))
    if any(sdfg.containers[x.container].strides_of(x) is None for x in stacks):
        return None
    return product.but(output=output, operands=tuple(operands))
