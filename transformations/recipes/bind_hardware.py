"""Binding the parts of a schedule to blocks, threads and lanes. Other parts are sequential."""

from __future__ import annotations

from collections.abc import Mapping

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import MOST_THREADS, block_maps, is_kernel
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, split
from dataflow.ir.expr import all_of, less
from dataflow.ir.index import ONE, Index, product
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.cpu.mapping import axes_for_threads, fits_in_threads, is_innermost
from dataflow.transformations.loops.nests import collapse
from dataflow.transformations.pipelines.optimize import parallelize
from dataflow.transformations.recipes.format import ROLES, Part
from dataflow.transformations.recipes.schedules import has_any_order, isolated, require_any_order

_GRID, _BLOCK, _SWIZZLE = _LEVELS = (n.Schedule.GRID, n.Schedule.BLOCK, n.Schedule.SWIZZLE)
_SERIAL = n.Schedule.SEQUENTIAL


def mapped(
    sdfg: SDFG, label: str, symbols: Mapping[Part, str], roles: Mapping[Part, str], target: Target
) -> SDFG:
    """Give each part of a kernel the schedule of its role.

    The mapping is built for a GPU and then translated, so a recipe is valid on every target or on
    none.
    """
    if unknown := roles.keys() - symbols.keys():
        raise Refused(f"{min(unknown)} is no part of the schedule.")
    for part, name in symbols.items():
        sdfg = _marked(isolated(sdfg, name), part, name, roles.get(part))
    wrapper = sdfg.binder(label)
    sdfg = sdfg.replace(wrapper, wrapper.map_regions(lambda body: _with_blocks(sdfg, body)))
    counts = {name: p.modulus // p.divisor for p, name in symbols.items() if p.modulus}
    for name in symbols.values():
        node = next((x for x in sdfg.walk() if name in x.binds), None)  # padding renames
        if getattr(node, "schedule", None) in (_GRID, _BLOCK):
            sdfg = _joined(sdfg, name, counts)
    wrapper = sdfg.binder(label)
    for node in n.walk(wrapper.body):
        if (level := getattr(node, "schedule", None)) in _LEVELS:
            inner = {getattr(x, "schedule", None) for x in n.walk(node.children)}
            if inner.intersection(_LEVELS[: _LEVELS.index(level) + 1]):
                raise Refused("Blocks must be adjacent and outside threads, and threads adjacent.")
    body = rewrite(wrapper.body, _sized)
    body = rewrite(body, lambda node: _on_cpu(sdfg, node)) if not target.is_gpu else body
    return sdfg.replace(wrapper, wrapper.but(body=body))


def _marked(sdfg: SDFG, part: Part, name: str, role: str | None) -> SDFG:
    """Set the schedule of one part, after checking that it can take its role."""
    if role and isinstance(loop := sdfg.binder(name), n.Loop):
        sdfg = parallelize(sdfg, loop)
    if isinstance(node := sdfg.binder(name), n.Loop):
        return sdfg
    if role == "swizzle":
        lanes = part.modulus or node.axes[0].size.constant
        if not is_innermost(node):
            raise Refused(f"To be swizzled, {part} must be innermost.")
        if lanes not in (2, 4) or part.divisor > 1:
            raise Refused(f"To be swizzled, {part} must be 2 or 4 consecutive iterations.")
    elif role:
        require_any_order(sdfg, node)
    return sdfg.replace(node, node.but(schedule=_LEVELS[ROLES.index(role)] if role else _SERIAL))


def _with_blocks(sdfg: SDFG, region: n.Region) -> list[n.Node]:
    """Where a recipe names no blocks, put the first parallel parts without a role on the grid."""

    def on_grid(node: n.Node) -> n.Node:
        if not isinstance(node, n.Scope) or is_kernel(node):
            return node
        if isinstance(node, n.Map) and not any(map(is_kernel, n.walk(node.body))):
            if node.schedule is not _SERIAL:
                block = n.Axis.over(names.fresh("block"), ONE)
                return n.Map((block,), (node,), _GRID, source=node.source)
            if has_any_order(sdfg, node):
                inner = perfect_nest(node)[1:2]
                if inner and _kind(inner[0]) == _kind(node):
                    node = node.but(body=(on_grid(inner[0]),))
                return node.but(schedule=_GRID)
        return node.map_regions(lambda body: map(on_grid, body))

    names = sdfg.fresh_names()
    return list(map(on_grid, region))


def _kind(node: n.Node) -> object:
    return isinstance(node, n.Map) and (node.accumulated, node.schedule)


def _joined(sdfg: SDFG, name: str, counts: Mapping[str, int]) -> SDFG:
    """Collapse adjacent parts of one role into a map. A clipped part is padded and guarded."""
    node = sdfg.binder(name)
    while isinstance(outer := sdfg.parents[node], n.Map) and outer.schedule is node.schedule:
        sdfg = collapse(sdfg, outer)
        node = sdfg.binder(name)
    while len(nest := perfect_nest(node)) > 1 and _kind(nest[1]) == _kind(node):
        sdfg = collapse(sdfg, node)
        node = sdfg.binder(name)
    names, axes, values, guards = sdfg.fresh_names(), [], dict[str, Index](), []
    for axis in node.axes:
        axis = axis.substitute(values)
        if axis.name in counts and axis.start != 0:
            whole = n.Axis.over(names.fresh(axis.name), counts[axis.name])
            values[axis.name] = axis.value_at(whole.index)
            guards.append(less(values[axis.name], axis.stop))
            axis = whole
        axes.append(axis)
    facts, body = facts_at(sdfg, node).within(axes), tuple(x.substitute(values) for x in node.body)
    if guards := [guard for guard in guards if not facts.holds(guard)]:
        body = (n.Branch(all_of(*guards), body, source=node.source),)
    return sdfg.replace(node, node.but(axes=tuple(axes), body=body))


def _sized(node: n.Node) -> list[n.Node] | None:
    """Set a kernel's block size to that of its largest block map."""
    if not is_kernel(node):
        return None
    sizes = [product(axis.size for axis in x.axes).constant for x in block_maps(node)]
    if (threads := max(filter(None, sizes), default=0)) > MOST_THREADS:
        raise Refused(f"A block cannot have {threads} threads, only {MOST_THREADS}.", node.source)
    return [node.but(threads=0 if None in sizes else threads)]


def _on_cpu(sdfg: SDFG, node: n.Node) -> list[n.Node] | None:
    """Translate a GPU schedule: blocks become threads, and `assign_lanes` gets innermost maps."""
    if not isinstance(node, n.Map):
        return None
    free = node.but(schedule=n.Schedule.UNSCHEDULED, threads=0)
    if not is_kernel(node):
        return [free if is_innermost(node) else free.but(schedule=_SERIAL)]
    if node.accumulated or not fits_in_threads(sdfg, node):
        return [free]  # `assign_threads` knows what these need
    return [split(free, axes_for_threads(node)).but(schedule=n.Schedule.THREADS)]
