"""Tables, as HTML for a notebook and as aligned text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from dataflow.display.markup import columns, escape

_CELL = "text-align:left;vertical-align:top;padding:3px 10px"
_MONOSPACE = "margin:0;padding:0;background:none;white-space:pre-wrap;font-size:12px"


@dataclass(frozen=True)
class Table:
    """A table whose cells are shown as their `str`, which may have several lines."""

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    empty: str = "None."  # shown when there are no rows

    def __repr__(self) -> str:
        if not self.rows:
            return self.empty
        lines = [
            line
            for cells in (self.headings, *self.rows)
            for line in zip_longest(*(str(cell).split("\n") for cell in cells), fillvalue="")
        ]
        widths = [max(map(columns, column)) for column in zip(*lines, strict=True)]
        padded = (
            (cell + " " * (width - columns(cell)) for cell, width in zip(line, widths, strict=True))
            for line in lines
        )
        return "\n".join("  ".join(line).rstrip() for line in padded)

    def _repr_html_(self) -> str:
        if not self.rows:
            return f"<p>{escape(self.empty)}</p>"
        head = "".join(f'<th style="{_CELL}">{escape(name)}</th>' for name in self.headings)
        body = "".join(f"<tr>{''.join(map(_cell, cells))}</tr>" for cells in self.rows)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell(value: object) -> str:
    # In a <pre>, a notebook does not take the $0 of a memlet for the start of a formula.
    return f'<td style="{_CELL}"><pre style="{_MONOSPACE}">{escape(value)}</pre></td>'
