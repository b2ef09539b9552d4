"""Liveness of containers within a region."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.ir import nodes as n


def last_uses(region: n.Region, containers: Collection[str]) -> dict[n.Node, list[str]]:
    """For each node, those of some containers that it names and no later node of the region does.

    The containers are dead after that node, if they are declared in the region. Memory that a
    handle also refers to is kept alive by its reference count.
    """
    pending, found = set(containers), {}
    for node in reversed(region):
        if not pending:
            break
        if dying := pending & node.names:
            found[node] = sorted(dying)
            pending -= dying
    return found
