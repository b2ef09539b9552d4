"""The automatic scheduler reaches each kind of kernel, and each gives NumPy's answer."""

import functools
import os

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.kernels import block_maps, kernels, on_host
from dataflow.codegen.gpu.host import HostPrinter
from dataflow.codegen.runtime.gpu.counts import counting
from dataflow.ir import nodes as n
from dataflow.ir.target import Target
from dataflow.transformations.pipelines import legalize
from tests import support
from tests.gpu import programs
from tests.gpu.programs import KINDS
from tests.gpu.runtimes import counted, on_any_cuda, on_both
from tests.graphs import traced
from tests.support import agree_with, sample


@functools.cache
def scheduled(kind, target="opencl"):
    function, args, settings = KINDS[kind]
    return traced(function, *args).optimize(target, **settings)


def stored(graph, storage):
    return [c for c in graph.sdfg.containers.values() if c.storage is storage and c.shape]


def atomics(graph):
    return {x.output.dtype.kind for k in kernels(graph.sdfg) for x in updates(k) if k.accumulated}


def updates(node):
    return [x for x in n.walk(node.body) if isinstance(x, ir.Accumulate)]


def is_serial(kernel):
    has_loop = any(child.contains(n.Scope, n.While) for child in kernel.body)
    return has_loop and not block_maps(kernel) and all(axis.size == 1 for axis in kernel.axes)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(one_in=2)
def test_each_kind_agrees_with_numpy_on_opencl(opencl, kind):
    function, args, _ = KINDS[kind]
    assert counted(scheduled(kind).compile("opencl"), function, *args).launches > 0


@on_any_cuda
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(one_in=2)
def test_each_kind_agrees_with_numpy_on_cuda(target, kind):
    function, args, _ = KINDS[kind]
    assert counted(scheduled(kind, target).compile(target), function, *args).launches > 0


@on_any_cuda
@pytest.mark.parametrize("kind", list(KINDS)[:: 1 if os.environ.get("TEST_FULL") else 3])
def test_the_general_version_of_each_kind_agrees_with_numpy(target, kind, monkeypatch):
    """It is the one for arrays too large to test with, so the host is told that these are."""
    function, args, _ = KINDS[kind]
    monkeypatch.setattr(HostPrinter, "bound", lambda self, bound: "1e10")
    compiled = df.Graph(scheduled(kind, target).sdfg).compile(target)
    agree_with(compiled, function, *args)
    (plan,) = compiled._run.plans.values()
    assert any(general[0] for general, _ in plan.functions.table)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(one_in=3)
def test_each_kind_compiles_for_both_architectures(kind):
    support.require("nvrtc")
    for architecture in support.ARCHITECTURES:
        assert support.nvrtc_build(scheduled(kind, "cuda").code("cuda"), architecture)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_offloading_twice_changes_nothing(kind):
    graph = scheduled(kind)
    with df.config.override(**KINDS[kind][2]):
        again = legalize.scheduled(graph.sdfg, Target.of("opencl"))
    assert repr(again) == repr(graph.sdfg)


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_is_sequential_is_left_to_one_thread(kind):
    sdfg = scheduled(kind).sdfg
    assert any(map(is_serial, kernels(sdfg))) == (kind == "one thread")
    assert not [x for x in on_host(sdfg.body) if isinstance(x, n.HostCall)]


@pytest.mark.parametrize("order", "CF")
def test_neighbouring_threads_touch_neighbouring_elements(order):
    def corner(a):
        a[1:, 1:] *= 2

    graph = traced(corner, np.zeros((50, 60), order=order)).optimize("opencl")
    (kernel,) = kernels(graph.sdfg)
    stores = (x.output for x in n.walk(kernel.body) if x.outputs)
    offsets = (graph.sdfg.containers["a"].offset(store.index) for store in stores)
    assert {offset.slope(kernel.axes[-1].name) for offset in offsets} == {1}


