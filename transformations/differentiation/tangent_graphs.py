"""Connects the forward mode to the arguments and the results of a graph."""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.memory import Container
from dataflow.ir.pytree import (
    Group,
    Leaf,
    Static,
    Structure,
    Table,
)
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.differentiation.cotangents import cleared
from dataflow.transformations.differentiation.forward import ForwardMode
from dataflow.transformations.differentiation.handles import with_growth
from dataflow.transformations.differentiation.parameters import (
    NewParameters,
)
from dataflow.transformations.differentiation.problem import Problem
from dataflow.transformations.differentiation.results import (
    grafted,
    tuple_of,
)
from dataflow.transformations.pipelines.simplify import simplify


def with_tangents(problem: Problem) -> SDFG:
    """Return a graph that also takes `tangents`, and gives the result and its tangent."""
    form, new = problem.form, NewParameters(problem.form.sdfg, problem.form.names, "tangents")
    given: dict[str, str] = {}

    def parameter(part: Leaf | Static) -> Structure:
        if isinstance(part, Static):
            return part
        primal = problem.parameters[part.position]
        like = form.sdfg.containers.get(primal.name, Container("", primal.dtype))
        leaf, container = new.add(primal.name, primal.kind, like)
        if primal.is_array:
            new.require_shape(like.shape, primal.name)
        given[primal.name] = container.name
        return leaf

    structure = grafted(problem.arguments, parameter)
    mode = ForwardMode(form, given, problem.callbacks)
    body = list(mode.region(form.sdfg.body))

    def tangent(part: Structure, is_in_list: bool = False) -> Structure:
        if isinstance(part, Group):
            is_in_list |= part.kind is Table  # whose integers say where its items are
            return part.but(items=tuple(tangent(item, is_in_list) for item in part.items))
        if not problem.inexact(part):
            return part if is_in_list else Static(None)
        assert isinstance(part, Leaf)
        memlet = problem.output(part.position)
        if (place := mode.shadow(memlet)) is None:
            zeros = Container.dense(form.names.fresh("zeros"), memlet.dtype, memlet.shape)
            body.extend([n.Allocate(zeros), cleared(place := zeros.whole, problem.source)])
        return problem.results.add(problem.results.outputs[part.position].kind, place)

    pairs = zip(problem.values, problem.auxiliary, strict=True)
    structures: list[Structure] = [tuple_of(x, tangent(x), *aux) for x, aux in pairs]
    shadows = (x for x in form.arenas if x.array.name in form.activity.active)
    arenas = [x.but(array=x.array.but(name=mode.tangents[x.array.name])) for x in shadows]
    body = list(with_growth(tuple(body), [*form.arenas, *arenas], form.names))
    return simplify(
        new.added_to(problem.finished(tuple(body), structures), structure, problem.source)
    )
