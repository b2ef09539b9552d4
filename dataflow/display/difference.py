"""What differs between two graphs."""

from __future__ import annotations

import difflib

from dataflow.display.drawing import Drawing
from dataflow.display.extras import MissingExtra
from dataflow.display.markup import escape, image
from dataflow.ir.sdfg import SDFG

_TINTS = {"+": "background:#22a04b30", "-": "background:#e5484d30", "@": "opacity:0.6"}
_HALF = "vertical-align:top;text-align:center;width:50%"


class Difference:
    """A unified diff of the text forms. It is false if there is none."""

    def __init__(self, before: SDFG, after: SDFG) -> None:
        self._graphs = before, after
        diff = difflib.unified_diff(_lines(before), _lines(after), n=2, lineterm="")
        self._lines = list(diff)[2:]  # without the names of files

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __repr__(self) -> str:
        return "\n".join(self._lines) or "No difference."

    def _repr_html_(self) -> str:
        if not self:
            return f"<p>{self}</p>"
        lines = (f'<span style="{_TINTS.get(x[0], "")}">{escape(x)}</span>' for x in self._lines)
        style = "font-size:12px;white-space:pre;overflow:auto;max-height:30em"
        listing = f'<pre style="{style}">' + "\n".join(lines) + "</pre>"
        (before, after), (removed, added) = self._graphs, changed(*self._graphs)
        try:
            cells = _cell("before", before, dict.fromkeys(removed, "removed"))
            cells += _cell("after", after, dict.fromkeys(added, "added"))
        except MissingExtra as missing:
            return f"{listing}<pre>{escape(missing)}</pre>"
        return f'{listing}<table><tr style="background:none">{cells}</tr></table>'


def changed(before: SDFG, after: SDFG) -> tuple[list[int], list[int]]:
    """Return the ids of the removed nodes and of the added ones. An id may be in both."""
    old, new = _lines(before), _lines(after)
    gone, fresh = changed_lines(old, new)
    moved = {old[k] for k in gone} & {new[k] for k in fresh}
    if all(old[k] in moved for k in gone) and all(new[k] in moved for k in fresh):
        moved = set()  # that is all there is to show
    removed, added = (
        [ids[k] for k in found if ids[k] and lines[k] not in moved]
        for found, lines, ids in ((gone, old, _ids(before, old)), (fresh, new, _ids(after, new)))
    )
    return removed, added


def changed_lines(old: list[str], new: list[str]) -> tuple[list[int], list[int]]:
    """Return the positions of the lines that only `old` has, and of those that only `new` has."""
    gone, fresh = list[int](), list[int]()
    for tag, a, a_end, b, b_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            gone += range(a, a_end)
            fresh += range(b, b_end)
    return gone, fresh


def _lines(sdfg: SDFG) -> list[str]:
    return repr(sdfg).split("\n")


def _ids(sdfg: SDFG, lines: list[str]) -> list[int]:
    """Return the id of the node on each line of the text form, or 0 for a line without one."""
    ids = (node.id for node in sdfg.walk())
    return [0, *(0 if line.strip() == "else:" else next(ids, 0) for line in lines[1:])]


def _cell(name: str, sdfg: SDFG, marks: dict[int, str]) -> str:
    svg = Drawing(sdfg, marks=marks).svg()
    return f'<td style="{_HALF}"><b>{name}</b><br>{image(svg, name)}</td>'
