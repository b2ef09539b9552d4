"""Runs every variant in a fresh process with a cold cache, and keeps the fastest correct one."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine, server
from benchmarks.gradients import long_run
from benchmarks.gradients.jobs import FunctionJob, GradientJob
from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.measurement import Measurement, Results, Row
from benchmarks.runner import Server, compile_bytecode, environment, fastest

PEERS = ("jax", "dace")
FUNCTION = "function"  # the product on the objective alone. Under its own name is its gradient
TIMEOUT_SECONDS = 600  # for all the calls of one variant


@dataclass
class Run:
    machine: dict[str, str]
    is_small: bool
    objectives: Results = field(default_factory=dict)
    long_run: Row = field(default_factory=dict)


def run(objectives: Sequence[str], peers: Sequence[str], has_long_run: bool, is_small: bool) -> Run:
    compile_bytecode()
    packages = [BASELINE, PRODUCT, *(peers if objectives else ())]
    result = Run(machine.describe(packages), is_small)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="benchmarks-")))
        servers = {
            name: stack.enter_context(server.started(name, environment(scratch), TIMEOUT_SECONDS))
            for name in packages
            if find_spec(name)
        }
        for call in servers.values():
            call(os.getpid)  # so that no import is still running when the timing starts
        for name in objectives:
            with TemporaryDirectory(dir=scratch) as folder:
                result.objectives[name] = row(name, peers, is_small, servers, Path(folder))
        if has_long_run:
            result.long_run = long_row(is_small, servers[PRODUCT], scratch)
    return result


def row(
    objective: str, peers: Sequence[str], is_small: bool, servers: dict[str, Server], folder: Path
) -> Row:
    """The order matters: each is checked against those before it."""

    def measure(kind: type[FunctionJob], package: str) -> Measurement:
        return fastest(kind(objective, False, package, folder / "outcome", is_small), servers)

    return {
        BASELINE: measure(FunctionJob, BASELINE),
        FUNCTION: measure(FunctionJob, PRODUCT),
        **{package: measure(GradientJob, package) for package in (PRODUCT, *peers)},
    }


def long_row(is_small: bool, call: Server, folder: Path) -> Row:
    sizes, found = long_run.SMALL if is_small else long_run.LARGE, {}
    for name in (FUNCTION, PRODUCT):
        try:
            found[name] = call(long_run.measure, name == PRODUCT, *sizes, folder / "long-run")
        except ChildProcessError as error:
            found[name] = Measurement("failed", detail=str(error))
    return found
