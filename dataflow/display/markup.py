"""Formats text for SVG and HTML. Whatever a user wrote must go through `escape`."""

from __future__ import annotations

import base64
import html
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from importlib import resources
from typing import TypeVar

T = TypeVar("T")

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def escape(text: object) -> str:
    """Escape text so that it is safe between tags and in a quoted attribute."""
    return html.escape(_NOT_XML.sub("\ufffd", str(text)))


def image(svg: str, name: str) -> str:
    """Embed SVG in an <img>, which an untrusted notebook shows, unlike inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{name}" style="max-width:100%" src="{source}">'


def columns(text: str) -> int:
    """Return the width of a text in a monospace font."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def wrapped(text: str, width: int, most: int) -> list[str]:
    """Wrap text into at most `most` lines, breaking outside subscripts where possible."""
    if len(text) <= width:
        return [text]
    glued = re.sub(r"\[[^][]{0,28}\]", lambda index: index[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        glued,
        width,
        subsequent_indent="  ",
        break_on_hyphens=False,
        max_lines=most,
        placeholder=" …",
    )
    return [line.replace("\0", " ") for line in lines]


def abridged(lines: Sequence[T], most: int, noun: str = "") -> tuple[Sequence[T], list[str]]:
    """Return the lines to show and, if some are left out, a last line that counts those."""
    if len(lines) <= most:
        return lines, []
    return lines[: most - 1], [f"and {len(lines) - most + 1} more {noun}".rstrip()]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def asset(name: str) -> str:
    """Read a style sheet or a script of this package."""
    return resources.files(__package__).joinpath(name).read_text("utf-8")
