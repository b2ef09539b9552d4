"""States, access nodes and edges. They are derived from the regions, so none can dangle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import networkx

from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.effects import FENCE
from dataflow.ir.expr import FALSE, TRUE, apply, negate
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import cached

CONTROL = (n.Loop, n.While, n.Branch, n.Nested, n.Exit)  # the nodes that stand between states


@dataclass(frozen=True)
class AccessNode:
    """A container as it is after a number of writes in one state."""

    container: str
    version: int


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A maximal run of nodes with no control flow between them: a basic block."""

    sdfg: SDFG
    nodes: n.Region = ()

    @cached
    def graph(self) -> networkx.MultiDiGraph[Any]:
        """The dataflow, frozen. An edge has a `memlet`, or None if it only orders its ends."""
        graph: networkx.MultiDiGraph[Any] = networkx.MultiDiGraph()
        current: dict[str, AccessNode] = {}
        for position, node in enumerate(self.nodes):
            graph.add_node(node)
            edges = list(boundary(self.sdfg, node))
            for memlet in (memlet for memlet, written in edges if not written):
                access = current.setdefault(memlet.container, AccessNode(memlet.container, 0))
                graph.add_edge(access, node, memlet=memlet)
            for memlet in (memlet for memlet, written in edges if written):
                old = current.get(memlet.container, AccessNode(memlet.container, 0))
                current[memlet.container] = AccessNode(memlet.container, old.version + 1)
                graph.add_edge(node, current[memlet.container], memlet=memlet)
            for earlier in reversed(self.nodes[:position]):
                if self._ordered(earlier, node) and not networkx.has_path(graph, earlier, node):
                    graph.add_edge(earlier, node, memlet=None)
        return networkx.freeze(graph)

    def _ordered(self, first: n.Node, second: n.Node) -> bool:
        """Return whether a dependence keeps `second` after `first`."""
        if first.defines in second.names or first.errors or second.exits:
            return True
        if any(node.has(*FENCE) for node in (first, second)):
            return True
        (reads, writes), (later_reads, later_writes) = self._touched[first], self._touched[second]
        return bool(writes & (later_reads | later_writes) or reads & later_writes)

    @cached
    def _touched(self) -> dict[n.Node, list[set[str]]]:
        """The memory that each node reads, and that it writes."""
        return {
            node: [set(map(self._memory, names)) for names in (node.reads, node.writes)]
            for node in self.nodes
        }

    def _memory(self, name: str) -> str:
        """Return a key that is equal for containers that may share memory."""
        base = self.sdfg.base_of(name)
        return "<handled>" if base in self.sdfg.derived(_handled) else base

    def __repr__(self) -> str:
        return f"State({'; '.join(map(text.headline, self.nodes))})"


def _handled(sdfg: SDFG) -> set[str]:
    """Return the containers whose memory some handle may refer to."""
    ends = (node for node in sdfg.walk() if isinstance(node, n.Bind | n.Attach))
    return {sdfg.base_of(name) for node in ends for name in node.exposed}


def boundary(sdfg: SDFG, node: n.Node) -> Iterator[tuple[Memlet, bool]]:
    """Yield the memlets into and out of a node, each with whether it is written.

    Those of a scope are propagated from its body. They may cover more than is touched.
    """
    yield from ((memlet, False) for memlet in node.inputs)
    yield from ((memlet, True) for memlet in node.outputs)
    if isinstance(node, n.View):
        yield node.container.whole, True
    users = (child for child in node.children if not isinstance(child, n.View))
    inner = (edge for child in users for edge in boundary(sdfg, child))
    for memlet, written in dict.fromkeys(inner):
        while memlet.container in node.inner_names:
            view = sdfg.declarations[memlet.container]
            if not isinstance(view, n.View):
                break
            memlet = memlet.through(view.base)
        else:
            yield _propagated(sdfg, memlet, node), written


def _propagated(sdfg: SDFG, memlet: Memlet, node: n.Node) -> Memlet:
    """Widen a memlet in a scope to all iterations, or to the whole container if need be."""
    axes = [a for a in getattr(node, "axes", ()) if a.name in memlet.names]
    new = positions(len(axes) + len(memlet.shape))
    memlet = memlet.at(new[len(axes) :], (*(a.size for a in axes), *memlet.shape))
    values = {a.name: a.start + a.step * p for a, p in zip(axes, new, strict=False)}
    memlet = memlet.but(index=tuple(index.substitute(values) for index in memlet.index))
    if memlet.names & node.inner_names:
        return sdfg.containers[memlet.container].whole.but(wcr=memlet.wcr)
    return memlet


def state_machine(sdfg: SDFG) -> networkx.MultiDiGraph[State]:
    """Build the control-flow graph of states, with conditions and assignments on its edges."""
    machine: networkx.MultiDiGraph[State] = networkx.MultiDiGraph()
    Edge = tuple[State, Any, dict[str, Index]]  # where from, its condition and its assignments
    exits: dict[str, list[Edge]] = {}

    def enter(edges: list[Edge], state: State) -> State:
        machine.add_node(state)
        for origin, condition, assignments in edges:
            machine.add_edge(origin, state, condition=condition, assignments=assignments)
        return state

    def follow(region: n.Region, edges: list[Edge]) -> list[Edge]:
        for is_control, run in groupby(region, lambda node: isinstance(node, CONTROL)):
            if is_control:
                for node in run:
                    edges = follow_control(node, edges)
            else:
                state = enter(edges, State(sdfg, tuple(run)))
                last = state.nodes[-1]
                ends = last.exits or (isinstance(last, n.Check) and last.condition == FALSE)
                edges = [] if ends else [(state, TRUE, {})]
        return edges

    def follow_control(node: n.Node, edges: list[Edge]) -> list[Edge]:
        if isinstance(node, n.Exit):
            exits.setdefault(node.label, []).extend(edges)
            return []
        if isinstance(node, n.Nested):
            return follow(node.body, edges) + exits.pop(node.label, [])
        head = enter(edges, State(sdfg))
        if isinstance(node, n.Branch):
            taken = follow(node.then, [(head, node.condition, {})])
            return taken + follow(node.otherwise, [(head, negate(node.condition), {})])
        if isinstance(node, n.Loop):
            i = node.axis
            guard = enter([(head, TRUE, {i.name: i.start})], State(sdfg))
            going = apply("less" if i.step > 0 else "greater", i.index, i.stop)
            ends = follow(node.body, [(guard, going, {})])
            enter([(s, c, a | {i.name: i.index + i.step}) for s, c, a in ends], guard)
            return [(guard, negate(going), {})]
        enter(follow(node.children, [(head, TRUE, {})]), head)
        return []

    if ends := follow(sdfg.body, []):
        enter(ends, State(sdfg))
    return networkx.freeze(machine)
