"""Shared-memory tiling, for stencils and transposed reads."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.kernels import THREADS, WARP, block_maps, is_outermost, size_in_bytes
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rectangular, tiles_of
from dataflow.ir.expr import all_of, less
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet, Storage, positions
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.memory import SHARED_BYTES, oversized_allocations, padded

_SIDE, _WIDEST_HALO = WARP, 8
_ROWS = _SIDE * _SIDE // THREADS  # for each thread


def require_plain_kernel(sdfg: SDFG, node: n.Map, rank: int) -> None:
    """Refuse all but an outermost, rectangular, parallel map of at least `rank` unit-step axes."""
    if isinstance(node, n.Reduce):
        raise Refused("A reduction has no independent axes.", node.source, "Choose a parallel map.")
    if not rectangular(node.axes) == len(node.axes) >= rank:
        cause = f"This is not a rectangular map of {rank} or more independent axes."
        raise Refused(cause, node.source, "Choose one that is.")
    if any(axis.step != 1 for axis in node.axes):
        raise Refused("An axis of the map has a step other than 1.", node.source)
    if not is_outermost(sdfg, node):
        raise Refused("The map is inside another.", node.source, "Choose an outermost map.")
    if block_maps(node):
        raise Refused("The map is scheduled on blocks already.", node.source)
    has_views = any(isinstance(sdfg.declarations.get(name), n.View) for name in node.names)
    if has_views or node.contains(n.Attach):
        advice = "Lower first." if has_views else ""
        raise Refused("The map uses an alias of an array.", node.source, advice)
    if node.has_wcr:
        cause = "The iterations may combine into one element, and their order may matter."
        raise Refused(cause, node.source, "Try wcr_to_reduction first.")


@dataclass(frozen=True)
class _Window:
    """Reads of one array that lie within a constant distance of one another."""

    centre: Memlet
    moving: tuple[int, ...]  # the array's axes that the tile spans, the slower first
    reads: dict[Memlet, tuple[int, ...]]  # the least and the most offset on each of those
    repeats: int

    def offset_range(self, k: int) -> tuple[int, int]:
        """The least and the greatest offset of the reads along the `k`th axis of the tile."""
        found = self.reads.values()
        return min(r[2 * k] for r in found), max(r[2 * k + 1] for r in found)


def _windows(sdfg: SDFG, node: n.Map, pair: tuple[n.Axis, n.Axis]) -> list[_Window]:
    """Group a map's reads of arrays that it does not write into windows."""
    changed, facts = memory_of(sdfg, node.writes), facts_at(sdfg, node).within(node.axes)
    groups: dict[tuple[Memlet, tuple[int, ...]], list[Access]] = defaultdict(list)
    found: dict[Memlet, tuple[int, ...]] = {}
    for access in accesses(node.body):
        read = access.memlet
        is_plain = read == sdfg.containers[read.container][read.index]
        if read.container not in changed and is_plain:
            if placing := _centred(sdfg, facts, node, access, pair):
                groups[placing[:2]].append(access)
                found[read] = placing[2]
    return [
        _Window(*key, {a.memlet: found[a.memlet] for a in reads}, _repeats(reads))
        for key, reads in groups.items()
    ]


def _repeats(reads: list[Access]) -> int:
    """Estimate how many elements of a window one iteration reads."""
    trip_counts = {
        a.memlet: [x.size.constant for x in a.axes if x.name in a.memlet.names] for a in reads
    }
    return sum(
        max(1, *filter(None, sizes), 1) ** min(len(sizes), 2) for sizes in trip_counts.values()
    )


def _centred(
    sdfg: SDFG, facts: Facts, node: n.Map, access: Access, pair: tuple[n.Axis, n.Axis]
) -> tuple[Memlet, tuple[int, ...], tuple[int, ...]] | None:
    """Split a read into its centre, the array axes that follow `pair`, and its offset ranges."""
    read, inner = access.memlet, frozenset(node.inner_names - set(node.binds))
    index, moving, offset_range = list(read.index), [], list[int]()
    for axis in pair:
        along = [k for k, i in enumerate(read.index) if axis.name in i.names]
        if len(along) != 1 or along[0] in moving or index[along[0]].slope(axis.name) != 1:
            return None
        moving.append(along[0])
    strides = sdfg.containers[read.container].strides
    moving.sort(key=lambda k: strides[k] == 1)
    for k in moving:
        terms = index[k].terms.items()
        offset = Index({m: w for m, w in terms if not m or Index({m: 1}).names & inner})
        ends = (facts.within(access.axes).upper_bound(x, inner) for x in (-offset, offset))
        low, high = (None if end is None else end.constant for end in ends)
        if low is None or high is None or offset.names - inner:
            return None
        index[k], offset_range = index[k] - offset, [*offset_range, -low, high]
    centre = read.but(index=tuple(index))
    return None if centre.names & inner else (centre, tuple(moving), tuple(offset_range))


