"""What in the body of a map can run in SIMD lanes, and what has to run once for each lane."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np

from dataflow.analysis.aliases import memory_of
from dataflow.elementary import ROUTINES
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Op, value_of
from dataflow.ir.index import Index
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.operators import COMPARISONS
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term, cached

LONGEST_STRIDE = 4  # elements; further apart, they are loaded one by one and not shuffled
_ON_NUMBERS = {*COMPARISONS, "add", "subtract", "multiply", "negative", "absolute", "sign"}
_ON_NUMBERS |= {"minimum", "maximum", "fmin", "fmax", "floor", "ceil", "trunc", "rint"}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}
_ON_INTEGERS = _ON_NUMBERS | _BITWISE | {"left_shift", "right_shift"}
_ON_FLOATS = _ON_NUMBERS | {"divide", "sqrt", "copysign", "fmod", "remainder", *ROUTINES}
_ON_FLOATS |= {"isnan", "isinf", "isfinite", "signbit"}
# On booleans these are operations on the bits of masks.
ON_MASKS = {
    **dict.fromkeys(("logical_and", "bitwise_and", "multiply", "minimum"), "bitwise_and"),
    **dict.fromkeys(("logical_or", "bitwise_or", "add", "maximum"), "bitwise_or"),
    **dict.fromkeys(("bitwise_xor", "not_equal"), "bitwise_xor"),
    **dict.fromkeys(("logical_not", "invert"), "invert"),
}
_BY_KIND = {
    "b": set(ON_MASKS),
    "i": _ON_INTEGERS | {"add_fits", "subtract_fits"},
    "u": _ON_INTEGERS,
    "f": _ON_FLOATS,
    "c": {"real", "imag"},
}


def has_vector_form(operation: Op) -> bool:
    """Whether an operation runs on whole vectors."""
    operand, result = operation.args[-1].dtype, operation.dtype
    match operation.operator:
        case "select" | "complex":
            return True
        case "bitcast":
            return "c" not in (operand.kind, result.kind)
        case "cast" if "c" in (operand.kind, result.kind):
            return False
        case "cast" if result == np.float16:  # by way of float32, a float64 would round twice
            return operand.itemsize <= 2 or operand == np.float32
        case "cast":
            return not (np.uint64 in (operand, result) and "f" in (operand.kind, result.kind))
        case "floor_divide" | "remainder" if operand.kind in "iu":
            return is_cheap_divisor(operation.args[1])
    return operation.operator in _BY_KIND[operand.kind]


def is_cheap_divisor(divisor: Expr) -> bool:
    """Whether integer vectors are divided by it with a shift, or with a product's high half."""
    value = value_of(divisor)
    if value is None or value <= 0:
        return False
    return int(value).bit_count() == 1 or divisor.dtype.itemsize in (2, 4)


class Uniformity:
    """The uniformity analysis of an innermost map: which values differ along its last axis.

    The map is in the Reduced IR, so it holds no view. `affine` has the symbols that are linear
    in the axis, as indices over it and uniform symbols.
    """

    def __init__(self, sdfg: SDFG, node: n.Map) -> None:
        self.sdfg, self.node, self.axis = sdfg, node, node.axes[-1]
        self.affine: dict[str, Index] = {}
        self.varying = {self.axis.name, *node.containers, *node.accumulated}
        for inner in n.walk(node.body):
            if isinstance(inner, n.Let) and not self.is_uniform(inner.value):
                if isinstance(inner.value, Index) and self.step(inner.value) is not None:
                    self.affine[inner.name] = inner.value.substitute(self.affine)
                self.varying.add(inner.name)

    def with_varying(self, names: Iterable[str]) -> Uniformity:
        """Return a copy in which some new symbols differ among the lanes too."""
        other = copy(self)
        other.varying = self.varying.union(names)
        return other

    def is_uniform(self, term: Term) -> bool:
        return self.varying.isdisjoint(term.names)

    def step(self, index: Index) -> Index | None:
        """Return how much an index grows from one lane to the next, if that is uniform."""
        index = index.substitute(self.affine)
        if self.varying & index.names - {self.axis.name}:
            return None
        slope = index.slope(self.axis.name)
        return None if slope is None else slope * self.axis.step

    def offset(self, memlet: Memlet) -> Index:
        """Return the offset of an element in its array, with the affine symbols written out."""
        index = [x.substitute(self.affine) for x in memlet.index]
        return self.sdfg.containers[memlet.container].offset(index)

    def stride(self, memlet: Memlet) -> int | None:
        """Return the distance between the elements of neighbouring lanes, if it is a constant."""
        step = self.step(self.offset(memlet))
        return None if step is None else step.constant

    @cached
    def partial_results(self) -> dict[str, Combiner]:
        """The accumulators that each lane can have a partial result for."""
        found = {}
        for name in self.node.accumulated:
            container = self.sdfg.containers[name]
            updates = [x for x in n.walk(self.node.body) if name in x.own_names]
            combiners = {n.combiner_of(x) for x in updates}
            is_whole = all(x.outputs == (container.whole,) for x in updates)
            if is_whole and not container.shape and len(combiners) == 1:
                if (combiner := combiners.pop()) and combiner.identity is not None:
                    found[name] = combiner
        return found

    @cached
    def values(self) -> Counter[Expr]:
        """The expressions that differ among the lanes, with how many others or nodes use each."""
        found: Counter[Expr] = Counter()

        def visit(expr: Expr) -> None:
            if not self.is_uniform(expr):
                found[expr] += 1
                for arg in expr.args if isinstance(expr, Op) and found[expr] == 1 else ():
                    visit(arg)

        for inner in n.walk(self.node.body):
            if inner.defines not in self.affine:
                found.update(inner.outputs)
                for field in inner.value_fields:
                    visit(getattr(inner, field))
        return found

    @cached
    def common_subexpressions(self) -> set[Expr]:
        """The operations that are used more than once, and have the same value each time."""
        changing = memory_of(self.sdfg, self.node.writes)
        shared = (x for x, uses in self.values.items() if uses > 1 and isinstance(x, Op))
        return {x for x in shared if changing.isdisjoint(x.names)}

    @cached
    def widths(self) -> list[int]:
        """The bytes in a lane of each varying value. Booleans count only if there is no other."""
        dtypes = {x.dtype for x in self.values}
        return sorted({lane_bytes(x) for x in dtypes - {BOOL}}) or [1]


def lane_bytes(dtype: np.dtype[Any]) -> int:
    """Return the width of a lane in arithmetic, which splits a complex and widens a float16."""
    return 4 if dtype == np.float16 else dtype.itemsize // (1 + (dtype.kind == "c"))
