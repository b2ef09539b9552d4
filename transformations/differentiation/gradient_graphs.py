"""Connects the reverse mode to the arguments and the results of a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, all_of, cast, constant, equal, symbol
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.pytree import (
    Leaf,
    Static,
    Structure,
)
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.arrays import for_each, packed_like
from dataflow.transformations.differentiation.cotangents import adding, cleared
from dataflow.transformations.differentiation.handles import with_growth
from dataflow.transformations.differentiation.parameters import (
    NewParameters,
)
from dataflow.transformations.differentiation.problem import Problem
from dataflow.transformations.differentiation.residuals import Sweeps
from dataflow.transformations.differentiation.results import (
    ARRAYS,
    grafted,
    tuple_of,
)
from dataflow.transformations.differentiation.reverse import ReverseMode
from dataflow.transformations.pipelines.simplify import simplify

_OTHER_TYPE = (
    "this result differs in type from another that the function may return, so no cotangent fits "
    "both; return the same types on every path"
)


def with_gradient(problem: Problem, mode: str, example: Mapping[str, int]) -> SDFG:
    """Return a graph that gives the gradient. In the mode "vjp" it also takes `cotangent`."""
    new = NewParameters(problem.form.sdfg, problem.form.names, "cotangent")
    reverse = Reverse(problem, example, new if mode == "vjp" else None)
    gradient, structures = reverse.gradient, list[Structure]()
    for value, aux in zip(problem.values, problem.auxiliary, strict=True):
        if mode == "grad":
            structures.append(tuple_of(gradient, *aux) if aux else gradient)
        elif mode == "value_and_grad":
            structures.append(tuple_of(tuple_of(value, *aux) if aux else value, gradient))
        else:
            structures.append(tuple_of(value, gradient, *aux))
    sdfg = problem.finished(
        reverse.sweeps.forward + reverse.sweeps.reverse, structures, reverse.guards
    )
    return simplify(
        new.added_to(sdfg, reverse.cotangent, problem.source) if mode == "vjp" else sdfg
    )


class Reverse:
    """Both sweeps, from the cotangent of the result to those of the arguments.

    That cotangent is 1, or else is added to the `new` parameters. `example` may give the sizes in
    the next call.
    """

    def __init__(
        self, problem: Problem, example: Mapping[str, int], new: NewParameters | None
    ) -> None:
        self.problem, form = problem, problem.form
        self._mode = ReverseMode(form, problem.callbacks, example)
        self._given: list[Expr] = []  # the leaves of the caller's cotangent
        self._declarations: list[n.Node] = []
        self._ending: list[n.Node] = []
        self._usual = max(problem.values, key=self._richness)  # a cotangent has its type
        self.cotangent = self._cotangent_parameter(new) if new else Static(None)
        self.gradient = grafted(problem.arguments, self._gradient)
        forward, reverse = self._mode.sweeps(tuple(self._seeds()))
        forward = with_growth(forward, form.arenas, form.names)
        self.sweeps = Sweeps(forward, (*self._declarations, *reverse, *self._ending))
        self.guards = self._mode.checkpoints.guards

    def has_usual_type(self, value: Structure) -> bool:
        def outline(part: Leaf | Static) -> Structure:
            if not (isinstance(part, Leaf) and self.problem.inexact(part)):
                return Static(None)
            kind, memlet = (
                self.problem.results.outputs[part.position].kind,
                self.problem.output(part.position),
            )
            return Static((kind in ARRAYS, memlet.dtype, len(memlet.shape)))

        return grafted(value, outline) == grafted(self._usual, outline)

    def _is_active(self, value: Structure) -> bool:
        outputs = map(self.problem.output, self.problem.inexact(value))
        return any(map(self.problem.form.activity.is_active, outputs))

    def _richness(self, value: Structure) -> tuple[bool, int, int]:
        """Rank a result above those that stand in for it, as 0 does for the sum of no arrays."""
        outputs = [self.problem.output(position) for position in self.problem.inexact(value)]
        ranks = sum(1 + len(output.shape) for output in outputs)
        return self._is_active(value), ranks, sum(output.dtype.itemsize for output in outputs)

    def _cotangent_parameter(self, new: NewParameters) -> Structure:
        """Add the parameters for a cotangent, which has None for what has no derivative."""
        problem = self.problem

        def parameter(part: Leaf | Static) -> Structure:
            if not (isinstance(part, Leaf) and problem.inexact(part)):
                return Static(None)
            kind, output = (
                problem.results.outputs[part.position].kind,
                problem.output(part.position),
            )
            leaf, own = new.add("result", kind, problem.form.sdfg.containers[output.container])
            self._given.append(own.whole if kind in ARRAYS else symbol(own.name, own.dtype))
            return leaf

        return grafted(self._usual, parameter)

    def _gradient(self, part: Leaf | Static) -> Structure:
        """Declare the cotangent of one parameter, and make it an output."""
        if isinstance(part, Static):
            return part
        primal, cotangents = self.problem.parameters[part.position], self._mode.cotangents
        source, names = self.problem.source, self.problem.form.names
        if not primal.is_array:
            own = cotangents.variable(primal.name, primal.dtype)
            self._declarations += [n.Allocate(own), cleared(own.whole, source)]
            return self.problem.results.add(primal.kind, cast(own.whole, primal.dtype))
        argument = self.problem.form.sdfg.containers[primal.name]
        result = own = cotangents.array(argument)
        self._declarations += [n.Allocate(own), cleared(own.whole, source)]
        if own.dtype != argument.dtype:
            result = packed_like(argument, names.fresh(own.name))

            def narrow(index: Shape) -> n.Node:
                return n.Tasklet(result[index], cast(own[index], result.dtype))

            self._ending += [n.Allocate(result), *for_each(own.shape, narrow, names, source)]
        return self.problem.results.add(Kind.ARRAY, result.whole)

    def _seeds(self) -> Iterator[n.Node]:
        """Yield the nodes that start the cotangents of what the function has returned."""
        problem = self.problem
        for site, value in enumerate(problem.values):
            if not self._is_active(value):
                continue
            outputs = [problem.output(position) for position in problem.inexact(value)]
            given = self._given or [constant(1, output.dtype) for output in outputs]
            if self._given and not self.has_usual_type(value):
                source = problem.results.sites[site].source
                nodes: list[n.Node] = [n.Check(FALSE, "TypeError", _OTHER_TYPE, source=source)]
            else:
                nodes = [x for pair in zip(outputs, given, strict=True) for x in self._seed(*pair)]
            is_alone = len(problem.values) == 1
            yield from nodes if is_alone else [n.Branch(problem.results.is_at(site), tuple(nodes))]

    def _seed(self, output: Memlet, given: Any) -> Iterator[n.Node]:
        place, source = self._mode.cotangents.of(output), self.problem.results.sites[-1].source
        if output.shape:
            fits = all_of(*map(equal, output.shape, given.shape))
            message = "the cotangent does not have the shape of the result"
            yield n.Check(fits, "ValueError", message, source=source)
        if place:
            element = given.at if output.shape else lambda _: given
            names = self.problem.form.names
            yield from for_each(
                output.shape, lambda i: adding(place.at(i), element(i), source), names, source
            )
