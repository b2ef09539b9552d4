"""Times each kernel, by running a copy of the graph that reads a clock before and after each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from dataflow.calling.executable import Executable
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.tools.isolated_call import Trial
from dataflow.tools.roofline import wait_for
from dataflow.transformations.loops.parallelize import as_loops

_OUTSIDE, _NOTHING = -1, -2  # accounts: time outside kernels, and an empty calibration kernel
_CALIBRATIONS = 32
_MOST_RUNS, _ENOUGH_SECONDS = 7, 1.0


class _Clock:
    """A stopwatch that charges time to one account at a time: a kernel, or the rest."""

    def __init__(self, kernels: int, target: str) -> None:
        self.kernels, self.device = kernels, None if target == "cpu" else device_for(target)

    def measured(self, run: Callable[[], object]) -> list[float]:
        """Return the seconds of each kernel and then of the rest, less the clock's overhead."""
        self.seconds, self.laps = [0.0] * (self.kernels + 2), [0] * (self.kernels + 2)
        self.account, self.since, self.cost = _OUTSIDE, perf_counter(), float("inf")
        run()
        self.switch(_OUTSIDE)
        net = [max(s - k * self.cost, 0) for s, k in zip(self.seconds, self.laps, strict=True)]
        return [*net[: self.kernels], net[_OUTSIDE]]

    def switch(self, account: int) -> None:
        if self.device:
            wait_for(self.device)
        lap = (now := perf_counter()) - self.since
        self.seconds[self.account] += lap
        self.laps[self.account] += 1
        if self.account == _NOTHING:
            self.cost = min(self.cost, lap)
        self.account, self.since = account, now


class _Switch(partial[None]):
    """The callback by which the graph switches the clock to an account."""

    routine = "timer"


def times(sdfg: SDFG, target: str, kernels: Sequence[n.Node], trial: Trial) -> list[float]:
    """Return the least time of a few runs for each kernel, and last for everything else."""
    clock, names = _Clock(len(kernels), target), sdfg.fresh_names()
    accounts = {kernel: k for k, kernel in enumerate(kernels)}
    functions = {k: names.fresh("clock") for k in (_OUTSIDE, _NOTHING, *accounts.values())}

    def timed(account: int, *nodes: n.Node) -> n.Region:
        start, stop = (n.HostCall(functions[k], routine="timer") for k in (account, _OUTSIDE))
        return start, *nodes, stop

    def region(nodes: n.Region) -> Iterator[n.Node]:
        for node in nodes:
            if node in accounts:
                yield from timed(accounts[node], node)
            elif isinstance(new := node.map_regions(region), n.Map) and new is not node:
                yield as_loops(new)  # it is sequential, but no map may call Python
            else:
                yield new

    calibration = n.Loop((n.Axis.over(names.fresh("k"), _CALIBRATIONS),), timed(_NOTHING))
    switches = {name: _Switch(clock.switch, account) for account, name in functions.items()}
    signature = replace(sdfg.signature, callbacks={**sdfg.signature.callbacks, **switches})
    body = (calibration, *region(sdfg.body))
    executable = Executable(replace(sdfg, signature=signature, body=body), target)
    runs: list[list[float]] = []

    def run(*args: Any, **kwargs: Any) -> None:
        runs.append(clock.measured(lambda: executable(*args, **kwargs)))

    while len(runs) < 2 or (len(runs) < _MOST_RUNS and sum(map(sum, runs)) < _ENOUGH_SECONDS):
        trial.run(run)
    return [min(seconds) for seconds in zip(*runs, strict=True)]
