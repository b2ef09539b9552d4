"""Random recipes for a graph: well-formed, and often against its dependences."""

import random

from dataflow.ir.target import Target
from dataflow.transformations.pipelines.optimize import FORMING_PASSES, LATER_PASSES, form_kernels
from dataflow.transformations.recipes.format import ATTRS, AXES, parts_of
from dataflow.transformations.recipes.patterns import axes_of, described, is_open, scopes_in
from dataflow.transformations.recipes.schedules import bands

SPLITS = [(), (), (2,), (3,), (4,), (4, 2), (6, 2), (8, 4)]


def guided(graph, seed):
    """The graph under the first of some random recipes that is used, or None."""
    rng = random.Random(seed)
    target = rng.choice(["cpu", "opencl"])
    formed = form_kernels(graph.sdfg, Target.of(target))
    starts = [node for node in formed.walk() if is_open(formed, node)]
    for first in rng.choices(starts, k=4) if starts else ():
        _, region, position = formed.place(first)
        nests = scopes_in(region[position:])[: rng.choice([1, 1, 1, 2])]
        if len(axes_of(nests)) <= len(AXES):
            result = graph.optimize(target, recipe=recipe_for(rng, nests))
            if "was used" in result.report:
                return result
    return None


def recipe_for(rng, nests):
    letters = dict(zip(axes_of(nests), AXES, strict=False))
    schedule = []
    for band in bands(nests):
        axes = [letters[axis] for scope in band for axis in scope.axes]
        parts = [str(part) for axis in axes for part in parts_of(axis, rng.choice(SPLITS))]
        schedule += rng.sample(parts, len(parts)) if rng.random() < 0.7 else parts
    recipe = {"pattern": described(nests), "schedule": schedule}
    if rng.random() < 0.2:
        extents = next(iter(recipe["pattern"][0].values()))
        extents[0] = rng.randrange(8)
    if rng.random() < 0.6:
        a, b, c, d = sorted(rng.choices(range(len(schedule) + 1), k=4))
        a, c = a * (rng.random() < 0.3), rng.choice([b, c])
        recipe["gpu"] = {"blocks": schedule[a:b], "threads": schedule[c:d]}
        if d < len(schedule) and schedule[-1].endswith(("%2", "%4")):
            recipe["gpu"]["swizzle"] = schedule[-1:]
    if rng.random() < 0.3 or len(nests) > 1:
        recipe["soft"] = [_wish(rng, axis) for axis in letters.values() if rng.random() < 0.6]
    if rng.random() < 0.3:
        name, default = rng.choice(list(ATTRS.items()))
        recipe["attrs"] = {name: default is False or 4}
    if rng.random() < 0.2:
        recipe["disable"] = rng.sample([*FORMING_PASSES, *LATER_PASSES], 2)
    return recipe


def _wish(rng, axis):
    wishes = [{}, {"at": rng.choice([0, 1, -1])}, {"split": list(rng.choice(SPLITS))}]
    wishes += [{"tie": earlier} for earlier in AXES[: AXES.index(axis)]]
    return {"axis": axis, **rng.choice(wishes)}
