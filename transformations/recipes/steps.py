"""Recording steps, and replaying them. A place is a name and an ordinal: `i`, `i#2`, `copy#3`."""

from __future__ import annotations

import json
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.verify import verify
from dataflow.settings import config, limit
from dataflow.transformations.framework.registry import REGISTRY, named
from dataflow.transformations.pipelines.optimize import optimize
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.recipes.format import PIPELINES, Step


def _places(sdfg: SDFG, kind: Any) -> dict[str, n.Node]:
    """Name each node of a kind by its stem and its ordinal."""
    places, seen = {}, Counter[str]()
    for node in (node for node in sdfg.walk() if isinstance(node, kind)):
        name = stem(node.defines or (*node.binds, type(node).__name__.lower())[0])
        seen[name] += 1
        places[name if seen[name] == 1 else f"{name}#{seen[name]}"] = node
    return places


def recorded(
    sdfg: SDFG, name: str, ids: Sequence[int], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Give the JSON form of a step that was applied to `sdfg`."""
    if name in PIPELINES and (extra := sorted(options.keys() - set(PIPELINES[name]))):
        advice = "Give that setting to df.program instead."
        raise Refused(f"A recipe cannot hold the setting {extra[0]} of {name}.", advice=advice)
    try:
        options = json.loads(json.dumps(options, default=operator.index, allow_nan=False))
    except (TypeError, ValueError):
        advice = "Give numbers, strings and lists of them."
        raise Refused(f"The options of {name} are no JSON values.", advice=advice) from None
    at = [
        next(place for place, node in _places(sdfg, kind).items() if node.id == wanted)
        for wanted, kind in zip(ids, named(name).kinds if ids else (), strict=True)
    ]
    return {"apply": name} | ({"at": at} if at else {}) | ({"options": options} if options else {})


def replayed(sdfg: SDFG, steps: Sequence[Step]) -> SDFG:
    """Apply recorded steps in order, and verify the graph after each."""
    for number, step in enumerate(steps, 1):
        try:
            verify(sdfg := _applied(sdfg, step))
            if sum(1 for _ in sdfg.walk()) > config.max_nodes:  # unrolling could fill any memory
                raise Refused(f"The graph gets more nodes than {limit('max_nodes')}.")
        except Refused as refusal:
            refusal.cause = f"Step {number}, {step.name}: {refusal.cause}"
            raise
        except (TypeError, ValueError) as error:
            step.field.fail(f"{step.name} does not take these options ({error})")
    return sdfg


def _applied(sdfg: SDFG, step: Step) -> SDFG:
    if step.name == "optimize":
        settings = dict(step.options)
        target, skip = settings.pop("target", "cpu"), settings.pop("skip", ())
        with config.override(**settings):
            return optimize(sdfg, Target.of(target), (skip,) if isinstance(skip, str) else skip)
    if step.name in PIPELINES:
        return lower(sdfg) if step.name == "lower" else simplify(sdfg, **step.options)
    transformation, nodes = REGISTRY[step.name], []
    for place, kind in zip(step.at, transformation.kinds, strict=True):
        if place not in (places := _places(sdfg, kind)):
            raise Refused(f"There is no place {place}, only: {', '.join(places) or 'none'}.")
        nodes.append(places[place])
    return transformation(sdfg, *nodes, **step.options)
