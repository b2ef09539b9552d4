"""A graph as a tree of things that fold: control flow, states and maps."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.states import CONTROL

_FITS = 60  # the most nodes and folded parts that a drawing shows at first
_LONG = 20  # a part of a state has up to twice this many nodes, which bounds the cost of a layout


@dataclass(frozen=True, eq=False)
class Part:
    """A state, or a stretch of a long one."""

    title: str
    children: n.Region


Item = n.Node | Part


def key(item: Item) -> str:
    """Return the name of an item in a drawing. It survives edits, as node ids do."""
    return f"s{item.children[0].id}" if isinstance(item, Part) else str(item.id)


class Outline:
    """The tree of foldable items. A map's body is a list of statements, without states."""

    def __init__(self, sdfg: SDFG) -> None:
        self._numbers = itertools.count(1)
        self.items: dict[str, Item] = {}  # in program order
        self.around: dict[str, tuple[str, ...]] = {}  # from the outermost
        self.inside: dict[str, list[list[Item]]] = {}  # for each region
        self.top = self._region(sdfg.body, (), with_states=True)
        # What can be selected: nothing, an item or an argument.
        self.selections = ["", *self.items, *(f"@{array.name}" for array in sdfg.arguments)]

    def _region(self, region: n.Region, around: tuple[str, ...], with_states: bool) -> list[Item]:
        found = []
        for item in self._grouped(region) if with_states else region:
            found.append(item)
            own = key(item)
            self.items[own], self.around[own] = item, around
            regions = (item.children,) if isinstance(item, Part) else item.regions
            has_states = with_states and not isinstance(item, Part)
            if regions:
                self.inside[own] = [self._region(r, (*around, own), has_states) for r in regions]
        return found

    def _grouped(self, region: n.Region) -> Iterator[Item]:
        """Yield the control-flow nodes of a region, and the states between them."""
        for is_control, run in itertools.groupby(region, lambda node: isinstance(node, CONTROL)):
            if is_control:
                yield from run
                continue
            title = f"state {next(self._numbers)}"
            for k, nodes in enumerate(_stretches(tuple(run))):
                yield Part(f"{title}, continued" if k else title, nodes)

    def overview(self) -> set[str]:
        """Return the keys to unfold so that only the user's own control flow is open."""
        return {own for own in self.inside if not self._depth(own)}

    def _depth(self, own: str) -> int:
        """Return how many levels below the overview an item lies."""
        path = (self.items[each] for each in (*self.around[own], own))
        return sum(isinstance(item, Part | n.Map) or self._is_one_line(item) for item in path)

    def _is_one_line(self, node: n.Node) -> bool:
        """Return whether a node comes from one source line, as a NumPy function's loops do."""
        lines = (inner.source.line for inner in n.walk(node.children) if inner.source)
        return node.source is not None and all(line == node.source.line for line in lines)

    def opening(self, shown: Collection[int] = ()) -> set[str]:
        """Return the keys to unfold at first: the ancestors of `shown`, then levels that fit."""
        opened = {outer for node in shown for outer in self.around.get(str(node), ())}
        levels = defaultdict(list)
        for own in self.inside.keys() - opened:
            depth = self._depth(own)
            levels[depth, 0 if depth else len(self.around[own])].append(own)

        def size(keys: Collection[str]) -> int:
            items = (item for own in keys for region in self.inside[own] for item in region)
            return sum(not isinstance(item, n.Allocate | Part) for item in items) + len(keys)

        room = _FITS - size(opened)
        for _, level in sorted(levels.items()):
            if (room := room - size(level)) < 0:
                break
            opened.update(level)
        return opened


def _stretches(nodes: n.Region) -> Iterator[n.Region]:
    """Split a long state into parts, between two source lines where possible."""
    while len(nodes) > 2 * _LONG:
        lines = [node.source and node.source.line for node in nodes[: 2 * _LONG]]
        cuts = range(_LONG, min(2 * _LONG, len(nodes) - _LONG // 2))
        cut = min(
            cuts, key=lambda k: (isinstance(nodes[k - 1], n.Declare), lines[k - 1] == lines[k])
        )
        yield nodes[:cut]
        nodes = nodes[cut:]
    yield nodes
