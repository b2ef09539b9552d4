"""Times and checks one variant of one kernel, in a process that does nothing else."""

import copy
import importlib
import json
import pickle
import sys
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.check import Mismatch, check
from benchmarks.implementations import BASELINE, Outcome, Variant
from benchmarks.kernels import KERNELS, Arguments
from benchmarks.measurement import Measurement

COUNT_FILE = "count"
MEASUREMENT_FILE = "measurement.json"

# Noise only ever adds time, so take the best of this many calls, or of more if they fit.
MIN_CALLS = 5
MIN_SECONDS = 1.5
# A NumPy call this long is all interpreter: it has nothing to warm up, and is not repeated.
SLOW_SECONDS = 1.0


def timed_call(variant: Variant, inputs: Arguments) -> tuple[float, Outcome]:
    arguments = variant.prepare(copy.deepcopy(inputs))
    start = time.perf_counter()
    result = variant.call(*arguments)
    seconds = time.perf_counter() - start
    return seconds, variant.outcome(result, arguments)


def checked_call(variant: Variant, inputs: Arguments, expected: Outcome) -> float:
    seconds, (result, arguments) = timed_call(variant, inputs)
    check(result, expected[0], "result")
    check(arguments, expected[1], "arguments")
    return seconds


def best_time(variant: Variant, inputs: Arguments, expected: Outcome) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + MIN_SECONDS
    while len(times) < MIN_CALLS or time.perf_counter() < deadline:
        times.append(checked_call(variant, inputs, expected))
    return min(times)


def measure(variant: Variant, inputs: Arguments, expected: Outcome) -> Measurement:
    try:
        first_call = checked_call(variant, inputs, expected)
        return Measurement("ok", variant.name, best_time(variant, inputs, expected), first_call)
    except Mismatch as error:
        return Measurement("wrong", variant.name, detail=str(error))


def measure_baseline(variant: Variant, inputs: Arguments, reference: Path) -> Measurement:
    """Time NumPy, and save its outcome for the others to be checked against."""
    first_call, expected = timed_call(variant, inputs)
    reference.write_bytes(pickle.dumps(expected))
    seconds = first_call if first_call > SLOW_SECONDS else best_time(variant, inputs, expected)
    return Measurement("ok", variant.name, seconds, first_call)


def main(kernel_name: str, implementation: str, index: int, reference: Path, folder: Path) -> None:
    """Write the number of variants, then the measurement of one of them, into `folder`."""
    kernel = KERNELS[kernel_name]
    importlib.import_module(implementation)  # the one import that the first call leaves out
    start = time.perf_counter()
    module = importlib.import_module(f"benchmarks.implementations.{implementation}")
    variants = module.variants(kernel)
    setup = time.perf_counter() - start
    # Written first, so that the remaining variants are tried even if this one crashes.
    (folder / COUNT_FILE).write_text(str(len(variants)))

    if not variants:
        measurement = Measurement("no source")
    elif implementation == BASELINE:
        measurement = measure_baseline(variants[index], kernel.large(), reference)
    else:
        measurement = measure(variants[index], kernel.large(), pickle.loads(reference.read_bytes()))
    if measurement.first_call is not None:
        measurement.first_call += setup
    (folder / MEASUREMENT_FILE).write_text(json.dumps(asdict(measurement)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]), Path(sys.argv[5]))
