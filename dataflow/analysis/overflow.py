"""Makes index conditions safe from overflow: proofs use exact integers, but programs int64."""

from __future__ import annotations

from collections.abc import Iterable

from dataflow.analysis.bounds import Facts, inequalities
from dataflow.ir.expr import Op, all_of, apply, at_most, less, negate
from dataflow.ir.index import Index, when
from dataflow.ir.term import Expr

_LARGEST = 2**63 - 1
_SMALL = 2**60  # a few such numbers can be added up
_LONGEST_CHAIN = 16


def without_overflow(facts: Facts, condition: Expr) -> Expr | None:
    """Rewrite a condition so that int64 gives its exact value, or return None if that fails."""
    match condition:
        case Op("logical_and" | "logical_or" | "logical_not", args):
            parts = [part for arg in args if (part := without_overflow(facts, arg))]
            return apply(condition.operator, *parts) if len(parts) == len(args) else None
        case Op(_, (Index() as left, Index() as right)) if _fit(facts, left, right):
            return condition
        case Op("not_equal"):
            same = without_overflow(facts, negate(condition))
            return same and negate(same)
        case Op():
            gaps = inequalities(condition)
            parts = [part for gap in gaps if (part := _nonnegative(facts, gap))]
            return all_of(*parts) if len(parts) == len(gaps) else None
    return condition


def if_no_overflow(facts: Facts, indices: Iterable[Index], value: Index, otherwise: Index) -> Index:
    """Select `value`, or `otherwise` if a symbol of `indices` is large enough to overflow."""
    for x in map(Index.of, sorted({name for i in indices for name in _unbounded(facts, i)})):
        value = when(when(x, _SMALL - x, _SMALL + x), value, otherwise)
    return value


def are_far_from_overflow(facts: Facts, index: Index) -> bool:
    """Return whether all the symbols of an index are proved to be much smaller than 2**63."""
    return not _unbounded(facts, index)


def _is_within(facts: Facts, index: Index, limit: int) -> bool:
    return facts.nonnegative(limit - index) and facts.nonnegative(index + limit + 1)


def _unbounded(facts: Facts, index: Index) -> list[str]:
    """List the symbols of an index that are not proved to be far from overflow."""
    return [name for name in sorted(index.names) if not _is_within(facts, Index.of(name), _SMALL)]


def _fit(facts: Facts, *indices: Index) -> bool:
    return all(not _unbounded(facts, i) or _is_within(facts, i, _LARGEST) for i in indices)


def _nonnegative(facts: Facts, gap: Index) -> Expr | None:
    """Write `gap >= 0` with each symbol that may be huge alone on its side, if possible."""
    names = _unbounded(facts, gap)
    rising = [Index.of(name) for name in names if gap.slope(name) == 1]
    falling = [Index.of(name) for name in names if gap.slope(name) == -1]
    match len(names), rising, falling:
        case 1, [high], []:
            return at_most(high - gap, high)
        case 1, [], [low]:
            return at_most(low, gap + low)
        case 2, [high], [low]:
            distance = (high - low - gap).constant
            if distance is not None and abs(distance) <= _LONGEST_CHAIN:
                return _exceeds(high, low, distance)
    return None


def _exceeds(high: Index, low: Index, distance: int) -> Expr:
    """Write `low + distance <= high` as a chain in which each step rules out the next overflow."""
    if distance <= 0:
        return negate(_exceeds(low, high, 1 - distance))
    return all_of(*(less(low + step, high) for step in range(distance)))
