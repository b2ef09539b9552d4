"""The drivers that apply a rewrite rule or a transformation throughout a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import filterfalse
from typing import Any

from dataflow.analysis.bounds import Facts, entry_facts
from dataflow.errors import InvalidGraph, Refused
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import (
    has_kernel_options,
    kernel_options,
    log_and_verify,
)

_TRIES = 100  # for each node that a sweep starts with: far more than a converging step needs


def rewrite_with_facts(
    sdfg: SDFG,
    rule: Callable[[Facts, n.Node], Iterable[n.Node] | None],
    kind: type[n.Node] = n.Node,
) -> SDFG:
    """Rewrite each node of a kind, innermost first, by a rule that is given the facts there."""

    def region(nodes: n.Region, facts: Facts) -> Iterable[n.Node]:
        for node in nodes:
            node = inside(node, facts) if node.contains(kind) else node
            replacement = rule(facts, node) if isinstance(node, kind) else None
            for new in [node] if replacement is None else replacement:
                yield new
                facts = facts.after(new)

    def inside(node: n.Node, facts: Facts) -> n.Node:
        return node.map_regions(lambda inner: region(inner, facts.inside(node, inner)))

    if not sdfg.contains(kind):
        return sdfg
    return sdfg.with_body(region(sdfg.body, entry_facts(sdfg)))


def everywhere(
    sdfg: SDFG,
    kind: Any,
    step: Callable[[SDFG, Any], SDFG],
    outermost_first: bool = False,
    name: str = "",
) -> SDFG:
    """Try a step on each node of a kind, and on those that it makes, until a fixed point.

    A recipe may disable the step by `name`. One that keeps undoing itself is a fault, which the
    setting `validate` reports. Otherwise it is stopped, with a graph that is still correct.
    """
    kinds = getattr(kind, "__args__", (kind,))
    if not sdfg.contains(*kinds):
        return sdfg
    has_options, tried = sdfg.derived(has_kernel_options), set[n.Node]()

    def untried(region: n.Region) -> Iterator[n.Node]:
        for node in filterfalse(finished.__contains__, region):
            if node.contains(*kinds):
                is_own = isinstance(node, kind) and node not in tried
                if is_own and outermost_first:
                    yield node
                yield from untried(node.children)
                if is_own and not outermost_first:
                    yield node
            finished.add(node)

    label = name or getattr(step, "func", step).__name__.lstrip("_")
    first, finished = sdfg, set[n.Node]()
    candidates = untried(sdfg.body)
    while node := next(candidates, None):
        tried.add(node)
        before = sdfg
        with suppress(Refused), kernel_options(sdfg, node, name) if has_options else nullcontext():
            sdfg = log_and_verify(label, sdfg, step(sdfg, node))
        if sdfg is before:
            continue
        if len(tried) > _TRIES * len(first.parents):
            if config.validate:
                raise InvalidGraph(f"The step {label} does not reach a fixed point.", node.source)
            break
        candidates = untried(sdfg.body)
    return sdfg
