"""Liveness of containers: where their values are last needed, and where they are dead."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.analysis.accesses import overwritten
from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.bounds import entry_facts
from dataflow.analysis.kernels import is_kernel, on_host
from dataflow.ir import nodes as n
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG


def last_uses(region: n.Region, containers: Collection[str]) -> dict[n.Node, list[str]]:
    """Map each node of a region to the given containers of which it is the last use.

    The containers are dead after that node, if they are declared in the region. A use of a view is
    a use of its base. Memory that a handle also refers to is kept alive by its reference count.
    """
    bases: dict[str, str] = {}
    for view in (node for node in region if isinstance(node, n.View)):
        bases[view.container.name] = bases.get(view.base.container, view.base.container)
    pending, found = set(containers), {}
    for node in reversed(region):
        if not pending:
            break
        viewed = {bases[name] for name in bases.keys() & node.names}
        if dying := (pending & node.names) | (pending & viewed):
            found[node] = sorted(dying)
            pending -= dying
    return found


def last_uses_on_host(sdfg: SDFG) -> dict[n.Node, list[str]]:
    """`last_uses` of the arguments, and of all containers that are declared outside kernels."""
    inner = [r for node in on_host(sdfg.body) if not is_kernel(node) for r in node.regions]
    found: dict[n.Node, list[str]] = {}
    for region in (sdfg.body, *inner):
        own = {node.container.name for node in region if isinstance(node, n.Declare)}
        own |= {container.name for container in sdfg.arguments if region is sdfg.body}
        found |= last_uses(region, own)
    return found


def is_dead_after(sdfg: SDFG, node: n.Node, name: str) -> bool:
    """Return whether a container is a temporary of a node's region, and dead after the node.

    Uses through views and handles count, and memory that escapes is never dead.
    """
    (_, region, position), declared = sdfg.place(node), sdfg.declarations.get(name)
    return (
        isinstance(declared, n.Allocate)
        and declared in region
        and name not in sdfg.derived(escaping)
        and name not in memory_of(sdfg, _names_in(region[position + 1 :]))
    )


def live_across(region: n.Region, position: int) -> list[Container]:
    """List the temporaries that are allocated before a position, and used at it or later."""
    later = _names_in(region[position:])
    allocated = (node.container for node in region[:position] if isinstance(node, n.Allocate))
    return [container for container in allocated if container.name in later]


def unread_arguments(sdfg: SDFG) -> set[str]:
    """Find the arguments that are dead on entry, so that a device needs no upload of them.

    They are never used, or are first overwritten whole by a node that is sure to run.
    """
    pending, found = {container.name: container for container in sdfg.arguments}, set()
    may_have_failed = False
    for node in sdfg.body:
        may_have_failed |= any(is_kernel(inner) and inner.errors for inner in on_host((node,)))
        for name in pending.keys() & node.names:
            whole, replaced = pending.pop(name).whole, overwritten(node)
            is_replaced = replaced and entry_facts(sdfg).simplified(replaced) == whole
            if is_replaced and not (name in node.reads or may_have_failed or node.errors):
                found.add(name)
    return found | pending.keys()


def _names_in(region: n.Region) -> frozenset[str]:
    return frozenset().union(*[node.names for node in region])


def borrowing(sdfg: SDFG) -> set[n.Node]:
    """Return the attachments that need no reference count: their handle outlasts their last use.

    The graph is in the Reduced IR, where no view gives an array another name.
    """
    found: set[n.Node] = set()
    for region in (sdfg.body, *(x for node in sdfg.walk() for x in node.regions)):
        for position, node in enumerate(region):
            if isinstance(node, n.Attach):
                uses = (k for k, x in enumerate(region) if node.container.name in x.names)
                life = region[position : max(uses) + 1]
                if not any(node.handle.container in x.writes for x in life):
                    found.add(node)
    return found
