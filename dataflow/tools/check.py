"""Compares a graph with its plain function, and finds the step and pass that broke it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import CompileError, DeviceError, Error
from dataflow.history import Revision, Step
from dataflow.interpreter import Interpreter
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.tools.compare import first_difference
from dataflow.tools.isolated_call import Trial
from dataflow.transformations.framework.registry import watching
from dataflow.transformations.recipes.format import PIPELINES

Outcome = dict[str, Any] | Exception
_STEP_BUDGET = 60_000  # nodes and elements that the interpreter goes through in about a second
_SHOWN_LINES = 3


@dataclass(frozen=True)
class Verdict:
    """True if the graph agrees. Otherwise it holds the difference, and the step to blame if any."""

    text: str
    difference: str | None = None
    step: Step | None = None
    failed_pass: str | None = None

    def __bool__(self) -> bool:
        return self.difference is None

    def __repr__(self) -> str:
        return self.text


class _OutOfSteps(BaseException):
    """The interpreter has used up its budget. No `except Exception` may catch this."""


class _BoundedInterpreter(Interpreter):
    """An interpreter that gives up after a fixed number of nodes and elements."""

    steps_left = _STEP_BUDGET

    def spend(self) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _OutOfSteps

    def node(self, node: n.Node) -> str | None:
        self.spend()
        return super().node(node)

    def element(self, memlet: Memlet) -> tuple[Any, int]:
        self.spend()
        return super().element(memlet)


class Checker:
    """Differential testing of a history against its plain function, on one call.

    Graphs run in the interpreter while that is quick, since it trusts no pass and cannot crash.
    After that they are compiled.
    """

    def __init__(self, revision: Revision, target: str, trial: Trial) -> None:
        self.revision, self.target, self.trial = revision, target, trial
        self.revisions = revision.equivalents()
        self.interprets = trial.elements < _STEP_BUDGET
        if (function := self.revisions[0].function) is not None:
            self.reference, self.expect = "the plain function", partial(self.outcome, function)
        else:
            self.reference = "the first graph of its history (it has no plain function)"
            if self.revisions[0].previous:
                self.reference = f"the graph that {self.revisions[0].step.name} made"
            self.expect = partial(self.outcome_of, self.revisions[0], "cpu")
        self.expected = self.expect()

    def verdict(self) -> Verdict:
        """Compare the last revision with the reference and, if they differ, find the cause."""
        found = self.differs(self.revision)
        is_interpreted_well = self.interprets and not found
        if is_interpreted_well:
            found = _difference(self.expected, self.outcome(self.revision.compile(self.target)))
        if not found:
            raised = type(self.expected).__name__ if isinstance(self.expected, Exception) else ""
            text = f"On {self.target}, the graph agrees with {self.reference}"
            return Verdict(f"{text}: both raise {raised}." if raised else f"{text}.")
        if _difference(self.expected, self.expect()):
            text = f"There is no verdict: two runs of {self.reference} differ from each other."
            return Verdict(f"{text}\nLook for a clock, a generator or a callback's state.", found)
        head = f"The graph differs from {self.reference}: {found}.\n"
        if is_interpreted_well:
            return self.blame_compiling(head, found)
        return self.blame_step(head, found)

    def blame_step(self, head: str, found: str) -> Verdict:
        """Report the first revision that differs and, if a pipeline made it, the faulty pass."""
        wrong = (k for k, each in enumerate(self.revisions[:-1]) if self.differs(each))
        if (position := next(wrong, len(self.revisions) - 1)) == 0:
            text = "It differs as written, before any step. A global may have changed since then."
            return Verdict(head + text + self.caveat(), found)
        before, after = self.revisions[position - 1 : position + 1]
        step, name, ends = after.step, None, (before.sdfg, after.sdfg)
        if step.name in PIPELINES:
            name, ends = self.first_pass(ends, partial(getattr(before, step.name), **step.options))
        text = f"The first step that differs is number {position}, {step.name}"
        return Verdict(head + text + _details(name, *ends) + self.caveat(), found, step, name)

    def blame_compiling(self, head: str, found: str) -> Verdict:
        """Report a fault that only compiled code shows: in the mapping, or in the code itself."""
        schedule = partial(self.revision.scheduled, self.target)
        with self.revision.configured():
            mapped = schedule()
            if not self.sdfg_differs(mapped):
                text = f"The interpreter agrees, so the fault is in the code for {self.target}"
                return Verdict(f"{head}{text}, in its compiler or in its flags.", found)
            name, ends = self.first_pass((self.revision.sdfg, mapped), schedule)
        text = f"Every step agrees. The difference comes with the mapping to {self.target}"
        return Verdict(head + text + _details(name, *ends), found, None, name)

    def first_pass(
        self, ends: tuple[SDFG, SDFG], repeat: Callable[[], object]
    ) -> tuple[str | None, tuple[SDFG, SDFG]]:
        """Bisect the passes of a step for one that turns a right graph into a wrong one.

        `repeat` runs the step again. The result is the pass's name, and the graphs around it.
        """
        passes: list[tuple[str | None, SDFG]] = [(None, ends[0])]
        with watching(lambda name, sdfg: passes.append((name, sdfg))):
            repeat()
        k = bisect_left(passes, True, 1, key=lambda x: self.sdfg_differs(x[1]))
        if k == len(passes):
            return None, ends
        return passes[k][0], (passes[k - 1][1], passes[k][1])

    def caveat(self) -> str:
        if self.interprets:
            return ""
        text = "\nEach graph was compiled, so the fault may lie in compiling."
        return f"{text} With small arguments, the interpreter is used instead."

    def differs(self, revision: Revision) -> str | None:
        return _difference(self.expected, self.outcome_of(revision, self.target))

    def sdfg_differs(self, sdfg: SDFG) -> bool:
        return bool(self.differs(self.revision.after(Step("pass"), sdfg)))

    def outcome_of(self, revision: Revision, target: str) -> Outcome:
        """Run a revision in the interpreter or, once that has proved too slow, as compiled code."""
        if self.interprets:
            try:
                return self.outcome(partial(revision.run, _BoundedInterpreter))
            except _OutOfSteps:
                self.interprets = False
        return self.outcome(revision.compile(target))

    def outcome(self, function: Callable[..., Any]) -> Outcome:
        """Return what a call returns and changes, or the exception that it raises."""
        try:
            with np.errstate(all="ignore"):
                return self.trial.run(function)
        except (CompileError, DeviceError):
            raise
        except Exception as error:
            return error


def _difference(expected: Outcome, actual: Outcome) -> str | None:
    """Describe how two outcomes differ, or return None. Exceptions are compared by class."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return first_difference(expected, actual)
    if isinstance(expected, type(actual)):  # NumPy raises private subclasses
        return None
    if isinstance(actual, dict):
        return f"it does not raise {type(expected).__name__}"
    cause = actual.cause if isinstance(actual, Error) else str(actual)
    instead = "" if isinstance(expected, dict) else f", not {type(expected).__name__}"
    return f"it raises {type(actual).__name__} ({cause.rstrip('.')}){instead}"


def _details(name: str | None, before: SDFG, after: SDFG) -> str:
    """End a verdict with the faulty pass, and the source lines of the innermost changed nodes."""
    ending = f", in its pass {name}." if name else "."
    old, new = set(before.walk()), set(after.walk())
    changed = [x for x in (*before.walk(), *after.walk()) if (x in old) != (x in new)]
    innermost = [x for x in changed if all((c in old) == (c in new) for c in x.children)]
    lines = list(dict.fromkeys(str(x.source) for x in innermost if x.source))
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES - 1 :] = ["and more"]
    return "\n  ".join([f"{ending} It changed:", *lines]) if lines else ending
