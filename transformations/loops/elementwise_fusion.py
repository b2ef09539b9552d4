"""Fusion of elementwise maps in one batch, before anything else looks at them.

The frontend emits one map and one temporary for each ufunc. A producer joins the map that
post-dominates it, which is the one that all uses of its elements end up in. So an expression DAG
becomes one map in time linear in its size, and a shared term is computed once.

    map i: t[i] = a[i] + 1              map k:
    map j: u[j] = t[j] * t[j]     =>        let t = a[k] + 1
    map k: v[k] = u[k] / t[k]               v[k] = (t * t) / t
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dataflow.analysis.aliases import escaping, has_views, memory_of
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rewrite_regions
from dataflow.ir.effects import FENCE
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen
from dataflow.transformations.loops.producers import iteration_of, sole_store, writes_every_element
from dataflow.transformations.simplify.value_numbering import MAX_DEPTH


class _Use(Frozen):
    """A read of a temporary, as it would be in the map at position `root` of the region."""

    root: int | None  # None if the reader is no elementwise map
    element: Memlet | None = None


def fuse_elementwise(sdfg: SDFG) -> SDFG:
    """Inline each temporary of which one later elementwise map needs one element an iteration.

    Safe when only its producer writes the temporary, and nothing writes what that reads until the
    consumer has run.
    """
    if sdfg.derived(has_views):
        return sdfg
    return sdfg.with_body(rewrite_regions(sdfg.body, lambda region: _fused(sdfg, region)))


def _store_of(node: n.Node) -> n.Tasklet | None:
    """Return the one store of an elementwise map, or None for any other node."""
    if type(node) is not n.Map or node.schedule is not n.Schedule.UNSCHEDULED:
        return None
    store = sole_store(node.body)
    return store if store and not store.output.wcr else None


def _fused(sdfg: SDFG, region: n.Region) -> Iterator[n.Node]:
    """Yield the nodes of a region, with each group of producers merged into its root."""
    if sum(type(node) is n.Map for node in region) < 2:
        yield from region
        return
    members, counts, absorbed = _partition(sdfg, region)
    for position, node in enumerate(region):
        if position in members:
            yield _merged(node, members[position][::-1], counts)
        elif node not in absorbed and node.defines not in counts:
            yield node


_Member = tuple[n.Map, dict[str, Index]]  # a producer, and its axes in terms of its root's


class _Partition(NamedTuple):
    members: dict[int, list[_Member]]  # the producers of the root at each position, last first
    counts: dict[str, int]  # the number of reads of each temporary that goes
    absorbed: set[n.Node]  # the producers that go: the members, and those that nothing reads


def _partition(sdfg: SDFG, region: n.Region) -> _Partition:
    """Scan a region backwards, and find the root that each producer can join."""
    allocated = {x.container.name for x in region if isinstance(x, n.Allocate)}
    private = allocated - sdfg.derived(escaping)
    first_use: dict[str, n.Node] = {}
    for node in region:
        for name in node.names & private - {node.defines}:
            first_use.setdefault(name, node)
    uses: dict[str, list[_Use]] = defaultdict(list)
    next_write: dict[str, int] = {}
    next_fence = len(region)
    members: dict[int, list[_Member]] = defaultdict(list)
    counts: dict[str, int] = {}
    absorbed: set[n.Node] = set()

    def is_dead(producer: n.Node, name: str) -> bool:
        return first_use.get(name) is producer and not uses[name] and name not in next_write

    def sole_use(producer: n.Map, store: n.Tasklet) -> _Use | None:
        """Return the one use of a producer's output, if the producer can be inlined there."""
        name = store.output.container
        if first_use.get(name) is not producer or name in next_write or name in producer.reads:
            return None
        use, *others = set(uses[name]) or [_Use(None)]
        if others or use.root is None or use.element is None or use.root > next_fence:
            return None
        if any(next_write.get(x, len(region)) <= use.root for x in memory_of(sdfg, producer.reads)):
            return None
        container, root = sdfg.containers[name], region[use.root]
        # A broadcast or a gather would compute an element many times.
        axes = {name for index in use.element.index for name in index.names} & root.inner_names
        is_once = axes == set(root.binds) and len(root.binds) <= len(producer.axes)
        is_exact = is_once and use.element == container[use.element.index]
        return use if is_exact and writes_every_element(sdfg, producer, store) else None

    for position, node in reversed(list(enumerate(region))):
        if (store := _store_of(node)) is None:
            for name in node.names & private:
                uses[name].append(_Use(None))
        elif is_dead(node, name := store.output.container):
            counts[name] = 0  # dead: its reads must not keep other producers from their roots
            absorbed.add(node)
            continue
        else:
            assert isinstance(node, n.Map)
            root, point = position, {}
            if (use := sole_use(node, store)) and use.root is not None and use.element:
                root, point = use.root, iteration_of(node, store, use.element)
                members[root].append((node, point))
                counts[name] = len(uses[name])
                absorbed.add(node)
            for memlet in (m for inner in node.body for m in inner.inputs):
                if memlet.container in private:
                    uses[memlet.container].append(_Use(root, memlet.substitute(point)))
            if root != position:
                continue
        next_write |= dict.fromkeys(memory_of(sdfg, node.writes), position)
        next_fence = position if node.has(*FENCE) else next_fence
    return _Partition(dict(members), counts, absorbed)


def _merged(root: n.Node, members: list[_Member], counts: dict[str, int]) -> n.Node:
    """Return the root map, with the bodies of its producers before its own."""
    values: dict[str, Expr] = {}
    body: list[n.Node] = []

    def forwarded(node: n.Node) -> n.Node:
        return node.map_values(lambda x: map_memlets(x, values, lambda m: values[m.container]))

    for producer, point in members:
        *lets, store = (forwarded(node.substitute(point)) for node in producer.body)
        assert isinstance(store, n.Tasklet)
        name = store.output.container
        body += lets
        if counts[name] == 1 and getattr(store.value, "depth", 0) < MAX_DEPTH:
            values[name] = store.value
        else:
            body.append(let := n.Let(name, store.value, source=store.source))
            values[name] = let.symbol
    return root.but(body=(*body, *map(forwarded, root.children)))
