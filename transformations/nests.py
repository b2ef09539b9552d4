"""Reshaping nests of loops and maps."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.analysis.accesses import accesses
from dataflow.analysis.dependences import (
    contended,
    find_dependence,
    follows,
    precedes,
    together,
)
from dataflow.analysis.facts import Facts, facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, split
from dataflow.ir.expr import all_of, any_of
from dataflow.ir.index import Index, maximum, minimum, product
from dataflow.ir.memory import unravel
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.loops import require_free_order
from dataflow.transformations.reductions import may_reorder
from dataflow.transformations.registry import transformation

_LONGEST_UNROLL = 64


def perfect_nest(outer: n.Scope) -> list[n.Scope]:
    """A scope, and each further one that is all the body of the last."""
    match outer.body:
        case (n.Scope() as inner,):
            return [outer, *perfect_nest(inner)]
    return [outer]


@transformation
def collapse(sdfg: SDFG, outer: n.Map) -> SDFG:
    """Join a map and the map of the same kind that is all its body."""
    match outer.body:
        case (n.Map() as inner,) if (inner.accumulated, inner.schedule) == (
            outer.accumulated,
            outer.schedule,
        ):
            return sdfg.replace(outer, outer.but(axes=outer.axes + inner.axes, body=inner.body))
    raise Refused("The body is not just one map of the same kind and schedule.", outer.source)


@transformation
def expand(sdfg: SDFG, node: n.Map, axes: int = 1) -> SDFG:
    """Split a map into one over its first `axes` axes, around one over the others."""
    if not 0 < axes < len(node.axes):
        raise Refused(
            f"The map has {len(node.axes)} axes: it cannot part after {axes}.", node.source
        )
    return sdfg.replace(node, split(node, axes))


@transformation
def flatten(sdfg: SDFG, node: n.Map) -> SDFG:
    """Replace the leading axes of a map by a single one that visits them in the same order."""
    if (count := rectangular(node.axes)) < 2:
        raise Refused("The map has no two leading axes with independent bounds.", node.source)
    axes, sizes = node.axes[:count], tuple(axis.size for axis in node.axes[:count])
    flat = n.Axis.over(sdfg.fresh_names().fresh(axes[0].name), product(sizes))
    digits = zip(axes, unravel(flat.index, sizes), strict=True)
    values = {axis.name: axis.start + axis.step * digit for axis, digit in digits}
    return sdfg.replace(node, node.but(axes=(flat, *node.axes[count:])).substitute(values))


@transformation
def interchange(sdfg: SDFG, outer: n.Scope, order: Sequence[int] = (1, 0)) -> SDFG:
    """Reorder the leading axes of a perfect nest. `order` lists their old positions.

    Safe when no two iterations that touch one element, one by a write, change their order.
    """
    nest, facts = perfect_nest(outer), facts_at(sdfg, outer)
    owners = {axis: scope for scope in nest for axis in scope.axes}
    old = list(owners)
    if sorted(order) != list(range(len(order))) or len(order) > len(old):
        raise Refused(
            f"{tuple(order)} is no order of the {len(old)} axes of this nest.", outer.source
        )
    new = [*(old[k] for k in order), *old[len(order) :]]
    for k, axis in enumerate(new):
        if needed := [inner.name for inner in new[k + 1 :] if inner.name in axis.names]:
            cause = f"The bounds of {stem(axis.name)} depend on {stem(needed[0])}."
            raise Refused(cause, outer.source)
    body = nest[-1].body
    if all(type(scope) is n.Map for scope in nest):
        return sdfg.replace(outer, outer.but(axes=tuple(new), body=body))
    require_free_order(outer)
    touched = accesses(body)
    combined = {a.memlet.container for a in touched if a.combiner}
    combined -= {a.memlet.container for a in touched if a.combiner and not may_reorder(a.combiner)}
    was_first = any_of(*(all_of(together(old[:k]), precedes(a)) for k, a in enumerate(old)))
    is_last = any_of(*(all_of(together(new[:k]), follows(a)) for k, a in enumerate(new)))
    swapped = all_of(was_first, is_last)
    if conflict := find_dependence(sdfg, facts, touched, touched, old, swapped, combined):
        raise Refused("The new order breaks a dependence.", conflict.first.source, "", conflict)
    for k, axis in reversed(list(enumerate(new))):
        body = (_scope_like(sdfg, facts.within(new[:k]), owners[axis], axis, body),)
    return sdfg.replace(outer, body[0].but(id=outer.id))


def _scope_like(sdfg: SDFG, facts: Facts, old: n.Scope, axis: n.Axis, body: n.Region) -> n.Scope:
    """A scope over one axis, as parallel as it was where its new place allows."""
    if isinstance(old, n.Map):
        shared, touched = contended(sdfg, facts, axis, body), accesses(body)
        if not shared:
            return n.Map((axis,), body, source=old.source)
        kinds = {(a.memlet.container, a.combiner) for a in touched if a.memlet.container in shared}
        if len(kinds) == len(shared) and all(c and may_reorder(c) for _, c in kinds):
            return n.Reduce((axis,), body, accumulators=tuple(shared), source=old.source)
    return n.Loop((axis,), body, source=old.source)


@transformation
def tile(sdfg: SDFG, node: n.Scope, sizes: Sequence[int] = (32,)) -> SDFG:
    """Visit the leading axes in tiles of these sizes. The last tile may be smaller.

    Safe for a loop, which keeps its order, and for a map, which has none.
    """
    if not sizes or any(not isinstance(size, int) or size < 1 for size in sizes):
        raise ValueError(f"sizes must be positive integers, not {sizes!r}")
    if len(sizes) > rectangular(node.axes):
        raise Refused(
            f"There are not {len(sizes)} leading axes with independent bounds.", node.source
        )
    combiners = [a.combiner for a in accesses(node.body) if a.combiner]
    if len(sizes) > 1 and not all(map(may_reorder, combiners)):
        raise Refused("The order in which values are combined must be kept.", node.source)
    names, tiles, points = sdfg.fresh_names(), [], list(node.axes)
    for k, (axis, size) in enumerate(zip(node.axes, sizes, strict=False)):
        tiles.append(axis.but(name=names.fresh(f"{stem(axis.name)}_tile"), step=axis.step * size))
        nearest = minimum if axis.step > 0 else maximum
        stop = nearest(tiles[k].index + tiles[k].step, axis.stop)
        points[k] = axis.but(start=tiles[k].index, stop=stop)
    inner = node.but(axes=tuple(points), id=0)
    if isinstance(inner, n.Map):
        inner = inner.but(schedule=n.Schedule.UNSCHEDULED)
    return sdfg.replace(node, node.but(axes=tuple(tiles), body=(inner,)))


@transformation
def unroll(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Write out each iteration of the last axis, whose number must be a small constant."""
    *outer, axis = node.axes
    if (count := axis.size.constant) is None or count > _LONGEST_UNROLL:
        cause = f"{stem(axis.name)} takes {axis.size} values, not at most {_LONGEST_UNROLL}."
        raise Refused(cause, node.source, "Tile it first.")
    names = sdfg.fresh_names()
    body: list[n.Node] = []
    for k in range(count):
        value = {axis.name: axis.start + axis.step * Index.of(k)}
        body += clone((child.substitute(value) for child in node.body), names)
    return sdfg.replace(node, *([node.but(axes=tuple(outer), body=tuple(body))] if outer else body))
