"""Loop versioning for math functions: finds whether any operand in a map needs the slow path.

Huge angles need a costly reduction, and whole or half exponents take products. Vector code would
pay for both methods in every lane. Whether a map has any such operand can be found first, by the
slice of its body that computes the operands and stores nothing, or else while the fast loop runs.
"""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.dependences import has_hidden_order
from dataflow.elementary.powers import LARGEST_SMALL_EXPONENT
from dataflow.elementary.reduction import HUGE
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Const, Op, all_of, apply, constant
from dataflow.ir.memory import Combiner, Container, Memlet, loads
from dataflow.ir.operators import PERIODIC
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term

FOUND = Container("rare operand found", BOOL).whole  # a variable that is in no graph
_ANY = Combiner.of("logical_or", BOOL)


def rarity_tests(term: Term) -> Iterator[Expr]:
    """For each call in a term that has two methods, the condition for the rare one."""
    for call in term.walk():
        if not isinstance(call, Op) or (dtype := call.dtype).kind != "f":
            continue
        operand = call.args[-1]
        if call.operator in PERIODIC:
            limit = constant(HUGE[max(8 * dtype.itemsize, 32)], dtype)
            yield apply("greater", apply("absolute", operand), limit)
        elif call.operator == "power" and not isinstance(operand, Const):
            limit, twice = constant(LARGEST_SMALL_EXPONENT, dtype), apply("add", operand, operand)
            is_small = apply("less_equal", apply("absolute", operand), limit)
            yield all_of(is_small, apply("equal", apply("rint", twice), twice))


def has_rare_method(term: Term | None) -> bool:
    return term is not None and next(rarity_tests(term), None) is not None


def search_for_rare_operands(sdfg: SDFG, node: n.Map) -> n.Reduce | None:
    """A map that accumulates into FOUND, if the operands can be computed ahead."""
    try:
        body = _without_unused(_Slicer(sdfg, node).region(node.body, {}))
    except _Unknown:
        return None
    return n.Reduce(node.axes, body, node.schedule, (FOUND.container,))


def flagging_rare_operands(sdfg: SDFG, node: n.Map) -> n.Reduce | None:
    """The map itself, also accumulating into FOUND, if it can run again when that is set.

    Unlike a search ahead, this reads the operands while there is arithmetic to hide the wait. It
    is only for huge angles: small exponents are too common to compute twice.
    """
    written = memory_of(sdfg, node.writes - node.inner_names)
    is_idempotent = not node.accumulated and written.isdisjoint(memory_of(sdfg, node.reads))
    powers = (x for x in node.walk() if isinstance(x, Op) and x.operator == "power")
    if not is_idempotent or any(not isinstance(x.args[1], Const) for x in powers):
        return None
    if any(child.children for child in node.body) or has_hidden_order(sdfg, node):
        return None
    body: list[n.Node] = []
    for child in node.body:
        body += (n.Accumulate(FOUND, test, _ANY) for test in dict.fromkeys(rarity_tests(child)))
        body.append(child)
    return n.Reduce(node.axes, tuple(body), node.schedule, (FOUND.container,))


class _Unknown(Exception):
    """A value cannot be computed without running the map."""


class _Slicer:
    """Copies a body, with the values that it stores forwarded to the loads that follow."""

    def __init__(self, sdfg: SDFG, node: n.Map) -> None:
        self.sdfg, self.names = sdfg, sdfg.fresh_names()
        self.changed = memory_of(sdfg, frozenset(node.accumulated))  # containers
        self.unknown: set[str] = set()  # symbols

    def forwarded(self, expr: Expr, stored: dict[Expr, Expr]) -> Expr:
        if expr in stored:
            return stored[expr]
        if isinstance(expr, Op):
            return expr.rebuild(lambda part: self.forwarded(part, stored))
        if self.unknown & expr.names or any(m.container in self.changed for m in loads(expr)):
            raise _Unknown
        return expr

    def region(self, region: n.Region, stored: dict[Expr, Expr]) -> n.Region:
        copied: list[n.Node] = []
        for node in region:
            if node.errors or node.exits or has_rare_method(n.combiner_of(node)):
                raise _Unknown
            own = (part for part in node.parts if not isinstance(part, n.Node))
            for test in dict.fromkeys(test for part in own for test in rarity_tests(part)):
                copied.append(n.Accumulate(FOUND, self.forwarded(test, stored), _ANY))
            if any(map(has_rare_method, node.children)):
                if not isinstance(node, n.Branch):
                    raise _Unknown
                condition = self.forwarded(node.condition, stored)
                arms = (self.region(arm, dict(stored)) for arm in node.regions)
                copied.append(n.Branch(condition, *arms))
            copied += self.effect(node, stored)
        return tuple(copied)

    def effect(self, node: n.Node, stored: dict[Expr, Expr]) -> list[n.Let]:
        """Note what a node defines or stores, and give a Let for that value if it is known."""
        lets = []
        try:
            if isinstance(node, n.Let):
                lets.append(node.but(value=self.forwarded(node.value, stored)))
            elif isinstance(node, n.Tasklet | n.Accumulate):
                combiner = n.combiner_of(node)
                value = combiner(node.output, node.value) if combiner else node.value
                lets.append(n.Let(self.names.fresh("stored"), self.forwarded(value, stored)))
        except _Unknown:
            pass
        if node.defines and not lets:
            self.unknown.add(node.defines)
        written = memory_of(self.sdfg, node.writes)
        self.changed |= written
        for memlet in [m for m in stored if isinstance(m, Memlet) and m.container in written]:
            del stored[memlet]
        if lets and node.outputs:
            stored[node.outputs[0]] = lets[0].symbol
        return lets


def _without_unused(region: n.Region) -> n.Region:
    kept: list[n.Node] = []
    used: set[str] = set()
    for node in reversed(region):
        if not isinstance(node, n.Let) or node.name in used:
            kept.append(node := node.map_regions(_without_unused))
            used |= node.names
    return tuple(reversed(kept))
