"""Decides which reductions and combining writes may be reassociated."""

from __future__ import annotations

from collections.abc import Iterable

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.ir import nodes as n
from dataflow.ir.memory import Combiner
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config


def may_reorder(combiner: Combiner) -> bool:
    """Return whether the math mode allows combining in another order."""
    dtype = combiner.expression.dtype
    if combiner.identity is None or dtype.kind not in "fc":
        return combiner.identity is not None
    if combiner.name == "add":
        return config.math != "strict" and dtype.itemsize > 2
    # A partial product can overflow where the whole does not.
    return combiner.name != "multiply" or config.math == "fast"


def reorderable(touched: Iterable[Access]) -> set[str]:
    """Return the containers whose combining writes may all be reordered."""
    combining = [(a.memlet.container, a.combiner) for a in touched if a.combiner]
    return {name for name, _ in combining} - {name for name, c in combining if not may_reorder(c)}


def has_ordered_writes(sdfg: SDFG, body: n.Region) -> bool:
    """Return whether the result of a body's combining writes depends on their order."""
    kinds = {(sdfg.resolve(a.memlet).container, a.combiner) for a in accesses(body) if a.combiner}
    return len(dict(kinds)) < len(kinds) or not all(may_reorder(c) for _, c in kinds)


def may_run_in_any_order(sdfg: SDFG, scope: n.Map) -> bool:
    """Return whether each container that iterations share has one reorderable combiner."""
    combiners: dict[str, Combiner] = {}
    accumulators = memory_of(sdfg, frozenset(scope.accumulated))
    for node in n.walk(scope.body):
        if combiner := n.combiner_of(node):
            name = sdfg.resolve(node.outputs[0]).container
            if isinstance(node, n.Accumulate) and name not in accumulators:
                continue  # it belongs to another reduction
            if combiner != combiners.setdefault(name, combiner) or not may_reorder(combiner):
                return False
    return True
