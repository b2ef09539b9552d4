"""First calls and warm speed against another checkout: python -m benchmarks.compare OTHER

Each measurement is a new process. The two checkouts take turns, and the best of some rounds counts.
A first call includes importing the compiler, and finds only the runtime library in the cache, or
with --empty-cache nothing.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.programs import APPS, KERNELS

ROOT = Path(__file__).parents[1]
# `dataflow` comes from the checkout under test, and the programs always from this one.
_CHILD = """
import json, sys, time
checkout, root, name, is_warm = json.loads(sys.argv[1])
sys.path.insert(0, checkout)
import dataflow
sys.path[0] = root
from benchmarks.programs import load

def seconds(arguments):
    start = time.perf_counter()
    program(*arguments)
    return time.perf_counter() - start

kernel = load(name)
program = dataflow.program(kernel.function)
times = [seconds(kernel.large() if is_warm else kernel.small())]
while is_warm and (len(times) < 3 or sum(times[1:]) < 0.5):
    times.append(seconds(kernel.large()))
print(min(times))
"""
_SMALL_PROGRAM = "import dataflow\ndataflow.program(lambda x: x + 1)(1)\n"


def run(checkout: Path, cache: Path, *arguments: str | Path) -> str:
    variables = os.environ | {"DATAFLOW_CACHE_DIR": str(cache), "PYTHONPATH": str(checkout)}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=variables, cwd=cache.parent, text=True)


def measure(checkout: Path, seed: Path, name: str, is_warm: bool) -> float:
    """Seconds of one call. A first call starts from a copy of the cache `seed`."""
    given = json.dumps([str(checkout), str(ROOT), name, is_warm])
    if is_warm:
        return float(run(checkout, seed, "-c", _CHILD, given))
    with tempfile.TemporaryDirectory() as folder:
        return float(run(checkout, shutil.copytree(seed, Path(folder, "c")), "-c", _CHILD, given))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, the apps")
    parser.add_argument("--kernels", action="store_true", help="the kernels too")
    parser.add_argument("--warm", action="store_true", help="warm calls on large arguments")
    parser.add_argument("--empty-cache", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    names = [*(options.names or APPS), *(KERNELS if options.kernels else ())]
    checkouts, ratios = (options.other.resolve(), ROOT), []
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "small.py")).write_text(_SMALL_PROGRAM)
        seeds = [Path(folder, side) for side in ("other", "this")]
        for checkout, seed in zip(checkouts, seeds, strict=True):
            for package in ("", "transformations", "codegen"):  # the last two are links
                compileall.compile_dir(checkout / "dataflow" / package, quiet=1)
            seed.mkdir(0o700)
            if not options.empty_cache:
                run(checkout, seed, script)
        print(f"{'':24}{'other':>9}{'this':>9}{'ratio':>7}")
        for name in names:
            rounds = [
                [measure(*side, name, options.warm) for side in zip(checkouts, seeds, strict=True)]
                for _ in range(options.rounds)
            ]
            other, this = map(min, zip(*rounds, strict=True))
            ratios.append(other / this)
            print(f"{name:24}{other:9.4f}{this:9.4f}{ratios[-1]:7.2f}", flush=True)
    print(f"{'geometric mean':42}{geometric_mean(ratios):7.2f}")


if __name__ == "__main__":
    main()
