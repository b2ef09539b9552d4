"""Multiversioning: several schedules of one node, among which a run-time condition chooses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import negate
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

Step = Callable[[SDFG, Any], SDFG]


def multiversion(sdfg: SDFG, node: n.Node, *cases: tuple[Expr, Step]) -> SDFG:
    """Apply to a node the step of the first condition that holds at run time.

    The node itself stays as the fallback, unless some condition is sure to hold.
    """
    for condition, step in cases:
        if condition.names & node.inner_names:
            raise Refused("The sizes differ from one iteration to the next.")
        facts = facts_at(sdfg, node)
        if facts.holds(condition):
            return step(sdfg, node)
        if not facts.holds(negate(condition)):
            (copy,) = clone([node], sdfg.fresh_names())
            branch = n.Branch(condition, (copy,), (node,), source=node.source)
            sdfg = step(sdfg.replace(node, branch), copy)
    return sdfg
