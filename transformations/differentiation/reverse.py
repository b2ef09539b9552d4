"""Reverse mode: a forward sweep that keeps residuals, and a reverse sweep that sums cotangents.

Each active container has a cotangent of its shape. A write takes the cotangent of the element and
clears it, and a read adds to it. The reverse of a node is first written as if it ran right after
it. Each region around it then makes the values that it reads available further away.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

from dataflow.analysis.bounds import Facts, entry_facts
from dataflow.analysis.legality import perfect_nest
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rectangular, split
from dataflow.ir.expr import Symbol, cast, is_index_condition, negate
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import transposes
from dataflow.transformations.differentiation.activity import Activity, operands_of, results_of
from dataflow.transformations.differentiation.adjoint_maps import AdjointMap
from dataflow.transformations.differentiation.callback_rules import pull_back, rule_of
from dataflow.transformations.differentiation.checkpoints import Checkpoints
from dataflow.transformations.differentiation.control_flow import DoWhile
from dataflow.transformations.differentiation.cotangents import (
    ChainRule,
    Cotangents,
    added,
    adding,
    cleared,
    signed,
)
from dataflow.transformations.differentiation.matrices import Builder
from dataflow.transformations.differentiation.normal_form import NormalForm
from dataflow.transformations.differentiation.reductions import updating
from dataflow.transformations.differentiation.residuals import (
    Context,
    Enclosure,
    Residuals,
    Split,
    Sweeps,
)
from dataflow.transformations.differentiation.routine_rules import Call, emit_tangents, transposed
from dataflow.transformations.differentiation.tapes import BranchTape, Tape
from dataflow.transformations.loops.parallelize import as_loops
from dataflow.transformations.simplify.dead_code import backward_slice

Pending = dict[Symbol, Expr]  # what the reverse of a region has so far for each symbol's cotangent


class ReverseMode:
    """Builds the two sweeps of a graph in normal form."""

    def __init__(
        self, form: NormalForm, callbacks: dict[str, Any], example: Mapping[str, int]
    ) -> None:
        self.form, self.sdfg, self.names, self.callbacks = form, form.sdfg, form.names, callbacks
        self.cotangents, self.active = Cotangents(form.names, form.activity), form.activity.active
        self.arenas = {arena.array.name: arena for arena in form.arenas}
        loops = (x for x in self.sdfg.walk() if isinstance(x, n.Loop | n.While | n.Map))
        self.varying = frozenset().union(*(loop.inner_names for loop in loops))
        self.checkpoints = Checkpoints(self.sdfg, self.names, self._split, self.arenas, example)

    def sweeps(self, seeds: n.Region) -> Sweeps:
        """Return both sweeps. `seeds` start the reverse, by adding to the results' cotangents.

        The caller declares and clears the cotangents of the parameters.
        """
        context = Context(entry_facts(self.sdfg), {x.name: x for x in self.sdfg.arguments})
        steps = self._steps(self.sdfg.body, context, seeds)
        forward, reverse = self._residuals(steps, context, Enclosure()).in_place()
        return Sweeps(tuple(_as_updates(forward)), tuple(_as_updates(reverse)))

    def _residuals(self, steps: list[Sweeps], context: Context, scope: Enclosure) -> Residuals:
        return Residuals(self.sdfg, self.names, steps, context, scope, self.arenas)

    def _split(self, steps: list[Sweeps], context: Context, scope: Enclosure) -> Split:
        return self._residuals(steps, context, scope).split()

    def _body(self, region: n.Region, context: Context, scope: Enclosure) -> Split:
        """Differentiate the body of a scope, which stands in `context`."""
        return self._split(self._inner_steps(region, context, scope), context, scope)

    def _inner_steps(self, region: n.Region, context: Context, scope: Enclosure) -> list[Sweeps]:
        written = frozenset().union(*(node.writes for node in region))
        inner = context.but(
            facts=context.facts.within(scope.axes),
            volatile=context.volatile | written if scope.repeats else context.volatile,
            dead=frozenset() if scope.repeats else context.dead,
            is_in_loop=context.is_in_loop or scope.repeats or scope.is_parallel,
        )
        return self._steps(region, inner)

    def _steps(self, region: n.Region, context: Context, seeds: n.Region = ()) -> list[Sweeps]:
        """Return the sweeps of each node of a region, in forward order."""
        local = {x.container.name: x.container for x in region if isinstance(x, n.Allocate)}
        context = context.but(containers={**context.containers, **local})
        facts = accumulate(region, Facts.after, initial=context.facts)
        first_user: dict[str, n.Node] = {}
        for node in region:
            for name in (node.reads | node.writes) & local.keys():
                first_user.setdefault(name, node)
        steps, pending, volatile = [Sweeps((), seeds)], Pending(), context.volatile
        for node, known in reversed(list(zip(region, facts, strict=False))):
            dead = context.dead | {x for x in _written_once(node) if first_user.get(x) is node}
            here = context.but(facts=known, volatile=volatile, dead=dead)
            steps += reversed(self._node(node, here, pending))
            volatile |= node.writes
        variables = {x: self.cotangents.variable(x.name, x.dtype).whole for x in pending}
        source = region[0].source if region else None
        steps.append(Sweeps((), tuple(adding(variables[x], pending[x], source) for x in pending)))
        return self._with_declarations(region, steps)[::-1]

    def _with_declarations(self, region: n.Region, steps: list[Sweeps]) -> list[Sweeps]:
        """Allocate and clear each local cotangent, before the first reverse step that uses it."""
        shadows = self.cotangents.shadows
        waiting = {shadows[x.defines]: x for x in region if x.defines in shadows}

        # An arena's size is final only at the start of the reverse sweep.
        arenas = [name for name, x in waiting.items() if x.defines in self.arenas]

        def declared(step: Sweeps) -> Sweeps:
            nodes: list[n.Node] = []
            while arenas:
                nodes += self._declaration(waiting.pop(arenas.pop()))
            for node in step.reverse:
                for name in sorted(node.names & waiting.keys()):
                    nodes += self._declaration(waiting.pop(name))
                nodes.append(node)
            return Sweeps(step.forward, tuple(nodes))

        return list(map(declared, steps))

    def _declaration(self, primal: n.Node) -> Iterator[n.Node]:
        if isinstance(primal, n.Let):
            shadow = self.cotangents.variable(primal.name, primal.value.dtype)
        elif arena := self.arenas.get(primal.defines or ""):
            yield (size := n.Let(self.names.fresh("used"), arena.used))
            shadow = self.cotangents.array(arena.array.but(shape=(Index.of(size.name),)))
        else:
            assert isinstance(primal, n.Allocate)
            shadow = self.cotangents.array(primal.container)
        yield from (n.Allocate(shadow), cleared(shadow.whole, primal.source))

    def _node(self, node: n.Node, context: Context, pending: Pending) -> list[Sweeps]:
        if self.active.isdisjoint([node.defines, *(node.writes - node.inner_names)]):
            return [Sweeps((node,), ())]
        match node:
            case n.Let():
                return [self._definition(node, pending)]
            case n.Tasklet() | n.Accumulate():
                return [self._store(node, context, pending)]
            case n.Library() | n.HostCall():
                return self._call(node, context, pending)
            case n.Branch():
                return [self._branch(node, context)]
            case n.Map():
                return self._map(node, context)
            case n.Loop():
                body = self._body(node.body, context, Enclosure(node.axes, repeats=True))
                return self.checkpoints.of_loop(node, body, context)
            case n.Nested():
                loop = DoWhile.of(node)
                body = self._body(loop.body, context, Enclosure(repeats=True))
                return self.checkpoints.of_while(loop, body, context)
        return [Sweeps((node,), ())]

    def _definition(self, let: n.Let, pending: Pending) -> Sweeps:
        assert isinstance(let.symbol, Symbol)
        cotangent = pending.pop(let.symbol, None)
        if let.name in self.cotangents.shadows:
            summed = self.cotangents.variable(let.name, let.value.dtype).whole
            cotangent = added(cotangent, cast(summed, let.value.dtype))
        if cotangent is None:
            return Sweeps((let,), ())
        chain = ChainRule(self.cotangents, let.source)
        value = chain.forward.value(let.value, self.form.activity)
        found = chain.contributions(let.value, chain.reverse.named(cotangent))
        updates = list(self._updates(found, chain, pending))
        return Sweeps((*chain.forward.lets, let.but(value=value)), (*chain.reverse.lets, *updates))

    def _store(self, node: n.Tasklet | n.Accumulate, context: Context, pending: Pending) -> Sweeps:
        place, chain = self.cotangents.of(node.output), ChainRule(self.cotangents, node.source)
        assert place
        is_active = self.form.activity.is_active(node.value)
        value = chain.forward.value(node.value, self.form.activity) if is_active else node.value
        taken = cast(signed(place, place), node.value.dtype)
        cotangent = chain.reverse.named(taken) if is_active else None
        found = chain.contributions(node.value, cotangent) if cotangent else {}
        updates: list[n.Node] = []
        if isinstance(node, n.Tasklet) and node.output.container not in context.dead:
            if (own := found.pop(node.output, None)) is None:
                updates.append(cleared(place, node.source))
            elif own != cotangent:  # else it only adds to the element
                updates.append(
                    n.Tasklet(place, signed(place, cast(own, place.dtype)), source=node.source)
                )
        updates += self._updates(found, chain, pending)
        forward = *chain.forward.lets, node.but(value=value)
        return Sweeps(forward, (*chain.reverse.lets, *updates))

    def _updates(
        self, found: Mapping[Expr, Expr], chain: ChainRule, pending: Pending
    ) -> Iterator[n.Node]:
        """Add contributions to the cotangents of symbols, and yield the updates for elements."""
        for leaf, value in found.items():
            if isinstance(leaf, Symbol):
                pending[leaf] = chain.reverse.named(added(pending.get(leaf), value))
            elif isinstance(leaf, Memlet) and (place := self.cotangents.of(leaf)):
                yield adding(place, value, chain.source)

    def _branch(self, node: n.Branch, context: Context) -> Sweeps:
        test: n.Region = ()
        if not is_index_condition(condition := node.condition):
            test = (let := n.Let(self.names.fresh("test"), condition, source=node.source),)
            condition = let.symbol
        varying, arms = self.varying if context.is_in_loop else None, []
        tapes = [BranchTape(self.names, x, varying) for x in (condition, negate(condition))]
        for region, tape in zip(node.regions, tapes, strict=True):
            inside = context.but(facts=context.facts.inside(node, region))
            arms.append(tape.recorded(self._body(region, inside, Enclosure())))
        there, back = (n.Branch(condition, *x, source=node.source) for x in zip(*arms, strict=True))
        reverse = clone([back], self.names) if back.children else ()
        first, second = tapes
        forward = (*test, *first.before, *second.before, there, *first.after, *second.after)
        return Sweeps(forward, reverse)

    def _map(self, node: n.Map, context: Context) -> list[Sweeps]:
        """Reverse a map. If its iterations have tapes, each runs again just before its reverse."""
        nest = _rectangular_nest(split(node, rectangular(node.axes)))
        axes = tuple(axis for level in nest for axis in level.axes)
        scope = Enclosure(axes, is_parallel=True)
        steps = self._inner_steps(nest[-1].body, context, scope)
        body = self._split(steps, context, scope)
        adjoint = AdjointMap(self.sdfg, self.names, context.facts, axes, node.source)
        if node.contains(n.Loop, n.While) and any(isinstance(x, n.Declare) for x in body.kept):
            joined = self._residuals(steps, context.but(volatile=frozenset()), scope).in_place()
            if found := self.checkpoints.on_copies(joined, context):
                restore, both, _ = found
                return [Sweeps((), (*restore, *adjoint.nodes(both))), Sweeps((node,), ())]
        tape = Tape(self.names, axes)
        forward, reverse = tape.recorded(body)
        for level in reversed(nest):
            level = level.but(body=forward)
            forward = (as_loops(level) if tape.is_sequential else level,)
        back = tuple(adjoint.nodes(reverse)) if reverse else ()
        return [Sweeps((*tape.before, *forward, *tape.after), back)]

    def _call(
        self, node: n.Library | n.HostCall, context: Context, pending: Pending
    ) -> list[Sweeps]:
        builder, shadow = Builder(self.names, self.callbacks, node.source), self.cotangents.of
        results = results_of(self.sdfg, node) if isinstance(node, n.HostCall) else node.outputs
        stale = (shadow(x) for x in results if x.container not in context.dead)
        clearing = [cleared(place, node.source) for place in stale if place]
        adjoint = partial(AdjointMap, self.sdfg, self.names, context.facts, source=node.source)
        add = transposes.adder(builder, adjoint)
        if isinstance(node, n.Library):
            transposes.of_product(builder, node, shadow, add)
        elif not any(map(self.form.activity.is_active, operands_of(self.sdfg, node))):
            pass
        elif rule_of(self.callbacks[node.function]):
            chain, updates = ChainRule(self.cotangents, node.source), list[n.Node]()
            for operand, cotangent in pull_back(builder, node, self.form.activity, shadow):
                if isinstance(operand, Memlet) and (place := shadow(operand)):
                    add(place, builder.array(cotangent))
                else:
                    found = chain.contributions(operand, chain.reverse.named(cotangent))
                    updates += self._updates(found, chain, pending)
            reverse = (*builder.nodes, *chain.reverse.lets, *updates, *clearing)
            return [Sweeps((*chain.forward.lets, node), reverse)]
        elif linear := transposed(Call(node, builder, shadow)):
            place = shadow(linear[0])
            assert place
            add(place, linear[1])
        else:
            return [Sweeps((node,), self._transposed_rule(node, context))]
        return [Sweeps((node,), (*builder.nodes, *clearing))]

    def _transposed_rule(self, node: n.HostCall, context: Context) -> n.Region:
        """Reverse the rule for a routine's tangents, which stand for its operands' cotangents."""
        builder = Builder(self.names, self.callbacks, node.source)
        used = sorted((node.reads | node.writes) & self.active)
        tangents = {name: self.names.fresh(name) for name in used}

        def tangent(memlet: Memlet) -> Memlet | None:
            name = tangents.get(memlet.container)
            return memlet.but(container=name) if name else None

        emit_tangents(Call(node, builder, tangent), tangent)
        rule = tuple(builder.nodes)
        inputs = [tangents[x.container] for x in node.arrays if x.container in tangents]
        outputs = {tangents[name] for name in node.writes & tangents.keys()}
        activity = Activity(self.sdfg, rule, inputs, outputs)
        activity.active |= outputs
        linear = ReverseMode(replace(self.form, activity=activity), self.callbacks, {})
        linear.cotangents.shadows |= {own: self.cotangents.name(x) for x, own in tangents.items()}
        dead = frozenset(tangents[name] for name in context.dead & tangents.keys())
        inner = context.but(volatile=frozenset(), dead=dead)
        forward, reverse = linear._residuals(
            linear._steps(rule, inner), inner, Enclosure()
        ).in_place()
        needed = frozenset().union(*(x.names for x in reverse))
        checks = [x for x in forward if isinstance(x, n.Check)]
        return (*checks, *backward_slice(self.sdfg.with_body(forward), needed).body, *reverse)


def _written_once(node: n.Node) -> set[str]:
    """Return the containers that a node has one store to, and does not read."""
    stores = Counter(memlet.container for x in n.walk([node]) for memlet in x.outputs)
    return {name for name, count in stores.items() if count == 1} - node.reads


def _rectangular_nest(node: n.Map) -> list[n.Map]:
    """List the perfectly nested maps whose bounds do not depend on one another."""
    levels = [
        x
        for x in takewhile(lambda x: isinstance(x, n.Map), perfect_nest(node))
        if isinstance(x, n.Map)
    ]
    while rectangular(axes := [axis for level in levels for axis in level.axes]) < len(axes):
        levels.pop()
    return levels


def _as_updates(
    region: Iterable[n.Node], reduced: frozenset[str] = frozenset()
) -> Iterator[n.Node]:
    """Turn each accumulation that no reduction around it collects into a plain update."""
    for node in region:
        if isinstance(node, n.Accumulate) and node.output.container not in reduced:
            yield updating(node)
        else:
            inner = reduced.union(getattr(node, "accumulators", ()))
            yield node.map_regions(lambda nodes, inner=inner: _as_updates(nodes, inner))  # type: ignore[misc]
