"""Distributed results. They are not gathered: the result's pytree records how they are split."""

from __future__ import annotations

from collections import defaultdict

from dataflow.ir import nodes as n
from dataflow.ir.collectives import Returned, Split
from dataflow.ir.index import ONE, Index
from dataflow.ir.memory import Memlet, positions
from dataflow.ir.pytree import Group, Leaf, Static, Structure, Table
from dataflow.ir.signature import Kind, Result
from dataflow.transformations.distribution.blocks import Blocks, at_row
from dataflow.transformations.distribution.splits import Stuck, called, groups_of


class Results:
    """Translates `Return` nodes, and collects the result forms of the new signature."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.forms: list[Result] = []

    def returned(self, out: list[n.Node], node: n.Return) -> n.Return:
        """Return the local blocks, each marked with its distribution."""
        old = self.blocks.sdfg.signature.results[node.form]
        arrays, scalars, leaves = list(node.arrays), list(node.scalars), list(old.leaves)
        layouts: dict[int, list[Structure]] = defaultdict(list)

        def field(number: Index | int) -> Structure:
            if isinstance(number, int):
                return Static(number)
            leaves.append((Kind.PYTHON, len(arrays) + len(scalars)))
            scalars.append(number)
            return Leaf(len(leaves) - 1)

        for k, memlet in enumerate(arrays):
            if memlet.container in self.blocks.splits:
                arrays[k], numbers = self._part(out, node, memlet)
                layouts[k] += map(field, numbers)

        def marked(part: Structure, is_listed: bool) -> Structure:
            if isinstance(part, Group):
                items = (marked(item, is_listed or part.kind is Table) for item in part.items)
                axes = _split_axes(part := Group(part.kind, part.keys, tuple(items)))
                if len(set(axes)) < len(axes):
                    cause = "two directions of the grid would split one axis of a result"
                    raise Stuck(cause, node, "Return its parts apart, or split along one axis.")
                return part
            if isinstance(part, Static) or (k := leaves[part.position][1]) >= len(arrays):
                return part
            if is_listed and layouts[k]:
                cause = "it returns distributed arrays in a list whose length is not fixed"
                raise Stuck(cause, node, "Return them in one array, or in a tuple.")
            fields = (part, field(self.blocks.direction), *layouts[k])
            return part if is_listed else Group(Returned, tuple(range(len(fields))), fields)

        self.forms.append(Result(marked(old.structure, False), tuple(leaves)))
        return node.but(arrays=tuple(arrays), scalars=tuple(scalars), form=len(self.forms) - 1)

    def _part(
        self, out: list[n.Node], node: n.Return, memlet: Memlet
    ) -> tuple[Memlet, list[Index | int]]:
        """Give this rank's part of a view, and the numbers that `Returned` takes."""
        blocks, split = self.blocks, self.blocks.splits[memlet.container]
        row, given = memlet.index[split.axis], positions(len(memlet.shape))
        if "$" not in row.text and self._is_unseen(node, memlet):
            window = blocks.broadcast(out, node, memlet.container, row, ONE)
            return at_row(memlet, split.axis, row - row).but(container=window.name), []
        for axis, position in enumerate(given):
            slope, rest = row.split(str(position))
            if (step := slope.constant or 0) > 0 and "$" not in rest.text:
                own, shift = Split(axis, split.leader, split.scale * step), split.position(rest)
                span = blocks.span(out, own, memlet.shape[axis], shift)
                index = [p + span.start if p is position else p for p in given]
                shape = (*memlet.shape[:axis], span.size, *memlet.shape[axis + 1 :])
                part = blocks.own(memlet.at(index, shape))
                return part, [memlet.shape[axis], axis, own.leader, own.scale, shift]
        cause = f"it returns a view of {called(memlet.container)} that does not follow its rows"
        advice = "Return a copy of a single row. Reverse or reshape after `.gather()`."
        raise Stuck(cause, node, advice)

    def _is_unseen(self, node: n.Return, memlet: Memlet) -> bool:
        """Whether a copy can replace the view, because no argument or other result aliases it."""
        sdfg = self.blocks.sdfg
        others = [x.name for x in sdfg.arguments]
        others += [m.container for m in node.arrays if m != memlet]
        return groups_of(sdfg)[memlet.container].isdisjoint(others)


def _split_axes(part: Structure) -> list[Structure]:
    if not (isinstance(part, Group) and part.kind is Returned):
        return []
    return [*_split_axes(part.items[0]), *part.items[3:4]]
