"""Each way of lowering a write with conflict resolution."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.graphs import M, N, building, counting, lowered, nodes, outline, traced
from tests.support import agree_with, sample


def combining(place, wcr="add", dtype=df.float64, **keywords):
    """`y[place(i, j)] = wcr(y[place(i, j)], a[i, j])`, over all of `a`."""
    builder, a, y = building(dtype, a=(N, M), y=8)
    with builder.map(i=N, j=M) as (i, j):
        builder.write(y[place(i, j)], a[i, j], wcr, **keywords)
    return builder.graph()


def in_order(place, combine=np.add):
    def reference(a, y):
        for i, j in np.ndindex(a.shape):
            y[place(i, j)] = combine(y[place(i, j)], a[i, j])

    return reference


def lowering(place):
    return lowered(combining(place), in_order(place), sample((3, 4)), counting(8))


def test_no_conflict_is_a_plain_read_combine_write():
    builder, a, y = building(a=N, y=N)
    with builder.map(i=N) as i:
        builder.write(y[N - 1 - i], a[i], "add")
    result = lowered(builder.graph(), in_reverse, sample(4), counting(4))
    assert outline(result) == "map1" and not nodes(result, ir.Accumulate)


def in_reverse(a, y):
    y[::-1] += a


def test_full_reduces_over_all_axes_and_allocates_nothing():
    result = lowering(lambda i, j: 0)
    assert outline(result) == "reduce2" and not nodes(result, ir.Allocate)


@pytest.mark.parametrize(
    "place, nest", [(lambda i, j: i, "map1(reduce1)"), (lambda i, j: j, "reduce1(map1)")]
)
def test_partial_reduces_over_the_axis_that_is_not_in_the_index(place, nest):
    assert outline(lowering(place)) == nest


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
def test_initial_value_counts_once_and_an_empty_range_changes_nothing(shape):
    place, y = (lambda i, j: i), np.array([-0.0, *range(1, 8)])
    result = lowered(combining(place), in_order(place), sample(shape), y)
    result.apply("split_reduction", parts=3).run(a := sample(shape), y)
    np.testing.assert_allclose(y[1 : len(a)], (a.sum(1) + np.arange(len(a)))[1:])
    assert a.size or np.signbit(y[0])


@pytest.mark.parametrize("second", ["add", "multiply", "maximum"])
def test_multiple_writers_keep_program_order(second):
    def reference(a, y):
        for x in a:
            y[0] = getattr(np, second)(y[0] + x, x - 1)

    builder, a, y = building(df.int64, a=N, y=1)
    with builder.map(i=N) as i:
        builder.write(y[0], a[i], "add")
        builder.write(y[0], a[i] - 1, second)
    result = lowered(
        builder.graph(), reference, *(args := (np.array([3, -9, 4, 2]), np.array([1])))
    )
    assert bool(result.matches("split_reduction")) == (second == "add")
    agree_with(result.compile(), reference, *args)


def test_vector_lanes_are_given_up_where_writes_collide():
    builder, a, y = building(a=(N, M), y=8)
    with builder.map(i=N) as i, builder.map("vector", j=M) as j:
        builder.write(y[0], a[i, j], lambda old, new: old / 2 + new)
    assert all(x.schedule != "vector" for x in nodes(builder.graph().lower(), ir.Reduce))
    agree_with(builder.graph().compile(), builder.graph().run, sample((2, 40)), counting(8))


def test_nested_maps_or_graphs():
    builder, a, y = building(a=(N, M), y=8)
    with builder.map(i=N) as i, builder.nested(), builder.map(j=M) as j:
        builder.write(y[2], a[i, j], "multiply")
    reference = in_order(lambda i, j: 2, np.multiply)
    result = lowered(builder.graph(), reference, sample((3, 2)), counting(8))
    assert outline(result) == "reduce1(reduce1)"


@pytest.mark.parametrize("wcr", ["minimum", lambda old, new: 2 * old - new])
def test_conditional_write(wcr):
    def reference(a, y):
        for x in a[a > 0]:
            y[0] = min(y[0], x) if wcr == "minimum" else wcr(y[0], x)

    builder, a, y = building(a=N, y=1)
    with builder.map(i=N) as i, builder.branch(a[i] > 0):
        builder.write(y[0], a[i], wcr)
    for values in (sample(7), -counting(3)):
        assert outline(lowered(builder.graph(), reference, values, np.array([9.0]))) == "reduce1"


def test_data_dependent_index_is_a_scatter_reduce():
    def function(h, bins):
        for i in df.map[0 : len(bins)]:
            h[bins[i]] += 1

    args = np.zeros(3), np.array([2, 0, 2, 2, 1])
    result = lowered(traced(function, *args), function, *args)
    assert outline(result) == "reduce1"
    agree_with(result.apply("split_reduction", parts=2).run, function, *args)


def test_colliding_index_is_a_scatter_reduce():
    assert outline(lowering(lambda i, j: i + j)).startswith("reduce")


def test_custom_combiner_is_serial_unless_declared_associative():
    def horner(old, new):
        return 3 * old + new

    def either(old, new):
        return old + new + old * new

    place, args = (lambda i, j: 0), (sample((3, 4), int), counting(8, dtype=int))
    serial = lowered(combining(place, horner, df.int64), in_order(place, horner), *args)
    with pytest.raises(df.Refused, match="order"):
        serial.apply("split_reduction")
    agree_with(serial.compile(), in_order(place, horner), *args)
    free = combining(place, either, df.int64, identity=0).lower().apply("split_reduction")
    agree_with(free.run, in_order(place, either), *args)


@pytest.mark.parametrize(
    "name, dtype, identity",
    [
        ("add", "f8", 0),
        ("bitwise_or", "i4", 0),
        ("bitwise_xor", "u1", 0),
        ("multiply", "i8", 1),
        ("bitwise_and", "u1", 255),
        ("bitwise_and", "i4", -1),
        ("minimum", "i1", 127),
        ("maximum", "i1", -128),
        ("minimum", "f4", np.inf),
        ("maximum", "f8", -np.inf),
    ],
)
def test_identities(name, dtype, identity):
    dtype = np.dtype(dtype)
    assert ir.Combiner.of(name, dtype).identity == ir.constant(identity, dtype)


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_min_and_max_propagate_nan(name):
    place, a = (lambda i, j: 0), np.array([[1, 2], [np.nan, 0], [3, -1]])
    split = combining(place, name).lower().apply("split_reduction")
    agree_with(split.run, in_order(place, getattr(np, name)), a, counting(8))


def test_fancy_assignment_is_no_scatter_reduce_but_add_at_is():
    def once(a, picks):
        a[picks] += 1

    def each_time(a, picks):
        np.add.at(a, picks, 1)

    args = np.zeros(3), np.array([1, 1, 2])
    for function in (once, each_time):
        result = lowered(traced(function, *args), function, *args)
        combiners = {node.combiner.name for node in nodes(result, ir.Accumulate)}
        assert ("add" in combiners) == (function is each_time)
