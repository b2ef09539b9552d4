"""Builds a graph by hand. Nothing is inferred and no check is added: each call adds one node."""

from __future__ import annotations

import inspect
import linecache
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.analysis.aliases import written
from dataflow.api.annotations import Type
from dataflow.api.proxies import Handle, index_of, operand
from dataflow.errors import InvalidGraph, Source
from dataflow.graph import Graph
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Symbol, any_of, at_most, cast, equal, symbol
from dataflow.ir.index import INT64, Index, product
from dataflow.ir.memory import Combiner, Container, Memlet, Storage
from dataflow.ir.names import Names
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.pytree import Group, Leaf, flatten
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Kind, Parameter, Result, Signature
from dataflow.ir.term import Expr
from dataflow.ir.verify import verify


class Builder:
    """Builds a graph by adding nodes in the order of the calls. docs/builder.md has an example."""

    def __init__(self, name: str = "graph") -> None:
        self._name = name
        self._names = Names()
        self._parameters: list[Parameter] = []
        self._arguments: list[Container] = []
        self._guards: list[Guard] = []
        self._results: list[Result] = []
        self._sizes: set[str] = set()
        self._nodes: list[n.Node] = []

    def argument(self, name: str, kind: Type | type, storage: str = "host") -> Handle:
        """Add a parameter: a C-contiguous array, a NumPy scalar, an `int` or a `float`."""
        if not isinstance(kind, Type) and kind not in (bool, int, float, complex):
            raise TypeError(f"{name} needs a type such as df.float64[N], df.int32, int or float")
        if self._names.fresh(name) != name:
            raise ValueError(f"the name {name} is taken")
        if not isinstance(kind, Type) or kind.shape is None:
            dtype = kind.dtype if isinstance(kind, Type) else np.dtype(kind)
            sort = Kind.NUMPY if isinstance(kind, Type) else Kind.PYTHON
            self._parameters.append(Parameter(name, sort, dtype))
            return Handle(symbol(name, dtype))
        sizes = []
        for k, extent in enumerate(kind.shape):
            is_new = extent.symbol and extent.symbol not in self._sizes
            sizes.append(self._names.fresh(str(extent) if is_new else f"{name}_n{k}"))
            self._sizes.add(sizes[-1])
            self._guards.append(Guard(equal(Index.of(sizes[-1]), extent), f"{name} to be {kind}"))
        strides = tuple(self._names.fresh(f"{name}_s{k}") for k in range(len(sizes)))
        dense = Container.dense(name, kind.dtype, kind.shape).but(storage=Storage(storage))
        for extent, stride, packed in zip(kind.shape, strides, dense.strides, strict=True):
            fits = any_of(at_most(extent, 1), equal(dense.size, 0), equal(Index.of(stride), packed))
            self._guards.append(Guard(fits, f"{name} to be C-contiguous"))
        self._parameters.append(Parameter(name, Kind.ARRAY, kind.dtype, tuple(sizes), strides))
        self._arguments.append(dense)
        return Handle(dense.whole)

    def temporary(self, name: str, kind: Type, storage: str = "host") -> Handle:
        """Allocate a C-contiguous array or a scalar."""
        container = Container.dense(self._names.fresh(name), kind.dtype, kind.shape or ())
        self._add(n.Allocate(container.but(storage=Storage(storage))))
        return Handle(container.whole)

    def view(self, name: str, of: Handle) -> Handle:
        """Give a name to part of an array, without copying it."""
        base = of._memlet
        container = Container(self._names.fresh(name), base.dtype, base.shape)
        self._add(n.View(container, base))
        return Handle(container.whole)

    def let(self, name: str, value: Any) -> Handle:
        """Bind a symbol to the current value of an expression. An integer can then be an index."""
        expr = operand(value)
        if expr.dtype.kind in "iu":
            expr = cast(expr, INT64)
        let = n.Let(self._names.fresh(name), expr)
        self._add(let)
        return Handle(let.symbol)

    def write(
        self,
        element: Handle,
        value: Any,
        wcr: str | Callable[[Any, Any], Any] | None = None,
        identity: Any = None,
    ) -> None:
        """Add a tasklet that stores a value in one element.

        `wcr` (write-conflict resolution) is a name such as "add", or a function of the old and the
        new value. Giving a function an `identity` declares it associative and commutative.
        """
        output = element._memlet
        if callable(wcr):
            old, new = (Handle(Symbol(name, output.dtype)) for name in ("old", "new"))
            combined = operand(wcr(old, new), output.dtype)
            start = None if identity is None else operand(identity, output.dtype)
            output = output.but(wcr=Combiner("custom", combined, start))
        elif wcr:
            if wcr not in IDENTITIES:
                raise ValueError(f"wcr must be a function, or one of {', '.join(IDENTITIES)}")
            output = output.but(wcr=Combiner.of(wcr, output.dtype))
        self._add(n.Tasklet(output, operand(value, output.dtype)))

    def copy(self, output: Handle, source: Handle) -> None:
        """Copy one array to another. Unequal ranks pair their elements in row-major order."""
        first, second = ([e for e in end._memlet.shape if e != 1] for end in (output, source))
        pairs = zip(first, second, strict=True) if len(first) == len(second) else ()
        if any((a - b).constant for a, b in [(product(first), product(second)), *pairs]):
            cause = f"The ends of this copy do not fit: {first} and {second}."
            raise InvalidGraph(cause, _caller(), "Slice or reshape one of them.")
        self._add(n.Transfer(output._memlet, source._memlet))

    def fill(self, output: Handle, value: Any) -> None:
        """Set every element of an array to a value."""
        self._add(n.Fill(output._memlet, operand(value, output._memlet.dtype)))

    def library(self, routine: str, output: Handle, *operands: Handle) -> None:
        """Add a call of a library routine, such as "matmul"."""
        self._add(n.Library(routine, output._memlet, tuple(each._memlet for each in operands)))

    def barrier(self) -> None:
        """Add a barrier for the threads of a GPU block."""
        self._add(n.Barrier())

    def returns(self, *values: Any) -> None:
        """End the program with one value, or a tuple of them."""
        exprs = [operand(value) for value in values]
        arrays = [expr for expr in exprs if isinstance(expr, Memlet) and expr.shape]
        scalars = [expr for expr in exprs if expr not in arrays]
        order = [*arrays, *scalars]
        leaves = tuple(
            (Kind.ARRAY if expr in arrays else Kind.NUMPY, order.index(expr)) for expr in exprs
        )
        returned = exprs[0] if len(exprs) == 1 else tuple(exprs) or None
        self._results.append(Result(flatten(returned, lambda x: isinstance(x, Expr), []), leaves))
        self._add(n.Return(tuple(arrays), tuple(scalars), len(self._results) - 1))

    @contextmanager
    def map(self, schedule: str = "unscheduled", **ranges: Any) -> Iterator[Any]:
        """Open a parallel map, and yield its indices.

        Each keyword is an axis: a stop, or a tuple as for `range`.
        """
        axes, how = self._axes(ranges), n.Schedule(schedule)
        with self._inside(lambda body: n.Map(axes, body, how)):
            indices = tuple(Handle(axis.index) for axis in axes)
            yield indices[0] if len(indices) == 1 else indices

    @contextmanager
    def loop(self, **range: Any) -> Iterator[Handle]:
        """Open a sequential loop, and yield its index. The keyword is an axis, as for `map`."""
        axes = self._axes(range)
        with self._inside(lambda body: n.Loop(axes, body)):
            yield Handle(axes[0].index)

    def branch(self, condition: Any) -> AbstractContextManager[None]:
        """Open a region that runs only if the condition holds."""
        return self._inside(lambda body: n.Branch(operand(condition, BOOL), body))

    def nested(self, name: str = "nested") -> AbstractContextManager[None]:
        """Open a nested graph."""
        return self._inside(lambda body: n.Nested(self._names.fresh(name), body))

    def graph(self) -> Graph:
        """Return the graph built so far. Raises InvalidGraph if it breaks an invariant."""
        names = tuple(parameter.name for parameter in self._parameters)
        python = inspect.Signature(
            [inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in names]
        )
        structure = Group(dict, names, tuple(map(Leaf, range(len(names)))))
        signature = Signature(
            python, structure, tuple(self._parameters), tuple(self._guards), tuple(self._results)
        )
        sdfg = SDFG(self._name, signature, tuple(self._arguments), tuple(self._nodes))
        verify(sdfg)
        parameters = tuple(replace(p, written=p.name in written(sdfg)) for p in self._parameters)
        return Graph(replace(sdfg, signature=replace(signature, parameters=parameters)))

    def _axes(self, ranges: dict[str, Any]) -> tuple[n.Axis, ...]:
        axes = []
        for name, bounds in ranges.items():
            start, stop, *step = bounds if isinstance(bounds, tuple) else (0, bounds)
            ends = index_of(start), index_of(stop)
            axes.append(n.Axis(self._names.fresh(name), *ends, *map(operator.index, step)))
        return tuple(axes)

    @contextmanager
    def _inside(self, make: Callable[[n.Region], n.Node]) -> Iterator[None]:
        """Collect the nodes added in a `with` block, and add the node that `make` wraps them in."""
        outer, self._nodes, source = self._nodes, [], _caller()
        try:
            yield
            outer.append(make(tuple(self._nodes)).but(source=source))
        finally:
            self._nodes = outer

    def _add(self, node: n.Node) -> None:
        self._nodes.append(node.but(source=_caller()))


def _caller() -> Source | None:
    """Return the source line of the user's call to the builder."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    if not frame:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Source(file, line, linecache.getline(file, line).strip())
