"""Data dependence analysis: finds two accesses to one element that a new order would swap.

At least one of the two is a write. A query relates two iterations, of which the second has primed
symbols. Cheap tests come first, and the solver decides the rest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import aliases, has_views, memory_of
from dataflow.analysis.bounds import Facts
from dataflow.analysis.solver import System
from dataflow.ir import nodes as n
from dataflow.ir.expr import TRUE, all_of, any_of, equal, less, negate
from dataflow.ir.index import Call, Index
from dataflow.ir.memory import Memlet
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Signature
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen

E = TypeVar("E", bound=Expr)


def primed(name: str) -> str:
    """Return a symbol's name in the second of two iterations."""
    return f"{name}'"


def precedes(axis: n.Axis) -> Expr:
    """Return the condition that the first iteration is before the second on an axis."""
    first, second = axis.index, Index.of(primed(axis.name))
    return less(first, second) if axis.step > 0 else less(second, first)


def follows(axis: n.Axis) -> Expr:
    """Return the condition that the first iteration is after the second on an axis."""
    first, second = axis.index, Index.of(primed(axis.name))
    return less(second, first) if axis.step > 0 else less(first, second)


def together(axes: Iterable[n.Axis]) -> Expr:
    """Return the condition that two iterations agree on all these axes."""
    return all_of(*(equal(axis.index, Index.of(primed(axis.name))) for axis in axes))


def apart(axes: Iterable[n.Axis]) -> Expr:
    """Return the condition that two iterations differ on one of these axes."""
    return any_of(*(negate(together([axis])) for axis in axes))


def lexicographic(axes: Sequence[n.Axis], relation: Callable[[n.Axis], Expr]) -> Expr:
    """Return the condition that `relation` holds on the first axis where two iterations differ."""
    return any_of(*(all_of(together(axes[:k]), relation(axis)) for k, axis in enumerate(axes)))


class EffectDependence(Frozen):
    """A dependence through a side effect, a jump or a definition, and not through memory."""

    reason: str

    kind = "effect"
    distance = None

    def __str__(self) -> str:
        return f"{self.reason[0].upper()}{self.reason[1:]}."


