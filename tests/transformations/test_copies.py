"""Inserting copies, and each expansion of a copy and of a fill."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.graphs import M, N, building, counting, features, lowered, nodes, outline, traced
from tests.support import agree_with, sample


def copying(part, source, target, shape=(3, 4, 6), storages=("host", "host")):
    """The lowered graph of `b[target] = a[source]`, and a check of a graph against that."""
    builder = df.Builder()
    a, b = (builder.argument(x, df.float64[shape], s) for x, s in zip("ab", storages, strict=True))
    builder.copy(part(b, target), part(a, source))

    def reference(a, b):
        part(b, target)[...] = part(a, source)

    def check(graph):
        agree_with(graph.run, reference, counting(*shape), sample(shape))
        return graph

    return check(builder.graph().lower()), check


def expanded(key, storages=("host", "host"), part=lambda array, key: array[key]):
    graph, check = copying(part, key, key, storages=storages)
    return check(graph.apply("expand_copy"))


def is_one_call(graph):
    (explanation,) = graph.explain("expand_copy")
    return "one call of the runtime" in str(explanation)


@pytest.mark.parametrize(
    "source, target", [((1, 4), (4, 1)), ((4,), (1, 4, 1)), ((2, 6), (12,)), ((2, 6), (3, 2, 2))]
)
def test_size_1_axes_are_ignored_and_unequal_ranks_pair_in_row_major_order(source, target):
    builder, a, b = building(a=source, b=target)
    builder.copy(b, a)
    reference = lambda a, b: np.copyto(b, a.reshape(target))  # noqa: E731
    result = lowered(builder.graph(), reference, counting(*source), sample(target))
    assert len(nodes(result, ir.Copy)) == 1


@pytest.mark.parametrize("source, target", [((4,), (5,)), ((4, 6), (6, 4)), ((2, 3), (7,))])
def test_the_ends_of_a_copy_must_fit(source, target):
    builder, a, b = building(a=source, b=target)
    with pytest.raises(df.Error, match="do not fit"):
        builder.copy(b, a)


def test_a_cast_is_a_map():
    result = traced(lambda a: a.astype(np.float32), sample(4)).lower()
    assert outline(result) == "map1" and not nodes(result, ir.Copy)


def test_insert_copies_crosses_maps_and_skips_views_and_wcr():
    builder, a, b = building(a=(N, M), b=(N, M))
    with builder.map(i=N) as i:
        builder.copy(builder.view("row", b[i]), a[i])
        builder.write(b[i, 0], 1, "add")
    result = builder.graph().apply("insert_copies")
    assert features(result) == {"view", "wcr"} and len(nodes(result, ir.Copy)) == 1
    agree_with(result.run, builder.graph().run, counting(2, 3), sample((2, 3)))


def test_a_copy_keeps_its_order_among_writes():
    def function(a, b):
        b[1] = 7
        b[:] = a
        b[2] = 9
        a[0] = 5

    lowered(traced(function, *(args := (counting(4), sample(4)))), function, *args)


def test_an_empty_copy_does_nothing():
    builder, a, b = building(a=N, b=N)
    builder.copy(b[1:], a[: N - 1])
    result = lowered(builder.graph(), lambda a, b: None, counting(1), sample(1))
    agree_with(result.compile(), lambda a, b: None, counting(1), sample(1))


def test_one_element_is_an_assignment():
    result = expanded(np.s_[1, 2, 3:4])
    assert [type(node) for node in result.sdfg.body] == [ir.Tasklet]


def test_host_contiguous_is_memcpy_or_a_parallel_map_when_large():
    graph, check = copying(lambda array, key: array[key], 1, 2)
    assert is_one_call(graph) and "memcpy" in graph.code()
    builder, a, b = building(a=N, b=N)
    builder.copy(b, a)
    result = builder.graph().lower().apply("expand_copy")
    (branch,) = result.sdfg.body
    assert [type(node) for node in branch.children] == [ir.Copy, ir.Map]
    compiled = result.compile()
    for size in (5, 262_143, 262_144):
        agree_with(compiled, lambda a, b: np.copyto(b, a), counting(size), np.zeros(size))


ON_DEVICE = [("device", "device"), ("host", "device"), ("device", "host")]


@pytest.mark.parametrize("storages", ON_DEVICE)
def test_device_contiguous_is_one_runtime_copy(storages):
    assert is_one_call(copying(lambda array, key: array[key], 0, 2, storages=storages)[0])


@pytest.mark.parametrize("storages", ON_DEVICE)
@pytest.mark.parametrize("key", [np.s_[1, :, 1:4], np.s_[1, :, 2]])
def test_device_pitched_rows_or_one_strided_axis_is_one_2d_copy(storages, key):
    assert is_one_call(copying(lambda array, key: array[key], key, key, storages=storages)[0])


@pytest.mark.parametrize("storage", ["host", "device"])
def test_any_other_within_one_memory_is_a_map(storage):
    result = expanded(np.s_[1:, 1:, ::2], (storage, storage))
    assert outline(result) == "map3" and not nodes(result, ir.Copy)


def test_any_other_host_device_is_a_copy_for_each_run():
    result = expanded(np.s_[1:, 1:, 1:], ("host", "device"))
    assert outline(result) == "map2" and is_one_call(result)
    assert nodes(result, ir.Map)[0].schedule is ir.Schedule.SEQUENTIAL


def test_any_other_host_device_without_runs_is_pack_transfer_unpack():
    result = expanded(np.s_[1:, 1:, ::2], ("host", "device"))
    places = [
        tuple(result.sdfg.containers[end.container].storage for end in (copy.input, copy.output))
        for copy in nodes(result, ir.Copy)
    ]
    assert places == [("host", "host"), ("host", "device"), ("device", "device")]


def in_kernel(argument, local):
    builder = df.Builder()
    a = builder.argument("a", df.float64[N, 4], argument)
    with builder.map("grid", i=N) as i:
        builder.copy(row := builder.temporary("row", df.float64[4], local), a[i])
        builder.write(a[i, 0], row[1] + row[3])
    return builder.graph().apply("insert_copies")


@pytest.mark.parametrize(
    "local, schedule, barriers", [("register", "sequential", 0), ("shared", "block", 2)]
)
def test_inside_a_kernel_is_a_loop_or_a_block_wide_copy(local, schedule, barriers):
    result = (graph := in_kernel("device", local)).apply("expand_copy")
    assert [node.schedule for node in nodes(result, ir.Map)] == ["grid", schedule]
    assert len(nodes(result, ir.Barrier)) == barriers
    agree_with(result.run, graph.run, counting(3, 4))


def test_inside_a_kernel_host_memory_is_an_error():
    with pytest.raises(df.Refused, match="host's memory"):
        in_kernel("host", "register").apply("expand_copy")


def test_regions_that_may_overlap_go_through_a_temporary():
    def function(a):
        a[1:] = a[:-1]

    result = lowered(traced(function, counting(6)), function, counting(6))
    assert len(nodes(result, ir.Allocate)) == 1
    agree_with(result.compile(), function, counting(6))


@pytest.mark.parametrize(
    "dtype, value, key, is_memset",
    [
        (df.float64, 0.0, np.s_[1:], True),
        (df.int32, -1, np.s_[1:], True),
        (df.float64, -0.0, np.s_[1:], False),
        (df.float64, 1.0, np.s_[1:], False),
        (df.float64, 0.0, np.s_[:, 1:], False),
    ],
)
def test_fill_is_memset_only_when_contiguous_with_equal_bytes(dtype, value, key, is_memset):
    builder, a = building(dtype, a=(3, 4))
    builder.fill(a[key], value)
    graph = builder.graph()
    assert is_one_call(graph) == is_memset
    got, want = counting(3, 4, dtype=dtype.dtype), counting(3, 4, dtype=dtype.dtype)
    (graph if is_memset else graph.apply("expand_copy")).run(got)
    want[key] = value
    assert got.tobytes() == want.tobytes()


def test_fill_reads_a_run_time_scalar_once():
    builder, a = building(a=5)
    builder.fill(a, a[2] + 1)
    result = builder.graph().apply("expand_copy")
    assert outline(result) == "map1"
    agree_with(result.run, lambda a: a.fill(a[2] + 1), counting(5))
