"""python -m tests.fuzz.calls --seed 0 --count 1000"""

import argparse
import random
import sys
import traceback

import dataflow as df
from tests.fuzz import programs
from tests.fuzz.cases import Case, Oracle
from tests.fuzz.driver import limited

LARGE = (17, 19, 33, 40, 67)  # whole vectors and a remainder
PATIENCE = 60  # processor seconds


def fault(seed, target="cpu"):
    """A report if the decorated call of a seed's program is wrong, is refused or hangs."""
    if (case := Case.of(seed)).is_built:
        return None
    program = df.program(function := case.function(), target=target, python_steps=False)
    for given in case.arguments(), programs.arguments(random.Random(seed), LARGE):
        oracle = Oracle(function, given)
        try:
            with limited("the call", PATIENCE):
                oracle.check(program)
        except KeyboardInterrupt:
            raise
        except BaseException:  # pytest's failures are no Exception
            text = programs.source(case.parts, case.results)
            return f"seed {seed}, {given[0].shape}\n{text}\n{traceback.format_exc(limit=-6)}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Call random programs, as a user would.")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--target", choices=["cpu", "opencl", "cuda"], default="cpu")
    options = parser.parse_args()
    faults = []
    for seed in range(options.seed, options.seed + options.count):
        if report := fault(seed, options.target):
            faults.append(seed)
            print(report, flush=True)
    print(f"{options.count} seeds. Faults: {faults or 'none'}.")
    sys.exit(bool(faults))
