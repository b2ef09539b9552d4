"""Loop nest transformations: collapsing, coalescing, interchange, skewing, tiling, unrolling."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import share_memory
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.combiners import has_ordered_writes, may_reorder, reorderable
from dataflow.analysis.dependences import (
    Dependence,
    EffectDependence,
    carried_containers,
    find_dependence,
    precedes,
    primed,
)
from dataflow.analysis.legality import perfect_nest, preserves
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, replace_factors, split, tiles_of, within_tile
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import Call, Index, exact_quotient, maximum, minimum, product
from dataflow.ir.memory import unravel
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.parallelize import require_free_order

LONGEST_UNROLL = 64


@transformation
def collapse(sdfg: SDFG, outer: n.Map) -> SDFG:
    """Merge two perfectly nested maps into one map over the axes of both.

    They must have the same schedule and the same accumulators. `expand` is the inverse.
    """
    if len(outer.body) != 1 or not isinstance(inner := outer.body[0], n.Map):
        raise Refused("The body is not just one map.", outer.source, "Try fission first.")
    if inner.accumulated != outer.accumulated:
        raise Refused("The two maps do not reduce into the same accumulators.", outer.source)
    if inner.schedule != outer.schedule:
        raise Refused("The two maps have different schedules.", outer.source)
    return sdfg.replace(outer, outer.but(axes=outer.axes + inner.axes, body=inner.body))


@transformation
def expand(sdfg: SDFG, node: n.Map, depth: int = 1) -> SDFG:
    """Split a map into one over its first `depth` axes, around one over the others."""
    if not 0 < depth < len(node.axes):
        cause = f"A map of rank {len(node.axes)} cannot be split after {depth} of its axes."
        advice = "Leave an axis on each side." if node.axes[1:] else "Try tile."
        raise Refused(cause, node.source, advice)
    return sdfg.replace(node, split(node, depth))


@transformation
def flatten(sdfg: SDFG, node: n.Map) -> SDFG:
    """Coalesce the leading axes of a map into one axis that visits them in the same order.

    This is loop coalescing. The bounds of those axes must not depend on one another.
    """
    if len(node.axes) < 2:
        raise Refused("The map has only one axis.", node.source, "Try collapse first.")
    if (count := rectangular(node.axes)) < 2:
        raise Refused("The bounds of the second axis depend on the first.", node.source)
    axes, facts = node.axes[:count], facts_at(sdfg, node)
    sizes = tuple(facts.simplified(axis.size) for axis in axes)
    flat = n.Axis.over(sdfg.fresh_names().fresh(axes[0].name), product(sizes))
    digits = zip(axes, unravel(flat.index, sizes), strict=True)
    values = {axis.name: axis.value_at(digit) for axis, digit in digits}
    return sdfg.replace(node, node.but(axes=(flat, *node.axes[count:])).substitute(values))


@transformation
def unflatten(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split an axis in two where its index is divided by a factor of its extent.

    This delinearises the `//` and `%` that a reshape leaves, so that the indices become affine.
    """
    facts, names = facts_at(sdfg, node), sdfg.fresh_names()
    indices = (term for child in node.body for term in child.walk() if isinstance(term, Index))
    calls = dict.fromkeys(call for index in indices for call in index.calls)
    for position, axis in enumerate(node.axes):
        if axis != n.Axis.over(axis.name, axis.stop):
            continue
        for call in calls:
            if call.function not in ("floordiv", "mod") or call.args[0] != axis.index:
                continue
            size, count = call.args[1], exact_quotient(axis.stop, call.args[1])
            is_fixed = size.names.isdisjoint(node.inner_names)
            if count is not None and is_fixed and facts.nonnegative(size):
                slow, fast = (n.Axis.over(names.fresh(axis.name), x) for x in (count, size))
                parts = {
                    Call("floordiv", call.args): slow.index,
                    Call("mod", call.args): fast.index,
                }
                axes = (*node.axes[:position], slow, fast, *node.axes[position + 1 :])
                new = replace_factors(node.but(axes=axes), parts.get)
                flat = slow.index * size + fast.index
                return sdfg.replace(node, new.substitute({axis.name: flat}))
    cause = "No axis is divided by a factor of its extent."
    raise Refused(cause, node.source, "Try tile.")


