"""Producer inlining: computing an array's elements where they are read, without storing it."""

from __future__ import annotations

from collections import Counter

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.speculation import is_speculable
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, rewrite
from dataflow.ir.effects import OBSERVABLE, Effect
from dataflow.ir.expr import all_of, apply, equal
from dataflow.ir.index import Index, maximum
from dataflow.ir.memory import Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.sdfg import SDFG
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.fusion import positions_in_region
from dataflow.transformations.simplify.value_numbering import MAX_DEPTH


class Production(Frozen):
    """A map that defines a temporary by a formula, and the later nodes that read it."""

    producer: n.Map
    allocation: n.Node | None  # None if the last reader fills the array anew
    lets: n.Region
    store: n.Tasklet
    readers: n.Region


def production(sdfg: SDFG, producer: n.Map) -> Production:
    """Describe a map as the producer of a temporary, or refuse if it cannot be inlined."""

    def refuse(cause: str) -> Refused:
        return Refused(cause, producer.source, "Simplify first. Try fuse_maps.")

    body = _unmasked(sdfg, producer)
    if (store := sole_store(body)) is None:
        raise refuse("The map does more than compute one element in each iteration.")
    container = sdfg.containers[name := store.output.container]
    _, region, position = sdfg.place(producer)
    users = [node for node in region if name in node.names]
    allocation = users[0]
    is_local = isinstance(allocation, n.Allocate) and allocation.defines == name
    if not is_local or name in sdfg.derived(escaping):
        raise refuse(f"{stem(name)} is not a temporary of this region.")
    if users[1] is not producer:
        raise refuse(f"{stem(name)} is used before this map.")
    if name in producer.reads:
        raise refuse(f"The map reads {stem(name)} as well as writing it.")
    refill = next((k for k, x in enumerate(users) if k > 1 and _refills(sdfg, x, name)), None)
    if refill is not None:
        users = users[: refill + 1]
    readers = tuple(users[2:])
    if any(name in reader.writes for reader in users[2:refill]) or any(
        name in getattr(x, "accumulators", ()) for x in n.walk(users[2:refill])
    ):
        raise refuse(f"A later node writes {stem(name)} too.")
    if not writes_every_element(sdfg, producer, store):
        raise refuse(f"The map does not write all of {stem(name)}, element by element.")
    reads = [(node, m) for node in n.walk(readers) for m in node.inputs if m.container == name]
    if any(not node.value_fields or m != container[m.index] for node, m in reads):
        raise refuse(f"{stem(name)} is not only read element by element.")
    life = region[position + 1 : sdfg.place(users[-1]).position + 1]
    inputs = memory_of(sdfg, producer.reads)
    if life and _updates_in_place(sdfg, producer, store, life[-1]):
        life = life[:-1]
    for node in life if inputs else ():
        if node.has(Effect.OPAQUE) or not inputs.isdisjoint(memory_of(sdfg, node.writes)):
            raise refuse(f"What {stem(name)} is computed from changes before its last use.")
    return Production(producer, None if refill else allocation, body[:-1], store, readers)


def sole_store(body: n.Region) -> n.Tasklet | None:
    """Return the last node of a body if it is a store, and all the others only define symbols."""
    if body and isinstance(store := body[-1], n.Tasklet):
        return store if all(isinstance(node, n.Let) for node in body[:-1]) else None
    return None


def writes_every_element(sdfg: SDFG, producer: n.Map, store: n.Tasklet) -> bool:
    """Return whether a map's iterations correspond one to one to its output's elements."""
    container = sdfg.containers[store.output.container]
    spans = {a.index: a.size for a in producer.axes if a.start == 0 and a.step == 1}
    pairs = zip(store.output.index, container.shape, strict=True)
    moving = [(index, extent) for index, extent in pairs if extent != 1]
    return (
        sorted(str(index) for index, _ in moving) == sorted(producer.binds)
        and all(spans.get(index) in (extent, maximum(extent, 0)) for index, extent in moving)
        and store.output == container[store.output.index]
    )


def _updates_in_place(sdfg: SDFG, producer: n.Map, store: n.Tasklet, reader: n.Node) -> bool:
    """Return whether the inlined formula reads only the element written, as in `x += y`."""
    if type(reader) is not n.Map or (last := sole_store(reader.body)) is None:
        return False
    written = memory_of(sdfg, last.writes)
    old = [m for x in n.walk(producer.body) for m in x.inputs if memory_of(sdfg, m.names) & written]
    reads = (m for x in reader.body for m in x.inputs if m.container == store.output.container)
    points = [iteration_of(producer, store, read) for read in reads]
    return all(memlet.substitute(point) == last.output for point in points for memlet in old)


