"""Ways to go over a whole graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from dataflow.analysis.bounds import Facts, entry_facts
from dataflow.errors import InvalidGraph, Refused
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import kernel_options, log_and_verify

_TRIES = 100  # for each node that a sweep starts with: far more than a step that settles needs


def rewrite_with_facts(
    sdfg: SDFG, rule: Callable[[Facts, n.Node], Iterable[n.Node] | None]
) -> SDFG:
    """Replace each node, innermost first, by what `rule` gives from the facts just before it."""

    def region(nodes: n.Region, facts: Facts) -> Iterable[n.Node]:
        for node in nodes:
            node = inside(node, facts)
            replacement = rule(facts, node)
            for new in [node] if replacement is None else replacement:
                yield new
                facts = facts.after(new)

    def inside(node: n.Node, facts: Facts) -> n.Node:
        return node.map_regions(lambda inner: region(inner, facts.inside(node, inner)))

    return sdfg.with_body(region(sdfg.body, entry_facts(sdfg)))


def everywhere(
    sdfg: SDFG,
    kind: Any,
    step: Callable[[SDFG, Any], SDFG],
    outermost_first: bool = False,
    name: str = "",
) -> SDFG:
    """Try a step on each node of a kind, and on those that it makes, until it changes nothing.

    A recipe may disable the step by `name`. One that keeps undoing itself is a fault, which the
    setting `validate` reports. Otherwise it is stopped, with a graph that is still correct.
    """
    tried: set[n.Node] = set()
    finished: set[n.Node] = set()
    kinds = getattr(kind, "__args__", (kind,))

    def next_in(region: n.Region) -> n.Node | None:
        for node in region:
            if node in finished or not node.contains(*kinds):
                continue
            own = node if isinstance(node, kind) and node not in tried else None
            if found := (outermost_first and own) or next_in(node.children) or own:
                return found
            finished.add(node)
        return None

    label = name or getattr(step, "func", step).__name__.lstrip("_")
    first = sdfg
    while node := next_in(sdfg.body):
        if sdfg is not first and len(tried) > _TRIES * len(first.parents):
            if config.validate:
                raise InvalidGraph(f"The step {label} does not reach a fixed point.", node.source)
            break
        tried.add(node)
        with suppress(Refused), kernel_options(sdfg, node, name):
            sdfg = log_and_verify(label, sdfg, step(sdfg, node))
    return sdfg
