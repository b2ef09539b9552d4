"""Applying a hard schedule: strip mining, which keeps the order, then a proved interchange."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.legality import perfect_nest
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import split
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.loops.nests import interchange
from dataflow.transformations.loops.parallelize import loop_to_map
from dataflow.transformations.recipes.format import Part
from dataflow.transformations.recipes.patterns import axes_of, scopes_in


def bands(region: n.Region) -> Iterator[list[n.Scope]]:
    """Yield the perfect nests of a region. Axes can be interchanged only within one."""
    for scope in scopes_in(region):
        yield (band := perfect_nest(scope))
        yield from bands(band[-1].body)


def ordered(
    sdfg: SDFG, label: str, letters: Mapping[str, str], schedule: Sequence[Part]
) -> tuple[SDFG, dict[Part, str]]:
    """Split and reorder the axes of the kernel under `label`. Also give each part's symbol."""
    body, symbols = sdfg.binder(label).body, dict[Part, str]()
    if any(isinstance(x, n.Map) and x.schedule is not n.Schedule.UNSCHEDULED for x in n.walk(body)):
        raise Refused("The kernel has a schedule already.")
    if {part.axis for part in schedule} != set(own := [letters[a.name] for a in axes_of(body)]):
        raise Refused(f"The schedule does not list just the kernel's axes, {', '.join(own)}.")
    for band in bands(body):
        axes = {letters[axis.name]: axis.name for scope in band for axis in scope.axes}
        parts = [part for part in schedule if part.axis in axes]
        inner = {letters[axis.name] for axis in axes_of(band[-1].body)}
        if early := [p for p in schedule[: schedule.index(parts[-1])] if p.axis in inner]:
            raise Refused(f"{early[0]} cannot go outside {parts[-1]}: a statement lies between.")
        old: dict[Part, str] = {}
        for letter, name in axes.items():
            sdfg, made = _split(sdfg, name, [part for part in parts if part.axis == letter])
            old |= made
        if (order := [list(old).index(part) for part in parts]) != sorted(order):
            sdfg = interchange(sdfg, sdfg.binder(next(iter(old.values()))), order)
        symbols |= old
    return sdfg, symbols


def _split(sdfg: SDFG, name: str, parts: Sequence[Part]) -> tuple[SDFG, dict[Part, str]]:
    """Strip-mine an axis into its parts. The last keeps the symbol, and stops at the axis's end."""
    if len(parts) == 1:
        return sdfg, {parts[0]: name}
    sdfg = isolated(sdfg, name)
    if list(parts) != sorted(parts, key=lambda part: -part.divisor):
        if isinstance(loop := sdfg.binder(name), n.Loop):
            sdfg = loop_to_map(sdfg, loop)
        require_any_order(sdfg, sdfg.binder(name))
    scope, names = sdfg.binder(name), sdfg.fresh_names()
    (axis,), (*leading, last), facts = scope.axes, parts, facts_at(sdfg, scope)
    digits, offset = [], ZERO
    for part in leading:
        span = Index.of(part.modulus) if part.modulus else axis.size
        count = facts.simplified((span + part.divisor - 1) // part.divisor)
        digits.append(n.Axis.over(names.fresh(f"{stem(name)}_part"), count))
        offset += part.divisor * digits[-1].index
    start, nearest = axis.value_at(offset), minimum if axis.step > 0 else maximum
    stop = nearest(start + axis.step * last.modulus, axis.stop) if last.modulus else axis.stop
    stop = facts.within(digits).simplified(stop)
    nest = scope.but(axes=(n.Axis(name, start, stop, axis.step * last.divisor),))
    for digit in reversed(digits):
        nest = scope.but(axes=(digit,), body=(nest,), id=0)
    symbols = [*(digit.name for digit in digits), name]
    return sdfg.replace(scope, nest), dict(zip(parts, symbols, strict=True))


def isolated(sdfg: SDFG, name: str) -> SDFG:
    """Expand the scope that binds an axis into one scope for each of its axes."""
    scope = sdfg.binder(name)
    return sdfg.replace(scope, reduce(split, reversed(range(1, len(scope.axes))), scope))


def require_any_order(sdfg: SDFG, node: n.Map) -> None:
    if not has_any_order(sdfg, node):
        raise Refused("The order in which values are combined must be kept.", node.source)


def has_any_order(sdfg: SDFG, node: n.Map) -> bool:
    """Whether the iterations of a map or a reduction may run in any order."""
    return not (node.accumulated and has_ordered_writes(sdfg, node.body))
