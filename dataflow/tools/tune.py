"""The autotuner: a greedy local search for a faster schedule than the automatic one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

from dataflow.analysis.symbolic_cost import cost
from dataflow.calling.executable import Executable
from dataflow.errors import CompileError, DeviceError, Refused
from dataflow.history import Revision
from dataflow.tools.compare import first_difference
from dataflow.tools.isolated_call import Trial
from dataflow.transformations.framework.registry import watching
from dataflow.transformations.pipelines.optimize import FORMING_PASSES, SKIPPABLE
from dataflow.transformations.pipelines.tuning_space import alternatives

_LEAST_GAIN = 1.05  # a smaller speed-up is hard to distinguish from noise
_ROUNDS, _SHORTEST_TIMING = 3, 0.2  # at least so many runs of each, for so many seconds
_SPARE_MEMORY = 256 << 20  # bytes that a candidate may need beyond twice the first one's
_UNKNOWN_SIZE = 16
_BAR = 30  # characters


def tune(start: Revision, target: str | None, trial: Trial, budget: float) -> Revision:
    """Return the fastest schedule found. A last step `optimize` is replaced, not built upon."""
    if previous := start.before_optimize:
        target = target or start.step.options["target"]
        start = replace(previous, settings=start.settings)
    with start.configured():
        return _Search(start, target or "cpu", trial, budget).finish()


class _Candidate:
    """A compiled schedule, with the outcome of its first run."""

    def __init__(self, revision: Revision, target: str, trial: Trial) -> None:
        self.revision, self.trial = revision, trial
        self.executable = Executable(revision.sdfg, target)
        self.outcome, _ = self.run()

    def run(self) -> tuple[dict[str, Any], float]:
        """Run once, and return what the call returns and changes, and its time in seconds."""
        clock: list[float] = []

        def timed(*args: Any, **kwargs: Any) -> Any:
            clock.append(perf_counter())
            result = self.executable(*args, **kwargs)
            clock.append(perf_counter())
            return result

        return self.trial.run(timed), clock[1] - clock[0]


class _Search:
    """Tries leaving out each pass, and then transforming each kernel, the costliest first."""

    def __init__(self, start: Revision, target: str, trial: Trial, budget: float) -> None:
        self.start, self.target, self.trial, self.budget = start, target, trial, budget
        self.began, self.tried, self.gain = perf_counter(), 0, 1.0
        self.notes: list[str] = []
        self.passes: dict[str, None] = {}
        with watching(lambda name, sdfg: self.passes.setdefault(name)):
            automatic = start.optimize(target)
        self.best = _Candidate(automatic, target, trial)
        self.expected = self.best.outcome
        if changed := first_difference(self.expected, self.best.run()[0]):
            cause = f"Two runs on the same arguments differ: {changed}."
            raise Refused(cause, advice="Tune a function whose results can be repeated.")
        self.seen = {automatic.code(target)}
        self.most_memory = 2 * self.memory(automatic) + _SPARE_MEMORY
        self.trial_seconds = self.elapsed

    @property
    def elapsed(self) -> float:
        return perf_counter() - self.began

    def finish(self) -> Revision:
        """Search, and return the fastest revision with a report. Ctrl-C ends the search early."""
        with suppress(KeyboardInterrupt, TimeoutError):
            self.transform_kernels(self.drop_passes())
        self.show_progress(1, end="\n")
        summary = f"Of {self.tried} other schedules, tried in {self.elapsed:.1f} s, "
        verdict = f"this is {self.gain:.2f} times as fast as" if self.gain > 1 else "none beat"
        notes = (f"{summary}{verdict} the automatic one.", *self.notes)
        return replace(self.best.revision, notes=notes)

    def drop_passes(self) -> tuple[str, ...]:
        """Try the pipeline without each pass in turn, and return those that are better skipped."""
        skip: tuple[str, ...] = ()
        for name in reversed([name for name in self.passes if name in SKIPPABLE]):
            fewer = partial(self.start.optimize, self.target, skip=(*skip, name))
            if self.wins(fewer, f"without {name}"):
                skip += (name,)
        return skip

    def transform_kernels(self, skip: Sequence[str]) -> None:
        """Try the alternatives for each kernel between the forming and scheduling stages."""
        early = [name for name in skip if name in FORMING_PASSES]
        late = ("forming", *(name for name in skip if name not in early))
        formed = self.start.optimize(self.target, skip=(*early, "scheduling"))
        for name, node, choices in alternatives(formed.sdfg, self.target):
            before = formed
            for options in choices:
                with suppress(Refused):
                    changed = before.apply(name, node, options)
                    finished = partial(changed.optimize, self.target, skip=late)
                    if self.wins(finished, _label(name, options, node.source)):
                        formed = changed

    def wins(self, make: Callable[[], Revision], label: str) -> bool:
        """Try a candidate, and keep it if it is correct and clearly faster than the best."""
        if (began := self.elapsed) + self.trial_seconds > self.budget:
            raise TimeoutError
        self.show_progress(began / self.budget)
        try:
            revision = make()
            if (code := revision.code(self.target)) in self.seen:
                return False
            self.seen.add(code)
            if self.memory(revision) > self.most_memory:
                return False
            self.tried += 1
            candidate = _Candidate(revision, self.target, self.trial)
        except (Refused, CompileError, DeviceError, MemoryError):
            return False
        wrong = first_difference(self.expected, candidate.outcome)
        gain = 0 if wrong else self.speedup(candidate)
        self.trial_seconds = self.elapsed - began
        if wrong:
            self.notes.append(f"Rejected, {label}: {wrong}.")
        elif gain > _LEAST_GAIN:
            self.best, self.gain = candidate, self.gain * gain
            self.notes.append(f"{gain:.2f} times as fast {label}.")
        return gain > _LEAST_GAIN

    def speedup(self, candidate: _Candidate) -> float:
        """Measure the speed-up over the best so far. The runs alternate, to share any noise."""
        ratios: list[float] = []
        until = perf_counter() + _SHORTEST_TIMING
        while len(ratios) < _ROUNDS or perf_counter() < until:
            ratios.append(self.best.run()[1] / candidate.run()[1])
            if max(ratios) < 1 / _LEAST_GAIN:
                break
        return median(ratios)

    def memory(self, revision: Revision) -> float:
        """Estimate the peak memory in bytes for the trial's arguments."""
        peak = cost(revision.sdfg.body).peak_memory
        return float(
            peak.subs({s: self.trial.symbols.get(s.name, _UNKNOWN_SIZE) for s in peak.free_symbols})
        )

    def show_progress(self, fraction: float, end: str = "") -> None:
        bar = ("#" * round(fraction * _BAR)).ljust(_BAR, ".")
        status = f"[{bar}] {self.elapsed:3.0f} s, {self.tried} tried, best {self.gain:.2f}x"
        print(f"\rtuning {self.start.sdfg.name} {status}", end=end, file=sys.stderr, flush=True)


def _label(name: str, options: Mapping[str, Any], source: Any) -> str:
    call = ", ".join(f"{option}={value}" for option, value in options.items())
    return f"with {name}({call})" + (f" at {source.place}" if source else "")
