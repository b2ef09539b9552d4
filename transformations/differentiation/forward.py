"""Forward mode: each active symbol and container gets a tangent, computed beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, Symbol, apply
from dataflow.ir.memory import Memlet
from dataflow.ir.names import stem
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import operator_rules as rules
from dataflow.transformations.differentiation.activity import operands_of, results_of
from dataflow.transformations.differentiation.formulas import zero
from dataflow.transformations.differentiation.matrices import Builder
from dataflow.transformations.differentiation.naming import Naming
from dataflow.transformations.differentiation.normal_form import NormalForm
from dataflow.transformations.differentiation.routine_rules import Call, emit_tangents


class ForwardMode:
    """Adds tangents to a graph in normal form. Those of the inputs are named in `given`."""

    def __init__(
        self, form: NormalForm, given: Mapping[str, str], callbacks: dict[str, Any]
    ) -> None:
        self.form, self.names, self.activity = form, form.names, form.activity
        self.callbacks = callbacks
        own = sorted(self.activity.active - given.keys())
        self.tangents = {name: self.names.fresh(f"{stem(name)}_tangent") for name in own}
        self.tangents |= given

    def shadow(self, memlet: Memlet) -> Memlet | None:
        """Return the tangent of some elements, or None if they are passive."""
        is_active = memlet.container in self.activity.active
        return memlet.but(container=self.tangents[memlet.container]) if is_active else None

    def region(self, region: n.Region) -> Iterator[n.Node]:
        for node in region:
            is_active = not self.activity.active.isdisjoint([node.defines, *node.writes])
            if node.regions:
                yield self._compound(node)
            else:
                yield from self._statement(node) if is_active else [node]

    def _compound(self, node: n.Node) -> n.Node:
        if isinstance(node, n.Reduce):
            active = (x for x in node.accumulators if x in self.activity.active)
            node = node.but(accumulators=(*node.accumulators, *(self.tangents[x] for x in active)))
        return node.map_regions(self.region)

    def _statement(self, node: n.Node) -> Iterator[n.Node]:
        builder = Builder(self.names, self.callbacks, node.source)
        match node:
            case n.Allocate(container):
                yield from (
                    node,
                    node.but(container=container.but(name=self.tangents[container.name])),
                )
            case n.Let(_, value) | n.Tasklet(_, value) | n.Accumulate(_, value):
                naming = Naming(self.names, node.source)
                primal = naming.value(value, self.activity)
                tangent = self._tangent(value, naming) or zero(value.dtype)
                yield from naming.lets
                yield node.but(value=primal)
                if isinstance(node, n.Let):
                    yield node.but(name=self.tangents[node.name], value=tangent)
                else:
                    yield node.but(output=self.shadow(node.output), value=tangent)
            case n.Library(_, output, operands):
                left, right = map(builder.array, operands)
                changes = [x and builder.array(x) for x in map(self.shadow, operands)]
                terms = [changes[0] @ right] if changes[0] else []
                terms += [left @ changes[1]] if changes[1] else []
                nothing = builder.array(output).map(lambda x: zero(x.dtype))
                total = reduce(type(left).__add__, terms or [nothing])
                builder.store(output.but(container=self.tangents[output.container]), total)
                yield from (node, *builder.nodes)
            case n.HostCall():
                yield node
                if any(map(self.activity.is_active, operands_of(self.form.sdfg, node))):
                    emit_tangents(Call(node, builder, self.shadow), self.shadow)
                    yield from builder.nodes
                    return
                for place in filter(None, map(self.shadow, results_of(self.form.sdfg, node))):
                    yield n.Fill(place, zero(place.dtype), source=node.source)

    def _tangent(self, expr: Expr, naming: Naming) -> Expr | None:
        """Return the tangent of an expression, or None if it is zero."""
        if not self.activity.is_active(expr):
            return None
        if isinstance(expr, Symbol):
            return expr.but(name=self.tangents[expr.name])
        if isinstance(expr, Memlet):
            return naming.named(expr.but(container=self.tangents[expr.container]))
        assert isinstance(expr, Op)
        terms = []
        for place in rules.differentiable_operands(expr.operator, expr.args):
            if tangent := self._tangent(expr.args[place], naming):
                slope = naming.derivative(expr, place, self.activity)
                if isinstance(slope, Expr):
                    terms.append(rules.scaled(tangent, slope))
                else:
                    terms.append(slope.apply(tangent))
        return naming.named(reduce(lambda x, y: apply("add", x, y), terms))
