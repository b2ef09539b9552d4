"""Rows get a thread, a warp, a block or several blocks by their length."""

from contextlib import nullcontext

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.kernels import kernels
from tests.gpu import programs
from tests.gpu.runtimes import counted, on_both
from tests.graphs import N, building, traced
from tests.support import agree_with, cancelling, sample

F32 = np.float32


def layer_norm(x, update, gain):
    h = x + update
    return gain * (h - h.mean(axis=-1, keepdims=True)) / np.sqrt(h.var(axis=-1, keepdims=True))


@on_both
def test_a_softmax_gets_threads_by_the_length_of_its_rows(gpu):
    program = gpu.program(programs.softmax)
    for length, threads in {32: 32, 1024: 32, 1025: 64, 2049: 256, 8192: 256}.items():
        counts = counted(program, programs.softmax, sample((20, length), F32))
        assert (counts.launches, counts.widest) == (1, 20 * threads)
    counts = counted(program, programs.softmax, sample((20, 8193), F32))
    assert counts.launches == 5  # two for each reduction, however many rows there are
    assert counts.widest > 20 * 256


def test_a_row_in_registers_is_loaded_once_and_its_exponential_is_taken_once():
    graph = traced(programs.softmax, sample((20, 150), F32)).optimize("cuda")
    in_registers = [
        kernel
        for kernel in kernels(graph.sdfg)
        if any(x.storage is ir.Storage.THREAD for x in kernel.containers.values())
    ]
    assert sorted(kernel.threads for kernel in in_registers) == [32, 64, 256]
    for kernel in in_registers:
        terms = list(kernel.walk())  # each is written out for a batch of 8 elements
        assert sum(isinstance(x, ir.Memlet) and x.container == "x" for x in terms) == 8
        assert sum(isinstance(x, ir.Op) and x.operator == "exp" for x in terms) == 8


@cancelling(1)
def test_a_normalisation_agrees_in_every_version(target):
    program = df.program(layer_norm, target=target)
    for length in (17, 100, 600, 4100, 8200):
        given = sample((18, length)), sample((18, length), seed=1), sample(length, seed=2)
        agree_with(program, layer_norm, *given)


@pytest.mark.parametrize("is_aliased", [False, True])
def test_a_value_is_not_reused_after_its_row_has_changed(is_aliased):
    def rescaled(x, y, totals):
        for i in df.map[0 : x.shape[0]]:
            top = x[i, :90].max()
            y[i, :90] = x[i, :90] * 2 + top
            totals[i] = (x[i, :90] * 2).sum()

    x = sample((3, 70), np.int64)
    given = x, x if is_aliased else np.zeros_like(x), np.zeros(3, np.int64)
    agree_with(traced(rescaled, *given).optimize("cuda").run, rescaled, *given)


@on_both
def test_sparse_rows_get_threads_by_their_mean_length(gpu):
    def sums(values, starts):
        return np.add.reduceat(values, starts)

    program, values = gpu.program(sums), abs(sample(6000))
    assert counted(program, sums, values, np.arange(0, 6000, 3)).widest < 4000
    assert counted(program, sums, values, np.arange(0, 6000, 30)).widest == 200 * 32
    assert counted(program, sums, values, np.arange(0, 6000, 300)).widest == 20 * 256


def test_a_write_through_a_view_ends_the_reuse_of_what_it_overwrites():
    builder, a, b = building(a=(N, 40), b=(N, 40))
    view = builder.view("view", a[:, ::-1])
    with builder.map(i=N) as i:
        for output, value in ((b, view), (view, None), (b, view)):
            with builder.map(j=40) as j:
                builder.write(output[i, j], 7 if value is None else value[i, j])
    with pytest.raises(df.Refused, match="same value"):
        builder.graph().apply("hold_rows_in_registers")


@pytest.mark.parametrize("step", ["sink_guard", "split_rows_across_grid"])
def test_a_load_through_a_view_is_not_sunk_past_its_own_overwrite(step):
    builder, a = building(a=(N, 40))
    view = builder.view("view", a[:, ::-1])
    with builder.map(i=N) as i:
        is_guard = step == "sink_guard"
        first = view[i, 0] if is_guard else builder.let("first", view[i, 0])
        with builder.branch(first > 0) if is_guard else nullcontext(), builder.map(j=40) as j:
            builder.write(view[i, j], -1 if is_guard else first + 1)
    with pytest.raises(df.Refused, match="condition|symbols"):
        builder.graph().apply(step)
