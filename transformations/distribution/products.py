"""Distributed matrix products, which stay library calls on the local blocks."""

from __future__ import annotations

from collections.abc import Callable

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel
from dataflow.ir.expr import BOOL, constant
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container, Memlet, Shape, positions
from dataflow.ir.term import Expr
from dataflow.transformations.distribution.blocks import Blocks, Span, at_row
from dataflow.transformations.distribution.splits import Owner

_PANEL = 512  # rows that a rank holds of another's operand: enough for BLAS to run at full speed
_AXES = ("ij", "ik", "kj")  # of the output and the two operands


class Irregular(Exception):
    """The product in `args` has to be written as loops."""


def product(blocks: Blocks, node: n.Library) -> list[n.Node]:
    """Partition a matrix product by its output if that is split, else by its sum.

    An operand that is split along another axis is broadcast in panels, as in SUMMA.
    """
    memlets, source = [node.output, *node.operands], node.source
    extents = dict(zip("ijk", (*node.output.shape, node.operands[0].shape[-1]), strict=True))
    along = {
        k: _split_axis(blocks, node, m, _AXES[k])
        for k, m in enumerate(memlets)
        if m.container in blocks.splits
    }
    leading = 0 if 0 in along else next((k for k in along if along[k][0] == "k"), None)
    if leading is None:
        raise Irregular(node)
    letter, owner, _ = along[leading]
    moving = [k for k in along if along[k] != along[leading]]
    passing = {along[k][0] for k in moving}
    if letter in passing or len(passing) > 1 or (moving and letter == "k"):
        raise Irregular(node)

    out: list[n.Node] = []
    split = blocks.splits[memlets[leading].container]
    parts = {letter: blocks.span(out, split, extents[letter], owner.position - split.shift)}
    body = out
    for other in passing:
        panels = n.Axis(blocks.names.fresh("panel"), ZERO, extents[other], _PANEL)
        body = []
        height = maximum(minimum(extents[other] - panels.index, _PANEL), 0)
        parts[other] = Span(panels.index, blocks.define(body, "rows", height))
    for k, memlet in enumerate(memlets):
        spans = [parts.get(x, Span(ZERO, extents[x])) for x in _AXES[k]]
        index = [p + span.start for p, span in zip(positions(2), spans, strict=True)]
        memlets[k] = memlet = memlet.at(index, tuple(span.size for span in spans))
        if k in moving:
            axis = blocks.splits[memlet.container].axis
            first = memlet.first.index[axis]
            window = blocks.broadcast(body, node, memlet.container, first, parts[along[k][0]].size)
            memlets[k] = at_row(memlet, axis, memlet.index[axis] - first).but(container=window.name)
        elif k in along:
            memlets[k] = blocks.own(memlet)

    output, *operands = memlets
    add = Combiner.of("logical_or" if output.dtype == BOOL else "add", output.dtype)

    def set_output(value: Callable[[Shape], Expr]) -> n.Region:
        axes, index = axes_over(output.shape, blocks.names)
        store = n.Tasklet(output.at(index), value(index), source=source)
        return parallel(axes, [store], source=source)

    if "k" not in parts:
        body.append(node.but(output=output, operands=tuple(operands)))
    else:
        partial = Container.dense(blocks.names.fresh(output.container), output.dtype, output.shape)
        body.append(n.Allocate(partial, source=source))
        body.append(node.but(output=partial.whole, operands=tuple(operands)))
        if letter == "k":
            body.append(blocks.all_reduce(node, [add.name], [partial.whole]))
            body += set_output(lambda index: partial[index])
        else:
            out += set_output(lambda index: constant(0, output.dtype))
            body += set_output(lambda index: add(output.at(index), partial[index]))
    return [*out, n.Loop((panels,), tuple(body), source=source)] if passing else out


def _split_axis(
    blocks: Blocks, node: n.Library, memlet: Memlet, axes: str
) -> tuple[str, Owner, int]:
    """Give the product's axis that follows a memlet's rows, its first owner, and the scale."""
    split = blocks.splits[memlet.container]
    for letter, position in zip(axes, positions(2), strict=True):
        rest: Index = memlet.index[split.axis] - position
        if "$" not in rest.text and memlet.dtype.char != "e":
            return letter, Owner(split.leader, split.position(rest)), split.scale
    raise Irregular(node)
