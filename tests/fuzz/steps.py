"""What can be done to a graph: a registered transformation, a pipeline or a recipe."""

import functools
import random

import dataflow as df
from dataflow.transformations.framework.registry import REGISTRY, watching
from tests.fuzz import recipes

OPTIONS = {
    "tile": [{"sizes": (2,)}, {"sizes": (3, 2)}, {"sizes": (1,)}, {}],
    "interchange": [{}, {}, {"order": (2, 0, 1)}, {"order": (0, 2, 1)}],
    "sink_reduction": [{}, {"depth": 2}],
    "short_circuit": [{"first": 1}, {"first": 2}],
    "tile_inner_map": [{"size": 1}, {"size": 2}],
    "tabulate": [{}, {"limit": 1}],
    "skew": [{}, {"factor": 2}],
    "peel": [{}, {"last": True}, {"count": 2}, {"count": 2, "last": True}],
    "fission": [{}, {"after": 1}, {"after": 2}, {"after": 3}],
    "fuse_maps": [{}, {}, {"depth": 1}],
    "split_reduction": [{}, {"parts": 2}, {"parts": 3, "interleaved": True}],
    "local_storage": [{}, {"outside": True}],
    "change_layout": [{}, {"layout": "blocked"}, {"layout": (1, 2, 0)}],
    "jam_in_lanes": [{"lanes": 2}, {"lanes": 3, "whole": True}, {"lanes": 2, "whole": True}],
    "unroll_and_jam": [{"factor": 2}, {"factor": 3}],
    "tile_time": [{"rows": 5}, {"rows": 5}, {}],
    "distribute": [{}, {}, {"axis": 1}, {"turns": 3}],
    "coarsen": [{}, {"factor": 2}],
    "pragma_swizzle": [{}, {"lanes": 2}],
    "split_across_grid": [{"parts": 2}, {"parts": 3, "by_blocks": True}],
    "tile_in_shared": [{}, {"repeats": 1}],
    "double_buffer": [{}, {"parallel_margins": True}],
    "lower_dynamic_block_maps": [{}, {"threads": 2}],
}


def stepped(graph, name, pick, options):
    """The verified graph after one step, or None. It goes to the first place from `pick` on."""
    if name in REGISTRY:
        places = list(REGISTRY[name].candidates(graph.sdfg))
        pick %= len(places) or 1
        tries = (applied(graph, name, nodes, options) for nodes in places[pick:] + places[:pick])
        return next(filter(None, tries), None)
    if after := PIPELINES[name](graph, pick, **options):
        after.validate(deep=True)
    return after


def applied(graph, name, nodes, options, explains=True):
    try:
        after = df.Graph(REGISTRY[name](graph.sdfg, *nodes, **options))
    except df.Refused as refusal:
        assert str(refusal) if explains else refusal.cause  # an example takes the solver
        return None
    after.validate()
    return after


@functools.lru_cache(2)
def _optimized(graph, target):
    """The result of the automatic pipeline, and for each of its steps the graphs that it met."""
    met, latest = {}, graph.sdfg

    def note(name, sdfg):
        nonlocal latest
        if sdfg is not latest:
            met.setdefault(name, []).append(latest)
        latest = sdfg

    with watching(note), df.config.override(validate=True):  # so a sweep at its bound raises
        return graph.optimize(target), list(met.values())


def _part_way(graph, pick, target):
    """Most transformations apply only to what certain others have left."""
    rng, (result, met) = random.Random(pick), _optimized(graph, target)
    return df.Graph(rng.choice(rng.choice(met + met[len(met) // 2 :] * 2))) if met else result


PIPELINES = {
    "simplify": lambda graph, _: graph.simplify(),
    "lower": lambda graph, _: graph.lower(),
    "optimize": lambda graph, _, target: _optimized(graph, target)[0],
    "optimize part of the way": _part_way,
    "recipe": recipes.guided,
}
