"""Ufuncs on single elements. One that is not an IR operator is a formula over those that are.

A derivative is that of the side that a `select` takes. So where a function is smooth, its formula
takes a special case only if the general one gives another value, or else uses `plus_zero`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import DType, Scalar, expr_of
from dataflow.frontend.registry import F
from dataflow.ir.expr import BOOL, FALSE, FLOAT64, TRUE, Op, apply, cast, constant
from dataflow.ir.index import INT64, ZERO
from dataflow.ir.operators import COMPARISONS, SPECIAL, UFUNCS
from dataflow.ir.term import Expr

# By a ufunc's name and the kind of its first operand: one formula for each output.
FORMULAS: dict[tuple[str, str], list[Callable[..., Any]]] = {}
ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
    **{"bitwise_xor": "not_equal", "invert": "logical_not"},
}


def formula(*names: str, kinds: str = "f") -> Callable[[F], F]:
    """Define the next output of these ufuncs, as NumPy code on Elements with no branches."""

    def register(function: F) -> F:
        for name in names:
            for kind in kinds:
                FORMULAS.setdefault((name, kind), []).append(function)
        return function

    return register


@dataclass(frozen=True, eq=False)
class Element(NDArrayOperatorsMixin):
    """A proxy for a scalar expression, on which operators and ufuncs build larger ones."""

    emitter: Emitter
    expr: Expr

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        return operation(ufunc.__name__, *operands)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def real(self) -> Any:
        return operation("real", self)

    @property
    def imag(self) -> Any:
        return operation("imag", self)

    def astype(self, dtype: Any) -> Any:
        return Element(self.emitter, cast(self.expr, np.dtype(dtype)))

    def view(self, dtype: Any) -> Any:
        return Element(self.emitter, apply("bitcast", self.expr, dtype=np.dtype(dtype)))


def _promoted(*operands: Any) -> list[Expr]:
    """Cast operands to the common dtype of the Elements among them, or else to float64."""
    dtype = np.result_type(*[x.dtype for x in operands if isinstance(x, Element)] or [FLOAT64])
    return [cast(x.expr, dtype) if isinstance(x, Element) else constant(x, dtype) for x in operands]


def operation(name: str, *operands: Any) -> Any:
    """Apply an operator or a ufunc, by name, to Elements and constants."""
    emitter = next(x.emitter for x in operands if isinstance(x, Element))
    return Element(emitter, _expanded(emitter, name, _promoted(*operands)))


def select(test: Any, yes: Any, no: Any) -> Any:
    return Element(test.emitter, apply("select", test.expr, *_promoted(yes, no)))


def plus_zero(value: Any, term: Any) -> Any:
    """Return `value` bit for bit. Where `term` is zero, its derivative is added to the value's."""
    return value - (0 - select(term == 0, term, 0))  # unlike adding, this keeps a -0.0


def unsigned(x: Any) -> Any:
    """Return `abs(x)`. At a zero, the derivative is that of the side that its sign names."""
    return np.copysign(x, 1)


def compiled(function: Callable[..., Any], *operands: Element) -> Any:
    """Inline a function of NumPy scalars. Unlike a formula, it may branch and loop."""
    emitter = operands[0].emitter
    scalars = [Scalar(emitter.let(x.expr), weak=False) for x in operands]
    return Element(emitter, expr_of(emitter.call(function, scalars, {})))


def truth(expr: Expr) -> Expr:
    return expr if expr.dtype == BOOL else apply("not_equal", expr, constant(0, expr.dtype))


def can_operate(name: str, dtype: DType) -> bool:
    """Whether a ufunc has an operator or a formula for a dtype."""
    is_operator = name in UFUNCS or (name in SPECIAL and dtype.kind == "f")
    return is_operator or (name, dtype.kind) in FORMULAS


def operate(emitter: Emitter, name: str, *args: Expr, output: int = 0) -> Expr:
    """Apply a ufunc to expressions that already have the dtypes of its loop."""
    if name == "power" and args[0].dtype.kind == "i":
        message = "Integers to negative integer powers are not allowed."
        emitter.check(apply("less_equal", constant(0, args[1].dtype), args[1]), ValueError, message)
    if name in COMPARISONS and args[0].dtype != args[1].dtype:
        return _compare_signs(name, *args)
    return _bind_shared(emitter, _expanded(emitter, name, list(args), output))


def _expanded(emitter: Emitter, name: str, args: list[Expr], output: int = 0) -> Expr:
    """Apply a ufunc's formula if it has one, and otherwise the operator of that name."""
    kind = args[0].dtype.kind
    name = ON_BOOLEANS.get(name, name) if kind == "b" else name
    if formulas := FORMULAS.get((name, kind)):
        result = formulas[output](*(Element(emitter, arg) for arg in args))
        return result.expr if isinstance(result, Element) else constant(result, BOOL)
    return apply(name, *args)


def _bind_shared(emitter: Emitter, expr: Expr) -> Expr:
    """Bind each shared subexpression to a symbol, which turns a DAG into trees."""
    uses: Counter[int] = Counter()
    done: dict[int, Expr] = {}

    def count(part: Expr) -> None:
        uses[id(part)] += 1
        if isinstance(part, Op) and uses[id(part)] == 1:
            for arg in part.args:
                count(arg)

    def rebuilt(part: Expr) -> Expr:
        if isinstance(part, Op) and id(part) not in done:
            new = apply(part.operator, *map(rebuilt, part.args), dtype=part.dtype)
            done[id(part)] = emitter.let(new) if uses[id(part)] > 1 else new
        return done.get(id(part), part)

    count(expr)
    return rebuilt(expr)


def _compare_signs(name: str, left: Expr, right: Expr) -> Expr:
    """Compare an int64 with a uint64, which no dtype holds both of."""
    signed, example = (left, (-1, 0)) if left.dtype == INT64 else (right, (0, -1))
    as_unsigned = apply(name, *(cast(side, np.dtype(np.uint64)) for side in (left, right)))
    if_negative = TRUE if COMPARISONS[name](*example) else FALSE
    return apply("select", apply("less", signed, ZERO), if_negative, as_unsigned)
