"""GPU reductions: a block for each row, or partial reductions of a long axis over the grid."""

from __future__ import annotations

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import THREADS, block_maps
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, rewrite, split
from dataflow.ir.expr import at_most
from dataflow.ir.index import ONE, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.scatters import is_atomic_type
from dataflow.transformations.loops.nests import flatten
from dataflow.transformations.loops.reductions import (
    accumulate_locally,
    contiguous_chunk,
    cyclic_chunk,
    updates,
)

BLOCKS = 1024  # that fill a large GPU
_FEW_PARTS = 64  # that one thread folds sooner than a block does
GRAIN = 8 * THREADS  # the least iterations for a block


def once(body: n.Region, names: Names) -> n.Map:
    """Build a kernel of one iteration, which runs on one thread or one block."""
    source = next((node.source for node in n.walk(body) if node.source), None)
    return n.Map((n.Axis.over(names.fresh("once"), ONE),), body, n.Schedule.GRID, source=source)


def reduce_on_grid(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Run a reduction into fixed elements in two kernels, or on one block if it is short."""
    if rectangular(node.axes) > 1:
        return flatten(sdfg, node)
    inner = split(node, 1).but(schedule=n.Schedule.UNSCHEDULED, threads=0, atomic=False)
    kernel = once((inner,), sdfg.fresh_names())
    sdfg, kernel = with_own_accumulators(sdfg.replace(node, kernel), kernel)
    size = inner.axes[0].size
    if any(child.contains(n.Scope, n.While) for child in inner.body):
        parts = minimum(size, BLOCKS * THREADS)
        return in_partial_reductions(sdfg, kernel, parts, by_blocks=False, threads=node.threads)
    if (size.constant or GRAIN + 1) <= GRAIN:
        own = reduction_in(kernel)
        return sdfg.replace(own, own.but(schedule=n.Schedule.BLOCK))
    return in_partial_reductions(sdfg, kernel, minimum(size // GRAIN, BLOCKS), by_blocks=True)


def with_own_accumulators(sdfg: SDFG, kernel: n.Map) -> tuple[SDFG, n.Map]:
    """Make the reduction in a map accumulate into the map's own scalars. Give the new map too."""
    node, own = reduction_in(kernel), {x.defines for x in kernel.body}
    if any(name not in own or sdfg.containers[name].shape for name in node.accumulators):
        sdfg = accumulate_locally(sdfg, node)
    return sdfg, sdfg.binder(kernel.axes[0].name)


def reduction_in(kernel: n.Map) -> n.Reduce:
    """Give the one reduction directly inside a map, or refuse."""
    found = [node for node in kernel.body if isinstance(node, n.Reduce)]
    if len(found) != 1 or isinstance(kernel, n.Reduce):
        cause = "This is not a map around one reduction."
        raise Refused(cause, kernel.source, "Choose a map with just one reduction in its body.")
    return found[0]


def detached(sdfg: SDFG, kernel: n.Map, node: n.Reduce) -> tuple[n.Region, dict[str, Combiner]]:
    """Check that a reduction can be split off and run before the rest of its map.

    Gives the definitions and checks that it needs, and the combiner of each accumulator.
    """
    combiners = {name: updates(sdfg, node, name)[0] for name in node.accumulators}
    before = kernel.body[: kernel.body.index(node)]
    needed: list[n.Node] = [node]
    for other in reversed(before):
        is_used = isinstance(other, n.Let) and any(other.name in x.names for x in needed)
        if is_used or isinstance(other, n.Check):
            needed.append(other)
    rest = [other for other in before if other not in needed]
    reads = memory_of(sdfg, frozenset().union(*(x.reads for x in needed)))
    writes = memory_of(sdfg, frozenset().union(*(x.writes for x in needed)))
    own = {other.defines for other in before}
    writes -= combiners.keys()
    reads -= combiners.keys() - {name for other in needed[1:] for name in other.reads}
    if any(name not in own or sdfg.containers[name].shape for name in combiners):
        cause = "The reduction is not into scalars of its own."
        raise Refused(cause, node.source, "Try accumulate_locally.")
    if rectangular(kernel.axes) < len(kernel.axes):
        raise Refused("The bounds of the map's axes depend on each other.", kernel.source)
    if kernel.contains(n.View):
        raise Refused("The map holds a view.", kernel.source, "Lower first.")
    if (
        not own.isdisjoint(reads | writes)
        or any(x.errors or x.writes & (reads | writes) or x.reads & writes for x in rest)
        or any(other.reads & writes for other in needed[1:])
    ):
        raise Refused("The reduction depends on the statements before it.", node.source)
    return tuple(needed[:0:-1]), combiners


@transformation
def split_across_grid(sdfg: SDFG, kernel: n.Map, parts: int = 64, by_blocks: bool = False) -> SDFG:
    """Split the reduction inside a map into `parts` partial reductions, each on a thread or block.

    A second kernel combines the partial results. With `enable_atomic_add`, partial sums are added
    atomically. Safe when the updates may be reordered.
    """
    if parts < 1:
        raise ValueError("parts must be at least 1")
    return in_partial_reductions(sdfg, kernel, Index.of(parts), by_blocks)


def in_partial_reductions(
    sdfg: SDFG, kernel: n.Map, parts: Index, by_blocks: bool, threads: int = 0
) -> SDFG:
    """`split_across_grid`, with a symbolic number of parts."""
    node, names, source = reduction_in(kernel), sdfg.fresh_names(), kernel.source
    lets, combiners = detached(sdfg, kernel, node)
    limit = n.Let(names.fresh("parts"), facts_at(sdfg, kernel).simplified(maximum(parts, 1)))
    count = Index.of(limit.name)
    part, whole = n.Axis.over(names.fresh("part"), count), split(node, 1)
    if by_blocks:
        length = (whole.axes[0].size + count * THREADS - 1) // (count * THREADS) * THREADS
        lets += (length_let := n.Let(names.fresh("share"), length),)
        chunk = contiguous_chunk(facts_at(sdfg, kernel), whole, part.index, length_let.name)
        chunk = chunk.but(schedule=n.Schedule.BLOCK)
    else:
        chunk = cyclic_chunk(whole, part.index, count, names).but(schedule=n.Schedule.SEQUENTIAL)
    is_atomic = (
        config.enable_atomic_add
        and (by_blocks or len(kernel.axes) > 1 or kernel.axes[0].size != 1)
        and all(c.name == "add" and is_atomic_type(c.expression.dtype) for c in combiners.values())
    )
    slots = kernel.axes if is_atomic else (part, *kernel.axes)  # each has a partial result
    place = [(axis.index - axis.start) // axis.step for axis in slots]
    shape = tuple(count if axis is part else axis.size for axis in slots)
    arrays = [Container.dense(names.fresh(x), sdfg.containers[x].dtype, shape) for x in combiners]
    starts: list[n.Node] = []
    ends: list[n.Node] = []
    fills: list[n.Node] = []
    folds: list[n.Node] = []
    for (name, combiner), array in zip(combiners.items(), arrays, strict=True):
        scalar, slot = sdfg.containers[name].whole, array[place]
        starts += [n.Allocate(sdfg.containers[name]), n.Tasklet(scalar, combiner.neutral)]
        ends.append(n.Accumulate(slot, scalar, combiner) if is_atomic else n.Tasklet(slot, scalar))
        fills.append(n.Tasklet(slot, combiner.neutral))
        folds.append(n.Accumulate(scalar, slot, combiner))
    axes, body = (part, *kernel.axes), (*lets, *starts, chunk, *ends)
    if is_atomic:
        into = tuple(array.name for array in arrays)
        spread = n.Reduce(axes, body, n.Schedule.GRID, into, atomic=True, source=source)
        first = [kernel.but(body=tuple(fills), schedule=n.Schedule.GRID), spread]
    else:
        # Where there are no block maps yet, the scheduler may still find some.
        schedule = n.Schedule.GRID if by_blocks or block_maps(node) else n.Schedule.UNSCHEDULED
        first = [n.Map(axes, body, schedule, threads=threads, source=source)]
        folds = [n.Reduce((part,), tuple(folds), n.Schedule.BLOCK, node.accumulators)]
    rest = (x for old in kernel.body for x in (folds if old is node else [old]))
    last: n.Node = kernel.but(body=tuple(rest), schedule=n.Schedule.GRID)
    if not (is_atomic or by_blocks or block_maps(kernel)) and any(a.size != 1 for a in kernel.axes):
        last = _with_thread_version(last, folds[0], at_most(count, _FEW_PARTS), names)
    return sdfg.replace(
        kernel,
        limit,
        *(n.Allocate(array, source=source) for array in arrays),
        *(copy for step in first for copy in clone([step], names)),
        last,
    )


def _with_thread_version(kernel: n.Node, fold: n.Node, is_short: Expr, names: Names) -> n.Branch:
    """Add a version of a kernel for when its fold is short, with a thread for each iteration."""
    serial = fold.but(schedule=n.Schedule.SEQUENTIAL)
    by_threads = rewrite([kernel], lambda x: [serial] if x is fold else None)
    return n.Branch(is_short, clone(by_threads, names), (kernel,), source=kernel.source)
