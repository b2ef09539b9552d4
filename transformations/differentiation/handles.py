"""Elimination of handles, so that differentiation meets no aliases.

Where no write shows through another name, a handle becomes an array and its binds become copies.
Elsewhere the arrays that it may refer to are placed in an arena, and it becomes an offset.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import networkx

from dataflow.analysis.aliases import HandleFlow, Pairs
from dataflow.analysis.bounds import LARGEST_SIZE, facts_at
from dataflow.analysis.solver import proves
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import all_of, any_of, at_most, equal, less
from dataflow.ir.index import INT64, ZERO, Index, maximum, minimum, when
from dataflow.ir.memory import Container, Memlet, Storage, positions
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen
from dataflow.transformations.differentiation.arrays import Growable, packed_like
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.loops.parallelize import as_loops
from dataflow.transformations.simplify.views import redirected

_STALE = "<stale>"  # is paired with each name whose memory was written under another name
_OVERLAPS = (
    "an argument to differentiate has elements that share memory, as a broadcast array's do, and "
    "this variable may refer to it or to another array; pass a copy"
)


class Arena(Frozen):
    """A flat array without a bound, of which the first `used` elements are allocated."""

    array: Container
    used: Memlet


def alias_classes(sdfg: SDFG) -> list[set[str]]:
    """Group the handles with the containers that are bound or attached to them."""
    links = networkx.Graph()
    for node in sdfg.walk():
        if isinstance(node, n.Bind):
            links.add_edge(node.handle.container, node.target.container)
        elif isinstance(node, n.Attach):
            links.add_edge(node.handle.container, node.container.name)
        elif isinstance(node, n.Allocate) and node.container.storage is Storage.HANDLE:
            links.add_node(node.container.name)
    return list(networkx.connected_components(links))


class _Staleness(HandleFlow):
    """Finds the containers that may be used after a write to their memory under another name."""

    def __init__(self, sdfg: SDFG) -> None:
        super().__init__(sdfg)
        self.seen_stale: set[str] = set()

    def is_relevant(self, node: n.Node) -> bool:
        return True

    def after(self, node: n.Node, pairs: Pairs) -> Pairs:
        if not isinstance(node, n.Bind | n.Attach):
            used = {memlet.container for memlet in (*node.inputs, *node.outputs)}
            self.seen_stale.update(x for x in used if frozenset([x, _STALE]) in pairs)
            written = {memlet.container for memlet in node.outputs}
            others = {x for pair in pairs if pair & written for x in pair} - written - {_STALE, ""}
            pairs |= {frozenset([name, _STALE]) for name in others}
        return super().after(node, pairs)


def with_values_for_handles(sdfg: SDFG) -> SDFG:
    """Replace handles by arrays, in each alias class whose arrays have one shape and no sharing."""
    if not sdfg.contains(n.Bind, n.Attach):
        return sdfg
    (staleness := _Staleness(sdfg)).follow(sdfg.body, frozenset())
    users: dict[str, list[n.Bind | n.Attach]] = defaultdict(list)
    for node in sdfg.walk():
        if isinstance(node, n.Bind | n.Attach):
            users[node.handle.container].append(node)
    values: dict[str, Container] = {}
    for members in alias_classes(sdfg):
        handles = sorted(members & users.keys())
        found = {name: array for name in handles if (array := _value(sdfg, name, users[name]))}
        if len(found) == len(handles) and members.isdisjoint(staleness.seen_stale):
            values |= found

    def copying(node: n.Node) -> list[n.Node] | None:
        match node:
            case n.Allocate(container) if container.name in values:
                return [node.but(container=values[container.name])]
            case n.Bind(handle, target) if value := values.get(handle.container):
                return [n.Copy(value.whole, target.but(shape=value.shape), source=node.source)]
            case n.Attach(container, handle) if value := values.get(handle.container):
                own = packed_like(container, container.name)
                copy = n.Copy(own.whole, value.whole.but(shape=own.shape))
                return [step.but(source=node.source) for step in (n.Allocate(own), copy)]
        return None

    return sdfg.with_body(rewrite(sdfg.body, copying))


def _value(sdfg: SDFG, handle: str, users: list[n.Bind | n.Attach]) -> Container | None:
    """Return the array that can replace a handle, if all its arrays have one shape."""
    attached = next((x.container for x in users if isinstance(x, n.Attach)), None)
    if attached is None:
        return None
    visible = facts_at(sdfg, sdfg.declarations[handle]).bounds.keys()
    if not all(extent.names <= visible for extent in attached.shape):
        return None
    for node in users:
        shape = node.target.shape if isinstance(node, n.Bind) else node.container.shape
        if len(shape) != len(attached.shape):
            return None
        if not proves(facts_at(sdfg, node), all_of(*map(equal, shape, attached.shape))):
            return None
    return packed_like(attached.but(shape=tuple(maximum(x, 0) for x in attached.shape)), handle)


def with_arenas(sdfg: SDFG, names: Names, inputs: Collection[str]) -> tuple[SDFG, list[Arena]]:
    """Place each alias class in an arena, which nothing frees. `with_growth` must follow.

    An argument keeps its strides there. One of the `inputs` needs a place for each element.
    """
    arenas: dict[str, Arena] = {}
    start: list[n.Node] = []
    for members in alias_classes(sdfg):
        dtype, like = sdfg.containers[min(members)].dtype, min(members)
        array = Container.dense(names.fresh(like), dtype, (Index.of(LARGEST_SIZE),))
        used, nodes = variable(names, "used", ZERO)
        start += [*nodes, n.Allocate(array)]
        arenas |= dict.fromkeys(sorted(members), Arena(array, used))
    if not arenas:
        return sdfg, []
    arrays = [
        x for x in map(sdfg.containers.__getitem__, arenas) if x.storage is not Storage.HANDLE
    ]
    offsets = {array.name: names.fresh(array.name) for array in arrays}
    places = {x.name: _placed(x, arenas[x.name], Index.of(offsets[x.name])) for x in arrays}
    counters = {arena.used.container for arena in arenas.values()}

    def allocation(container: Container) -> list[n.Node]:
        used, first = arenas[container.name].used, Index.of(names.fresh("used"))
        reaches = [s * (x - 1) for x, s in zip(container.shape, container.strides, strict=True)]
        below, span = ZERO, container.size
        if container != packed_like(container, container.name):  # an argument, with any strides
            below = -sum((minimum(reach, 0) for reach in reaches), ZERO)
            span = below + sum((maximum(reach, 0) for reach in reaches), ZERO) + 1
        offset = n.Let(offsets[container.name], first + below)
        return [n.Let(str(first), used), offset, n.Tasklet(used, first + maximum(span, 0))]

    def place(node: n.Node) -> list[n.Node] | None:
        match node:
            case n.Allocate(container) if container.name in places:
                return allocation(container)
            case n.Allocate(container) if container.name in arenas:
                offset = Container(container.name, INT64)
                return [n.Allocate(offset), n.Tasklet(offset.whole, ZERO)]
            case n.Bind(handle, target):
                (offset_of_first,) = target.first.through(places[target.container]).index
                return [n.Tasklet(handle.but(dtype=INT64), offset_of_first)]
            case n.Attach(container, handle):
                return [n.Let(offsets[container.name], handle.but(dtype=INT64))]
            case n.Map() if not counters.isdisjoint(node.writes):
                return [as_loops(node)]
        return None

    source = next((x.source for x in sdfg.walk() if isinstance(x, n.Bind) and x.source), None)
    for argument in (x for x in sdfg.arguments if x.name in places):
        if argument.name in inputs:
            start.append(n.Check(_is_injective(argument), "ValueError", _OVERLAPS, source=source))
        start += [*allocation(argument), n.Copy(places[argument.name], argument.whole)]
    body = redirected(rewrite(sdfg.body, place), places)
    return sdfg.with_body((*start, *body)), list(dict.fromkeys(arenas.values()))


def _is_injective(container: Container) -> Expr:
    """Test that each stride steps over all that the strides no larger than it can reach."""
    axes = [(maximum(s, -s), x) for s, x in zip(container.strides, container.shape, strict=True)]
    tests = []
    for k, (step, extent) in enumerate(axes):
        others = (when(step - s, s * (x - 1), ZERO) for j, (s, x) in enumerate(axes) if j != k)
        tests.append(any_of(at_most(extent, 1), less(sum(others, ZERO), step)))
    return any_of(equal(container.size, 0), all_of(*tests))


def _placed(container: Container, arena: Arena, start: Index) -> Memlet:
    offset = container.offset(positions(len(container.shape)))
    return arena.array.whole.at([start + offset], container.shape)


def with_growth(region: n.Region, arenas: list[Arena], names: Names) -> n.Region:
    """Give each arena memory, which grows whenever its count of used elements is set."""
    for arena in arenas:
        storage = Growable.flat(names, arena.array.name, arena.array.dtype)
        region = tuple(_growing(region, arena, storage))
    return region


def _growing(region: n.Region, arena: Arena, storage: Growable) -> Iterator[n.Node]:
    name, current = arena.array.name, dict[str, str]()
    for node in region:
        if node.defines == name:
            yield from storage.create()
            continue
        grows = arena.used.container in node.writes
        if not current and name in (node.own_names if grows else node.names):
            container, attach = storage.attach()
            current = {name: container.name}
            yield from attach
        if not grows:
            yield node.renamed(current)
            continue
        yield _own_terms_renamed(node, current).map_regions(lambda x: _growing(x, arena, storage))
        if isinstance(node, n.Tasklet) and isinstance(node.value, Index) and node.value != 0:
            yield from storage.reserve(node.value)
        current = {}


def _own_terms_renamed(node: n.Node, renaming: Mapping[str, str]) -> n.Node:
    return node.map_terms(lambda term: term.renamed(renaming))
