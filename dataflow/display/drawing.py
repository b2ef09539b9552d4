"""Draws a graph as SVG. Each state is laid out on its own, so the time is linear in the size."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataflow.display import themes
from dataflow.display.extras import MissingExtra
from dataflow.display.figures import (
    NOTHING,
    Figure,
    arrow,
    box,
    column,
    document,
    flow,
    repeated,
    row,
    words,
)
from dataflow.display.layout import Link, graphviz, layered
from dataflow.display.markup import abridged, counted, escape, shortened, wrapped
from dataflow.display.outline import Item, Outline, Part, key
from dataflow.display.wiring import wired
from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.collectives import Step
from dataflow.ir.edit import replace_factors
from dataflow.ir.index import ZERO, Call, Index, maximum
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.sdfg import SDFG
from dataflow.ir.states import CONTROL, AccessNode
from dataflow.ir.term import cached

_WIDTH = 52  # columns of text in a node
_PAGE = 860  # pixels that a notebook's cell is sure to have
_MEMLETS, _SOURCE_LINES = 5, 8  # the most that an edge, and a folded item, list
_CHANGES = 12  # the most marked nodes that are unfolded in a large graph
_KEYWORDS = "map reduce into for in if while let check else raise accumulate by return exit nested"
_KINDS: dict[type, str] = {
    Part: "state",
    n.Reduce: "reduce",
    n.Map: "map",
    n.Check: "check",
    **dict.fromkeys(CONTROL + (n.Return, n.Barrier), "control"),
    **dict.fromkeys((n.Transfer, n.Copy, n.Fill, n.Library, n.HostCall, n.Move), "routine"),
}


@dataclass(frozen=True)
class Drawing:
    """A graph, and what to paint on its nodes, each by id. A caption is never folded away."""

    sdfg: SDFG
    captions: Mapping[int, str] = field(default_factory=dict)  # may have several lines
    heat: Mapping[int, float] = field(default_factory=dict)  # from 0 to 1
    marks: Mapping[int, str] = field(default_factory=dict)  # "added" or "removed"
    opened: Collection[str] | None = None  # keys of the outline; by default, what fits

    def svg(self) -> str:
        """Return a standalone SVG document, or raise `MissingExtra`."""
        around = (self.outline.around[str(node.id)] for node in self.sdfg.walk())
        hidden = sum(not all(outer in self.open for outer in path) for path in around)
        note = [f"{counted(hidden, 'node')} folded; explore() opens them"] if hidden else []
        return self._document(themes.standalone(), words(note, "muted"))

    @cached
    def bare(self) -> str:
        """The SVG without its style sheet, for a page that has it already."""
        return self._document("", NOTHING)

    def _document(self, sheet: str, note: Figure) -> str:
        graphviz()
        name = self.sdfg.name
        title = row([words([shortened(name, _WIDTH)], "title").padded(0, 4), self._legend()], 16)
        body = flow(list(map(self._item, self.outline.top)))
        return document(column([title, note, body], 8).padded(14, 12), name, sheet)

    def bundle(self, plain: str) -> dict[str, str]:
        """Return a notebook's MIME bundle: the picture and text, or text and what to install."""
        try:
            return {"image/svg+xml": self.svg(), "text/plain": plain}
        except MissingExtra as missing:
            return {"text/plain": f"{plain}\n\n{missing}"}

    @cached
    def outline(self) -> Outline:
        return self.sdfg.derived(Outline)

    @cached
    def open(self) -> Collection[str]:
        """The keys of the unfolded items."""
        if self.opened is not None:
            return self.opened
        return self.outline.opening([*self.captions, *self.heat, *list(self.marks)[:_CHANGES]])

    @cached
    def _styles(self) -> dict[str, str]:
        styles = dict.fromkeys(_KEYWORDS.split(), "keyword")
        styles |= {f"@{schedule}": "schedule" for schedule in n.Schedule}
        styles |= {f"<wcr {name}>=": "wcr" for name in IDENTITIES}
        return styles | {name: f"name {self._storage(name)}" for name in self.sdfg.containers}

    def _storage(self, container: str) -> str:
        if isinstance(self.sdfg.declarations.get(container), n.View):
            return "view"
        return self.sdfg.containers[container].storage

    def _item(self, item: Item) -> Figure:
        """Draw a node or a state: its heading, and its body or, if folded, an excerpt."""
        own = key(item)
        if isinstance(item, n.Declare):
            return self._access(item.container.name, headline(item))
        kind = next((name for of, name in _KINDS.items() if isinstance(item, of)), "tasklet")
        if isinstance(item, n.HostCall):
            is_message = isinstance(self.sdfg.signature.callbacks[item.function], Step)
            kind = "message" if is_message else kind
        if isinstance(item, Part):
            head, body = words([item.title], "muted"), NOTHING
        else:
            lines, body = wrapped(headline(item), _WIDTH, 6), NOTHING
            head = words(lines, "muted") if kind == "check" else words(lines, "", self._styles)
            if any(memlet.wcr is not None for memlet in item.outputs):
                kind += " wcr"
        if own in self.outline.inside:
            head = row([_handle(own, own in self.open), head], 4)
            if own in self.open:
                body = self._body(item, self.outline.inside[own])
            else:
                size = counted(sum(1 for _ in n.walk(item.children)), "node")
                head, body = row([head, words([size], "muted")], 12), _excerpt(item)
        return self._box(item, kind, head, body, -9 if isinstance(item, n.Map) else 4)

    def _box(self, item: Item, kind: str, head: Figure, body: Figure, corner: float) -> Figure:
        """Draw the frame of an item. A folded one takes the mark of any node that it hides."""
        ids = [] if isinstance(item, Part) else [item.id]
        if self.marks and key(item) not in self.open:
            ids += [node.id for node in n.walk(item.children)]
        mark = next((f" {self.marks[each]}" for each in ids if each in self.marks), "")
        attributes = f'class="node {kind}{mark}" data-key="{key(item)}"'
        if isinstance(item, Part):
            return box(head, body, corner).grouped(attributes)
        caption = words(self.captions.get(item.id, "").splitlines(), "caption")
        figure = box(column([head, caption]), body, corner, self.heat.get(item.id, 0))
        return figure.grouped(attributes, str(item.source or ""))

    def _body(self, item: Item, regions: Sequence[Sequence[Item]]) -> Figure:
        """Draw the regions of an unfolded item."""
        if isinstance(item, Part):
            return self._state(item.children)
        path = [self.outline.items[outer] for outer in self.outline.around[key(item)]]
        in_map = any(isinstance(outer, n.Map) for outer in (*path, item))
        drawn = [list(map(self._item, region)) for region in regions]
        first, *others = (column(figures, 5) if in_map else flow(figures) for figures in drawn)
        if isinstance(item, n.Loop | n.While) and first.height and not in_map:
            return repeated(first)
        if not others or not others[0].height:
            return first
        arms = [
            column([words([name], "keyword"), arm], 3, centred=not in_map)
            for name, arm in (("then", first), ("else", others[0]))
        ]
        side_by_side = row(arms, 18)
        return side_by_side if side_by_side.width < _PAGE - 160 else column(arms, 8, not in_map)

    def _state(self, nodes: n.Region) -> Figure:
        """Draw the dataflow graph of a state, laid out by Graphviz."""
        graph = wired(self.sdfg, nodes)
        figures = [self._vertex(vertex) for vertex in graph]
        if len(figures) == 1:
            return figures[0]
        number = {vertex: k for k, vertex in enumerate(graph)}
        accesses = [vertex for vertex in graph if isinstance(vertex, AccessNode)]
        views = [access for access in accesses if self._storage(access.container) == "view"]
        links, drawn = [], []
        for tail, head, memlets in graph.edges(data="memlets"):
            label = _label(memlets)
            room = (label.width, label.height) if label.height else None
            links.append(Link(number[tail], number[head], room, 4 if memlets else 1))
            is_alias = tail in accesses and head in views
            combines = any(memlet.wcr for memlet in memlets)
            style = "wcr" if combines else "view" if is_alias else "memlet"
            drawn.append((style if memlets else "order", label))
        sizes = tuple((figure.width, figure.height) for figure in figures)
        wide = [vertex for vertex in graph if vertex not in accesses]
        layouts = []
        for abreast in (2, 1):  # invisible links limit how many nodes stand side by side
            pairs = (x for x in zip(wide, wide[abreast:], strict=False) if x not in graph.edges)
            unseen = [Link(number[upper], number[lower], None, 8) for upper, lower in pairs]
            layouts.append(layered(sizes, (*links, *unseen)))
            if layouts[-1].size[0] <= _PAGE:
                break
        layout = min(layouts, key=lambda each: each.size)
        parts = [figure.at(*corner) for figure, corner in zip(figures, layout.corners, strict=True)]
        for (style, label), route in zip(drawn, layout.routes, strict=False):
            parts.insert(0, arrow(route.points, style))
            if route.label:
                x, y = route.label
                parts.append(label.at(x - label.width / 2, y - label.height / 2))
        return Figure(*layout.size, "".join(parts))

    def _vertex(self, vertex: AccessNode | n.Node) -> Figure:
        if isinstance(vertex, AccessNode):
            return self._access(vertex.container)
        if isinstance(vertex, n.Nested):
            statements = column(list(map(self._item, vertex.body)), 4)
            if len(vertex.body) == 1:
                return statements
            return box(statements.padded(-3, 1)).grouped('class="run"')
        return self._item(vertex)

    def _access(self, name: str, declaration: str = "") -> Figure:
        """Draw an access node. Selecting it selects the container's declaration."""
        container, storage = self.sdfg.containers[name], self._storage(name)
        declared = self.sdfg.declarations.get(name)
        if declaration:
            head = words(wrapped(declaration, _WIDTH, 3), "", self._styles)
        else:
            about = f"{container.dtype}{list(unclamped(container).shape) or ''}"
            if isinstance(declared, n.View):
                about = f"view of {declared.base.container}"
            about = shortened(about, 38)
            if storage not in ("view", Storage.HOST):
                about += f" @{storage}"
            head = row(
                [words([shortened(name, 28)], f"name {storage}"), words([about], "muted")], 7
            )
        if declared:
            return self._box(declared, f"access {storage}", head, NOTHING, 12)
        attributes = f'class="node access argument {storage}" data-key="@{escape(name)}"'
        return box(head, corner=12).grouped(attributes, text.container(container))

    def _legend(self) -> Figure:
        """Draw a legend of the storage kinds, other than plain arrays, and WCR in this graph."""
        kinds = sorted({self._storage(name) for name in self.sdfg.containers} - {Storage.HOST})
        samples = [
            box(words([kind], f"name {kind}"), corner=12).grouped(f'class="access {kind}"')
            for kind in kinds
        ]
        if any(memlet.wcr for node in self.sdfg.walk() for memlet in node.outputs):
            edge = Figure(30, 24, arrow([(0, 12), (10, 12), (20, 12), (30, 12)], "wcr"))
            samples.append(row([edge, words(["WCR"], "wcr").padded(0, 4)], 4))
        return row(samples, 8)


