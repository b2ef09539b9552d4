"""Completing soft constraints into hard schedules."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.loops.fusion import fuse_maps
from dataflow.transformations.loops.nests import collapse, interchange
from dataflow.transformations.recipes.format import ROLES, Part, Recipe, SoftConstraint, parts_of
from dataflow.transformations.recipes.schedules import bands

_TRIES = 24


def tied(sdfg: SDFG, letters: Mapping[str, str], constraints: Mapping[str, SoftConstraint]) -> SDFG:
    """Fuse statements, so that each tied axis and the one that it is tied to are one loop."""
    symbols = {letter: name for name, letter in letters.items()}
    if unknown := constraints.keys() - symbols.keys():
        raise Refused(f"The kernel has no axis {min(unknown)}.")
    ties = {symbols[axis]: symbols[own.tie] for axis, own in constraints.items() if own.tie}
    for theirs in sorted(ties, key=list(letters).index):
        ours = ties[theirs]
        while ours in ties:
            ours = ties[ours]
        first, second = sdfg.binder(ours), sdfg.binder(theirs)
        if first is second or not (isinstance(first, n.Map) and isinstance(second, n.Map)):
            raise Refused("Only the axes of two maps or reductions can be tied.", second.source)
        for name in (ours, theirs):
            node = sdfg.binder(name)
            if position := node.binds.index(name):
                sdfg = interchange(sdfg, node, [position, *range(position)])
        sdfg = fuse_maps(sdfg, sdfg.binder(ours), sdfg.binder(theirs), 1)
    return everywhere(sdfg, n.Map, collapse) if ties else sdfg


def completions(
    region: n.Region, letters: Mapping[str, str], recipe: Recipe
) -> Iterator[list[Part]]:
    """Yield schedules that meet the constraints, from the closest to the optimiser's order."""
    groups = [[letters[a.name] for x in band for a in x.axes] for band in bands(region)]
    choices = [list(itertools.islice(_orders(axes, recipe.soft), _TRIES)) for axes in groups]
    for orders in itertools.islice(itertools.product(*choices), _TRIES):
        yield [part for order in orders for part in _tiled(order, recipe)]


def _orders(axes: Sequence[str], constraints: Mapping[str, SoftConstraint]) -> Iterator[list[str]]:
    """Yield the permutations of some axes that respect their fixed positions."""
    fixed: dict[int, str] = {}
    for axis in axes:
        if (at := constraints.get(axis, SoftConstraint()).at) is not None:
            if not -len(axes) <= at < len(axes) or fixed.setdefault(at % len(axes), axis) != axis:
                raise Refused(f"There is no free position {at} for {axis}.")
    for free in map(iter, itertools.permutations(a for a in axes if a not in fixed.values())):
        yield [fixed.get(position) or next(free) for position in range(len(axes))]


def _tiled(order: Sequence[str], recipe: Recipe) -> list[Part]:
    """Split the axes of an order into parts, with the inner parts after the last split axis."""
    split = []
    for axis in order:
        implied = [cut for part in recipe.roles if part.axis == axis for cut in part[1:]]
        split.append(parts_of(axis, recipe.soft.get(axis, SoftConstraint()).split or implied))
    end = max((k + 1 for k, parts in enumerate(split) if len(parts) > 1), default=0)
    levels = itertools.zip_longest(*split[:end])
    parts = [part for level in (*levels, *split[end:]) for part in level if part]
    if any(part.modulus % part.divisor for part in parts):
        raise Refused("The parts in `gpu` do not divide one another.")
    if any(constraint.at is not None for constraint in recipe.soft.values()):
        return parts
    rank = dict(zip(ROLES, (0, 1, 3), strict=True))
    return sorted(parts, key=lambda part: rank.get(recipe.roles.get(part, ""), 2))
