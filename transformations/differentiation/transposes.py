"""The transposes of operations on whole arrays: the matrix product, and broadcasting."""

from __future__ import annotations

from collections.abc import Callable

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over
from dataflow.ir.expr import BOOL, FALSE, apply
from dataflow.ir.memory import Combiner, Memlet, Shape
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.adjoint_maps import AdjointMap
from dataflow.transformations.differentiation.arrays import for_each
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.differentiation.cotangents import adding
from dataflow.transformations.differentiation.formulas import is_nan
from dataflow.transformations.differentiation.matrices import Array, Builder
from dataflow.transformations.differentiation.operator_rules import scaled

Add = Callable[[Memlet, Array], None]


def of_product(
    builder: Builder, node: n.Library, shadow: Callable[[Memlet], Memlet | None], add: Add
) -> None:
    """Add the cotangent of a product of matrices to those of its active operands."""
    (left, right), output = node.operands, shadow(node.output)
    assert output
    cotangent = builder.array(output)
    first, second = (builder.array(x).astype(output.dtype) for x in node.operands)
    if place := shadow(left):
        add(place, _masked_product(builder, cotangent, second.T, right))
    if place := shadow(right):
        add(place, _masked_product(builder, first.T, cotangent, left))


def _masked_product(builder: Builder, left: Array, right: Array, primal: Memlet) -> Array:
    """Multiply two matrices so that zero times anything is zero, as for any derivative.

    BLAS knows no such rule. So loops take over if the `primal` one of them is not finite.
    """
    names, source = builder.names, builder.source
    is_odd, start = variable(names, "is_not_finite", FALSE)
    either = Combiner.of("logical_or", BOOL)

    def test(index: Shape) -> n.Node:
        element = primal.at(index)
        return n.Accumulate(is_odd, is_nan(apply("subtract", element, element)), either)

    def term(index: Shape) -> Expr:
        i, j, k = index
        return scaled(left.at((i, k)), right.at((k, j)))

    builder.nodes += [*start, *for_each(primal.shape, test, names, source, into=is_odd)]
    product = builder.allocate(left.dtype, (left.shape[0], right.shape[1]))
    slow = Builder(names, builder.callbacks, source)
    slow.store(product, slow.fold("add", Array(slow, (*product.shape, left.shape[1]), term)))
    operands = builder.memlet(left), builder.memlet(right)
    fast = n.Library("matmul", product, operands, source=source)
    builder.nodes.append(n.Branch(is_odd, tuple(slow.nodes), (fast,), source=source))
    return builder.array(product)


def adder(builder: Builder, adjoint: Callable[[tuple[n.Axis, ...]], AdjointMap]) -> Add:
    """Make the function that adds an array to a cotangent, and sums where that was broadcast."""

    def add(place: Memlet, value: Array) -> None:
        axes, index = axes_over(value.shape, builder.names)
        element = builder.array(place).broadcast_at(index)
        assert isinstance(element, Memlet)
        update = adding(element, value.at(index), builder.source)
        builder.nodes += adjoint(axes).nodes((update,)) if axes else [update]

    return add
