"""Where containers are last used, and where they are dead."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.liveness import is_dead_after, last_uses, live_across


def read_through_views():
    """A temporary that is filled, and then read only through a view of a view."""
    builder = df.Builder()
    out = builder.argument("out", df.float64[4])
    temporary = builder.temporary("t", df.float64[4])
    view = builder.view("second", builder.view("first", temporary[::-1]))
    builder.fill(temporary, 1.0)
    builder.copy(out, view)
    return builder.graph().sdfg


def test_a_use_of_a_view_is_a_use_of_its_base():
    sdfg = read_through_views()
    *_, fill, copy = sdfg.body
    assert last_uses(sdfg.body, ["t"]) == {copy: ["t"]}
    assert not is_dead_after(sdfg, fill, "t") and is_dead_after(sdfg, copy, "t")


def test_an_argument_is_never_dead():
    sdfg = read_through_views()
    assert not is_dead_after(sdfg, sdfg.body[-1], "out")


@pytest.mark.parametrize(("position", "live"), [(0, []), (1, ["t"]), (5, [])])
def test_what_is_live_across_a_position(position, live):
    assert [x.name for x in live_across(read_through_views().body, position)] == live


def test_a_scan_keeps_a_total_that_is_read_through_a_view():
    builder = df.Builder()
    a, out = builder.argument("a", df.int64[5]), builder.argument("out", df.int64[5])
    total = builder.temporary("total", df.int64)
    view = builder.view("view", total)
    builder.write(total, 0)
    with builder.loop(i=5) as i:
        builder.write(total, total + a[i])
        builder.write(out[i], total)
    builder.write(out[0], view)
    graph = builder.graph().apply("parallel_scan")
    assert not any(isinstance(node, ir.Loop) for node in graph.sdfg.body)
    graph.compile("cpu")(np.arange(5), result := np.zeros(5, np.int64))
    assert result.tolist() == [10, 1, 3, 6, 10]
