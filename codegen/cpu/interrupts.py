"""Places the polls for Ctrl-C in a CPU program, so that they cost its hot loops nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dataflow.analysis.cost import is_costly
from dataflow.ir import nodes as n
from dataflow.ir.index import Call, Index
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG

_BETWEEN = 2**16  # steps from one poll to the next, each a run through a basic block
_FLAT = 64  # steps: an iteration with no more counts as straight-line code, as in a microkernel
_LANES = 16  # iterations of a vector loop that make one step

Periods = dict[str | n.Node, int]


def poll_periods(sdfg: SDFG) -> Periods:
    """Return the iterations between polls, by name for an axis and by node for anything else.

    A loop is left out if it is short, or if it is one cheap pass over an array on one thread, which
    ends as soon as a single call of NumPy would.
    """
    periods: Periods = {}

    def steps(node: n.Node) -> float:
        """Bound the steps that a node takes, and record the periods of its loops."""
        if isinstance(node, n.Library | n.Copy | n.Fill | n.HostCall):
            return math.inf
        each = sum(map(steps, node.children))
        if isinstance(node, n.While):
            # A recursion polls where it checks its depth, which leaves its other jumps direct.
            checks: Periods = dict.fromkeys(_depth_checks(node.body), 1)
            periods.update(checks or {node: _period(max(each, 1))})
            return math.inf
        if not isinstance(node, n.Scope):
            return each
        each = max(each, 1)
        schedule = getattr(node, "schedule", None)
        if schedule is n.Schedule.THREADS:
            periods[node] = _period(each) if each < _FLAT else 1  # one loop less to compile
            return math.inf
        for axis in reversed(node.axes):
            in_lanes = schedule is n.Schedule.VECTOR and axis is node.axes[-1]
            total = each * max(_most_trips(axis) / (_LANES if in_lanes else 1), 1)
            if total > _BETWEEN:
                is_cheap = each <= _FLAT and (in_lanes or not is_costly(node))
                is_pass = is_cheap and _sweeps(sdfg, node, {axis.name})
                if not (is_pass or _fills_register_tile(sdfg, node)):
                    periods[axis.name] = _period(each)
            each = total
        return each

    for node in sdfg.body:
        steps(node)
    return periods


def _period(steps_each: float) -> int:
    return max(int(_BETWEEN / steps_each), 1)


def _most_trips(axis: n.Axis) -> float:
    span = axis.stop - axis.start if axis.step > 0 else axis.start - axis.stop
    return min(_ceiling(span), 2**63) / abs(axis.step)


def _ceiling(index: Index) -> float:
    """Return an upper bound that is written in the index itself, as that of a tile is."""
    for factor in index.factors:
        weight, rest = index.split(factor)
        if isinstance(factor, Call) and factor.function in ("min", "max") and weight.constant:
            pick = min if (factor.function == "min") == (weight.constant > 0) else max
            return pick(_ceiling(weight * arg + rest) for arg in factor.args)
    return math.inf if index.constant is None else index.constant


def _depth_checks(region: n.Region) -> Iterator[n.Check]:
    for node in region:
        if isinstance(node, n.Check) and node.is_limit and node.error == "RecursionError":
            yield node
        elif isinstance(node, n.Branch | n.Nested):
            yield from _depth_checks(node.children)


def _fills_register_tile(sdfg: SDFG, node: n.Scope) -> bool:
    """Whether it is one pass, in any number of loops, into registers that a poll would spill."""
    written = [sdfg.containers[name] for name in node.writes]
    if node.contains(n.While) or not all(c.storage is Storage.REGISTER for c in written):
        return False
    axes = (axis for inner in n.walk([node]) for axis in getattr(inner, "axes", ()))
    long = {axis.name for axis in axes if _most_trips(axis) > _FLAT}
    return any(c.shape for c in written) and _sweeps(sdfg, node, long)


def _sweeps(sdfg: SDFG, node: n.Node, names: set[str]) -> bool:
    """Whether one access steps through an array with all these symbols, so memory bounds them."""
    for memlet in (*node.inputs, *node.outputs):
        indices = (*memlet.index, sdfg.containers[memlet.container].offset(memlet.index))
        if all(any(x in i.names and i.slope(x) is not None for i in indices) for x in names):
            return True
    if isinstance(node, n.Branch):
        return all(any(_sweeps(sdfg, x, names) for x in region) for region in node.regions)
    return any(_sweeps(sdfg, child, names) for child in node.children)
