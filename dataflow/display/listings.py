"""The lists that `Graph` returns. Each is a plain list or tuple that displays as a table."""

from __future__ import annotations

import textwrap

from dataflow.display.markup import shortened
from dataflow.display.tables import Table
from dataflow.errors import Refused
from dataflow.history import Revision, Step
from dataflow.ir import text
from dataflow.ir.nodes import Region
from dataflow.matching import Explanation, Match, with_ids


class _Tabular:
    """A mixin that displays an object as its `_table`."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


class Matches(_Tabular, list[Match]):
    """The result of `Graph.matches`."""

    def _table(self) -> Table:
        rows = [(k, match.name, *_place(match.nodes)) for k, match in enumerate(self)]
        return Table(("", "transformation", "at", "source"), rows, "No matches.")


class Explanations(_Tabular, list[Explanation]):
    """The result of `Graph.explain`."""

    def _table(self) -> Table:
        rows = [
            (k, "\n".join(filter(None, _place(each.match.nodes))), _verdict(each.refusal))
            for k, each in enumerate(self)
        ]
        return Table(("", "at", "verdict"), rows, "No candidates.")


class History(_Tabular, tuple[Step, ...]):
    """The steps of a graph. It keeps the revisions, to show the nodes that each step took."""

    _last: Revision

    @staticmethod
    def _of(last: Revision) -> History:
        history = History(last.steps)
        history._last = last
        return history

    def __reduce__(self) -> tuple[type, tuple[tuple[Step, ...]]]:
        return tuple, (tuple(self),)  # a copy of the steps needs none of the graphs

    def _table(self) -> Table:
        rows = []
        for k, (step, before) in enumerate(self._last.applied_steps()):
            place = _place(with_ids(before, step.at))
            options = ", ".join(f"{name}={value!r}" for name, value in step.options.items())
            rows.append((k, step.name, shortened(options, 60), *place))
        return Table(("", "step", "options", "at", "source"), rows, "No steps.")


def reasons(refusal: Refused) -> list[str]:
    """Return a refusal's cause, dependence and advice, without its source line."""
    return [str(part) for part in (refusal.cause, refusal.dependence, refusal.advice) if part]


def _place(nodes: Region) -> tuple[str, str]:
    headlines = "\n".join(shortened(text.headline(node), 48) for node in nodes)
    lines = (str(node.source) for node in nodes if node.source)
    sources = {shortened(line, 72): None for line in lines}
    return headlines or "the whole graph", "\n".join(sources)


def _verdict(refusal: Refused | None) -> str:
    if refusal is None:
        return "It applies."
    lines = "\n".join(reasons(refusal)).splitlines()
    return "\n".join(textwrap.fill(line, 72) for line in lines)
