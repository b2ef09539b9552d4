"""The pass manager: a pipeline is a list of named passes, each for some targets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from inspect import signature
from typing import Any

from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import run_pass


class Pass(Frozen):
    """One entry of a pipeline. `skip=` and a recipe's `disable` refer to it by its name."""

    name: str
    run: Callable[[SDFG, Target], SDFG]
    applies: Callable[[Target], bool] = lambda target: True
    cleanup: Callable[[SDFG], SDFG] | None = None  # runs afterwards, if the graph has changed


def on_cpu(target: Target) -> bool:
    return not target.is_gpu


def on_gpu(target: Target) -> bool:
    return target.is_gpu


def whole(step: Callable[..., SDFG]) -> Callable[[SDFG, Target], SDFG]:
    """Make a pass that applies a step to the whole graph, with `target` if the step takes it."""
    takes_target = "target" in signature(step).parameters
    return lambda sdfg, target: step(sdfg, target=target) if takes_target else step(sdfg)


def sweep(
    kind: Any, step: Callable[..., SDFG], outermost_first: bool = False
) -> Callable[[SDFG, Target], SDFG]:
    """Make a pass that tries a step on each node of a kind, with `target` if it takes that."""
    takes_target = "target" in signature(step).parameters

    def run(sdfg: SDFG, target: Target) -> SDFG:
        bound = partial(step, target=target) if takes_target else step
        return everywhere(sdfg, kind, bound, outermost_first)

    return run


def run_passes(
    sdfg: SDFG, passes: Iterable[Pass], target: Target, skip: Collection[str] = ()
) -> SDFG:
    """Run in order the passes that apply to the target and are not named in `skip`."""
    for each in passes:
        if each.name in skip or not each.applies(target):
            continue
        changed = run_pass(each.name, partial(_run, each, target), sdfg)
        sdfg = each.cleanup(changed) if each.cleanup and changed is not sdfg else changed
    return sdfg


def _run(each: Pass, target: Target, sdfg: SDFG) -> SDFG:
    return each.run(sdfg, target)
