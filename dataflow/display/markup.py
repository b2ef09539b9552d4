"""Text on its way into SVG or HTML. Whatever a user wrote goes through `escape`."""

from __future__ import annotations

import base64
import html
import re
import textwrap
import unicodedata
from importlib import resources

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def escape(text: object) -> str:
    """Safe between tags and in a quoted attribute."""
    return html.escape(_NOT_XML.sub("\ufffd", str(text)))


def image(svg: str, name: str) -> str:
    """A notebook that is not yet trusted drops inline SVG, but shows this."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{name}" style="max-width:100%" src="{source}">'


def columns(text: str) -> int:
    """Its width in a monospace font."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def wrapped(text: str, width: int, most: int) -> list[str]:
    """At most so many lines, which break outside an index where they can."""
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


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
