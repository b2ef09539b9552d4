"""A simulation with far too many steps to store: all 10,000 grids would take 20 GB."""

import os
import time
from pathlib import Path

import numpy as np

from benchmarks import memory
from benchmarks.check import Mismatch
from benchmarks.gradients.checks import check_by_differences, check_close
from benchmarks.kernels import Arguments
from benchmarks.measurement import Measurement

LARGE = 500, 10_000  # the side of the grid, and the steps
SMALL = 20, 50
WARM_CALLS = 2


def reaction_diffusion(start: np.ndarray, target: np.ndarray, steps: int) -> float:
    """The misfit of an Allen-Cahn field, slow enough still to depend on its start at the end."""
    u = start.copy()
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * inner
        u[1:-1, 1:-1] = inner + 0.1 * laplacian + 0.001 * inner * (1.0 - inner * inner)
    return np.mean((u - target) ** 2)


def inputs(side: int, steps: int) -> Arguments:
    start, target = np.random.default_rng(0).uniform(-1.0, 1.0, (2, side, side))
    return start, target, steps


def measure(has_gradient: bool, side: int, steps: int, cache: Path) -> Measurement:
    """Here `peak_bytes` is of the whole process: Python, the compiler and every call.

    NumPy would take minutes, so the gradient is checked against the compiled function.
    """
    os.environ["DATAFLOW_CACHE_DIR"] = str(cache)
    import dataflow

    function = dataflow.program(reaction_diffusion, python_steps=False)
    call = dataflow.value_and_grad(function) if has_gradient else function
    arguments, times = inputs(side, steps), []
    for _ in range(1 + WARM_CALLS):
        start = time.perf_counter()
        result = call(*arguments)
        times.append(time.perf_counter() - start)
    peak = memory.resident_peak()
    try:
        if has_gradient:
            check_close(result[0], function(*arguments), "the value")
            check_by_differences(result[1], function, arguments)
        else:
            brief = inputs(side, SMALL[1])
            check_close(function(*brief), reaction_diffusion(*brief), "the value")
    except Mismatch as error:
        return Measurement("wrong", detail=str(error))
    return Measurement("ok", "", min(times[1:]), times[0], peak)
