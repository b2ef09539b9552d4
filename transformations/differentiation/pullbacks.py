"""Cuts a derivative into two graphs, so that its reverse sweep can run later, and often."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace

from dataflow.ir import nodes as n
from dataflow.ir.expr import symbol
from dataflow.ir.index import INT64
from dataflow.ir.memory import Container, dense_strides
from dataflow.ir.pytree import Group, Static, Structure
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Signature
from dataflow.transformations.differentiation.gradient_graphs import Reverse
from dataflow.transformations.differentiation.parameters import NewParameters
from dataflow.transformations.differentiation.problem import Problem
from dataflow.transformations.differentiation.results import tuple_of
from dataflow.transformations.pipelines.simplify import simplify


def with_pullback(problem: Problem, example: Mapping[str, int]) -> SDFG:
    """Return a graph that gives the result, any auxiliary data, a second graph and its residuals.

    The second graph takes a cotangent and the residuals, and gives the arguments' cotangents. Last
    comes whether it reads that cotangent: it does not if the result is a constant of another type.
    """
    form, source = problem.form, problem.source
    nothing = Signature(inspect.Signature(), Group(dict, (), ()), ())
    empty = SDFG(f"{form.sdfg.name}_pullback", nothing, (), ())
    cotangent = NewParameters(empty, form.names, "cotangent")
    both = Reverse(problem, example, cotangent)
    sweeps = both.sweeps
    taking = cotangent.added_to(empty, both.cotangent, source)
    residuals = NewParameters(taking, form.names, "residuals")
    used = frozenset().union(*(node.names for node in sweeps.reverse))
    saving: list[n.Node] = []
    restoring: list[n.Node] = []
    returned: list[Structure] = []
    taken: list[Structure] = []
    for value in _definitions(form.sdfg, sweeps.forward):
        if value.name not in used:
            continue
        if isinstance(value, n.Let):
            leaf, given = residuals.add(value.name, Kind.NUMPY, Container("", value.value.dtype))
            restoring.append(value.but(value=symbol(given.name, given.dtype)))
            returned.append(problem.results.add(Kind.NUMPY, value.symbol))
        else:
            leaf, given = residuals.add(value.name, Kind.ARRAY, value)
            restoring.append(n.View(value.but(strides=()), given.whole.but(shape=value.shape)))
            kept = value
            if value in form.sdfg.arguments or value.strides != dense_strides(value.shape):
                kept = Container.dense(form.names.fresh(value.name), value.dtype, value.shape)
                saving += [n.Allocate(kept), n.Copy(kept.whole, value.whole, source=source)]
            returned.append(problem.results.add(Kind.ARRAY, kept.whole))
        taken.append(leaf)
    ending, result = problem.results.as_return(both.gradient)
    callbacks = problem.callbacks_of(sweeps.reverse)
    signature = replace(
        taking.signature,
        results=(result,),
        callbacks=callbacks,
        exceptions=form.sdfg.signature.exceptions,
    )
    reverse = replace(taking, signature=signature, body=(*restoring, *sweeps.reverse, ending))
    pullback = Static(simplify(residuals.added_to(reverse, tuple_of(*taken), source)))
    structures: list[Structure] = []
    for primal, aux in zip(problem.values, problem.auxiliary, strict=True):
        is_usual = Static(both.has_usual_type(primal))
        structures.append(tuple_of(primal, *aux, pullback, tuple_of(*returned), is_usual))
    return simplify(problem.finished((*sweeps.forward, *saving), structures, both.guards))


def _definitions(sdfg: SDFG, forward: n.Region) -> list[n.Let | Container]:
    """List what is defined at the end of the forward sweep: the symbols, then the containers."""
    given = [
        n.Let(name, symbol(name, INT64 if parameter.is_array else parameter.dtype))
        for parameter in sdfg.signature.parameters
        for name in parameter.symbols
    ]
    symbols = [node for node in forward if isinstance(node, n.Let)]
    declared = [node.container for node in forward if isinstance(node, n.Declare)]
    return [*given, *symbols, *sdfg.arguments, *declared]
