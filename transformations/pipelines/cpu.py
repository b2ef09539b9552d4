"""The automatic CPU scheduler. Transformations prove legality; this file decides profitability."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import (
    by_stride,
    is_costly,
    is_shorter_than,
    operations,
)
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import split, within_tile
from dataflow.ir.expr import Op, atoms
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr
from dataflow.transformations.cpu.mapping import is_innermost, is_vectorizable_body
from dataflow.transformations.cpu.register_tiles import contractions, register_tiled
from dataflow.transformations.cpu.unroll_and_jam import jam_in_lanes, unroll_and_jam
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, sweep, whole
from dataflow.transformations.loops.nests import (
    collapse,
    flatten,
    map_after_symbols,
    move_loop_into_map,
    skew,
    tile,
    unflatten,
)
from dataflow.transformations.loops.parallelize import loop_to_map
from dataflow.transformations.loops.reductions import accumulate_locally
from dataflow.transformations.memory.buffers import fission_with_expansion
from dataflow.transformations.memory.in_place import (
    compute_in_place,
    copy_broadcasts,
    update_in_place,
)
from dataflow.transformations.pipelines import cpu_idioms, cpu_stencils
from dataflow.transformations.pipelines.cpu_mapping import is_too_small_for_threads
from dataflow.transformations.pipelines.cpu_shapes import SHORT, STRIP, is_short, strides_along
from dataflow.transformations.pipelines.profitability import unroll_if_short

_BLOCK = 48  # rows whose operands are kept for a contraction
_ROWS = 4  # that are read together
_COSTLY_VECTORS = 16  # that go through a recurrence with a math routine together
_FRONT = 8  # rows of a wavefront
_LONG_CHAIN = 3  # dependent float operations
_SMALL_BODY, _PAIR_BODY = 24, 64  # operations, in the body of a product and of an all-pairs sum
_REGISTERS_PER_ROW = 8  # of an all-pairs sum: its own position, its sums and some temporaries


def _are_alike(sdfg: SDFG, outer: n.Scope, inner: n.Scope) -> bool:
    """Whether the cost model cannot tell the strides of two scopes' last axes apart."""
    axes, read = [outer.axes[-1], inner.axes[-1]], [m for x in inner.body for m in x.inputs]
    return by_stride(sdfg, axes, read) != by_stride(sdfg, axes[::-1], read)


def sink_loop(sdfg: SDFG, loop: n.Loop | n.Reduce) -> SDFG:
    """Interchange a sequential loop with the map inside it.

    `_vectorize_outer_loop` later restores the vectorisation.
    """
    inner = map_after_symbols(sdfg, loop)
    if type(inner) is not n.Map or inner.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    if (
        not is_vectorizable_body(inner)
        or is_short(inner.axes[-1])
        or is_too_small_for_threads(sdfg, loop)
    ):
        return sdfg
    steps = set(strides_along(sdfg, inner, inner.axes[-1], loop).values())
    if isinstance(loop, n.Reduce) and None in steps and _are_alike(sdfg, loop, inner):
        return sdfg  # only the frontend knew which stride is the shorter
    sunk = move_loop_into_map(sdfg, loop)
    # In `c[i + j] += ...`, whichever axis is outside is the reduction, so nothing is gained.
    return sunk if all(type(sunk.binder(x.name)) is n.Map for x in inner.axes) else sdfg


