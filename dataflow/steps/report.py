"""What a program's calls were made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dataflow.display.tables import Table
from dataflow.errors import Source

if TYPE_CHECKING:
    from dataflow.dispatch import Dispatcher
    from dataflow.graph import Graph
    from dataflow.steps.stepper import Stepper

_LISTED = 1e-3  # seconds, from which a step is listed though nothing in it was refused
_NO_GAIN = "It has too little array work to repay a compiled part."


@dataclass(frozen=True)
class CompiledPart:
    """Some lines that run as compiled code. A function that compiles whole is not counted."""

    function: str
    file: str
    lines: range
    calls: int | None
    seconds: float | None
    _code: Dispatcher = field(repr=False)

    @property
    def graph(self) -> Graph:
        """The graph as written, for packed arrays like those that it was last compiled for."""
        return self._code._latest_graph()


@dataclass(frozen=True)
class PythonStep:
    """A statement that Python runs. Its seconds leave out the steps and parts inside it."""

    function: str
    source: Source
    reason: str
    seconds: float

    @property
    def line(self) -> int:
        return self.source.line


@dataclass(frozen=True)
class Report:
    """The compiled parts and the Python steps of a program. It prints as a table."""

    name: str
    parts: list[CompiledPart]
    steps: list[PythonStep]

    def _table(self) -> Table:
        rows = [(x.file, x.lines[0], _row_of_part(x)) for x in self.parts]
        rows += [(x.source.file, x.line, _row_of_step(x)) for x in self.steps]
        headings = ("Where", "Function", "Runs as", "Calls", "Seconds", "Why")
        empty = f"{self.name} has not been compiled or called."
        return Table(headings, [row for *_, row in sorted(rows)], empty)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def report_of(program: Dispatcher, stepper: Stepper | None) -> Report:
    function, parts = program.__wrapped__, []
    if program._example:
        code = function.__code__
        last = max(line or 0 for *_, line in code.co_lines())
        lines = range(code.co_firstlineno, last + 1)
        parts.append(CompiledPart(code.co_qualname, code.co_filename, lines, None, None, program))
    for plan in list(stepper.plans.values()) if stepper else ():
        name, file = plan.original.co_qualname, plan.original.co_filename
        for part in (site.part for site in plan.sites if site.part and site.part.versions):
            lines = range(part.code[0].lineno, (part.code[-1].end_lineno or 0) + 1)
            parts.append(CompiledPart(name, file, lines, part.calls, part.seconds, part))
    return Report(function.__qualname__, parts, steps_of(stepper) if stepper else [])


def steps_of(stepper: Stepper) -> list[PythonStep]:
    """List each blocker, and each other statement on which Python has spent some time."""
    steps: dict[Source, PythonStep] = {}
    for plan in list(stepper.plans.values()):
        name = plan.original.co_qualname
        if plan.refusal and (source := plan.refusal.source):
            steps[source] = PythonStep(name, source, plan.refusal.cause, 0.0)
        for site in plan.sites:
            if site.is_blocker or site.seconds >= _LISTED:
                source = plan.table.source(site)
                seconds = site.seconds + (steps[source].seconds if source in steps else 0)
                reason = site.reason or (site.part and site.part.decline_reason) or _NO_GAIN
                steps[source] = PythonStep(name, source, reason, seconds)
    return list(steps.values())


def _row_of_part(part: CompiledPart) -> tuple[str, ...]:
    last = f"-{part.lines[-1]}" if len(part.lines) > 1 else ""
    place = f"{Source(part.file, part.lines[0]).place}{last}"
    if part.seconds is None:
        return place, part.function, "one graph", "", "", ""
    return place, part.function, "compiled part", str(part.calls), f"{part.seconds:.4f}", ""


def _row_of_step(step: PythonStep) -> tuple[str, ...]:
    return step.source.place, step.function, "Python step", "", f"{step.seconds:.4f}", step.reason
