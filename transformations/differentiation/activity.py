"""Activity analysis: which symbols and containers need a derivative.

A name is varied if it depends differentiably on an input, useful if an output depends on it so, and
active if both. The analysis is flow-insensitive, and needs a graph without views and handles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from dataflow.errors import Refused, Source
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import Op, Symbol
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.routines import Family
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.formulas import is_inexact
from dataflow.transformations.differentiation.operator_rules import differentiable_operands

# They move the bits of a float through integers. Arithmetic on those, as in `frexp`, ends the flow.
_ON_BITS = frozenset(
    ["select", "cast", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
)


@lru_cache(4096)
def sources(expr: Expr) -> frozenset[str]:
    """Return the names on whose values an expression depends differentiably, or bit by bit."""
    match expr:
        case Memlet(name) | Symbol(name):
            return frozenset([name])
        case Index() if expr.symbol:
            return frozenset([expr.symbol])
        case Op("bitcast", (arg,)):
            return sources(arg)
        case Op(operator, args, dtype) if is_inexact(dtype):
            places = differentiable_operands(operator, args)
            return frozenset().union(*(sources(args[k]) for k in places))
        case Op(operator, args) if operator in _ON_BITS:
            return frozenset().union(*(sources(x) for x in args if x.dtype.kind in "iu"))
    return frozenset()


class Activity:
    """The varied, the useful and the active names of a region."""

    def __init__(
        self, sdfg: SDFG, region: n.Region, inputs: Iterable[str], outputs: Iterable[str]
    ) -> None:
        users: dict[str, set[str]] = defaultdict(set)
        operands: dict[str, set[str]] = defaultdict(set)
        for node in n.walk(region):
            read, made = _flow(sdfg, node)
            for name in frozenset().union(*map(sources, read)):
                users[name].update(made)
                for each in made:
                    operands[each].add(name)
        self.varied, self.useful = _reached(users, inputs), _reached(operands, outputs)
        self.active = self.varied & self.useful

    def is_active(self, expr: Expr) -> bool:
        return not self.active.isdisjoint(sources(expr))

    def require_differentiable(self, containers: Mapping[str, Container], body: n.Region) -> None:
        """Refuse a region in which an active value passes through its bits."""
        for node in n.walk(body):
            if node.regions or self.active.isdisjoint([node.defines, *node.writes]):
                continue
            for term in node.walk():
                if isinstance(term, Memlet) and term.component is None:
                    is_recast = term.dtype != containers[term.container].dtype
                else:
                    is_recast = isinstance(term, Op) and term.operator == "bitcast"
                if is_recast and isinstance(term, Expr) and self.is_active(term):
                    raise no_derivative("A value that is read as another dtype", node.source)


def results_of(sdfg: SDFG, call: n.HostCall) -> tuple[Memlet, ...]:
    """Return what a call computes. The user's code may change its operands too, but must not."""
    if not call.has(Effect.RUNS_USER_CODE):
        return call.written
    count = getattr(sdfg.signature.callbacks[call.function], "result_count", len(call.written))
    return call.written[len(call.written) - count :]


def operands_of(sdfg: SDFG, call: n.HostCall) -> tuple[Expr, ...]:
    """Return what a call computes its results from, with the arrays that it updates."""
    count = getattr(sdfg.signature.callbacks.get(call.function), "result_count", 0)
    updated = () if call.callee.family is Family.FFT else call.written[: len(call.written) - count]
    return (*call.arrays, *call.scalars, *updated)


def _flow(sdfg: SDFG, node: n.Node) -> tuple[Collection[Expr], list[str]]:
    """Return the values that a node itself reads, and the names that it computes from them."""
    match node:
        case n.Let(name, value):
            return [value], [name]
        case n.Tasklet(output, value) | n.Accumulate(output, value) | n.Fill(output, value):
            return [value], [output.container]
        case n.Copy() | n.Library():
            return node.inputs, [node.output.container]
        case n.HostCall():
            made = [x.container for x in results_of(sdfg, node) if is_inexact(x.dtype)]
            return operands_of(sdfg, node), made
    return (), []


def _reached(edges: Mapping[str, set[str]], start: Iterable[str]) -> set[str]:
    found, pending = set[str](), list(start)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += edges.get(name, ())
    return found


def no_derivative(what: str, source: Source | None, advice: str = "") -> Refused:
    """Make the refusal for an operation between the argument and the result that has no rule."""
    cause = f"{what} lies between the argument and the result, and has no derivative."
    return Refused(cause, source, advice or "Give it a rule, with `df.callback(f, vjp=...)`.")
