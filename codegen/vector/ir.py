"""A small statement IR whose values are vectors. Scalar parts stay in the graph's own terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.index import Index
from dataflow.ir.term import Expr, Term
from dataflow.support.frozen import Frozen


class Type(Frozen):
    """Lanes of one real dtype. A boolean is a byte, as in memory, unless it is held as a mask."""

    dtype: np.dtype[Any]
    lanes: int
    is_mask: bool = False  # each lane is a signed integer, which is -1 for true and 0 for false

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize * self.lanes

    @property
    def mask(self) -> Type:
        """The type of a comparison of two such vectors."""
        return Type(np.dtype(f"i{self.dtype.itemsize}"), self.lanes, True)

    def of(self, dtype: np.dtype[Any] | str) -> Type:
        """Return the type with as many lanes of another dtype."""
        return Type(np.dtype(dtype), self.lanes)


class Value(Term):
    """A pure expression whose value is a vector."""

    type: Type


class Register(Value):
    """A named value, which never changes unless it is a `Variable`."""

    name: str

    name_fields = ("name",)


class Variable(Register):
    """A register that may be assigned again."""


class Broadcast(Value):
    """One scalar in every lane."""

    scalar: Expr


class Ramp(Value):
    """`start + k * step` in lane k."""

    start: Index
    step: Index


class Gather(Value):
    """A scalar expression for each lane: a load from any address, or any other scalar code."""

    scalars: tuple[Expr, ...]


class Address(Term):
    """A place in an array. Its offset counts the elements of the vector that is accessed."""

    container: str
    offset: Index

    name_fields = ("container",)

    def __add__(self, elements: int) -> Address:
        return self.but(offset=self.offset + elements)


class Load(Value):
    """Elements a constant stride apart. Where `mask` is false, memory is not touched."""

    address: Address
    stride: int = 1
    mask: Value | None = None  # only with a stride of 1


class Apply(Value):
    """An operator on each lane. Its operands have lanes of one width."""

    operator: str
    args: tuple[Value, ...]
    exponent: Expr | None = None  # the constant second operand of `power`


class Convert(Value):
    """The same numbers in another dtype, or the same mask in another width."""

    operand: Value


class Reinterpret(Value):
    """The same bits under another type."""

    operand: Value


class Shuffle(Value):
    """Chosen lanes of one operand, or of two that are numbered as if they were joined."""

    operands: tuple[Value, ...]
    positions: tuple[int, ...]


class Slice(Value):
    """Consecutive lanes of a longer vector. Legalisation removes it."""

    operand: Value
    first: int


class Reverse(Value):
    """The lanes in the opposite order. Legalisation removes it."""

    operand: Value


class Interleave(Value):
    """Lane 0 of each operand, then lane 1 of each, and so on. Legalisation removes it."""

    operands: tuple[Value, ...]


class Statement(Term, eq=False):
    """The base class of all statements."""


Block = tuple[Statement, ...]


class Scalar(Statement):
    """A node of the graph, which runs once for all lanes."""

    node: n.Node


class Define(Statement):
    """Declares a register, with its first value."""

    register: Register
    value: Value


class Assign(Statement):
    """Gives a variable, or after legalisation a piece of one, a new value."""

    register: Register
    value: Value


class Extract(Statement):
    """Defines a scalar symbol as one lane of a register."""

    symbol: Expr
    register: Register
    lane: int


class Store(Statement):
    """Writes consecutive elements. Where `mask` is false, memory is not touched."""

    address: Address
    value: Value
    mask: Value | None = None


class If(Statement):
    """Runs `then` if a scalar condition holds, or if any lane of a mask does."""

    condition: Expr | Value
    then: Block
    otherwise: Block = ()


class For(Statement):
    axis: n.Axis
    body: Block
    unroll: int = 1  # copies of the body. Left to itself, gcc would peel a short tail whole.


def walk(block: Sequence[Statement]) -> Iterator[Term]:
    """Yield all the statements in a block, and all the terms in those."""
    for statement in block:
        yield from statement.walk()


def without_dead_code(block: Sequence[Statement], used: set[str]) -> Block:
    """Drop the definitions that nothing uses, and add the names that remain to `used`."""
    kept: list[Statement] = []
    for statement in reversed(block):
        match statement:
            case Define(defined) | Extract(defined) if used.isdisjoint(defined.names):
                continue
            case Scalar(n.Let(name)) if name not in used:
                continue
            case If(_, then, otherwise):
                arms = without_dead_code(then, used), without_dead_code(otherwise, used)
                statement = If(statement.condition, *arms)
            case For(_, body):
                statement = statement.but(body=without_dead_code(body, used))
        used |= statement.names
        kept.append(statement)
    return tuple(reversed(kept))
