"""Source code with highlighting."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dataflow.display.extras import MissingExtra, needed
from dataflow.display.markup import escape

# Each is mixed with the colour of the page's text, so it reads on light and on dark.
_HUES = {
    "Token.Comment.Preproc": "#d6409f",
    "Token.Comment": "#7d8590",
    "Token.Keyword.Type": "#0e9aa7",
    "Token.Keyword": "#8b5cf6",
    "Token.Literal.String": "#22a04b",
    "Token.Literal.Number": "#d97706",
    "Token.Name.Function": "#2f7cf6",
    "Token.Name.Builtin": "#2f7cf6",
}
_LANGUAGES = {"cpu": "c", "opencl": "c", "cuda": "cuda", "python": "python"}
_BLOCK = "font-size:12px;line-height:1.35;white-space:pre;overflow:auto"


class Code(str):
    """A string that a notebook shows as source code."""

    _language = "cpu"

    @staticmethod
    def _of(source: str, language: str) -> Code:
        code = Code(source)
        code._language = language
        return code

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f'<pre style="{_BLOCK};max-height:40em">{highlighted(self, self._language)}</pre>'


def highlighted(source: str, language: str, marked: Collection[int] = ()) -> str:
    """Return highlighted HTML for a <pre>. The `marked` lines, counted from 0, get a <mark>."""
    try:
        lexers = needed("pygments.lexers", "Highlighting")
        tokens = lexers.get_lexer_by_name(_LANGUAGES[language], stripnl=False).get_tokens(source)
    except MissingExtra:
        tokens = [("", source)]
    parts = []
    for kind, text in tokens:
        hue = next((hue for name, hue in _HUES.items() if str(kind).startswith(name)), None)
        span = f'<span style="color:color-mix(in srgb,{hue} 75%,currentColor)">{{}}</span>'
        lines = escape(text).split("\n")
        parts.append("\n".join(span.format(line) if hue and line else line for line in lines))
    lines = "".join(parts).split("\n")
    return "\n".join(
        f"<mark>{line}</mark>" if k in marked else line for k, line in enumerate(lines)
    )
