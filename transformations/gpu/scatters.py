"""Scatter reductions, whose target depends on the iteration: by atomics or by privatisation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.kernels import is_kernel, is_outermost
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, rewrite, split
from dataflow.ir.expr import Symbol, equal
from dataflow.ir.index import INT64, Index, maximum, minimum
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.operators import DType
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.nests import flatten
from dataflow.transformations.loops.reductions import PrivateCopies, cyclic_chunk, updates

_COPIES = 2**17  # the most private copies
_FEW_ELEMENTS, _MOST_ELEMENTS = 2**24, 2**26  # in all copies together
_GRAIN = 32  # the least iterations for a copy


def _updates(node: n.Node, into: tuple[str, ...]) -> list[n.Accumulate]:
    found = (x for x in n.walk([node]) if isinstance(x, n.Accumulate))
    return [x for x in found if x.output.container in into]


def is_scatter(node: n.Node) -> bool:
    """Whether it is a reduction whose iterations do not all accumulate into the same elements."""
    if not isinstance(node, n.Reduce):
        return False
    nest = perfect_nest(node)
    own = node.inner_names - {name for x in nest if type(x) is n.Map for name in x.binds}
    return any(x.output.names & own for x in _updates(node, node.accumulators))


def is_assignment(node: n.Reduce) -> bool:
    """Whether each update of a reduction replaces the old value, as in `a[index] = values`."""
    return all(_replaces(x) for x in _updates(node, node.accumulators))


def _replaces(update: n.Accumulate) -> bool:
    return update.combiner.expression == Symbol("new", update.output.dtype)


def is_atomic_type(dtype: DType) -> bool:
    """Whether the device has atomic operations on a dtype."""
    sizes = (4, 8) if config.int64_atomics else (4,)
    return dtype.kind in "iuf" and dtype.itemsize in sizes


def has_atomics(sdfg: SDFG, node: n.Reduce) -> bool:
    """Whether all updates of a reduction may be reordered and have an atomic type."""
    try:
        found = [updates(sdfg, node, name)[0] for name in node.accumulators]
    except Refused:
        return False
    return all(is_atomic_type(combiner.expression.dtype) for combiner in found)


def require_atomics(sdfg: SDFG, node: n.Reduce) -> None:
    """Refuse a reduction that cannot be a kernel with atomic updates."""
    if not is_outermost(sdfg, node):
        raise Refused("The reduction is inside a map.", node.source, "Choose an outermost one.")
    for name in node.accumulators:
        if not is_atomic_type(dtype := updates(sdfg, node, name)[0].expression.dtype):
            raise Refused(f"There are no atomics for {dtype}.", node.source, "Try split_reduction.")


@transformation
def use_atomics(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Run a reduction as a kernel whose threads update memory atomically.

    A float sum then varies between runs. It takes integers and floats of 4 and 8 bytes.
    """
    require_atomics(sdfg, node)
    return sdfg if node.atomic and is_kernel(node) else sdfg.replace(node, _atomically(node))


def _atomically(node: n.Map) -> n.Map:
    return split(node, rectangular(node.axes)).but(schedule=n.Schedule.GRID, atomic=True)


def gets_atomics(sdfg: SDFG, node: n.Map) -> bool:
    """Whether a reduction has atomics that give one result on every run, or may let it vary."""
    is_exact = all(
        x.output.dtype.kind != "f"
        or x.combiner.name in ("minimum", "maximum", "fmin", "fmax")
        or (x.combiner.name == "add" and config.enable_atomic_add)
        for x in _updates(node, node.accumulated)
    )
    return isinstance(node, n.Reduce) and is_exact and has_atomics(sdfg, node)


