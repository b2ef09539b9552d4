"""The order of a chain of matrix products."""

from __future__ import annotations

from contextlib import suppress

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.cost import magnitude
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import TRUE, less
from dataflow.ir.index import Index
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.registry import transformation

_CALL = 4096  # multiplications: a smaller saving is not worth the code


def _cost(*products: n.Library) -> Index:
    return sum((x.output.size * x.operands[0].shape[-1] for x in products), Index.of(0))


def _left_factor(sdfg: SDFG, second: n.Library) -> tuple[n.Node, n.Library]:
    """The temporary that is the left operand, and the product that is all it ever holds."""
    (_, region, position), name = sdfg.place(second), second.operands[0].container
    match [node for node in region if name in node.names]:
        case [n.Allocate(array) as allocation, n.Library(_, output) as first, last] if (
            last is second
            and output == second.operands[0] == array.whole
            and name not in {*sdfg.derived(escaping), second.operands[1].container}
            and len(first.operands[1].shape) == 2
        ):
            later, inputs = region[region.index(first) + 1 : position + 1], first.reads
            if not any(x.contains(n.HostCall) or memory_of(sdfg, x.writes) & inputs for x in later):
                return allocation, first
    cause = "The left operand is not another product, used just here, of matrices that stay."
    raise Refused(cause, second.source, "Simplify first.")


@transformation
def reorder_products(sdfg: SDFG, second: n.Library) -> SDFG:
    """Compute `(a @ b) @ c` as `a @ (b @ c)`, where that takes fewer multiplications."""
    if config.math == "strict" and second.output.dtype.kind in "fc" or second.output.dtype == "f2":
        cause = "The order of these products must be kept."
        raise Refused(cause, second.source, 'Choose another setting of "math".')
    allocation, first = _left_factor(sdfg, second)
    (a, b), c, names = first.operands, second.operands[1], sdfg.fresh_names()
    right = Container.dense(names.fresh(c.container), c.dtype, (b.shape[0], *c.shape[1:]))
    other = first.but(output=right.whole, operands=(b, c)), second.but(operands=(a, right.whole))
    old, new = _cost(first, second), _cost(*other) + _CALL
    # With a vector at the end there is next to nothing to lose.
    pays = TRUE if len(c.shape) < len(a.shape) and magnitude(old) > _CALL else less(new, old)
    if pays != TRUE and (len(a.shape) == 1 or (old - new).constant is not None):
        raise Refused("The other order is no cheaper.", second.source, "Leave it as it is.")
    steps: n.Region = (n.Allocate(right, source=second.source), *other)
    if pays != TRUE:
        written = clone([allocation, first, second], names)
        steps = (n.Branch(pays, steps, written, source=second.source),)
    region = (x for x in sdfg.place(second).region if x not in (allocation, first))
    return sdfg.replace_region(second, (y for x in region for y in (steps if x is second else [x])))


def cheapest_order(sdfg: SDFG, node: n.Library) -> SDFG:
    """From the end of a chain, so that a vector there is passed along all of it."""
    parent, region, position = sdfg.place(node)
    if isinstance(parent, n.Branch) and len(region) == 3:  # it has been decided
        return sdfg
    for later in region[position + 1 :]:
        if isinstance(later, n.Library) and later.operands[0] == node.output:
            if (result := cheapest_order(sdfg, later)) is not sdfg:
                return result
    with suppress(Refused):
        return reorder_products(sdfg, node)
    return sdfg
