"""Structuring of control flow: jumps become flags, so that each region can be run backwards.

What remains is branches, counted loops, and do-while loops whose one exit is their last node.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, TRUE, any_of, apply, negate
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.term import Expr


class DoWhile(NamedTuple):
    """A loop that runs `body`, and ends if `is_done`, which reads only what outlives the loop."""

    body: n.Region
    is_done: Expr
    source: Source | None

    @staticmethod
    def of(node: n.Nested) -> DoWhile:
        """Take apart what `node` has built."""
        *body, test = node.body[0].children
        assert isinstance(test, n.Branch)
        return DoWhile(tuple(body), test.condition, node.source)

    def node(self, names: Names) -> n.Nested:
        label = names.fresh("while")
        test = n.Branch(self.is_done, (n.Exit(label),), source=self.source)
        loop = n.While((*self.body, test), source=self.source)
        return n.Nested(label, (loop,), source=self.source)


def variable(names: Names, like: str, value: Expr) -> tuple[Memlet, n.Region]:
    """Make a scalar variable, and the nodes that allocate it and give it its first value."""
    container = Container(names.fresh(like), value.dtype)
    return container.whole, (n.Allocate(container), n.Tasklet(container.whole, value))


def structured(region: n.Region, names: Names) -> n.Region:
    """Replace each jump by a flag, and guard what the jump would skip."""
    return tuple(_Structuring(names).region(region))


class _Structuring:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.flags: dict[str, Memlet] = {}  # for each label, whether control is on its way there

    def is_leaving(self, labels: Iterable[str]) -> Expr:
        return any_of(*(self.flags[label] for label in sorted(labels)))

    def region(self, region: n.Region) -> Iterator[n.Node]:
        for position, node in enumerate(region):
            if not node.exits:
                yield from self.node(node)
                continue
            rest = () if isinstance(node, n.Exit) else region[position + 1 :]
            if isinstance(node, n.Branch) and n.never_falls_through(node.then):
                node, rest = node.but(otherwise=node.otherwise + rest), ()
            elif isinstance(node, n.Branch) and n.never_falls_through(node.otherwise):
                node, rest = node.but(then=node.then + rest), ()
            yield from self.node(node)
            if rest:
                goes_on = negate(self.is_leaving(node.exits))
                yield n.Branch(goes_on, tuple(self.region(rest)), source=node.source)
            return

    def node(self, node: n.Node) -> Iterator[n.Node]:
        match node:
            case n.Exit(label):
                yield n.Tasklet(self.flags[label], TRUE, source=node.source)
            case n.Nested(label, body):
                self.flags[label], start = variable(self.names, f"leaves_{stem(label)}", FALSE)
                yield from (*start, *self.region(body))
            case n.While(body):
                is_done = self.is_leaving(node.exits)
                yield DoWhile(tuple(self.region(body)), is_done, node.source).node(self.names)
            case n.Loop() if node.exits:
                yield self.with_counter(node)
            case _:
                yield node.map_regions(self.region)

    def with_counter(self, loop: n.Loop) -> n.Node:
        """Rewrite a counted loop that may end early as a do-while loop."""
        axis = loop.axis
        counter, start = variable(self.names, axis.name, axis.start)
        step = n.Let(axis.name, counter), n.Tasklet(counter, axis.index + axis.step)
        is_past = apply("greater_equal" if axis.step > 0 else "less_equal", counter, axis.stop)
        is_done = any_of(self.is_leaving(loop.exits), is_past)
        repeated = DoWhile((*step, *self.region(loop.body)), is_done, loop.source)
        return n.Branch(axis.is_entered, (*start, repeated.node(self.names)), source=loop.source)
