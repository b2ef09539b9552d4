"""Times and checks one variant of one program, in a process that does nothing else."""

import copy
import importlib
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import memory, programs
from benchmarks.check import Mismatch, check
from benchmarks.implementations import BASELINE, Outcome, Variant
from benchmarks.kernels import Arguments, Kernel
from benchmarks.measurement import Measurement

COUNT_FILE = "count"

# Noise only ever adds time, so take the best of this many calls, or of more if they fit.
MIN_CALLS = 5
MIN_SECONDS = 0.5
# A NumPy call this long has little to warm up, and is not repeated.
SLOW_SECONDS = 1.0

Compare = Callable[[Outcome, Outcome], None]  # the actual and the expected; it raises `Mismatch`


@dataclass(frozen=True)
class Job:
    program: str
    is_tenfold: bool
    implementation: str
    reference: Path  # of NumPy's outcome

    def load(self) -> Kernel:
        return programs.load(self.program)

    def variants(self, kernel: Kernel) -> list[Variant]:
        module = importlib.import_module(f"benchmarks.implementations.{self.implementation}")
        return module.variants(kernel)

    def measure(self, kernel: Kernel, variant: Variant) -> Measurement:
        inputs = (programs.tenfold(kernel) if self.is_tenfold else kernel).large()
        if self.implementation == BASELINE:
            return measure_baseline(variant, inputs, self.reference)
        return measure(variant, inputs, load_reference(self.reference, inputs))


def run(job: Job, index: int, folder: Path) -> Measurement:
    """Measure one variant with its caches in `folder`, and leave the number of variants there."""
    os.environ["DATAFLOW_CACHE_DIR"] = str(folder / "dataflow")
    os.environ["DACE_default_build_folder"] = str(folder / "dace")  # noqa: SIM112
    kernel = job.load()
    start = time.perf_counter()
    variants = job.variants(kernel)
    setup = time.perf_counter() - start
    # Written first, so that the remaining variants are tried even if this one crashes.
    (folder / COUNT_FILE).write_text(str(len(variants)))
    if not variants:
        return Measurement("no source")

    found = job.measure(kernel, variants[index])
    if found.first_call is not None:
        found.first_call += setup + variants[index].earlier_build()
    return found


def check_outcome(actual: Outcome, expected: Outcome) -> None:
    check(actual[0], expected[0], "result")
    check(actual[1], expected[1], "arguments")


def measure(
    variant: Variant, inputs: Arguments, expected: Outcome, compare: Compare = check_outcome
) -> Measurement:
    """The first call and a warm one are checked, and the calls after them are timed."""
    try:
        before = memory.held()
        first_call, _ = checked_call(variant, inputs, expected, compare)
        _, peak = checked_call(variant, inputs, expected, compare)
    except Mismatch as error:
        return Measurement("wrong", variant.name, detail=str(error))
    kept = before and max(memory.held() - before, 0)
    return Measurement("ok", variant.name, best_time(variant, inputs), first_call, peak, kept)


def measure_baseline(variant: Variant, inputs: Arguments, reference: Path) -> Measurement:
    """Time NumPy, and save its outcome for the others to be checked against."""
    seconds, peak, outcome = watched_call(variant, inputs)
    save_reference(reference, outcome, inputs)
    first_call = seconds
    if first_call < SLOW_SECONDS:
        peak = watched_call(variant, inputs)[1]
        seconds = best_time(variant, inputs)
    return Measurement("ok", variant.name, seconds, first_call, peak)


def watched_call(variant: Variant, inputs: Arguments) -> tuple[float, int | None, Outcome]:
    arguments = variant.prepare(copy.deepcopy(inputs))
    peak = memory.watch()
    start = time.perf_counter()
    result = variant.call(*arguments)
    return time.perf_counter() - start, peak(), variant.outcome(result, arguments)


def checked_call(
    variant: Variant, inputs: Arguments, expected: Outcome, compare: Compare = check_outcome
) -> tuple[float, int | None]:
    seconds, peak, outcome = watched_call(variant, inputs)
    compare(outcome, expected)
    return seconds, peak


def best_time(variant: Variant, inputs: Arguments) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + MIN_SECONDS
    while len(times) < MIN_CALLS or time.perf_counter() < deadline:
        arguments = variant.prepare(copy.deepcopy(inputs))
        start = time.perf_counter()
        result = variant.call(*arguments)
        times.append(time.perf_counter() - start)
        del arguments, result  # freed outside the timing
    return min(times)


def save_reference(path: Path, outcome: Outcome, inputs: Arguments) -> None:
    """Leave out the arguments that did not change: they can take gigabytes."""
    result, arguments = outcome
    changed = {k: x for k, x in enumerate(arguments) if not is_identical(x, inputs[k])}
    with path.open("wb") as file:
        pickle.dump((result, changed), file, protocol=5)


def is_identical(a: object, b: object) -> bool:
    return isinstance(a, np.ndarray) and np.array_equal(a, b)


def load_reference(path: Path, inputs: Arguments) -> Outcome:
    with path.open("rb") as file:
        result, changed = pickle.load(file)
    return result, tuple(changed.get(k, x) for k, x in enumerate(inputs))