class Dependence(Frozen):
    """Two accesses that may touch one element. Printing it finds a concrete example."""

    first: Access
    second: Access
    axes: tuple[n.Axis, ...]
    system: System | None  # None if they are to two containers that may share memory
    proved: bool
    signature: Signature  # gives the user's names to the example

    @property
    def kind(self) -> str:
        """Flow for a write and then a read, anti for the reverse, and output for two writes."""
        if not self.first.writes:
            return "anti"
        return "output" if self.second.writes else "flow"

    @property
    def distance(self) -> tuple[int, ...] | None:
        """The iterations between the two accesses along each axis, if that is proved constant."""
        if self.system is None or (point := self.system.example()) is None:
            return None
        gaps = [Index.of(primed(axis.name)) - axis.index for axis in self.axes]
        found = [gap.evaluate(defaultdict(int, point)) for gap in gaps]
        if not self.system.with_condition(negate(all_of(*map(equal, gaps, found)))).is_empty():
            return None
        return tuple(gap // axis.step for gap, axis in zip(found, self.axes, strict=True))

    def __str__(self) -> str:
        name = stem(self.first.memlet.container)
        if self.system is None:
            return f"{name} and {stem(self.second.memlet.container)} may be the same memory."
        first, second = ("writes" if a.writes else "reads" for a in (self.first, self.second))
        values = self.system.example() if self.proved else None
        if values is None:
            return f"Could not prove that no element of {name} is touched twice, once by a write."
        values = defaultdict(int, values)
        index = ", ".join(str(i.evaluate(values)) for i in self.first.memlet.index)
        element = f"{name}[{index}]" if index else name
        inner = {a.name for a in (*self.axes, *self.first.axes)}
        outer = (k for k in values if k not in inner and "'" not in k)
        given = [f"{self.signature.in_user_names(stem(k))}={values[k]}" for k in outer]
        one = self._actor(self.first, [values[a.name] for a in self.axes])
        other = self._actor(self.second, [values[primed(a.name)] for a in self.axes])
        opening = f"With {', '.join(given)}," if given else "For example,"
        return f"{opening} {one} {first} {element}, which {other} {second}."

    def _actor(self, access: Access, point: Sequence[int]) -> str:
        """Name the iteration or the line that makes an access, for the counterexample."""
        where = ", ".join(f"{stem(a.name)}={v}" for a, v in zip(self.axes, point, strict=True))
        line = f"line {access.source.line}" if access.source else "a node"
        if not where:
            return line
        is_one_line = self.first.source == self.second.source
        return f"iteration {where}" if is_one_line else f"iteration {where} of {line}"


def find_dependence(
    sdfg: SDFG,
    facts: Facts,
    first: Iterable[Access],
    second: Iterable[Access],
    axes: Sequence[n.Axis] = (),
    swapped: Expr = TRUE,
    commuting: Collection[str] = (),
    only_proved: bool = False,
) -> Dependence | None:
    """Find two accesses that forbid a new order. None means that it is proved there are none.

    `facts` hold outside both. Each runs over `axes`, the second with primed symbols. `swapped` is
    the condition on two iterations whose order changes, and must be false for equal ones. Writes
    that combine alike into the containers in `commuting` may be swapped. With `only_proved`, a
    dependence that is merely possible is ignored.
    """
    shared = sdfg.derived(aliases)
    by_container: dict[str, list[Access]] = defaultdict(list)
    for access in _distinct(sdfg, second):
        by_container[access.memlet.container].append(access)
    if not sdfg.derived(has_views):  # most accesses of a large kernel are to other memory
        touched = memory_of(sdfg, frozenset(by_container))
        first = [access for access in first if access.memlet.container in touched]
    for a in _distinct(sdfg, first):
        name = a.memlet.container
        same_memory = (name, *sorted(shared.get(name, ())))
        for b in (b for other in same_memory for b in by_container[other]):
            if not (a.writes or b.writes):
                continue
            if b.memlet.container != name:
                found: Dependence | None = Dependence(
                    a, b, tuple(axes), None, False, sdfg.signature
                )
            elif name in commuting and a.combiner and a.combiner == b.combiner:
                continue
            else:
                found = _dependence(sdfg, facts, a, b, tuple(axes), swapped)
            if found and (not only_proved or _is_certain(found)):
                return found
    return None


def _is_certain(found: Dependence) -> bool:
    """Return whether a dependence is proved, even by the facts that its own test had no need of."""
    return bool(found.proved and found.system and not found.system.with_every_fact().is_empty())


def _distinct(sdfg: SDFG, found: Iterable[Access]) -> list[Access]:
    """Return the accesses without repeats, as single elements of their base containers."""
    unique = {(a.memlet, a.writes, a.combiner, a.axes, a.conditions): a for a in found}
    resolved = ((access, sdfg.resolve(access.memlet)) for access in unique.values())
    return [(a if m is a.memlet else a.but(memlet=m)).elementwise() for a, m in resolved]


def _dependence(
    sdfg: SDFG, facts: Facts, a: Access, b: Access, axes: tuple[n.Axis, ...], swapped: Expr
) -> Dependence | None:
    """Test two accesses to one container: by constant distance, by injectivity, then by isl."""

    def is_fixed(name: str) -> bool:
        return name in facts.bounds

    pairs = list(zip(a.memlet.index, b.memlet.index, strict=True))
    if any((i - j).constant and all(map(is_fixed, i.names)) for i, j in pairs):
        return None
    if axes and (same := [i for i, j in pairs if i == j]):
        inner = a.axes if a.axes == b.axes else ()
        if {axis.name for axis in axes} <= _determined(facts, same, (*axes, *inner)):
            return None

    def prime(term: E) -> E:
        return term.renamed({name: primed(name) for name in term.names if not is_fixed(name)})

    ranges = [axis.condition for axis in axes]
    conditions = [*ranges, *a.domain, *map(prime, [*ranges, *b.domain]), swapped]
    conditions += [equal(i, prime(j)) for i, j in pairs]
    system = System(facts, conditions)
    if system.is_empty():
        return None
    iterators = {axis.name for axis in (*axes, *a.axes, *b.axes)}
    symbols = {name.rstrip("'") for condition in conditions for name in condition.names}
    known = all(is_fixed(name) or name in iterators for name in symbols)
    is_proved = a.certain and b.certain and known and not system.opaque
    return Dependence(a, b, axes, system, is_proved, sdfg.signature)


def _determined(facts: Facts, indices: list[Index], axes: Sequence[n.Axis]) -> set[str]:
    """Return the symbols that must be equal in two iterations if these indices are.

    This answers most queries without the solver. It also knows what the solver cannot: that the
    index map of a reshape is injective.
    """
    known = set(facts.bounds)
    digits = [axis for axis in axes if axis.start == 0 and axis.step == 1]
    pending = list(indices)
    for index in pending:  # grows: a quotient and its remainder give the dividend
        if (call := index.call) and call.function == "floordiv":
            dividend, divisor = call.args
            if Index.of(Call("mod", call.args)) in pending and divisor.names <= known:
                pending.append(dividend)
    for index in pending:  # grows
        unknown = index.names - known
        if len(unknown) == 1 and (slope := index.slope(*unknown)) is not None and slope.constant:
            known |= unknown
        for axis in digits:
            if axis.name in unknown and index.slope(axis.name) == 1 and axis.stop.names <= known:
                varying = Index({m: w for m, w in index.terms.items() if not known.issuperset(m)})
                if (higher := varying - axis.index) % axis.stop == 0:
                    known.add(axis.name)
                    pending.append(higher // axis.stop)
                    break
    return known


def carried_dependence(
    sdfg: SDFG,
    facts: Facts,
    axes: Sequence[n.Axis],
    body: n.Region,
    commuting: Collection[str] = (),
) -> Dependence | None:
    """Find a loop-carried dependence through memory between two iterations of a body."""
    touched = accesses(body)
    swapped = precedes(axes[0]) if len(axes) == 1 else apart(axes)
    return find_dependence(sdfg, facts, touched, touched, axes, swapped, commuting)


def carried_containers(sdfg: SDFG, facts: Facts, axis: n.Axis, body: n.Region) -> list[str]:
    """List the containers that carry a dependence between iterations of a body."""
    touched, found = accesses(body), []
    for name in sorted({access.memlet.container for access in touched if access.writes}):
        writes = [a for a in touched if a.writes and a.memlet.container == name]
        if find_dependence(sdfg, facts, writes, touched, [axis], apart([axis])):
            found.append(name)
    return found


def may_overlap(sdfg: SDFG, facts: Facts, first: Memlet, second: Memlet) -> bool:
    """Return whether two memlets may have an element in common."""
    a, b = ([Access(memlet, True, None, None)] for memlet in (first, second))
    return find_dependence(sdfg, facts, a, b) is not None
