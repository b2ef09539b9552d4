"""A small array language that emits IR, in which the rules for routines are written.

Elementwise results are lazy. The last two axes are a matrix's, and any before them are a stack's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, parallel
from dataflow.ir.expr import apply, cast, constant
from dataflow.ir.host_functions import host_call
from dataflow.ir.index import INT64, ONE, ZERO, Index
from dataflow.ir.memory import Combiner, Container, Memlet, Shape, positions
from dataflow.ir.names import Names
from dataflow.ir.pytree import flattened
from dataflow.ir.routines import scipy_functions
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation import formulas
from dataflow.transformations.differentiation.arrays import for_each
from dataflow.transformations.differentiation.formulas import Formula

DType = np.dtype[Any]


class Array:
    """A shape, and a function from an index to an element."""

    def __init__(self, builder: Builder, shape: Shape, at: Callable[[Shape], Expr]) -> None:
        self.builder, self.shape, self.at = builder, shape, at
        self.dtype = at(positions(len(shape))).dtype

    def broadcast_at(self, index: Shape) -> Expr:
        own = index[len(index) - len(self.shape) :]
        return self.at(tuple(ZERO if x == 1 else i for i, x in zip(own, self.shape, strict=True)))

    def map(self, change: Callable[[Expr], Expr]) -> Array:
        return Array(self.builder, self.shape, lambda index: change(self.at(index)))

    def _elementwise(self, operator: str, other: Array | float) -> Array:
        if not isinstance(other, Array):
            return self.map(lambda x: formulas.call(operator, Formula(x), other).expr)
        return combined(partial(formulas.call, operator), self, other)

    def __add__(self, other: Array) -> Array:
        return self._elementwise("add", other)

    def __sub__(self, other: Array) -> Array:
        return self._elementwise("subtract", other)

    def __mul__(self, other: Array | float) -> Array:
        return self._elementwise("multiply", other)

    def __truediv__(self, other: Array) -> Array:
        return self._elementwise("divide", other)

    def __neg__(self) -> Array:
        return self.map(lambda x: apply("negative", x))

    def __matmul__(self, other: Array) -> Array:
        return self.builder.product(self, other)

    def astype(self, dtype: DType) -> Array:
        return self.map(lambda x: cast(x, dtype))

    @property
    def real(self) -> Array:
        return self.map(lambda x: apply("real", x) if x.dtype.kind == "c" else x)

    @property
    def conjugate(self) -> Array:
        return self.map(formulas.conjugate)

    @property
    def T(self) -> Array:  # noqa: N802
        *stack, rows, columns = self.shape
        return Array(
            self.builder, (*stack, columns, rows), lambda i: self.at((*i[:-2], i[-1], i[-2]))
        )

    @property
    def H(self) -> Array:  # noqa: N802
        """The conjugate transpose."""
        return self.T.conjugate

    @property
    def as_column(self) -> Array:
        return Array(self.builder, (*self.shape, ONE), lambda i: self.at(i[:-1]))

    @property
    def as_row(self) -> Array:
        return self.as_column.T

    @property
    def first_column(self) -> Array:
        return Array(self.builder, self.shape[:-1], lambda i: self.at((*i, ZERO)))

    @property
    def diagonal(self) -> Array:
        return Array(self.builder, self.shape[:-1], lambda i: self.at((*i, i[-1])))

    def only(self, comparison: str, other: float = 0) -> Array:
        """Keep the elements whose row compares so with their column, and replace the others."""

        def at(index: Shape) -> Expr:
            is_kept = apply(comparison, index[-2], index[-1])
            return apply("select", is_kept, self.at(index), constant(other, self.dtype))

        return Array(self.builder, self.shape, at)

    def cropped(self, shape: Shape) -> Array:
        """Keep the start of each axis."""
        return Array(self.builder, shape, self.at)

    def block(self, rows: Index, columns: Index) -> Array:
        """Keep the first rows and columns."""
        return self.cropped((*self.shape[:-2], rows, columns))

    def flipped(self, *axes: int) -> Array:
        def at(index: Shape) -> Expr:
            place = list(index)
            for axis in axes:
                place[axis] = self.shape[axis] - 1 - index[axis]
            return self.at(tuple(place))

        return Array(self.builder, self.shape, at)

    def scaled_where(self, axis: int, test: Callable[[Index], Expr], factor: float) -> Array:
        """Multiply the elements whose place along an axis passes a test."""
        scaled = self * factor

        def at(index: Shape) -> Expr:
            return apply("select", test(index[axis]), scaled.at(index), self.at(index))

        return Array(self.builder, self.shape, at)

    def sum(self) -> Array:
        """Sum along the last axis."""
        return self.builder.fold("add", self)


def combined(formula: Callable[..., Formula], *arrays: Array) -> Array:
    """Apply a formula to the elements of some arrays, which are broadcast."""

    def at(index: Shape) -> Expr:
        return formula(*(Formula(x.broadcast_at(index)) for x in arrays)).expr

    return Array(arrays[0].builder, reduce(broadcast, (x.shape for x in arrays)), at)


def broadcast(first: Shape, second: Shape) -> Shape:
    rank = max(len(first), len(second))
    padded = ((ONE,) * (rank - len(shape)) + shape for shape in (first, second))
    return tuple(y if x == 1 else x for x, y in zip(*padded, strict=True))


class Builder:
    """Collects the nodes that compute some arrays. New callbacks are added to `callbacks`."""

    def __init__(
        self, names: Names, callbacks: MutableMapping[str, Any], source: Source | None
    ) -> None:
        self.names, self.callbacks, self.source = names, callbacks, source
        self.nodes: list[n.Node] = []

    def array(self, memlet: Memlet) -> Array:
        return Array(self, memlet.shape, memlet.at)

    def scalar(self, value: Expr) -> Array:
        return Array(self, (), lambda _: value)

    def full(self, shape: Shape, value: float, dtype: DType) -> Array:
        return Array(self, shape, lambda _: constant(value, dtype))

    def identity(self, order: Index, dtype: DType) -> Array:
        return self.full((order, order), 1, dtype).only("equal")

    def arange(self, length: Index) -> Array:
        return Array(self, (length,), lambda index: index[0])

    def index(self, value: Expr | int) -> Index:
        """Return a number, which may be known only at run time, for use in shapes and indices."""
        if not isinstance(value, Expr):
            return Index.of(int(value))
        if isinstance(value := cast(value, INT64), Index):
            return value
        self.nodes.append(let := n.Let(self.names.fresh("extent"), value, source=self.source))
        return Index.of(let.name)

    def allocate(self, dtype: DType, shape: Shape) -> Memlet:
        container = Container.dense(self.names.fresh("t"), dtype, shape)
        self.nodes.append(n.Allocate(container, source=self.source))
        return container.whole

    def store(self, output: Memlet, value: Array) -> None:
        def element(index: Shape) -> n.Node:
            return n.Tasklet(output.at(index), cast(value.broadcast_at(index), output.dtype))

        self.nodes += for_each(output.shape, element, self.names, self.source)

    def copy(self, value: Array) -> Array:
        self.store(memlet := self.allocate(value.dtype, value.shape), value)
        return self.array(memlet)

    def overlaid(self, ground: Array, *parts: tuple[Shape, Array]) -> Array:
        """Copy an array, and write others over it, each at an offset along the last axes."""
        whole = self.allocate(ground.dtype, ground.shape)
        self.store(whole, ground)
        for offsets, part in parts:
            starts = (ZERO,) * (len(part.shape) - len(offsets)) + offsets
            index = [i + start for i, start in zip(positions(len(starts)), starts, strict=True)]
            self.store(whole.at(index, part.shape), part)
        return self.array(whole)

    def memlet(self, value: Array) -> Memlet:
        """Return an array as elements of a container, and store it first if it is computed."""
        element = value.at(positions(len(value.shape)))
        if isinstance(element, Memlet):
            return element.but(shape=value.shape)
        return self.memlet(self.copy(value))

    def fold(self, operator: str, value: Array) -> Array:
        """Reduce along the last axis."""
        combiner = Combiner.of(operator, value.dtype)
        total = self.allocate(value.dtype, value.shape[:-1])
        self.store(total, self.scalar(combiner.neutral))
        outer, index = axes_over(total.shape, self.names)
        inner, (k,) = axes_over(value.shape[-1:], self.names)
        term = n.Accumulate(total.at(index), value.at((*index, k)), combiner, source=self.source)
        row = parallel(inner, [term], [total.container], source=self.source)
        self.nodes += parallel(outer, row, source=self.source)
        return self.array(total)

    def product(self, left: Array, right: Array) -> Array:
        dtype = np.result_type(left.dtype, right.dtype)
        operands = [self.memlet(x.astype(dtype)) for x in (left, right)]
        stack = broadcast(left.shape[:-2], right.shape[:-2])
        result = self.allocate(dtype, (*stack, left.shape[-2], right.shape[-1]))
        axes, index = axes_over(stack, self.names)

        def matrix(whole: Memlet) -> Memlet:
            own = zip(index[len(stack) + 2 - len(whole.shape) :], whole.shape[:-2], strict=True)
            place = [ZERO if extent == 1 else i for i, extent in own]
            return whole.at((*place, *positions(2)), whole.shape[-2:])

        call = n.Library("matmul", matrix(result), tuple(map(matrix, operands)), source=self.source)
        self.nodes += parallel(axes, [call], source=self.source)
        return self.array(result)

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Sequence[tuple[DType, Shape]] = (),
        out: Memlet | None = None,
    ) -> list[Array]:
        """Call a function on arrays and expressions. It fills `out`, or gives `results`."""
        given = (tuple(args), {**kwargs, **({} if out is None else {"out": out})})
        structure, leaves = flattened(given, lambda x: isinstance(x, Array | Expr))
        operands = [
            (Kind.ARRAY, self.memlet(x))
            if isinstance(x, Array)
            else (Kind.ARRAY if x is out else Kind.PYTHON, x)
            for x in leaves
        ]
        outputs = [self.allocate(*result) for result in results]
        name = self.names.fresh(function.__name__)
        changed = [] if out is None else [out]
        node, self.callbacks[name] = host_call(
            name, function, structure, operands, changed, outputs
        )
        self.nodes.append(node.but(source=self.source))
        return [self.array(memlet) for memlet in (*changed, *outputs)]

    def scipy(self, routine: str, dtype: DType, shape: Shape, /, **arguments: Any) -> Array:
        """Call a routine of SciPy's that has one result, of exactly this dtype and shape."""
        function = scipy_functions()[f"scipy.{routine}"]
        return self.call(function, (), arguments, [(dtype, shape)])[0]

    def solve(self, matrix: Array, right: Array) -> Array:
        """Solve for the columns of a matrix."""
        shape = (*broadcast(matrix.shape[:-2], right.shape[:-2]), *right.shape[-2:])
        dtype = np.result_type(matrix.dtype, right.dtype)
        return self.call(np.linalg.solve, (matrix, right), {}, [(dtype, shape)])[0]

    def inverse(self, matrix: Array) -> Array:
        return self.call(np.linalg.inv, (matrix,), {}, [(matrix.dtype, matrix.shape)])[0]
