"""The plain mapping to a GPU: each outermost map is a kernel, with a thread for each iteration."""

from __future__ import annotations

from dataflow.analysis.facts import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular, split
from dataflow.ir.index import ONE, Index, maximum, minimum, product
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.buffers import hoist_buffer
from dataflow.transformations.nests import collapse, flatten, interchange, perfect_nest
from dataflow.transformations.reductions import accumulate_locally, split_reduction
from dataflow.transformations.storage import is_small
from dataflow.transformations.sweeps import everywhere

_SHARES, _GRAIN = 4096, 256  # of a reduction: how many threads, and the least work for each
_SCRATCH = Index.of(2**25)  # elements that the threads of one launch may hold in temporaries


def map_to_gpu(sdfg: SDFG) -> SDFG:
    sdfg = everywhere(sdfg, n.Map, _assign_grid, outermost_first=True)
    sdfg = everywhere(sdfg, n.Scope | n.While | n.Nested, _serial_kernel, outermost_first=True)
    sdfg = everywhere(sdfg, n.Allocate, _allocate_on_host)
    return everywhere(sdfg, n.Reduce, accumulate_locally, outermost_first=True)


def _is_kernel(node: n.Node) -> bool:
    return getattr(node, "schedule", None) is n.Schedule.GRID


def _fits_in_kernel(sdfg: SDFG, node: n.Node) -> bool:
    """A kernel cannot jump out, call Python, rebind a handle or allocate."""
    if node.exits or node.contains(n.HostCall, n.Bind, n.Attach):
        return False
    for inner in n.walk(node.children):
        if isinstance(inner, n.Allocate) and not is_small(sdfg, inner.container):
            trial, name = sdfg, inner.container.name
            try:
                for _ in range(sdfg.ancestors(inner).index(node) + 1):
                    trial = hoist_buffer(trial, trial.declarations[name])  # type: ignore[arg-type]
            except Refused:
                return False
    return True


def _assign_grid(sdfg: SDFG, node: n.Map) -> SDFG:
    if any(map(_is_kernel, sdfg.ancestors(node))):
        is_serial = node.schedule is n.Schedule.SEQUENTIAL
        return sdfg if is_serial else sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL))
    if node.schedule is n.Schedule.SEQUENTIAL:
        return sdfg
    if not _fits_in_kernel(sdfg, node):
        return sdfg.replace(node, split(node, 1).but(schedule=n.Schedule.SEQUENTIAL))
    if isinstance(node, n.Reduce):
        return _assign_reduction(sdfg, node)
    if not _is_kernel(node):
        try:
            return _maps_outermost(sdfg, node)
        except Refused:
            pass
    elif rectangular(node.axes) == len(node.axes):
        return sdfg
    return sdfg.replace(node, *_launches(sdfg, node))


def _launches(sdfg: SDFG, node: n.Map) -> list[n.Node]:
    """One kernel, or several in turn if its threads' temporaries would not fit at once."""
    facts, node = facts_at(sdfg, node), split(node, rectangular(node.axes))
    kernel = node.but(schedule=n.Schedule.GRID)
    sizes = [
        facts_at(sdfg, inner).upper_bound(inner.container.size, node.inner_names)
        for inner in n.walk(node.body)
        if isinstance(inner, n.Allocate) and not is_small(sdfg, inner.container)
    ]
    if not sizes or None in sizes:
        return [kernel]
    first, *others = node.axes
    each = sum(filter(None, sizes), ONE) * product(axis.size for axis in others)
    names = sdfg.fresh_names()
    batch = n.Let(names.fresh("batch"), facts.simplified(maximum(_SCRATCH // maximum(each, 1), 1)))
    count = Index.of(batch.name)
    turn = n.Axis.over(names.fresh("turn"), (first.size + count - 1) // count)
    own = n.Axis.over(first.name, minimum(count, first.size - turn.index * count))
    value = {first.name: first.start + first.step * (turn.index * count + own.index)}
    kernel = kernel.but(axes=(own, *others), body=tuple(x.substitute(value) for x in node.body))
    return [batch, n.Loop((turn,), (kernel,), source=node.source)]


def _maps_outermost(sdfg: SDFG, node: n.Map) -> SDFG:
    """Bring the parallel axes of a perfect nest together, outside those that reduce."""
    kinds = [type(scope) is not n.Map for scope in perfect_nest(node) for _ in scope.axes]
    order = sorted(range(len(kinds)), key=kinds.__getitem__)
    if order == sorted(order) or any(isinstance(s, n.Loop) for s in perfect_nest(node)):
        return collapse(sdfg, node)
    result, place = interchange(sdfg, node, order), list(sdfg.walk()).index(node)
    if type(list(result.walk())[place]) is not n.Map:
        raise Refused("The axis is not parallel once it is outermost.")
    return result


def _assign_reduction(sdfg: SDFG, node: n.Reduce) -> SDFG:
    for step in (_maps_outermost, flatten):
        try:
            return step(sdfg, node)
        except Refused:
            pass
    try:
        return split_reduction(sdfg, node, _SHARES, _GRAIN, True, n.Schedule.GRID)
    except Refused:
        return sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL))


def _serial_kernel(sdfg: SDFG, node: n.Node) -> SDFG:
    """Give a loop with no parallel work to one thread: the host would fetch element by element."""
    if any(map(_is_kernel, [*sdfg.ancestors(node), *n.walk([node])])):
        return sdfg
    outside = [sdfg.containers[name] for name in (node.reads | node.writes) - node.inner_names]
    if any(c.storage is Storage.HANDLE for c in outside) or not _fits_in_kernel(sdfg, node):
        return sdfg
    if not node.contains(n.Scope, n.While):
        return sdfg
    thread = n.Axis.over(sdfg.fresh_names().fresh("thread"), ONE)
    return sdfg.replace(node, n.Map((thread,), (node,), n.Schedule.GRID, source=node.source))


def _allocate_on_host(sdfg: SDFG, node: n.Allocate) -> SDFG:
    is_stuck = any(map(_is_kernel, sdfg.ancestors(node))) and not is_small(sdfg, node.container)
    return hoist_buffer(sdfg, node) if is_stuck else sdfg
