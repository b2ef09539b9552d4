"""The live ranges of arrays on the device: when each must be uploaded, and can be freed."""

from __future__ import annotations

from dataflow.analysis.accesses import overwritten
from dataflow.analysis.bounds import entry_facts
from dataflow.analysis.kernels import is_kernel, on_host
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG


def last_uses(sdfg: SDFG) -> dict[n.Node, list[str]]:
    """For each node on the host, the containers of its region that no later node names."""
    inner = [r for node in on_host(sdfg.body) if not is_kernel(node) for r in node.regions]
    found = {}
    for region in (sdfg.body, *inner):
        own = {node.container.name for node in region if isinstance(node, n.Declare)}
        own |= {container.name for container in sdfg.arguments if region is sdfg.body}
        for node in reversed(region):
            if last := own & node.names:
                found[node] = sorted(last)
                own -= last
    return found


def unread_arguments(sdfg: SDFG) -> set[str]:
    """Those that are never used, or first replaced whole by something that is sure to run."""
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
