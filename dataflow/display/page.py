"""Renders a graph as one HTML file: the explorer, without the features that need Python."""

from __future__ import annotations

import json
from dataclasses import replace

from dataflow.display import panels, themes
from dataflow.display.drawing import Drawing
from dataflow.display.markup import asset, escape


def page(drawing: Drawing) -> str:
    """Return a page that pans, zooms, searches and shows source lines, or raise `MissingExtra`."""
    sdfg, outline = drawing.sdfg, drawing.outline
    data = {
        "folded": drawing.bare,
        "unfolded": replace(drawing, opened=outline.inside).bare,
        "index": panels.search_index(sdfg),
        "panels": {own: panels.description(sdfg, own) for own in outline.selections},
    }
    literal = json.dumps(data).replace("<", "\\u003c")  # so nothing in it can end the script
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{escape(sdfg.name)}</title>'
        "<style>:root{color-scheme:light dark}body{margin:0;color:CanvasText}"
        f"{themes.embedded('graph.css', 'explorer.css')}</style><body>"
        f'<script type="module">{asset("explorer.js")}\nstandalone({literal});</script></html>\n'
    )
