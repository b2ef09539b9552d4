"""The history of a graph: a chain of immutable revisions, each made by one step from the last.

`Graph` is the public face of a revision. The tools and the display work on revisions directly.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataflow.calling import arguments
from dataflow.calling.executable import Executable, source_of
from dataflow.errors import Refused
from dataflow.interpreter import Interpreter
from dataflow.ir.edit import numbered
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target, known_target
from dataflow.ir.verify import verify
from dataflow.matching import Explanation, Match, attempts, check_advice, is_at
from dataflow.settings import compiling, overrides, parse_settings
from dataflow.transformations.framework import registry
from dataflow.transformations.pipelines.legalize import scheduled
from dataflow.transformations.pipelines.optimize import optimize
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.recipes.files import current_recipes
from dataflow.transformations.recipes.format import VERSION, Recipe
from dataflow.transformations.recipes.search import optimize_with_recipes, template
from dataflow.transformations.recipes.steps import recorded

if TYPE_CHECKING:
    from dataflow.serialize.schema import Stage


@dataclass(frozen=True)
class Step:
    """One entry of a graph's history. `at` holds the ids of the nodes."""

    name: str
    at: tuple[int, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Revision:
    """An SDFG with its settings, and the step that made it from the previous revision."""

    sdfg: SDFG  # its nodes have ids
    settings: Mapping[str, Any] = field(default_factory=dict)
    previous: Revision | None = None
    step: Step = Step("")  # the first revision has none
    notes: tuple[str, ...] = ()  # what the step reported
    recipes: tuple[Recipe, ...] = ()  # that guided the step
    overrides: Mapping[str, Any] | None = None  # in force during the step, if it was `optimize`
    function: Callable[..., Any] | None = None  # the plain function, in the first revision only

    def lineage(self) -> list[Revision]:
        """Return every revision from the first to this one."""
        revisions = [self]
        while previous := revisions[-1].previous:
            revisions.append(previous)
        return revisions[::-1]

    def equivalents(self) -> list[Revision]:
        """Return the revisions that compute what this one does: those since any `differentiate`."""
        revisions = self.lineage()
        steps = (registry.REGISTRY.get(revision.step.name) for revision in revisions)
        changes = (k for k, step in enumerate(steps) if step and not step.keeps_result)
        return revisions[max(changes, default=0) :]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(revision.step for revision in self.lineage()[1:])

    def applied_steps(self) -> list[tuple[Step, SDFG]]:
        """Return each step, with the SDFG that it was applied to."""
        return [(after.step, before.sdfg) for before, after in pairwise(self.lineage())]

    @property
    def before_optimize(self) -> Revision | None:
        """The previous revision if the step was the whole automatic pipeline, else None."""
        is_automatic = self.step.name == "optimize" and "skip" not in self.step.options
        return self.previous if is_automatic else None

    def after(self, step: Step, sdfg: SDFG, notes: Sequence[str] = ()) -> Revision:
        """Return the next revision, given a step and its result."""
        return Revision(numbered(sdfg), self.settings, self, step, tuple(notes))

    def configured(self, **settings: Any) -> AbstractContextManager[None]:
        """Put this revision's settings in force, with the given ones on top."""
        return compiling({**self.settings, **settings})

    def simplify(self, skip: Collection[str] = ()) -> Revision:
        skip = (skip,) if isinstance(skip, str) else tuple(skip)
        with self.configured():
            step = Step("simplify", (), {"skip": skip} if skip else {})
            return self.after(step, simplify(self.sdfg, skip))

    def lower(self) -> Revision:
        with self.configured():
            return self.after(Step("lower"), lower(self.sdfg))

    def optimize(self, target: str, skip: Collection[str] = (), **settings: Any) -> Revision:
        """Run the automatic pipeline. Recipes guide it only if nothing is skipped."""
        skip, target = (skip,) if isinstance(skip, str) else tuple(skip), known_target(target)
        with self.configured(**settings), registry.taking_notes() as notes:
            if skip:
                sdfg, used = optimize(self.sdfg, Target.of(target), skip), list[Recipe]()
            else:
                sdfg, used = optimize_with_recipes(self.sdfg, Target.of(target), current_recipes())
            in_force = dict(overrides.get())
        options = {"target": target, **({"skip": skip} if skip else {}), **settings}
        result = self.after(Step("optimize", (), options), sdfg, notes)
        kept = {**self.settings, **parse_settings(settings)}
        return replace(result, settings=kept, recipes=tuple(used), overrides=in_force)

    def explain(self, name: str, at: Match | None = None) -> list[Explanation]:
        """Try a transformation with its default options at one match, or at every candidate."""
        found = []
        with self._quietly():
            for match, result in attempts(self.sdfg, name, at, {}):
                if refusal := result if isinstance(result, Refused) else None:
                    check_advice(self.sdfg, match, refusal)
                found.append(Explanation(match, refusal))
        return found

    def matches(self, name: str) -> list[Match]:
        """List the places where a transformation applies with its default options."""
        with self._quietly():
            outcomes = attempts(self.sdfg, name, None, {})
            return [match for match, result in outcomes if not isinstance(result, Refused)]

    def _quietly(self) -> AbstractContextManager[None]:
        """Put the settings in force for trial steps, which are neither logged nor dumped."""
        return self.configured(debugprint=False, dump_ir=False)

    def _listed(self, matches: Iterable[Match]) -> str:
        return self.sdfg.signature.in_user_names("".join(f"\n  {match}" for match in matches))

    def apply(self, name: str, at: Any, options: Mapping[str, Any]) -> Revision:
        """Apply a transformation. Of the places that `at` selects, exactly one must accept it."""
        applied, refusals = [], []
        with self.configured(), registry.taking_notes() as notes:
            for match, result in attempts(self.sdfg, name, at, options):
                if isinstance(result, Refused):
                    refusals.append((match, result))
                else:
                    applied.append((match, result, tuple(notes)))
                notes.clear()
        if len(applied) > 1:
            listed = self._listed(match for match, *_ in applied)
            advice = f"Say where with `at=`, or apply one of `matches({name!r})`."
            raise Refused(f"{name} applies at {len(applied)} places:{listed}", advice=advice)
        if refusals and not applied:
            match, refusal = refusals[0]
            with self._quietly():
                check_advice(self.sdfg, match, refusal)
            raise refusal
        if not applied:
            where = "in this graph" if at is None else f"at {at!r}"
            listed = self._listed(self.matches(name))
            advice = f"It applies here:{listed}" if listed else registry.SEE_MATCHES
            raise Refused(f"There is nothing for {name} {where}.", advice=advice)
        ((match, sdfg, reported),) = applied
        verify(sdfg)
        step = Step(name, tuple(node.id for node in match.nodes), options)
        return self.after(step, sdfg, reported)

    def scheduled(self, target: str, settings: Collection[str] = ()) -> SDFG:
        """Lower the SDFG and map it to a target, under the settings that are in force.

        Recipes apply only to the first revision, so that they do not override the user's steps,
        unless the names of the caller's own `settings` show that it asks for one.
        """
        may_use_recipes = not self.previous or "recipe" in settings or "recipe_dir" in settings
        if may_use_recipes and (recipes := current_recipes()):
            sdfg, used = optimize_with_recipes(self.sdfg, Target.of(target), recipes)
            if used:
                return sdfg
        mapped = scheduled(self.sdfg, Target.of(target))
        return registry.log_and_verify("schedule", self.sdfg, mapped)

    def run(self, kind: type[Interpreter], /, *args: Any, **kwargs: Any) -> Any:
        """Run the SDFG in an interpreter of this class."""

        def interpret(*leaves: Any) -> Any:
            with self.configured():  # the math mode says which reductions keep order
                interpreter = kind(self.sdfg, leaves)
            return interpreter.run()

        return arguments.checked_call(self.sdfg.signature, interpret, args, kwargs)

    def compile(self, target: str, **settings: Any) -> Executable:
        with self.configured(**settings):
            return Executable(self.scheduled(target, settings), target)

    def code(self, target: str, **settings: Any) -> str:
        with self.configured(**settings):
            return source_of(self.scheduled(target, settings), target)

    def __getstate__(self) -> tuple[list[Revision], dict[str, Any]]:
        """Pickle the earliest revisions first, so that a long history needs no deep recursion.

        The plain function is left out: its name leads to the decorated program, not to itself.
        """
        return self.lineage()[:-1], vars(self) | {"function": None}

    def __setstate__(self, state: tuple[list[Revision], dict[str, Any]]) -> None:
        vars(self).update(state[1])


def target_of(steps: Sequence[Step], asked: str | None) -> str:
    """Return the target that was asked for, else that of the last `optimize`, else "cpu"."""
    targets = [step.options["target"] for step in steps if step.name == "optimize"]
    return known_target(asked or (targets[-1] if targets else "cpu"))


def history_recipe(last: Revision) -> dict[str, Any]:
    """Return the recipe that replays every step of a history."""
    if (first := last.equivalents()[0]).previous:
        cause = f"A recipe cannot hold the step {first.step.name}, which changes the result."
        raise Refused(cause, advice="Save the graph instead.")
    if used := [revision.recipes[0] for revision in last.lineage() if revision.recipes]:
        cause = f"The recipe {used[-1].name!r} is part of this history."
        raise Refused(cause, advice="Keep that one, or export a kernel with `at=`.")
    steps = [recorded(sdfg, x.name, x.at, x.options) for x, sdfg in last.applied_steps()]
    return {"name": last.sdfg.name, "operator": last.sdfg.name, "steps": steps}


def kernel_recipe(last: Revision, at: Any, target: str) -> dict[str, Any]:
    """Return a recipe template for the kernel that `at` selects."""
    if start := last.before_optimize:
        target = last.step.options["target"]
    start = start or last
    if any(step.name not in ("simplify", "lower") for step in start.steps):
        return history_recipe(last)  # only these steps lead to this kernel
    at = at.source.line if isinstance(at, Node) and at.source else at
    with last._quietly():
        data = template(start.sdfg, Target.of(target), last.recipes, lambda x: is_at((x,), at))
    if data is None:
        advice = "Give the line of a statement that becomes a loop nest."
        raise Refused(f"There is no kernel at {at!r}.", advice=advice)
    return data


def save_recipe(data: dict[str, Any], path: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Add the format's version to a recipe, write it if there is a path, and return it as JSON."""
    text = json.dumps({"version": VERSION} | data, indent=2)
    if path is not None:
        Path(path).write_text(f"{text}\n", "utf-8")
    return json.loads(text)


def to_stages(last: Revision) -> list[Stage]:
    """Convert a history to the records that a saved graph holds."""
    from dataflow.serialize.schema import Stage

    return [
        Stage(r.sdfg, r.settings, r.step.name, r.step.at, r.step.options, r.notes, r.recipes)
        for r in last.lineage()
    ]


def from_stages(stages: Sequence[Stage]) -> Revision:
    """Rebuild a history from the records of a saved graph, and return its last revision."""
    last = Revision(numbered(stages[0].sdfg), dict(stages[0].settings))
    for stage in stages[1:]:
        last = last.after(Step(stage.step, stage.at, stage.options), stage.sdfg, stage.notes)
        last = replace(last, settings=dict(stage.settings), recipes=stage.recipes)
    return last
