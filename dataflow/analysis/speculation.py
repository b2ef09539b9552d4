"""Decides which nodes are safe to execute speculatively, where the program would not have."""

from __future__ import annotations

from dataflow.analysis.aliases import may_be_unbound
from dataflow.analysis.bounds import LARGEST_SIZE, Facts
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, at_most
from dataflow.ir.sdfg import SDFG


def is_speculable(sdfg: SDFG, facts: Facts, region: n.Region) -> bool:
    """Return whether the facts prove that the nodes end, raise nothing and stay in bounds."""
    for node in region:
        if not _is_safe(sdfg, facts, node) or not all(
            is_speculable(sdfg, facts.inside(node, inner), inner) for inner in node.regions
        ):
            return False
        facts = facts.after(node)
    return True


def _is_safe(sdfg: SDFG, facts: Facts, node: n.Node) -> bool:
    """Return whether one node is safe to speculate, apart from the nodes inside it."""
    match node:
        case n.Allocate(container):
            is_usual = any(container.shape == given.shape for given in sdfg.arguments)
            limits = all_of(*(at_most(0, extent) for extent in container.shape))
            return is_usual or facts.holds(all_of(limits, at_most(container.size, LARGEST_SIZE)))
        case n.Scope(axes) if not all(facts.holds(at_most(a.size, LARGEST_SIZE)) for a in axes):
            return False
        case n.Scope() | n.Branch() | n.Let() | n.Tasklet() | n.Accumulate():
            return all(
                not (m.shape or may_be_unbound(sdfg, m.container))
                and facts.holds(sdfg.containers[m.container].holds(m.index))
                for m in (*node.inputs, *node.outputs)
            )
    return False