@transformation
def interchange(sdfg: SDFG, outer: n.Scope, order: Sequence[int] = (1, 0)) -> SDFG:
    """Permute the leading axes of a perfect nest. `order` lists their old positions.

    This is loop interchange. Safe when it reverses no dependence: no two iterations that touch one
    element, one of them by a write, change their order.
    """
    nest, facts = perfect_nest(outer), facts_at(sdfg, outer)
    owners = {axis: scope for scope in nest for axis in scope.axes}
    old = list(owners)
    if sorted(order) != list(range(len(order))):
        cause = f"{tuple(order)} is not a permutation."
        raise Refused(cause, outer.source, "List each position once, counting from 0.")
    if len(order) > len(old):
        cause = f"The perfect nest has a depth of {len(old)}, not {len(order)}."
        raise Refused(cause, outer.source, "Try fission first.")
    new = [*(old[k] for k in order), *old[len(order) :]]
    for k, axis in enumerate(new):
        if needed := [inner.name for inner in new[k + 1 :] if inner.name in axis.names]:
            cause = f"The bounds of {stem(axis.name)} depend on {stem(needed[0])}."
            raise Refused(cause, outer.source, "Keep those two in their order.")
    body = nest[-1].body
    if all(type(scope) is n.Map for scope in nest) and not has_ordered_writes(sdfg, body):
        return sdfg.replace(outer, outer.but(axes=tuple(new), body=body))
    match preserves(sdfg, outer, order).dependence:
        case EffectDependence() as effect:
            cause = f"The iterations cannot run in another order. {effect}"
            raise Refused(cause, outer.source)
        case Dependence() as conflict:
            cause = "The new order breaks a dependence."
            raise Refused(cause, conflict.first.source, "Try skew.", conflict)
    for k, axis in reversed(list(enumerate(new))):
        body = (_scope_like(sdfg, facts.within(new[:k]), owners[axis], axis, body),)
    return sdfg.replace(outer, body[0].but(id=outer.id))


def map_after_symbols(sdfg: SDFG, scope: n.Scope) -> n.Map | None:
    """Return the map that ends a body, if only symbols that can sink into it come before."""
    match scope.body:
        case (*lets, n.Map() as inner) if all(
            isinstance(let, n.Let)
            and let.name not in inner.own_names
            and not share_memory(sdfg, let.reads, inner.writes)
            for let in lets
        ):
            return inner
    return None


def merge_inner_map(sdfg: SDFG, node: n.Map) -> SDFG:
    """Collapse a map with the one that ends its body. Each iteration defines the symbols anew."""
    inner = map_after_symbols(sdfg, node)
    if not (type(node) is type(inner) is n.Map and inner.schedule is node.schedule):
        raise Refused("The body is not symbols and one parallel map.", node.source, "Try fission.")
    body = (*node.body[:-1], *inner.body)
    return sdfg.replace(node, node.but(axes=node.axes + inner.axes, body=body))


@transformation
def sink_guard(sdfg: SDFG, node: n.Map) -> SDFG:
    """Move the branch that ends a map's body into the map that it holds.

    This undoes loop unswitching, and leaves a perfect nest. Safe when the inner map changes nothing
    that the condition reads.
    """
    match node.body:
        case (*before, n.Branch(condition, (n.Map() as inner,), ()) as guard):
            varying = node.inner_names - set(inner.binds)
            if not varying.isdisjoint(inner.own_names - set(inner.accumulated)):
                raise Refused("The bounds of the inner map vary.", node.source, "Try tile.")
            if share_memory(sdfg, inner.writes, condition.names):
                raise Refused("The inner map changes the condition.", node.source, "Try fission.")
            guarded = inner.but(body=(guard.but(then=inner.body),))
            return sdfg.replace(node, node.but(body=(*before, guarded)))
    raise Refused("The body does not end in a branch around a map.", node.source, "Try collapse.")


@transformation
def move_loop_into_map(sdfg: SDFG, loop: n.Loop | n.Reduce) -> SDFG:
    """Interchange a sequential loop with the map inside it.

    The result starts one parallel region instead of one for each iteration. Safe when the loop
    carries no dependence from one iteration of the map to another.
    """
    if (inner := map_after_symbols(sdfg, loop)) is None:
        cause = "The body of the loop is not just one map."
        raise Refused(cause, loop.source, "Try fuse_maps or loop_to_map first.")
    nest = loop.but(body=(inner.but(body=(*loop.body[:-1], *inner.body)),))
    ours, count = len(loop.axes), len(loop.axes) + len(inner.axes)
    result = interchange(sdfg.replace(loop, nest), nest, [*range(ours, count), *range(ours)])
    moved = [x for x in result.walk() if isinstance(x, n.Loop) and x.axis in inner.axes]
    if moved:
        cause = f"The loop carries a dependence between iterations over {stem(moved[0].axis.name)}."
        raise Refused(cause, loop.source)
    return result