def _slide_windows(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Sink a convolution's reduction into the map inside it, so the sums stay in registers."""
    inner = map_after_symbols(sdfg, node)
    if inner is None or node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    along, across = (strides_along(sdfg, inner, x.axes[-1], node) for x in (node, inner))
    is_sliding = None not in along.values() and set(across.values()) <= {0, 1}
    return sink_loop(sdfg, node) if is_sliding else sdfg


def _contract(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Register-tile a contraction that is large enough, after fission if that is needed."""
    found = next(contractions(node), None) if node.schedule is n.Schedule.UNSCHEDULED else None
    if not found or is_short(found.column) or all(map(is_short, found.rows)):
        return sdfg
    if is_too_small_for_threads(sdfg, node) or all(map(is_short, found.depth)):
        return sdfg
    with suppress(Refused):
        return register_tiled(sdfg, node, target)
    sdfg, rest = _operands_first(sdfg, node, found.nest)
    return register_tiled(sdfg, rest, target)


def _operands_first(sdfg: SDFG, node: n.Map, nest: n.Node) -> tuple[SDFG, n.Map]:
    """Strip-mine a map into blocks of rows, and split off what precedes `nest` by fission.

    Gives the new graph and the map that now holds `nest`.
    """
    position = next(k for k, x in enumerate(node.body) if x is nest or nest in x.parents)
    if not position or node.axes[-1].step != 1:
        raise Refused("There is nothing to compute first.")
    *others, axis = node.axes
    blocks = axis.but(name=sdfg.fresh_names().fresh(axis.name), step=_BLOCK)
    inner = node.but(axes=(within_tile(axis, blocks),), id=0)
    sdfg = sdfg.replace(node, node.but(axes=(*others, blocks), body=(inner,)))
    sdfg = fission_with_expansion(sdfg, inner, position)
    return sdfg, sdfg.binder(blocks.name).body[-1]


def _innermost(node: n.Node) -> Iterator[n.Scope]:
    return (x for x in n.walk(node.children) if isinstance(x, n.Scope) and is_innermost(x))


def _vectorize_outer_loop(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Vectorise an outer map whose inner loops would vectorise badly or not at all."""
    inside, axis = list(_innermost(node)), node.axes[-1]
    serial = [x for x in inside if type(x) is not n.Map]
    if node.schedule is not n.Schedule.UNSCHEDULED or not serial or is_short(axis):
        return sdfg
    if not all(map(is_vectorizable_body, inside)) or node.contains(n.While, n.Library, n.Nested):
        return sdfg
    if any(isinstance(x, n.Branch) and x.contains(n.Scope) for x in n.walk(node.body)):
        return sdfg
    across = {s for x in serial for s in strides_along(sdfg, x, axis, node).values()}
    along = {s for x in serial for s in strides_along(sdfg, x, x.axes[-1], node).values()}
    sizes = [m.dtype.itemsize for x in serial for y in n.walk(x.body) for m in y.outputs]
    lanes = target.vector_bytes // max(sizes, default=8)
    loops = [x for x in serial if isinstance(x, n.Loop)]
    if not across <= {0, 1}:  # each lane has a row of its own, which pays only for a recurrence
        if len(loops) == len(serial) and max(map(_longest_chain, loops)) > 1:
            return jam_in_lanes(sdfg, node, SHORT, whole=True)
        return sdfg
    if not loops and (1 not in across or len(inside) > len(serial)):
        return sdfg
    if None in along:
        return jam_in_lanes(sdfg, node, STRIP)
    for reduction in (x for x in serial if isinstance(x, n.Reduce)):
        with suppress(Refused):
            return accumulate_locally(sdfg, reduction)
    vectors = max(target.vector_registers // 2 // max(len(sizes), 1), 2)
    if any(
        map(is_costly, loops)
    ):  # a math routine fills the registers anyway, and has to be hidden
        vectors = _COSTLY_VECTORS
    return jam_in_lanes(sdfg, node, vectors * lanes, whole=not loops)


def _longest_chain(loop: n.Scope) -> int:
    """Count the float operations on the longest loop-carried dependence chain.

    A load whose address is on the chain, as in a binary search, counts as several.
    """
    chains: dict[str, int] = {}
    own = {name for name in loop.inner_names if name in loop.writes}

    def cost(expr: Expr) -> int:
        """One plus the length of the loop-carried chain that reaches `expr`, or 0 if none does."""
        if isinstance(expr, Op) and (longest := max(map(cost, expr.args))):
            return longest + (expr.dtype.kind in "fc")
        if isinstance(expr, Memlet) and expr.container in loop.writes - own:
            return 1
        longest = max((chains.get(name, 0) for name in expr.names), default=0)
        is_lookup = isinstance(expr, Memlet) and expr.index and expr.container not in chains
        return longest + _LONG_CHAIN if longest and is_lookup else longest

    for node in n.walk(loop.body):
        if isinstance(node, n.Let):
            chains[node.name] = cost(node.value)
        elif isinstance(node, n.Tasklet):
            chains[node.output.container] = cost(node.value)
    return max((chains.get(name, 0) for name in loop.writes - own), default=0) - 1


def _skew_into_wavefronts(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Tile and skew a 2-D recurrence into wavefronts of a few rows, to hide its latency."""
    nest = perfect_nest(loop)
    if (
        len(nest) != 2
        or not isinstance(inner := nest[1], n.Loop)
        or not is_vectorizable_body(inner)
    ):
        return sdfg
    if loop.axis.name in inner.axis.names or is_short(loop.axis, inner.axis):
        return sdfg
    if loop.axis.stop.call or _longest_chain(inner) < _LONG_CHAIN:
        return sdfg
    tiled = tile(sdfg, loop, (_FRONT,))
    rows = tiled.binder(loop.axis.name)
    try:
        skewed = skew(tiled, rows)
    except Refused:
        skewed = skew(tiled, rows, 2)
    with suppress(Refused):  # the points of a wavefront lie a row apart, so lanes would not pay
        skewed = loop_to_map(skewed, skewed.binder(loop.axis.name))
        front = skewed.binder(loop.axis.name)
        return skewed.replace(front, front.but(schedule=n.Schedule.SEQUENTIAL))
    return skewed


def _share_loads(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Unroll and jam a map around reductions, so that several rows share each vector load.

    It pays in a matrix-vector product, and in an all-pairs sum over interleaved components, where
    the rows also share the shuffles that separate those.
    """
    inside, axis = [x for x in node.body if isinstance(x, n.Scope)], node.axes[-1]
    if node.schedule is not n.Schedule.UNSCHEDULED or not inside or is_short(axis):
        return sdfg
    if not all(
        isinstance(x, n.Map) and is_vectorizable_body(x) and len(x.axes) == 1 for x in inside
    ):
        return sdfg
    if any(map(is_costly, inside)) or is_too_small_for_threads(sdfg, node):
        return sdfg
    if not (node.accumulated or any(x.accumulated for x in inside if isinstance(x, n.Map))):
        return sdfg
    arrays = [container for container in node.containers.values() if container.shape]
    is_product = not arrays
    is_all_pairs = not node.accumulated and all(is_shorter_than(x.size, SHORT) for x in arrays)
    for scope in inside:
        along, across = (strides_along(sdfg, scope, x, node) for x in (scope.axes[0], axis))
        moving = {across[memlet] for memlet, step in along.items() if step}
        steps, cost = set(along.values()), sum(map(operations, n.walk(scope.body)))
        is_product &= moving == {0, None} and cost <= _SMALL_BODY and steps <= {0, 1}
        is_interleaved = None not in steps and not steps <= {0, 1}
        is_all_pairs &= moving == {0} and cost <= _PAIR_BODY and is_interleaved
    if is_product:
        return unroll_and_jam(sdfg, node, _ROWS)
    rows = max(target.vector_registers // _REGISTERS_PER_ROW, 2)
    return unroll_and_jam(sdfg, node, rows) if is_all_pairs else sdfg


def _update_in_place(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Update a loop's arrays in place. That costs one copy, so short loops are left alone."""
    if is_short(loop.axis) or not any(isinstance(x, n.Bind) for x in loop.body):
        return sdfg
    try:
        sdfg = update_in_place(sdfg, loop)
    except Refused:
        for node in (x for x in loop.body if isinstance(x, n.Map) and len(x.axes) > 1):
            with suppress(Refused):
                sdfg = copy_broadcasts(sdfg, node)
        return update_in_place(sdfg, sdfg.binder(loop.axis.name))
    with suppress(Refused):
        return sink_loop(sdfg, sdfg.binder(loop.axis.name))
    return sdfg


def _without_divisions(sdfg: SDFG, node: n.Map) -> SDFG:
    """Unflatten a map whose indices divide its axis, or else collapse it with an inner map."""
    if node.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    with suppress(Refused):
        return unflatten(sdfg, node)
    return collapse(sdfg, node)


def _flatten_contiguous(sdfg: SDFG, node: n.Map) -> SDFG:
    """Flatten the axes that are contiguous in every array into one loop, with one remainder."""
    if (
        node.schedule is not n.Schedule.UNSCHEDULED
        or len(node.axes) < 2
        or not is_vectorizable_body(node)
    ):
        return sdfg
    facts, steps = facts_at(sdfg, node), list(n.walk(node.body))
    offsets = [sdfg.containers[m.container].offset(m.index) for m in set(n.memlets(node.body))]
    values = (getattr(x, field) for x in steps for field in x.value_fields)
    counted = {s for v in values for x in atoms(v) if isinstance(x, Index) for s in x.names}
    count, length = 0, Index.of(1)
    for axis in reversed(node.axes):
        slopes = ((x.slope(axis.name), x.slope(node.axes[-1].name)) for x in offsets)
        if axis.step != 1 or axis.name in counted or axis.names & node.inner_names != {axis.name}:
            break
        if not all(unit in (0, 1) and slope == length * unit for slope, unit in slopes):
            break
        count, length = count + 1, length * facts.simplified(axis.size)
    if count < 2 or any(sdfg.containers[name].shape for name in node.accumulated):
        return sdfg
    if any(facts.simplified(axis.size).calls for axis in node.axes[1 - count :]):
        return sdfg  # the quotient and remainder might not cancel in the offsets
    if count < len(node.axes):
        sdfg = sdfg.replace(node, outer := split(node, len(node.axes) - count))
        node = cast(n.Map, outer.body[0])
    return flatten(sdfg, node)


def _unflatten(sdfg: SDFG) -> SDFG:
    """Remove divisions from indices by unflattening maps, then unroll the new short axes."""
    result = everywhere(sdfg, n.Map, _without_divisions)
    return sdfg if result is sdfg else everywhere(result, n.Map, _unroll_unscheduled)


def _unroll_unscheduled(sdfg: SDFG, node: n.Map) -> SDFG:
    return unroll_if_short(sdfg, node) if node.schedule is n.Schedule.UNSCHEDULED else sdfg


PASSES = (
    Pass("compute_in_place", sweep(n.Map, compute_in_place)),
    Pass("update_in_place", sweep(n.Loop, _update_in_place)),
    Pass("tile_time", sweep(n.Loop, cpu_stencils.tile_time)),
    Pass("unflatten", whole(_unflatten)),
    Pass("tile_inner_map", sweep(n.Map, cpu_idioms.gather_columns_in_tiles)),
    Pass("local_storage", sweep(n.Map, cpu_idioms.pack_strided_signal)),
    Pass("tile_in_registers", sweep(n.Map, _contract, outermost_first=True)),
    Pass("slide_windows", sweep(n.Reduce, _slide_windows)),
    Pass("compute_in_consumer", sweep(n.Map, cpu_stencils.fuse_in_tiles)),
    Pass("jam_in_lanes", sweep(n.Map, _vectorize_outer_loop)),
    Pass("stop_at_fixed_point", sweep(n.Loop, cpu_idioms.stop_settled_lanes)),
    Pass("unroll_and_jam", sweep(n.Map, _share_loads)),
    Pass("skew", sweep(n.Loop, _skew_into_wavefronts)),
    Pass("flatten", sweep(n.Map, _flatten_contiguous)),
    Pass("tabulate", sweep(n.Loop, cpu_idioms.tabulate_in_sequential_nest, outermost_first=True)),
    Pass("fission", sweep(n.Branch, cpu_idioms.split_before_mask)),
    Pass("short_circuit", sweep(n.Reduce, cpu_idioms.stop_search_early)),
    Pass("count_in_narrow_lanes", sweep(n.Reduce, cpu_idioms.count_bytes)),
)