def test_a_light_kernel_gives_each_thread_several_elements():
    with counting() as counts:
        support.require("opencl")
        scheduled("several for each thread").compile("opencl")(sample(10_001))
    assert 10_000 / 4 <= counts.widest < 10_000 / 3


@pytest.mark.parametrize(
    "kind", ["shared stencil", "shared planes", "transpose", "matrix product", "contraction"]
)
def test_tiles_in_shared_memory(kind):
    assert stored(scheduled(kind), ir.Storage.SHARED)


@pytest.mark.parametrize("kind", ["full reduction", "row reduction", "column reduction"])
def test_reductions_are_shared_by_a_block(kind):
    assert any(inner.accumulated for k in kernels(scheduled(kind).sdfg) for inner in block_maps(k))
    assert "__shfl_down_sync" in scheduled(kind, "cuda").code("cuda")


@on_both
@pytest.mark.parametrize("shape", [(300, 5), (5, 150)])
def test_softmax_is_one_kernel(gpu, shape):
    x = sample(shape, np.float32)
    assert counted(gpu.program(programs.softmax), programs.softmax, x).launches == 1


@on_both
def test_rows_whose_length_is_data_do_not_involve_the_host(gpu):
    def sums(values, starts):
        return np.add.reduceat(values, starts)

    starts = np.arange(0, 900, 3, dtype=np.int32)
    assert counted(gpu.program(sums), sums, sample(900), starts).waits <= 3


def test_a_product_is_a_library_call_on_cuda_and_tiled_in_registers_on_opencl():
    assert any(x.contains(ir.Library) for x in scheduled("matrix product", "cuda").sdfg.body)
    assert stored(scheduled("matrix product"), ir.Storage.THREAD)


@pytest.mark.parametrize(
    "without, atomic",
    [
        ("full reduction", "atomic reduction"),
        ("column reduction", "atomic column reduction"),
        ("private copies", "float atomics"),
    ],
)
def test_float_atomics_are_used_only_with_enable_atomic_add(without, atomic):
    assert atomics(scheduled(atomic)) == {"f"}
    assert "f" not in atomics(scheduled(without)) | atomics(scheduled(without, "cuda"))


@on_both
def test_an_atomic_sum_is_initialised_at_each_call(gpu):
    function, args, _ = KINDS["atomic column reduction"]
    compiled = scheduled("atomic column reduction", gpu.target).compile(gpu.target)
    for _ in range(2):
        agree_with(compiled, function, *args)


def test_exact_atomics_need_no_setting():
    assert atomics(scheduled("integer atomics")) == {"i", "u"}
    assert atomics(scheduled("compare and swap")) == {"f"}


@pytest.mark.parametrize("align, width", [(0, 33), (4, 36)])
def test_shared_vector_align_rounds_up_after_the_padding(align, width):
    graph = traced(programs.transposed, sample((35, 67)))
    (tile,) = stored(graph.optimize("opencl", shared_vector_align=align), ir.Storage.SHARED)
    assert tile.shape == (32, width)


@pytest.mark.parametrize("is_inversed, runs", [(False, []), (True, [4, 1])])
def test_shared_inversed_thread_map_gives_each_thread_a_run(is_inversed, runs):
    """32 by 32 elements for 8 by 32 threads."""
    graph = traced(programs.transposed, a := sample((35, 67)))
    graph = graph.optimize("opencl", shared_inversed_thread_map=is_inversed)
    copy, *_ = block_maps(*kernels(graph.sdfg))
    assert [axis.step for axis in copy.axes] == (runs or [1, 1])
    assert isinstance(copy.body[0], ir.Map) == is_inversed
    agree_with(graph.run, programs.transposed, a)


