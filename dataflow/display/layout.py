"""Places boxes and routes edges with Graphviz, which is given only numbers, never user text."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from dataflow.display.extras import needed

Point = tuple[float, float]
Size = tuple[float, float]

_INCH = 72
_GRAPH = "nodesep=0.22; ranksep=0.3; nslimit=8; node [shape=box fixedsize=true label=<>]"


class Link(NamedTuple):
    """An edge between two boxes, by their positions in the list."""

    tail: int
    head: int
    label: Size | None = None
    weight: int = 1  # how much it matters that it is short and straight


class Route(NamedTuple):
    """The path of an edge, and the place of its label."""

    points: list[Point]  # a chain of cubic Bézier curves
    label: Point | None  # its centre


class Layout(NamedTuple):
    """The size of a drawing, the top left corner of each box, and the route of each link."""

    size: Size
    corners: list[Point]
    routes: list[Route]


def graphviz() -> Any:
    return needed("pygraphviz", "Drawing a graph")


@lru_cache(maxsize=1024)  # an edit leaves most states as they were
def layered(boxes: tuple[Size, ...], links: tuple[Link, ...]) -> Layout:
    """Lay out a graph from top to bottom. No two links may join the same boxes."""
    lines = [
        f"{k} [width={w / _INCH:.3f} height={h / _INCH:.3f}]" for k, (w, h) in enumerate(boxes)
    ]
    for tail, head, label, weight in links:
        lines.append(f"{tail} -> {head} [dir=none weight={weight} {_room_for(label)}]")
    graph = graphviz().AGraph(string=f"digraph {{ {'; '.join([_GRAPH, *lines])} }}")
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x - left, top - y

    centres = [point(graph.get_node(k).attr["pos"]) for k in range(len(boxes))]
    corners = [(x - w / 2, y - h / 2) for (x, y), (w, h) in zip(centres, boxes, strict=True)]
    routes = []
    for link in links:
        found = graph.get_edge(link.tail, link.head).attr
        points = list(map(point, found["pos"].split()))
        routes.append(Route(points, point(found["lp"]) if link.label else None))
    graph.close()
    return Layout((right - left, top - bottom), corners, routes)


def _room_for(label: Size | None) -> str:
    """Return a Graphviz attribute that reserves space for a label."""
    if label is None:
        return ""
    size = f'width="{label[0]:.0f}" height="{label[1]:.0f}"'
    return f'label=<<table border="0" fixedsize="true" {size}><tr><td></td></tr></table>>'
