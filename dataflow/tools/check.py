"""Comparing a graph with its plain function, and finding the step at which they part."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dataflow.calling import arguments
from dataflow.errors import CompileError, DeviceError, Error
from dataflow.history import Revision, Step
from dataflow.interpreter import Interpreter
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.tools.compare import difference
from dataflow.tools.isolated_call import Trial
from dataflow.transformations.framework.registry import watching
from dataflow.transformations.recipes.format import PIPELINES

Outcome = list[tuple[str, Any]] | Exception
_PATIENCE = 60_000  # nodes and elements that the interpreter goes through in about a second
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


class _TooSlow(BaseException):
    pass


class _Impatient(Interpreter):
    patience = _PATIENCE

    def spend(self) -> None:
        self.patience -= 1
        if self.patience < 0:
            raise _TooSlow

    def node(self, node: n.Node) -> str | None:
        self.spend()
        return super().node(node)

    def element(self, memlet: Memlet) -> tuple[Any, int]:
        self.spend()
        return super().element(memlet)


class Checker:
    """Graphs run in the interpreter while that is quick: it trusts no pass, and cannot crash."""

    def __init__(self, revision: Revision, target: str, trial: Trial) -> None:
        self.revision, self.target, self.trial = revision, target, trial
        self.revisions = revision.lineage()
        self.interprets = trial.elements < _PATIENCE
        if (function := self.revisions[0].function) is not None:
            self.reference, self.expect = "the plain function", partial(self.outcome, function)
        else:
            self.reference = "the first graph of its history (it has no plain function)"
            self.expect = partial(self.outcome_of, self.revisions[0], "cpu")
        self.expected = self.expect()

    def verdict(self) -> Verdict:
        found = self.differs(self.revision)
        is_interpreted_well = self.interprets and not found
        if is_interpreted_well:
            found = _difference(self.expected, self.compiled(self.revision, self.target))
        if not found:
            raised = type(self.expected).__name__ if isinstance(self.expected, Exception) else ""
            text = f"On {self.target}, the graph agrees with {self.reference}"
            return Verdict(f"{text}: both raise {raised}." if raised else f"{text}.")
        if _difference(self.expected, self.expect()):
            text = f"Nothing can be told: two runs of {self.reference} differ from each other."
            return Verdict(f"{text}\nLook for a clock, a generator or a callback's state.", found)
        head = f"The graph differs from {self.reference}: {found}.\n"
        if is_interpreted_well:
            return self.blame_compiling(head, found)
        position = next(
            k
            for k, each in enumerate(self.revisions)
            if each is self.revision or self.differs(each)
        )
        return self.blame_step(position, head, found)

    def blame_step(self, position: int, head: str, found: str) -> Verdict:
        if position == 0:
            text = "It differs as written, before any step. A global may have changed since then."
            return Verdict(head + text + self.caveat(), found)
        before, after = self.revisions[position - 1 : position + 1]
        step, name, ends = after.step, None, (before.sdfg, after.sdfg)
        if step.name in PIPELINES:
            name, ends = self.first_pass(ends, partial(getattr(before, step.name), **step.options))
        text = f"The first step that differs is number {position}, {step.name}"
        text += f", in its pass {name}." if name else "."
        return Verdict(head + text + _changed_lines(*ends) + self.caveat(), found, step, name)

    def blame_compiling(self, head: str, found: str) -> Verdict:
        schedule = partial(self.revision.scheduled, self.target)
        with self.revision.configured():
            mapped = schedule()
            if not self.sdfg_differs(mapped):
                text = f"The interpreter agrees, so the fault is in the code for {self.target}"
                return Verdict(f"{head}{text}, in its compiler or in its flags.", found)
            name, ends = self.first_pass((self.revision.sdfg, mapped), schedule)
        text = f"Every step agrees. The difference comes with the mapping to {self.target}"
        text += f", in its pass {name}." if name else "."
        return Verdict(head + text + _changed_lines(*ends), found, None, name)

    def first_pass(
        self, ends: tuple[SDFG, SDFG], repeat: Callable[[], object]
    ) -> tuple[str | None, tuple[SDFG, SDFG]]:
        """Bisect the passes of a step, for one that turns a right graph into a wrong one."""
        passes: list[tuple[str | None, SDFG]] = [(None, ends[0])]
        with watching(lambda name, sdfg: passes.append((name, sdfg))):
            repeat()
        k = bisect_left(passes, True, 1, key=lambda x: self.sdfg_differs(x[1]))
        if k == len(passes):
            return None, ends
        return passes[k][0], (passes[k - 1][1], passes[k][1])

    def caveat(self) -> str:
        text = "\nEach graph was compiled, so the fault may lie in compiling. "
        return "" if self.interprets else f"{text}With small arguments, the interpreter would tell."

    def differs(self, revision: Revision) -> str | None:
        return _difference(self.expected, self.outcome_of(revision, self.target))

    def sdfg_differs(self, sdfg: SDFG) -> bool:
        return bool(self.differs(self.revision.after(Step("pass"), sdfg)))

    def outcome_of(self, revision: Revision, target: str) -> Outcome:
        def interpreted(*args: Any, **kwargs: Any) -> Any:
            sdfg = revision.sdfg
            return arguments.checked_call(
                sdfg.signature, lambda *leaves: _Impatient(sdfg, leaves).run(), args, kwargs
            )

        if self.interprets:
            try:
                return self.outcome(interpreted)
            except _TooSlow:
                self.interprets = False
        return self.compiled(revision, target)

    def compiled(self, revision: Revision, target: str) -> Outcome:
        return self.outcome(revision.compile(target))

    def outcome(self, function: Callable[..., Any]) -> Outcome:
        try:
            with np.errstate(all="ignore"):
                return self.trial.run(function)
        except (CompileError, DeviceError):
            raise
        except Exception as error:
            return error


def _difference(expected: Outcome, actual: Outcome) -> str | None:
    if isinstance(expected, list) and isinstance(actual, list):
        found = (difference(x, y, name) for (name, x), (_, y) in zip(expected, actual, strict=True))
        return next(filter(None, found), None)
    if isinstance(expected, type(actual)):  # NumPy raises private subclasses
        return None
    if isinstance(actual, list):
        return f"it does not raise {type(expected).__name__}"
    cause = actual.cause if isinstance(actual, Error) else str(actual)
    instead = "" if isinstance(expected, list) else f", not {type(expected).__name__}"
    return f"it raises {type(actual).__name__} ({cause.rstrip('.')}){instead}"


def _changed_lines(before: SDFG, after: SDFG) -> str:
    """The user's lines of the innermost nodes that only one of two graphs has."""
    old, new = set(before.walk()), set(after.walk())
    changed = [x for x in (*before.walk(), *after.walk()) if (x in old) != (x in new)]
    innermost = [x for x in changed if all((c in old) == (c in new) for c in x.children)]
    lines = list(dict.fromkeys(str(x.source) for x in innermost if x.source))
    shown = lines if len(lines) <= _SHOWN_LINES else [*lines[: _SHOWN_LINES - 1], "and more"]
    return " It changed:" * bool(lines) + "".join(f"\n  {line}" for line in shown)
