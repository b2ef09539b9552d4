"""What goes wrong on one rank is raised on all, and they can go on afterwards."""

import pickle

import numpy as np
import pytest

import dataflow as df
from dataflow import mpi
from tests.mpi import programs as p
from tests.mpi.ranks import agree, compiled, on_ranks, world
from tests.support import sample

FACTOR, WEIGHTS = 2.0, np.ones(4)


def gathers(a, order):
    a += 1
    return a[order]


def scans(a, order):
    a += 1
    return np.cumsum(a)


def reverses(a, order):
    a += 1
    return a + a[::-1]


def sorts(a, order):
    a += 1
    return np.sort(a)


def sweeps(a, order):
    a += 1
    for k in range(1, len(a)):
        a[k] += a[k - 1]


def scatters(a, order):
    a += 1
    a[order] = 0


def deposits(a, order):
    a += 1
    np.add.at(total := np.zeros_like(a), order, a)
    return total


@on_ranks(1, 2, 3)
def test_refusals_come_before_anything_runs():
    a, order = mpi.scatter(np.zeros(12)), mpi.scatter(np.arange(12))
    for function in (gathers, scans, reverses, sorts, sweeps, scatters, deposits):
        with pytest.raises(df.UnsupportedError, match="cannot be distributed") as raised:
            df.program(function)(a, order)
        assert raised.value.source.file == __file__ and raised.value.advice
        assert raised.value.source.line > function.__code__.co_firstlineno + 1
        assert not a.local.any()


def looks_up(u, labels, table):
    for _ in range(3):
        u[1:-1] = u[:-2] + u[2:]
        u += table[labels]
    return u.sum()


@on_ranks(2, 3, 4)
def test_failed_check_on_one_rank():
    for row in (0, 5, 11):
        labels = np.where(np.arange(12) == row, 7, 1)
        with pytest.raises(IndexError):
            compiled(looks_up)(mpi.scatter(sample(12)), mpi.scatter(labels), sample(3))
        agree(looks_up, sample(12), labels % 3, sample(3), spread=[0, 1])


def scaled(a, b):
    return (a * FACTOR * WEIGHTS * b).sum()


@on_ranks(2, 3)
def test_ranks_that_disagree():
    global FACTOR
    is_odd, u = world().rank == 1, mpi.scatter(sample((6, 4)))
    program = df.program(scaled)

    def refused(what):
        return pytest.raises(ValueError, match=f"disagree on {what}: rank 0 has .* rank 1 has")

    with refused("the dtype"):
        mpi.from_local(np.ones(3, np.float32 if is_odd else float))
    with refused("the shape"):
        mpi.from_local(np.ones((3, 4 + is_odd)))
    with refused("the call"):
        u.gather() if is_odd else program(u, 1.0)
    for odd, usual in ((2.0, 1.0), (np.ones(1), np.ones(4)), (np.zeros(4), np.ones(4))):
        with refused("b"):
            program(u, odd if is_odd else usual)
    expected = program(u, 1.0)
    FACTOR += is_odd
    with refused("the graph"):
        program(u, 1.0)
    FACTOR -= is_odd
    WEIGHTS[0] += is_odd
    with refused("WEIGHTS.*"):
        program(u, 1.0)
    WEIGHTS[0] = 1
    assert program(u, 1.0) == expected


@on_ranks(2, 4)
def test_bad_arguments():
    size, is_last = world().size, world().rank == world().size - 1
    with pytest.raises(TypeError, match="not a list"):
        mpi.scatter([1.0, 2.0])
    with pytest.raises(TypeError, match="not a NoneType"):
        mpi.from_local(None if is_last else np.ones(3))
    with pytest.raises(ValueError, match="one place for each"):
        mpi.scatter(np.ones((4, 4)), grid=(size, 2))
    with pytest.raises(ValueError, match="no axis 1"):
        mpi.scatter(np.ones(4), grid=(1, size))
    with pytest.raises(TypeError, match="intracommunicator"):
        mpi.scatter(np.ones(4), comm="world")
    if size == 4:
        with pytest.raises(ValueError, match="do not line up"):
            mpi.from_local(np.ones((2 + is_last, 2)), grid=(2, 2))
        with pytest.raises(df.UnsupportedError, match="one axis of a result"):
            df.program(lambda a: a.sum(0) + a.sum(1))(mpi.scatter(np.ones((9, 9)), grid=(2, 2)))
    u = mpi.scatter(np.ones(9))
    for misuse in (np.sum, pickle.dumps):
        with pytest.raises(TypeError, match=r"\.local"):
            misuse(u)
    with pytest.raises(ValueError, match="broadcast"):
        compiled(p.added)(u, mpi.scatter(np.ones(8)))
    with pytest.raises(ValueError, match="one grid and communicator"):
        compiled(p.added)(u, mpi.scatter(np.ones(9), comm=world().Dup()))
    with pytest.raises(TypeError, match="missing a required argument"):
        compiled(p.added)(u) if is_last else compiled(p.added)(u, 1.0)
    with pytest.raises(df.UnsupportedError, match="a and b overlap"):
        compiled(p.added)(u, u)
    with pytest.raises(df.UnsupportedError, match="a and b overlap"):
        compiled(p.added)(u, mpi.from_local(u.local[::-1] if is_last else u.local.copy()))
    graph = compiled(p.added).graph(u, mpi.scatter(np.ones(9)))
    with pytest.raises(df.Error, match="distribute"):
        graph.run(u, u)
    with pytest.raises(df.Error, match="split in another way"):
        graph.apply("distribute").run(u, np.ones(9))
    assert (u.local == 1).all()
