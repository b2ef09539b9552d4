"""Segmented loops in the place of an array that is filled segment by segment, as by `np.repeat`."""

from __future__ import annotations

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, all_of, at_most
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.sdfg import SDFG
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.producers import sole_store

_IDEMPOTENT = ("minimum", "maximum", "logical_or", "logical_and")


class Segments(Frozen):
    """A map whose iteration `i` fills a temporary from `offsets[i]` to `offsets[i + 1]`."""

    producer: n.Map
    allocation: n.Allocate
    fill: n.Map
    store: n.Tasklet
    offset: Memlet  # where the current segment starts
    consumers: tuple[n.Map, ...]


@transformation
def inline_segments(sdfg: SDFG, producer: n.Map) -> SDFG:
    """Drop an array that is filled in segments, and make its readers loop over those segments.

    A scatter by `np.repeat`'s row numbers then becomes a sum for each row. Safe because adjacent
    segments, which a map keeps disjoint, visit each position once. A reader whose range they do not
    cover, which is tested at run time, fills the array for itself.
    """
    return with_segmented_loops(sdfg, segments(sdfg, producer))


def segments(sdfg: SDFG, producer: n.Map) -> Segments:
    """Describe a map as a fill in segments, or refuse if it cannot be inlined."""

    def refuse(cause: str) -> Refused:
        return Refused(cause, producer.source, "Simplify first. Try inline_producer.")

    if producer.schedule is not n.Schedule.UNSCHEDULED:
        raise refuse("The map is already scheduled.")
    if (parts := _fill_of(producer)) is None:
        raise refuse("The map does not fill an array in adjacent segments.")
    fill, store, offset = parts
    name, region = store.output.container, sdfg.place(producer).region
    array = sdfg.containers[name]
    match [node for node in region if name in node.names]:
        case [n.Allocate() as allocation, first, *readers] if first is producer and readers:
            is_own = allocation.container == array and name not in sdfg.derived(escaping)
        case _:
            is_own = False
    if not is_own or store.output != array[store.output.index]:
        raise refuse(f"{stem(name)} is not a temporary that this map begins.")
    life = region[region.index(producer) : region.index(readers[-1]) + 1]
    kept = memory_of(sdfg, producer.names & sdfg.containers.keys())
    if name in producer.reads or any(
        x.has(Effect.OPAQUE) or not kept.isdisjoint(memory_of(sdfg, x.writes)) for x in life[1:]
    ):
        raise refuse(f"{stem(name)}, or what it is computed from, changes before its last use.")
    consumers = dict.fromkeys(
        _consumer(sdfg, node, name) for node in n.walk(readers) if name in node.own_names
    )
    if None in consumers:
        raise refuse(f"{stem(name)} is not only read from end to end, by maps with a free order.")
    return Segments(producer, allocation, fill, store, offset, tuple(filter(None, consumers)))


def _fill_of(producer: n.Map) -> tuple[n.Map, n.Tasklet, Memlet] | None:
    """Return the inner map of a fill in segments, its store, and the load of its first position."""
    match producer.axes, producer.body:
        case (n.Axis(step=1) as axis,), (*lets, n.Map((n.Axis(step=1) as along,), body) as fill):
            store, loaded = sole_store(body), {x.symbol: x for x in lets if isinstance(x, n.Let)}
            if len(loaded) < len(lets) or not store or store.output.index != (along.index,):
                return None
            start, stop = (loaded.get(end) for end in (along.start, along.stop))
            if not (start and stop and isinstance(offset := start.value, Memlet)):
                return None
            is_adjacent = offset.substitute({axis.name: axis.index + 1}) == stop.value
            is_by_segment = offset.names & producer.inner_names == {axis.name}
            if is_adjacent and is_by_segment and not fill.accumulated:
                return fill, store, offset
    return None


