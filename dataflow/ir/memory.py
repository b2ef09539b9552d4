"""Containers, and the memlets that say which of their elements a node touches."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np

from dataflow.ir import operators
from dataflow.ir.expr import Symbol, all_of, apply, at_most, constant, less
from dataflow.ir.index import ONE, ZERO, Index, product, recombined
from dataflow.ir.term import Expr, Term, cached

Shape = tuple[Index, ...]


class Storage(StrEnum):
    """The memory space of a container."""

    HOST = "host"
    DEVICE = "device"
    SHARED = "shared"
    REGISTER = "register"
    THREAD = "thread"  # a block's, but each slice along the first axis stays in one thread
    VECTOR = "vector"  # a variable of 2 or 4 lanes, which is loaded and stored whole
    HANDLE = "handle"  # holds a reference to another container's memory, and no elements


class Container(Term):
    """A named array. Strides count elements; a view has none of its own."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape = ()
    strides: Shape = ()
    storage: Storage = Storage.HOST

    name_fields = ("name",)

    @staticmethod
    def dense(
        name: str, dtype: np.dtype[Any], shape: Shape, order: Sequence[int] | None = None
    ) -> Container:
        """Make a packed container. `order` lists its axes from the slowest to the fastest."""
        return Container(name, dtype, shape, dense_strides(shape, order))

    @cached
    def size(self) -> Index:
        return product(self.shape)

    @cached
    def whole(self) -> Memlet:
        return Memlet(self.name, self.dtype, positions(len(self.shape)), self.shape)

    def __getitem__(self, index: Sequence[Index]) -> Memlet:
        return Memlet(self.name, self.dtype, tuple(index))

    def holds(self, index: Sequence[Index]) -> Expr:
        """Return the condition that an index is within the shape."""
        pairs = zip(index, self.shape, strict=True)
        return all_of(*(all_of(at_most(0, i), less(i, extent)) for i, extent in pairs))

    def offset(self, index: Sequence[Index]) -> Index:
        """Return the linear offset of an index, in elements."""
        return recombined(sum((i * s for i, s in zip(index, self.strides, strict=True)), ZERO))

    def steps(self, memlet: Memlet) -> Shape:
        """Return the offset from a memlet's first element to the next along each axis."""
        rank, start = len(memlet.shape), self.offset(memlet.first.index)
        units = ([ONE if k == axis else ZERO for k in range(rank)] for axis in range(rank))
        return tuple(self.offset(memlet.at(unit).index) - start for unit in units)

    def strides_of(self, memlet: Memlet) -> Shape | None:
        """Return a memlet's strides in this container, or None if they are not provably fixed."""
        offset = self.offset(memlet.index)
        slopes = [offset.slope(str(position)) for position in positions(len(memlet.shape))]
        strides = [s for s in slopes if s is not None and not any(map(is_position, s.names))]
        return tuple(strides) if len(strides) == len(slopes) else None


class Combiner(Term):
    """How a write combines with what is there: an expression over the symbols `old` and `new`.

    It has an identity exactly when it is associative and commutative.
    """

    name: str
    expression: Expr
    identity: Expr | None = None

    names = frozenset()  # its two symbols are its own

    @staticmethod
    def of(operator: str, dtype: np.dtype[Any]) -> Combiner:
        identity = operators.IDENTITIES.get(operator)
        expression = apply(operator, Symbol("old", dtype), Symbol("new", dtype))
        return Combiner(operator, expression, identity and constant(identity(dtype), dtype))

    @property
    def neutral(self) -> Expr:
        """The identity that keeps even the sign of a zero."""
        assert self.identity
        is_float_sum = self.name == "add" and self.identity.dtype.kind in "fc"
        return apply("negative", self.identity) if is_float_sum else self.identity

    def __call__(self, old: Expr, new: Expr) -> Expr:
        return self.expression.substitute({"old": old, "new": new})


class Memlet(Expr):
    """Elements of a container, as an index map.

    `index` has one entry for each axis of the container, written over the positions `$0, $1, ...`,
    which range over `shape`. So `A[2:8]` is index `($0 + 2,)` and shape `(6,)`, and `A.T` has
    index `($1, $0)`. With an empty shape it is one element, and can stand in an expression.

    A dtype other than the container's reads the same bits, or a `component` of a complex number.
    """

    container: str
    dtype: np.dtype[Any]
    index: tuple[Index, ...] = ()
    shape: Shape = ()
    wcr: Combiner | None = None
    component: int | None = None  # 0 is the real part, 1 the imaginary

    name_fields = ("container",)

    @cached
    def names(self) -> frozenset[str]:
        symbols = (name for part in self.parts for name in part.names if not is_position(name))
        return frozenset([self.container, *symbols])

    @property
    def size(self) -> Index:
        return product(self.shape)

    def at(self, index: Sequence[Index], shape: Shape = ()) -> Memlet:
        """Compose index maps: the elements at `index` of this memlet, arranged as `shape`."""
        values = dict(zip(map(str, positions(len(self.shape))), index, strict=True))
        return self.but(index=tuple(i.substitute(values) for i in self.index), shape=shape)

    def through(self, base: Memlet) -> Memlet:
        """Compose this memlet on a view with the view's `base`."""
        component = base.component if self.component is None else self.component
        own = {"dtype": self.dtype, "wcr": self.wcr, "component": component}
        return base.at(self.index, self.shape).but(**own)

    def reshaped(self, shape: Shape) -> Memlet:
        """Return the same elements in row-major order, under another shape of equal size."""
        old, new = list(self.shape), list(shape)
        # Axes that both shapes share at either end keep their own, affine, index.
        head = 0
        while head < min(len(old), len(new)) and old[head] == new[head]:
            head += 1
        tail = 0
        while head + tail < min(len(old), len(new)) and old[-1 - tail] == new[-1 - tail]:
            tail += 1
        given, middle = positions(len(new)), slice(head, len(new) - tail)
        moving = [(p, n) for p, n in zip(given[middle], new[middle], strict=True) if n != 1]
        strides = dense_strides(tuple(n for _, n in moving))
        flat = sum((p * s for (p, _), s in zip(moving, strides, strict=True)), ZERO)
        inner = unravel(flat, tuple(old[head : len(old) - tail]))
        return self.at((*given[:head], *inner, *given[middle.stop :]), shape)

    @property
    def first(self) -> Memlet:
        return self.at((ZERO,) * len(self.shape))


@cache
def positions(rank: int) -> tuple[Index, ...]:
    """Return the symbols `$0, $1, ...` over which a memlet's index map is written."""
    return tuple(Index.of(f"${axis}") for axis in range(rank))


def is_position(name: str) -> bool:
    return name.startswith("$")


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Return the strides of a packed array. `order` lists its axes from slowest to fastest."""
    strides, step = [ONE] * len(shape), ONE
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def unravel(flat: Index, shape: Shape) -> tuple[Index, ...]:
    """Return the index of the element at a row-major position."""
    index = [ZERO] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    for axis in reversed(axes):
        index[axis] = flat if axis == axes[0] else flat % shape[axis]
        flat //= shape[axis]
    return tuple(index)


def loads(term: Term) -> list[Memlet]:
    """Return the memlets in a term, in order."""
    if isinstance(term, Memlet):
        return [term]
    return [memlet for part in term.parts for memlet in loads(part)]
