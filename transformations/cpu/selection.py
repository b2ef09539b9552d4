"""Selection in the place of a sort, where only one end of the order is read."""

from __future__ import annotations

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import aliases
from dataflow.analysis.bounds import facts_at
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.memory import positions
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def sort_partially(sdfg: SDFG, node: n.HostCall) -> SDFG:
    """Tell an `argsort` the range of places that are read afterwards.

    If those are few and lie at one end, the CPU's routine selects them and leaves the others
    undefined. Safe because the range bounds every later access to the result.
    """
    if node.routine != "argsort" or node.scalars:
        raise Refused("This is not a call of a whole argsort.", node.source, "Choose another call.")
    (order,), (_, region, position) = node.written, sdfg.place(node)
    name, last = order.container, positions(len(order.shape))[-1]
    is_own = isinstance(made := sdfg.declarations.get(name), n.Allocate) and made in region
    is_own &= last in order.index and not sdfg.derived(aliases).get(name)
    users = [x for x in n.walk(region) if x is not node and name in x.own_names and x is not made]
    if not is_own or any(isinstance(x, n.View | n.Bind) or name in x.writes for x in users):
        raise Refused("The result is changed or shared.", node.source, "Try remove_views first.")
    axis, facts = order.index.index(last), facts_at(sdfg, node)
    later = {*n.defined_names(region[position + 1 :])}
    lows, highs = [order.shape[-1]], [Index.of(-1)]
    for user in users:
        for access in accesses((user.map_regions(lambda _: ()),)):
            if access.memlet.container == name:
                single = access.elementwise()
                hidden = frozenset(later.union(x.name for x in single.axes))
                known, place = facts_at(sdfg, user).within(single.axes), single.memlet.index[axis]
                high, low = known.upper_bound(place, hidden), known.upper_bound(-place, hidden)
                highs.append(order.shape[-1] - 1 if high is None else high)
                lows.append(Index.of(0) if low is None else -low)
    lowest, highest = facts.simplified(minimum(*lows)), facts.simplified(maximum(*highs))
    if facts.nonnegative(-lowest) and facts.nonnegative(highest - order.shape[-1] + 1):
        raise Refused("Any place of the result may be read.", node.source, "Choose another call.")
    return sdfg.replace(node, node.but(scalars=(lowest, highest)))
