"""GPU tiling of matrix products and other contractions, in shared memory and registers."""

from __future__ import annotations

from dataflow.analysis.cost import by_stride
from dataflow.analysis.kernels import THREADS
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, tiles_of, within_tile
from dataflow.ir.expr import all_of, less
from dataflow.ir.index import Index, minimum
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.operators import DType
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.memory import SHARED_BYTES, oversized_allocations, padded
from dataflow.transformations.gpu.reductions import detached, reduction_in
from dataflow.transformations.gpu.tiles import require_plain_kernel

_THREADS, _EACH = 16, 4  # along each side of a tile: so many threads, with so many outputs
_SIDE, _DEEPEST = _THREADS * _EACH, 16
_BLOCK = 256  # terms in single precision that are summed apart, as in BLAS
assert _THREADS**2 == THREADS


def _operands(kernel: n.Map, node: n.Reduce) -> dict[Memlet, n.Axis]:
    """Give the operands of a contraction, each with the row or column axis that it follows."""
    pair, (k, *others) = kernel.axes[-2:], node.axes
    reads = dict.fromkeys(m for step in node.body for m in step.inputs if k.name in m.names)
    sides = {read: [axis for axis in pair if axis.name in read.names] for read in reads}
    found = {read: axes[0] for read, axes in sides.items() if axes}
    if others or k.step != 1:
        raise Refused("The reduction is not over one axis with a step of 1.", node.source)
    if any(axis.name in k.names for axis in pair):
        raise Refused("The length of the reduction depends on the row or column.", node.source)
    is_plain = all(isinstance(step, n.Let | n.Accumulate) for step in node.body)
    if not is_plain or not node.writes <= set(node.accumulators):
        raise Refused("The reduction does more than accumulate.", node.source)
    if (
        any(len(axes) > 1 for axes in sides.values())
        or any(read.names & node.inner_names != {k.name} for read in found)
        or len(set(found.values())) < 2
    ):
        cause = "The reduction does not combine what a row reads with what a column reads."
        raise Refused(cause, node.source, "Choose a map that computes a matrix product.")
    return found


@transformation
def tile_contraction(sdfg: SDFG, kernel: n.Map) -> SDFG:
    """Tile a matrix product or a similar contraction for a GPU, with 64 by 64 results a block.

    The operands are staged in shared memory, and each thread keeps 4 by 4 results in registers.
    Safe when the terms may be reordered and the reduction is independent of the code before it.
    """
    require_plain_kernel(sdfg, kernel, 2)
    node, names = reduction_in(kernel), sdfg.fresh_names()
    operands, (lets, combiners) = _operands(kernel, node), detached(sdfg, kernel, node)
    pair, (k,) = kernel.axes[-2:], node.axes
    row_bytes = sum(read.dtype.itemsize for read in operands) * padded(_SIDE)
    depth = min(_DEEPEST, 1 << (SHARED_BYTES // row_bytes).bit_length() >> 1)
    if not depth or oversized_allocations(sdfg, kernel):
        what = "The map's temporaries" if depth else "The operand tiles"
        raise Refused(f"{what} do not fit in the memory of a block.", node.source)
    if any(a.name in x.names for a in pair for x in lets):
        raise Refused("The reduction needs a value that is computed for each result.", node.source)

    def new_axis(name: str, size: int) -> n.Axis:
        return n.Axis.over(names.fresh(name), size)

    tiles = {a: tiles_of(a, _SIDE, names) for a in pair}
    slab = tiles[k] = tiles_of(k, depth, names)
    y, x = new_axis("y", _THREADS), new_axis("x", _THREADS)
    r, c = new_axis("r", _EACH), new_axis("c", _EACH)
    own = {pair[0]: y.index + _THREADS * r.index, pair[1]: x.index + _THREADS * c.index}

    def clamped(offsets: dict[n.Axis, Index]) -> dict[str, Index]:
        """Give the indices at offsets into the tile, clamped to the edge to avoid a branch."""
        return {a.name: minimum(tiles[a].index + i, a.stop - 1) for a, i in offsets.items()}

    def for_each_result(body: list[n.Node], *around: n.Axis) -> n.Region:
        """Build a block map in which each thread runs `body` for each of its results."""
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
        deep, wide = new_axis(k.name, depth), new_axis(axis.name, _SIDE)
        point = clamped({k: deep.index, axis: wide.index})
        order = tuple(deep if a is k else wide for a in by_stride(sdfg, [k, axis], [read]))
        load = n.Tasklet(tile[deep.index, wide.index], read.substitute(point))
        loads.append(n.Map(order, (load,), n.Schedule.BLOCK))
        places[read] = tile[step.index, own[axis]]

    def per_result(name: str, dtype: DType) -> Memlet:
        """Allocate a register for each of a thread's results, and give the current one."""
        held = Container.dense(names.fresh(name), dtype, (Index.of(THREADS), r.size, c.size))
        allocations.append(n.Allocate(held.but(storage=Storage.THREAD)))
        return held[y.index * _THREADS + x.index, r.index, c.index]

    starts: list[n.Node] = []
    folds: list[n.Node] = []
    restarts: list[n.Node] = []
    flushes: list[n.Node] = []
    for name, combiner in combiners.items():
        scalar = sdfg.containers[name].whole
        places[scalar] = total = per_result(name, scalar.dtype)
        starts.append(n.Tasklet(total, combiner.neutral))
        folds.append(n.Accumulate(scalar, total, combiner))
        if combiner.name == "add" and scalar.dtype.char in "fF":  # a long sum needs two levels
            places[scalar] = block = per_result(name, scalar.dtype)
            restarts.append(n.Tasklet(block, combiner.neutral))
            flushes.append(n.Tasklet(total, combiner(total, block)))
    moved = {memlet.container for memlet in places}
    point = {k.name: slab.index + step.index, **clamped(own)}
    redirected = (map_memlets(s, moved, lambda m: places.get(m, m)) for s in node.body)
    products = [s.substitute(point) for s in redirected]
    products = [s.but(fused=True) if isinstance(s, n.Accumulate) else s for s in products]
    rest = tuple(new for old in kernel.body for new in (folds if old is node else [old]))
    ending = n.Branch(all_of(*(less(axis.index, axis.stop) for axis in pair)), rest)
    ending = ending.substitute({a.name: tiles[a].index + i for a, i in own.items()})
    slab_body = (*loads, *for_each_result(products, step))
    sweep = n.Loop((slab,), slab_body)
    if flushes:
        blocks = tiles_of(slab, _BLOCK // depth, names)
        slabs = n.Loop((within_tile(slab, blocks),), slab_body)
        sweep = n.Loop((blocks,), (*for_each_result(restarts), slabs, *for_each_result(flushes)))
    body = (
        *allocations,
        *for_each_result(starts),
        *clone([*lets, sweep], names),
        *for_each_result([ending]),
    )
    axes = (*kernel.axes[:-2], *(tiles[axis] for axis in pair))
    tiled = kernel.but(axes=axes, body=body, schedule=n.Schedule.GRID, threads=THREADS)
    return sdfg.replace(kernel, tiled)
