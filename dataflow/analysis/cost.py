"""A rough measure of work, for decisions about profit. Never used for legality."""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.expr import Op
from dataflow.ir.index import ONE, ZERO, Index, maximum
from dataflow.ir.memory import Memlet
from dataflow.ir.operators import TRANSCENDENTAL
from dataflow.ir.term import Term

_UNKNOWN_TRIPS = 16
_COSTS = dict.fromkeys(TRANSCENDENTAL, 20) | {"divide": 6, "sqrt": 8}
_COSTS |= dict.fromkeys(("floor_divide", "remainder", "fmod"), 30)


def operations(term: Term) -> int:
    """The cost of evaluating the expressions in a term once, in units of one addition."""
    if isinstance(term, Memlet):
        return 1
    own = _COSTS.get(term.operator, 1) if isinstance(term, Op) else 0
    return own + sum(operations(part) for part in term.parts if not isinstance(part, n.Node))


def work(node: n.Node) -> Index:
    """The cost of a node, over the symbols that are visible before it."""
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
    return total + operations(node) * (node.outputs[0].size if node.outputs else ONE)
