"""The smallest form of each fault that the fuzzer has found."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.bounds import Facts
from dataflow.errors import InvalidGraph
from dataflow.ir.expr import Op, all_of, at_most, equal, less
from dataflow.ir.index import Index, minimum
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import REGISTRY, watching
from dataflow.transformations.gpu.reductions import once
from tests.fuzz.steps import applied
from tests.graphs import M, N, building, counting, nodes, traced
from tests.support import agree_raising_with, agree_with, sample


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


def test_a_hoisted_buffer_takes_the_least_of_its_bounds():
    def tails(a):
        for start in range(0, len(a), 1000):
            a[start] = np.ones(min(start + 1000, len(a))).sum()

    graph = traced(tails, counting(5)).simplify()
    graph = graph.apply("hoist_buffer", at=nodes(graph, ir.Allocate)[0])
    assert nodes(graph, ir.Allocate)[0].container.size.evaluate({"a_n0": 5}) == 5


def maybe_unbound(a, k):
    total = 0.0
    if k > 0:
        t = a + 1
    for i in range(len(a)):
        first = t[0]
        total += first + t[i]
    for _ in range(3):
        t = t + 1
    return total


def first_bound_in_a_loop(a, k):
    for i in range(k):
        t = a + i
    return t


@pytest.mark.parametrize("function", [maybe_unbound, first_bound_in_a_loop])
@pytest.mark.parametrize("name", ["local_storage", "update_in_place", "hoist_invariants"])
def test_no_step_reads_a_variable_before_it_is_bound(name, function):
    written = traced(function, counting(4), 1)
    for graph in (written, written.lower(), written.simplify()):
        for place in REGISTRY[name].candidates(graph.sdfg):
            after = applied(graph, name, place, {}) or graph
            agree_raising_with(after.run, UnboundLocalError, function, counting(4), 0)
            agree_with(after.run, function, counting(4), 1)


def test_a_bound_may_divide_by_a_constant_zero():
    never = ir.Axis.over("i", ir.Index.of(1) % 0)
    assert Facts().within([never]).nonnegative(never.index)


def test_the_search_for_a_bound_ends_in_deep_tiles():
    facts, size = Facts().defining("n", [0]), ir.Index.of("n")
    for depth in range(40):
        axis = ir.Axis.over(f"i{depth}", size)
        facts, size = facts.within([axis]), minimum(axis.index + 2, 2 * axis.index + 1)
    bound = facts.upper_bound(size, frozenset(facts.bounds.keys() - {"n"}))
    assert bound.evaluate({"n": 5}) >= 45


def test_the_host_chooses_no_schedule_by_what_only_a_kernel_knows():
    def partial_products(a, b, out):
        for p, i, j in df.map[0 : len(out), 0 : len(a), 0 : b.shape[1]]:
            total = 0.0
            for k in range(min(p, len(b), a.shape[1])):
                total += a[i, k] * b[k, j]
            out[p, i, j] = total

    given = counting(2, 3), counting(3, 2), counting(4, 2, 2)
    graph = traced(partial_products, *given).optimize("cuda")
    graph.validate()
    agree_with(graph.run, partial_products, *given)


def test_two_symbols_for_one_long_index():
    def nested(a, n):
        for i in range(n):
            a[i] = 1

    sdfg = traced(nested, counting(4), 2).sdfg
    long = minimum(*(ir.Index.of("n") * ir.Index.of("a_n0") // k for k in range(2, 40)))
    lets = [ir.Let(name, long) for name in ("first", "second")]
    graph = df.Graph(sdfg.with_body([*lets, *sdfg.body])).simplify()
    agree_with(graph.run, nested, counting(4), 2)


def test_an_array_that_an_empty_reduction_names_is_not_inlined():
    def narrow(a, c):
        return a @ c @ c.reshape(-1, 2)[:, 1:-1]

    given = np.ones((0, 0), int), np.ones((0, 0), int)
    met = []
    with watching(lambda name, sdfg: met.append(sdfg)):
        traced(narrow, *given).optimize()
    for graph in map(df.Graph, dict.fromkeys(met)):
        for match in graph.matches("inline_producer"):
            agree_with(graph.apply(match).run, narrow, *given)


def test_a_kernel_may_name_an_array_that_was_never_bound(target):
    def widened(x, steps):
        t = np.ones(3, x.dtype)
        for _ in range(steps):
            t = t + x.sum()
        t[1:][...] = x[1:] * t[::2]
        return t * 1j

    for steps in (0, 2):
        agree_with(df.program(widened, target=target), widened, np.arange(3, dtype=np.int32), steps)


def test_a_product_of_polynomials_keeps_its_order_of_loops():
    def product(a, b):
        c = np.zeros(len(a) + len(b) - 1)
        for i in range(len(a)):
            for j in range(len(b)):
                c[i + j] += a[i] * b[j]
        return c

    steps, given = [], (sample((40,)), sample((67,), seed=1))
    with watching(lambda name, _: steps.append(name)):
        graph = traced(product, *given).optimize()
    assert "slide_windows" not in steps
    agree_with(graph.compile(), product, *given)


def test_a_sweep_ends_though_its_step_undoes_itself():
    def doubled(a):
        return 2 * a

    def turn(sdfg, node):
        return sdfg.replace(node, node.but(axes=node.axes[::-1]))

    graph = traced(doubled, sample((3, 4))).lower()
    swept = everywhere(graph.sdfg, ir.Map, turn)
    assert swept is not graph.sdfg
    agree_with(df.Graph(swept).run, doubled, sample((3, 4)))


def test_a_race_that_the_sizes_rule_out_is_not_reported():
    builder, a, _ = building(a=(N,), b=(M,))
    with builder.map(i=N) as i:
        builder.write(a[i % 8], 1.0)
    sdfg = builder.graph().sdfg
    with pytest.raises(InvalidGraph, match="not independent"):
        df.Graph(sdfg).validate(deep=True)
    size, limit = (array.shape[0] for array in sdfg.arguments)
    racing, *rest = sdfg.body
    through_another = ir.Branch(all_of(at_most(size, limit), at_most(limit, 8)), (racing,))
    on_device = once((ir.Check(at_most(size, 8), "ValueError", "too long"),), sdfg.fresh_names())
    clamped = ir.Let("clamped", Op("minimum", (size, Index.of(8)), size.dtype))
    guarded = ir.Branch(less(racing.axes[0].index, clamped.symbol), racing.body)
    few = minimum(limit, 5)
    unreachable = ir.Branch(at_most(few, 1), (ir.Branch(equal(few, 2), (racing,)),))
    with_clamp = [clamped, racing.but(body=(guarded,))]
    for body in ([through_another], [on_device, racing], with_clamp, [unreachable]):
        df.Graph(sdfg.with_body([*body, *rest])).validate(deep=True)