def iteration_of(producer: n.Map, store: n.Tasklet, element: Memlet) -> dict[str, Index]:
    """Return the values of the producer's indices at which it computes an element."""
    pairs = zip(store.output.index, element.index, strict=True)
    return {str(own): index for own, index in pairs if own.symbol in producer.binds}


def _unmasked(sdfg: SDFG, producer: n.Map) -> n.Region:
    """Return a producer's body without its mask, if the masked part is safe to speculate.

    The elements of a fresh array that a mask skips are undefined, so computing them is harmless.
    """
    match producer.body:
        case (*lets, n.Branch(_, then, ())):
            if is_speculable(sdfg, facts_at(sdfg, producer).within(producer.axes), (*lets, *then)):
                return (*lets, *then)
    return producer.body


def _refills(sdfg: SDFG, node: n.Node, name: str) -> bool:
    """Return whether a map overwrites a whole container after its reads, as `t += x` does."""
    if type(node) is not n.Map or not (store := sole_store(node.body)):
        return False
    return name in store.writes and writes_every_element(sdfg, node, store)


@transformation
def inline_producer(sdfg: SDFG, producer: n.Map) -> SDFG:
    """Compute each element of a temporary array where it is read, and drop the array.

    This is producer inlining, or forward substitution of an array. Safe when nothing else writes
    the array, and the inputs do not change until its last use. If a later map writes all of it
    again, the array stays for that one.
    """
    return inlined(sdfg, production(sdfg, producer))


def inlined(sdfg: SDFG, found: Production) -> SDFG:
    """Replace each read of a produced temporary by its formula, and remove the producer."""
    names, name = sdfg.fresh_names(), found.store.output.container

    def inline(node: n.Node) -> list[n.Node] | None:
        if not (reads := Counter(m for m in node.inputs if m.container == name)):
            return None
        lets, values = [], {}
        for memlet, count in reads.items():
            *needed, last = _computing(found, memlet, names)
            is_small = count == 1 and getattr(last.value, "depth", 0) < MAX_DEPTH
            lets += needed if is_small else [*needed, last]
            values[memlet] = last.value if is_small else last.symbol
        return [*lets, node.map_values(lambda v: map_memlets(v, [name], values.__getitem__))]

    new = {reader: rewrite([reader], inline) for reader in found.readers}
    new |= {node: () for node in (found.producer, found.allocation) if node}
    region = sdfg.place(found.producer).region
    nodes = (x for node in region for x in new.get(node, [node]))
    return sdfg.replace_region(found.producer, nodes)


def _computing(found: Production, element: Memlet, names: Names) -> list[n.Let]:
    """Return the definitions that compute one element. The last holds its value."""
    store, point = found.store, iteration_of(found.producer, found.store, element)
    lets = (*found.lets, n.Let(store.output.container, store.value, source=store.source))
    return [let.substitute(point) for let in clone(lets, names)]


@transformation
def merge_overwrite(sdfg: SDFG, producer: n.Map, patch: n.Map) -> SDFG:
    """Fold a map that overwrites some of an array with one value into the map that computed it.

    After `np.fill_diagonal`, the array then has one formula again, which can be inlined. Safe when
    nothing in between uses the array.
    """
    region, start, stop = positions_in_region(sdfg, producer, patch)
    store, fill = sole_store(producer.body), sole_store(patch.body)
    if not (store and fill and store.writes == fill.writes and len(patch.body) == 1):
        cause = "These are not two maps that each store one element of the same array."
        raise Refused(cause, patch.source, "Simplify first.")
    array, between = sdfg.containers[store.output.container], region[start + 1 : stop]
    if not writes_every_element(sdfg, producer, store) or fill.output != array[fill.output.index]:
        raise Refused(f"The first map does not write all of {stem(array.name)}.", producer.source)
    memory, later = memory_of(sdfg, store.writes), {node.defines for node in between}
    is_seen = any(memory & memory_of(sdfg, x.names) or x.has(*OBSERVABLE) for x in between)
    if is_seen or not later.isdisjoint(patch.names) or memory & memory_of(sdfg, producer.reads):
        raise Refused(f"{stem(array.name)} may be seen before it is overwritten.", patch.source)
    pairs = list(zip(fill.output.index, store.output.index, strict=True))
    point = {str(own): index for own, index in pairs if own.symbol in patch.binds}
    if patch.reads or len(point) < len(patch.axes):
        cause = "The second map reads memory, or an axis of it is not an index of the array."
        raise Refused(cause, patch.source, "Try fuse_maps.")
    conditions = [axis.condition.substitute(point) for axis in patch.axes]
    conditions += [equal(own.substitute(point), index) for own, index in pairs]
    value = apply("select", all_of(*conditions), fill.value.substitute(point), store.value)
    merged = producer.but(body=(*producer.body[:-1], store.but(value=value)))
    return sdfg.replace_region(producer, (*region[:start], merged, *between, *region[stop + 1 :]))
