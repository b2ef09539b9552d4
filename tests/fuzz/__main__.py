"""python -m tests.fuzz --steps 20000"""

import argparse
import itertools
import sys

from tests.fuzz.driver import Fuzzer

parser = argparse.ArgumentParser(description="Apply random transformations to random graphs.")
parser.add_argument("--steps", type=int, default=2000, help="stop after so many applied steps")
parser.add_argument("--seed", type=int, default=0, help="the first seed")
parser.add_argument("--faults", type=int, default=1, help="stop after so many faults")
parser.add_argument(
    "--targets",
    default=",".join(["none"] * 11 + ["cpu"] * 3 + ["opencl", "emulated"]),
    help="what each graph is compiled for in the end, drawn from this list",
)
options = parser.parse_args()

fuzzer, faults = Fuzzer([x if x != "none" else None for x in options.targets.split(",")]), 0
for seed in itertools.count(options.seed):
    if report := fuzzer.run(seed):
        faults += 1
        print(report, flush=True)
    if fuzzer.steps >= options.steps or faults >= options.faults:
        break
print(
    f"{fuzzer.steps} steps on {fuzzer.graphs} graphs, {fuzzer.compiled} of them also compiled; "
    f"{fuzzer.refused} programs refused; {faults} faults"
)
print(", ".join(f"{name} {count}" for name, count in fuzzer.fired.most_common()))
sys.exit(bool(faults))
