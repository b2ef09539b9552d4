"""The interpreter runs what may be reordered in an order that exposes a wrong graph."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.graphs import counting, nodes, traced
from tests.support import agree_with

# Only from the front does the 1 survive.
CANCELLING = np.array([1e30, -1e30, 1.0])


def running_totals(a, total, out):
    for i in range(len(a)):
        total[0] += a[i]
        out[i] = total[0]


def weighted_by_the_last(a, total, last):
    for i in range(len(a)):
        total[0] += a[i] * last[0]
        last[0] = a[i]


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("function", [running_totals, weighted_by_the_last])
def test_a_reduction_whose_iterations_depend_on_each_other_shows(function, dtype):
    args = counting(4, dtype=dtype), np.zeros(2, dtype), np.full(4, 3, dtype)
    graph = traced(function, *args).simplify()
    (loop,) = nodes(graph, ir.Loop)
    update = next(x for x in loop.body if "total" in x.writes)
    lets = {x.symbol: x.value for x in loop.body if isinstance(x, ir.Let)}
    term = next(x for x in lets.get(update.value, update.value).args if x != update.output)
    fold = ir.Accumulate(update.output, term, ir.Combiner.of("add", np.dtype(dtype)))
    body = tuple(fold if node is update else node for node in loop.body)
    wrong = df.Graph(graph.sdfg.replace(loop, ir.Reduce(loop.axes, body, accumulators=("total",))))
    agree_with(graph.run, function, *args)
    with pytest.raises(AssertionError, match="Mismatched"):
        agree_with(wrong.run, function, *args)


def folded(*combiners, identity=None):
    """A graph that combines each element of an array into one, by each combiner in turn."""
    builder = df.Builder()
    size = df.symbol("N")
    a, total = builder.argument("a", df.float64[size]), builder.argument("total", df.float64[1])
    with builder.map(i=size) as i:
        for combiner in combiners:
            builder.write(total[0], a[i], wcr=combiner, identity=identity)
    return builder.graph()


def results(graph, a):
    """As built, with WCR, and lowered to a Reduce."""
    totals = np.zeros((2, 1))
    assert nodes(graph.lower(), ir.Reduce)
    graph.run(a, totals[0])
    graph.lower().run(a, totals[1])
    return totals.ravel().tolist()


def horner(old, new):
    return 10 * old + new


def test_a_combiner_that_wrongly_claims_to_commute_shows():
    assert results(folded(horner), counting(3)) == [123, 123]
    assert results(folded(horner, identity=0), counting(3)) == [321, 321]


def test_two_combiners_of_one_array_keep_their_order():
    assert results(folded("add", "minimum"), counting(3)) == [3, 3]


def test_strict_math_keeps_a_sum_in_order():
    assert results(folded("add"), CANCELLING) == [0, 0]
    with df.config.override(math="strict"):
        assert results(folded("add"), CANCELLING) == [1, 1]
    strict = df.program(lambda a: a.sum(), math="strict").graph(CANCELLING)
    assert strict.run(CANCELLING) == strict.optimize().run(CANCELLING) == 1