def _consumer(sdfg: SDFG, node: n.Node, name: str) -> n.Map | None:
    """Return the map in whose body a node reads an array at the map's own index, or None.

    The index may be clamped to the array's end, as broadcasting leaves it.
    """
    owner, array = sdfg.parents[node], sdfg.containers[name]
    if not isinstance(owner, n.Map) or not node.value_fields:
        return None
    if owner.axes[1:] or owner.axes[0].step != 1 or has_ordered_writes(sdfg, owner.body):
        return None
    is_free = owner.schedule in (n.Schedule.UNSCHEDULED, n.Schedule.SEQUENTIAL)
    if not is_free or any(x.contains(n.Scope, n.While) for x in owner.body):
        return None
    place = owner.axes[0].index
    allowed = {array[place,], array[minimum(place, array.shape[0] - 1),]}
    return owner if allowed >= {m for m in node.inputs if m.container == name} else None


def with_segmented_loops(sdfg: SDFG, found: Segments) -> SDFG:
    """Replace each consumer by its two versions, and remove the producer and its array."""
    names = sdfg.fresh_names()

    def replaced(node: n.Node) -> n.Region | None:
        if node is found.producer or node is found.allocation:
            return ()
        if node not in found.consumers:
            return None
        assert isinstance(node, n.Map)
        is_covered = Container(names.fresh("is_covered"), BOOL).whole
        test = _coverage_test(found, node.axes[0], is_covered, names)
        nest = clone([_over_segments(found, node, names)], names)
        as_before = clone([found.allocation, *_sequential(found.producer, node)], names)
        return (*test, n.Branch(is_covered, nest, as_before, source=node.source))

    return sdfg.with_body(rewrite(sdfg.body, replaced))


def _coverage_test(found: Segments, axis: n.Axis, answer: Memlet, names: Names) -> n.Region:
    """Build the nodes that find whether the segments cover the range of a consumer's axis."""
    (over,), length = found.producer.axes, found.allocation.container.shape[0]
    offsets = (found.offset.substitute({over.name: x}) for x in (over.start, over.stop))
    ends = [n.Let(names.fresh("offset"), x) for x in offsets]
    start, stop = (Index.of(end.name) for end in ends)
    is_within = all_of(at_most(start, axis.start), at_most(axis.stop, minimum(stop, length)))
    return (
        n.Allocate(Container(answer.container, BOOL)),
        n.Tasklet(answer, FALSE),
        n.Branch(over.is_entered, (*ends, n.Tasklet(answer, is_within))),
    )


def _sequential(*nodes: n.Node) -> n.Region:
    """Schedule all maps sequentially: code that seldom runs should be short."""
    return rewrite(
        nodes, lambda x: [x.but(schedule=n.Schedule.SEQUENTIAL)] if isinstance(x, n.Map) else None
    )


def _over_segments(found: Segments, consumer: n.Map, names: Names) -> n.Node:
    """Build a nest that runs a consumer's body for each position of each segment."""
    (along,), (axis,) = found.fill.axes, consumer.axes
    value = n.Let(names.fresh(found.allocation.container.name), found.store.value)
    reading = (map_memlets(x, found.store.writes, lambda _: value.symbol) for x in consumer.body)
    body = (
        *found.fill.body[:-1],
        value,
        *(x.substitute({axis.name: along.index}) for x in reading),
    )
    part = along.but(start=maximum(along.start, axis.start), stop=minimum(along.stop, axis.stop))
    inner: n.Node = consumer.but(axes=(part,), body=body)
    if all(along.name not in x.names and _is_idempotent(x) for x in body):
        inner = n.Branch(part.is_entered, body, source=consumer.source)
    nest = (*found.producer.body[:-1], inner)
    if consumer.accumulated and consumer.writes - consumer.inner_names <= {*consumer.accumulated}:
        # Whether the segments still collide is left to the analysis of loops.
        return n.Loop(found.producer.axes, nest, source=consumer.source)
    return consumer.but(axes=found.producer.axes, body=nest)


def _is_idempotent(node: n.Node) -> bool:
    """Return whether running a node again, on the same values, changes nothing."""
    is_extreme = isinstance(node, n.Accumulate) and node.combiner.name in _IDEMPOTENT
    return is_extreme or isinstance(node, n.Let | n.Check)
