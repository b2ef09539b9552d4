"""Traces the routines of `dataflow.elementary` into functions of vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dataflow.codegen.c.elementary import Body, Branch, Definition, Variable
from dataflow.codegen.vector import ir
from dataflow.elementary.arithmetic import Arm, Value
from dataflow.ir.expr import BOOL

if TYPE_CHECKING:
    from dataflow.codegen.c.expressions import DType
    from dataflow.codegen.vector.expressions import VectorSpeller


class VectorBody(Body):
    """The statements of a routine on vectors. All have one width, and a boolean is a mask."""

    def __init__(self, vectors: VectorSpeller, lanes: int) -> None:
        super().__init__(vectors.spell)
        self.vectors, self.lanes, self.width = vectors, lanes, 0

    def variable(self, dtype: DType) -> Variable:
        self.width = self.width or dtype.itemsize  # the first is a parameter
        return super().variable(dtype)

    def kind(self, dtype: DType) -> ir.Type:
        return ir.Type(np.dtype(f"i{self.width}") if dtype == BOOL else dtype, self.lanes)

    def type(self, dtype: DType) -> str:
        return self.vectors.type(self.kind(dtype))

    def constant(self, number: Value) -> str:
        text = str(-int(number)) if number.dtype == BOOL else self.spell.constant(number)
        return self.vectors.broadcast(self.kind(number.dtype), text)

    def by_sign(self, sign: str, dtype: DType, result: DType, *args: str) -> str:
        text = f"({sign}{args[0]})" if len(args) == 1 else f"({args[0]} {sign} {args[1]})"
        return f"({self.type(result)}){text}" if result == BOOL else text

    def same_bits(self, text: str, old: DType, new: DType) -> str:
        return f"({self.type(new)}){text}"

    def call(self, function: str, dtype: DType, *args: str) -> str:
        return self.vectors.apply(
            {"fabs": "absolute"}.get(function, function), self.kind(dtype), *args
        )

    def select(self, test: Variable, dtype: DType, yes: str, no: str) -> Variable:
        return self.let(dtype, self.vectors.apply("select", self.kind(dtype), test.name, yes, no))

    def branch(self, test: Variable, yes: Arm, no: Arm, is_coherent: bool) -> tuple[Variable, ...]:
        """Take both arms and select. If the lanes mostly agree, skip an arm that none takes."""
        if is_coherent:
            arms = self.if_any(test.name, yes), self.if_any(f"~{test.name}", no)
        else:
            arms = yes(), no()
        pairs = zip(*arms, strict=True)
        return tuple(self.select(test, a.dtype, *self.texts(a.dtype, a, b)) for a, b in pairs)

    def if_any(self, mask: str, arm: Arm) -> tuple[Variable, ...]:
        outer, self.statements = self.statements, list[Definition | Branch]()
        values = arm()
        taken = self.statements, [self.texts(x.dtype, x)[0] for x in values]
        zeros = [self.constant(x.dtype.type(0)) for x in values]
        results, self.statements = [self.variable(x.dtype) for x in values], outer
        condition = f"{self.vectors.any(self.kind(BOOL).mask)}({mask})"
        outer.append(Branch(condition, results, [taken, ([], zeros)]))
        return tuple(results)
