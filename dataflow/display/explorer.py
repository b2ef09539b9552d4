"""The widget of `Graph.explore()`. Python holds its state; the browser draws and sends events."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from dataflow.display import panels, themes
from dataflow.display.code import highlighted
from dataflow.display.difference import changed, changed_lines
from dataflow.display.drawing import Drawing
from dataflow.display.extras import MissingExtra, needed
from dataflow.display.layout import graphviz
from dataflow.display.listings import reasons
from dataflow.display.markup import asset, escape
from dataflow.display.panels import Offer
from dataflow.display.scripts import script
from dataflow.errors import Error
from dataflow.history import Revision, history_recipe, save_recipe
from dataflow.matching import Match
from dataflow.transformations.framework.registry import REGISTRY

G = TypeVar("G")  # `Graph`, whose module imports this one

_PIPELINES: dict[str, dict[str, Any]] = {"simplify": {}, "lower": {}, "optimize": {"target": "cpu"}}
_SHOWN = ("picture", "index", "panel", "status")


class Explorer(Generic[G]):
    """Shows a graph in a notebook, and transforms it by hand."""

    def __init__(self, start: Revision, graph_of: Callable[[Revision], G]) -> None:
        self._graph_of = graph_of
        self._revisions, self._position = [start], 0  # those after the position can be redone
        self._drawing = Drawing(start.sdfg)
        self._selected, self._tab, self._target = "", "node", "cpu"
        self._notice, self._failed = "", False
        self._offers: dict[str, list[Offer]] = {}  # for each selection in this graph
        self._about: dict[str, str] = {}  # likewise: a loop's formulas can take seconds
        self._code: dict[tuple[Revision, str], str] = {}
        self._saved: dict[Path, bytes] = {}
        self._version = 0  # of the graph: a form that was made for an earlier one is ignored
        self._replies = 0
        self._widget: Any = None

    @property
    def graph(self) -> G:
        """The graph after the steps taken so far."""
        return self._graph_of(self._current)

    @property
    def _current(self) -> Revision:
        return self._revisions[self._position]

    @property
    def python(self) -> str:
        """Python statements that repeat the steps taken here, on a variable `g`."""
        return script(self._current, len(self._revisions[0].steps))

    def __repr__(self) -> str:
        return repr(self.graph)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        try:
            graphviz()
            if self._widget is None:
                self._widget = _widget_class()(**self._view())
                self._widget.on_msg(lambda _, message, __: self._receive(message))
        except MissingExtra as missing:
            return {"text/plain": f"{self}\n\n{missing}"}
        live, _metadata = self._widget._repr_mimebundle_()
        return live | self._drawing.bundle(repr(self))  # the picture is for a saved notebook

    def _receive(self, message: dict[str, Any]) -> None:
        """Handle an event from the browser, and send it the new view."""
        self._handle(**message)
        with self._widget.hold_sync():
            for name, value in self._view().items():
                setattr(self._widget, name, value)

    def _handle(self, action: str, **given: Any) -> None:
        self._notice, self._failed = "", False
        self._replies += 1
        try:
            getattr(self, f"_on_{action}")(**given)
        except Exception as error:  # a widget's traceback would go to a log that nobody reads
            self._notice, self._failed = _described(error), True

    def _on_select(self, key: str) -> None:
        if key in self._drawing.outline.selections:
            self._selected = key
            self._open({*self._drawing.open, *self._drawing.outline.around.get(key, ())})

    def _on_fold(self, key: str) -> None:
        self._open(set(self._drawing.open) ^ {key})

    def _on_unfold(self, everything: bool) -> None:
        outline = self._drawing.outline
        self._open(set(outline.inside) if everything else outline.overview())

    def _on_show(self, tab: str, target: str) -> None:
        self._tab, self._target = tab, target

    def _on_apply(self, version: int, key: str, offer: int, options: Mapping[str, str]) -> None:
        if version != self._version:
            return
        chosen = self._offers[key][offer]
        values = {
            name: _literal(name, typed, chosen.options[name])
            for name, typed in options.items()
            if typed.strip() not in ("", repr(chosen.options[name]))
        }
        if chosen.name in _PIPELINES:
            result = getattr(self._current, chosen.name)(**{**chosen.options, **values})
        else:
            result = self._current.apply(chosen.name, Match(chosen.name, chosen.nodes), values)
        self._revisions[self._position + 1 :] = [result]
        self._move(1)
        self._notice = "\n".join([f"Applied {chosen.name}.", *result.notes]).strip()

    def _on_undo(self) -> None:
        if self._position:
            self._notice = f"Undid {self._current.step.name}."
            self._move(-1)

    def _on_redo(self) -> None:
        if self._position + 1 < len(self._revisions):
            self._move(1)
            self._notice = f"Applied {self._current.step.name}."

    def _on_save(self, path: str) -> None:
        file = Path(path).resolve()
        if file.exists() and not (file in self._saved and file.read_bytes() == self._saved[file]):
            raise Error(f"{file} exists already.", advice="Choose another name.")
        save_recipe(history_recipe(self._current), file)
        self._saved[file] = file.read_bytes()
        self._notice = f"Saved {file}. Replay it with df.program(recipe={path!r})."

    def _open(self, keys: set[str]) -> None:
        if keys != self._drawing.open:
            self._drawing = replace(self._drawing, opened=keys)

    def _move(self, by: int) -> None:
        """Move through the history, and mark the nodes that are new.

        What was folded stays folded, and the rest opens as it would at first.
        """
        old = self._drawing
        self._position += by
        self._version += 1
        self._offers, self._about = {}, {}
        sdfg = self._current.sdfg
        new = Drawing(sdfg, marks=dict.fromkeys(changed(old.sdfg, sdfg)[1], "added"))
        kept = {own for own in old.outline.inside if own not in map(str, new.marks)}
        self._drawing = replace(new, opened=(set(new.open) - kept) | (kept & set(old.open)))
        self._on_select(self._selected if self._selected in new.outline.selections else "")

    def _view(self) -> dict[str, Any]:
        """Return the widget's state, as the browser needs it."""
        try:
            panel = getattr(self, f"_{self._tab}_panel")()
        except Exception as error:
            panel = f'<pre class="df-source">{escape(_described(error))}</pre>'
        status = {
            "selected": self._selected,
            "tab": self._tab,
            "target": self._target,
            "notice": self._notice,
            "failed": self._failed,
            "undo": self._position > 0,
            "redo": self._position + 1 < len(self._revisions),
            "version": self._version,
            "replies": self._replies,
        }
        index = self._current.sdfg.derived(panels.search_index)
        return {"picture": self._drawing.bare, "index": index, "panel": panel, "status": status}

    def _node_panel(self) -> str:
        sdfg, key = self._current.sdfg, self._selected
        if key not in self._about:
            self._offers[key] = list(self._offered())
            self._about[key] = panels.description(sdfg, key) + panels.volume(sdfg, key)
        return self._about[key] + panels.choices(self._offers[key], key)

    def _offered(self) -> Iterator[Offer]:
        """Yield the steps to offer for the selected node or, without one, for the whole graph."""
        node = self._drawing.outline.items.get(self._selected)
        if not self._selected:
            for name, options in _PIPELINES.items():
                yield Offer(name, getattr(self.graph, name), options)
        for name, each in sorted(REGISTRY.items()):
            for nodes in each.candidates(self._current.sdfg):
                if node in nodes or not (nodes or self._selected):
                    try:
                        refusal = self._current.explain(name, Match(name, nodes))[0].refusal
                        objections = reasons(refusal) if refusal else []
                    except Exception as error:  # of a transformation that is still being written
                        objections = [_described(error)]
                    yield Offer(name, each.function, each.options, nodes, objections)

    def _code_panel(self) -> str:
        """Show the generated code, and mark the lines that the last step changed."""
        revisions = self._revisions[max(self._position - 1, 0) : self._position + 1]
        keys = [(revision, self._target) for revision in revisions]
        self._code = {key: self._code.get(key) or key[0].code(key[1]) for key in keys}
        old, new = (self._code[key].split("\n") for key in (keys[0], keys[-1]))
        source = highlighted(self._code[keys[-1]], self._target, set(changed_lines(old, new)[1]))
        return f'<pre class="df-code" data-copy>{source}</pre>'

    def _steps_panel(self) -> str:
        source = highlighted(self.python or "# No steps yet.", "python")
        name = escape(f"{self._current.sdfg.name}.json")
        return (
            f'<h4>As Python</h4><pre class="df-source" data-copy>{source}</pre>'
            "<h4>As a recipe, with the steps before these</h4><form data-save><header>"
            f'<input name="path" aria-label="File" value="{name}" required><button>Save</button>'
            "</header></form>"
        )


def _literal(name: str, typed: str, default: Any) -> Any:
    """Parse an option's text. A bare word is a string, if the default is a string or None."""
    try:
        return ast.literal_eval(typed.strip())
    except (ValueError, SyntaxError):
        if default is None or isinstance(default, str):
            return typed.strip()
        cause = f"The option {name} is not a Python literal: {typed}"
        raise Error(cause, advice=f"Give a value such as {default!r}.") from None


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


@cache
def _widget_class() -> type:
    base, traitlets = (needed(module, "The explorer") for module in ("anywidget", "traitlets"))
    members = {name: traitlets.Any().tag(sync=True) for name in _SHOWN}
    members |= {"_esm": asset("explorer.js"), "_css": themes.embedded("graph.css", "explorer.css")}
    return type("ExplorerWidget", (base.AnyWidget,), members)
