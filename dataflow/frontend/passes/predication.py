"""Predication: a map over the true elements (hits) of a mask becomes a guarded map over all of it.

`a[m] = f(a[m])` is first built literally: list the hits, gather, compute and scatter. If hit `k`
only ever meets element `k` of arrays that have one element for each hit, nothing depends on the
numbering. Each such array then takes the shape of the mask, and the list is not needed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel, replace_factors, with_axes
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, Memlet, Shape, unravel
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term

if TYPE_CHECKING:
    from dataflow.frontend.core.emitter import Emitter

Repeats = tuple[Index | None, ...]  # the extents of the loops around a node, where they are known


@dataclass(frozen=True)
class Compaction:
    """A compacted mask: `hits` lists the row-major positions at which `flags` is true."""

    flags: Memlet
    hits: Memlet
    label: str  # of the nested graph that fills the list
    spellings: frozenset[Expr]  # of an element of the mask that the flags are a copy of
    rows: list[Shape] = field(default_factory=lambda: [()])  # the shapes that one hit has selected

    @property
    def count(self) -> Index:
        return self.hits.shape[0]

    def place(self, emitter: Emitter, hit: Index) -> Shape:
        """Return the coordinates in the mask of one hit."""
        return unravel(emitter.index(self.hits.at([hit]), "hit"), self.flags.shape)


class _NeedsList(Exception):
    """The numbering of the hits matters, or going through the whole mask would cost too much."""


def predicated(sdfg: SDFG, compactions: Sequence[Compaction]) -> SDFG:
    """Replace each compaction by predication, where that is legal and profitable."""
    # A later mask may be over the hits of an earlier one, whose axis it must not use to list them.
    for compaction in reversed(compactions):
        with suppress(_NeedsList):
            sdfg = sdfg.with_body(_Predicator(sdfg, compaction).region(sdfg.body, ()))
    return sdfg


class _Predicator:
    """Rewrites the uses of one compaction, or raises _NeedsList if it cannot."""

    def __init__(self, sdfg: SDFG, compaction: Compaction) -> None:
        self.sdfg, self.compaction, self.names = sdfg, compaction, sdfg.fresh_names()
        self.count = compaction.count
        self.compact = {
            name: node.container.shape.index(self.count)
            for name, node in sdfg.declarations.items()
            if isinstance(node, n.Allocate) and self.count in node.container.shape
        }
        self.views = {
            name
            for name, node in sdfg.declarations.items()
            if isinstance(node, n.View) and self._is_compact(node.base)
        }
        self.affected = {compaction.label, *self.count.names, *self.compact, *self.views}
        self.points: dict[Index, Shape] = {}  # the index into the mask that replaces a hit's number

    def _is_compact(self, memlet: Memlet) -> bool:
        return self.sdfg.resolve(memlet).container in self.compact

    def region(self, region: Iterable[n.Node], repeats: Repeats) -> n.Region:
        pending = list(region)[::-1]
        done: list[n.Node] = []
        while pending:
            match node := pending.pop():
                case n.Let(name, Memlet(container, _, (hit,))) if (
                    container == self.compaction.hits.container and hit in self.points
                ):
                    pending = [self._placed(later, name, self.points[hit]) for later in pending]
                case _:
                    done += self._node(node, repeats)
        return tuple(done)

    def _placed(self, node: n.Node, name: str, point: Shape) -> n.Node:
        """Replace the row-major position `name`, and its coordinates, by those of a point."""
        shape = self.compaction.flags.shape
        coordinates = dict(zip(unravel(Index.of(name), shape), point, strict=True))
        node = replace_factors(node, lambda call: coordinates.get(Index.of(call)))
        return node.substitute({name: Container.dense(name, INT64, shape).offset(point)})

    def _node(self, node: n.Node, repeats: Repeats) -> n.Region:
        """Rewrite one node.

        Compact arrays take the mask's shape, and the list of hits is dropped.
        """
        compaction = self.compaction
        if not self.points and self.affected.isdisjoint(node.names):
            return (node,)
        if compaction.label in node.binds or node.defines == compaction.hits.container:
            return ()
        match node:
            case n.View(declared) if declared.name in self.views:
                return ()
            case n.Allocate(old) if old.name in self.compact:
                shape = _spliced(old.shape, self.compact[old.name], compaction.flags.shape)
                return (node.but(container=Container.dense(old.name, old.dtype, shape)),)
            case n.Fill(output) | n.Transfer(output) if output.shape and self._is_compact(output):
                return self.region(self._as_map(node), repeats)
            case n.Map(axes) if any(axis == n.Axis.over(axis.name, self.count) for axis in axes):
                return self._over_mask(node, repeats)
        if self.points and node.outputs:
            if not any(Counter(repeats) <= Counter(row) for row in compaction.rows):
                raise _NeedsList
        if isinstance(node, n.Scope | n.While) and compaction.label not in node.names:
            repeats += tuple(a.stop for a in node.axes) if isinstance(node, n.Scope) else (None,)
        return (node.map_terms(self._term).map_regions(lambda r: self.region(r, repeats)),)

    def _as_map(self, node: n.Fill | n.Transfer) -> n.Region:
        """Expand a fill or a copy into a map, so that it can be predicated."""
        axes, index = axes_over(node.output.shape, self.names)
        if isinstance(node, n.Fill):
            value = node.value
        else:
            source, target = map(self.sdfg.resolve, (node.other_subset, node.output))
            if source.container == target.container or source.shape != target.shape:
                raise _NeedsList
            value = source.at(index)
        tasklet = n.Tasklet(node.output.at(index), value, source=node.source)
        return parallel(axes, [tasklet], source=node.source)

    def _over_mask(self, node: n.Map, repeats: Repeats) -> n.Region:
        """Turn a map over the hits into a map over the mask, with a branch on the flag."""
        flags, place = self.compaction.flags, [axis.stop for axis in node.axes].index(self.count)
        before, hit, after = node.axes[:place], node.axes[place], node.axes[place + 1 :]
        if self.points or hit.start != 0 or hit.step != 1:
            raise _NeedsList
        axes, point = axes_over(flags.shape, self.names)
        self.points = {hit.index: point}
        body = self.region(with_axes(node, after, node.body), (*repeats, *(a.stop for a in before)))
        self.points = {}
        test = n.Branch(flags.at(point), body, source=node.source)
        if hit.name in test.names:
            raise _NeedsList
        return with_axes(node, (*before, *axes), [test])

    def _term(self, term: Term) -> Any:
        """Index each compact array by the point in the mask rather than by the hit's number."""
        if not isinstance(term, Memlet):
            return term.rebuild(self._term)
        if not self._is_compact(term):
            return term
        memlet = self.sdfg.resolve(term)
        axis = self.compact[memlet.container]
        if memlet.shape or memlet.index[axis] not in self.points:
            raise _NeedsList
        return memlet.but(index=_spliced(memlet.index, axis, self.points[memlet.index[axis]]))


def _spliced(items: Shape, place: int, new: Shape) -> Shape:
    return (*items[:place], *new, *items[place + 1 :])
