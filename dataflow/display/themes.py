"""The colours of a drawing, for a light page and for a dark one."""

from __future__ import annotations

import re
from functools import cache
from string import Template

from dataflow.display.markup import asset

_COLOURS = {
    "paper": ("#ffffff", "#15181d"),
    "panel": ("#f6f8fa", "#1d2229"),
    "ink": ("#1c2128", "#e3e8ee"),
    "muted": ("#59636e", "#9ba6b2"),
    "line": ("#c3cbd4", "#454e59"),
    "blue": ("#1a5fc4", "#79b4ff"),
    "blue_wash": ("#e3eeff", "#1a2c47"),
    "teal": ("#0b7078", "#5fd0d6"),
    "teal_wash": ("#dcf4f5", "#143538"),
    "green": ("#1a7336", "#6fd58c"),
    "green_wash": ("#dff5e4", "#17351f"),
    "amber": ("#8a5a00", "#e8b84f"),
    "amber_wash": ("#fff2cf", "#3a2e12"),
    "red": ("#c2281f", "#ff8d85"),
    "red_wash": ("#ffe6e3", "#45201e"),
    "pink": ("#b0297f", "#f592cf"),
    "pink_wash": ("#fde6f4", "#41203a"),
    "purple": ("#6b3fc4", "#bfa3ff"),
    "purple_wash": ("#eee8fd", "#2c2447"),
}


@cache
def standalone() -> str:
    """Return the style sheet for an image, in plain CSS that follows the viewer's theme."""
    sheet = _sheet("graph.css")
    light, dark = (sheet.substitute({k: v[t] for k, v in _COLOURS.items()}) for t in (0, 1))
    return f"{light}@media (prefers-color-scheme:dark){{{dark}}}"


def embedded(*sheets: str) -> str:
    """Return style sheets for a page, which follow the enclosing element's `color-scheme`."""
    both = {name: f"light-dark({light},{dark})" for name, (light, dark) in _COLOURS.items()}
    return "".join(_sheet(name).substitute(both) for name in sheets)


def _sheet(name: str) -> Template:
    return Template(re.sub(r"/\*.*?\*/|\n *", "", asset(name), flags=re.S))
