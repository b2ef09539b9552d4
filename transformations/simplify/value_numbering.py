"""Value numbering and forward substitution of scalars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from dataflow.analysis.aliases import memory_of
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite_regions
from dataflow.ir.effects import FENCE
from dataflow.ir.expr import Op, Symbol, is_trivial, symbol
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, loads
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term
from dataflow.transformations.framework.registry import transformation

MAX_DEPTH = 24  # of an expression: every traversal is recursive
# To bound the cost of a store, only this many recent values are tested for aliasing, and kept.
_ALIAS_QUERIES, _AVAILABLE_LOADS = 32, 256


@transformation
def propagate_values(sdfg: SDFG) -> SDFG:
    """Replace a repeated load or computation by the symbol or constant that already holds it.

    This is value numbering: common-subexpression elimination (CSE), constant propagation,
    store-to-load forwarding and the promotion of scalars to symbols. A loaded value is forgotten at
    any write that may alias it.
    """
    return sdfg.with_body(_Propagation(sdfg).region(sdfg.body, {}, {}))


@dataclass
class _Available:
    """An available value and its nodes. A stored value gets a symbol at its first reuse."""

    nodes: list[n.Node]
    value: Expr | None = None


@dataclass
class _Propagation:
    """One run of value numbering over a graph."""

    sdfg: SDFG
    replaced: dict[str, Expr] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.names = self.sdfg.fresh_names()

    def region(
        self, region: n.Region, pure: dict[Expr, _Available], loaded: dict[Expr, _Available]
    ) -> list[n.Node]:
        """Rewrite a region, given the available values: `pure` ones, and `loaded` from memory."""
        loaded = dict(loaded)
        result, own = [], []
        for node in region:
            if not self.replaced.keys().isdisjoint(node.own_names):
                node = node.map_terms(lambda term: term.substitute(self.replaced))
            if isinstance(node, n.Scope | n.While):  # a later iteration sees this one's writes
                loaded = self.surviving(loaded, node)
            node = node.map_values(partial(self.reused, pure, loaded))
            if isinstance(node, n.Tasklet) and (there := loaded.get(node.output)):
                if there.value == node.value:
                    continue
            node = node.map_regions(partial(self.region, pure=pure, loaded=loaded))
            loaded = self.surviving(loaded, node)
            if isinstance(node, n.Let) and is_trivial(node.value):
                self.replaced[node.name] = node.value
                continue
            result.append(held := _Available([node]))
            if isinstance(node, n.Let):
                held.value = node.symbol
                if not node.inputs and node.value not in pure:
                    pure[node.value] = held
                    own.append(node.value)
                elif node.inputs and self.is_direct(node.inputs):
                    loaded[node.value] = held
            elif isinstance(node, n.Tasklet) and self.is_direct([node.output]):
                loaded[node.output] = held
        for value in own:
            del pure[value]
        return [node for held in result for node in held.nodes]

    def reused(
        self, pure: dict[Expr, _Available], loaded: dict[Expr, _Available], expr: Expr
    ) -> Expr:
        """Replace each available subexpression by the symbol that holds it."""
        if isinstance(expr, Op):
            expr = expr.rebuild(partial(self.reused, pure, loaded))
        held = isinstance(expr, Op | Memlet) and (pure.get(expr) or loaded.get(expr))
        return self.value_of(held) if held else expr

    def value_of(self, held: _Available) -> Expr:
        """Return the symbol or constant for an available value, and name it if necessary."""
        if held.value is None:
            (store,) = held.nodes
            assert isinstance(store, n.Tasklet)
            held.value = store.value
            if not is_trivial(store.value):
                name = self.names.fresh(store.output.container)
                let = n.Let(name, store.value, source=store.source)
                held.nodes, held.value = [let, store.but(value=let.symbol)], let.symbol
        return held.value

    def is_direct(self, memlets: Iterable[Memlet]) -> bool:
        """Return whether the memlets are plain accesses: not through a view, and without WCR."""
        declared = self.sdfg.declarations
        return not any(m.wcr or isinstance(declared.get(m.container), n.View) for m in memlets)

    def surviving(self, loaded: dict[Expr, _Available], node: n.Node) -> dict[Expr, _Available]:
        """Return the loaded values that are still available after a node."""
        if node.has(*FENCE):
            return {}
        if not (loaded and node.writes):
            return loaded
        written = memory_of(self.sdfg, node.writes)
        clobbered = [value for value in loaded if not value.names.isdisjoint(written)]
        killed = clobbered[:-_ALIAS_QUERIES] + [
            value
            for value in clobbered[-_ALIAS_QUERIES:]
            if not _misses(node, loads(value), written)
        ]
        killed += islice(loaded, max(len(loaded) - _AVAILABLE_LOADS, 0))
        survivors = dict(loaded)
        for value in killed:
            survivors.pop(value, None)
        return survivors


def _misses(node: n.Node, memlets: list[Memlet], written: set[str]) -> bool:
    """Return whether a node stores one element, a non-zero constant away from each memlet."""
    return isinstance(node, n.Tasklet | n.Accumulate) and all(
        memlet.container == node.output.container
        and any((i - j).constant for i, j in zip(memlet.index, node.output.index, strict=True))
        for memlet in memlets
        if memlet.container in written
    )


@transformation
def inline_symbols(sdfg: SDFG) -> SDFG:
    """Substitute a symbol's expression at its only use, if that is in the same region.

    This is forward substitution. Safe when nothing in between may write what the expression reads.
    """
    if not (lets := {node.name for node in sdfg.walk() if isinstance(node, n.Let)}):
        return sdfg
    uses = Counter(name for node in sdfg.walk() for name in node.own_names & lets)

    def inline(region: n.Region) -> Iterable[n.Node]:
        kept: dict[int, n.Node] = {}
        waiting: dict[str, tuple[int, Expr]] = {}
        for position, node in enumerate(region):
            for name in sorted(node.own_names & waiting.keys()):
                where, value = waiting.pop(name)
                inlined = node.map_values(partial(_replace_operand, name=name, value=value))
                if _occurrences(node, name) == 1 and name not in inlined.own_names:
                    node = inlined
                    del kept[where]
            kept[position] = node
            if node.has(*FENCE):
                waiting = {}
            elif waiting and (written := memory_of(sdfg, node.writes)):
                waiting = {
                    name: entry
                    for name, entry in waiting.items()
                    if written.isdisjoint(memory_of(sdfg, entry[1].names))
                }
            if isinstance(node, n.Let) and uses[node.name] == 1:
                if getattr(node.value, "depth", 0) < MAX_DEPTH:
                    waiting[node.name] = position, node.value
        return kept.values()

    return sdfg.with_body(rewrite_regions(sdfg.body, inline, n.Let))


def _replace_operand(expr: Expr, name: str, value: Expr) -> Expr:
    """Replace a symbol where it is an operand. Inside an index it must stay a symbol."""
    if isinstance(expr, Op) and name in expr.names:
        return expr.rebuild(lambda arg: _replace_operand(arg, name, value))
    return value if expr == symbol(name, value.dtype) else expr


def _occurrences(term: Term, name: str) -> int:
    """Count the uses of a symbol in a term, but not in the nodes inside it."""
    if isinstance(term, Index | Symbol) or name not in term.names:
        return name in term.names
    return sum(_occurrences(part, name) for part in term.parts if not isinstance(part, n.Node))
