"""The autotuner's search space: transformations and options to time on a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from dataflow.analysis.cost import magnitude, work
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import REGISTRY

Choices = Sequence[dict[str, Any]]


def _each(option: str, *values: Any) -> Choices:
    return [{option: value} for value in values]


_FOR_ALL: dict[str, Choices] = {
    "interchange": [{}],
    "move_loop_into_map": [{}],
    "move_loop_out_of_map": [{}],
}
_FOR_CPU = _FOR_ALL | {
    "tile": _each("sizes", (32, 32), (8, 512), (128, 128)),
    "tile_time": _each("rows", 8, 32, 128),
    "tile_in_registers": _each("vectors", 2, 4),
    "unroll_and_jam": _each("factor", 2, 4, 8),
    "jam_in_lanes": _each("lanes", 8, 32, 256),
}
_FOR_GPU = _FOR_ALL | {
    "coarsen": _each("factor", 2, 4, 8),
    "tile_in_shared": _each("repeats", 1, 4, 8),
    "map_to_blocks": [{}],
    "split_across_grid": _each("parts", 16, 256),
}


def alternatives(sdfg: SDFG, target: str) -> Iterator[tuple[str, n.Node, Choices]]:
    """Yield each transformation with a node and its candidate options, costliest scopes first."""

    def weight(node: n.Node) -> int:
        outer_axes = (x for scope in sdfg.ancestors(node) for x in getattr(scope, "axes", ()))
        return magnitude(math.prod((axis.size for axis in outer_axes), start=work(node)))

    scopes = [node for node in sdfg.walk() if isinstance(node, n.Scope)]
    for node in sorted(scopes, key=weight, reverse=True):
        for name, choices in (_FOR_CPU if target == "cpu" else _FOR_GPU).items():
            if isinstance(node, REGISTRY[name].kinds[0]):
                yield name, node, choices
