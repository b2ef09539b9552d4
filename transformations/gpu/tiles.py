"""Shared-memory tiling, for stencils and transposed reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from operator import sub

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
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


@dataclass
class _Window:
    """Reads of one array that lie within a constant distance of one another."""

    centre: Memlet
    moving: tuple[int, ...]  # the array's axes that the tile spans, the slower first
    low: list[int]  # the least offset from the centre on each of those
    high: list[int]  # the greatest
    reads: dict[Memlet, int]  # with an estimate of the elements that each reads in an iteration

    @property
    def repeats(self) -> int:
        return sum(self.reads.values())


def _windows(sdfg: SDFG, node: n.Map, pair: Sequence[n.Axis]) -> list[_Window]:
    """Group a map's reads of arrays that it does not write into windows."""
    changed, windows = memory_of(sdfg, node.writes), dict[object, _Window]()
    for access in accesses(node.body):
        read = access.memlet
        if read.container in changed or read != sdfg.containers[read.container][read.index]:
            continue
        if own := _centred(sdfg, node, access, pair):
            window = windows.setdefault((own.centre, own.moving), own)
            window.low = list(map(min, window.low, own.low))
            window.high = list(map(max, window.high, own.high))
            window.reads |= own.reads
    return list(windows.values())


def _centred(sdfg: SDFG, node: n.Map, access: Access, pair: Sequence[n.Axis]) -> _Window | None:
    """Give the window of one read, or None if it does not follow `pair` at a bounded distance."""
    read, inner = access.memlet, frozenset(node.inner_names - set(node.binds))
    index, moving, lows, highs = list(read.index), [], [], []
    for axis in pair:
        along = [k for k, i in enumerate(read.index) if axis.name in i.names]
        if len(along) != 1 or along[0] in moving or index[along[0]].slope(axis.name) != 1:
            return None
        moving.append(along[0])
    strides = sdfg.containers[read.container].strides
    moving.sort(key=lambda k: strides[k] == 1)
    # Equal reads are all redirected, so the loops around just this one must not narrow its range.
    around = list(dropwhile(lambda axis: axis.name not in read.names, reversed(access.axes)))
    facts = facts_at(sdfg, node).within((*node.axes, *reversed(around)))
    for k in moving:
        terms = index[k].terms.items()
        offset = Index({m: w for m, w in terms if not m or Index({m: 1}).names & inner})
        ends = (facts.upper_bound(x, inner) for x in (-offset, offset))
        low, high = (None if end is None else end.constant for end in ends)
        if low is None or high is None or offset.names - inner:
            return None
        index[k] -= offset
        lows.append(-low)
        highs.append(high)
    centre = read.but(index=tuple(index))
    trip_counts = [axis.size.constant or 1 for axis in around if axis.name in read.names]
    repeats = max(trip_counts, default=1) ** min(len(trip_counts), 2)
    window = _Window(centre, tuple(moving), lows, highs, {read: repeats})
    return None if centre.names & inner else window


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
        is_near = max(map(sub, window.high, window.low)) <= 2 * _WIDEST_HALO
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
    extents = {"y": _SIDE // _ROWS, "x": _SIDE, "row": _ROWS}
    y, x, row = (n.Axis.over(names.fresh(name), extent) for name, extent in extents.items())
    point = {
        rows.name: tiles[0].index + y.index * _ROWS + row.index,
        columns.name: tiles[1].index + x.index,
    }
    staged = {memlet.container for memlet in places}
    body = tuple(map_memlets(step, staged, lambda m: places.get(m, m)) for step in node.body)
    guarded = n.Branch(all_of(*(less(a.index, a.stop) for a in pair)), body).substitute(point)
    own_rows = n.Map((row,), (guarded,), n.Schedule.SEQUENTIAL)
    steps.append(n.Map((y, x), (own_rows,), n.Schedule.BLOCK))
    axes = (*(axis for axis in node.axes if axis not in pair), *tiles)
    kernel = node.but(axes=axes, body=tuple(steps), schedule=n.Schedule.GRID, threads=THREADS)
    return sdfg.replace(node, kernel)


def _staged(
    sdfg: SDFG, window: _Window, corner: dict[str, Index], names: Names
) -> tuple[Container, n.Copy, dict[Memlet, Memlet]]:
    """Build a window's shared tile, the copy that fills it, and the redirected reads."""
    array = sdfg.containers[window.centre.container]
    index = [i.substitute(corner) for i in window.centre.index]
    origins, extents, shape, inside = [], [], [], []
    spans = zip(window.moving, window.low, window.high, positions(2), strict=True)
    for k, low, high, position in spans:
        origins.append(origin := index[k] + low)
        extents.append(extent := _SIDE + high - low)
        start = maximum(origin, 0)
        shape.append(maximum(minimum(origin + extent, array.shape[k]) - start, 0))
        index[k] = start + position
        inside.append(start - origin + position)
    for k in set(range(len(index))) - set(window.moving):  # a guarded read may lie outside
        exists = maximum(minimum(index[k] + 1, array.shape[k] - index[k]), 0)
        shape[0] = minimum(shape[0], exists * extents[0])
    sizes = (Index.of(extents[0]), Index.of(padded(extents[1])))
    tile = Container.dense(names.fresh(array.name), array.dtype, sizes).but(storage=Storage.SHARED)
    copy = n.Copy(tile.whole.at(inside, tuple(shape)), array.whole.at(index, tuple(shape)))
    redirected = {
        read: tile[[read.index[k] - at for k, at in zip(window.moving, origins, strict=True)]]
        for read in window.reads
    }
    return tile, copy, redirected
