"""Rewrites of arithmetic into forms that are cheaper in the innermost loops of a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import replace_factors, rewrite, tiles_of, within_tile
from dataflow.ir.expr import BOOL, Op, apply, cast, constant
from dataflow.ir.index import INT64, Call, Index
from dataflow.ir.memory import Combiner, Container, is_position
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.reductions import updates

_COUNTED = 2**13  # booleans in a block: threads still get several of those


@transformation
def hoist_divisions(sdfg: SDFG) -> SDFG:
    """Hoist loop-invariant `//`, `%` and index wrapping out of loops (LICM for indices).

    A C compiler leaves them in place, since a division could trap and a wrap is a branch. Those in
    an array's strides move to its declaration.
    """
    names = sdfg.fresh_names()

    def hoist(node: n.Node) -> list[n.Node] | None:
        if not isinstance(node, n.Scope):
            return None
        hoisted: dict[Call, Index] = {}

        def named(call: Call) -> Index | None:
            varies = (x in node.inner_names or is_position(x) for x in Index.of(call).names)
            if _blocks_hoisting(call) and not any(varies):
                return hoisted.get(call) or hoisted.setdefault(call, Index.of(names.fresh("digit")))
            return None

        def changed(child: n.Node) -> n.Node:
            if isinstance(child, n.Scope | n.Declare):  # a scope's have been taken out already
                return child
            child = child.map_regions(lambda region: map(changed, region))
            indices = (t for p in child.parts if not isinstance(p, n.Node) for t in p.walk())
            if any(_blocks_hoisting(c) for t in indices if isinstance(t, Index) for c in t.calls):
                return child.map_terms(lambda term: replace_factors(term, named))
            return child

        new = node.map_regions(lambda region: map(changed, region))
        lets = [n.Let(str(name), Index.of(call)) for call, name in hoisted.items()]
        return [*lets, new] if lets else None

    return sdfg.with_body(rewrite(_with_named_strides(sdfg.body, names), hoist))


def _with_named_strides(region: n.Region, names: Names) -> n.Region:
    """Name each division in an array's strides at its declaration, since every access has it."""
    done: list[n.Node] = []
    digits: dict[Call, Index] = {}
    for node in region:
        node = replace_factors(node, digits.get) if digits else node
        while isinstance(node, n.Declare) and (call := _division_in(node.container.strides)):
            digits[call] = Index.of(name := names.fresh("digit"))
            done.append(n.Let(name, Index.of(call)))
            node = replace_factors(node, digits.get)
        done.append(node.map_regions(lambda inner: _with_named_strides(inner, names)))
    return tuple(done)


def _division_in(strides: Sequence[Index]) -> Call | None:
    return next((c for x in strides for c in x.calls if _blocks_hoisting(c)), None)


def _blocks_hoisting(call: Call) -> bool:
    """Whether an index operation is a wrap, or a division by a value that is not constant."""
    if call.function == "when":
        return call.args[0] == call.args[1]
    return call.function in ("floordiv", "mod") and call.args[1].constant is None


@transformation
def compare_as_integers(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Compute a float minimum or maximum on integer keys, which need no test for NaN.

    Safe because the keys are ordered as the floats are, and NaN gets the key that always wins.
    """
    for name in node.accumulators:
        scalar, combiner = sdfg.containers[name].whole, updates(sdfg, node, name)[0]
        if (
            not scalar.shape
            and scalar.dtype.char in "fd"
            and combiner.name in ("minimum", "maximum")
        ):
            break
    else:
        cause = "No accumulator is a float scalar for `minimum` or `maximum`."
        raise Refused(cause, node.source, "Choose a reduction into such a scalar.")
    names, integer = sdfg.fresh_names(), np.dtype(f"i{scalar.dtype.itemsize}")
    best, by = Container(names.fresh(name), integer), Combiner.of(combiner.name, integer)
    limits = np.iinfo(integer)
    of_nan = constant(limits.max if combiner.name == "maximum" else limits.min, integer)

    def reordered(bits: Expr) -> Expr:
        """Map float bits to an integer of the same order. The mapping is its own inverse."""
        sign = apply("right_shift", bits, constant(limits.bits - 1, integer))
        return apply("bitwise_xor", bits, apply("bitwise_and", sign, constant(limits.max, integer)))

    def by_key(update: n.Node) -> list[n.Node] | None:
        if isinstance(update, n.Reduce):
            into = (best.name if x == name else x for x in update.accumulators)
            return [update.but(accumulators=tuple(into))]
        if not isinstance(update, n.Accumulate) or update.output != scalar:
            return None
        value = n.Let(names.fresh(name), update.value, source=update.source)
        key = reordered(apply("bitcast", value.symbol, dtype=integer))
        key = apply("select", apply("isnan", value.symbol), of_nan, key)
        return [value, update.but(output=best.whole, value=key, combiner=by)]

    start = n.Tasklet(best.whole, reordered(apply("bitcast", combiner.neutral, dtype=integer)))
    found = apply("bitcast", reordered(best.whole), dtype=scalar.dtype)
    fold = n.Accumulate(scalar, found, combiner, source=node.source)
    return sdfg.replace(node, n.Allocate(best), start, *rewrite([node], by_key), fold)


@transformation
def count_in_narrow_lanes(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Count booleans in blocks, each into a 16-bit integer, so that a vector holds more of them.

    Safe because no block is long enough to overflow it, and a sum of integers has no order.
    """
    match node.body:
        case (*lets, n.Accumulate(total, Op("cast", (test,)), combiner) as update) if (
            combiner.name == "add"
            and (test.dtype, total.dtype) == (BOOL, INT64)
            and total.names.isdisjoint(node.inner_names)
            and all(isinstance(let, n.Let) for let in lets)
        ):
            updates(sdfg, node, total.container)
        case _:
            raise Refused("This is no count of booleans.", node.source, "Choose another reduction.")
    names, narrow, (*outer, axis) = sdfg.fresh_names(), np.dtype(np.uint16), node.axes
    count, blocks = Container(names.fresh("count"), narrow), tiles_of(axis, _COUNTED, names)
    counting = n.Accumulate(count.whole, cast(test, narrow), Combiner.of("add", narrow))
    inner = n.Reduce((within_tile(axis, blocks),), (*lets, counting), accumulators=(count.name,))
    start = n.Tasklet(count.whole, constant(0, narrow))
    steps = (n.Allocate(count), start, inner, update.but(value=cast(count.whole, INT64)))
    body = tuple(step.but(source=node.source) for step in steps)
    return sdfg.replace(node, node.but(axes=(*outer, blocks), body=body))
