"""Prints legal vector statements, among the lines of a scalar printer."""

from __future__ import annotations

from dataflow.codegen.c.printer import Printer
from dataflow.codegen.vector import ir
from dataflow.codegen.vector.expressions import VectorSpeller
from dataflow.ir import nodes as n
from dataflow.ir.expr import value_of
from dataflow.ir.index import Index
from dataflow.ir.names import Names
from dataflow.ir.term import Expr


class VectorPrinter:
    def __init__(self, scalar: Printer, names: Names) -> None:
        self.scalar, self.names = scalar, names
        self.vectors, self.name = VectorSpeller(scalar.spell), scalar.spell.name

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        scalar, line = self.scalar, self.scalar.line
        match statement:
            case ir.Scalar(node):
                scalar.node(node)
            case ir.Define(register, value):
                kind = self.vectors.type(register.type)
                line(f"{kind} {self.name(register.name)} = {self.value(value)};")
            case ir.Assign(register, value):
                line(f"{self.name(register.name)} = {self.value(value)};")
            case ir.Extract(symbol, register, lane):
                kind = scalar.spell.type(symbol.dtype)
                line(f"const {kind} {scalar.value(symbol)} = {self.value(register)}[{lane}];")
            case ir.Store(address, value, None):
                place = f"({self.vectors.type(value.type)}u *){self.pointer(address, value.type)}"
                line(f"*{place} = {self.value(value)};")
            case ir.Store(address, value, ir.Value() as mask):
                given = self.pointer(address, value.type), self.value(mask), self.value(value)
                line(f"{self.vectors.masked_store(value.type)}({', '.join(given)});")
            case ir.If(condition, then, otherwise):
                with scalar.block(f"if ({self.condition(condition)})"):
                    self.block(then)
                if otherwise:
                    with scalar.block("else"):
                        self.block(otherwise)
            case ir.For(axis, body, unroll):
                # gcc ignores the pragma, with a warning, if the loop's test holds a `?:`.
                if any(call.function == "when" for call in axis.stop.calls):
                    scalar.node(stop := n.Let(self.names.fresh("stop"), axis.stop))
                    axis = axis.but(stop=Index.of(stop.name))
                line(f"#pragma GCC unroll {unroll}")
                with scalar.loop(axis):
                    self.block(body)
            case _:
                raise AssertionError(statement)

    def condition(self, condition: Expr | ir.Value) -> str:
        if isinstance(condition, Expr):
            return self.scalar.value(condition)
        return f"{self.vectors.any(condition.type)}({self.value(condition)})"

    def pointer(self, address: ir.Address, kind: ir.Type) -> str:
        container = self.scalar.sdfg.containers[address.container]
        base = self.name(container.name)
        if container.dtype.itemsize != kind.dtype.itemsize:  # the components of complex numbers
            base = f"({self.vectors.lane(kind)} *){base}"
        return f"({base} + ({self.scalar.value(address.offset)}))"

    def lane(self, scalar: Expr) -> str:
        """Print a scalar in the form that a lane holds."""
        return self.scalar.spell.packed(self.scalar.value(scalar), scalar.dtype)

    def value(self, value: ir.Value) -> str:
        vectors, kind = self.vectors, value.type
        match value:
            case ir.Register(name=name):
                return self.name(name)
            case ir.Broadcast(scalar=scalar):
                return vectors.broadcast(kind, self.lane(scalar))
            case ir.Ramp(start=start, step=step):
                steps = vectors.listed(kind, (self.lane(step * k) for k in range(kind.lanes)))
                return vectors.apply("add", kind, vectors.broadcast(kind, self.lane(start)), steps)
            case ir.Gather(scalars=scalars):
                return vectors.listed(kind, map(self.lane, scalars))
            case ir.Load(address=address, mask=None):
                return f"*(const {vectors.type(kind)}u *){self.pointer(address, kind)}"
            case ir.Load(address=address, mask=ir.Value() as mask):
                given = self.pointer(address, kind), self.value(mask)
                return f"{vectors.masked_load(kind)}({', '.join(given)})"
            case ir.Apply(args=(base,), exponent=Expr() as exponent):
                return f"{vectors.routine('power', kind, value_of(exponent))}({self.value(base)})"
            case ir.Apply(operator=operator, args=args):
                return vectors.apply(operator, args[-1].type, *map(self.value, args))
            case ir.Convert(operand=operand):
                return vectors.convert(operand.type, kind, self.value(operand))
            case ir.Reinterpret(operand=operand):
                return f"({vectors.type(kind)}){self.value(operand)}"
        assert isinstance(value, ir.Shuffle)
        operands = list(map(self.value, value.operands))
        return vectors.shuffle(value.operands[0].type, operands, value.positions)
