"""Scatters by sorting: the updates of each element are brought together for one thread."""

from __future__ import annotations

from dataflow.analysis.kernels import is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.expr import all_of, any_of, equal, less, negate
from dataflow.ir.index import INT64, Index, maximum, minimum
from dataflow.ir.memory import Container, dense_strides, unravel
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.sorting import merge_sort
from dataflow.transformations.loops.reductions import accumulation


@transformation
def sort_scatter(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Sort a scatter's updates by their element, and give each element's updates to one thread.

    It needs no atomics and no copies of the target. The sort is stable, so each element combines
    its values in their original order, and any combiner is safe.
    """
    if len(node.axes) != 1 or not is_outermost(sdfg, node):
        cause = "This is not an outermost reduction over one axis."
        raise Refused(cause, node.source, "Try flatten first.")
    names, body = sdfg.fresh_names(), node.body
    lists = [_UpdateList(sdfg, node, name, names) for name in node.accumulators]
    for each in lists:
        body = each.recording(body)
    steps = [
        *(n.Allocate(array) for each in lists for array in (each.keys, each.values)),
        n.Map(node.axes, body),
        *(step for each in lists for step in each.applying()),
    ]
    return sdfg.replace(node, *(step.but(source=node.source) for step in steps))


class _UpdateList:
    """The updates of one accumulator in program order: their elements as keys, and their values."""

    def __init__(self, sdfg: SDFG, node: n.Reduce, name: str, names: Names) -> None:
        self.node, self.names, self.target = node, names, sdfg.containers[name]
        self.combiner, _ = accumulation(sdfg, node, name)
        writers = [x for x in n.walk(node.body) if name in x.writes]
        if any(isinstance(x, n.Scope | n.While) for x in writers):
            raise Refused("An update is inside a loop.", node.source, "Try unroll first.")
        self.stores = [x for x in writers if isinstance(x, n.Accumulate)]
        self.count = node.axes[0].size * len(self.stores)
        self.keys = Container.dense(names.fresh("keys"), INT64, (self.count,))
        self.values = Container.dense(names.fresh("updates"), self.target.dtype, (self.count,))

    def recording(self, body: n.Region) -> n.Region:
        """Make a body list its updates. One that a branch skips keeps a key past the target."""
        (axis,), packed = self.node.axes, self.target.but(strides=dense_strides(self.target.shape))
        first = (axis.index - axis.start) // axis.step * len(self.stores)
        cleared: list[n.Node] = []
        recorded: dict[n.Node, list[n.Node]] = {}
        for k, store in enumerate(self.stores):
            key, value = self.keys[first + k,], self.values[first + k,]
            cleared.append(n.Tasklet(key, self.target.size))
            recorded[store] = [
                n.Tasklet(key, packed.offset(store.output.index), source=store.source),
                n.Tasklet(value, store.value, source=store.source),
            ]
        return (*cleared, *rewrite(body, recorded.get))

    def applying(self) -> list[n.Node]:
        """Build the sort, and the kernels that find the run of each key and fold its values."""
        names, target, count = self.names, self.target, self.count
        order = Container.dense(names.fresh("order"), INT64, (count,))
        ends = Container.dense(names.fresh("ends"), INT64, (target.size,))
        place = n.Axis.over(names.fresh("place"), count)

        def item_at(array: Container, position: Index) -> tuple[n.Let, n.Let]:
            origin = n.Let(names.fresh("origin"), order[position,])
            return origin, n.Let(names.fresh(array.name), array[Index.of(origin.name),])

        own = item_at(self.keys, place.index)
        key = Index.of(own[-1].name)

        def at_end_of_run(neighbour: Index, *body: n.Node) -> n.Region:
            """Build a kernel over the places whose neighbour, if there is one, has another key."""
            other = item_at(self.keys, neighbour)
            differs = negate(equal(key, Index.of(other[-1].name)))
            is_end = all_of(less(key, target.size), any_of(equal(neighbour, place.index), differs))
            kernel = n.Map((place,), (*own, *other, n.Branch(is_end, body)), n.Schedule.GRID)
            return clone([kernel], names)

        end = n.Let(names.fresh("end"), ends[key,])
        run = n.Axis(names.fresh("place"), place.index, Index.of(end.name))
        total = Container(names.fresh(target.name), target.dtype)
        term, element = item_at(self.values, run.index), target[unravel(key, target.shape)]
        update = n.Tasklet(total.whole, self.combiner(total.whole, term[-1].symbol))
        folding = (
            end,
            n.Allocate(total),
            n.Tasklet(total.whole, element),
            n.Loop((run,), (*term, update)),
            n.Tasklet(element, total.whole),
        )
        marking = n.Tasklet(ends[key,], place.index + 1)
        return [
            *map(n.Allocate, (order, ends)),
            *merge_sort(names, self.keys.whole, order.whole, True, self.node.source),
            *at_end_of_run(minimum(place.index + 1, count - 1), marking),
            *at_end_of_run(maximum(place.index - 1, 0), *folding),
        ]
