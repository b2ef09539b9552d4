"""Offloading: the host keeps control flow, sizes and Python calls, and the device runs the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeGuard

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.kernels import block_maps, is_kernel, kernels, on_host
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, rewrite_regions
from dataflow.ir.effects import Effect
from dataflow.ir.expr import conjuncts
from dataflow.ir.memory import Container, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.gpu.memory import fits_in_kernel
from dataflow.transformations.gpu.reductions import once
from dataflow.transformations.memory.buffers import is_small


def keep_on_device(sdfg: SDFG) -> SDFG:
    """Run sequential loops, and scalar code on device data, in single-thread kernels.

    Otherwise the host would synchronise for every value. A symbol that is offloaded is kept in a
    scalar in device memory.
    """
    moved, names = _offloaded(sdfg), sdfg.fresh_names()
    scalars = {
        node.name: Container(names.fresh(node.name), node.value.dtype)
        for node in on_host(sdfg.body)
        if node in moved and isinstance(node, n.Let)
    }

    def loading(kernel: n.Map) -> n.Map:
        """Make a kernel load the offloaded symbols that it uses."""
        own = {name: names.fresh(name) for name in sorted(kernel.names & scalars.keys())}
        loads = (n.Let(new, scalars[old].whole) for old, new in own.items())
        return kernel.but(body=(*loads, *kernel.renamed(own).body)) if own else kernel

    def region(nodes: n.Region) -> Iterator[n.Node]:
        for node in nodes:
            if node in moved:
                if isinstance(node, n.Let):
                    yield n.Allocate(scalar := scalars[node.name], source=node.source)
                    node = n.Tasklet(scalar.whole, node.value, source=node.source)
                yield loading(once((node,), names))
            elif isinstance(node, n.Map) and is_kernel(node):
                yield loading(node)
            else:
                yield node.map_regions(region)

    sdfg = sdfg.with_body(region(sdfg.body))
    sdfg = sdfg.with_body(rewrite_regions(sdfg.body, lambda nodes: _merged(sdfg, nodes)))
    return sdfg.with_body(rewrite_regions(sdfg.body, lambda nodes: _with_own_scalars(sdfg, nodes)))


def _offloaded(sdfg: SDFG) -> set[n.Node]:
    """Find the host nodes to offload, by iterating to a fixed point.

    Each offloaded node puts its results on the device, which draws in their users. A symbol that
    the host needs must stay.
    """
    arrays = {name for name, container in sdfg.containers.items() if container.shape}
    given = arrays.union(sdfg.derived(escaping), *(kernel.writes for kernel in kernels(sdfg)))
    free = {
        node
        for node in on_host(sdfg.body)
        if not isinstance(node, n.Declare | n.Copy)
        and not any(map(is_kernel, n.walk([node])))
        and fits_in_kernel(sdfg, node)
    }
    needed: set[str] = set()
    while True:
        there, count = set(given), -1
        while count < len(there):
            count, moved = len(there), set[n.Node]()
            stays = list(_staying(sdfg.body, free, there, needed, moved))
        wanted = {name for node in stays for name in node.own_names - {node.defines or ""}}
        if not (more := wanted & {node.name for node in moved if isinstance(node, n.Let)}):
            return moved
        needed |= more


def _staying(
    region: n.Region, free: set[n.Node], there: set[str], needed: set[str], moved: set[n.Node]
) -> Iterator[n.Node]:
    """Yield the nodes that stay on the host.

    Adds the others to `moved`, and their results to `there`.
    """
    for node in region:
        is_drawn = node.contains(n.Scope, n.While) or not there.isdisjoint(node.names)
        if isinstance(node, n.Check):  # what it says of the host's own symbols guards the host
            is_drawn = all(not there.isdisjoint(part.names) for part in conjuncts(node.condition))
        if node in free and is_drawn and node.defines not in needed:
            moved.add(node)
            there.update(node.writes, filter(None, [node.defines]))
            continue
        yield node
        if not is_kernel(node):
            yield from _staying(node.children, free, there, needed, moved)


def _is_single(node: n.Node) -> TypeGuard[n.Map]:
    """Whether a node is a kernel of one iteration."""
    return type(node) is n.Map and is_kernel(node) and all(a.size == 1 for a in node.axes)


def _merged(sdfg: SDFG, region: n.Region) -> list[n.Node]:
    """Fuse each kernel of one iteration into the next, if it can move past the nodes between."""
    nodes: list[n.Node] = []
    for node in region:
        if _is_single(node) and (first := next(filter(_is_single, reversed(nodes)), None)):
            between = nodes[nodes.index(first) + 1 :]
            if _can_join(first, node) and all(_can_wait(sdfg, first, x) for x in between):
                start = {axis.name: axis.start for axis in first.axes}
                body = (*(x.substitute(start) for x in first.body), *node.body)
                node = node.but(body=body, threads=max(first.threads, node.threads))
                nodes.remove(first)
        nodes.append(node)
    return nodes


def _can_join(*pair: n.Map) -> bool:
    """Whether to fuse two such kernels. In a block, a sequential loop would need many barriers."""
    serial = [kernel for kernel in pair if not block_maps(kernel)]
    has_loops = any(x.contains(n.Scope, n.While, n.Nested) for k in serial for x in k.body)
    return len(serial) == 2 or not (has_loops or pair[0].threads or pair[1].threads)


def _can_wait(sdfg: SDFG, kernel: n.Map, other: n.Node) -> bool:
    """Whether a kernel can be moved after another node."""
    if isinstance(other, n.Allocate) or (isinstance(other, n.Let) and not other.reads):
        return True
    if kernel.errors or other.errors or other.exits or other.contains(n.Bind, n.Attach):
        return False
    return not any(
        memory_of(sdfg, a.writes) & memory_of(sdfg, b.reads | b.writes)
        for a, b in ((kernel, other), (other, kernel))
    )


def _with_own_scalars(sdfg: SDFG, region: n.Region) -> n.Region:
    """Move a small temporary into the single-iteration kernel that is its only user."""
    for node in region if any(map(_is_single, region)) else ():
        if isinstance(node, n.Allocate) and is_small(sdfg, node.container):
            users = [x for x in region if node.container.name in x.names and x is not node]
            if len(users) == 1 and _is_single(kernel := users[0]):
                own = kernel.but(body=(node, *kernel.body))
                region = tuple(own if x is kernel else x for x in region if x is not node)
    return region


def insert_moves(sdfg: SDFG, target: str) -> SDFG:
    """Insert transfers around Python calls: their operands to the host, and their results back."""

    def around(node: n.Node) -> Iterable[n.Node] | None:
        if not isinstance(node, n.HostCall) or node.callee.runs_on_device(target):
            return None
        written = [memlet.container for memlet in node.written]
        if node.has(Effect.RUNS_USER_CODE):  # it may reach these by another route
            written += [container.name for container in sdfg.arguments]
        given = dict.fromkeys([*(memlet.container for memlet in node.arrays), *written])
        return [
            *(n.Move(name, Storage.HOST, source=node.source) for name in given),
            node,
            *(n.Move(name, Storage.DEVICE, source=node.source) for name in dict.fromkeys(written)),
        ]

    return sdfg.with_body(rewrite(sdfg.body, around, n.HostCall))