def headline(node: n.Node) -> str:
    """Return a node's line of the text form, with its extents shortened by `unclamped`."""
    return text.headline(node.map_terms(unclamped))


def unclamped(term: Any) -> Any:
    """Shorten each extent `max(n - 2, 0)` to `n - 2`. As in a slice, a negative one is empty."""

    def unclamp(call: Call) -> Index | None:
        is_clamp = call.function == "max" and ZERO in call.args
        return maximum(*(arg for arg in call.args if arg != ZERO)) if is_clamp else None

    if not isinstance(term, Memlet | Container):
        return term
    sizes = ("shape", "strides") if isinstance(term, Container) else ("shape",)
    return term.but(
        **{k: tuple(replace_factors(x, unclamp) for x in getattr(term, k)) for k in sizes}
    )


def _handle(own: str, is_open: bool) -> Figure:
    """Draw the triangle that folds or unfolds an item."""
    shape = "M2 5h10l-5 7z" if is_open else "M4 3v10l7-5z"
    target = '<rect x="-6" y="-4" width="24" height="24"/>'
    return Figure(14, 16, f'<g class="fold" data-fold="{own}">{target}<path d="{shape}"/></g>')


def _excerpt(item: Item) -> Figure:
    """Draw the source lines that a folded item came from."""
    own = item.source and item.source.line if isinstance(item, CONTROL) else None
    sources = [x.source for x in n.walk(item.children) if x.source and x.source.line != own]
    lines = list({(source.line, source.text): None for source in sources})
    shown, more = abridged(lines, _SOURCE_LINES, "lines")
    numbers = words([f"{number:3}" for number, _ in shown], "muted")
    listing = row([numbers, words([shortened(line, _WIDTH + 24) for _, line in shown])], 10)
    return column([listing, words(more, "muted")])


def _label(memlets: Sequence[Memlet]) -> Figure:
    """Draw the subsets on an edge. The access node at one end shows the container's name."""
    subsets = [text.memlet(unclamped(m)).removeprefix(m.container) for m in memlets]
    subsets = list(filter(None, dict.fromkeys(subsets)))
    shown, more = abridged(subsets, _MEMLETS)
    lines = [line for subset in shown for line in wrapped(subset, 36, 3)] + more
    combiners = {f"wcr {memlet.wcr.name}": None for memlet in memlets if memlet.wcr}
    label = column([words(lines, "subset"), words(list(combiners), "wcr")])
    return label.padded(5, 0)
