"""python -m tests.fuzz --steps 100000 --seed 0 --state fuzz.json --seconds 170"""

import argparse
import faulthandler
import gc
import json
import os
import resource
import sys
import time
from pathlib import Path

from dataflow.transformations.framework.registry import REGISTRY
from tests.fuzz.driver import TARGETS, Fuzzer
from tests.fuzz.steps import PIPELINES

parser = argparse.ArgumentParser(description="Apply random transformations to random graphs.")
option = parser.add_argument
option("--steps", type=int, default=2000, help="stop after so many steps in all")
option("--seed", type=int, default=0, help="the first seed")
option("--state", type=Path, help="a file that keeps the next seed and the counts, to resume from")
option("--seconds", type=float, default=float("inf"), help="begin no seed after so long")
option("--faults", type=int, default=1, help="stop after so many new faults")
option("--replays", type=int, default=200, help="spend so many on shrinking a fault")
option("--patience", type=float, default=3, help="processor seconds for a step; 0 is no limit")
option(
    "--targets",
    default=",".join(target or "none" for target in TARGETS),
    help="what the seeds are compiled for, in turn",
)
options = parser.parse_args()
os.environ["DATAFLOW_PYTHON_STEPS"] = "0"  # as under pytest

targets = [name if name != "none" else None for name in options.targets.split(",")]
fuzzer = Fuzzer(targets, patience=options.patience, replays=options.replays)
state = {"seed": options.seed, "counts": {}, "slow": [], "faults": []}
if options.state and options.state.exists():
    state = json.loads(options.state.read_text())
fuzzer.counts.update(state["counts"])
state["counts"], fuzzer.slow = fuzzer.counts, state["slow"]
deadline, most = time.monotonic() + options.seconds, len(state["faults"]) + options.faults

faulthandler.enable()
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # a runaway buffer is a fault too
gc.freeze()
gc.disable()  # it would scan the same nodes over and over
while fuzzer.steps < options.steps and len(state["faults"]) < most and time.monotonic() < deadline:
    if report := fuzzer.run(state["seed"]):
        state["faults"].append(state["seed"])
        print(report, flush=True)
    state["seed"] += 1
    gc.collect(2 if state["seed"] % 128 == 0 else 0)
    if options.state:
        (draft := options.state.with_suffix(".draft")).write_text(json.dumps(state))
        draft.replace(options.state)

compiled = list(dict.fromkeys(filter(None, targets)))
others = sorted(fuzzer.counts.keys() - {*REGISTRY, *PIPELINES, *compiled})
for title, names in (
    ("Steps", sorted(REGISTRY, key=lambda name: -fuzzer.counts[name])),
    ("Pipelines", PIPELINES),
    ("Compiled and run", compiled),
    ("In all", others),
):
    print(f"{title}: {', '.join(f'{name} {fuzzer.counts[name]}' for name in names)}")
print(f"Given up as slow: {'; '.join(fuzzer.slow) or 'nothing'}")
print(f"{fuzzer.steps} steps. Faults: {state['faults'] or 'none'}. Next seed: {state['seed']}.")
sys.exit(bool(state["faults"]))
