"""Vector loads and stores: where they are made, and where they are not."""

import re

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.kernels import kernels
from dataflow.ir.target import Target
from dataflow.transformations.framework.registry import taking_notes
from dataflow.transformations.pipelines.legalize import scheduled
from tests.gpu import programs
from tests.gpu.runtimes import on_both
from tests.graphs import N, building, nodes, traced
from tests.support import agree_with, sample


def rows(step, lanes=4, dtype=df.float32, schedule="pragma_swizzle", width=None):
    """A kernel over the rows of `a` and `out`, around a loop over their first columns."""
    shape = (N, width or lanes)
    builder, a, out = building(dtype, a=shape, out=shape)
    with builder.map(i=N) as i, builder.map(schedule, j=lanes) as j:
        step(builder, a, out, i, j)
    return builder.graph()


def doubling(builder, a, out, i, j):
    builder.write(out[i, j], a[i, j] + a[i, j])


def vectors(graph, **settings):
    """How many vector reads and writes the graph gets. The report must say the same."""
    with df.config.override(**settings), taking_notes() as notes:
        sdfg = scheduled(graph.sdfg, Target.of("opencl"))
    copies = [x for kernel in kernels(sdfg) for x in kernel.parents if isinstance(x, ir.Copy)]
    reads = sum(sdfg.containers[x.output.container].storage is ir.Storage.VECTOR for x in copies)
    said = re.findall(r"(\d+) vector reads, (\d+) vector writes", "\n".join(notes))
    found = reads, len(copies) - reads
    assert found == (sum(int(r) for r, _ in said), sum(int(w) for _, w in said))
    return found


def check(gpu, graph, dtype=np.float32, width=4, **settings):
    given = sample((7, width), dtype), sample((7, width), dtype, 1)
    agree_with(graph.compile(gpu.target, **settings), graph.run, *given)


@on_both
@pytest.mark.parametrize(
    "name, lanes",
    [("float16", 4), ("float32", 4), ("float32", 2), ("float64", 2), ("float64", 4)]
    + [("int8", 4), ("uint16", 2), ("int32", 4), ("int64", 2), ("bool_", 4)],
)
def test_every_dtype_with_a_vector_type(gpu, name, lanes):
    graph = rows(doubling, lanes, getattr(df, name))
    assert vectors(graph) == (1, 1)
    check(gpu, graph, getattr(np, name), lanes)


def test_only_where_marked_unless_forced_and_disabling_wins():
    plain, marked = rows(doubling, schedule="sequential"), rows(doubling)
    assert vectors(plain) == (0, 0)
    assert vectors(plain, force_swizzle=True) == (1, 1)
    assert vectors(marked, disable_swizzle=True) == (0, 0)
    assert vectors(marked, force_swizzle=True, disable_swizzle=True) == (0, 0)


def test_a_kernel_is_marked_as_a_whole():
    graph = rows(doubling, schedule="sequential")
    assert vectors(graph.apply("pragma_swizzle", at="i")) == (1, 1)


def test_the_scheduler_marks_where_it_pays_and_never_maps_that_axis_to_threads():
    light = traced(programs.axpy, *[sample(1031, np.float32, k) for k in (0, 1)])
    optimized = light.optimize("opencl")
    assert "2 vector reads, 1 vector writes" in optimized.report
    assert [axis.step for axis in kernels(optimized.sdfg)[0].axes] == [4]
    assert "vload4" in optimized.code("opencl")
    heavy = traced(lambda x: np.sin(x) * np.exp(x) * np.cos(x), sample(1031, np.float32))
    assert "vload" not in heavy.optimize("opencl").code("opencl")


def branching(builder, a, out, i, j):
    with builder.branch(a[i, j] > 0):
        builder.write(out[i, j], a[i, j])


def looping(builder, a, out, i, j):
    with builder.loop(k=2):
        builder.write(out[i, j], out[i, j] + a[i, j])


@on_both
@pytest.mark.parametrize(
    "step, lanes", [(doubling, 3), (doubling, 8), (branching, 4), (looping, 4)]
)
def test_the_loop_is_innermost_with_2_or_4_iterations_and_no_branch(gpu, step, lanes):
    assert vectors(graph := rows(step, lanes)) == (0, 0)
    check(gpu, graph, width=lanes)


@on_both
def test_invariant_and_strided_reads_stay_scalar(gpu):
    def step(builder, a, out, i, j):
        builder.write(out[i, j], a[i, j] + a[i, 0] + a[i, 2 * j])

    assert vectors(graph := rows(step, width=8)) == (1, 1)
    check(gpu, graph, width=8)


@on_both
def test_a_strided_write_stays_scalar_and_the_loop_is_unrolled(gpu):
    graph = rows(lambda builder, a, out, i, j: builder.write(out[i, 2 * j], a[i, j]), width=8)
    assert vectors(graph) == (1, 0)
    (kernel,) = kernels(scheduled(graph.sdfg, Target.of("opencl")))
    assert sum("out" in x.writes for x in kernel.body) == 4
    check(gpu, graph, width=8)


@on_both
def test_a_write_of_a_type_with_no_vector_stays_scalar(gpu):
    builder = df.Builder()
    a, out = builder.argument("a", df.float32[N, 4]), builder.argument("out", df.complex64[N, 4])
    with builder.map(i=N) as i, builder.map("pragma_swizzle", j=4) as j:
        builder.write(out[i, j], a[i, j])
    assert vectors(graph := builder.graph()) == (1, 0)
    given = sample((7, 4), np.float32), sample((7, 4), np.complex64)
    agree_with(graph.compile(gpu.target), graph.run, *given)


@on_both
def test_a_small_temporary_becomes_a_vector_variable(gpu):
    builder, a, out = building(df.float32, a=(N, 4), out=(N, 4))
    with builder.map(i=N) as i:
        held = builder.temporary("held", df.float32[4])
        with builder.map("pragma_swizzle", j=4) as j:
            builder.write(held[j], a[i, j] * 2)
        with builder.map("pragma_swizzle", k=4) as k:
            builder.write(out[i, k], held[k] + held[0])
    graph = builder.graph()
    assert (
        scheduled(graph.sdfg, Target.of("opencl")).containers["held"].storage is ir.Storage.VECTOR
    )
    check(gpu, graph)


@on_both
def test_what_may_be_misaligned_stays_scalar(gpu):
    shifted = rows(lambda builder, a, out, i, j: builder.write(out[i, j], a[i, j + 1]), width=8)
    assert vectors(shifted) == (0, 1)
    check(gpu, shifted, width=8)
    assert vectors(odd_rows := rows(doubling, width=5)) == (0, 0)
    check(gpu, odd_rows, width=5)


@on_both
def test_a_remainder_and_rows_of_any_width_run_scalar(gpu):
    compiled = traced(programs.biased, sample((9, 36)), sample(36)).optimize(gpu.target)
    assert "vector reads" in compiled.report
    for width in (2, 35, 36, 37):
        agree_with(compiled.compile(gpu.target), programs.biased, sample((9, width)), sample(width))


def test_lanes_that_depend_on_one_another_cannot_be_marked():
    def running(a):
        for i in range(len(a)):
            for j in range(4):
                a[i, j + 1] += a[i, j]

    graph = traced(running, sample((7, 8))).simplify()
    with pytest.raises(df.Refused):
        graph.apply("pragma_swizzle", at="j")
    assert not nodes(graph.optimize("opencl", force_swizzle=True), ir.Copy)
