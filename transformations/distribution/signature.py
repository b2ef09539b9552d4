"""The signature of a rank's graph, in which arguments are blocks and have local sizes."""

from __future__ import annotations

from dataclasses import replace

from dataflow.ir import nodes as n
from dataflow.ir.collectives import Layout
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, dense_strides
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Result
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.splits import Splits, order_of


class Entry:
    """Builds the prologue that finds each argument's global extent and this rank's edges.

    Until `finish`, the parameters' size symbols still denote the global extents.
    """

    def __init__(self, blocks: Blocks, given: Splits) -> None:
        self.blocks, self.given = blocks, given
        self.parameters = {p.name: p for p in blocks.sdfg.signature.parameters}
        self.totals: dict[str, Index] = {}  # for the size of each split axis
        self.locals: dict[str, Index] = {}  # for the placeholder of each local size
        shape = Index.of(len(given)), Index.of(3)
        table = Container.dense(blocks.names.fresh("layout"), INT64, shape)
        self.head: list[n.Node] = []
        for k, (name, split) in enumerate(given.items()):
            stems = (f"{name}_total{split.axis}", "left", "right")
            lets = [
                n.Let(blocks.names.fresh(stem), table[Index.of(k), Index.of(column)])
                for column, stem in enumerate(stems)
            ]
            self.head += lets
            total, left, right = (Index.of(let.name) for let in lets)
            size, local = self.parameters[name].sizes[split.axis], blocks.names.fresh("local")
            self.totals[size], self.locals[local] = total, Index.of(size)
            blocks.edges.setdefault(split.leader, (left, right))
            blocks.everywhere |= {local, *left.names, *right.names}
            blocks.adopt(name, Index.of(local))
        places = tuple(map(list(self.parameters).index, given))
        step = Layout(blocks.direction, places, tuple(given.values()))
        call = blocks.call(step, n.Node(), scalars=self.locals.values(), written=[table.whole])
        self.head[:0] = n.Allocate(table), call

    def finish(self, body: list[n.Node], results: list[Result]) -> SDFG:
        """Substitute the global and local sizes, and assemble the rank's graph."""
        blocks, signature = self.blocks, self.blocks.sdfg.signature
        # A guard on strides is one on the block. One on sizes now has to wait for the totals.
        strides = {stride for name in self.given for stride in self.parameters[name].strides}
        late = [x for x in signature.guards if x.condition.names & self.totals.keys()]
        late = [x for x in late if x.condition.names.isdisjoint(strides)]
        checks = [n.Check(x.condition, "ValueError", f"This graph needs {x.needs}.") for x in late]
        checks = [check.substitute(self.totals) for check in checks]
        values = self.totals | self._equal_sizes() | self.locals
        arguments = tuple(self._argument(x.name, values) for x in blocks.sdfg.arguments)
        own = [node.substitute(values) for node in (*blocks.head, *body)]
        guards = tuple(x for x in signature.guards if x not in late)
        signature = replace(signature, guards=guards, results=tuple(results))
        return SDFG(blocks.sdfg.name, signature, arguments, (*self.head, *checks, *own))

    def _equal_sizes(self) -> dict[str, Index]:
        """Map a split extent to the size of an equal unsplit axis, known on entry."""
        return {
            extent.symbol: Index.of(size)
            for array in self.blocks.sdfg.arguments
            for extent, size in zip(array.shape, self.parameters[array.name].sizes, strict=True)
            if extent.symbol in self.totals and size not in self.totals
        }

    def _argument(self, name: str, values: dict[str, Index]) -> Container:
        """Give an argument's local container, whose shape uses only the signature's symbols."""
        array, late = self.blocks.container(name), {x.symbol for x in self.totals.values()}
        order, array = order_of(array), array.substitute(values)
        if order is None:
            return array
        pairs = zip(array.shape, self.parameters[name].sizes, strict=True)
        shape = tuple(Index.of(size) if extent.names & late else extent for extent, size in pairs)
        return array.but(shape=shape, strides=dense_strides(shape, order))
