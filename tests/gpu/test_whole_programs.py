"""Schedules that save launches, traffic or memory across the statements of a program."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.kernels import kernels, on_host
from tests import oclgrind, support
from tests.cases import APPS
from tests.gpu import programs
from tests.gpu.programs import places
from tests.gpu.runtimes import counted, on_both
from tests.graphs import traced
from tests.support import agree_with, sample

F32 = np.float32


@on_both
def test_a_stencil_takes_three_steps_in_a_launch_and_copies_its_borders_once(gpu):
    program = gpu.program(programs.relax)
    for steps, sweeps in {1: 1, 3: 3, 4: 2, 6: 4, 10: 4}.items():
        counts = counted(program, programs.relax, sample((47, 121)), steps)
        assert counts.launches == 2 + sweeps + steps % 2  # and a copy back if they are odd


def advected(u, v, source, steps):
    """Its buffers have margins of their own, and its stencil leans to one side."""
    for _ in range(steps):
        v[2:-1] = u[:-3] - 2 * u[2:-1] + u[3:] + source[2:-1]
        u, v = v, u


@pytest.mark.parametrize("length", [3, 35, 1018, 1019, 2100])
def test_steps_in_one_launch_leave_both_buffers_as_numpy_does(target, length):
    given = [sample(length, np.int64, seed) for seed in range(3)]
    agree_with(df.program(advected, target=target), advected, *given, 8)


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            if a[i - 1] == b[j - 1]:
                table[i, j] = table[i - 1, j - 1] + 1
            else:
                table[i, j] = max(table[i - 1, j], table[i, j - 1])
    return table


@on_both
def test_a_large_table_is_filled_by_wavefronts(gpu):
    program = gpu.program(common_subsequence)
    assert counted(program, common_subsequence, places(130, 4), places(150, 5)).launches == 1 + 279
    assert counted(program, common_subsequence, places(30, 4), places(150, 5)).launches == 2


def test_a_table_may_be_filled_upwards_and_from_the_right(cuda):
    def upwards(d):
        for i in range(len(d) - 2, -1, -1):
            for j in range(1, d.shape[1] - 1):
                d[i, j] += max(d[i + 1, j + 1], d[i, j - 1]) // 2

    assert counted(cuda.program(upwards), upwards, sample((130, 140), np.int64)).widest > 1


def test_a_sequential_loop_around_tiny_maps_is_one_launch(cuda):
    def filtered(x, taps):
        for i in range(5, len(x)):
            for k in range(5):
                x[i] += x[i - 1 - k] * taps[k] % 7

    assert counted(cuda.program(filtered), filtered, places(300, 9), places(5, 9)).launches == 1


def test_the_report_names_each_recurrence_that_one_thread_runs():
    report = traced(programs.recurrence, sample(30)).optimize("cuda").report
    line = programs.recurrence.__code__.co_firstlineno + 1
    assert f"one thread runs the loop at programs.py:{line}: it is a recurrence over i" in report
    assert "one thread" not in traced(programs.running, sample(30)).optimize("cuda").report


@on_both
def test_a_float_scatter_into_a_large_array_keeps_numpy_s_order_in_strict_mode(gpu):
    where, weights = places(40_000, 5000), sample(40_000, F32)
    ours, theirs = sample(90_000, F32), sample(90_000, F32)
    program = df.program(programs.deposit, target=gpu.target, math="strict")
    counts = counted(program, programs.deposit, ours, where, weights)
    assert counts.widest >= 40_000
    program(ours, where, weights)
    programs.deposit(theirs, where, weights)
    np.testing.assert_array_equal(ours, theirs)


def scaled_twice(grid, where, factors):
    for i in df.map[0 : len(where)]:
        if factors[i] > -2:
            grid[where[i] % 3, where[i] % 4] *= factors[i]
        grid[where[i] % 3, 0] *= 1.5


def compare_sorted_scatter(count):
    given = sample((3, 4)), places(count, 12), sample(count)
    graph = traced(scaled_twice, *given).optimize("opencl", skip=["scheduling"])
    agree_with(graph.apply("sort_scatter").compile("opencl"), scaled_twice, *given)


@pytest.mark.parametrize("count", [0, 41])
def test_a_sorted_scatter_takes_guarded_updates_and_has_no_race(count):
    support.require("oclgrind")
    assert oclgrind.run(compare_sorted_scatter, count) == (None, "")


def accelerations(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    pull = mass / ((offset**2).sum(axis=2) + 0.01) ** 1.5
    return (pull[:, :, None] * offset).sum(axis=1)


def repulsion(position, box):
    apart = position[:, None, :] - position[None, :, :]
    apart -= box * np.round(apart / box)
    squared = (apart**2).sum(axis=2)
    np.fill_diagonal(squared, np.inf)
    return (1 / squared).sum(axis=1)


@support.cases((accelerations, sample((70, 3)), abs(sample(70))), (repulsion, sample((70, 3)), 2.5))
@support.cancelling(100)
def test_pairs_that_are_only_summed_get_no_array(target, function, args):
    sdfg = df.Graph(support.build_graph(function, args, {}, True).sdfg).optimize("cuda").sdfg
    arrays = (x.container for x in sdfg.body if isinstance(x, ir.Allocate))
    assert all(sum(extent.constant is None for extent in x.shape) < 2 for x in arrays)
    agree_with(df.program(function, target=target), function, *args)


@on_both
def test_a_roll_by_a_run_time_shift_fuses(gpu):
    def difference(a, shift):
        return np.roll(a, shift, axis=1) - a

    program = gpu.program(difference)
    for shift in (-90, 0, 7):
        assert counted(program, difference, sample((19, 37)), shift).launches == 1


def test_a_lattice_boltzmann_step_is_two_kernels():
    sdfg = next(iter(APPS["lbm_cylinder"].graphs("cuda")))
    (loop,) = (x for x in on_host(sdfg.body) if isinstance(x, ir.Loop))
    assert sum(kernel in loop.parents for kernel in kernels(sdfg)) == 2


def test_a_product_of_a_reshaped_stack_is_one_library_call(cuda):
    def projected(heads, weights):
        batch, _, length, _ = heads.shape
        return heads.transpose(0, 2, 1, 3).reshape(batch, length, -1) @ weights

    given = abs(sample((17, 18, 19, 20))), abs(sample((360, 21)))
    assert counted(cuda.program(projected), projected, *given).library_calls == 1


@pytest.mark.parametrize("shift", [-(2**30), -7, 0, 2**30])
def test_division_by_a_reciprocal_floors(target, shift):
    def divided(table, out, shift, by):
        for i in df.map[0 : len(out)]:
            out[i] = table[(i * 3 + shift) // by % len(table)]

    program, table = df.program(divided, target=target), np.arange(1009)
    for by in (1, 2, 7, 641, 2**20 + 1, -5):
        agree_with(program, divided, table, np.zeros(300, int), shift, by)
