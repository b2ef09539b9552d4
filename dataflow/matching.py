"""Finds the places in an SDFG where a transformation applies, and says why it does not."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.errors import Refused, Source
from dataflow.ir import text
from dataflow.ir.names import stem
from dataflow.ir.nodes import Node, walk
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework import registry
from dataflow.transformations.pipelines.simplify import simplify

_SUGGESTION = re.compile(r"Try (\w+(?:,? or \w+)*)( first)?\.|Simplify first\.")


@dataclass(frozen=True)
class Match:
    """A transformation, and the nodes that it would be applied to."""

    name: str
    nodes: tuple[Node, ...]

    @property
    def source(self) -> Source | None:
        return next((node.source for node in self.nodes if node.source), None)

    def __repr__(self) -> str:
        source = f"    {self.source}" if self.source else ""
        return f"{self.name} at {_place(self.nodes)}{source}"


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
        nodes = with_ids(sdfg, [node.id for node in at.nodes])
        fitting = sum(map(isinstance, nodes, transformation.kinds))
        places = [nodes] if fitting == len(at.nodes) == len(transformation.kinds) else []
    else:
        places = [nodes for nodes in transformation.candidates(sdfg) if is_at(nodes, at)]
    for nodes in places:
        try:
            yield Match(name, nodes), transformation(sdfg, *nodes, **options)
        except Refused as refusal:
            yield Match(name, nodes), refusal


def with_ids(sdfg: SDFG, ids: Sequence[int]) -> tuple[Node, ...]:
    """Return the nodes with these ids, leaving out any that the SDFG lacks."""
    by_id = {node.id: node for node in sdfg.walk()}
    return tuple(by_id[each] for each in ids if each in by_id)


def check_advice(sdfg: SDFG, match: Match, refusal: Refused) -> None:
    """Keep a refusal's suggestion of another step only if that step applies, and say where.

    A suggestion reads "Try fission.", "Try peel or tile first." or "Simplify first.". Each named
    transformation is tried on the refused nodes and on those inside them. Other advice is kept.
    """

    def checked(suggestion: re.Match[str]) -> str:
        if not suggestion[1]:
            return "" if simplify(sdfg) is sdfg else suggestion[0]
        names = re.split(",? or ", suggestion[1])
        if not all(name in registry.REGISTRY for name in names):
            return suggestion[0]
        nearby = set(walk(match.nodes))
        for name in names:
            for nodes in registry.named(name).candidates(sdfg):
                if not nodes or not nearby.isdisjoint(nodes):
                    ((_, result),) = attempts(sdfg, name, Match(name, nodes), {})
                    if not isinstance(result, Refused):
                        return f"Try {name}{suggestion[2] or ''}, at {_place(nodes)}."
        return ""

    advice = _SUGGESTION.sub(checked, refusal.advice).strip()
    refusal.advice = sdfg.signature.in_user_names(advice) or registry.SEE_MATCHES


def _place(nodes: tuple[Node, ...]) -> str:
    return " and ".join(f"`{text.headline(node)}`" for node in nodes) or "the whole graph"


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
