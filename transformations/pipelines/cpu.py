"""The automatic CPU scheduler. Transformations prove legality; this file decides profitability."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import (
    by_stride,
    is_costly,
    is_shorter_than,
    magnitude,
    operations,
    work,
)
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import split, within_tile
from dataflow.ir.expr import BOOL, Op, atoms, is_index_condition
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr
from dataflow.transformations.algebra.tables import tabulate
from dataflow.transformations.cpu.mapping import is_innermost, is_vectorizable_body
from dataflow.transformations.cpu.register_tiles import contractions, register_tiled
from dataflow.transformations.cpu.time_tiles import Staging, time_tiled
from dataflow.transformations.cpu.unroll_and_jam import jam_in_lanes, unroll_and_jam
from dataflow.transformations.cpu.vector_idioms import count_in_narrow_lanes
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import Pass, sweep, whole
from dataflow.transformations.loops.compute_at import compute_in_consumer, rows_read
from dataflow.transformations.loops.early_exit import is_block, short_circuit
from dataflow.transformations.loops.fixed_points import stop_at_fixed_point
from dataflow.transformations.loops.iterations import fission
from dataflow.transformations.loops.nests import (
    collapse,
    flatten,
    map_after_symbols,
    move_loop_into_map,
    skew,
    tile,
    tile_inner_map,
    unflatten,
)
from dataflow.transformations.loops.parallelize import loop_to_map
from dataflow.transformations.loops.reductions import accumulate_locally
from dataflow.transformations.memory.buffers import fission_with_expansion, hoist_buffer
from dataflow.transformations.memory.in_place import (
    compute_in_place,
    copy_broadcasts,
    update_in_place,
)
from dataflow.transformations.memory.ring_buffers import rotate_buffers, skip_settled_copies
from dataflow.transformations.pipelines.cpu_mapping import is_too_small_for_threads
from dataflow.transformations.pipelines.profitability import unroll_if_short

_SHORT = 8  # iterations: too few to fill vectors or tiles
_STRIP = 512  # elements of a row: enough for the prefetcher, and few enough for L1
_SEARCHED = 1024  # bytes of a row, between two tests of whether its search is decided
_BLOCK = 48  # rows whose operands are kept for a contraction
_GATHERED_ROWS = 128  # that stay in the cache while their columns are taken
_ROWS = 4  # that are read together
_COSTLY_VECTORS = 16  # that go through a recurrence with a math routine together
_FRONT = 8  # rows of a wavefront
_LONG_CHAIN = 3  # dependent float operations
_TILE_ROWS = {1: 2048, 2: 32, 3: 8}  # by the rank of the arrays
_LONG = 2**20  # stands for any extent
_HALO = 1.3  # rows computed for each that is needed
_SMALL_BODY, _PAIR_BODY = 24, 64  # operations, in the body of a product and of an all-pairs sum
_REGISTERS_PER_ROW = 8  # of an all-pairs sum: its own position, its sums and some temporaries


def _is_short(*axes: n.Axis) -> bool:
    return any(is_shorter_than(axis.size, _SHORT) for axis in axes)


def _strides(sdfg: SDFG, scope: n.Scope, axis: n.Axis, owner: n.Node) -> dict[Memlet, int | None]:
    """Give the stride along `axis` of each access in a scope to an array from outside `owner`.

    A stride that is long, unknown or data-dependent is None.
    """
    outside = {
        a.memlet for a in accesses(scope.body) if a.memlet.container not in owner.inner_names
    }
    found: dict[Memlet, int | None] = {}
    for memlet in outside:
        slope = sdfg.containers[memlet.container].offset(memlet.index).slope(axis.name)
        is_data = any(isinstance(x, n.Let) and x.name in memlet.names for x in n.walk(scope.body))
        step = None if slope is None or is_data else slope.constant
        found[memlet] = abs(step) if step is not None and abs(step) <= _SHORT else None
    return found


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
        or _is_short(inner.axes[-1])
        or is_too_small_for_threads(sdfg, loop)
    ):
        return sdfg
    steps = set(_strides(sdfg, inner, inner.axes[-1], loop).values())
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
    along, across = (_strides(sdfg, inner, x.axes[-1], node) for x in (node, inner))
    is_sliding = None not in along.values() and set(across.values()) <= {0, 1}
    return sink_loop(sdfg, node) if is_sliding else sdfg


def _contract(sdfg: SDFG, node: n.Map, target: Target) -> SDFG:
    """Register-tile a contraction that is large enough, after fission if that is needed."""
    found = next(contractions(node), None) if node.schedule is n.Schedule.UNSCHEDULED else None
    if not found or _is_short(found.column) or all(map(_is_short, found.rows)):
        return sdfg
    if is_too_small_for_threads(sdfg, node) or all(map(_is_short, found.depth)):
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
    if node.schedule is not n.Schedule.UNSCHEDULED or not serial or _is_short(axis):
        return sdfg
    if not all(map(is_vectorizable_body, inside)) or node.contains(n.While, n.Library, n.Nested):
        return sdfg
    if any(isinstance(x, n.Branch) and x.contains(n.Scope) for x in n.walk(node.body)):
        return sdfg
    across = {s for x in serial for s in _strides(sdfg, x, axis, node).values()}
    along = {s for x in serial for s in _strides(sdfg, x, x.axes[-1], node).values()}
    sizes = [m.dtype.itemsize for x in serial for y in n.walk(x.body) for m in y.outputs]
    lanes = target.vector_bytes // max(sizes, default=8)
    loops = [x for x in serial if isinstance(x, n.Loop)]
    if not across <= {0, 1}:  # each lane has a row of its own, which pays only for a recurrence
        if len(loops) == len(serial) and max(map(_longest_chain, loops)) > 1:
            return jam_in_lanes(sdfg, node, _SHORT, whole=True)
        return sdfg
    if not loops and (1 not in across or len(inside) > len(serial)):
        return sdfg
    if None in along:
        return jam_in_lanes(sdfg, node, _STRIP)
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
    if loop.axis.name in inner.axis.names or _is_short(loop.axis, inner.axis):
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
    if node.schedule is not n.Schedule.UNSCHEDULED or not inside or _is_short(axis):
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
    is_all_pairs = not node.accumulated and all(is_shorter_than(x.size, _SHORT) for x in arrays)
    for scope in inside:
        along, across = (_strides(sdfg, scope, x, node) for x in (scope.axes[0], axis))
        moving = {across[memlet] for memlet, step in along.items() if step}
        steps, cost = set(along.values()), sum(map(operations, n.walk(scope.body)))
        is_product &= moving == {0, None} and cost <= _SMALL_BODY and steps <= {0, 1}
        is_interleaved = None not in steps and not steps <= {0, 1}
        is_all_pairs &= moving == {0} and cost <= _PAIR_BODY and is_interleaved
    if is_product:
        return unroll_and_jam(sdfg, node, _ROWS)
    rows = max(target.vector_registers // _REGISTERS_PER_ROW, 2)
    return unroll_and_jam(sdfg, node, rows) if is_all_pairs else sdfg


def _tile_time(sdfg: SDFG, loop: n.Loop, target: Target) -> SDFG:
    """Time-tile a memory-bound stencil loop."""
    sdfg, loop = ready_for_time_tiles(sdfg, loop)
    return time_tiled(profitable_staging(sdfg, loop), loop, target)


def profitable_staging(sdfg: SDFG, loop: n.Loop) -> Staging:
    """Analyse a loop for time tiling, and refuse it if boundary updates dominate its work."""
    staging = Staging.of(sdfg, loop)
    interior = max(magnitude(work(x.node)) for x in staging.stages if x.row is not None)
    boundary = max((magnitude(work(x.node)) for x in staging.stages if x.row is None), default=0)
    if boundary >= interior:
        raise Refused("The boundary updates cost as much as the interior.")
    return staging


def ready_for_time_tiles(sdfg: SDFG, loop: n.Loop) -> tuple[SDFG, n.Loop]:
    """Prepare a loop for time tiling by moving its allocations out of it.

    Refuses a loop that is short, small or compute-bound, since it would gain nothing.
    """
    has_tiles = isinstance(branch := sdfg.parents[loop], n.Branch) and branch.otherwise == (loop,)
    if has_tiles or sdfg.is_in_map(loop) or not loop.contains(n.Map):
        raise Refused("This is no outermost loop of maps.")
    is_brief = is_shorter_than(loop.axis.size, 3)
    if (
        is_brief
        or loop.errors
        or loop.contains(n.Reduce)
        or is_costly(loop)
        or is_too_small_for_threads(sdfg, loop)
    ):
        raise Refused("Tiles would not pay.")
    for name in [x.defines for x in loop.body if isinstance(x, n.Allocate)]:
        step = rotate_buffers if name in loop.exposed else hoist_buffer
        sdfg = step(sdfg, cast(n.Allocate, sdfg.declarations[name or ""]))
    with suppress(Refused):
        sdfg = skip_settled_copies(sdfg, sdfg.binder(loop.axis.name))
    return sdfg, sdfg.binder(loop.axis.name)


def _update_in_place(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Update a loop's arrays in place. That costs one copy, so short loops are left alone."""
    if _is_short(loop.axis) or not any(isinstance(x, n.Bind) for x in loop.body):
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