def with_inner_axes(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Give a scatter the axes of the map that is its body, if it has such a body."""
    match node.body:
        case (n.Map(axes, body, n.Schedule.UNSCHEDULED) as inner,):
            is_alike = set(inner.accumulated) <= set(node.accumulators)
            if is_alike and rectangular(node.axes + axes) > len(node.axes):
                return sdfg.replace(node, node.but(axes=node.axes + axes, body=body))
    return sdfg


def scatter_on_grid(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Run a scatter on the grid, by atomics if they are deterministic and else without them."""
    if (merged := with_inner_axes(sdfg, node)) is not sdfg:
        return merged
    if gets_atomics(sdfg, node):
        return use_atomics(sdfg, node)
    if rectangular(node.axes) > 1:
        return flatten(sdfg, node)
    return (_last_wins if has_ordered_writes(sdfg, node.body) else _in_private_copies)(sdfg, node)


def copies_for(iterations: Index, elements: Index) -> Index:
    """Choose how many private copies a scatter gets. They should cost no more than its updates."""
    room = minimum(maximum(iterations, _FEW_ELEMENTS), _MOST_ELEMENTS) // maximum(elements, 1)
    return minimum(iterations // _GRAIN, room, _COPIES)


def _in_private_copies(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Privatise a scatter: each thread accumulates its iterations into its own copy."""
    names, facts = sdfg.fresh_names(), facts_at(sdfg, node)
    count, part = Index.of(names.fresh("parts")), Index.of(names.fresh("part"))
    copies = PrivateCopies(sdfg, node, names, count, _COPIES)
    parts = maximum(copies_for(node.axes[0].size, copies.size), 1)
    whole = split(node, 1).but(schedule=n.Schedule.SEQUENTIAL, threads=0)
    axes = (n.Axis.over(str(part), count),)
    chunk = copies.redirected(cyclic_chunk(whole, part, count, names), part)
    steps = [
        n.Let(str(count), facts.simplified(parts)),
        *copies.allocations(),
        *(x for fill in copies.fills(part) for x in clone([_around(axes, fill)], names)),
        n.Map(axes, chunk),
        *copies.folds(facts, n.Schedule.UNSCHEDULED),
    ]
    return sdfg.replace(node, *(step.but(source=node.source) for step in steps))


def _around(axes: tuple[n.Axis, ...], node: n.Node) -> n.Map:
    return n.Map(axes + node.axes, node.body) if isinstance(node, n.Map) else n.Map(axes, (node,))


def _plain_stores(sdfg: SDFG, node: n.Reduce) -> list[n.Accumulate]:
    """Give a scatter's stores. Each must run once an iteration, to memory that is never read."""
    stores = [x for x in n.walk(node.body) if x.outputs and not x.writes <= node.inner_names]
    read = {memlet.container for x in n.walk([node]) for memlet in x.inputs}
    loops = [x for x in n.walk(node.body) if isinstance(x, n.Scope | n.While)]
    plain = [
        x
        for x in stores
        if isinstance(x, n.Accumulate)
        and _replaces(x)
        and x.output.component is None
        and memory_of(sdfg, x.writes) == x.writes - read
        and not any(x in loop.parents for loop in loops)
    ]
    if plain != stores or len(node.axes) > 1 or not is_atomic_type(INT64):
        raise Refused("The order of the iterations must be kept.", node.source)
    return plain


def _last_wins(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Parallelise `a[index] = values`: find the last store to each element, and do only that."""
    stores, names, (axis,) = _plain_stores(sdfg, node), sdfg.fresh_names(), node.axes
    latest = {
        name: Container.dense(names.fresh("last"), INT64, sdfg.containers[name].shape)
        for name in dict.fromkeys(store.output.container for store in stores)
    }
    first_order = (axis.index - axis.start) // axis.step * len(stores)

    def instead(new: Callable[[n.Accumulate, Memlet, Index], Iterable[n.Node]]) -> n.Region:
        changed = {
            store: new(store, latest[store.output.container][store.output.index], first_order + k)
            for k, store in enumerate(stores)
        }
        return rewrite(node.body, changed.get)  # type: ignore[arg-type]

    def marking(operator: str, weight: int) -> n.Region:
        combiner, into = Combiner.of(operator, INT64), tuple(c.name for c in latest.values())
        body = instead(lambda _, mark, order: [n.Accumulate(mark, weight * order, combiner)])
        return clone([_atomically(node.but(body=body, accumulators=into))], names)

    def storing(store: n.Accumulate, mark: Memlet, order: Index) -> Iterator[n.Node]:
        yield (winner := n.Let(names.fresh("winner"), mark))
        yield n.Branch(equal(Index.of(winner.name), order), (n.Tasklet(store.output, store.value),))

    return sdfg.replace(
        node,
        *(n.Allocate(array, source=node.source) for array in latest.values()),
        *marking("minimum", 0),  # clears just the elements that are named
        *marking("maximum", 1),
        n.Map(node.axes, instead(storing), n.Schedule.GRID, source=node.source),
    )
