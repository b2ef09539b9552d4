"""Sizes, checks and times one case."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

import dataflow as df
from benchmarks.check import Mismatch, check
from benchmarks.floor.cases import INPUTS, Case, build, leaves
from benchmarks.floor.row import Row

Function = Callable[..., Any]
Arguments = Callable[[], list[Any]]

# A case takes the first size at which NumPy needs `ENOUGH_SECONDS`, or else the last. No side is a
# power of two, at which the elements of a column would compete for a few cache sets.
SIDES = (15, 30, 60, 120, 250, 500, 1000, 2000)
STEPS = tuple(INPUTS * 4**k for k in range(5))
ENOUGH_SECONDS = 1e-3
CALLS = 5  # in a round
FURTHER_ROUNDS = 9  # for a case that seems slow, so that a busy moment of the machine has passed
# After NumPy's product, OpenBLAS's threads spin for a while, on the cores that ours need.
BLAS_SPIN_SECONDS = 0.2


@dataclass
class Result:
    """One row in one setting. The figures are present only when it is "ok"."""

    call: str
    setting: str
    status: Literal["ok", "wrong", "refused", "failed"]
    size: int | None = None
    numpy_seconds: float | None = None
    seconds: float | None = None
    ratio: float | None = None  # NumPy's time over ours
    detail: str = ""


def measure(row: Row, setting: str, folder: Path, least: float) -> Result:
    """Check a case and time it. A ratio below `least` is timed again, since it may be noise."""
    size = None
    try:
        with warnings.catch_warnings(action="ignore"):
            case = build(row, setting, folder)
            size, arguments = calibrate(case, STEPS if setting == "loop" else SIDES)
            program = df.program(case.function, python_steps=False)
            verify(row, program, case.function, arguments)
            plain, ours = (best_time(x, arguments, CALLS) for x in (case.function, program))
            for _ in range(FURTHER_ROUNDS if plain / ours < least else 0):
                plain = min(plain, best_time(case.function, arguments, CALLS))
                time.sleep(BLAS_SPIN_SECONDS)
                ours = min(ours, best_time(program, arguments, CALLS))
    except Mismatch as error:
        return Result(row.call, setting, "wrong", size, detail=str(error))
    except df.UnsupportedError as error:
        return Result(row.call, setting, "refused", size, detail=error.cause)
    except Exception as error:
        return Result(row.call, setting, "failed", size, detail=f"{type(error).__name__}: {error}")
    return Result(row.call, setting, "ok", size, plain, ours, plain / ours)


def calibrate(case: Case, sizes: tuple[int, ...]) -> tuple[int, Arguments]:
    """The size to time a case at, and its arguments."""
    for size in sizes:
        arguments = case.inputs(size)
        if best_time(case.function, arguments, 3) >= ENOUGH_SECONDS:
            break
    return size, arguments


def verify(row: Row, program: Function, plain: Function, arguments: Arguments) -> None:
    """Raise `Mismatch` unless both the first call and a warm one give NumPy's result."""

    def outcome(function: Function) -> dict[str, np.ndarray]:
        canonical = row.canonical or np.array
        return {path: canonical(value) for path, value in leaves(function(*arguments()))}

    expected = outcome(plain)
    for _ in range(2):
        actual = outcome(program)
        if actual.keys() != expected.keys():
            raise Mismatch(f"it gives {', '.join(actual)}, not {', '.join(expected)}")
        for path, value in expected.items():
            check(actual[path], value, path)


def best_time(function: Function, arguments: Arguments, calls: int) -> float:
    times = []
    for _ in range(calls):
        values = arguments()
        start = time.perf_counter()
        result = function(*values)
        times.append(time.perf_counter() - start)
        del values, result  # freed outside the timing
    return min(times)
