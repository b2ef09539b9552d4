"""The communication volume of a distributed graph, as formulas."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from dataflow.ir.collectives import layouts

if TYPE_CHECKING:
    from dataflow.graph import Graph


class Traffic(NamedTuple):
    """Sympy formulas for one call, on a rank that has neighbours on all sides.

    The size of an argument is that of its block. A branch counts as its costlier arm.
    """

    halo_bytes: Any  # of the rows that it receives
    exchanges: Any  # each is one message from every rank that has some of those rows
    reduced_bytes: Any  # that it puts into all-reduces
    all_reduces: Any


def traffic(graph: Graph, /) -> Traffic:
    """Count the communication of a graph that `distribute` has been applied to."""
    from dataflow.analysis.traffic import totals  # sympy is slow to import

    if not layouts(graph.sdfg.signature.callbacks):
        raise ValueError('This graph is not distributed. Use `graph.apply("distribute")` first.')
    return Traffic(*totals(graph.sdfg))
