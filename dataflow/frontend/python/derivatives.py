"""Compiles a call of a derivative inside a program, such as a training loop or another derivative.

The function is interpreted into a graph of its own, whose parameters are the names that it takes
from around it. That graph is differentiated, and its nodes go in the place of the call.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from dataflow.analysis.aliases import written
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Dynamic,
    Method,
    Scalar,
    Value,
    dtype_of,
    dynamic_parts,
    expr_of,
    is_weak,
)
from dataflow.frontend.numpy.primitives.elementwise import copied
from dataflow.frontend.passes.list_aliasing import check_copies
from dataflow.frontend.passes.predication import predicated
from dataflow.frontend.registry import GraphTransformation, intrinsic
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.expr import Symbol, at_most
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, Storage
from dataflow.ir.pytree import Group, Static, flatten, flattened, map_members, unflatten
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Kind, Parameter, Result, Signature

_ADVICE = "Call the derivative outside compiled code."
_ANY_ARGUMENTS = inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])


def derivative_of(transformation: GraphTransformation, function: Value) -> Value:
    """Return a value that can be called as the derivative of a function."""
    return Method(_call, (transformation, function))


@intrinsic
def _call(emitter: Emitter, derivative: Value, /, *args: Value, **kwargs: Value) -> Value:
    transformation, function = derivative
    leaves: list[Array | Scalar] = []
    structures: list[Any] = [Static(None)] * len(args)
    own, originals = list(args), dict[str, Array]()
    for position in transformation.positions(len(args)):
        structure, given = host_calls.split(args[position])
        if not all(map(_is_input, dynamic_parts(args[position]))):
            cause = "Only arrays and numbers, in a fixed arrangement, can be differentiated."
            raise UnsupportedError(cause, advice=_ADVICE)
        copies = [_as_input(emitter, leaf) for leaf in given]
        originals |= {
            x.storage.name: y for x, y in zip(copies, given, strict=True) if isinstance(x, Array)
        }
        own[position] = _tracked(emitter, unflatten(structure, copies, records=True))
        structures[position] = flatten(own[position], _is_input, leaves)
    arguments = Group(dict, ("args",), (Group(tuple, tuple(range(len(args))), tuple(structures)),))
    graph = _graph_of(emitter, function, own, kwargs, arguments, leaves)
    _require_apart(emitter, graph, originals)
    return _inlined(emitter, transformation.apply(graph))


def _is_input(value: Value) -> bool:
    return isinstance(value, Array | Scalar)


def _as_input(emitter: Emitter, leaf: Value) -> Array | Scalar:
    """Give a leaf a name of its own, so that no other use of its value counts as an input."""
    if isinstance(leaf, Array):
        return copied(emitter, leaf)
    emitter.emit(let := n.Let(emitter.names.fresh("x"), expr_of(leaf)))
    return Scalar(let.symbol, is_weak(leaf))


def _graph_of(
    emitter: Emitter,
    function: Value,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    structure: Group,
    inputs: list[Array | Scalar],
) -> SDFG:
    """Interpret a call into a graph, and undo its changes to lists, dicts and objects."""
    mark, pools, compactions = emitter.heap.mark(), len(emitter.pools), len(emitter.compactions)
    with emitter.region(emitter.facts) as nodes:
        form, leaves = flattened(_plain(emitter.call(function, list(args), kwargs)), _is_input)
    emitter.heap.undo(mark)
    arrays = [x for x in leaves if isinstance(x, Array)]
    scalars = [x for x in leaves if isinstance(x, Scalar)]
    order = [*arrays, *scalars]
    result = Result(form, tuple((host_calls.kind_of(x), order.index(x)) for x in leaves))
    values = tuple(x.memlet for x in arrays), tuple(x.expr for x in scalars)
    body = (*nodes, n.Return(*values, source=emitter.source))
    views, containers, symbols = _free_names(emitter, body, inputs)
    parameters = {x.name: Parameter(x.name, Kind.ARRAY, x.dtype) for x in containers}
    parameters |= {name: Parameter(name, Kind.NUMPY, dtype) for name, dtype in symbols.items()}
    first = []
    for leaf in inputs:
        name = leaf.memlet.container if isinstance(leaf, Array) else min(leaf.expr.names)
        first.append(parameters.pop(name).but(kind=host_calls.kind_of(leaf)))
    sizes = (Index.of(name) for name, dtype in symbols.items() if dtype == INT64)
    guards = tuple(Guard(at_most(0, x), "") for x in sizes if emitter.facts.nonnegative(x))
    signature = Signature(
        _ANY_ARGUMENTS,
        structure,
        (*first, *parameters.values()),
        guards,
        (result,),
        exceptions=emitter.exceptions,
        callbacks=dict(emitter.callbacks),
    )
    graph = SDFG("function", signature, tuple(containers), (*views, *body))
    check_copies(graph, emitter.pools[pools:])
    graph = predicated(graph, emitter.compactions[compactions:])
    del emitter.pools[pools:], emitter.compactions[compactions:]
    return graph


def _require_apart(emitter: Emitter, graph: SDFG, originals: dict[str, Array]) -> None:
    """Refuse a write that another array would show, since the derivative works on copies."""
    names = {x.name: x.name for x in graph.arguments}
    names |= {copy: original.storage.name for copy, original in originals.items()}
    memory, changed = {k: emitter.memory_of([x]) for k, x in names.items()}, written(graph)
    for first, second in combinations(names, 2):
        if memory[first] & memory[second] and not changed.isdisjoint([first, second]):
            cause = "This function writes to an array that it may also reach by another name."
            raise UnsupportedError(cause, advice="Pass it a copy.")


def _plain(value: Value) -> Value:
    """Take a number of one of several types, such as `0.0` or a sum, in their common dtype."""
    if isinstance(value, Choice) and value.common:
        return Scalar(value.common, False)
    if isinstance(value, Dynamic) and not _is_input(value):
        cause = "The type of this function's result depends on the path that it takes."
        raise UnsupportedError(cause, advice=_ADVICE)
    return map_members(_plain, value)


def _free_names(
    emitter: Emitter, body: n.Region, inputs: list[Array | Scalar]
) -> tuple[list[n.Node], list[Container], dict[str, Any]]:
    """Return the views, the containers and the symbols that a region takes from around it."""
    inner = set(n.defined_names(body))
    pending = sorted(frozenset().union(*(x.names for x in (*body, *inputs))) - inner)
    given = {x.name: x for x in emitter.environment.parameters.containers}
    dtypes = {x.name: x.dtype for node in body for x in node.walk() if isinstance(x, Symbol)}
    dtypes |= {min(x.expr.names): dtype_of(x) for x in inputs if isinstance(x, Scalar)}
    containers, symbols = list[Container](), dict[str, Any]()
    for name in pending:  # grows
        declared = emitter.declarations.get(name)
        container = declared.container if declared else given.get(name)
        if container is None:
            symbols[name] = dtypes.get(name, INT64)
            continue
        if container.storage is Storage.HANDLE:
            cause = "This function uses a list of run-time length that is made outside it."
            raise UnsupportedError(cause, advice="Convert that to an array first.")
        containers += [] if isinstance(declared, n.View) else [container]
        names = declared.names if isinstance(declared, n.View) else container.names
        pending += sorted(names.difference(pending))
    views = (x for name, x in emitter.declarations.items() if name in pending)
    return [x for x in views if isinstance(x, n.View)], containers, symbols


def _inlined(emitter: Emitter, graph: SDFG) -> Value:
    """Emit the nodes of a graph that has one return, at its end, and give its result."""
    renamed = {name: emitter.names.fresh(name) for name in graph.signature.callbacks}
    emitter.callbacks |= {renamed[name]: x for name, x in graph.signature.callbacks.items()}

    def calling(node: n.Node) -> list[n.Node] | None:
        return [node.but(function=renamed[node.function])] if isinstance(node, n.HostCall) else None

    *body, last = rewrite(clone(graph.body, emitter.names), calling, n.HostCall)
    assert isinstance(last, n.Return)
    for node in body:
        emitter.emit(node)
    values: list[Any] = []
    for memlet in last.arrays:
        emitter.allocated.add(memlet.container)
        values.append(Array.of(emitter.declarations[memlet.container].container))
    values += map(emitter.let, last.scalars)
    form = graph.signature.results[last.form]
    leaves = [
        values[k] if isinstance(values[k], Array) else Scalar(values[k], kind is Kind.PYTHON)
        for kind, k in form.leaves
    ]
    return _tracked(emitter, unflatten(form.structure, leaves, records=True))


def _tracked(emitter: Emitter, value: Value) -> Value:
    """Rebuild a result with lists, dicts and objects that the program may change."""
    copy = map_members(lambda item: _tracked(emitter, item), value)
    return copy if copy is value or isinstance(copy, tuple) else emitter.mutable(copy)
