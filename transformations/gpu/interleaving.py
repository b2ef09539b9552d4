"""Interleaving: unrolling a thread's few iterations so that their loads are in flight together."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets
from dataflow.ir.expr import at_most, less, negate
from dataflow.ir.memory import Memlet
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation

_MOST_ITERATIONS = 16


@transformation
def interleave(sdfg: SDFG, node: n.Map) -> SDFG:
    """Unroll a map of at most 16 iterations, with each statement of all of them before the next.

    No store or branch of one iteration then holds back the loads of another. The map stays for
    when it is shorter, as in a last tile. Safe because its iterations are independent.
    """
    (axis, *others), facts = node.axes, facts_at(sdfg, node)
    counts = range(_MOST_ITERATIONS + 1)
    most = next((k for k in counts if facts.holds(at_most(axis.stop, axis.value_at(k)))), 0)
    if others or axis.step < 0 or most < 2:
        cause = f"This is not one rising axis of 2 to {_MOST_ITERATIONS} iterations."
        raise Refused(cause, node.source, "Try coarsen or tile first.")
    if node.schedule not in (n.Schedule.SEQUENTIAL, n.Schedule.UNSCHEDULED):
        raise Refused("The iterations do not run in one thread.", node.source)
    if has_ordered_writes(sdfg, node.body) or node.contains(n.While) or len(node.errors) > 1:
        raise Refused("The order of the iterations must be kept.", node.source)
    is_full = less(axis.value_at(most - 1), axis.stop)
    if facts.holds(negate(is_full)):
        raise Refused("The map never has all its iterations.", node.source)

    names = sdfg.fresh_names()
    body = [step for statement in node.body for step in _loads_first(statement, names)]
    copies = [
        clone((step.substitute({axis.name: axis.value_at(k)}) for step in body), names)
        for k in range(most)
    ]
    steps = tuple(step for alike in zip(*copies, strict=True) for step in alike)
    if facts.holds(is_full):
        return sdfg.replace(node, *steps)
    return sdfg.replace(node, n.Branch(is_full, steps, (node,), source=node.source))


def _loads_first(node: n.Node, names: Names) -> Iterator[n.Node]:
    """Split a statement into its loads from arrays, and the rest."""
    if not node.value_fields:
        yield node
        return
    elements = dict.fromkeys(x for x in node.inputs if x.index and not x.shape)
    loads = {x: n.Let(names.fresh(x.container), x, source=node.source) for x in elements}
    yield from loads.values()

    def loaded(memlet: Memlet) -> Expr:
        return loads[memlet].symbol if memlet in loads else memlet

    yield node.map_values(lambda value: map_memlets(value, node.reads, loaded))
