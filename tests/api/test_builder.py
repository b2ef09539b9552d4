"""Graphs made by hand, well and badly."""

import numpy as np
import pytest

import dataflow as df
from tests.graphs import M, N, building, counting
from tests.support import agree_with, sample


def test_a_built_graph_runs_and_compiles(target):
    def reference(a, b, scale):
        c = a @ b.T
        return c, scale * np.sqrt(np.abs(c)).sum()

    builder, a, b = building(a=(N, M), b=(N, M))
    scale = builder.argument("scale", float)
    builder.library("matmul", c := builder.temporary("c", df.float64[N, N]), a, b.T)
    builder.write(total := builder.temporary("total", df.float64), 0)
    with builder.map(i=N, j=N) as (i, j):
        builder.write(total, np.sqrt(abs(c[i, j])), "add")
    builder.returns(c, scale * total)
    graph = builder.graph()
    for run in (graph.run, graph.compile(target)):
        agree_with(run, reference, sample((3, 4)), counting(3, 4), 0.5)


def test_loops_branches_and_symbols():
    def reference(a, picks, stop):
        for i in range(stop, 0, -2):
            if a[i] > 0:
                a[picks[i]] = a[i] + i

    builder, a = building(a=N)
    picks, stop = builder.argument("picks", df.int32[N]), builder.argument("stop", int)
    with builder.loop(i=(stop, 0, -2)) as i, builder.branch(a[i] > 0):
        builder.write(a[builder.let("p", picks[i])], a[i] + i)
    agree_with(
        builder.graph().run, reference, counting(6), np.arange(6, dtype="i4")[::-1].copy(), 5
    )


def test_operators_promote_as_in_numpy():
    builder, a = building(df.float32, a=1)
    k = builder.argument("k", df.int8)
    builder.returns(a[0] * 2.5, k + 1, k / 2, a[0] < k)
    reference = lambda a, k: (a[0] * 2.5, k + 1, k / 2, a[0] < k)  # noqa: E731
    agree_with(builder.graph().run, reference, sample(1, "f4"), np.int8(3))


@pytest.mark.parametrize(
    "a, b",
    [
        (sample((2, 3)), sample(4)),
        (sample((3, 2)).T, sample(3)),
        (sample((2, 3), "f4"), sample(3)),
        (sample(3), sample(3)),
    ],
)
def test_arguments_of_another_kind_are_rejected(a, b):
    with pytest.raises(df.Error):
        building(a=(N, M), b=M)[0].graph().run(a, b)


def leaked_index(g, a, k):
    with g.map(i=N) as i:
        pass
    g.write(a[i, 0], 1)


def leaked_temporary(g, a, k):
    with g.loop(i=N):
        t = g.temporary("t", df.float64)
    g.write(t, 1)


def returning_from_a_map(g, a, k):
    with g.map(i=N):
        g.returns()


def falling_map(g, a, k):
    with g.map(i=(N, 0, -1)):
        pass


def loop_of_two_axes(g, a, k):
    with g.loop(i=N, j=N):
        pass


def map_without_axes(g, a, k):
    with g.map():
        pass


def branch_on_an_array(g, a, k):
    with g.branch(a[0]):
        pass


MALFORMED = [
    (leaked_index, r"`a\[i, 0\] = 1.0` is invalid: the symbol i is not defined"),
    (leaked_temporary, "`t = 1.0` is invalid: t is not declared"),
    (returning_from_a_map, "`map i in 0:N` is invalid: control flow leaves a map"),
    (falling_map, "steps are positive"),
    (loop_of_two_axes, "a loop has one axis"),
    (map_without_axes, "a map has an axis"),
    (branch_on_an_array, "an array"),
    (lambda g, a, k: g.write(a[0], 1), "it writes many elements"),
    (lambda g, a, k: g.write(a[0, 0], a[1]), "is an array"),
    (lambda g, a, k: g.write(a[0, 0], a[1] + 1), "an operand is an array"),
    (lambda g, a, k: g.let("row", a[1]), "is an array"),
    (lambda g, a, k: g.copy(a[0], k), "the dtypes differ"),
    (lambda g, a, k: g.temporary("t", df.float64[df.symbol("K")]), "the symbol K"),
    (lambda g, a, k: g.library("solve", a, a, a), "the only routine is matmul"),
    (lambda g, a, k: g.library("matmul", a, a), "two operands"),
    (lambda g, a, k: g.library("matmul", a[0], a, a), "ranks"),
    (lambda g, a, k: g.library("matmul", a[0], a, k), "the dtypes differ"),
]


@pytest.mark.parametrize("add_nodes, message", MALFORMED)
def test_a_malformed_graph_names_the_node_the_rule_and_the_line(add_nodes, message):
    builder, a = building(a=(N, N))
    add_nodes(builder, a, builder.argument("k", df.int64[N]))
    with pytest.raises(df.Error, match=message) as raised:
        builder.graph()
    assert raised.value.source.file == __file__


@pytest.mark.parametrize(
    "misuse, error, message",
    [
        (lambda g, a: g.argument("a", int), ValueError, "taken"),
        (lambda g, a: g.argument("b", np.ndarray), TypeError, "df.float64"),
        (lambda g, a: g.write(a[0], 1, "sum"), ValueError, "wcr must be"),
        (lambda g, a: g.write(a[0], 1, "less"), ValueError, "wcr must be"),
        (lambda g, a: g.write(a[0] + 1, 1), TypeError, "not a computed value"),
        (lambda g, a: g.map("parallel", i=2).__enter__(), ValueError, "parallel"),
        (lambda g, a: a[a[0]], TypeError, "`let`"),
        (lambda g, a: a[0, 0], IndexError, "too many"),
        (lambda g, a: a.reshape(2, 2), ValueError, "6 elements"),
        (lambda g, a: list(a), TypeError, "not iterable"),
        (lambda g, a: bool(a[0] > 0), TypeError, "branch"),
    ],
)
def test_misuse_is_reported_at_the_call(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(*building(a=6))


def test_the_interpreter_catches_an_index_out_of_bounds():
    builder, a = building(a=N)
    builder.write(a[N], 1)
    with pytest.raises(df.Error, match="outside the shape"):
        builder.graph().run(sample(3))


@pytest.mark.parametrize("kind", [df.int64, df.float32])
def test_reductions_by_functions_of_the_users(target, kind):
    builder, size = df.Builder("folds"), df.symbol("N")
    a = builder.argument("a", kind[size])
    one, two = (builder.argument(name, kind[1]) for name in ("one", "two"))
    with builder.map(i=size) as i:
        builder.write(one[0], a[i], wcr=lambda old, new: old + new + 1, identity=-1)
    with builder.map(i=size) as i:
        builder.write(two[0], a[i], wcr=lambda old, new: old + new + 2, identity=-2)
    given, *sums = (np.arange(count).astype(kind.dtype) % 5 for count in (70_000, 1, 1))
    builder.graph().optimize(target).compile(target)(given, *sums)
    assert np.ravel(sums).tolist() == [210_000, 280_000]
    with pytest.raises(df.Refused, match="function of the user's"):
        builder.graph().apply("distribute")
