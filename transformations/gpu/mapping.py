"""The default GPU mapping: each outermost map is a kernel, with a thread for each iteration."""

from __future__ import annotations

from contextlib import suppress

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import (
    block_maps,
    is_block_map,
    is_kernel,
    is_outermost,
    kernel_around,
)
from dataflow.analysis.legality import perfect_nest
from dataflow.analysis.overflow import are_far_from_overflow
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular, split
from dataflow.ir.expr import TRUE, all_of
from dataflow.ir.index import ONE, Index, maximum, minimum, product
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.gpu.barriers import legal_block_map
from dataflow.transformations.gpu.memory import fits_in_kernel, oversized_allocations
from dataflow.transformations.gpu.reductions import reduce_on_grid
from dataflow.transformations.gpu.scatters import has_atomics, is_scatter, scatter_on_grid
from dataflow.transformations.loops.nests import collapse, interchange
from dataflow.transformations.loops.reductions import accumulate_locally
from dataflow.transformations.memory.buffers import hoist_buffer

_SCRATCH = Index.of(2**25)  # elements that the threads of one launch may hold in temporaries
_SERIAL = (n.Schedule.SEQUENTIAL, n.Schedule.SWIZZLE)


def map_to_gpu(sdfg: SDFG) -> SDFG:
    """Give every map a GPU schedule, and hoist the allocations that kernels cannot hold."""
    sdfg = everywhere(sdfg, n.Map, guard_span)
    sdfg = everywhere(sdfg, n.Map, _assign_grid, outermost_first=True)
    sdfg = everywhere(sdfg, n.Reduce, _accumulate_in_thread, outermost_first=True)
    return allocate_on_host(sdfg)


def spans_fit_condition(sdfg: SDFG, node: n.Scope) -> Expr:
    """Give a condition under which the spans of a scope's ranges do not overflow.

    Launches are sized by spans, and an empty range may have its bounds at opposite ends of int64.
    """
    facts = facts_at(sdfg, node)
    axes = (axis for axis in node.axes[: rectangular(node.axes)] if axis.start != 0)
    risky = (x for x in axes if not are_far_from_overflow(facts, x.stop - x.start))
    return all_of(*(x.is_entered for x in risky if not facts.holds(x.is_entered)))


def guard_span(sdfg: SDFG, node: n.Map) -> SDFG:
    """Skip an outermost map while a range is empty whose span might overflow."""
    if not is_outermost(sdfg, node) or (condition := spans_fit_condition(sdfg, node)) == TRUE:
        return sdfg
    return sdfg.replace(node, n.Branch(condition, (node,), source=node.source))


def allocate_on_host(sdfg: SDFG) -> SDFG:
    """Hoist large temporaries out of kernels. Each iteration gets a slice of one array."""

    def hoist_if_outgrown(sdfg: SDFG, node: n.Allocate) -> SDFG:
        kernel = kernel_around(sdfg, node)
        is_outgrown = kernel and node in oversized_allocations(sdfg, kernel)
        return hoist_buffer(sdfg, node) if is_outgrown else sdfg

    return everywhere(sdfg, n.Allocate, hoist_if_outgrown)


def _assign_grid(sdfg: SDFG, node: n.Map) -> SDFG:
    """Make an outermost map a kernel if it can be one, and other unscheduled maps sequential."""
    if node.schedule in _SERIAL:
        return sdfg
    if kernel_around(sdfg, node):
        with suppress(Refused):
            if is_block_map(node):
                return legal_block_map(sdfg, node)
        return sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL, threads=0))
    with suppress(Refused):
        if fits_in_kernel(sdfg, node):
            return _as_kernel(sdfg, node)
    return sdfg.replace(node, split(node, 1).but(schedule=n.Schedule.SEQUENTIAL, threads=0))


def _as_kernel(sdfg: SDFG, node: n.Map) -> SDFG:
    """Take the next step towards running an outermost map on the grid, or refuse."""
    if not is_kernel(node):
        with suppress(Refused):
            return maps_outermost(sdfg, node)
    if isinstance(node, n.Reduce) and not (node.atomic and has_atomics(sdfg, node)):
        return spread_reduction(sdfg, node)
    is_done = is_kernel(node) and rectangular(node.axes) == len(node.axes)
    return sdfg if is_done else sdfg.replace(node, *launches(sdfg, node))


def spread_reduction(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Run an outermost reduction or scatter on the whole grid."""
    return (scatter_on_grid if is_scatter(node) else reduce_on_grid)(sdfg, node)


def _accumulate_in_thread(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Make a reduction that runs in a single thread accumulate into a local scalar."""
    is_shared = is_kernel(node) or is_block_map(node) or block_maps(node)
    return sdfg if is_shared else accumulate_locally(sdfg, node)


def launches(sdfg: SDFG, node: n.Map) -> list[n.Node]:
    """Build the kernel for a map, or a loop of launches if its temporaries need too much memory."""
    facts, inside = facts_at(sdfg, node), oversized_allocations(sdfg, node)
    kernel = split(node, rectangular(node.axes)).but(schedule=n.Schedule.GRID)
    sizes = [facts_at(sdfg, x).upper_bound(x.container.size, node.inner_names) for x in inside]
    if not sizes or None in sizes:
        return [kernel]
    first, *others = kernel.axes
    each = sum(filter(None, sizes), ONE) * product(axis.size for axis in others)
    names = sdfg.fresh_names()
    batch = n.Let(names.fresh("batch"), facts.simplified(maximum(_SCRATCH // maximum(each, 1), 1)))
    count = Index.of(batch.name)
    launch = n.Axis.over(names.fresh("turn"), (first.size + count - 1) // count)
    own = n.Axis.over(first.name, minimum(count, first.size - launch.index * count))
    value = {first.name: first.value_at(launch.index * count + own.index)}
    kernel = kernel.but(axes=(own, *others), body=tuple(x.substitute(value) for x in kernel.body))
    return [batch, n.Loop((launch,), (kernel,), source=node.source)]


def maps_outermost(sdfg: SDFG, node: n.Map) -> SDFG:
    """Interchange and collapse a perfect nest, to put parallel axes outside reductions."""
    nest = perfect_nest(node)
    kinds = [type(scope) is not n.Map for scope in nest for _ in scope.axes]
    order = sorted(range(len(kinds)), key=kinds.__getitem__)
    is_free = all(getattr(s, "schedule", None) is n.Schedule.UNSCHEDULED for s in nest)
    if order == sorted(order) or not is_free or any(map(is_scatter, nest)):
        return collapse(sdfg, node)
    result, place = interchange(sdfg, node, order), list(sdfg.walk()).index(node)
    if type(list(result.walk())[place]) is not n.Map:
        raise Refused("The axis is not parallel once it is outermost.")
    return result
