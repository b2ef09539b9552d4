"""What a cached program costs to start, and a warm one to call: python -m benchmarks.latency"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import dataflow as df
from benchmarks.runner import compile_bytecode

ROOT = Path(__file__).parents[1]
APPS = ("binomial_american", "gray_scott", "kmeans", "multigrid_vcycle", "ray_spheres")
WEIGHTS = np.arange(8.0)

# The clock stops while the arguments are made. What they import is then already there.
START = """
from time import perf_counter
start = perf_counter()
import numpy
numpy_imported = perf_counter()
import dataflow
imported = perf_counter()
{setup}
prepared = perf_counter()
dataflow.program(function)(*args)
print(numpy_imported - start, imported - numpy_imported + perf_counter() - prepared)
"""
KERNEL = """
def function(a, steps):
    for _ in range(steps):
        a[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
args = numpy.ones(100), 3
"""
APP = "from {0} import {0} as function, args_{0}\nargs = args_{0}()[0]"


def start_up(setup: str) -> tuple[float, float]:
    """Median seconds in a new process: to import NumPy, and then to get a cached result."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "start.py")).write_text(START.format(setup=setup))
        search = os.pathsep.join(map(str, (ROOT, ROOT / "tests/cases/apps")))
        variables = os.environ | {"PYTHONPATH": search, "DATAFLOW_CACHE_DIR": f"{folder}/cache"}
        printed = [
            subprocess.check_output([sys.executable, script], env=variables) for _ in range(8)
        ]
    numpy, added = zip(*(map(float, line.split()) for line in printed[1:]), strict=True)
    return median(numpy), median(added)


def in_place(a: Any, b: Any, c: Any, scale: float) -> None:
    for i in range(len(a)):
        c[i] = a[i] * scale + b[i]


def new_array(a: Any, b: Any) -> Any:
    return np.sqrt(a) + b


def scalar(a: Any) -> Any:
    return (a * WEIGHTS).sum()


def warm_calls(function: Callable[..., Any], call: str) -> list[float]:
    """The best seconds for a call, here and under Numba. They take turns, to share any noise."""
    import numba

    arrays = {name: np.ones(8) for name in "abc"}
    timers = [
        timeit.Timer(call, globals=arrays | {"f": compile(function)})
        for compile in (df.program, numba.njit)
    ]
    rounds = [[timer.timeit(2000) / 2000 for timer in timers] for _ in range(100)]
    return [min(times) for times in zip(*rounds, strict=True)]


if __name__ == "__main__":
    compile_bytecode()
    print("A new process: importing NumPy, then what a cached program adds (at most 0.15 s)")
    for name, setup in {"smooth": KERNEL, **{app: APP.format(app) for app in APPS}}.items():
        numpy, added = start_up(setup)
        print(f"  {name:32}{numpy:6.3f} s {added:6.3f} s {added / numpy:5.2f}x")
    print("A warm call on 8 elements: Numba, then dataflow (at most 2x)")
    for function, call in [
        (in_place, "f(a, b, c, 2.0)"),
        (in_place, "f(a, b, c=c, scale=2.0)"),
        (new_array, "f(a, b)"),
        (scalar, "f(a)"),
    ]:
        ours, theirs = warm_calls(function, call)
        name = call.replace("f", function.__name__, 1)
        print(f"  {name:32}{theirs * 1e9:5.0f} ns {ours * 1e9:5.0f} ns {ours / theirs:5.2f}x")
