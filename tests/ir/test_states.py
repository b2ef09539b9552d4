"""The states and their dataflow, as networkx graphs."""

import networkx
import numpy as np
import pytest

from dataflow import ir
from dataflow.ir.states import AccessNode
from tests.graphs import N, building, traced
from tests.support import sample


def test_a_state_links_producers_to_consumers_through_access_nodes():
    graph = traced(lambda a: np.sqrt(a * 2), sample(4)).simplify()
    (state,) = graph.sdfg.states
    first, second = (node for node in state.nodes if isinstance(node, ir.Map))
    between = AccessNode(*first.writes, 1)
    assert networkx.shortest_path(state.graph, AccessNode("a", 0), second)[1:3] == [first, between]
    assert networkx.is_directed_acyclic_graph(state.graph)
    with pytest.raises(networkx.NetworkXError, match="Frozen"):
        state.graph.add_node(1)


def test_a_write_through_a_view_waits_for_a_read_and_others_do_not():
    builder, a, b, c = building(a=N, b=N, c=N)
    view = builder.view("view", a[::-1])
    builder.copy(b, a)
    builder.fill(view, 0)
    builder.fill(c, 0)
    state = builder.graph().sdfg.states[0]
    _, read, write, unrelated = state.nodes
    assert state.graph.get_edge_data(read, write) == {0: {"memlet": None}}
    assert not networkx.ancestors(state.graph, unrelated)


def test_a_return_waits_for_every_write():
    builder, a = building(a=N)
    builder.fill(a, 0)
    builder.returns()
    state = builder.graph().sdfg.states[0]
    assert networkx.has_path(state.graph, *state.nodes)


def test_the_memlets_of_a_map_are_propagated_from_its_body():
    builder, a, b = building(a=10, b=10)
    with builder.map(i=(1, 9, 2)) as i:
        builder.write(b[builder.let("k", i * i % 10)], a[i + 1], "add")
    state = builder.graph().sdfg.states[0]
    read, written = (memlet for *_, memlet in state.graph.edges(data="memlet"))
    read, written = sorted([read, written], key=lambda memlet: memlet.container)
    assert [read.at([ir.Index.of(k)]).index for k in range(4)] == [(2,), (4,), (6,), (8,)]
    assert (read.shape, written.shape, written.wcr.name) == ((4,), (10,), "add")


def test_a_view_inside_a_map_is_not_a_write():
    builder, a, b = building(a=N, b=N)
    with builder.map(i=N) as i:
        builder.write(b[i], builder.view("backwards", a[::-1])[i])
    accesses = {x for x in builder.graph().sdfg.states[0].graph if isinstance(x, AccessNode)}
    assert accesses == {AccessNode("a", 0), AccessNode("b", 1)}


def test_handles_order_only_what_they_may_refer_to():
    def function(u, v, other, steps):
        for _ in range(steps):
            u[:] = 1
            v[:] = 2
            other[:] = 3
            u, v = v, u

    sdfg = traced(function, sample(3), sample(3), sample(3), 2).simplify().sdfg
    state = max(sdfg.states, key=lambda state: sum(type(x) is ir.Fill for x in state.nodes))
    first, second, unrelated = (node for node in state.nodes if isinstance(node, ir.Fill))
    assert networkx.has_path(state.graph, first, second)
    assert not networkx.has_path(state.graph, second, unrelated)


def test_a_loop_is_a_cycle_whose_edges_count():
    builder, a = building(a=N)
    with builder.loop(i=(1, N, 2)) as i:
        builder.write(a[i], 1)
    machine = builder.graph().sdfg.state_machine
    assert len(list(networkx.simple_cycles(machine))) == 1
    assignments = [values["i"] for *_, values in machine.edges(data="assignments") if values]
    assert assignments == [1, ir.Index.of("i") + 2]


def test_every_state_is_reached_and_jumps_end_where_they_should():
    def function(a):
        while a[0] < 9:
            a[0] += 1
            if a[1] > 0:
                break
            if a[2] > 0:
                return 1.0
        return 2.0

    sdfg = traced(function, sample(3)).simplify().sdfg
    machine, (start, *others) = sdfg.state_machine, sdfg.states
    assert networkx.descendants(machine, start) >= set(others)
    ends = [state for state in sdfg.states if not machine.out_degree(state)]
    assert ends and all(isinstance(state.nodes[-1], ir.Return) for state in ends)
    assert all(networkx.is_directed_acyclic_graph(state.graph) for state in sdfg.states)
