"""Blocks, communicators, cores and the compiler, as the ranks share them."""

import os
import tempfile
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow import mpi
from dataflow.codegen.toolchain import build
from dataflow.mpi import programs as distributing
from dataflow.mpi.team import Team
from dataflow.support import machine
from tests.mpi import programs as p
from tests.mpi.ranks import agree, compiled, grids, on_ranks, whole, world
from tests.support import assert_same, sample


@on_ranks(1, 2, 3, 4)
def test_blocks():
    rank, size = world().rank, world().size
    for array in (sample((7, 5), complex), sample((1, 0), bool), sample((5, 7), np.int8).T):
        u = mpi.scatter(array if rank == 0 else None)
        assert_same(u.local, np.array_split(array, size)[rank])
        assert (u.shape, u.dtype) == (array.shape, array.dtype)
        assert not np.shares_memory(u.local, array)
        for grid in grids():
            again = mpi.from_local(block := mpi.scatter(array, grid=grid).local, grid=grid)
            assert again.local is block
            assert_same(whole(again), array)


@on_ranks(4, sample=None)
def test_other_communicators():
    half = world().Split(colour := world().rank % 2)
    grid = sample((9 + colour, 9), seed=colour)
    compiled(p.jacobi)(u := mpi.scatter(grid, comm=half), 2 + colour)
    p.jacobi(grid, 2 + colour)
    assert_same(u.local, grid[u.slices])
    half.Free()


@dataclass
class Fields:
    u: np.ndarray
    total: float


def advanced(fields, speed, rng):
    speed += fields.u
    fields.u[1:] += fields.u[:-1] * rng.random()
    fields.total += fields.u.sum()
    return Fields(fields.u * 2, fields.total)


@on_ranks(2, 3)
def test_objects_strided_blocks_and_random_numbers():
    strided = mpi.from_local(mpi.scatter(sample(10)).local.repeat(2)[::2])
    ours, theirs = Fields(mpi.scatter(sample(10)), 1.0), Fields(sample(10), 1.0)
    result = df.program(advanced)(ours, strided, np.random.default_rng(world().rank))
    expected = advanced(theirs, packed := sample(10), np.random.default_rng(0))
    assert_same(whole(strided), packed)
    for got, want in ((ours, theirs), (result, expected)):
        assert_same(Fields(whole(got.u), got.total), want)


@on_ranks(2, 3, sample=None)
def test_what_all_ranks_hold_stays_equal():
    sums = df.program(lambda a: a.sum(axis=0))(mpi.scatter(np.ones((9, 9))))
    draw = df.program(lambda a, rng: a.sum() + rng.random())
    assert draw(sums, np.random.default_rng(world().rank)) == 81 + np.random.default_rng(0).random()
    sums.local[0] += world().rank
    with pytest.raises(ValueError, match="copies of .* differ"):
        draw(sums, np.random.default_rng())


@on_ranks(2, 3, sample=None)
def test_a_callback_may_change_a_block():
    u, sums = mpi.scatter(np.zeros(12)), mpi.scatter(np.zeros(12))

    @df.callback
    def drive():
        u.local += 1

    @df.program
    def driven(u, sums, steps):
        for _ in range(steps):
            drive()
            sums[1:-1] += u[:-2] + u[2:]

    driven(u, sums, 3)
    assert whole(sums).tolist() == [0, *[12] * 10, 0]


def forced(u, v, fixed, steps):
    for _ in range(steps):
        u[1:-1] += v[:-2] * u[:-2] + v[2:] * u[2:] + fixed[2:] - fixed[:-2]
        v[:] = 0.1 * np.tanh(u)


@on_ranks(2, 3)
def test_only_stale_rows_travel_and_together():
    args = [mpi.scatter(sample((30, 10), seed=k)) for k in range(3)]
    compiled(forced)(*args, 1)
    with mock.patch.object(Team, "receive", autospec=True, side_effect=Team.receive) as receive:
        compiled(forced)(*args, 5)
    neighbours = (world().rank > 0) + (world().rank < world().size - 1)
    sizes = sorted(call.args[2].nbytes for call in receive.call_args_list)
    assert sizes == [80] * neighbours + [160] * 5 * neighbours


@on_ranks(2, 4)
def test_one_rank_compiles_and_the_cores_are_shared():
    folder = tempfile.TemporaryDirectory()
    for name in ("DATAFLOW_THREADS", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)
    threads, original = [], distributing.Executable

    def executable(*args):
        threads.append(df.config.threads)
        return original(*args)

    with (
        df.config.override(cache_dir=world().bcast(folder.name)),
        mock.patch.object(build, "_build", side_effect=build._build) as built,
        mock.patch.object(distributing, "Executable", executable),
    ):
        for rows in (10, 15):
            agree(p.added, sample(rows), sample(rows))
    counts = world().allgather(built.call_count)
    assert counts == [3] + [0] * (world().size - 1), counts  # runtime, support and program
    assert threads == [max(machine.cores() // world().size, 1)]
    world().Barrier()
