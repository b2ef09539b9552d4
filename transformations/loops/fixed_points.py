"""Early exit from a masked iteration, once it has stopped changing anything."""

from __future__ import annotations

from itertools import takewhile

from dataflow.analysis.aliases import share_memory
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import BOOL, FALSE, Op, Symbol, apply, constant, negate, with_operand
from dataflow.ir.memory import Combiner, Container
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation


@transformation
def stop_at_fixed_point(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Leave a loop after an iteration in which the masks of all its stores were false.

    An escape-time iteration then stops when the last of its points has escaped. Safe when no mask
    depends on the loop's variable, since all later iterations would change nothing either.
    """
    if not all(_is_plain(x) for x in n.walk(loop.body)):
        cause = "The loop holds more than unscheduled maps, branches and stores."
        raise Refused(cause, loop.source, "Choose another loop.")
    stores = (x for x in n.walk(loop.body) if x.outputs and x.writes - loop.inner_names)
    masks = {store: _mask(sdfg, store) for store in stores}
    counted = _dependent_names(loop)
    if not masks or any(m is None or not counted.isdisjoint(m.names) for m in masks.values()):
        cause = "Not every store has a mask that is independent of the loop's variable."
        raise Refused(cause, loop.source, "Try promote_to_scalars first.")
    control = (x for x in n.walk(loop.body) if x.regions)
    if any(not counted.isdisjoint(x.own_names) for x in control):
        cause = f"A branch or a bound depends on {stem(loop.axis.name)}."
        raise Refused(cause, loop.source, "Choose another loop.")
    names = sdfg.fresh_names()
    flag, label = Container(names.fresh("is_active"), BOOL), names.fresh("settled")
    noted = set[tuple[n.Region, Expr]]()

    def noting(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Map) and flag.name in node.writes:
            into = (*node.accumulated, flag.name)
            return [
                n.Reduce(node.axes, node.body, node.schedule, into, source=node.source, id=node.id)
            ]
        if not (mask := masks.get(node)) or (sdfg.place(node).region, mask) in noted:
            return None
        if isinstance(mask, Symbol):
            noted.add((sdfg.place(node).region, mask))
        either = Combiner.of("logical_or", BOOL)
        return [n.Accumulate(flag.whole, mask, either, source=node.source), node]

    leave = n.Branch(negate(flag.whole), (n.Exit(label),))
    body = (n.Allocate(flag), n.Tasklet(flag.whole, FALSE), *rewrite(loop.body, noting), leave)
    return sdfg.replace(loop, n.Nested(label, (loop.but(body=body),), source=loop.source))


def _is_plain(node: n.Node) -> bool:
    if isinstance(node, n.Map):
        return node.schedule is n.Schedule.UNSCHEDULED
    return isinstance(node, n.Let | n.Allocate | n.Tasklet | n.Accumulate | n.Branch)


def _mask(sdfg: SDFG, store: n.Node) -> Expr | None:
    """Find a condition such that, where it is false, a store writes back what the element holds."""
    if not isinstance(store, n.Tasklet) or (old := store.output).wcr:
        return None
    _, region, position = sdfg.place(store)
    since = takewhile(
        lambda x: not share_memory(sdfg, x.writes, store.writes), region[:position][::-1]
    )
    same = [old, *(x.symbol for x in since if isinstance(x, n.Let) and x.value == old)]
    if old.dtype.kind in "iu":
        same += [apply("add", x, constant(0, old.dtype)) for x in same]
    truths = (x for x in store.value.walk() if isinstance(x, Symbol | Op) and x.dtype == BOOL)
    return next((x for x in truths if with_operand(store.value, x, FALSE) in same), None)


def _dependent_names(loop: n.Loop) -> set[str]:
    """Return a loop's variable, and the private symbols and containers that it flows into."""
    found, steps = {loop.axis.name}, [x for x in n.walk(loop.body) if not x.regions]
    while True:
        reached = (x for x in steps if not found.isdisjoint(x.names))
        new = {name for x in reached for name in (x.defines, *x.writes) if name} & loop.inner_names
        if new <= found:
            return found
        found |= new
