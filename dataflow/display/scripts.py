"""Prints a history as the Python statements that repeat it."""

from __future__ import annotations

from dataflow.display.listings import applied_steps, nodes_of
from dataflow.history import Revision, Step
from dataflow.ir.names import stem
from dataflow.transformations.framework.registry import named
from dataflow.transformations.recipes.format import PIPELINES


def script(last: Revision, start: int = 0) -> str:
    """Return one statement for each step from number `start`, on a variable `g`."""
    steps = applied_steps(last)[start:]
    return "".join(f"g = g.{_call(step, before)}\n" for step, before in steps)


def _call(step: Step, before: Revision) -> str:
    options = [f"{name}={value!r}" for name, value in step.options.items()]
    if step.name in PIPELINES:
        return f"{step.name}({', '.join(options)})"
    return f"apply({', '.join([_place(step, before), *options])})"


def _place(step: Step, before: Revision) -> str:
    """Return the arguments of `apply` that select a step's nodes.

    It uses a name where that is unambiguous, since a line number changes with the user's file.
    """
    if not (nodes := nodes_of(step, before)):
        return repr(step.name)
    candidates = list(named(step.name).candidates(before.sdfg))
    names = {each: list(filter(None, [*each[0].binds, each[0].defines])) for each in candidates}
    for name in names[nodes]:
        if sum(name in own or name in map(stem, own) for own in names.values()) == 1:
            return f"{step.name!r}, at={name!r}"
    return f"g.explain({step.name!r})[{candidates.index(nodes)}].match"
