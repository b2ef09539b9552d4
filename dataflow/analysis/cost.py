"""A rough cost model, for profitability decisions. Legality never depends on it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataflow.elementary.powers import is_small_exponent
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, value_of
from dataflow.ir.index import ONE, ZERO, Index, maximum
from dataflow.ir.memory import Memlet
from dataflow.ir.operators import OPERATORS, TRANSCENDENTAL
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Term

THREADING_WORK = 60_000  # operations: fewer are done before a second thread has woken
TYPICAL_EXTENT = 1000  # stands for a size that is not known
_UNKNOWN_TRIPS = 16
_SMALL_POWER = 8


def _cost(operation: Op) -> int:
    return _SMALL_POWER if _is_small_power(operation) else OPERATORS[operation.operator].cost


def _is_small_power(operation: Op) -> bool:
    """Return whether it is a float power that takes just a few products."""
    if operation.operator != "power" or operation.dtype.char not in "fd":
        return False
    exponent = value_of(operation.args[1])
    return exponent is not None and bool(is_small_exponent(exponent))


def operations(term: Term) -> int:
    """Estimate the cost of evaluating the expressions in a term once, in additions."""
    if isinstance(term, Memlet):
        return 1
    own = _cost(term) if isinstance(term, Op) else 0
    return own + sum(operations(part) for part in term.parts if not isinstance(part, n.Node))


def work(node: n.Node) -> Index:
    """Estimate the cost of a node in additions, over the symbols that are visible before it."""
    total = ZERO
    for child in node.children:
        total += work(child)
    unknown = total.names & node.inner_names - set(node.binds)
    total = total.substitute(dict.fromkeys(unknown, Index.of(_UNKNOWN_TRIPS)))
    if unknown:
        total = maximum(total, _UNKNOWN_TRIPS)
    match node:
        case n.Scope(axes):
            for axis in reversed(axes):
                total = axis.size * total.substitute({axis.name: (axis.start + axis.stop) // 2})
            return total
        case n.While():
            return _UNKNOWN_TRIPS * total
        case n.HostCall(_, arrays, _, written):
            return node.callee.cost * sum((x.size for x in (*arrays, *written)), ONE)
    return total + operations(node) * (node.outputs[0].size if node.outputs else ONE)


def magnitude(index: Index) -> int:
    """Estimate an extent or a stride as a number for comparisons, from a typical extent."""
    return sum(abs(weight) * TYPICAL_EXTENT ** len(m) for m, weight in index.terms.items())


def is_shorter_than(size: Index, limit: int) -> bool:
    """Whether a size is a constant below a limit. Zero, which runs nothing, does not count."""
    return size.constant is not None and size.constant != 0 and size.constant < limit


def by_stride(sdfg: SDFG, axes: Sequence[n.Axis], memlets: Iterable[Memlet]) -> list[n.Axis]:
    """Sort axes by their total stride in some memlets, from the largest to the smallest.

    Short strides do not break a tie between long ones, which are guesses. Beside a matrix, the
    stride of a vector counts as short, even if it is not known.
    """
    resolved = [sdfg.resolve(memlet) for memlet in dict.fromkeys(memlets)]
    has_matrix = any(len(memlet.index) > 1 for memlet in resolved)

    def offset(memlet: Memlet) -> Index:
        container = sdfg.containers[memlet.container]
        is_guess = len(container.shape) == 1 and container.strides[0].constant is None
        return memlet.index[0] if is_guess and has_matrix else container.offset(memlet.index)

    offsets = list(map(offset, resolved))

    def distance(axis: n.Axis) -> int:
        slopes = [offset.slope(axis.name) for offset in offsets]
        sizes = [TYPICAL_EXTENT if slope is None else magnitude(slope) for slope in slopes]
        return sum(size for size in sizes if size >= TYPICAL_EXTENT) or sum(sizes)

    return sorted(axes, key=distance, reverse=True)


def is_costly(term: Term) -> bool:
    """Return whether a term calls an elementary function, which gains most from SIMD."""
    calls = (x for x in term.walk() if isinstance(x, Op) and x.operator in TRANSCENDENTAL)
    return not all(map(_is_small_power, calls))
