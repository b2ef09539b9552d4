"""The smallest form of each fault that the fuzzer has found."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.graphs import M, N, building, counting, nodes, traced
from tests.support import agree_with


@pytest.mark.parametrize("name, options", [("tile_in_shared", {"repeats": 1}), ("coarsen", {})])
def test_a_kernel_keeps_the_order_of_a_custom_wcr(name, options):
    builder, a, x = building(a=(N, M), x=(1,))
    with builder.map(i=N, j=M) as (i, j):
        builder.write(x[0], a[i, j], lambda old, new: 3 * old + new)
    with pytest.raises(df.Refused, match="order may matter"):
        builder.graph().apply(name, **options)


def test_a_hoisted_buffer_is_no_larger_than_the_tile_that_it_serves():
    def windows(a):
        for i in range(len(a)):
            length = min(i + 12, len(a)) - i
            a[i] = np.ones((length, length // 4)).sum()

    graph = traced(windows, counting(20)).simplify()
    graph = graph.apply("hoist_buffer", at=nodes(graph, ir.Allocate)[0])
    assert [x.constant for x in nodes(graph, ir.Allocate)[0].container.shape] == [12, 3]
    agree_with(graph.run, windows, counting(20))
