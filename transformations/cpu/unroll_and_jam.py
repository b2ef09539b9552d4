"""Unroll-and-jam and outer-loop vectorisation: running a map's iterations in lockstep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.dependences import carried_containers
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, parallel, tiles_of, within_tile
from dataflow.ir.expr import at_most
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.nests import LONGEST_UNROLL
from dataflow.transformations.loops.parallelize import as_loops


def _strip_mine(sdfg: SDFG, node: n.Map, count: int, names: Names) -> tuple[n.Axis, n.Axis]:
    """Strip-mine the last axis, giving an axis over the tiles and an axis within a tile."""
    if not isinstance(count, int) or count < 2:
        raise ValueError(f"the number of iterations must be at least 2, not {count!r}")
    axis = node.axes[-1]
    if node.errors:
        raise Refused("The map holds a run-time check.", node.source, "Try hoist_checks first.")
    if node.contains(n.View, n.Bind, n.Attach, n.Barrier):
        what = "a barrier" if node.contains(n.Barrier) else "an alias of an array"
        raise Refused(f"The map holds {what}.", node.source)
    if axis.step != 1:
        raise Refused(f"The step of {stem(axis.name)} is not 1.", node.source)
    if has_ordered_writes(sdfg, node.body) or any(m.wcr for x in n.walk([node]) for m in x.outputs):
        cause = "The order in which values are combined must be kept."
        raise Refused(cause, node.source, "Lower first." if node.has_wcr else "")
    tile = tiles_of(axis, count, names)
    return tile, within_tile(axis, tile)


def _with_remainder(
    node: n.Map, tile: n.Axis, points: n.Axis, whole: n.Region, names: Names
) -> n.Map:
    """Build a map over tiles that runs `whole` for a full tile, else a remainder loop."""
    rest = clone([node.but(axes=(points,), schedule=n.Schedule.SEQUENTIAL)], names)
    branch = n.Branch(at_most(tile.index + tile.step, tile.stop), whole, rest, source=node.source)
    return node.but(axes=(*node.axes[:-1], tile), body=(branch,))


def _no_loop_to_jam(node: n.Map) -> Refused:
    cause = "No loop inside has the same bounds in all iterations."
    return Refused(cause, node.source, "Choose a map around a loop or a reduction.")


@transformation
def jam_in_lanes(sdfg: SDFG, node: n.Map, lanes: int = 8, whole: bool = False) -> SDFG:
    """Vectorise an outer map: run `lanes` iterations through its inner loops as SIMD lanes.

    This hides the latency of recurrences. With `whole`, a remainder loop takes the last tile, so
    the others have a fixed size. Safe because the map's iterations are independent.
    """
    names = sdfg.fresh_names()
    tile, points = _strip_mine(sdfg, node, lanes, names)
    own = points.but(stop=tile.index + lanes) if whole else points
    sinking = _Sinking(sdfg, node, own, lanes, names)
    body = tuple(sinking.region(node.body))
    if not any(isinstance(step, n.Loop) for step in body):
        raise _no_loop_to_jam(node)
    if whole:
        return sdfg.replace(node, _with_remainder(node, tile, points, clone(body, names), names))
    return sdfg.replace(node, node.but(axes=(*node.axes[:-1], tile), body=body))


class _Sinking:
    """Sinks the axis over lanes into the inner loops, by loop distribution and interchange.

    Each run of statements gets its own map over the lanes. A value that a later run needs gains an
    axis (scalar expansion).

        map i:                   map tile:
            s = 0                    map i in tile: s[i] = 0
            for k:         ->        for k:
                s += a[i, k]             map i in tile: s[i] += a[i, k]
    """

    def __init__(self, sdfg: SDFG, node: n.Map, axis: n.Axis, lanes: int, names: Names) -> None:
        self.sdfg, self.node, self.axis, self.names = sdfg, node, axis, names
        self.lanes, self.lane = Index.of(lanes), axis.index - axis.start
        self.varying = {axis.name, *memory_of(sdfg, node.writes), *node.containers}
        self.spilled: dict[str, Memlet] = {}
        self.widened: set[str] = set()

    def region(self, region: n.Region) -> Iterator[n.Node]:
        """Rewrite a region. Loops whose bounds are equal in all lanes stay outside the lanes."""
        run: list[n.Node] = []
        for position, node in enumerate(region):
            is_uniform = self.varying.isdisjoint(
                node.own_names - {*getattr(node, "accumulated", ())}
            )
            if isinstance(node, n.Let) and is_uniform:
                yield node
            elif (
                is_uniform
                and node.contains(n.Loop, n.Reduce)
                and isinstance(node, n.Scope)
                and not node.exits
            ):
                yield from self.in_lanes(run, region[position:])
                yield as_loops(node.but(body=tuple(self.region(node.body)), id=0))
                run = []
            else:
                run.append(node)
                self.varying.update(filter(None, [node.defines]))
        yield from self.in_lanes(run, ())

    def in_lanes(self, run: Sequence[n.Node], later: n.Region) -> Iterator[n.Node]:
        """Wrap a run of statements in a map over the lanes, and expand what `later` needs."""
        needed, body = frozenset().union(*(node.names for node in later)), list[n.Node]()
        used = frozenset().union(*(node.names for node in run))
        body += [n.Let(name, slot) for name, slot in self.spilled.items() if name in used]
        for node in run:
            if isinstance(node, n.Allocate) and node.defines in needed:
                yield node.but(container=self.wider(node.container))
                self.widened.add(node.container.name)
                continue
            body.append(
                map_memlets(node, self.widened, lambda m: m.but(index=(*m.index, self.lane)))
            )
            if isinstance(node, n.Let) and node.name in needed:
                array = self.wider(Container(self.names.fresh(node.name), node.value.dtype))
                yield n.Allocate(array, source=node.source)
                self.spilled[node.name] = array[self.lane,]
                body.append(n.Tasklet(array[self.lane,], node.symbol, source=node.source))
        into = [name for name in self.node.accumulated if name in used]
        if body:
            yield from clone(parallel([self.axis], body, into, source=self.node.source), self.names)

    def wider(self, container: Container) -> Container:
        """Add an axis over the lanes to a container."""
        if not self.varying.isdisjoint(container.names - {container.name}):
            cause = f"The size of {stem(container.name)} differs between iterations."
            raise Refused(cause, self.node.source, "Try hoist_buffer first.")
        return Container.dense(container.name, container.dtype, (*container.shape, self.lanes))


@transformation
def unroll_and_jam(sdfg: SDFG, node: n.Map, factor: int = 4) -> SDFG:
    """Unroll a map by `factor`, and fuse (jam) the copies of each loop inside it.

    What all copies read is then loaded once, as the vector is in a matrix-vector product. Safe
    because the map's iterations are independent.
    """
    names = sdfg.fresh_names()
    tile, points = _strip_mine(sdfg, node, factor, names)
    if factor > LONGEST_UNROLL:
        raise ValueError(f"factor must be at most {LONGEST_UNROLL}, not {factor}")
    values = ({points.name: tile.index + k} for k in range(factor))
    copies = [clone((x.substitute(value) for x in node.body), names) for value in values]
    facts = facts_at(sdfg, node).within((*node.axes[:-1], tile))
    body = tuple(_jam(sdfg, facts, node, copies))
    if len(body) == factor * len(node.body):
        raise _no_loop_to_jam(node)
    return sdfg.replace(node, _with_remainder(node, tile, points, body, names))


def _jam(sdfg: SDFG, facts: Facts, outer: n.Map, copies: Sequence[n.Region]) -> Iterator[n.Node]:
    """Interleave the unrolled copies of a body, and fuse the maps that have equal bounds."""
    for first, *others in zip(*copies, strict=True):
        maps = [x for x in (first, *others) if isinstance(x, n.Map) and len(x.axes) == 1]
        if not maps or len({x.axes[0].but(name="") for x in maps}) > 1:
            yield from (first, *others)
            continue
        (axis,) = maps[0].axes
        body = tuple(y.renamed({x.axes[0].name: axis.name}) for x in maps for y in x.body)
        into = [name for x in maps for name in x.accumulated]
        if not maps[0].writes.isdisjoint(outer.accumulated):  # the copies may now collide
            shared = tuple(
                x for x in body if isinstance(x, n.Accumulate) and x.writes & {*outer.accumulated}
            )
            is_plain = sum(bool(x.writes & {*outer.accumulated}) for x in body) == len(shared)
            into += carried_containers(sdfg, facts, axis, shared) if is_plain else outer.accumulated
        yield from parallel([axis], body, [*dict.fromkeys(into)], source=first.source)
