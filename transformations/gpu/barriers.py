"""Thread blocks: the legality of block maps, and barrier insertion."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.kernels import (
    atomically_updated,
    block_maps,
    is_block_map,
    kernel_around,
    kernels,
)
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rectangular, rewrite, split
from dataflow.ir.memory import Storage
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.loops.reductions import accumulate_locally, updates


def legal_block_map(sdfg: SDFG, node: n.Map) -> SDFG:
    """Legalise a map that is divided among the threads of a block, or refuse it.

    Its bounds must be known on entry, and it must reduce into scalars that are private to each
    thread.
    """
    if any(map(is_block_map, sdfg.ancestors(node))):
        raise Refused("An outer map uses the block's threads already.", node.source)
    if (count := rectangular(node.axes)) < len(node.axes):
        return sdfg.replace(node, split(node, count))
    kernel = kernel_around(sdfg, node)
    assert kernel
    if not isinstance(node, n.Reduce):
        return sdfg
    atomic = atomically_updated(kernel)
    if not (node.atomic and set(node.accumulators) <= atomic):
        with suppress(Refused):
            return accumulate_locally(sdfg, node)
    for name in set(node.accumulators) - atomic:
        updates(sdfg, node, name)
        is_stored = any(name in x.writes - {*x.accumulated} for x in block_maps(kernel))
        if sdfg.containers[name].shape or name not in kernel.inner_names or is_stored:
            cause = f"The threads cannot each have their own {stem(name)}."
            raise Refused(cause, node.source, "Try split_reduction.")
    return sdfg


class _SharedAccess(NamedTuple):
    """An access to memory that the threads of a block share."""

    memory: str
    writes: bool
    by_one: bool  # outside block maps, the first thread does all the storing


_Pending = frozenset[_SharedAccess]  # since the last barrier


def insert_barriers(sdfg: SDFG) -> SDFG:
    """Insert a barrier wherever two threads of a block could otherwise race on memory."""
    sdfg = sdfg.with_body(rewrite(sdfg.body, lambda x: [] if isinstance(x, n.Barrier) else None))
    for kernel in filter(block_maps, kernels(sdfg)):
        body, _ = _Barriers(sdfg, kernel).region(kernel.body, frozenset())
        sdfg = sdfg.replace(kernel, kernel.but(body=body))
    return sdfg


class _Barriers:
    """A forward dataflow analysis of one kernel, which tracks accesses since the last barrier."""

    def __init__(self, sdfg: SDFG, kernel: n.Map) -> None:
        self.sdfg = sdfg
        common = (Storage.SHARED, Storage.DEVICE)
        self.common = frozenset(
            name
            for name in memory_of(sdfg, kernel.writes) - set(kernel.accumulated)
            if sdfg.containers[name].storage in common
        )

    def touches(self, node: n.Node, is_whole: bool) -> _Pending:
        """The accesses of a node: with its regions if `is_whole`, else just its own reads."""
        reads = node.reads if is_whole else frozenset(m.container for m in node.inputs)
        written = memory_of(self.sdfg, node.writes) & self.common if is_whole else set()
        by_one = not node.regions and any(
            self.sdfg.containers[name].storage is not Storage.REGISTER for name in node.writes
        )
        read = memory_of(self.sdfg, reads) & self.common
        return frozenset(_SharedAccess(name, name in written, by_one) for name in read | written)

    def region(self, region: n.Region, pending: _Pending) -> tuple[n.Region, _Pending]:
        """Insert barriers in a region. Give it with the accesses that are pending at its end."""
        nodes: list[n.Node] = []
        for node in region:
            is_whole = is_block_map(node) or not node.regions
            own = self.touches(node, is_whole)
            if any(_may_race(a, b) for a in own for b in pending):
                nodes.append(n.Barrier())
                pending = frozenset()
            pending |= own
            if not is_whole:
                node, pending = self.inside(node, pending)
            nodes.append(node)
        return tuple(nodes), pending

    def inside(self, node: n.Node, pending: _Pending) -> tuple[n.Node, _Pending]:
        """Insert barriers in the regions of a node. A loop is iterated to a fixed point."""
        if any(child.exits for child in node.children) and not isinstance(node, n.Branch):
            # It may be left from anywhere, even ahead of its first barrier.
            after = pending | self.touches(node, is_whole=True)
        else:
            after = frozenset()
        while True:
            done = [self.region(inner, pending) for inner in node.regions]
            left = frozenset().union(*(rest for _, rest in done))
            if not isinstance(node, n.Scope | n.While) or left <= pending:
                break
            pending |= left  # the next iteration follows this one
        bodies = dict(zip(node.region_fields, (body for body, _ in done), strict=True))
        if isinstance(node, n.Scope):  # it may have no iterations
            after |= pending
        return node.but(**bodies), left | after


def _may_race(first: _SharedAccess, second: _SharedAccess) -> bool:
    """Whether two accesses may race: one writes, and they may be by different threads."""
    is_same = first.memory == second.memory and (first.writes or second.writes)
    return is_same and not (first.by_one and second.by_one)
