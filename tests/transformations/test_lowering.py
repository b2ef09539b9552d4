"""The five features that the Reduced IR forbids, and the pipelines that remove them."""

from contextlib import ExitStack

import pytest

import dataflow as df
from dataflow import ir
from dataflow.transformations.pipelines.simplify import PASSES
from tests.graphs import M, N, building, counting, features, lowered, nodes, outline, traced
from tests.support import agree_with, sample


def view(builder, a, x):
    builder.write(builder.view("turned", a.T)[1, 0], x[0])


def wcr(builder, a, x):
    with builder.map(i=N, j=M) as (i, j):
        builder.write(x[i], a[i, j], "add")


def other_subset(builder, a, x):
    builder.copy(a[:, 1], x)


def dynamic_block_map(builder, a, x):
    with builder.map("grid", i=N) as i, builder.map("dynamic_block", j=(i, M)) as j:
        builder.write(a[i, j], a[i, j] * x[i])


def persistent_map(builder, a, x):
    with builder.map("persistent", kernel=1), builder.loop(step=2):
        with builder.map(i=N) as i:
            builder.write(a[i, 0], x[N - 1 - i] + 1)
        builder.barrier()
        with builder.map(i=N) as i:
            builder.write(x[i], a[N - 1 - i, 0] * 2)
        builder.barrier()


FEATURES = [view, wcr, other_subset, dynamic_block_map, persistent_map]
ARGS = sample((3, 5)), counting(3)


def built(*parts, depth=0):
    builder, a, x = building(a=(N, M), x=N)
    with ExitStack() as around:
        for _ in range(depth):
            around.enter_context(builder.nested())
            around.enter_context(builder.loop(turn=2))
            around.enter_context(builder.branch(x[0] != 0))
        for part in parts:
            part(builder, a, x)
    return builder.graph()


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("feature", FEATURES)
def test_feature_is_named_runs_and_is_lowered_at_any_depth(feature, depth):
    graph = built(feature, depth=depth)
    (item,) = graph.unreduced()
    assert item.feature == feature.__name__ and "test_lowering.py:" in repr(item)
    lowered(graph, None, *ARGS)


def test_all_five_features_compile(target):
    graph = built(*FEATURES)
    agree_with(graph.compile(target), graph.run, *ARGS)


def schedules(graph):
    return [node.schedule for node in graph.sdfg.walk() if isinstance(node, ir.Map)]


def test_dynamic_block_map_becomes_a_sequential_loop():
    assert schedules(built(dynamic_block_map).lower()) == ["grid", "sequential"]


@pytest.mark.parametrize("threads", [1, 2, 32])
def test_dynamic_block_map_becomes_a_block_map_with_a_strided_loop(threads):
    result = built(dynamic_block_map).apply("lower_dynamic_block_maps", threads=threads)
    _, block, loop = nodes(result, ir.Map)
    assert (block.schedule, block.axes[0].size, loop.axes[0].step) == ("block", threads, threads)
    agree_with(result.run, built(dynamic_block_map).run, *ARGS)


def test_a_strided_share_keeps_the_order_of_a_custom_combiner():
    builder, a, x = building(a=(N, M), x=N)
    with builder.map("dynamic_block", j=M) as j:
        builder.write(x[0], a[0, j], lambda old, new: 2 * old + new)
    result = builder.graph().apply("lower_dynamic_block_maps", threads=2)
    agree_with(result.run, builder.graph().run, *ARGS)


def test_persistent_map_becomes_a_kernel_for_each_step():
    result = built(persistent_map).lower()
    assert schedules(result).count("grid") == 2 and not nodes(result, ir.Barrier)
    assert "loop1(map1 map1)" in outline(result)


def test_a_reduced_graph_keeps_its_schedule():
    graph = traced(lambda a: a * 2, sample(9)).lower().apply("tile", sizes=(4,))
    graph = graph.apply("vectorize")
    assert graph.lower().sdfg.body == graph.sdfg.body


def test_no_later_pass_brings_a_feature_back():
    graph = built(*FEATURES).lower()
    for later in (graph.optimize(), graph.optimize("cuda"), *map(graph.apply, graph.matches())):
        assert not later.unreduced(), later.history


def helper(a, scale):
    if scale > 100:
        return a
    return a * scale


def untidy(a):
    unused = a + 1  # noqa: F841
    scale = 2
    copy = a[::-1].copy()
    for i in range(len(a)):
        if copy[i] < 0:
            continue
        a[i] = a[i] * scale
    for _ in range(3):
        pass
    return helper(a, scale)


def test_simplify_reaches_a_fixed_point_without_jumps_views_or_dead_code():
    result = traced(untidy, sample(5)).simplify()
    assert outline(result) == "loop1 map1"
    assert not any(nodes(result, kind) for kind in (ir.View, ir.Nested, ir.Exit))
    assert result.simplify().sdfg is result.sdfg
    agree_with(result.run, untidy, sample(5))


@pytest.mark.parametrize("name", PASSES)
def test_simplify_skips_a_pass_by_name(name, capsys):
    with df.config.override(debugprint=True):
        result = traced(untidy, sample(5)).simplify(skip=[name])
    assert f"{name} changed" not in capsys.readouterr().err
    assert ("view" in features(result)) == (name == "remove_views")
    agree_with(result.run, untidy, sample(5))


def test_simplify_names_the_passes_near_an_unknown_one():
    with pytest.raises(ValueError, match="did you mean remove_views"):
        built(view).simplify(skip="remove_view")


def test_debugprint_is_read_at_use_and_each_pass_reports_its_change(capsys, monkeypatch):
    graph = built(view)
    graph.simplify()
    assert not capsys.readouterr().err
    with df.config.override(debugprint=True):
        graph.simplify()
    heading, *changes = capsys.readouterr().err.splitlines()
    assert "remove_views" in heading and {line.strip()[0] for line in changes} == {"+", "-"}
    graph.simplify()
    assert not capsys.readouterr().err
    monkeypatch.setenv("DATAFLOW_DEBUGPRINT", "1")
    graph.apply("remove_views")
    assert "remove_views" in capsys.readouterr().err


def test_validation_can_run_after_each_pass(monkeypatch):
    graph = traced(lambda a: -a, sample(3))
    monkeypatch.setitem(PASSES, "remove_views", lambda sdfg: sdfg.with_body(sdfg.body[1:]))
    with df.config.override(validate=True), pytest.raises(df.Error, match="not declared"):
        graph.simplify()
