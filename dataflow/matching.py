"""Finds the places in an SDFG where a transformation applies, and says why it does not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.errors import Refused, Source
from dataflow.ir import text
from dataflow.ir.names import stem
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework import registry


@dataclass(frozen=True)
class Match:
    """A transformation, and the nodes that it would be applied to."""

    name: str
    nodes: tuple[Node, ...]

    @property
    def source(self) -> Source | None:
        return next((node.source for node in self.nodes if node.source), None)

    def __repr__(self) -> str:
        where = " and ".join(f"`{text.headline(node)}`" for node in self.nodes) or "the whole graph"
        return f"{self.name} at {where}" + (f"    {self.source}" if self.source else "")


@dataclass(frozen=True)
class Explanation:
    """Why a transformation applies at one place, or does not."""

    match: Match
    refusal: Refused | None

    @property
    def applies(self) -> bool:
        return self.refusal is None

    def __repr__(self) -> str:
        return f"{self.match}\n  " + str(self.refusal or "It applies.").replace("\n", "\n  ")


def attempts(
    sdfg: SDFG, name: str, at: Any, options: Mapping[str, Any]
) -> Iterator[tuple[Match, SDFG | Refused]]:
    """Try a transformation at each place that `at` selects, and yield the result or refusal.

    A `Match` may come from an earlier graph: its nodes are found again by their ids.
    """
    transformation = registry.named(name)
    transformation.check_options(options)
    if isinstance(at, Match):
        by_id = {node.id: node for node in sdfg.walk()}
        nodes = tuple(by_id[node.id] for node in at.nodes if node.id in by_id)
        fitting = sum(map(isinstance, nodes, transformation.kinds))
        places = [nodes] if fitting == len(at.nodes) == len(transformation.kinds) else []
    else:
        places = [nodes for nodes in transformation.candidates(sdfg) if is_at(nodes, at)]
    for nodes in places:
        try:
            yield Match(name, nodes), transformation(sdfg, *nodes, **options)
        except Refused as refusal:
            yield Match(name, nodes), refusal


def is_at(nodes: tuple[Node, ...], at: Any) -> bool:
    """Return whether a node, a name or a line number selects the first of `nodes`."""
    if at is None or not nodes:
        return True
    if isinstance(at, Node):
        return nodes[0].id == at.id
    if isinstance(at, str):
        names = [*nodes[0].binds, *filter(None, [nodes[0].defines])]
        return at in names or at in map(stem, names)
    if isinstance(at, int | np.integer):
        return getattr(nodes[0].source, "line", None) == at
    raise TypeError(f"at must be a node, a match, a name or a line number, not {at!r}")
