"""Counts how often each node runs, by running an instrumented copy of the graph on real data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dataflow.analysis.symbolic_cost import multiply_adds, own_work
from dataflow.calling.executable import Executable
from dataflow.ir import nodes as n
from dataflow.ir.expr import apply
from dataflow.ir.index import INT64, ONE, Index
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Parameter
from dataflow.ir.target import Target
from dataflow.tools.isolated_call import Trial
from dataflow.transformations.pipelines.legalize import scheduled


class _Total(NamedTuple):
    """A multiple of one counter."""

    counter: int
    scale: int = 1


class Counts:
    """The execution counts of one run of a lowered graph.

    The run is sequential and on the CPU, whatever the graph's target.
    """

    def __init__(self, sdfg: SDFG, trial: Trial) -> None:
        self._sdfg, names = sdfg, sdfg.fresh_names()
        self._array, self._length = names.fresh("counts"), 1
        self._runs: dict[n.Node, _Total] = {}
        self._sums: dict[tuple[n.Node | None, Index], _Total] = {}  # over all runs of a node
        once = _Total(0)
        sizes = [x for c in sdfg.arguments for x in self._sum(None, c.size, once)]
        body = (self._add(once, ONE), *sizes, *self._region(sdfg.body, once))

        self._counted = np.zeros(self._length, INT64)
        size, stride = names.fresh("length"), names.fresh("stride")
        parameter = Parameter(self._array, Kind.ARRAY, INT64, (size,), (stride,), written=True)
        signature = replace(
            sdfg.signature,
            parameters=(*sdfg.signature.parameters, parameter),
            captured=(*sdfg.signature.captured, self._counted),
        )
        given = (*sdfg.arguments, Container.dense(self._array, INT64, (Index.of(self._length),)))
        trial.run(
            Executable(scheduled(SDFG(sdfg.name, signature, given, body), Target.of("cpu")), "cpu")
        )

    def runs(self, node: n.Node) -> int:
        return self._value(self._runs[node])

    def operations(self, kernel: n.Node) -> int:
        """Return the number of arithmetic operations in all runs of a kernel."""
        nodes = list(n.walk([kernel]))
        products = (self._value(self._sums[x, multiply_adds(x)]) for x in nodes)
        return sum(own_work(x) * self.runs(x) for x in nodes) + 2 * sum(products)

    def accesses(self, kernel: n.Node) -> Counter[tuple[str, bool]]:
        """Return the bytes that a kernel accesses, by array and by whether it writes them."""
        found = Counter[tuple[str, bool]]()
        for node in n.walk([kernel]):
            for memlet, is_written in _touched(node):
                elements = self._value(self._sums[node, memlet.size])
                found[memlet.container, is_written] += elements * memlet.dtype.itemsize
        return found

    def bytes_moved(self, kernel: n.Node) -> int:
        """Return a kernel's memory traffic with a perfect cache.

        One run then reads an array at most once, and writes it at most once.
        """
        total = 0
        for (name, _), size in self.accesses(kernel).items():
            if name not in kernel.inner_names:
                container, declared = self._sdfg.containers[name], self._sdfg.declarations.get(name)
                whole = self._value(self._sums[declared, container.size]) * container.dtype.itemsize
                times = self.runs(declared) if declared else 1
                total += min(size, whole * self.runs(kernel) // max(times, 1))
        return total

    def _value(self, total: _Total) -> int:
        return max(int(self._counted[total.counter]) * total.scale, 0)

    def _counter(self) -> _Total:
        self._length += 1
        return _Total(self._length - 1)

    def _add(self, total: _Total, amount: Index) -> n.Node:
        counter = Memlet(self._array, INT64, (Index.of(total.counter),))
        return n.Tasklet(counter, apply("add", counter, amount))

    def _sum(self, node: n.Node | None, amount: Index, runs: _Total) -> Iterator[n.Node]:
        """Yield the nodes that total `amount` over the runs of a node. A constant needs none."""
        if amount.constant is not None:
            self._sums[node, amount] = _Total(runs.counter, runs.scale * amount.constant)
        elif (node, amount) not in self._sums:
            yield self._add(self._sums.setdefault((node, amount), self._counter()), amount)

    def _counting(self, region: n.Region) -> n.Region:
        runs = self._counter()
        return self._add(runs, ONE), *self._region(region, runs)

    def _region(self, region: n.Region, runs: _Total) -> Iterator[n.Node]:
        """Yield the instrumented copy of a region whose executions `runs` counts."""
        for node in region:
            self._runs[node] = runs
            sizes = [node.container.size] if isinstance(node, n.Declare) else []
            for amount in (*sizes, multiply_adds(node), *(m.size for m, _ in _touched(node))):
                yield from self._sum(node, amount, runs)
            match node:
                case n.Scope(axes):
                    yield from self._loops(node, axes, runs)
                case n.Accumulate(output, value, combiner):
                    yield n.Tasklet(output, combiner(output, value))
                case _:
                    yield node.map_regions(self._counting)
            if node.exits:
                yield self._add(runs := self._counter(), ONE)

    def _loops(self, scope: n.Scope, axes: tuple[n.Axis, ...], runs: _Total) -> n.Region:
        """Turn a scope into instrumented loops.

        Without an early exit, a loop's trip count is added once, before it, so that the innermost
        loop has no counter.
        """
        if not axes:
            return tuple(self._region(scope.body, runs))
        if scope.exits:
            return (scope.map_regions(self._counting),)
        loop = n.Loop(axes[:1], ())
        counting = tuple(self._sum(loop, axes[0].size, runs))
        body = self._loops(scope, axes[1:], self._sums[loop, axes[0].size])
        return *counting, loop.but(body=body)


def _touched(node: n.Node) -> list[tuple[Memlet, bool]]:
    """List a node's array accesses, and whether each writes. Scalars live in registers."""
    if isinstance(node, n.Declare | n.Bind | n.Return):
        return []
    written = node.outputs
    read = node.arrays if isinstance(node, n.HostCall) else node.inputs
    if n.combiner_of(node):
        read += written
    return [(m, False) for m in read if m.index] + [(m, True) for m in written if m.index]
