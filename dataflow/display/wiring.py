"""Simplifies the dataflow graph of a state for drawing, to fewer vertices and edges."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import networkx

from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.states import AccessNode, State

_FAR = 3  # an edge from an input may pass this many nodes
_ON_ARRAYS = (n.Map, n.View, n.Transfer, n.Copy, n.Fill, n.Library, n.HostCall, n.Return)


def wired(sdfg: SDFG, nodes: n.Region) -> networkx.DiGraph:
    """Return the graph to draw for the nodes of a state.

    Each edge has a list of `memlets`, which is empty if it only orders its ends. An allocation or a
    view is merged with its access node. A run of scalar statements is one `Nested` vertex.
    """
    touched = {name for node in nodes for name in node.reads | node.writes}
    fresh = [x for x in nodes if isinstance(x, n.Allocate) and x.defines in touched]
    kept = [x for x in nodes if x not in fresh]
    vertices = tuple(_gathered(kept))
    full = State(sdfg, vertices).graph
    views: dict[object, object] = {
        x: next(iter(full[x])) for x in vertices if isinstance(x, n.View)
    }
    graph = networkx.DiGraph()
    graph.add_nodes_from(views.get(vertex, vertex) for vertex in full)
    edges = list(full.edges(data="memlet"))
    for node, written, memlet in list(edges):
        if isinstance(written, AccessNode) and written.container in node.reads:  # it accumulates
            before = AccessNode(written.container, written.version - 1)
            if before in full and not (full.has_edge(before, node) or full.has_edge(node, before)):
                edges.append((before, node, memlet.but(wcr=None)))
    for first, second in itertools.combinations(vertices, 2):
        if isinstance(first, n.Nested) and first.inner_names & second.names:
            edges.append((first, second, None))
    for tail, head, memlet in edges:
        ends = views.get(tail, tail), views.get(head, head)
        if ends[0] != ends[1]:
            memlets = graph.get_edge_data(*ends, {}).get("memlets", [])
            graph.add_edge(*ends, memlets=[*memlets, memlet] if memlet else memlets)
    for empty in (AccessNode(x.container.name, 0) for x in fresh):
        if empty in graph and all(
            empty.container in getattr(x, "writes", ()) for x in graph[empty]
        ):
            graph.remove_node(empty)  # its reader only reads what it has written itself
    needed = networkx.transitive_reduction(graph).edges
    implied = [
        (a, b) for a, b, own in graph.edges(data="memlets") if not own and (a, b) not in needed
    ]
    graph.remove_edges_from(implied)
    _repeat_inputs(graph, {views.get(vertex, vertex): k for k, vertex in enumerate(vertices)})
    return graph


def _repeat_inputs(graph: networkx.DiGraph, position: dict[object, int]) -> None:
    """Duplicate an input's access node beside a much later reader, to avoid a long edge."""
    for given in [x for x in graph if isinstance(x, AccessNode) and not x.version]:
        nearest, readers = given, sorted(graph[given], key=position.__getitem__)
        first = position[readers[0]]
        for reader in readers:
            if position[reader] > first + _FAR:
                nearest, first = AccessNode(given.container, -position[reader]), position[reader]
            if nearest is not given:
                graph.add_edge(nearest, reader, **graph[given][reader])
                graph.remove_edge(given, reader)


def _gathered(nodes: list[n.Node]) -> Iterator[n.Node]:
    """Yield the array operations as they are, and each run of other nodes as one `Nested`."""
    for on_arrays, run in itertools.groupby(nodes, lambda node: isinstance(node, _ON_ARRAYS)):
        members = tuple(run)
        yield from members if on_arrays else [n.Nested("", members)]
