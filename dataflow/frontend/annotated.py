"""Builds a graph from a function's annotations, without example arguments."""

from __future__ import annotations

import inspect
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from dataflow.api.annotations import Type
from dataflow.frontend.build_graph import build_graph
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard


def build_annotated_graph(function: FunctionType) -> SDFG:
    """Build the graph on sample arguments whose sizes are related as annotated.

    The size symbols are then renamed to the user's own.
    """
    signature = inspect.signature(function, eval_str=True)
    parameters = signature.parameters.values()
    arrays = {
        p.name: p.annotation.shape
        for p in parameters
        if isinstance(p.annotation, Type) and p.annotation.shape is not None
    }
    extents = {f"{name}_n{k}": e for name, shape in arrays.items() for k, e in enumerate(shape)}
    owners = {extent.symbol: name for name, extent in reversed(extents.items()) if extent.symbol}
    if missing := {s for extent in extents.values() for s in extent.names} - owners.keys():
        raise TypeError(
            f"the symbol {min(missing)} must be the whole size of an axis of some argument"
        )
    # Sizes with many divisors, so that reshapes succeed, and no two alike.
    sizes = {symbol: 12 * (k + 1) for k, symbol in enumerate(sorted(owners))}
    given = inspect.BoundArguments(signature, {p.name: _example(p, sizes) for p in parameters})
    tied = {name: e.renamed(owners) for name, e in extents.items() if name not in owners.values()}
    sdfg = build_graph(function, given.args, given.kwargs, assumed=tied).sdfg
    unique = sdfg.fresh_names()
    return _renamed(sdfg, {name: unique.fresh(symbol) for symbol, name in owners.items()})


def _example(parameter: inspect.Parameter, sizes: dict[str, int]) -> Any:
    """Return a sample argument for a parameter, from its annotation or its default."""
    kind = parameter.annotation
    if isinstance(kind, Type) and kind.shape is not None:
        return np.empty([extent.evaluate(sizes) for extent in kind.shape], kind.dtype)
    if parameter.default is not parameter.empty:
        return parameter.default
    if isinstance(kind, Type) or kind in (int, float, complex):
        return (kind.dtype.type if isinstance(kind, Type) else kind)(2)
    raise TypeError(
        f"graph() needs example arguments, or an annotation for {parameter.name} such as "
        "df.float64[N, M], df.float32 or int"
    )


def _renamed(sdfg: SDFG, names: dict[str, str]) -> SDFG:
    """Rename size symbols throughout a graph and its signature."""
    signature = replace(
        sdfg.signature,
        parameters=tuple(
            replace(p, sizes=tuple(names.get(s, s) for s in p.sizes))
            for p in sdfg.signature.parameters
        ),
        guards=tuple(Guard(g.condition.renamed(names), g.needs) for g in sdfg.signature.guards),
    )
    containers = tuple(container.renamed(names) for container in sdfg.arguments)
    return SDFG(sdfg.name, signature, containers, tuple(node.renamed(names) for node in sdfg.body))
