"""Finds the indices of a kernel that 32 bits can hold, and a bound that tells when they do.

A GPU has no 64-bit integer unit, so wide address arithmetic can cost more than the memory traffic
that it serves. Sizes are symbols, so the bound is a formula, which the host evaluates at a launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from dataflow.analysis.kernels import block_maps
from dataflow.ir import nodes as n
from dataflow.ir.index import Call, Index, product
from dataflow.ir.sdfg import SDFG
from dataflow.support.frozen import Frozen

# A sum of positive multiples of products of powers of symbols. A power may be negative. A symbol
# `s` stands for `max(abs(s), 1)`.
Powers = tuple[tuple[str, int], ...]
Bound = dict[Powers, float]
_SMALL = 2**12
_MOST_DIVISORS = 8  # each takes a parameter of the kernel
_ONE: Bound = {(): 1.0}


class Narrowing(Frozen):
    """Some symbols and indices. `bound` limits the size of each, and of every partial result."""

    symbols: frozenset[str]
    indices: frozenset[Index]
    bound: Bound
    # What they are divided by and the host knows, so that it can supply the reciprocals.
    divisors: tuple[Index, ...] = ()


def narrowing(sdfg: SDFG, kernel: n.Map) -> Narrowing:
    """Choose a kernel's addresses, loop bounds and branch conditions, unless they involve data."""
    definitions = _definitions(kernel)
    from_data = kernel.inner_names - definitions.keys()
    indices = {index for index in _addressing(sdfg, kernel) if index.names.isdisjoint(from_data)}
    symbols = set().union(*(index.names for index in indices))
    symbols.update(axis for node in n.walk([kernel]) for axis in node.binds if axis in definitions)
    for name in reversed(definitions):
        if name in symbols:
            indices.update(parts := definitions[name])
            symbols.update(*(index.names for index in parts))
    for node in n.walk(kernel.body):
        if isinstance(node, n.Branch):
            compared = (term for term in node.condition.walk() if isinstance(term, Index))
            indices.update(x for x in compared if x.names <= symbols and _has_small_constants(x))

    bounds = _Bounds()
    for name, (first, *others) in definitions.items():
        if name in symbols:
            bounds.define(name, first, *others)
    for index in sorted(indices, key=str):
        bounds.of(index)
    divisors = _invariant_divisors(kernel, indices)
    return Narrowing(frozenset(symbols), frozenset(indices), bounds.largest, divisors)


def _invariant_divisors(kernel: n.Map, indices: set[Index]) -> tuple[Index, ...]:
    """List the symbolic divisors that are fixed for a launch: in indices, and of unravelling."""
    found = {axis.size for node in _parallel_maps(kernel) for axis in node.axes[1:]} & indices
    calls = (call for index in indices for call in index.calls)
    found |= {call.args[1] for call in calls if call.function in ("floordiv", "mod")}
    fixed = (x for x in found if x.names and x.names.isdisjoint(kernel.inner_names))
    return tuple(sorted(fixed, key=str)[:_MOST_DIVISORS])


def _parallel_maps(kernel: n.Map) -> list[n.Map]:
    return [kernel, *block_maps(kernel)]


def _has_small_constants(index: Index) -> bool:
    """A large one, as in a hash, would put the bound out of range for all arguments."""
    parts = (index, *(arg for call in index.calls for arg in call.args))
    return all(abs(weight) < _SMALL for part in parts for weight in part.terms.values())


def _definitions(kernel: n.Map) -> dict[str, tuple[Index, ...]]:
    """Give, in order, the symbols that follow from outer ones: by a value, or by a range."""
    found: dict[str, tuple[Index, ...]] = {}
    for node in n.walk([kernel]):
        own: dict[str, tuple[Index, ...]] = {}
        if isinstance(node, n.Scope):
            own = {axis.name: (axis.start, axis.stop, Index.of(axis.step)) for axis in node.axes}
        elif isinstance(node, n.Let) and isinstance(node.value, Index):
            own = {node.name: (node.value,)}
        for name, parts in own.items():
            if all(x in found for part in parts for x in part.names & kernel.inner_names):
                found[name] = parts
    return found


def _addressing(sdfg: SDFG, kernel: n.Map) -> Iterator[Index]:
    """Yield the offsets of a kernel's accesses, and the trip counts of its parallel maps."""
    for memlet in n.memlets(kernel.body):
        yield sdfg.containers[memlet.container].offset(memlet.first.index)
    for node in _parallel_maps(kernel):
        yield from (sizes := [axis.size for axis in node.axes])
        yield product(sizes)


class _Bounds:
    """Bounds the absolute values of indices, and keeps one bound that covers all it has made."""

    def __init__(self) -> None:
        self.inner: dict[str, Bound] = {}
        self.largest = _ONE

    def define(self, name: str, first: Index, *others: Index) -> None:
        """Add a symbol with a value, or with a start, a stop and a step, which may overshoot."""
        bound = _covering(_ONE, *map(self.of, (first, *others[:1])))
        self.inner[name] = _sum(bound, *map(self.of, others[1:]))
        self.largest = _covering(self.largest, self.inner[name])

    def of(self, index: Index) -> Bound:
        terms = []
        for monomial, weight in index.terms.items():
            term: Bound = {(): float(abs(weight))}
            for factor in monomial:  # each bound is at least 1, so this covers partial products
                term = _product(term, self._factor(factor))
            terms.append(term)
        self.largest = _covering(self.largest, total := _sum(*terms))
        return total

    def _factor(self, factor: str) -> Bound:
        if not isinstance(factor, Call):
            return self.inner.get(factor) or {((factor, 1),): 1.0}
        args = [self.of(arg) for arg in factor.args]
        if factor.function == "floordiv":
            return _sum(_product(args[0], self._reciprocal(factor.args[1])), _ONE)
        return _covering(_ONE, *args[factor.function in ("mod", "when") :])

    def _reciprocal(self, divisor: Index) -> Bound:
        """Bound 1 / abs(divisor). Generated code gives 0 for a division by zero."""
        if len(divisor.terms) != 1:
            return _ONE
        ((monomial, weight),) = divisor.terms.items()
        outer = [x for x in monomial if not isinstance(x, Call) and x not in self.inner]
        return {tuple((x, -outer.count(x)) for x in sorted(set(outer))): 1 / abs(weight)}


def _sum(*bounds: Bound) -> Bound:
    total: Bound = defaultdict(float)
    for powers, weight in (term for bound in bounds for term in bound.items()):
        total[powers] += weight
    return dict(total)


def _covering(*bounds: Bound) -> Bound:
    """Return a bound that is at least each of these."""
    largest: Bound = defaultdict(float)
    for powers, weight in (term for bound in bounds for term in bound.items()):
        largest[powers] = max(largest[powers], weight)
    return dict(largest)


def _product(first: Bound, second: Bound) -> Bound:
    def multiplied(left: Powers, right: Powers) -> Powers:
        exponents = dict(left)
        for name, exponent in right:
            exponents[name] = exponents.get(name, 0) + exponent
        return tuple(sorted(item for item in exponents.items() if item[1]))

    return _sum(*({multiplied(a, b): x * y} for a, x in first.items() for b, y in second.items()))