def _fuse_in_tiles(sdfg: SDFG, node: n.Map) -> SDFG:
    """Fuse a stencil into its consumer by overlapped tiling, if the recomputed halo is thin."""
    (_, region, position), axis = sdfg.place(node), node.axes[0]
    if sdfg.is_in_map(node) or _is_short(axis):
        return sdfg
    for later in (x for x in region[position + 1 :] if isinstance(x, n.Map)):
        if not node.writes.isdisjoint(later.reads):
            with suppress(Refused):
                rows_read(sdfg, node, later)
                return sdfg  # a chain of stencils is fused from its end
    for first in (x for x in region[:position][::-1] if isinstance(x, n.Map)):
        if first.writes.isdisjoint(node.reads) or is_too_small_for_threads(sdfg, first):
            continue
        with suppress(Refused):
            rows_read(sdfg, first, node)
            tiled, outer = sdfg, node
            if axis.step == 1:
                rank = max(len(sdfg.containers[name].shape) for name in first.writes)
                tiled = tile(sdfg, node, (_TILE_ROWS[min(rank, 3)],))
                outer = cast(n.Map, tiled.place(first).region[position])
            (low, high), tiles = rows_read(tiled, first, outer), outer.axes[0]
            typical = defaultdict(lambda: _LONG, {tiles.name: _LONG // 2})
            if tiles.name in low.names and (high - low + 1).evaluate(typical) <= _HALO * tiles.step:
                return compute_in_consumer(tiled, first, outer)
    return sdfg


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


def _split_before_mask(sdfg: SDFG, node: n.Branch, target: Target) -> SDFG:
    """Move the math routines before a row's masked stores to a loop of their own, by fission.

    Without AVX-512 a branch skips the stores if the mask is empty. It is hard to predict, and each
    miss would wait for the routines.
    """
    loop = sdfg.parents[node]
    if target.vector_bytes >= 64 or is_index_condition(node.condition):
        return sdfg
    if not isinstance(loop, n.Map) or loop.schedule is not n.Schedule.UNSCHEDULED:
        return sdfg
    if len(loop.axes) > 1 or not (sdfg.is_in_map(loop) and is_vectorizable_body(loop)):
        return sdfg
    before = loop.body[: loop.body.index(node)]
    is_worth_it = any(map(is_costly, before)) and all(isinstance(x, n.Let) for x in before)
    return fission(sdfg, loop, len(before)) if is_worth_it else sdfg


def _short_circuit(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Stop a search early, unless it is short or is a block of one that does."""
    if node.schedule is not n.Schedule.UNSCHEDULED or is_block(sdfg, node):
        return sdfg
    is_search = all(sdfg.containers[name].dtype in (BOOL, INT64) for name in node.accumulators)
    if not is_search or magnitude(work(node)) < _STRIP:
        return sdfg
    if sdfg.containers[node.accumulators[0]].shape:
        sdfg = accumulate_locally(sdfg, node)
        node = cast(n.Reduce, sdfg.binder(node.axes[0].name))
    is_flat = len(node.axes) == 1 and is_innermost(node)
    if sdfg.is_in_map(node):
        read = (memlet for child in node.body for memlet in child.inputs)
        length = _SEARCHED // max((memlet.dtype.itemsize for memlet in read), default=1)
        return short_circuit(sdfg, node, length if is_flat else 1, doubles=False)
    return short_circuit(sdfg, node, _STRIP if is_flat else 1)


def _count_bytes(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Count in narrow lanes, if the reduction is long and reads nothing wider than a byte."""
    is_long = node.schedule is n.Schedule.UNSCHEDULED and magnitude(node.axes[-1].size) >= _STRIP
    sizes = {memlet.dtype.itemsize for child in node.body for memlet in child.inputs}
    return count_in_narrow_lanes(sdfg, node) if is_long and sizes == {1} else sdfg


def _gather_columns_in_tiles(sdfg: SDFG, node: n.Map) -> SDFG:
    """Tile the rows of a gather of columns, which would else read each cache line many times."""
    inner = node.body[-1] if node.body else None
    if node.schedule is not n.Schedule.UNSCHEDULED or len(node.axes) > 1 or sdfg.is_in_map(node):
        return sdfg
    if not isinstance(inner, n.Map) or not is_innermost(inner) or _is_short(inner.axes[0]):
        return sdfg
    loaded = {x.name for x in node.body if isinstance(x, n.Let) and x.inputs}
    steps = _strides(sdfg, inner, inner.axes[-1], node)
    gathers = (m for x in inner.body for m in x.inputs if m.index and m.index[-1].names & loaded)
    if not any(steps.get(memlet, 0) not in (0, 1) for memlet in gathers):
        return sdfg
    return tile_inner_map(sdfg, node, _GATHERED_ROWS if len(inner.axes) == 1 else 1)


def _stop_at_fixed_point(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Let a masked iteration stop early if it runs over a few lanes, which soon all settle."""
    is_in_lanes = sdfg.is_in_map(loop) and loop.contains(n.Map) and not _is_short(loop.axis)
    return stop_at_fixed_point(sdfg, loop) if is_in_lanes else sdfg


def _tabulate(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Tabulate the math functions of a sequential nest, which waits for their latency.

    A loop inside another may be too short to repay the filling of its tables.
    """
    is_inner = any(isinstance(x, n.Scope | n.While) for x in sdfg.ancestors(loop))
    is_nest = any(x.contains(n.Loop) for x in loop.body)
    if sdfg.is_in_map(loop) or loop.contains(n.Map) or (is_inner and not is_nest):
        return sdfg
    return tabulate(sdfg, loop) if is_costly(loop) and not _is_short(loop.axis) else sdfg


PASSES = (
    Pass("compute_in_place", sweep(n.Map, compute_in_place)),
    Pass("update_in_place", sweep(n.Loop, _update_in_place)),
    Pass("tile_time", sweep(n.Loop, _tile_time)),
    Pass("unflatten", whole(_unflatten)),
    Pass("tile_inner_map", sweep(n.Map, _gather_columns_in_tiles)),
    Pass("tile_in_registers", sweep(n.Map, _contract, outermost_first=True)),
    Pass("slide_windows", sweep(n.Reduce, _slide_windows)),
    Pass("compute_in_consumer", sweep(n.Map, _fuse_in_tiles)),
    Pass("jam_in_lanes", sweep(n.Map, _vectorize_outer_loop)),
    Pass("stop_at_fixed_point", sweep(n.Loop, _stop_at_fixed_point)),
    Pass("unroll_and_jam", sweep(n.Map, _share_loads)),
    Pass("skew", sweep(n.Loop, _skew_into_wavefronts)),
    Pass("flatten", sweep(n.Map, _flatten_contiguous)),
    Pass("tabulate", sweep(n.Loop, _tabulate, outermost_first=True)),
    Pass("fission", sweep(n.Branch, _split_before_mask)),
    Pass("short_circuit", sweep(n.Reduce, _short_circuit)),
    Pass("count_in_narrow_lanes", sweep(n.Reduce, _count_bytes)),
)
