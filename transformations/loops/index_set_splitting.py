"""Index-set splitting: separating the affine interior of a range from its boundary."""

from __future__ import annotations

from collections import defaultdict

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.cost import TYPICAL_EXTENT
from dataflow.analysis.overflow import if_no_overflow
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, replace_factors
from dataflow.ir.expr import all_of, at_most
from dataflow.ir.index import Call, Index, maximum, minimum, when
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def split_interior(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split the last axis into an interior, where no index wraps or is clamped, and the rest.

    This is index-set splitting. The interior has affine indices, so it can be vectorised. The few
    boundary iterations follow in one sequential map. Safe when the iterations raise nothing and may
    run in any order.
    """
    *outer, axis = node.axes
    varying = node.inner_names - set(node.binds)
    linear: dict[Call, Index] = {}
    firsts, lasts = [axis.start], [axis.stop - 1]

    def linearize(call: Call) -> Index | None:
        if call not in linear and varying.isdisjoint(Index.of(call).names):
            if piece := middle_piece(call, axis.name):
                linear[call], gaps = piece
                for slope, rest in (gap.split(axis.name) for gap in gaps):
                    (firsts if slope == 1 else lasts).append(-slope * rest)
        return linear.get(call)

    body = tuple(replace_factors(child, linearize) for child in node.body)
    if not linear:
        cause = f"No index wraps around or is clamped along the last axis, {stem(axis.name)}."
        raise Refused(cause, node.source, "Try split_interior.")
    if axis.step != 1:
        raise Refused(f"The last axis has the step {axis.step}, not 1.", node.source)
    if has_ordered_writes(sdfg, node.body):
        raise Refused("The order in which values are combined must be kept.", node.source)
    if node.errors:
        raise Refused("The map may raise an exception.", node.source, "Try hoist_checks first.")
    names, facts = sdfg.fresh_names(), facts_at(sdfg, node).within(outer)
    bends = firsts[1:] + lasts[1:]
    limits = {"first": (maximum(*firsts), axis.start), "last": (minimum(*lasts), axis.start - 1)}
    first, last = (
        n.Let(names.fresh(name), if_no_overflow(facts, bends, *values), source=node.source)
        for name, values in limits.items()
    )
    start, stop = Index.of(first.name), Index.of(last.name) + 1
    count = maximum(stop, start) - start
    interior = node.but(axes=(axis.but(start=start, stop=stop),), body=body, id=0)
    skipping = {axis.name: when(axis.index - start, axis.index + count, axis.index)}
    ends = node.but(
        axes=(axis.but(stop=axis.stop - count),),
        body=tuple(child.substitute(skipping) for child in node.body),
        schedule=n.Schedule.SEQUENTIAL,
    )
    steps = (first, last, interior, *clone([ends], names))
    return sdfg.replace(node, *([node.but(axes=tuple(outer), body=steps)] if outer else steps))


@transformation
def split_at_wrap(sdfg: SDFG, node: n.Map) -> SDFG:
    """Split the last axis where an index wraps around, so that both parts are affine.

    That turns `np.roll` by a run-time shift into two plain copies. Safe when the iterations raise
    nothing and may run in any order.
    """
    *outer, axis = node.axes
    calls = (call for m in n.memlets(node.body) for index in m.index for call in index.calls)
    wraps = {x for x in calls if x.function == "when" and x.args[0].slope(axis.name) == 1}
    if len(wraps) != 1 or axis.step != 1:
        cause = f"Not just one index wraps around along the last axis, {stem(axis.name)}."
        raise Refused(cause, node.source, "Try split_interior.")
    (wrap,) = wraps
    test, after, before = wrap.args
    cut = axis.index - test
    is_within = all_of(at_most(axis.start, cut), at_most(cut, axis.stop))
    if cut.names & node.inner_names or not facts_at(sdfg, node).within(node.axes).holds(is_within):
        cause = "The index is not known to wrap at one place within the range."
        raise Refused(cause, node.source, "Try split_interior.")
    if node.errors or has_ordered_writes(sdfg, node.body):
        raise Refused("The order of the iterations must be kept.", node.source, "Try hoist_checks.")

    def part(own: n.Axis, index: Index) -> n.Map:
        body = tuple(replace_factors(child, {wrap: index}.get) for child in node.body)
        return node.but(axes=(*outer, own), body=body)

    first = part(axis.but(stop=minimum(cut, axis.stop)), before)
    second = part(axis.but(start=maximum(cut, axis.start)), after)
    return sdfg.replace(node, first, *clone([second], sdfg.fresh_names()))


def middle_piece(call: Call, name: str) -> tuple[Index, list[Index]] | None:
    """Return the affine value of a min, max or `when` in the middle of a long axis.

    With it come indices that are all non-negative exactly where the call has that value. The result
    is None if the call has no such piece.
    """
    moving = [arg for arg in call.args if name in arg.names]
    if call.function == "when" and name in call.args[0].names:
        test, nonnegative, negative = call.args
        middle = defaultdict(lambda: TYPICAL_EXTENT, {name: TYPICAL_EXTENT // 2})
        is_met = test.evaluate(middle) >= 0
        value, gaps = (nonnegative, [test]) if is_met else (negative, [-test - 1])
    elif call.function in ("min", "max") and len(moving) == 1:
        (value,), sign = moving, 1 if call.function == "max" else -1
        gaps = [sign * (value - arg) for arg in call.args if arg is not value]
    else:
        return None
    return (value, gaps) if all(gap.slope(name) in (1, -1) for gap in gaps) else None
