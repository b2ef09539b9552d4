"""Pieces of SVG that know their size, and ways to put them together."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dataflow.display.layout import Point
from dataflow.display.markup import columns, escape

COLUMN, LINE = 7.25, 16  # of the font in graph.css
MARGIN = 10
_WORD = re.compile(r"(<wcr \w+>=|@?\w[\w.]*)")


class Figure(NamedTuple):
    """A fragment of SVG with its size in pixels."""

    width: float
    height: float
    svg: str = ""

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.0f} {y:.0f})">{self.svg}</g>' if x or y else self.svg

    def padded(self, x: float, y: float) -> Figure:
        return Figure(self.width + 2 * x, self.height + 2 * y, self.at(x, y))

    def grouped(self, attributes: str, title: str = "") -> Figure:
        tip = f"<title>{escape(title)}</title>" if title else ""
        return self._replace(svg=f"<g {attributes}>{tip}{self.svg}</g>")


NOTHING = Figure(0, 0)


def words(lines: Sequence[str], style: str = "", styles: Mapping[str, str] | None = None) -> Figure:
    """Draw lines of text. `styles` gives a CSS class to some of the words."""

    def word(text: str) -> str:
        if own := styles and styles.get(text):
            return f'<tspan class="{own}">{escape(text)}</tspan>'
        return escape(text)

    own = f' class="{style}"' if style else ""
    svg = "".join(
        f'<text{own} y="{LINE * k + 12}">{"".join(map(word, _WORD.split(line)))}</text>'
        for k, line in enumerate(lines)
    )
    return Figure(COLUMN * max(map(columns, lines), default=0), LINE * len(lines), svg)


def column(figures: Sequence[Figure], gap: float = 0, centred: bool = False) -> Figure:
    """Stack figures from top to bottom, leaving out the empty ones."""
    figures = [figure for figure in figures if figure.height]
    width, y, parts = max((f.width for f in figures), default=0), 0.0, []
    for figure in figures:
        parts.append(figure.at((width - figure.width) / 2 if centred else 0, y))
        y += figure.height + gap
    return Figure(width, max(y - gap, 0), "".join(parts))


def row(figures: Sequence[Figure], gap: float = 0) -> Figure:
    """Place figures from left to right."""
    x, parts = 0.0, []
    for figure in figures:
        parts.append(figure.at(x, 0))
        x += figure.width + gap
    return Figure(max(x - gap, 0), max((f.height for f in figures), default=0), "".join(parts))


def arrow(points: Sequence[Point], style: str) -> str:
    """Draw an arrow along a chain of cubic Bézier curves."""
    x, y = points[-1]
    before = next((p for p in reversed(points) if math.dist(p, (x, y)) > 6), (x, y - 1))
    dx, dy = ((a - b) / math.dist(before, (x, y)) for a, b in zip((x, y), before, strict=True))
    bx, by = x - 7 * dx, y - 7 * dy
    tip = [(x, y), (bx + 3.5 * dy, by - 3.5 * dx), (bx - 3.5 * dy, by + 3.5 * dx)]
    line = f"M{_listed(points[:1])}C{_listed([*points[1:-1], (x - 4 * dx, y - 4 * dy)])}"
    return f'<g class="edge {style}"><path d="{line}"/><polygon points="{_listed(tip)}"/></g>'


def flow(figures: Sequence[Figure]) -> Figure:
    """Stack figures, with an arrow from each to the next."""
    down = Figure(0, 22, arrow([(0, 0), (0, 7), (0, 14), (0, 22)], "control"))
    return column([part for figure in figures for part in (down, figure)][1:], centred=True)


def repeated(body: Figure) -> Figure:
    """Draw a loop body, with a back edge from its end to its start."""
    x, top, end = body.width / 2 + 14, 18, body.height + 18
    corners = [(x, end), (x, end + 8), (2, end + 8), (2, 2), (x, 2), (x, top)]
    points = [corners[0]]
    for before, corner in zip(corners, corners[1:], strict=False):
        points += [before, corner, corner]
    return Figure(body.width + 28, end + 10, body.at(14, top) + arrow(points, "control"))


def box(head: Figure, body: Figure = NOTHING, corner: float = 4, heat: float = 0) -> Figure:
    """Frame a heading and an optional body. A negative `corner` is cut off, not rounded."""
    head = head.padded(max(abs(corner), 8), 4)
    body = body.padded(MARGIN, MARGIN - 2) if body.height else body
    width, height = math.ceil(max(head.width, body.width)), head.height + body.height
    whole = _outline(width, height, corner, corner)
    band = _outline(width, head.height, corner, 0) if body.height else whole
    svg = f'<path class="body" d="{whole}"/>' if body.height else ""
    svg += f'<path class="head" d="{band}"/>'
    if heat > 0:
        svg += f'<path class="heat" fill-opacity="{0.08 + 0.5 * min(heat, 1):.2f}" d="{band}"/>'
    svg += f'<path class="rim" d="{whole}"/>{head.svg}'
    if body.height:
        svg += body.at((width - body.width) / 2, head.height)
    return Figure(width, height, svg)


def document(figure: Figure, name: str, sheet: str) -> str:
    """Return a figure as a whole SVG document, with a style sheet unless that is empty."""
    width, height = round(figure.width), round(figure.height)
    style = f"<style>{sheet}</style>" if sheet else ""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="df-graph" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" aria-label="{escape(name)}">{style}'
        f'<rect class="paper" width="{width}" height="{height}" rx="6"/>{figure.svg}</svg>'
    )


def _outline(width: float, height: float, top: float, bottom: float) -> str:
    """Return the SVG path of a rectangle with the given top and bottom corners."""

    def bend(corner: float, x: int, y: int) -> str:
        r = abs(corner)
        return f"{f'a{r:g} {r:g} 0 0 1 ' if corner > 0 else 'l'}{r * x:g} {r * y:g}"

    a, b = abs(top), abs(bottom)
    return (
        f"M{a:g} 0H{width - a:g}{bend(top, 1, 1)}V{height - b:g}{bend(bottom, -1, 1)}"
        f"H{b:g}{bend(bottom, -1, -1)}V{a:g}{bend(top, 1, -1)}z"
    )


def _listed(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
