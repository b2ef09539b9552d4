"""Trying recipes in order. Each kernel goes to the first that matches it and is valid for it."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from dataflow.errors import FormatError, Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import TRUE
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.text import expression
from dataflow.ir.verify import unreduced, verify
from dataflow.settings import config
from dataflow.transformations.framework.registry import log_and_verify, note, taking_notes
from dataflow.transformations.pipelines.legalize import scheduled
from dataflow.transformations.pipelines.optimize import (
    FORMING_PASSES,
    form_kernels,
    schedule_kernels,
)
from dataflow.transformations.pipelines.simplify import lower
from dataflow.transformations.recipes import patterns
from dataflow.transformations.recipes.application import Use, applied
from dataflow.transformations.recipes.files import skip
from dataflow.transformations.recipes.format import AXES, FLAGS, Recipe
from dataflow.transformations.recipes.patterns import axes_of, is_open, is_recipe_region, scopes_in
from dataflow.transformations.recipes.steps import replayed


def optimize_with_recipes(
    sdfg: SDFG, target: Target, recipes: Sequence[Recipe]
) -> tuple[SDFG, list[Recipe]]:
    """Run the automatic pipeline under some recipes. Give the graph and the recipes used."""
    sdfg, winners, _ = _search(sdfg, target, recipes)
    finish = scheduled if any(recipe.steps for recipe in winners) else schedule_kernels
    return finish(sdfg, target), winners


def recipe_flags(sdfg: SDFG, target: str) -> AbstractContextManager[None]:
    """Override the settings with the compiler flags that recipes have left in a graph."""
    held = (dict(node.options) for node in sdfg.walk() if isinstance(node, n.Nested))
    flags = dict.fromkeys(flag for options in held for flag in options.get("flags", ()))
    setting, own = f"{target}_flags", (flag for flag in flags if FLAGS.get(flag) == target)
    return config.override(**{setting: (*getattr(config, setting), *own)})


def _search(
    written: SDFG, target: Target, recipes: Sequence[Recipe]
) -> tuple[SDFG, list[Recipe], list[Use]]:
    """Form the kernels and try each recipe. Give the graph, the recipes used and their uses."""
    formed = cache(lambda skipped: form_kernels(written, target, skipped))
    sdfg, winners, uses = None, list[Recipe](), list[Use]()
    for recipe in recipes:
        _warn_if_misspelt(recipe, written)
        skipped = frozenset(FORMING_PASSES).intersection(recipe.disable)
        try:
            with taking_notes() as notes:
                if not recipe.pattern and not _names_program(recipe, written):
                    raise Refused(_mismatch(recipe, written))
                if winners and (recipe.steps or skipped or winners[0].steps):
                    raise Refused(f"{winners[0].name!r} came first, and has shaped the program.")
                start = replayed(written, recipe.steps) if recipe.steps else sdfg or formed(skipped)
                result, found = _attempt(
                    lower(start) if unreduced(start) else start, recipe, target
                )
        except (Refused, FormatError) as error:
            if isinstance(error, FormatError):
                if recipe.is_passed:
                    raise
                skip(error)
            note(f"Recipe {recipe.name!r} was not used. {_reason(error)}")
            continue
        verify(sdfg := log_and_verify("recipe", start, result))
        winners.append(recipe)
        uses += found
        for text in notes:
            note(text)
    if sdfg is None:
        return formed(frozenset()), [], []
    return sdfg.with_body(rewrite(sdfg.body, _unwrapped)), winners, uses


def _names_program(recipe: Recipe, sdfg: SDFG) -> bool:
    """Whether a recipe applies to a program by its operator, or by being passed alone."""
    if recipe.operator:
        return recipe.operator == sdfg.name
    return recipe.is_passed and not recipe.pattern


def _warn_if_misspelt(recipe: Recipe, sdfg: SDFG) -> None:
    """Warn if a recipe's operator differs from the program's name only in case or punctuation."""

    def letters(name: str) -> str:
        return re.sub(r"\W", "", unicodedata.normalize("NFKC", name).casefold())

    if (given := recipe.operator) and given != sdfg.name and letters(given) == letters(sdfg.name):
        cause = f"The operator of the recipe {recipe.name!r} is {given!a}, which is not the exact"
        warnings.warn(f"{cause} name of the program {sdfg.name!a}.", stacklevel=1)


def _mismatch(recipe: Recipe, sdfg: SDFG) -> str:
    causes = ["Its pattern matches no kernel that is still free."] if recipe.pattern else []
    causes += [f"It is for {recipe.operator!r}, not {sdfg.name!r}."] if recipe.operator else []
    return " ".join(causes) or "It has no pattern and no operator, and was not passed."


def _reason(error: Refused | FormatError) -> str:
    return f"{error.cause} {getattr(error, 'dependence', None) or ''}".strip()


def _attempt(sdfg: SDFG, recipe: Recipe, target: Target) -> tuple[SDFG, list[Use]]:
    """Apply a recipe to every kernel that it matches, or refuse if it fits none."""
    uses, refusals = list[Use](), list[Refused]()
    matched = list(_kernels(sdfg, recipe, by_pattern=True)) if recipe.pattern else []
    if not matched and not _names_program(recipe, sdfg):
        raise Refused(_mismatch(recipe, sdfg))
    if recipe.steps:
        note(f"Recipe {recipe.name!r} replayed {len(recipe.steps)} steps.")
    for nests, extents in matched or list(_kernels(sdfg, recipe, by_pattern=False)):
        if not all(is_open(sdfg, nest) for nest in nests):  # it overlaps one that was just taken
            continue
        place = nests[0].source.place if nests[0].source else sdfg.name
        try:
            sdfg, use = applied(sdfg, recipe, nests, extents, target)
        except Refused as refusal:
            refusals.append(Refused(f"At {place}: {_reason(refusal)}"))
            continue
        uses.append(use)
        how = f" as {', '.join(map(str, use.schedule))}" if use.schedule else ""
        when = f", where {expression(use.condition)}" if use.condition != TRUE else ""
        unmet = f" Its soft constraints were not met. {_reason(use.unmet)}" if use.unmet else ""
        note(f"Recipe {recipe.name!r} was used at {place}{how}{when}.{unmet}")
    if not uses and (refusals or not recipe.steps):
        raise Refused(" ".join(x.cause for x in refusals) or "There is no kernel left for it.")
    for text in (x.cause for x in refusals):
        note(f"Recipe {recipe.name!r} was passed over. {text}")
    return _with_flags(sdfg, recipe, uses), uses


def _kernels(
    sdfg: SDFG, recipe: Recipe, by_pattern: bool
) -> Iterator[tuple[list[n.Scope], dict[n.Axis, int]]]:
    """The runs of nests to try, outermost first, each with the extents that it must have."""
    named = [part.axis for part in (*recipe.schedule, *recipe.roles)] + list(recipe.soft)
    rank = 1 + max(map(AXES.index, named), default=0)
    for first in (node for node in sdfg.walk() if is_open(sdfg, node)):
        _, region, position = sdfg.place(first)
        nests = scopes_in(region[position:])
        enough = (k for k in range(1, len(nests)) if len(axes_of(nests[:k])) >= rank)
        nests = nests[: len(recipe.pattern) if by_pattern else next(enough, None)]
        if any(map(is_recipe_region, n.walk(region[position : region.index(nests[-1])]))):
            continue
        if not by_pattern:
            yield nests, {}
        elif patterns.has_structure(nests, recipe.pattern):
            pairs = zip(axes_of(nests), patterns.extents_of(recipe.pattern), strict=True)
            extents = {axis: extent for axis, extent in pairs if extent is not None}
            if all(axis.size.constant in (None, extent) for axis, extent in extents.items()):
                yield nests, {} if _names_program(recipe, sdfg) else extents


def _with_flags(sdfg: SDFG, recipe: Recipe, uses: Sequence[Use]) -> SDFG:
    """Record a recipe's compiler flags, unless they would affect kernels it was not meant for.

    A recipe's flags apply to every translation unit of the program.
    """
    flags = recipe.flags
    is_shared = sum(map(is_recipe_region, sdfg.walk())) > len(uses) or any(
        is_open(sdfg, node) for node in sdfg.walk() if isinstance(node, n.Map)
    )
    if flags and is_shared and not (recipe.is_passed or recipe.operator == sdfg.name):
        note(f"The flags of {recipe.name!r} were dropped: they would reach other kernels.")
        flags = ()

    def flagged(node: Any) -> list[n.Node] | None:
        is_new = is_recipe_region(node) and "flags" not in dict(node.options)
        return [node.but(options=(*node.options, ("flags", flags)))] if is_new else None

    return sdfg.with_body(rewrite(sdfg.body, flagged))


def _unwrapped(node: Any) -> n.Region | None:
    """Remove a recipe region that holds no options."""
    return node.body if is_recipe_region(node) and not any(dict(node.options).values()) else None


def template(
    sdfg: SDFG, target: Target, recipes: Sequence[Recipe], is_at: Callable[[n.Node], bool]
) -> dict[str, Any] | None:
    """Make a recipe that reproduces the current schedule of the kernel at some place."""
    if recipes and recipes[0].steps:
        return dict(recipes[0].data)
    sdfg, _, uses = _search(sdfg, target, recipes)
    for use in uses:
        if any(map(is_at, n.walk(use.nests))):
            data = {"pattern": patterns.described(use.nests), **use.recipe.data}
            if use.unmet or (use.schedule and not any(x.tie for x in use.recipe.soft.values())):
                data = data | {"schedule": list(map(str, use.schedule))}
                data.pop("soft", None)
            return {"name": use.recipe.name} | data
    starts = [node for node in sdfg.walk() if is_open(sdfg, node)]
    whole = (x for x in starts if isinstance(x, n.Map) or not x.contains(n.Map))
    for nest in [*filter(is_at, starts), *(x for x in whole if any(map(is_at, n.walk([x]))))]:
        axes = list(AXES[: len(axes_of([nest]))])
        return {
            "name": sdfg.name,
            "pattern": patterns.described([nest]),
            "soft": [{"axis": axis} for axis in axes],
            "schedule": axes,
        }
    return None
