"""The fuzzer's programs, with some arrays cut at random: NumPy's answer, or a refusal."""

import collections
import os
import random
import warnings
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow import mpi
from dataflow.interpreter import Interpreter
from dataflow.mpi import programs as distributing
from tests import support
from tests.fuzz import cases, programs
from tests.mpi.ranks import grids, on_ranks, whole, world


class Interpreted:
    """In the place of an Executable, which would take far longer to build than to run."""

    def __init__(self, sdfg, target, leaves):
        self._signature, self._run = sdfg.signature, lambda *leaves: Interpreter(sdfg, leaves).run()


def cut(array, grid, rng):
    if not isinstance(array, np.ndarray) or array.ndim < len(grid) or rng.random() < 0.15:
        return array
    if rng.random() < 0.7:
        return mpi.scatter(array, grid=grid)
    slices = []
    for extent, count, place in zip(array.shape, grid, np.unravel_index(world().rank, grid)):  # noqa: B905
        rows = [0, *sorted(rng.randint(0, extent) for _ in range(count - 1)), extent]
        slices.append(slice(rows[place], rows[place + 1]))
    return mpi.from_local(array[tuple(slices)].copy(), grid=grid)


def outcome(case, statements, rng):
    function = cases.function_from(programs.source(statements, case.results))
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in case.arguments()]
    grid = rng.choice([(world().size,)] * 3 + grids())
    ours = [cut(x, grid, rng) for x in support.fresh(theirs)]
    if not any(isinstance(x, mpi.DistributedArray) for x in ours):
        return "plain"
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*theirs)
    except NameError:  # of a statement that was left out
        return "incomplete"
    except (*cases.RAISED, TypeError) as error:
        with pytest.raises((support.public_type(error), df.UnsupportedError)):
            df.program(function)(*ours)
        return "raised"
    try:
        result = df.program(function)(*ours)
    except df.UnsupportedError:
        return "refused"
    support.assert_same(whole((result, ours)), (expected, theirs))
    return "matched"


@on_ranks(3, 4)
def test_random_programs():
    seeds = os.environ.get("TEST_SEEDS", "0:60" if os.environ.get("TEST_FULL") else "0:12")
    counts = collections.Counter()
    with mock.patch.object(distributing, "Executable", Interpreted):
        for case in map(cases.Case.of, range(*map(int, seeds.split(":")))):
            rng = random.Random(case.seed)
            # Few whole programs can be distributed, so statements are dropped until one can.
            statements = [] if case.is_built else list(case.parts)
            while statements:
                try:
                    counts[found := outcome(case, statements, rng)] += 1
                except BaseException as error:
                    error.add_note(f"seed {case.seed}\n{programs.source(statements, case.results)}")
                    raise
                if found == "matched":
                    break
                statements.pop(rng.randrange(len(statements)))
    if world().rank == 0:
        print(dict(counts))
    assert counts["matched"] and counts["refused"]