@transformation
def move_loop_out_of_map(sdfg: SDFG, node: n.Map) -> SDFG:
    """Interchange a map with the sequential loop inside it.

    All iterations of the map then finish one iteration of the loop before any starts the next.
    """
    if len(nest := perfect_nest(node)) < 2 or not isinstance(nest[1], n.Loop):
        raise Refused(
            "The body of the map is not just one loop.", node.source, "Try fission first."
        )
    return interchange(sdfg, node, [len(node.axes), *range(len(node.axes))])


@transformation
def skew(sdfg: SDFG, outer: n.Loop, factor: int = 1) -> SDFG:
    """Skew two nested loops over i and j into wavefronts, on which `factor*i + j` is constant.

    Safe when no dependence leads to an earlier wavefront. The new inner loop is then often
    parallel.
    """
    if not isinstance(factor, int) or factor < 1:
        raise ValueError(f"factor must be a positive integer, not {factor!r}")
    if len(nest := perfect_nest(outer)) < 2:
        raise Refused(
            "The body of the loop is not just one loop or map.", outer.source, "Try fission first."
        )
    inner = split(nest[1], 1) if isinstance(nest[1], n.Map) else nest[1]
    i, j = axes = (outer.axis, *inner.axes)
    if rectangular(axes) < 2:
        raise Refused(f"The bounds of {stem(j.name)} depend on {stem(i.name)}.", outer.source)
    if (i.step, j.step) != (1, 1):
        raise Refused(f"The loops have the steps {i.step} and {j.step}, not 1.", outer.source)
    require_free_order(sdfg, outer)
    touched, level = accesses(inner.body), factor * i.index + j.index
    later = level.renamed({axis.name: primed(axis.name) for axis in axes})
    swapped, facts = all_of(precedes(i), less(later, level)), facts_at(sdfg, outer)
    commuting = reorderable(touched)
    if conflict := find_dependence(sdfg, facts, touched, touched, axes, swapped, commuting):
        cause = f"With the factor {factor}, a dependence leads to an earlier front."
        raise Refused(cause, conflict.first.source, "A larger factor may avoid it.", conflict)
    name = sdfg.fresh_names().fresh("front")
    front = n.Axis(name, factor * i.start + j.start, factor * (i.stop - 1) + j.stop)
    first = maximum(i.start, (front.index - j.stop) // factor + 1)
    along = i.but(start=first, stop=minimum(i.stop, (front.index - j.start) // factor + 1))
    body = tuple(node.substitute({j.name: front.index - factor * i.index}) for node in inner.body)
    wavefront = outer.but(axes=(along,), body=body, id=0)
    return sdfg.replace(outer, outer.but(axes=(front,), body=(wavefront,)))


def _scope_like(sdfg: SDFG, facts: Facts, old: n.Scope, axis: n.Axis, body: n.Region) -> n.Scope:
    """Build a scope over one axis: a map or reduction if `old` was and it still can be."""
    if isinstance(old, n.Map):
        shared, touched = carried_containers(sdfg, facts, axis, body), accesses(body)
        if not shared:
            return n.Map((axis,), body, source=old.source)
        kinds = {(a.memlet.container, a.combiner) for a in touched if a.memlet.container in shared}
        if len(kinds) == len(shared) and all(c and may_reorder(c) for _, c in kinds):
            return n.Reduce((axis,), body, accumulators=tuple(shared), source=old.source)
    return n.Loop((axis,), body, source=old.source)


@transformation
def tile(sdfg: SDFG, node: n.Scope, sizes: Sequence[int] = (32,)) -> SDFG:
    """Tile the leading axes with these sizes. The last tile may be smaller.

    This is loop tiling, or strip mining for one axis. Safe for a loop, which keeps its order, and
    for a map, which has none.
    """
    if not sizes or any(not isinstance(size, int) or size < 1 for size in sizes):
        raise ValueError(f"sizes must be positive integers, not {sizes!r}")
    if len(sizes) > len(node.axes):
        cause = f"There are {len(sizes)} sizes for a scope of rank {len(node.axes)}."
        raise Refused(cause, node.source, "Give fewer sizes.")
    if len(sizes) > rectangular(node.axes):
        cause = "The bounds of the tiled axes depend on one another."
        raise Refused(cause, node.source, "Give fewer sizes.")
    if len(sizes) > 1 and has_ordered_writes(sdfg, node.body):
        cause = "The order in which values are combined must be kept."
        raise Refused(cause, node.source, "Tile only the first axis.")
    names = sdfg.fresh_names()
    tiles = [tiles_of(axis, size, names) for axis, size in zip(node.axes, sizes, strict=False)]
    inner = node.but(axes=(*map(within_tile, node.axes, tiles), *node.axes[len(tiles) :]), id=0)
    if isinstance(inner, n.Map):
        inner = inner.but(schedule=n.Schedule.UNSCHEDULED)
    return sdfg.replace(node, node.but(axes=tuple(tiles), body=(inner,)))


@transformation
def tile_inner_map(sdfg: SDFG, node: n.Map, size: int = 128) -> SDFG:
    """Strip-mine the map that ends a map's body, and make the loop over its tiles the outermost.

    The rows of a tile then stay in the cache while `a[:, columns]` takes each column. Safe when
    only symbols and checks come before the inner map, since each tile can repeat those.
    """
    if not isinstance(size, int) or size < 1:
        raise ValueError(f"size must be a positive integer, not {size!r}")
    *before, inner = node.body or (None,)
    if not isinstance(inner, n.Map) or inner.accumulated or node.accumulated or node.has_wcr:
        raise Refused("The body does not end in a parallel map.", node.source, "Try fission.")
    if {node.schedule, inner.schedule} != {n.Schedule.UNSCHEDULED}:
        raise Refused("A map is already scheduled.", node.source, "Tile them before that.")
    if inner.errors or inner.exits or not all(isinstance(x, n.Let | n.Check) for x in before):
        cause = "More than symbols and checks come before the inner map, or that may raise."
        raise Refused(cause, node.source, "Try fission.")
    if any(share_memory(sdfg, x.reads, inner.writes) for x in before):
        raise Refused("The inner map changes what is read before it.", node.source, "Try fission.")
    axis = inner.axes[0]
    if axis.step != 1 or axis.names & node.inner_names != {axis.name}:
        raise Refused("The inner map's range varies, or has a step.", node.source, "Try tile.")
    tiles = tiles_of(axis, size, sdfg.fresh_names())
    body = (*before, inner.but(axes=(within_tile(axis, tiles), *inner.axes[1:])))
    # An empty range keeps one tile, for the checks.
    tiles = tiles.but(stop=maximum(axis.stop, axis.start + 1))
    return sdfg.replace(node, node.but(axes=(tiles, *node.axes), body=body))


@transformation
def separate_full_tiles(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Give the full tiles of a tiled scope a body of their own, whose bounds are constants.

    Their loops can then be unrolled or held in registers. This is loop versioning, so it is safe.
    """
    is_full = all_of(*(at_most(x.index + x.step, x.stop) for x in node.axes if x.step > 1))
    facts = facts_at(sdfg, node).within(node.axes)
    full = tuple(map(facts.assuming(is_full).simplified, node.body))
    if facts.holds(is_full) or n.same_nodes(full, node.body):
        raise Refused("No bound inside depends on a partial tile.", node.source, "Try tile first.")
    partial = clone(node.body, sdfg.fresh_names())
    return sdfg.replace(
        node, node.but(body=(n.Branch(is_full, full, partial, source=node.source),))
    )


@transformation
def unroll(sdfg: SDFG, node: n.Scope) -> SDFG:
    """Unroll the last axis completely. Its trip count must be a constant of at most 64."""
    *outer, axis = node.axes
    if (count := axis.size.constant) is None:
        raise Refused(
            f"The trip count of {stem(axis.name)}, {axis.size}, is not a constant.", node.source
        )
    if count > LONGEST_UNROLL:
        cause = f"The trip count of {stem(axis.name)}, {count}, is more than {LONGEST_UNROLL}."
        raise Refused(cause, node.source)
    names = sdfg.fresh_names()
    body: list[n.Node] = []
    for k in range(count):
        value = {axis.name: axis.value_at(k)}
        body += clone((child.substitute(value) for child in node.body), names)
    return sdfg.replace(node, *([node.but(axes=tuple(outer), body=tuple(body))] if outer else body))
