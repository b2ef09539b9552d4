"""Short-circuit evaluation of `any`, `all` and searches for the first position."""

from __future__ import annotations

from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import OBSERVABLE
from dataflow.ir.expr import BOOL, FALSE, Op, all_of, any_of, apply, at_most, negate
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.reductions import updates

_LONGEST_BLOCK = 2**20
_BLOCK = "search_block"


@transformation
def short_circuit(sdfg: SDFG, node: n.Reduce, first: int = 512, doubles: bool = True) -> SDFG:
    """Run a search in blocks, and stop after the block that decides it.

    A search is an `any`, an `all`, or the minimum of the positions at which something holds. The
    first block has `first` iterations. If each one `doubles`, the work is at most twice what is
    needed, while long blocks still fill threads. Safe when there is no other result or effect.
    """
    if not 0 < first <= _LONGEST_BLOCK:
        raise ValueError(f"first must be from 1 to {_LONGEST_BLOCK}, not {first}")
    result, axis = sdfg.containers[node.accumulators[0]].whole, node.axes[0]
    if node.writes - node.inner_names != {result.container} or node.has(*OBSERVABLE):
        raise Refused("The reduction has other results or effects.", node.source, "Try fission.")
    if axis.step != 1:
        raise Refused("The first axis has a step.", node.source, "Choose another reduction.")
    names, lets = sdfg.fresh_names(), list[n.Node]()
    if doubles:
        blocks = n.Axis.over(names.fresh(_BLOCK), 63 - first.bit_length())
        length = Index.of(name := names.fresh("length"))
        lets.append(n.Let(name, apply("left_shift", Index.of(first), blocks.index)))
        start = axis.start + length - first
        block = axis.but(start=maximum(start, axis.start), stop=minimum(start + length, axis.stop))
        is_last = at_most(axis.stop, start + length)
    else:
        blocks = n.Axis(names.fresh(_BLOCK), axis.start, axis.stop, first)
        block = axis.but(start=blocks.index, stop=minimum(blocks.index + first, axis.stop))
        is_last = FALSE
    label = names.fresh("decided")
    leave = n.Branch(any_of(_is_decided(sdfg, node, block.stop), is_last), (n.Exit(label),))
    body = (*lets, node.but(axes=(block, *node.axes[1:])), leave)
    loop = n.Loop((blocks,), tuple(x.but(source=node.source) for x in body), source=node.source)
    return sdfg.replace(node, n.Nested(label, (loop,), source=node.source))


def _is_decided(sdfg: SDFG, node: n.Reduce, rest: Index) -> Expr:
    """Return the condition that no iteration from `rest` on can change a search's result."""
    result = sdfg.containers[node.accumulators[0]].whole
    combiner = updates(sdfg, node, result.container)[0].name
    if not result.shape and result.dtype == BOOL and combiner in ("logical_or", "logical_and"):
        return result if combiner == "logical_or" else negate(result)
    match [x for x in n.walk(node.body) if result in x.outputs]:
        case [n.Accumulate(value=Op("select", (_, Index() as place, Index() as missing)))] if (
            combiner == "minimum" and missing.names.isdisjoint(node.inner_names)
        ):
            if (least := _least_from(sdfg, node, place, rest)) is not None:
                return all_of(*(apply("less_equal", result, x) for x in (least, missing)))
    cause = "This is no `any`, `all` or search for a first position, into a scalar."
    raise Refused(cause, node.source, "Choose another.")


def _least_from(sdfg: SDFG, node: n.Reduce, place: Index, rest: Index) -> Index | None:
    """Return the least value of an index from iteration `rest` on, if it grows along each axis."""
    facts, first = facts_at(sdfg, node), node.axes[0]
    for axis in reversed(node.axes):
        if (
            (slope := place.slope(axis.name)) is None
            or axis.step < 0
            or not facts.nonnegative(slope)
        ):
            return None
        place = place.substitute({axis.name: rest if axis is first else axis.start})
    return place if place.names.isdisjoint(node.inner_names) else None


def is_block(sdfg: SDFG, node: n.Reduce) -> bool:
    """Return whether a reduction is one block of a short-circuited one."""
    return isinstance(loop := sdfg.parents[node], n.Loop) and stem(loop.axis.name) == _BLOCK