@on_both
def test_what_only_the_host_can_do_has_moves_in_the_graph(gpu):
    def spectrum(a):
        return np.linalg.eigh(a + a.T)[0] * 2

    graph = traced(spectrum, a := sample((5, 5))).optimize(gpu.target)
    steps = [x for x in graph.sdfg.walk() if isinstance(x, n.Move | n.HostCall)]
    places = [getattr(x, "to", "call") for x in steps]
    assert list(dict.fromkeys(places)) == [ir.Storage.HOST, "call", ir.Storage.DEVICE]
    agree_with(graph.compile(gpu.target), spectrum, a)


@on_both
def test_scalars_stay_on_the_device(gpu):
    counts = counted(gpu.program(programs.normalised), programs.normalised, sample(40), 9)
    assert (counts.uploads, counts.downloads) == (1, 1)


def test_fusion_stops_before_a_kernel_has_too_many_arguments(target):
    def shift_all(x, outputs):
        for output in outputs:
            output[:] = x + 1

    outputs = tuple(np.zeros(5) for _ in range(70))
    agree_with(df.program(shift_all, target=target), shift_all, sample(5), outputs)


def test_a_tile_at_the_edge_stays_in_bounds_in_a_program_with_checks(target):
    def add_transposed(total, a, picks):
        for i, j in df.map[0 : total.shape[0], 0 : total.shape[1]]:
            if a[j, i] > 0:
                total[i, j] += a[j, i]
        return total[picks]

    def framed(frame, a, picks):
        return add_transposed(frame[:4, :5], a, picks)

    compiled = df.program(framed, target=target)
    agree_with(compiled, framed, np.zeros((40, 40), int), np.ones((5, 4), int), np.arange(3))


def test_a_tile_covers_a_read_that_two_loops_repeat_over_different_ranges(target):
    def weighted(a, out):
        for i, j in df.map[0 : out.shape[0], 0 : out.shape[1]]:
            total = 0.0
            for d in range(6):
                for _ in range(d):
                    total = total * 0.5 + a[i + d, j]
                for _ in range(d, 5):
                    total = total * 0.25 + a[i + d, j]
            out[i, j] = total

    args = sample((45, 40)), np.zeros((40, 40))
    tiled = traced(weighted, *args).simplify().apply("tile_in_shared")
    assert stored(tiled, ir.Storage.SHARED)
    agree_with(tiled.compile(target), weighted, *args)


def test_a_block_reduces_half_floats(target):
    def extremes(a):
        return a.min(), a.max(axis=1)

    agree_with(df.program(extremes, target=target), extremes, sample((3, 700), np.float16))


@on_both
def test_borders_that_change_are_copied_in_each_step(gpu):
    def heated(u, steps):
        for step in range(steps):
            u[0] = step
            u[1:-1] = 0.5 * (u[:-2] + u[2:])

    for steps in (4, 5):
        agree_with(gpu.program(heated), heated, sample(300), steps)


@on_both
def test_a_recurrence_along_rows_is_one_launch(gpu):
    def smoothed(x):
        for t in range(1, x.shape[1]):
            x[:, t] += 0.5 * x[:, t - 1]

    assert counted(gpu.program(smoothed), smoothed, abs(sample((70, 50)))).launches == 1


@on_both
def test_a_few_iterations_with_long_masked_sums_get_the_grid(gpu):
    def centres(points, labels, count):
        found = np.zeros((count, points.shape[1]))
        for k in range(count):
            found[k] = points[labels == k].sum(axis=0)
        return found

    args = abs(sample((5000, 8))), programs.places(5000, 3), 3
    assert counted(gpu.program(centres), centres, *args).widest >= 5000


def test_counts_and_extremes_of_few_bins_are_kept_in_shared_memory():
    for kind in ("counts in shared memory", "maxima in shared memory", "histogram"):
        assert stored(scheduled(kind), ir.Storage.SHARED)


@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
@pytest.mark.parametrize("size", [2047, 2049, 4097])
def test_a_scan_ends_anywhere_in_a_tile(target, dtype, size):
    values = abs(sample(size, dtype)).astype(dtype)
    agree_with(df.program(programs.running, target=target), programs.running, values)
