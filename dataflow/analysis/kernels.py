"""Queries on the structure of GPU kernels.

A kernel is a map on the grid. Each iteration is a thread, unless the kernel holds block maps. Then
each iteration is a block, whose threads divide the block maps among them and all execute the other
nodes uniformly.
"""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.ir import nodes as n
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG

WARP, THREADS, MOST_THREADS = 32, 256, 1024  # in a block: a multiple, the usual number, the limit


def is_kernel(node: n.Node) -> bool:
    return getattr(node, "schedule", None) is n.Schedule.GRID


def is_block_map(node: n.Node) -> bool:
    return getattr(node, "schedule", None) is n.Schedule.BLOCK


def kernels(sdfg: SDFG) -> list[n.Map]:
    return [node for node in sdfg.walk() if isinstance(node, n.Map) and is_kernel(node)]


def size_in_bytes(container: Container) -> int:
    """Return the size of a kernel's array, or 0 if that is not a constant."""
    return (container.size.constant or 0) * container.dtype.itemsize


def kernel_around(sdfg: SDFG, node: n.Node) -> n.Map | None:
    return next((x for x in sdfg.ancestors(node) if isinstance(x, n.Map) and is_kernel(x)), None)


def is_outermost(sdfg: SDFG, node: n.Node) -> bool:
    """Return whether no map around it is, or could become, a kernel."""
    around = [x for x in sdfg.ancestors(node) if isinstance(x, n.Map)]
    return all(x.schedule is n.Schedule.SEQUENTIAL for x in around)


def block_maps(kernel: n.Node) -> list[n.Map]:
    return [x for x in n.walk(kernel.children) if isinstance(x, n.Map) and is_block_map(x)]


def atomically_updated(kernel: n.Map) -> set[str]:
    """Name the arrays that several threads accumulate into: the grid's, and each block's own."""
    own = {name for name, container in kernel.containers.items() if container.shape}
    atomic = (x for x in block_maps(kernel) if isinstance(x, n.Reduce) and x.atomic)
    return {*kernel.accumulated, *(name for x in atomic for name in x.accumulators if name in own)}


def block_uniform_nodes(region: n.Region) -> Iterator[n.Node]:
    """Yield the nodes that all threads of a block execute: all but those inside block maps."""
    for node in region:
        yield node
        if not is_block_map(node):
            yield from block_uniform_nodes(node.children)


def on_host(region: n.Region) -> Iterator[n.Node]:
    """Yield the nodes that the host executes: all but those inside kernels."""
    for node in region:
        yield node
        if not is_kernel(node):
            yield from on_host(node.children)
