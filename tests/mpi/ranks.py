"""Runs the body of a test on each rank under mpiexec, and compares a call with NumPy."""

import functools
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import dataflow as df
from dataflow import mpi
from dataflow.mpi.local_blocks import on_host
from tests import support

_PATIENCE = 900  # seconds, after which the ranks count as deadlocked
compiled = functools.cache(df.program)


def on_ranks(*counts, sample=2):
    """With each of these numbers of ranks in the full tests, and else with `sample`, if any."""

    def decorate(body):
        def test():
            support.require("mpiexec")
            for count in counts if os.environ.get("TEST_FULL") else [sample]:
                launch(count, "-m", __name__, body.__module__, body.__name__)

        test.body, test.__test__ = body, bool(sample or os.environ.get("TEST_FULL"))
        return test

    return decorate


def launch(count, *words):
    """With mpi4py's runner, an exception that one rank does not catch ends all."""
    command = [support.find_program("mpiexec"), "-n", str(count), sys.executable, "-m", "mpi4py"]
    done = subprocess.run(
        [*command, *words],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MPIEXEC_TIMEOUT": str(_PATIENCE)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"on {count} ranks:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def whole(value):
    """With each distributed array gathered, on every rank."""
    if type(value) in (tuple, list):
        return type(value)(map(whole, value))
    if not isinstance(value, mpi.DistributedArray):
        return value
    gathered = value.gather()
    assert (gathered is None) == (world().rank > 0)
    gathered = world().bcast(gathered)
    np.testing.assert_array_equal(on_host(value.local), gathered[value.slices], strict=True)
    return gathered


def agree(function, *args, spread=None, split=mpi.scatter, backend=compiled, **options):
    """Those at the positions in `spread` are distributed. By default that is every array."""
    theirs, ours = support.fresh(args), list(support.fresh(args))
    expected = function(*theirs)
    for k, arg in enumerate(args):
        if isinstance(arg, np.ndarray) and (spread is None or k in spread):
            ours[k] = split(arg, **options)
    result = backend(function)(*ours)
    support.assert_same(got := whole(result), expected)
    support.assert_same(whole(tuple(ours)), theirs)
    np.testing.assert_equal(got, world().bcast(got))
    return result


def grids():
    """The ways to put the ranks on two axes."""
    size = world().size
    return [(rows, size // rows) for rows in range(size, 0, -1) if size % rows == 0]


def lopsided(array):
    """The second rank has nothing, and the last has a single row."""
    size, count = world().size, len(array)
    cuts = [0, *[count // 2] * 2, count - 1][:size]
    cuts[-1] = max(count - 1, 0) if size > 1 else 0
    cuts = [*sorted(np.clip(cuts, 0, count)), count]
    return mpi.from_local(array[cuts[world().rank] : cuts[world().rank + 1]].copy())


if __name__ == "__main__":
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2]).body()
