"""Builds the reverse of a map, in which every read of the original has become an accumulation.

Accumulations into different arrays get maps of their own, which the optimiser can inline and fuse.
Those of a stencil are turned around into a gather, so that the adjoint of a stencil is a stencil.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from dataflow.analysis.bounds import Facts
from dataflow.analysis.cost import operations
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, parallel
from dataflow.ir.expr import all_of, apply
from dataflow.ir.index import maximum, when
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.loops.parallelize import as_loops
from dataflow.transformations.lower.wcr import reducing

_REPEATED = 40  # operations for each element that are worth repeating, to spare a pass over memory

Shift = tuple[int, ...]  # in iterations, along each axis


class _Term(NamedTuple):
    """An accumulation into the element that the iteration `shift` further on has as its own."""

    shift: Shift
    update: n.Accumulate


class AdjointMap:
    """The reverse of one map over rectangular axes."""

    def __init__(
        self, sdfg: SDFG, names: Names, facts: Facts, axes: Sequence[n.Axis], source: Source | None
    ) -> None:
        self.sdfg, self.names, self.facts = sdfg, names, facts
        self.axes, self.source = tuple(axes), source

    def nodes(self, body: n.Region) -> Iterator[n.Node]:
        groups = self._groups(body)
        updates = {term.update for terms in groups.values() for term in terms}
        rest = [node for node in body if node.outputs and node not in updates]
        if not groups:
            yield from self._nest(body)
            return
        stencils = {
            own: terms for own, terms in groups.items() if len({t.shift for t in terms}) > 1
        }
        others: list[list[n.Node]] = [
            [t.update for t in terms] for own, terms in groups.items() if own not in stencils
        ]
        parts: list[Sequence[n.Node]] = [
            *others,
            *([t.update] for terms in stencils.values() for t in terms),
            rest,
        ]
        repeated = sum(_cost(_with_inputs(body, part)) for part in parts) - _cost(body)
        if repeated <= _REPEATED * len(groups):
            for own, terms in stencils.items():
                yield from self._gathered(body, own, terms)
            for part in filter(None, [*others, rest]):
                yield from self._nest(_with_inputs(body, part))
            return
        values = dict.fromkeys(t.update.value for terms in stencils.values() for t in terms)
        stored = {value: self._temporary(value) for value in values}
        yield from (n.Allocate(container) for container, _ in stored.values())
        gathered = {term.update for terms in stencils.values() for term in terms}
        stores = (n.Tasklet(place, x, source=self.source) for x, (_, place) in stored.items())
        yield from self._nest((*(node for node in body if node not in gathered), *stores))
        for own, terms in stencils.items():
            loaded = [_Term(s, x.but(value=stored[x.value][1])) for s, x in terms]
            yield from self._gathered((), own, loaded)

    def _temporary(self, value: Expr) -> tuple[Container, Memlet]:
        shape = tuple(axis.size for axis in self.axes)
        container = Container.dense(self.names.fresh("term"), value.dtype, shape)
        return container, container[[(x.index - x.start) // x.step for x in self.axes]]

    def _groups(self, body: n.Region) -> dict[Memlet, list[_Term]]:
        """Group the accumulations that can leave a straight-line body, by their own element."""
        written: set[str] = set()
        for node in body:
            reads_own = any(memlet.container in written for memlet in node.inputs)
            if reads_own or not isinstance(node, n.Let | n.Check | n.Tasklet | n.Accumulate):
                return {}
            written |= node.writes
        fixed = {m.container for node in body for m in node.inputs}
        fixed |= {node.output.container for node in body if isinstance(node, n.Tasklet)}
        local = {node.name for node in body if isinstance(node, n.Let)}
        groups: dict[Memlet, list[_Term]] = defaultdict(list)
        for node in body:
            if isinstance(node, n.Accumulate) and node.output.container not in fixed:
                own, shift = self._unshifted(node.output, local)
                groups[own].append(_Term(shift, node))
        return groups

    def _unshifted(self, element: Memlet, local: set[str]) -> tuple[Memlet, Shift]:
        """Take the constant offsets out of an element that each axis moves along one dimension."""
        index, shift, moved = list(element.index), [], set()
        for axis in self.axes:
            places = [k for k, i in enumerate(index) if axis.name in i.names]
            slope = index[places[0]].slope(axis.name) if len(places) == 1 else None
            if not (slope and slope.constant and axis.step == 1) or element.names & local:
                return element, (0,) * len(self.axes)
            if places[0] in moved:
                return element, (0,) * len(self.axes)
            moved.add(places[0])
            shift.append(index[places[0]].terms.get((), 0) // slope.constant)
            index[places[0]] -= shift[-1] * slope.constant
        return element.but(index=tuple(index)), tuple(shift)

    def _nest(self, body: Sequence[n.Node]) -> n.Region:
        """Build a map that reduces where accumulations collide, or loops if it also reads those."""
        nodes = list(n.walk(body))
        combined = {x.output.container for x in nodes if isinstance(x, n.Accumulate)}
        plain = {m.container for x in nodes for m in x.inputs}
        plain |= {m.container for x in nodes if not isinstance(x, n.Accumulate) for m in x.outputs}
        whole = n.Map(self.axes, tuple(body), source=self.source)
        nest = reducing(self.sdfg, self.facts, whole, combined)
        levels = (x for x in n.walk([nest]) if isinstance(x, n.Reduce) and x not in nodes)
        is_ordered = any(plain.intersection(level.accumulators) for level in levels)
        return clone([as_loops(whole) if is_ordered else nest], self.names)

    def _gathered(self, body: n.Region, own: Memlet, terms: list[_Term]) -> Iterator[n.Node]:
        """Visit each element once, and sum the terms of the iterations that reach it.

        In the interior all of them do. One map for each axis takes both of its ends.
        """

        def computed(term: _Term) -> tuple[n.Region, Expr, Expr]:
            """Return a term's definitions, its value, and whether its iteration exists."""
            pairs = zip(self.axes, term.shift, strict=True)
            point = {axis.name: axis.index - shift for axis, shift in pairs}
            *lets, update = clone(_with_inputs(body, [term.update]), self.names)
            assert isinstance(update, n.Accumulate)
            exists = all_of(*(axis.condition for axis in self.axes)).substitute(point)
            return tuple(x.substitute(point) for x in lets), update.value.substitute(point), exists

        def adding(value: Expr) -> n.Node:
            return terms[0].update.but(output=own, value=value)

        shifts = list(zip(*(term.shift for term in terms), strict=True))
        interior, hull = [], []
        for axis, along in zip(self.axes, shifts, strict=True):
            interior.append(axis.but(start=axis.start + max(along), stop=axis.stop + min(along)))
            hull.append(axis.but(start=axis.start + min(along), stop=axis.stop + max(along)))
        parts = list(map(computed, terms))
        total = reduce(lambda x, y: apply("add", x, y), (value for _, value, _ in parts))
        inside = (*(let for lets, _, _ in parts for let in lets), adding(total))
        yield from clone(parallel(interior, inside, source=self.source), self.names)
        for k in (k for k, along in enumerate(shifts) if min(along) < max(along)):
            guarded = (n.Branch(test, (*lets, adding(x))) for lets, x, test in map(computed, terms))
            middle, skipped = interior[k], maximum(interior[k].stop - interior[k].start, 0)
            past = when(middle.index - middle.start, middle.index + skipped, middle.index)
            axes = (*interior[:k], hull[k].but(stop=hull[k].stop - skipped), *hull[k + 1 :])
            ends = tuple(node.substitute({middle.name: past}) for node in guarded)
            if k == len(axes) - 1:  # too short for lanes
                ends = parallel(axes[k:], ends, (), n.Schedule.SEQUENTIAL, self.source)
                axes = axes[:k]
            yield from clone(parallel(axes, ends, source=self.source), self.names)


def _with_inputs(body: Sequence[n.Node], stores: Sequence[n.Node]) -> list[n.Node]:
    """Return some stores of a straight-line body, after the symbols and checks that they need."""
    local = {node.name for node in body if isinstance(node, n.Let)}
    needed = {name for store in stores for name in store.names}
    for node in reversed(body):
        if node.defines in needed:
            needed |= node.names
    checks = (x for x in body if isinstance(x, n.Check) and x.names & local <= needed)
    kept = {*checks} if stores else set()
    return [*(node for node in body if node.defines in needed or node in kept), *stores]


def _cost(nodes: Sequence[n.Node]) -> int:
    return sum(map(operations, nodes))
