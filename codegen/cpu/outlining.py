"""Which loop nests become C functions of their own, and how hard the C compiler works on each.

A compiler's time grows faster than a function's size, and its costliest optimisations pay only in
hot loops. So those are outlined, and the code that allocates and starts them gets a cheaper set.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.memory import Container, Storage
from dataflow.ir.sdfg import SDFG

_LARGE = 40  # nodes around a nest, which are worth keeping from the costly optimisations


def needs_full_optimization(sdfg: SDFG, region: n.Region, outlined: Collection[n.Node]) -> bool:
    """Whether the code of a region has a loop that gains from the C compiler's highest level."""
    return any(_is_demanding(sdfg, node) for node in _inline_nodes(region, outlined))


def _inline_nodes(region: n.Region, outlined: Collection[n.Node]) -> Iterator[n.Node]:
    """The nodes whose code stands in the same function as a region's."""
    for node in region:
        if node not in outlined and not _is_task(node):
            yield node
            yield from _inline_nodes(node.children, outlined)


def _is_task(node: n.Node) -> bool:
    return isinstance(node, n.Map) and node.schedule is n.Schedule.THREADS


def _is_demanding(sdfg: SDFG, node: n.Node) -> bool:
    """Whether a node is a hot loop: an innermost one, or one around a tile of registers."""
    if not isinstance(node, n.Scope | n.While):
        return False
    if any(_is_register_array(x.container) for x in node.body if isinstance(x, n.Allocate)):
        return not any(map(_is_task, n.walk(node.body)))  # else it holds a reduction's partials
    if any(child.contains(n.Scope, n.While) for child in node.body):
        return False
    if isinstance(node, n.Reduce) and node.schedule is n.Schedule.SEQUENTIAL:
        inputs = [sdfg.containers[name] for name in node.reads - node.writes]
        return not (inputs and all(map(_is_register_array, inputs)))  # it combines partials
    return not node.has(Effect.CALLS_HOST)


def _is_register_array(container: Container) -> bool:
    return container.storage is Storage.REGISTER and bool(container.shape)


def nests_to_outline(sdfg: SDFG, body: n.Region) -> list[n.Node]:
    """The largest nests that a function can outline, if they hold all that is demanding."""
    nests = list(_demanding_nests(sdfg, body))
    if sum(1 for _ in _inline_nodes(body, nests)) < _LARGE:
        return []
    return [] if needs_full_optimization(sdfg, body, nests) else nests


def _demanding_nests(sdfg: SDFG, region: n.Region) -> Iterator[n.Node]:
    for node in region:
        if node.children and needs_full_optimization(sdfg, (node,), ()):
            if _can_be_outlined(sdfg, node):
                yield node
            else:
                yield from _demanding_nests(sdfg, node.children)


def _can_be_outlined(sdfg: SDFG, node: n.Node) -> bool:
    """Whether it neither jumps out, nor needs the caller's memory pool, handles or registers."""
    if node.has(Effect.JUMPS, Effect.CALLS_HOST) or node.contains(n.Bind, n.Attach, n.Poll):
        return False
    if any(array.storage is not Storage.REGISTER for array in node.containers.values()):
        return False
    outer = (sdfg.containers[name] for name in (node.reads | node.writes) - node.inner_names)
    return not any(map(_is_register_array, outer))
