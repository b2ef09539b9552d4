"""What the explorer says about a selection, as HTML."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dataflow.display.drawing import headline, unclamped
from dataflow.display.markup import abridged, escape, shortened
from dataflow.display.outline import Outline, Part
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG
from dataflow.ir.states import boundary

_MOST = 12  # source lines, or memlets


@dataclass(frozen=True)
class Offer:
    """A step that the explorer offers, and any reasons why its default options are refused."""

    name: str
    function: Any  # whose docstring says what it does
    options: Mapping[str, Any]
    nodes: n.Region = ()
    objections: Sequence[str] = ()


def description(sdfg: SDFG, selected: str) -> str:
    """Show a selection's text, source and memlets or, with none, the graph's arguments."""
    if not selected:
        scalars = [f"{p.name}: {p.dtype}" for p in sdfg.signature.parameters if not p.is_array]
        given = [*(text.container(unclamped(array)) for array in sdfg.arguments), *scalars]
        hint = '<p class="df-muted">Click a node to inspect it.</p>'
        return f"<h3>{escape(sdfg.name)}</h3>{hint}{_facts({'arguments': given})}"
    if selected.startswith("@"):
        return f"<h3>argument {escape(text.container(sdfg.containers[selected[1:]]))}</h3>"
    item = sdfg.derived(Outline).items[selected]
    if isinstance(item, Part):
        return f"<h3>{item.title}</h3>{_sources(n.walk(item.children))}"
    edges = [] if isinstance(item, n.Declare) else list(boundary(sdfg, item))
    facts = {
        name: [text.memlet(unclamped(memlet)) for memlet, written in edges if written == wanted]
        for name, wanted in (("reads", False), ("writes", True))
    }
    return f"<h3>{escape(headline(item))}</h3>{_sources([item])}{_facts(facts)}"


def volume(sdfg: SDFG, selected: str) -> str:
    """Show the size of a container, or the cost of running any other selection once."""
    from dataflow.analysis.symbolic_cost import cost, to_sympy  # sympy is slow to import

    def size(container: Container) -> str:
        return _facts({"bytes": [(to_sympy(container.size) * container.dtype.itemsize).factor()]})

    if not selected:
        return ""
    if selected.startswith("@"):
        return size(sdfg.containers[selected[1:]])
    item = sdfg.derived(Outline).items[selected]
    if isinstance(item, n.Declare):
        return size(item.container)
    work, moved, peak = cost(item.children if isinstance(item, Part) else (item,))
    formulas = {"bytes moved": moved, "operations": work} | ({"peak bytes": peak} if peak else {})
    return _facts({name: [shortened(str(formula), 400)] for name, formula in formulas.items()})


def choices(offers: Sequence[Offer], selected: str) -> str:
    """Show a form for each offer. A refused one has a form too, since other options may work."""
    found = ""
    for title, wanted in (("Applies here", False), ("Does not apply", True)):
        forms = [
            _form(k, x, selected) for k, x in enumerate(offers) if bool(x.objections) == wanted
        ]
        found += f"<h4>{title}</h4>{''.join(forms)}" if forms else ""
    return found


def _form(number: int, offer: Offer, selected: str) -> str:
    others = [shortened(headline(node), 60) for node in offer.nodes if str(node.id) != selected]
    partner = "".join(f' <span class="df-muted">with {escape(other)}</span>' for other in others)
    about = (inspect.getdoc(offer.function) or "").partition("\n\n")[0]
    fields = "".join(
        f'<label>{escape(name)} <input name="{escape(name)}" value="{escape(repr(default))}" '
        'spellcheck="false" autocomplete="off"></label>'
        for name, default in offer.options.items()
    )
    button = "" if offer.objections and not fields else "<button>Apply</button>"
    said = "".join(f"<p>{escape(reason)}</p>" for reason in offer.objections or [about])
    said = re.sub("`([^`<]+)`", r"<code>\1</code>", said)
    return (
        f'<form data-offer="{number}" data-name="{escape(offer.name)}" title="{escape(about)}" '
        f'class="{"df-refused" if offer.objections else "df-applies"}">'
        f"<header><span><b>{escape(offer.name)}</b>{partner}</span>{button}</header>"
        f"{said}{fields}</form>"
    )


def _sources(nodes: Iterable[n.Node]) -> str:
    lines = {(x.source.file, x.source.line): x.source for x in nodes if x.source}
    return "".join(_source(source, len(lines) == 1) for source in list(lines.values())[:_MOST])


def _source(source: Source, exactly: bool) -> str:
    start, end = source.columns if exactly else (0, 0)
    before, own, after = map(
        escape, (source.text[:start], source.text[start:end], source.text[end:])
    )
    place = f'<span class="df-muted">{escape(source.place)}</span>'
    return f'<pre class="df-source">{place}\n{before}<mark>{own}</mark>{after}</pre>'


def _facts(facts: Mapping[str, Sequence[object]]) -> str:
    entries = ""
    for name, values in facts.items():
        shown, more = abridged(list(dict.fromkeys(map(escape, values))), _MOST)
        if shown:
            entries += f"<dt>{name}</dt><dd>{'<br>'.join([*shown, *more])}</dd>"
    return f"<dl>{entries}</dl>"


def search_index(sdfg: SDFG) -> list[tuple[str, str, tuple[str, ...]]]:
    """List the key, the text and the ancestors' keys of each node, folded or not."""
    outline = sdfg.derived(Outline)
    return [
        (own, f"{headline(item)}\n{item.source or ''}".lower(), outline.around[own])
        for own, item in outline.items.items()
        if not isinstance(item, Part)
    ]
