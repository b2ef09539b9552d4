"""Rewrites the calls of a graph, so that the rules for routines meet only plain operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, all_of, apply, negate
from dataflow.ir.index import INT64
from dataflow.ir.memory import Combiner, Container, Memlet, Shape
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.differentiation.activity import (
    Activity,
    operands_of,
    results_of,
    sources,
)
from dataflow.transformations.differentiation.arrays import for_each
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.differentiation.formulas import is_inexact, is_nan
from dataflow.transformations.differentiation.handles import Arena
from dataflow.transformations.differentiation.matrices import Builder

_CHANGED = (
    "this callback changed an array on the way from the argument to the result, which has no "
    "derivative; return the new values, and give it a rule with df.callback(f, vjp=...)"
)


def with_plain_operands(sdfg: SDFG, activity: Activity, arenas: list[Arena], names: Names) -> SDFG:
    """Sort by a permutation, lend the user's code copies, and pack the awkward operands."""
    callbacks = dict(sdfg.signature.callbacks)
    unbounded = {arena.array.name for arena in arenas}

    def is_awkward(memlet: Memlet) -> bool:
        return memlet.container in unbounded or memlet.component is not None

    def plain(node: n.Node) -> n.Region | None:
        if isinstance(node, n.HostCall) and node.has(Effect.RUNS_USER_CODE):
            return _lending_copies(sdfg, node, activity, names)
        if not isinstance(node, n.HostCall | n.Library) or activity.active.isdisjoint(node.writes):
            return None
        if node.routine in ("sort", "partition"):
            return _by_permutation(node, Builder(names, callbacks, node.source))
        return _packed(node, is_awkward, names)

    body = rewrite(sdfg.body, plain)
    return replace(sdfg, signature=replace(sdfg.signature, callbacks=callbacks), body=body)


def _by_permutation(call: n.Node, builder: Builder) -> n.Region:
    """Sort in place by finding the order and gathering. A sorted line is partitioned too."""
    (lines,), names = call.outputs, builder.names
    unsorted = builder.copy(builder.array(lines))
    (order,) = builder.call(
        np.argsort, (unsorted, -1, None), {"stable": True}, [(INT64, lines.shape)]
    )
    axes, index = axes_over(lines.shape, names)
    place = n.Let(names.fresh("place"), order.at(index), source=call.source)
    chosen: Any = (*index[:-1], place.symbol)
    gather = place, n.Tasklet(lines.at(index), unsorted.at(chosen), source=call.source)
    return (*builder.nodes, *parallel(axes, gather, source=call.source))


def _packed(node: n.Node, is_awkward: Callable[[Memlet], bool], names: Names) -> n.Region:
    """Pass some operands of a routine through temporaries."""
    before: list[n.Node] = []
    after: list[n.Node] = []

    def plain(term: Any) -> Any:
        if not (isinstance(term, Memlet) and is_awkward(term)):
            return term
        packed = Container.dense(names.fresh(term.container), term.dtype, term.shape)
        before.append(n.Allocate(packed))
        if term in node.outputs:
            after.append(n.Copy(term, packed.whole, source=node.source))
        else:
            before.append(n.Copy(packed.whole, term, source=node.source))
        return packed.whole

    call = node.map_terms(plain)
    return (*before, call, *after)


def _lending_copies(sdfg: SDFG, call: n.HostCall, activity: Activity, names: Names) -> n.Region:
    """Give the user's code a copy of each useful array, and raise if it changes one.

    A callback may write to any array that it is given, though one that logs does not.
    """
    if all(activity.varied.isdisjoint(sources(x)) for x in operands_of(sdfg, call)):
        return (call,)
    before: list[n.Node] = []
    after: list[n.Node] = []
    handed = list(call.written)
    for place, given in enumerate(handed[: len(handed) - len(results_of(sdfg, call))]):
        if is_inexact(given.dtype) and given.container in activity.useful:
            copy = Container.dense(names.fresh(given.container), given.dtype, given.shape)
            before += [n.Allocate(copy), n.Copy(copy.whole, given)]
            after += _require_equal(copy.whole, given, names)
            handed[place] = copy.whole
    steps = (*before, call.but(written=tuple(handed)), *after)
    return tuple(step.but(source=call.source) for step in steps)


def _require_equal(first: Memlet, second: Memlet, names: Names) -> n.Region:
    differs, start = variable(names, "differs", FALSE)

    def compare(index: Shape) -> n.Node:
        x, y = first.at(index), second.at(index)
        unequal = all_of(apply("not_equal", x, y), negate(all_of(is_nan(x), is_nan(y))))
        return n.Accumulate(differs, unequal, Combiner.of("logical_or", BOOL))

    search = for_each(first.shape, compare, names, None, into=differs)
    return *start, *search, n.Check(negate(differs), "RuntimeError", _CHANGED)
