"""Rewrites the calls of a graph, so that the rules for routines meet only plain operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel, rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.index import INT64
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.differentiation.activity import (
    Activity,
    operands_of,
)
from dataflow.transformations.differentiation.handles import Arena
from dataflow.transformations.differentiation.matrices import Builder


def with_plain_operands(sdfg: SDFG, activity: Activity, arenas: list[Arena], names: Names) -> SDFG:
    """Sort by a permutation, and pack the awkward operands."""
    callbacks = dict(sdfg.signature.callbacks)
    unbounded = {arena.array.name for arena in arenas}

    def is_awkward(memlet: Memlet) -> bool:
        return memlet.container in unbounded or memlet.component is not None

    def plain(node: n.Node) -> n.Region | None:
        if isinstance(node, n.HostCall) and node.has(Effect.RUNS_USER_CODE):
            return None
        if not isinstance(node, n.HostCall | n.Library) or activity.active.isdisjoint(node.writes):
            return None
        if node.routine in ("sort", "partition"):
            return _by_permutation(node, Builder(names, callbacks, node.source))
        return _packed(sdfg, node, is_awkward, names)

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


def _packed(
    sdfg: SDFG, node: n.Node, is_awkward: Callable[[Memlet], bool], names: Names
) -> n.Region:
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
        if term in (operands_of(sdfg, node) if isinstance(node, n.HostCall) else node.inputs):
            before.append(n.Copy(packed.whole, term, source=node.source))
        return packed.whole

    call = node.map_terms(plain)
    return (*before, call, *after)
