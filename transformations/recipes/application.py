"""Applying one recipe to one kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import TRUE, all_of, equal, negate
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr
from dataflow.transformations.recipes.bind_hardware import mapped
from dataflow.transformations.recipes.format import AXES, Part, Recipe
from dataflow.transformations.recipes.patterns import axes_of
from dataflow.transformations.recipes.schedules import ordered
from dataflow.transformations.recipes.soft_constraints import completions, tied


@dataclass(frozen=True)
class Use:
    """A record of how a recipe was applied, for reports and templates."""

    recipe: Recipe
    nests: Sequence[n.Scope]  # as they were
    condition: Expr  # on the sizes, left to run time
    schedule: Sequence[Part]  # none if it was left to the automatic scheduler
    unmet: Refused | None  # why the soft constraints were passed over


def applied(
    sdfg: SDFG,
    recipe: Recipe,
    nests: Sequence[n.Scope],
    extents: Mapping[n.Axis, int],
    target: Target,
) -> tuple[SDFG, Use]:
    """Wrap a kernel in a recipe region, which holds the recipe's options, and schedule it."""
    (_, region, start), stop = sdfg.place(nests[0]), sdfg.place(nests[-1]).position + 1
    arrays = [node for node in region[start:stop] if node.defines]
    for node in (x for x in region[start:stop] if not isinstance(x, n.Allocate | n.Scope)):
        if node.defines or node.errors or node.exits:
            what = "A definition" if node.defines else "A check" if node.errors else "A jump"
            raise Refused(f"{what} lies between the statements.", node.source)
    body = tuple(node for node in region[start:stop] if not node.defines)
    facts, names = facts_at(sdfg, nests[0]), sdfg.fresh_names()
    tests = (equal(facts.simplified(axis.size), extent) for axis, extent in extents.items())
    condition = all_of(*(test for test in tests if not facts.holds(test)))
    if not condition.names <= facts.bounds.keys() or facts.holds(negate(condition)):
        raise Refused("The extents are not those of the pattern.", nests[0].source)
    attrs = {**recipe.attrs, **({"disable_swizzle": True} if "swizzle" in recipe.disable else {})}
    options = (("disable", recipe.disable), ("attrs", (*attrs.items(),)))
    exact = tuple(_with_extents(node, extents) for node in body)
    wrapper = n.Nested(names.fresh("recipe"), exact, options, source=nests[0].source)
    kernel: n.Node = wrapper
    if condition != TRUE:
        kernel = n.Branch(condition, (wrapper,), clone(body, names), source=wrapper.source)
    sdfg = sdfg.replace_region(nests[0], (*region[:start], *arrays, kernel, *region[stop:]))
    unmet = None
    if len(axes := axes_of(nests)) > len(AXES):
        raise Refused(f"The kernel has more than {len(AXES)} axes.", wrapper.source)
    letters = {axis.name: letter for axis, letter in zip(axes, AXES, strict=False)}
    if recipe.soft or not recipe.schedule:
        try:
            result, schedule = _softly_scheduled(sdfg, wrapper.label, letters, recipe, target)
            return result, Use(recipe, nests, condition, schedule, None)
        except Refused as refusal:
            if not recipe.schedule:
                raise
            unmet = refusal
    sdfg, symbols = ordered(sdfg, wrapper.label, letters, recipe.schedule)
    result = mapped(sdfg, wrapper.label, symbols, recipe.roles, target)
    return result, Use(recipe, nests, condition, recipe.schedule, unmet)


def _with_extents(node: n.Node, extents: Mapping[n.Axis, int]) -> n.Node:
    """Specialise the axes of a nest to constant extents."""
    if not isinstance(node, n.Scope) or not extents:
        return node
    axes = (a.but(stop=a.value_at(extents[a])) if a in extents else a for a in node.axes)
    return node.but(axes=tuple(axes), body=tuple(_with_extents(x, extents) for x in node.body))


def _softly_scheduled(
    sdfg: SDFG, label: str, letters: Mapping[str, str], recipe: Recipe, target: Target
) -> tuple[SDFG, Sequence[Part]]:
    """Schedule a kernel by the first legal schedule that meets the soft constraints."""
    sdfg = tied(sdfg, letters, recipe.soft)
    has_only_ties = all(x.at is None and not x.split for x in recipe.soft.values())
    if has_only_ties and not recipe.roles:
        return sdfg, ()
    refusals = []
    for schedule in completions(sdfg.binder(label).body, letters, recipe):
        try:
            result, symbols = ordered(sdfg, label, letters, schedule)
            return mapped(result, label, symbols, recipe.roles, target), schedule
        except Refused as refusal:
            refusals.append(refusal)
    raise refusals[0]
