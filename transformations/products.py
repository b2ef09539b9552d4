"""The order of a chain of matrix products."""

from __future__ import annotations

from contextlib import suppress

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.cost import magnitude
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rewrite
from dataflow.ir.expr import BOOL, FALSE, TRUE, apply, less
from dataflow.ir.index import Index
from dataflow.ir.memory import Combiner, Container
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.registry import transformation

_CALL = 4096  # multiplications: a smaller saving is not worth the code


def _cost(*products: n.Library) -> Index:
    return sum((x.output.size * x.operands[0].shape[-1] for x in products), Index.of(0))


def _left_factor(sdfg: SDFG, second: n.Library, end: n.Node) -> tuple[n.Node, n.Library] | None:
    """The temporary that is the left operand, and the product that is all it ever holds.

    The operands of that must stay the same until the `end` of the chain.
    """
    (_, region, position), name = sdfg.place(end), second.operands[0].container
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
    return None


@transformation
def reorder_products(sdfg: SDFG, last: n.Library) -> SDFG:
    """Compute `(a @ b) @ c` as `a @ (b @ c)`, where that takes fewer multiplications.

    A vector is passed along the whole chain. A result that is not finite is redone as written.
    """
    kind, names = last.output.dtype.kind, sdfg.fresh_names()
    if config.math == "strict" and kind in "fc" or last.output.dtype == "f2":
        cause = "The order of these products must be kept."
        raise Refused(cause, last.source, 'Choose another setting of "math".')
    temporaries, chain, right = list[n.Node](), [last], last.operands[1]
    while (len(chain) < 2 or len(right.shape) == 1) and (
        found := _left_factor(sdfg, chain[0], last)
    ):
        temporaries, chain = [found[0], *temporaries], [found[1], *chain]
    if not temporaries:
        cause = "The left operand is not another product, used just here, of matrices that stay."
        raise Refused(cause, last.source, "Simplify first.")
    cheap: list[n.Node] = []
    for product in reversed(chain[:-1]):
        left = product.operands[1]
        shape = (left.shape[0], *right.shape[1:])
        array = Container.dense(names.fresh(right.container), right.dtype, shape)
        cheap += [n.Allocate(array), product.but(output=array.whole, operands=(left, right))]
        right = array.whole
    cheap.append(last.but(operands=(left := chain[0].operands[0], right)))
    old, new = _cost(*chain), _cost(*(x for x in cheap if isinstance(x, n.Library))) + _CALL
    # With a vector at the end there is next to nothing to lose.
    pays = TRUE if len(right.shape) < len(left.shape) and magnitude(old) > _CALL else less(new, old)
    if pays != TRUE and (len(left.shape) == 1 or (old - new).constant is not None):
        raise Refused("The other order is no cheaper.", last.source, "Leave it as it is.")
    written = clone([*temporaries, *chain], names)
    steps: list[n.Node] = [n.Branch(pays, tuple(cheap), written)]
    if kind in "fc" and config.math != "fast":  # in another order, infinities may cancel to NaN
        redo = Container(names.fresh("redo"), BOOL)
        axes, index = axes_over(last.output.shape, names)
        is_odd = apply("logical_not", apply("isfinite", last.output.at(index)))
        note: n.Node = n.Accumulate(redo.whole, is_odd, Combiner.of("logical_or", BOOL))
        note = note if axes else n.Tasklet(redo.whole, is_odd)
        cheap += [n.Tasklet(redo.whole, FALSE), *parallel(axes, [note], [redo.name])]
        steps = [n.Allocate(redo), n.Tasklet(redo.whole, TRUE), n.Branch(pays, tuple(cheap))]
        steps.append(n.Branch(redo.whole, written))
    steps = list(rewrite(steps, lambda node: [node.but(source=node.source or last.source)]))
    region = (x for x in sdfg.place(last).region if x is last or x not in (*temporaries, *chain))
    return sdfg.replace_region(last, (y for x in region for y in (steps if x is last else [x])))


def cheapest_orders(sdfg: SDFG) -> SDFG:
    """Each chain once, from its end."""
    for node in reversed([x for x in sdfg.walk() if isinstance(x, n.Library)]):
        if node in sdfg.parents:
            with suppress(Refused):
                sdfg = reorder_products(sdfg, node)
    return sdfg
