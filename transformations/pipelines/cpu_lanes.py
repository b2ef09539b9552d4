"""The cost model of vectorisation: whether an innermost map gains from lanes, and from how many."""

from __future__ import annotations

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import is_costly, operations
from dataflow.analysis.simd import LONGEST_STRIDE, Uniformity, has_vector_form, lane_bytes
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, value_of
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.operators import OPERATORS
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr

_MOVE = 0.7  # additions, to take a scalar out of a vector or to put one in
_LATENCY = 3  # of an update of an accumulator, which scalar code waits for
_MISPREDICTION = 3  # the mean cost of a scalar branch on data
_SMALL_BODY, _MEDIUM_BODY = 10, 40  # operations


def profitable_lanes(sdfg: SDFG, node: n.Map, target: Target) -> int:
    """Return how many iterations a map should run at once, or 0 if scalar code is as fast."""
    if _gathers_a_segment(sdfg, node):
        return 0
    uniformity = Uniformity(sdfg, node)
    values, sums = uniformity.values, len(uniformity.partial_results)
    branches = (x for x in n.walk(node.body) if isinstance(x, n.Branch))
    on_data = sum(not uniformity.is_uniform(x.condition) for x in branches)
    scalar = sum(map(_scalar_cost, values)) + _LATENCY * sums + _MISPREDICTION * on_data
    if sum(_cost_per_lane(uniformity, x, target) for x in values) >= scalar:
        return 0
    narrowest, widest = min(uniformity.widths), max(uniformity.widths)
    if _never_fills(sdfg, node, target.vector_bytes // widest):
        return 0
    size = sum(map(operations, n.walk(node.body)))
    # Partial results hide the latency of their updates once there are four of them.
    registers = 4 if size <= _SMALL_BODY and sums == 1 else 2 if size <= _MEDIUM_BODY else 1
    registers = registers if 0 < sums < 4 else 1
    # Narrow values fill their registers if the wide ones take several each.
    registers = max(registers, min(widest // narrowest, 4 if size <= _MEDIUM_BODY else 2))
    return registers * target.vector_bytes // widest


def _never_fills(sdfg: SDFG, node: n.Map, lanes: int) -> bool:
    """Whether a varying trip count is proved to be below one vector, as in a tiny triangle."""
    *outer, axis = node.axes
    if axis.size.constant is not None:
        return False
    return facts_at(sdfg, node).within(outer).nonnegative(lanes - 1 - axis.size)


def _scalar_cost(value: Expr) -> float:
    if isinstance(value, Op):
        return 1 if _is_shift_or_mask(value) else OPERATORS[value.operator].cost
    return 1 if isinstance(value, Memlet) or (isinstance(value, Index) and not value.symbol) else 0


def _is_shift_or_mask(value: Op) -> bool:
    """Whether an operation divides integers by a power of two."""
    is_division = value.operator in ("floor_divide", "remainder") and value.dtype.kind in "iu"
    divisor = int(value_of(value.args[-1]) or 0) if is_division else 0
    return divisor > 0 and divisor.bit_count() == 1


def _cost_per_lane(uniformity: Uniformity, value: Expr, target: Target) -> float:
    """Estimate an iteration's share of the vector code for one operation or access."""
    cost, share = _scalar_cost(value), lane_bytes(value.dtype) / target.vector_bytes
    if isinstance(value, Op) and not has_vector_form(value):
        return cost + _MOVE * (1 + len(value.args))
    if isinstance(value, Memlet) and (value.index or value.container not in uniformity.varying):
        stride = abs(uniformity.stride(value) or 0)
        if 0 < stride <= LONGEST_STRIDE:
            return min(stride**2 * share, 1 + _MOVE)
        calls = (
            x for x in uniformity.offset(value).calls if not uniformity.is_uniform(Index.of(x))
        )
        return 1 + _MOVE + _MOVE * sum(x.function in ("floordiv", "mod") for x in calls)
    return cost * share


def _gathers_a_segment(sdfg: SDFG, node: n.Map) -> bool:
    """Whether a reduction gathers over a data-dependent range, as a sparse matrix row does.

    Most such segments are short, so vector gathers would not pay.
    """
    if not node.accumulated or not (parent := sdfg.parents[node]) or is_costly(node):
        return False
    loaded = {x.name for x in n.walk([parent]) if isinstance(x, n.Let) and x.inputs}
    gathers = any(m.names & loaded & node.inner_names for x in node.body for m in x.inputs)
    return gathers and not loaded.isdisjoint(node.axes[-1].size.names)
