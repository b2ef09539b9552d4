"""Prints a history as the Python statements that repeat it."""

from __future__ import annotations

from dataflow.history import Revision, Step
from dataflow.ir.sdfg import SDFG
from dataflow.matching import is_at, with_ids
from dataflow.transformations.framework.registry import named
from dataflow.transformations.recipes.format import PIPELINES


def script(last: Revision, start: int = 0) -> str:
    """Return one statement for each step from number `start`, on a variable `g`."""
    steps = last.applied_steps()[start:]
    return "".join(f"g = g.{_call(step, before)}\n" for step, before in steps)


def _call(step: Step, before: SDFG) -> str:
    options = [f"{name}={value!r}" for name, value in step.options.items()]
    if step.name in PIPELINES:
        return f"{step.name}({', '.join(options)})"
    return f"apply({', '.join([_place(step, before), *options])})"


def _place(step: Step, before: SDFG) -> str:
    """Return the arguments of `apply` that select a step's nodes.

    It uses a name where that is unambiguous, since a line number changes with the user's file.
    """
    if not (nodes := with_ids(before, step.at)):
        return repr(step.name)
    candidates = list(named(step.name).candidates(before))
    for name in filter(None, [*nodes[0].binds, nodes[0].defines]):
        if sum(is_at(each, name) for each in candidates) == 1:
            return f"{step.name!r}, at={name!r}"
    return f"g.explain({step.name!r})[{candidates.index(nodes)}].match"
