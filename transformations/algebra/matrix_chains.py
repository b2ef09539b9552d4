"""Matrix chain ordering: reassociating matrix products to save multiplications."""

from __future__ import annotations

import ast
from contextlib import suppress
from functools import partial, reduce

import numpy as np

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.cost import by_stride, magnitude
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FLOAT64, TRUE, apply, cast, constant, less
from dataflow.ir.index import Index
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation

_CALL = 4096  # multiplications: a smaller saving is not worth the code


def _cost(*products: n.Library) -> Index:
    """Count the multiplications in some products."""
    return sum((x.output.size * x.operands[0].shape[-1] for x in products), Index.of(0))


def _left_factor(sdfg: SDFG, second: n.Library, end: n.Node) -> tuple[n.Node, n.Library] | None:
    """Find the allocation and the product that give a left operand which is used only here.

    The operands of that product must stay unchanged until the `end` of the chain.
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
            if not any(x.has(Effect.OPAQUE) or memory_of(sdfg, x.writes) & inputs for x in later):
                return allocation, first
    return None


def _is_one_expression(first: n.Library, second: n.Library) -> bool:
    """Whether the source reads `a @ b @ c`, and so gives no order but by default.

    Both products then begin at `a`. A bracket, a call or a variable would set them apart.
    """
    inner, outer = first.source, second.source
    if not (inner and outer) or (inner.file, inner.line) != (outer.file, outer.line):
        return False
    if inner.columns[0] != outer.columns[0] or inner.columns[1] >= outer.columns[1]:
        return False
    with suppress(SyntaxError):  # the expression goes on in the next line
        product = ast.parse(outer.text[slice(*outer.columns)], mode="eval").body
        return isinstance(product, ast.BinOp) and isinstance(product.left, ast.BinOp)
    return False


@transformation
def reorder_products(sdfg: SDFG, last: n.Library) -> SDFG:
    """Reassociate `(a @ b) @ c` as `a @ (b @ c)`, where that takes fewer multiplications.

    A vector is passed along the whole chain. Factors so large or so small that either order might
    overflow or underflow are multiplied as written. `optimize` reorders only `a @ b @ c`, and keeps
    an order that is given by brackets or by a variable.
    """
    return _reordered(sdfg, last, keeps_brackets=False)


def _reordered(sdfg: SDFG, last: n.Library, keeps_brackets: bool) -> SDFG:
    """`reorder_products`. With `keeps_brackets`, a chain ends where the source gives an order."""
    kind, names = last.output.dtype.kind, sdfg.fresh_names()
    if last.output.dtype == "f2":
        raise Refused("Products of float16 round too coarsely to be reordered.", last.source)
    if config.math == "strict" and kind in "fc":
        cause = "The order of these products must be kept."
        raise Refused(cause, last.source, 'Choose another setting of "math".')
    temporaries, chain, right = list[n.Node](), [last], last.operands[1]
    while len(chain) < 2 or len(right.shape) == 1:
        found = _left_factor(sdfg, chain[0], last)
        if not found or (keeps_brackets and not _is_one_expression(found[1], chain[0])):
            break
        temporaries, chain = [found[0], *temporaries], [found[1], *chain]
    if not temporaries:
        cause = "The left operand is not another product that can be delayed until here."
        raise Refused(cause, last.source, "Choose the last product of a chain such as `a @ b @ c`.")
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
        raise Refused("The other order is no cheaper.", last.source)
    written = clone([*temporaries, *chain], names)
    steps: list[n.Node] = [n.Branch(pays, tuple(cheap), written)]
    if kind in "fc" and config.math != "fast":
        factors = [chain[0].operands[0], *(product.operands[1] for product in chain)]
        redo = Container(names.fresh("redo"), BOOL)
        survey, is_in_range = _range_test(sdfg, factors, names)
        verdict = n.Tasklet(redo.whole, apply("logical_not", is_in_range))
        steps = [n.Allocate(redo), n.Tasklet(redo.whole, TRUE), n.Branch(pays, (*survey, verdict))]
        steps.append(n.Branch(redo.whole, written, tuple(cheap)))
    steps = list(rewrite(steps, lambda node: [node.but(source=node.source or last.source)]))
    region = (x for x in sdfg.place(last).region if x is last or x not in (*temporaries, *chain))
    return sdfg.replace_region(last, (y for x in region for y in (steps if x is last else [x])))


def _range_test(sdfg: SDFG, factors: list[Memlet], names: Names) -> tuple[list[n.Node], Expr]:
    """Build a run-time test that no term of any partial product overflows or underflows."""
    limits, one = np.finfo(factors[0].dtype), constant(1, FLOAT64)
    steps: list[n.Node] = []
    lowest: Expr = one
    highest: Expr = one
    for factor in factors:
        survey, least, most = _extreme_magnitudes(sdfg, factor, names)
        steps += survey
        terms = cast(factor.shape[-1], FLOAT64)
        lowest = apply("multiply", lowest, cast(least, FLOAT64))
        highest = apply("multiply", highest, apply("multiply", cast(most, FLOAT64), terms))
    is_normal = apply("greater", lowest, constant(limits.tiny, FLOAT64))
    is_finite = apply("less", highest, constant(limits.max / 2, FLOAT64))
    return steps, apply("logical_and", is_normal, is_finite)


def _extreme_magnitudes(
    sdfg: SDFG, factor: Memlet, names: Names
) -> tuple[list[n.Node], Memlet, Memlet]:
    """Build the reductions for the least and greatest magnitude among 1 and nonzero elements."""
    axes, index = axes_over(factor.shape, names)
    element = factor.at(index)
    parts = [apply(x, element) for x in ("real", "imag")] if factor.dtype.kind == "c" else [element]
    sizes = (apply("absolute", part) for part in parts)
    size = n.Let(names.fresh("size"), reduce(partial(apply, "add"), sizes))
    dtype = size.value.dtype
    least, most = (Container(names.fresh(name), dtype) for name in ("least", "most"))
    one, is_zero = constant(1, dtype), apply("equal", size.symbol, constant(0, dtype))
    steps: list[n.Node] = []
    body: list[n.Node] = [size]
    nonzero = apply("select", is_zero, one, size.symbol)
    for scalar, operator, value in (least, "minimum", nonzero), (most, "maximum", size.symbol):
        steps += [n.Allocate(scalar), n.Tasklet(scalar.whole, one)]
        combiner = Combiner.of(operator, dtype)
        if axes:
            body.append(n.Accumulate(scalar.whole, value, combiner))
        else:
            body.append(n.Tasklet(scalar.whole, combiner(scalar.whole, value)))
    steps += parallel(by_stride(sdfg, axes, [element]), body, [least.name, most.name])
    return steps, least.whole, most.whole


def cheapest_orders(sdfg: SDFG) -> SDFG:
    """Reorder each chain of products once, starting from its last product."""
    for node in reversed([x for x in sdfg.walk() if isinstance(x, n.Library)]):
        if node in sdfg.parents:
            with suppress(Refused):
                sdfg = _reordered(sdfg, node, keeps_brackets=True)
    return sdfg
