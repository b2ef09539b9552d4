"""Ranks of one thread against one process with as many: mpiexec -n 2 python -m benchmarks.ranks"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import dataflow as df
from benchmarks import memory
from benchmarks.kernels.stencils import heat_3d, jacobi_2d, wave_2d
from benchmarks.report import megabytes, table
from dataflow import mpi

WORLD, ROUNDS = MPI.COMM_WORLD, 7


def periodic(u: Any, steps: int) -> Any:
    for _ in range(steps):
        u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))
    return u


# The shape, the number of grids, and the other arguments.
CASES = {
    jacobi_2d: ((6000, 5000), 1, (40,)),
    heat_3d: ((320, 310, 300), 1, (0.1, 20)),
    wave_2d: ((6000, 5000), 2, (0.2, 40)),
    periodic: ((6000, 5000), 1, (20,)),
}


def block(shape: tuple[int, ...], rank: int) -> Any:
    rows = len(range(rank, shape[0], WORLD.size))
    return np.random.default_rng(rank).random((rows, *shape[1:]))


def timed(call: Callable[[], object]) -> float:
    """A rank with nothing to do sleeps, to leave its core to the threads."""
    WORLD.Barrier()
    start = time.perf_counter()
    call()
    seconds, done = time.perf_counter() - start, WORLD.Ibarrier()
    while not done.Test():
        time.sleep(0.02)
    return max(WORLD.allgather(seconds))


def measured(
    function: Any, shape: tuple[int, ...], count: int, others: tuple[Any, ...]
) -> list[str]:
    """The two ways take turns, to share any noise. Memory is the grids and a warm call's growth."""
    blocks = [mpi.from_local(block(shape, WORLD.rank)) for _ in range(count)]
    grids = [each.gather() for each in blocks]
    on_ranks, on_threads = df.program(function, threads=1), df.program(function, threads=WORLD.size)
    ways = [
        lambda: on_ranks(*blocks, *others),
        lambda: on_threads(*grids, *others) if WORLD.rank == 0 else None,
    ]
    ours, theirs = (way() for way in ways)
    ours = (blocks[0] if ours is None else ours).gather()
    assert WORLD.rank or np.allclose(ours, grids[0] if theirs is None else theirs, rtol=1e-12)
    del ours, theirs
    peaks = []
    for way, arrays in zip(ways, ([each.local for each in blocks], grids), strict=True):
        growth = memory.watch()
        timed(way)
        peaks.append(max(WORLD.allgather(growth() + sum(getattr(x, "nbytes", 0) for x in arrays))))
    rounds = [[timed(way) for way in ways] for _ in range(ROUNDS)]
    ranks, threads = np.median(rounds, axis=0)
    sizes = " x ".join(map(str, shape))
    times = [f"{1000 * seconds:.0f} ms" for seconds in (threads, ranks)]
    name = f"{function.__name__}, {sizes}, {others[-1]} steps"
    return [name, *times, f"{threads / ranks:.0%}", *map(megabytes, peaks[::-1])]


def maxima(u: Any, steps: int) -> Any:
    total = 0.0
    for _ in range(steps):
        u *= 1.0
        total += u.max()
    return total


def latency(function: Any, steps: int, calls: int) -> str:
    """Of a step, or of a call with none, on a grid so small that only its messages count."""
    program, u = df.program(function), mpi.scatter(np.ones((16, 16)))
    program(u, steps)
    seconds = timed(lambda: [program(u, steps) for _ in range(calls)])
    return f"{1e6 * seconds / max(steps, calls):.0f} µs"


if __name__ == "__main__":
    rows = [measured(function, *case) for function, case in CASES.items()]
    costs = latency(periodic, 2000, 1), latency(maxima, 2000, 1), latency(periodic, 0, 500)
    if WORLD.rank == 0:
        header = ["Stencil", "Threads", "Ranks", "Speed", "Memory of the process", "Of a rank"]
        print(table(header, rows))
        print("An exchange takes {}, an all-reduce {}, and a call {}.".format(*costs))
