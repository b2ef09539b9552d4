"""Building and rewriting regions. An edit shares every node that it leaves unchanged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from dataflow.errors import Source
from dataflow.ir.index import FUNCTIONS, ZERO, Call, Index, maximum, minimum
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.names import Names, stem
from dataflow.ir.nodes import Axis, Loop, Map, Node, Reduce, Region, Schedule, defined_names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Term

T = TypeVar("T", bound=Term)


def rewrite(
    region: Iterable[Node], rule: Callable[[Node], Iterable[Node] | None], kind: type[Node] = Node
) -> Region:
    """Replace each node, innermost first, by the nodes that `rule` gives, unless it gives None.

    Nodes that hold none of this `kind` are left as they are.
    """
    result: list[Node] = []
    for node in region:
        if kind not in node.kinds:
            result.append(node)
            continue
        if node.region_fields:
            node = node.map_regions(lambda inner: rewrite(inner, rule, kind))
        new = rule(node)
        result += [node] if new is None else new
    return tuple(result)


def rewrite_regions(
    region: Region, rule: Callable[[Region], Iterable[Node]], kind: type[Node] = Node
) -> Region:
    """Replace each region that holds a node of this `kind` at any depth, innermost first."""

    def inside(node: Node) -> Node:
        if not (node.region_fields and kind in node.kinds):
            return node
        return node.map_regions(lambda inner: rewrite_regions(inner, rule, kind))

    return tuple(rule(tuple(map(inside, region))))


def map_memlets(term: T, containers: Collection[str], change: Callable[[Memlet], Any]) -> T:
    """Change the memlets on some containers, at any depth."""
    if not any(map(containers.__contains__, term.names)):
        return term
    if isinstance(term, Memlet):
        return change(term) if term.container in containers else term
    return term.rebuild(lambda part: map_memlets(part, containers, change))


def replace_factors(term: T, rule: Callable[[Call], Index | None]) -> T:
    """Replace the calls in all indices, outermost first, unless `rule` gives None."""

    def replaced(factor: str) -> Index:
        if not isinstance(factor, Call):
            return Index.of(factor)
        if (new := rule(factor)) is not None:
            return replace_factors(new, rule)
        return FUNCTIONS[factor.function](*(replace_factors(arg, rule) for arg in factor.args))

    if isinstance(term, Index):
        return term.map_factors(replaced)  # type: ignore[return-value]
    return term.rebuild(lambda part: replace_factors(part, rule))


def clone(region: Iterable[Node], names: Names) -> Region:
    """Copy some nodes, with fresh names for all that they define."""
    region = tuple(region)
    fresh = {name: names.fresh(name) for name in defined_names(region)}
    return rewrite((node.renamed(fresh) for node in region), lambda node: [node.but(id=0)])


def numbered(sdfg: SDFG) -> SDFG:
    """Give a unique id to each node that lacks one."""
    unused = itertools.count(1 + max((node.id for node in sdfg.walk()), default=0))
    seen = {0}

    def number(node: Node) -> Node:
        if node.id in seen:
            node = node.but(id=next(unused))
        seen.add(node.id)
        return node.map_regions(lambda region: map(number, region))

    return sdfg.with_body(map(number, sdfg.body))


def axes_over(
    shape: Shape, names: Names, order: Sequence[int] | None = None
) -> tuple[tuple[Axis, ...], tuple[Index, ...]]:
    """Make axes that visit a shape in `order`, and their index. An extent of 1 gets no axis."""
    axes, index = [], [ZERO] * len(shape)
    for position in range(len(shape)) if order is None else order:
        if shape[position] != 1:
            axes.append(Axis.over(names.fresh("ijklmn"[position % 6]), shape[position]))
            index[position] = axes[-1].index
    return tuple(axes), tuple(index)


def tiles_of(axis: Axis, size: int, names: Names) -> Axis:
    """Make the outer axis of a strip-mined axis, which steps `size` iterations at a time."""
    return axis.but(name=names.fresh(f"{stem(axis.name)}_tile"), step=axis.step * size)


def within_tile(axis: Axis, tiles: Axis) -> Axis:
    """Make the inner axis of a strip-mined axis, over the current one of its `tiles`."""
    nearest = minimum if axis.step > 0 else maximum
    return axis.but(start=tiles.index, stop=nearest(tiles.index + tiles.step, axis.stop))


def normalize(loop: Loop) -> Loop:
    """Make a loop whose step is not 1 count its iterations from 0, in the same order."""
    if (axis := loop.axis).step == 1:
        return loop
    body = tuple(node.substitute({axis.name: axis.value_at(axis.index)}) for node in loop.body)
    return loop.but(axes=(Axis.over(axis.name, axis.size),), body=body)


def parallel(
    axes: Sequence[Axis],
    body: Iterable[Node],
    accumulators: Sequence[str] = (),
    schedule: Schedule = Schedule.UNSCHEDULED,
    source: Source | None = None,
) -> Region:
    """Build a Map, or a Reduce if there are accumulators, or the bare body if no axes."""
    if not axes:
        return tuple(body)
    if accumulators:
        return (Reduce(tuple(axes), tuple(body), schedule, tuple(accumulators), source=source),)
    return (Map(tuple(axes), tuple(body), schedule, source=source),)


def with_axes(node: Map, axes: Sequence[Axis], body: Iterable[Node]) -> Region:
    """Build a map like `node` with other axes and another body, or the bare body if no axes."""
    return (node.but(axes=tuple(axes), body=tuple(body)),) if axes else tuple(body)


def reduction_nest(
    axes: Sequence[Axis],
    accumulators: Callable[[Axis], Sequence[str]],
    body: Iterable[Node],
    source: Source | None,
) -> Region:
    """Nest Maps and Reduces in the order of `axes`, given what each axis accumulates into."""
    nest = tuple(body)
    for into, run in itertools.groupby(reversed(axes), accumulators):
        nest = parallel(list(run)[::-1], nest, into, source=source)
    return nest


def split(node: Map, count: int) -> Map:
    """Split a map into one over its first `count` axes, around one over the others."""
    if count >= len(node.axes):
        return node
    return node.but(axes=node.axes[:count], body=(node.but(axes=node.axes[count:], id=0),))


def rectangular(axes: Sequence[Axis]) -> int:
    """Count the leading axes whose bounds do not depend on one another."""
    seen: set[str] = set()
    for axis in axes:
        if not seen.isdisjoint(axis.names):
            break
        seen.add(axis.name)
    return len(seen)
