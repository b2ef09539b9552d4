"""Rewrites the active reductions that are not sums, since only a sum is linear."""

from __future__ import annotations

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, rewrite
from dataflow.ir.expr import any_of, apply, less
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Combiner, Container, Memlet, unravel
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.differentiation.activity import Activity
from dataflow.transformations.differentiation.control_flow import variable
from dataflow.transformations.differentiation.formulas import is_nan
from dataflow.transformations.loops.parallelize import as_loops

_NOWHERE = Index.of(int(np.iinfo(INT64).max))
_LOST = (
    "the element that has this extreme was not found again, since it was rounded differently; "
    "differentiate under the same setting of `math` as you compile"
)


def with_only_sums(sdfg: SDFG, activity: Activity, names: Names) -> SDFG:
    """Find the winner of each plain minimum or maximum, and run any other such fold in order."""

    def is_nonlinear(node: n.Node) -> bool:
        is_fold = isinstance(node, n.Accumulate) and node.combiner.name != "add"
        return is_fold and not activity.active.isdisjoint(node.writes)

    def has_winner(node: n.Node) -> bool:
        return isinstance(node, n.Reduce) and is_nonlinear(node.body[-1]) and _is_extremum(node)

    def in_order(node: n.Node) -> n.Region | None:
        if isinstance(node, n.Reduce) and not has_winner(node):
            folded = (x.writes for x in n.walk(node.body) if is_nonlinear(x))
            return (as_loops(node),) if set().union(*folded) & set(node.accumulators) else None
        return None

    def by_winner(node: n.Node) -> n.Region | None:
        return _by_winner(node, names) if isinstance(node, n.Reduce) and has_winner(node) else None

    def as_store(node: n.Node) -> n.Region | None:
        return (updating(node),) if isinstance(node, n.Accumulate) and is_nonlinear(node) else None

    body = rewrite(rewrite(sdfg.body, in_order, n.Reduce), by_winner, n.Reduce)
    return sdfg.with_body(rewrite(body, as_store, n.Accumulate))


def updating(node: n.Accumulate) -> n.Tasklet:
    """Write an accumulation as a plain update."""
    return n.Tasklet(node.output, node.combiner(node.output, node.value), source=node.source)


def _is_extremum(node: n.Reduce) -> bool:
    """Whether a reduction only finds one extreme, of values that are the same when recomputed."""
    *lets, last = node.body
    assert isinstance(last, n.Accumulate)
    return (
        last.combiner.name in ("minimum", "maximum", "fmin", "fmax")
        and last.output.dtype.kind == "f"
        and last.output.names.isdisjoint(node.inner_names)
        and all(isinstance(x, n.Let) for x in lets)
        and rectangular(node.axes) == len(node.axes)
        and config.math != "fast"
    )


def _by_winner(node: n.Reduce, names: Names) -> n.Region:
    """Find the extreme, then the first iteration that has it, and fold in only that one."""
    *lets, last = node.body
    assert isinstance(last, n.Accumulate)
    sizes = tuple(axis.size for axis in node.axes)
    counts = [(axis.index - axis.start) // axis.step for axis in node.axes]

    def fold(into: Memlet, value: Expr, combiner: Combiner) -> n.Region:
        body = (*lets, last.but(output=into, value=value, combiner=combiner))
        return clone([node.but(body=body, accumulators=(into.container,))], names)

    running, start = variable(names, "extreme", last.output)
    extreme = n.Let(names.fresh("extreme"), running)
    wins = apply("equal", last.value, extreme.symbol)
    if last.combiner.name in ("minimum", "maximum"):
        wins = any_of(wins, is_nan(last.value))
    place = Container.dense("", INT64, sizes).offset(counts)
    first, reset = variable(names, "winner", _NOWHERE)
    search = fold(first, apply("select", wins, place, _NOWHERE), Combiner.of("minimum", INT64))
    winner = Index.of(names.fresh("winner"))
    digits = zip(node.axes, unravel(winner, sizes), strict=True)
    point = {axis.name: axis.value_at(digit) for axis, digit in digits}
    once = tuple(x.substitute(point) for x in clone([*lets, updating(last)], names))
    is_unchanged = any_of(apply("equal", extreme.symbol, last.output), is_nan(extreme.symbol))
    return (
        *start,
        *fold(running, last.value, last.combiner),
        extreme,
        *reset,
        *search,
        n.Let(str(winner), first),
        n.Check(
            any_of(less(winner, _NOWHERE), is_unchanged), "RuntimeError", _LOST, source=node.source
        ),
        n.Branch(less(winner, _NOWHERE), once, source=node.source),
    )
