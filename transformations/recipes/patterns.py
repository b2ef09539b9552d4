"""Matching kernels. A kernel is a run of sibling nests, with axes lettered in program order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.recipes.format import Pattern


def scopes_in(region: Iterable[n.Node]) -> list[n.Scope]:
    """List a region's own loops and maps. Those under a branch or a while loop do not count."""
    return [node for node in region if isinstance(node, n.Scope)]


def axes_of(region: Iterable[n.Node]) -> list[n.Axis]:
    """List the axes of some nests in program order."""
    return [axis for x in scopes_in(region) for axis in (*x.axes, *axes_of(x.body))]


def is_recipe_region(node: n.Node) -> bool:
    """Whether a node wraps a kernel that a recipe has taken."""
    return isinstance(node, n.Nested) and bool(node.options)


def is_open(sdfg: SDFG, node: n.Node) -> bool:
    """Whether a kernel may start here: outside all maps, and apart from what recipes have taken."""
    if not isinstance(node, n.Scope) or node not in sdfg.parents:
        return False
    is_taken = any(map(is_recipe_region, [*sdfg.ancestors(node), *n.walk(node.body)]))
    return not is_taken and not sdfg.is_in_map(node)


def _kind(scope: n.Scope) -> str:
    if isinstance(scope, n.Reduce):
        return "reduce"
    return "map" if isinstance(scope, n.Map) else "loop"


def has_structure(nests: Sequence[n.Scope], patterns: Sequence[Pattern]) -> bool:
    """Whether nests match patterns in kind, rank and nesting, whatever their extents."""
    return len(nests) == len(patterns) and all(
        (_kind(nest), len(nest.axes)) == (pattern.kind, len(pattern.extents))
        and has_structure(scopes_in(nest.body), pattern.body)
        for nest, pattern in zip(nests, patterns, strict=True)
    )


def extents_of(patterns: Sequence[Pattern]) -> list[int | None]:
    return [extent for x in patterns for extent in (*x.extents, *extents_of(x.body))]


def described(region: Iterable[n.Node]) -> list[dict[str, Any]]:
    """The pattern of some nests, as it is saved."""
    return [
        {_kind(x): ["*" if (size := axis.size.constant) is None else size for axis in x.axes]}
        | ({"body": described(x.body)} if scopes_in(x.body) else {})
        for x in scopes_in(region)
    ]
