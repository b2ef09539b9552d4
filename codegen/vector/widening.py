"""Widens the scalar expressions of a map's body to vectors, or replicates them for each lane."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.simd import LONGEST_STRIDE, ON_MASKS, Uniformity, has_vector_form
from dataflow.analysis.speculation import is_speculable
from dataflow.codegen.c.expressions import DType
from dataflow.codegen.vector import ir
from dataflow.codegen.vector.values import (
    applied,
    as_mask,
    as_stored,
    converted,
    filled,
    reinterpreted,
    selected,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Const, Op, Symbol, apply, cast, symbol, value_of
from dataflow.ir.index import INT64, ZERO, Call, Index, when
from dataflow.ir.memory import Memlet
from dataflow.ir.names import Names
from dataflow.ir.operators import result_dtype
from dataflow.ir.term import Expr

Parts = tuple[ir.Value, ...]  # a real vector, or the two components of a complex one
_INDEX_OPERATORS = {"floordiv": "floor_divide", "mod": "remainder"}
_INDEX_OPERATORS |= {"min": "minimum", "max": "maximum"}
_SHUFFLED_BYTES = 4  # wider elements are so few that loading each is as fast as shuffling


class Widener:
    """Lowers expressions for `count` consecutive iterations, the first at the axis's symbol.

    The statements that an expression needs first are appended to `block`.
    """

    def __init__(self, uniformity: Uniformity, count: int, names: Names) -> None:
        self.uniformity, self.count, self.names = uniformity, count, names
        self.block: list[ir.Statement] = []
        self.vectors: dict[str, Parts] = {}  # of the varying symbols and the private variables
        # These three last as long as the block that defines what they hold.
        self.scalars: ChainMap[str, tuple[Expr, ...]] = ChainMap()  # each lane of a name
        self.activity: ChainMap[ir.Value, tuple[Index, ...]] = ChainMap()  # each lane of a mask
        self.computed: ChainMap[tuple[Expr, ir.Value | None], Parts] = ChainMap()  # under a mask
        self.mask: ir.Value | None = None  # of the lanes that are active, if not all are
        self.branch: n.Branch | None = None  # the outermost one that narrows the mask

    @contextmanager
    def nested(self) -> Iterator[list[ir.Statement]]:
        """Collect the statements of an inner block."""
        outer, self.block = self.block, []
        tables: tuple[ChainMap[Any, Any], ...] = self.scalars, self.activity, self.computed
        for table in tables:
            table.maps.insert(0, {})
        yield self.block
        for table in tables:
            table.maps.pop(0)
        self.block = outer

    def type(self, dtype: DType) -> ir.Type:
        return ir.Type(result_dtype("real", dtype), self.count)

    def defined(self, like: str, value: ir.Value) -> ir.Register:
        """Put a value in a new register."""
        register = ir.Register(value.type, self.names.fresh(like))
        self.block.append(ir.Define(register, value))
        return register

    def named(self, value: ir.Value) -> ir.Value:
        """Return a value in a form that is cheap to use twice, and that no assignment changes."""
        return value if type(value) in (ir.Register, ir.Broadcast) else self.defined("v", value)

    def is_safe(self, *nodes: n.Node) -> bool:
        """Whether the inactive lanes may run some nodes too, without leaving their arrays."""
        if self.branch is None:
            return True
        sdfg = self.uniformity.sdfg
        return is_speculable(sdfg, facts_at(sdfg, self.branch), nodes)

    def vector(self, expr: Expr) -> ir.Value:
        """Widen a real expression."""
        (value,) = self.parts(expr)
        return value

    def test(self, expr: Expr, width: int | None = None) -> ir.Value:
        """Widen a boolean to a mask."""
        if self.uniformity.is_uniform(expr):
            kind = self.type(np.dtype(f"i{width or 1}")).mask
            return ir.Broadcast(kind, apply("negative", cast(expr, kind.dtype)))
        return as_mask(self.vector(expr), width)

    def parts(self, expr: Expr) -> Parts:
        """Widen any expression. One that recurs is computed once in each block."""
        if expr not in self.uniformity.common_subexpressions:
            return self.widened(expr)
        if (key := (expr, self.mask)) not in self.computed:
            known = self.computed.get((expr, None))
            self.computed[key] = known or tuple(map(self.named, self.widened(expr)))
        return self.computed[key]

    def widened(self, expr: Expr) -> Parts:
        kind = self.type(expr.dtype)
        if self.uniformity.is_uniform(expr):
            return tuple(ir.Broadcast(kind, part) for part in components(expr))
        match expr:
            case Index():
                return (self.index(expr),)
            case Symbol(name):
                return self.vectors[name]
            case Memlet():
                return self.load(expr)
            case Op() if has_vector_form(expr):
                return self.operation(expr)
        return self.gathered(self.replicated(expr))

    def gathered(self, scalars: tuple[Expr, ...]) -> Parts:
        kind = self.type(scalars[0].dtype)
        if scalars[0].dtype.kind == "c":
            scalars = tuple(x if isinstance(x, Memlet) else self.let("z", x) for x in scalars)
        columns = zip(*map(components, scalars), strict=True)
        return tuple(ir.Gather(kind, column) for column in columns)

    def let(self, like: str, value: Expr) -> Expr:
        self.block.append(ir.Scalar(let := n.Let(self.names.fresh(like), value)))
        return let.symbol

    def operation(self, expr: Op) -> Parts:
        operand, last = expr.args[0], expr.args[-1]
        match expr.operator:
            case "select":
                yes, no = map(self.arm, expr.args[1:])
                test = self.test(operand, yes[0].type.dtype.itemsize)
                test = self.named(test) if len(yes) > 1 else test
                return tuple(selected(test, *pair) for pair in zip(yes, no, strict=True))
            case "complex":
                return tuple(map(self.vector, expr.args))
            case "real" | "imag":
                return (self.parts(operand)[expr.operator == "imag"],)
            case "bitcast":
                return (reinterpreted(as_stored(self.vector(operand)), self.type(expr.dtype)),)
            case "cast" if expr.dtype == BOOL:
                return (as_mask(self.vector(operand)),)
            case "cast":
                return (converted(self.vector(operand), expr.dtype),)
            case "power" if isinstance(last, Const):
                return (applied("power", self.vector(operand), exponent=last),)
            case operator if operand.dtype == BOOL:
                return (applied(ON_MASKS[operator], *self.masks(expr.args)),)
            case "floor_divide" | "remainder" if operand.dtype.kind != "f":
                return (self.division(expr.operator, self.vector(operand), int(value_of(last))),)
        return (applied(expr.operator, *map(self.vector, expr.args)),)

    def arm(self, expr: Expr) -> Parts:
        """Widen an operand of `select`. A constant boolean is a mask, which fits either form."""
        is_truth = isinstance(expr, Const) and expr.dtype == BOOL and expr.bits in b"\0\1"
        return (self.test(expr),) if is_truth else self.parts(expr)

    def masks(self, booleans: tuple[Expr, ...]) -> list[ir.Value]:
        """Widen some booleans to masks of one width."""
        varying = {x: self.vector(x) for x in booleans if not self.uniformity.is_uniform(x)}
        width = max(x.type.dtype.itemsize for x in varying.values())
        return [
            as_mask(varying[x], width) if x in varying else self.test(x, width) for x in booleans
        ]

    def division(self, operator: str, dividend: ir.Value, divisor: int) -> ir.Value:
        """Divide integers by a positive constant."""
        kind = dividend.type
        if divisor.bit_count() == 1:
            if operator == "remainder":
                return applied("bitwise_and", dividend, filled(kind, divisor - 1))
            return applied("right_shift", dividend, filled(kind, divisor.bit_length() - 1))
        return applied(f"{operator}_by_positive", dividend, filled(kind, divisor))

    def index(self, index: Index) -> ir.Value:
        kind = self.type(INT64)
        if (step := self.uniformity.step(index)) is not None:
            start = index.substitute(self.uniformity.affine)
            return ir.Broadcast(kind, start) if step == 0 else ir.Ramp(kind, start, step)
        varying = [x for x in index.factors if not self.uniformity.is_uniform(Index.of(x))]
        factor = min(varying, key=lambda x: self.uniformity.step(Index.of(x)) is not None)
        coefficient, rest = index.split(factor)
        value = self.factor(factor)
        if coefficient == -1:
            return applied("subtract", self.index(rest), value)
        if (weight := coefficient.constant or 0) > 1 and weight.bit_count() == 1:
            value = applied("left_shift", value, filled(kind, weight.bit_length() - 1))
        elif coefficient != 1:
            value = applied("multiply", value, self.index(coefficient))
        return value if rest == 0 else applied("add", value, self.index(rest))

    def factor(self, factor: str) -> ir.Value:
        if not isinstance(factor, Call):
            return (
                self.vectors[factor][0] if factor in self.vectors else self.index(Index.of(factor))
            )
        if factor.function == "when":
            test, yes, no = map(self.index, factor.args)
            return selected(applied("less", test, filled(test.type, 0)), no, yes)
        operator = _INDEX_OPERATORS[factor.function]
        operands: tuple[Expr, ...] = factor.args
        return self.vector(reduce(lambda a, b: Op(operator, (a, b), INT64), operands))

    def load(self, memlet: Memlet) -> Parts:
        kind = self.type(memlet.dtype)
        if memlet.container in self.vectors:
            return self.viewed(memlet, self.vectors[memlet.container])
        if (layout := self.layout(memlet)) is not None:
            address, stride = layout
            count = 1 + (memlet.dtype.kind == "c")
            is_short = stride == 1 or kind.dtype.itemsize <= _SHUFFLED_BYTES or abs(stride) <= 2
            if is_short and self.is_safe(n.Let("", memlet)):
                return tuple(ir.Load(kind, address + k, stride) for k in range(count))
            if stride == 1 and self.mask:
                return (ir.Load(kind, address, 1, as_mask(self.mask, kind.dtype.itemsize)),)
        return self.gathered(self.replicated(memlet))

    def layout(self, memlet: Memlet) -> tuple[ir.Address, int] | None:
        """Return the address of an access and its stride, in real numbers, if that is short."""
        whole = self.uniformity.sdfg.containers[memlet.container].dtype
        scale = whole.itemsize // self.type(memlet.dtype).dtype.itemsize
        stride = (self.uniformity.stride(memlet) or 0) * scale
        if not 0 < abs(stride) <= LONGEST_STRIDE:
            return None
        offset = self.uniformity.offset(memlet) * scale + (memlet.component or 0)
        return ir.Address(memlet.container, offset), stride

    def viewed(self, memlet: Memlet, whole: Parts) -> Parts:
        """Return what a memlet reads of a private variable: all, a component, or the same bits."""
        dtype = self.uniformity.sdfg.containers[memlet.container].dtype
        if memlet.component is not None:
            whole, dtype = (whole[memlet.component],), result_dtype("real", dtype)
        return self.with_dtype(whole, dtype, memlet.dtype)

    def with_dtype(self, parts: Parts, old: DType, new: DType) -> Parts:
        """Bit-cast a value. One that is complex on either side goes through scalars."""
        if old == new:
            return parts
        if "c" not in (old.kind, new.kind):
            return (reinterpreted(as_stored(parts[0]), self.type(new)),)
        return self.gathered(tuple(apply("bitcast", x, dtype=new) for x in self.extracted(parts)))

    def replicated(self, expr: Expr) -> tuple[Expr, ...]:
        """Return an expression's value in each lane, as scalar code."""
        if self.uniformity.is_uniform(expr):
            return (expr,) * self.count
        match expr:
            case Index():
                return self.indices(expr)
            case Symbol(name):
                return self.scalars.get(name) or self.extracted(self.vectors[name])
            case Memlet() if expr.container not in self.vectors:
                return self.elements(expr, is_guarded=False)
            case Op(operator, args, dtype) if not has_vector_form(expr) or _only_loads(expr):
                columns = zip(*map(self.replicated, args), strict=True)
                return tuple(apply(operator, *column, dtype=dtype) for column in columns)
        return self.extracted(self.parts(expr))

    def indices(self, index: Index) -> tuple[Index, ...]:
        axis, index = self.uniformity.axis, index.substitute(self.uniformity.affine)
        columns = {
            name: self.scalars.get(name) or self.extracted(self.vectors[name])
            for name in sorted(self.uniformity.varying & index.names - {axis.name})
        }
        columns[axis.name] = tuple(axis.index + k * axis.step for k in range(self.count))
        points = ({name: x[k] for name, x in columns.items()} for k in range(self.count))
        return tuple(map(index.substitute, points))

    def elements(self, memlet: Memlet, is_guarded: bool) -> tuple[Memlet, ...]:
        """Return each lane's element. Unless it is guarded, an inactive lane gets a harmless one.

        Some lane is active, so the uniform indices are valid, and so is 0 along the other axes.
        """
        columns = [self.indices(x) for x in memlet.index]
        if self.mask and not is_guarded and not self.is_safe(n.Let("", memlet)):
            active = self.active()
            columns = [
                column
                if self.uniformity.is_uniform(index)
                else tuple(when(a, ZERO, x) for a, x in zip(active, column, strict=True))
                for index, column in zip(memlet.index, columns, strict=True)
            ]
        return tuple(memlet.but(index=tuple(x[k] for x in columns)) for k in range(self.count))

    def active(self) -> tuple[Index, ...]:
        """Return a symbol for each lane, which is negative if the lane is active."""
        assert isinstance(self.mask, ir.Register)
        if self.mask not in self.activity:
            lanes = self.extracts(self.mask, INT64)
            self.activity[self.mask] = tuple(x for x in lanes if isinstance(x, Index))
        return self.activity[self.mask]

    def extracted(self, parts: Parts) -> tuple[Expr, ...]:
        """Return the lanes of a value as scalars."""
        if len(parts) == 2:
            columns = (self.extracted((part,)) for part in parts)
            return tuple(apply("complex", *pair) for pair in zip(*columns, strict=True))
        (value,) = parts
        register = value if type(value) is ir.Register else self.defined("v", value)
        if register.name in self.scalars:
            return self.scalars[register.name]
        dtype = register.type.dtype
        if register.type.is_mask:
            scalars = tuple(cast(x, BOOL) for x in self.extracts(register, dtype))
        elif dtype in (BOOL, np.float16):  # which scalar code holds in another form
            bits = self.extracts(register, np.dtype(f"u{dtype.itemsize}"))
            scalars = tuple(apply("bitcast", x, dtype=dtype) for x in bits)
        else:
            scalars = self.extracts(register, dtype)
        self.scalars[register.name] = scalars
        return scalars

    def extracts(self, register: ir.Register, dtype: DType) -> tuple[Expr, ...]:
        scalars = tuple(symbol(self.names.fresh(register.name), dtype) for _ in range(self.count))
        self.block += (ir.Extract(x, register, k) for k, x in enumerate(scalars))
        return scalars


def components(expr: Expr) -> tuple[Expr, ...]:
    """Return the two parts of a complex scalar, or a real one alone."""
    return (apply("real", expr), apply("imag", expr)) if expr.dtype.kind == "c" else (expr,)


def _only_loads(operation: Op) -> bool:
    """Whether it casts an element, which a scalar load does for free."""
    return operation.operator == "cast" and isinstance(operation.args[0], Memlet)