def _crosswise(sdfg: SDFG, node: n.Map) -> n.Axis | None:
    """Find an outer axis along which a transposed read is contiguous."""
    for access in accesses(node.body):
        read = sdfg.resolve(access.memlet)
        if not (access.writes or access.axes or read.shape):
            offset = sdfg.containers[read.container].offset(read.index)
            if (slope := offset.slope(node.axes[-1].name)) is not None and slope.constant is None:
                for axis in node.axes[:-1]:
                    if offset.slope(axis.name) == 1:
                        return axis
    return None


@transformation
def tile_in_shared(sdfg: SDFG, node: n.Map, repeats: int = 4) -> SDFG:
    """Tile a map into 32 by 32 blocks, and stage what each reads in shared memory.

    That is done for transposed reads, and where an iteration reads `repeats` nearby elements. Safe
    because only arrays that the map does not write are staged.
    """
    require_plain_kernel(sdfg, node, 2)
    across, names = _crosswise(sdfg, node), sdfg.fresh_names()
    pair = rows, columns = across or node.axes[-2], node.axes[-1]
    tiles = [tiles_of(axis, _SIDE, names) for axis in pair]
    corner = {axis.name: tile.index for axis, tile in zip(pair, tiles, strict=True)}
    steps: list[n.Node] = []
    places: dict[Memlet, Memlet] = {}
    room = SHARED_BYTES
    for window in sorted(_windows(sdfg, node, pair), key=lambda w: -w.repeats):
        is_transposed = across and across.name in window.centre.index[window.moving[-1]].names
        is_near = all(
            high - low <= 2 * _WIDEST_HALO for low, high in map(window.offset_range, (0, 1))
        )
        if is_near and (is_transposed or window.repeats >= repeats):
            tile, copy, placed = _staged(sdfg, window, corner, names)
            if size_in_bytes(tile) <= room:
                room -= size_in_bytes(tile)
                steps += [n.Allocate(tile, source=node.source), copy.but(source=node.source)]
                places |= placed
    if not steps:
        cause = "No array is read transposed, or at several places nearby."
        raise Refused(cause, node.source, "Choose a stencil or a transpose.")
    if oversized_allocations(sdfg, node):
        raise Refused("The map's temporaries do not fit in the memory of a block.", node.source)
    y, x, row = (
        n.Axis.over(names.fresh(name), size)
        for name, size in (("y", _SIDE // _ROWS), ("x", _SIDE), ("row", _ROWS))
    )
    point = {
        rows.name: tiles[0].index + y.index * _ROWS + row.index,
        columns.name: tiles[1].index + x.index,
    }
    staged = {memlet.container for memlet in places}
    body = tuple(map_memlets(step, staged, lambda m: places.get(m, m)) for step in node.body)
    guarded = n.Branch(all_of(*(less(a.index, a.stop) for a in pair)), body).substitute(point)
    steps.append(
        n.Map((y, x), (n.Map((row,), (guarded,), n.Schedule.SEQUENTIAL),), n.Schedule.BLOCK)
    )
    axes = (*(axis for axis in node.axes if axis not in pair), *tiles)
    kernel = node.but(axes=axes, body=tuple(steps), schedule=n.Schedule.GRID, threads=THREADS)
    return sdfg.replace(node, kernel)


def _staged(
    sdfg: SDFG, window: _Window, corner: dict[str, Index], names: Names
) -> tuple[Container, n.Copy, dict[Memlet, Memlet]]:
    """Build a window's shared tile, the copy that fills it, and the redirected reads."""
    array, index = sdfg.containers[window.centre.container], list(window.centre.index)
    index = [i.substitute(corner) for i in index]
    origins, extents, shape, inside = [], [], [], []
    for place, (k, position) in enumerate(zip(window.moving, positions(2), strict=True)):
        low, high = window.offset_range(place)
        origins.append(origin := index[k] + low)
        extents.append(extent := _SIDE + high - low)
        start = maximum(origin, 0)
        shape.append(maximum(minimum(origin + extent, array.shape[k]) - start, 0))
        index[k] = start + position
        inside.append(start - origin + position)
    for k in set(range(len(index))) - set(window.moving):  # a guarded read may lie outside
        shape[0] = minimum(
            shape[0], maximum(minimum(index[k] + 1, array.shape[k] - index[k]), 0) * extents[0]
        )
    sizes = (Index.of(extents[0]), Index.of(padded(extents[1])))
    tile = Container.dense(names.fresh(array.name), array.dtype, sizes).but(storage=Storage.SHARED)
    copy = n.Copy(tile.whole.at(inside, tuple(shape)), array.whole.at(index, tuple(shape)))
    redirected = {
        read: tile[[read.index[k] - at for k, at in zip(window.moving, origins, strict=True)]]
        for read in window.reads
    }
    return tile, copy, redirected
