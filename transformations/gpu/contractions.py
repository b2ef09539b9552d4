"""Matrix products and their kin, in tiles of shared memory and of registers."""

from __future__ import annotations

from dataflow.analysis.cost import by_stride
from dataflow.analysis.kernels import THREADS
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, tiles_of, within_tile
from dataflow.ir.expr import all_of, less
from dataflow.ir.index import Index, minimum
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.memory import SHARED_BYTES, outgrown, padded
from dataflow.transformations.gpu.reductions import detached, reduction_in
from dataflow.transformations.gpu.tiles import require_plain_kernel

_THREADS, _EACH = 16, 4  # along each side of a tile: so many threads, with so many outputs
_SIDE, _DEEPEST = _THREADS * _EACH, 16
_BLOCK = 256  # terms in single precision that are summed apart, as in BLAS
assert _THREADS**2 == THREADS


def _operands(kernel: n.Map, node: n.Reduce) -> dict[Memlet, n.Axis]:
    """What the reduction reads along its axis, each with the side of the tile that it follows."""
    pair, (k, *others) = kernel.axes[-2:], node.axes
    reads = dict.fromkeys(m for step in node.body for m in step.inputs if k.name in m.names)
    sides = {read: [axis for axis in pair if axis.name in read.names] for read in reads}
    found = {read: axes[0] for read, axes in sides.items() if axes}
    if (
        others
        or k.step != 1
        or any(axis.name in k.names for axis in pair)
        or not all(isinstance(step, n.Let | n.Accumulate) for step in node.body)
        or not node.writes <= set(node.accumulators)
        or any(len(axes) > 1 for axes in sides.values())
        or any(read.names & node.inner_names != {k.name} for read in found)
        or len(set(found.values())) < 2
    ):
        cause = "The reduction does not combine what a row reads with what a column reads."
        raise Refused(cause, node.source, "Try map_to_blocks.")
    return found


@transformation
def tile_contraction(sdfg: SDFG, kernel: n.Map) -> SDFG:
    """Run a reduction over rows and columns, such as a matrix product, in tiles of 64 by 64.

    The operands pass through shared memory, and each thread keeps 4 by 4 results in registers.
    """
    require_plain_kernel(sdfg, kernel, 2)
    node, names = reduction_in(kernel), sdfg.fresh_names()
    operands, (lets, combiners) = _operands(kernel, node), detached(sdfg, kernel, node)
    pair, (k,) = kernel.axes[-2:], node.axes
    row_bytes = sum(read.dtype.itemsize for read in operands) * padded(_SIDE)
    depth = min(_DEEPEST, 1 << (SHARED_BYTES // row_bytes).bit_length() >> 1)
    if not depth or outgrown(sdfg, kernel) or any(a.name in x.names for a in pair for x in lets):
        cause = "The operands do not fit, or need what is computed for each result."
        raise Refused(cause, node.source, "Try fission, or map_to_blocks.")

    def counting(name: str, size: int) -> n.Axis:
        return n.Axis.over(names.fresh(name), size)

    tiles = {a: tiles_of(a, _SIDE, names) for a in pair}
    slab = tiles_of(k, depth, names)
    y, x, r, c = (
        counting(*each) for each in zip("yxrc", [_THREADS] * 2 + [_EACH] * 2, strict=True)
    )
    own = {pair[0]: y.index + _THREADS * r.index, pair[1]: x.index + _THREADS * c.index}

    def clamped(offsets: dict[n.Axis, Index]) -> dict[str, Index]:
        """Past the edge, a tile repeats the last row or column: that needs no branch."""
        return {a.name: minimum(tiles[a].index + i, a.stop - 1) for a, i in offsets.items()}

    def for_each_result(body: list[n.Node], *around: n.Axis) -> n.Region:
        nest: n.Node = n.Map((c,), tuple(body), n.Schedule.SEQUENTIAL)
        nest = n.Map((r,), (nest,), n.Schedule.SEQUENTIAL)
        nest = n.Loop(around, (nest,)) if around else nest
        return clone([n.Map((y, x), (nest,), n.Schedule.BLOCK, source=node.source)], names)

    allocations: list[n.Node] = []
    loads: list[n.Node] = []
    places: dict[Memlet, Memlet] = {}
    step = n.Axis.over(names.fresh(k.name), minimum(depth, k.stop - slab.index))
    for read, axis in operands.items():
        shape = (Index.of(depth), Index.of(padded(_SIDE)))
        tile = Container.dense(names.fresh(read.container), read.dtype, shape)
        allocations.append(n.Allocate(tile.but(storage=Storage.SHARED)))
        deep, wide = counting(k.name, depth), counting(axis.name, _SIDE)
        point = {
            k.name: minimum(slab.index + deep.index, k.stop - 1),
            **clamped({axis: wide.index}),
        }
        order = tuple(deep if a is k else wide for a in by_stride(sdfg, [k, axis], [read]))
        load = n.Tasklet(tile[deep.index, wide.index], read.substitute(point))
        loads.append(n.Map(order, (load,), n.Schedule.BLOCK))
        places[read] = tile[step.index, own[axis]]
    starts: list[n.Node] = []
    folds: list[n.Node] = []
    for name, combiner in combiners.items():
        cell = sdfg.containers[name].whole
        held = Container.dense(names.fresh(name), cell.dtype, (Index.of(THREADS), r.size, c.size))
        allocations.append(n.Allocate(held.but(storage=Storage.THREAD)))
        places[cell] = held[y.index * _THREADS + x.index, r.index, c.index]
        starts.append(n.Tasklet(places[cell], combiner.neutral))
        folds.append(n.Accumulate(cell, places[cell], combiner))
    restarts: list[n.Node] = []
    flushes: list[n.Node] = []
    for name, combiner in combiners.items():
        cell = sdfg.containers[name].whole
        if combiner.name == "add" and cell.dtype.char in "fF":  # a long sum needs two levels
            total = places[cell]
            block = Container.dense(names.fresh(name), cell.dtype, held.shape)
            allocations.append(n.Allocate(block.but(storage=Storage.THREAD)))
            places[cell] = total.but(container=block.name)
            restarts.append(n.Tasklet(places[cell], combiner.neutral))
            flushes.append(n.Tasklet(total, combiner(total, places[cell])))
    moved = {memlet.container for memlet in places}
    point = {k.name: slab.index + step.index, **clamped(own)}
    products = [
        map_memlets(s, moved, lambda m: places.get(m, m)).substitute(point) for s in node.body
    ]
    rest = tuple(new for old in kernel.body for new in (folds if old is node else [old]))
    ending = n.Branch(all_of(*(less(axis.index, axis.stop) for axis in pair)), rest)
    ending = ending.substitute({a.name: tiles[a].index + i for a, i in own.items()})
    turn = (*loads, *for_each_result(products, step))
    sweep = n.Loop((slab,), turn)
    if flushes:
        blocks = tiles_of(slab, _BLOCK // depth, names)
        slabs = n.Loop((within_tile(slab, blocks),), turn)
        sweep = n.Loop((blocks,), (*for_each_result(restarts), slabs, *for_each_result(flushes)))
    body = (
        *allocations,
        *for_each_result(starts),
        *clone([*lets, sweep], names),
        *for_each_result([ending]),
    )
    axes = (*kernel.axes[:-2], *tiles.values())
    tiled = kernel.but(axes=axes, body=body, schedule=n.Schedule.GRID, threads=THREADS)
    return sdfg.replace(kernel, tiled)
