"""Scalar expressions. An int64 constant or symbol is always an `Index`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from itertools import product, starmap
from operator import is_
from typing import Any

import numpy as np

from dataflow.ir import operators
from dataflow.ir.index import INT64, Index
from dataflow.ir.term import Expr, cached

BOOL, FLOAT64 = np.dtype(np.bool_), np.dtype(np.float64)
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_LONGEST_INDEX = 600  # characters


class Const(Expr):
    """A constant. It is held as bytes, so that NaN equals itself and the two zeros differ."""

    bits: bytes
    dtype: np.dtype[Any]

    parts = ()

    @cached
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


class Symbol(Expr):
    """A named, immutable scalar of any dtype but int64."""

    name: str
    dtype: np.dtype[Any]

    parts = ()
    name_fields = ("name",)

    def substitute(self, values: Mapping[str, Expr]) -> Expr:
        return values.get(self.name, self)


class Op(Expr):
    """An operator whose operands have one dtype: casts are explicit. Build it with `apply`."""

    operator: str
    args: tuple[Expr, ...]
    dtype: np.dtype[Any]

    @cached
    def depth(self) -> int:
        return 1 + max(getattr(arg, "depth", 0) for arg in self.args)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.args

    def rebuild(self, change: Callable[[Any], Any]) -> Expr:
        args = tuple(map(change, self.args))
        return self if all(map(is_, args, self.args)) else _folded(self.operator, args, self.dtype)


def constant(value: Any, dtype: np.dtype[Any]) -> Expr:
    if dtype == INT64:
        return Index.of(int(value))
    with np.errstate(all="ignore"):
        return Const(np.array(value, dtype).tobytes(), dtype)


def symbol(name: str, dtype: np.dtype[Any]) -> Expr:
    return Index.of(name) if dtype == INT64 else Symbol(name, dtype)


def value_of(expr: Expr) -> Any:
    """Return the NumPy scalar of a constant, or None for any other expression."""
    if isinstance(expr, Index) and expr.constant is not None:
        return _int64(expr.constant)
    return expr.value if isinstance(expr, Const) else None


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def apply(operator: str, *args: Expr, dtype: np.dtype[Any] | None = None) -> Expr:
    """Build an operation, folding what is known. Only the two casts need `dtype`."""
    return _folded(operator, args, dtype)


@lru_cache(8192)
def _folded(operator: str, args: tuple[Expr, ...], dtype: np.dtype[Any] | None) -> Expr:
    """Build an operation with constant folding and algebraic simplification.

    The cache hash-conses the results: equal operations share one object, and what is cached on it.
    """
    if dtype is None:
        dtype = operators.result_dtype(operator, args[-1].dtype)
    if operator not in ("select", "bitcast") and not (operator == "cast" and dtype == BOOL):
        args = tuple(map(_without_normalizing, args))  # the operator reads only their truth
    values = [value_of(arg) for arg in args]
    if all(value is not None for value in values):
        with np.errstate(all="ignore"):
            return constant(operators.evaluate(operator, values, dtype), dtype)
    match operator, args:
        case "cast" | "bitcast", (arg,) if arg.dtype == dtype:
            return arg
        case "select", (test, yes, no) if values[0] is not None or yes == no:
            return no if test == FALSE else yes
        case "logical_and" | "logical_or", (left, right):
            neutral = TRUE if operator == "logical_and" else FALSE
            if neutral in args or left == right:
                return normalized(right if left == neutral else left)
            if TRUE in args or FALSE in args:
                return negate(neutral)
        case "real" | "imag", (Op("complex", components),):
            return components[operator == "imag"]
        case "logical_not", (Op("logical_not", (arg,)),):
            return normalized(arg)
        case "not_equal", (Op("cast", (arg,)), _) if arg.dtype == BOOL and values[1] == 0:
            return normalized(arg)
        case "not_equal", (arg, other) if other == FALSE and not may_be_any_byte(arg):
            return arg
        case _, (Index() as left, Index() as right) if operator in operators.COMPARISONS:
            if (gap := (left - right).constant) is not None:
                return TRUE if operators.COMPARISONS[operator](gap, 0) else FALSE
        case _, (left, _) if operator in _ORDERINGS and left.dtype.kind in "iu":
            limits = np.iinfo(left.dtype)  # a constant may lie at one, as in `unsigned < 0`
            ranges = ((limits.min, limits.max) if x is None else (int(x),) for x in values)
            if len(found := {*starmap(operators.COMPARISONS[operator], product(*ranges))}) == 1:
                return TRUE if found.pop() else FALSE
    return Op(operator, args, dtype)


def with_operand(expr: Expr, old: Expr, new: Expr) -> Expr:
    """Replace an operand at any depth of an expression, and fold the result."""
    if expr == old:
        return new
    return expr.rebuild(lambda x: with_operand(x, old, new)) if isinstance(expr, Op) else expr


def may_be_any_byte(expr: Expr) -> bool:
    """Return whether an expression is a boolean whose byte may be neither 0 nor 1.

    As in NumPy, any byte but 0 is true, a copy keeps the byte, and an operator gives 0 or 1.
    """
    match expr:
        case Op("select", (_, yes, no)):
            return may_be_any_byte(yes) or may_be_any_byte(no)
        case Op(operator):
            return operator == "bitcast" and expr.dtype == BOOL
    return expr.dtype == BOOL and not isinstance(expr, Const)


def normalized(expr: Expr) -> Expr:
    """Return the same value, with 1 as the byte of a true boolean."""
    return Op("not_equal", (expr, FALSE), BOOL) if may_be_any_byte(expr) else expr


def _without_normalizing(expr: Expr) -> Expr:
    if isinstance(expr, Op) and expr.operator == "not_equal" and expr.args[1] == FALSE:
        return expr.args[0]
    return expr


def cast(expr: Expr, dtype: np.dtype[Any]) -> Expr:
    return apply("cast", expr, dtype=dtype)


def all_of(*conditions: Expr) -> Expr:
    return reduce(lambda a, b: apply("logical_and", a, b), conditions, TRUE)


def any_of(*conditions: Expr) -> Expr:
    return reduce(lambda a, b: apply("logical_or", a, b), conditions, FALSE)


def negate(condition: Expr) -> Expr:
    """Return the negation of a condition, pushed down to the comparisons where that is exact."""
    match condition:
        case Op("logical_and", args):
            return any_of(*map(negate, args))
        case Op("logical_or", args):
            return all_of(*map(negate, args))
        case Op(operator, (left, right)) if operator in _OPPOSITE and left.dtype.kind in "biu":
            return apply(_OPPOSITE[operator], left, right)
    return apply("logical_not", condition)


def less(left: Index | int, right: Index | int) -> Expr:
    return apply("less", Index.of(left), Index.of(right))


def at_most(left: Index | int, right: Index | int) -> Expr:
    return apply("less_equal", Index.of(left), Index.of(right))


def equal(left: Index | int, right: Index | int) -> Expr:
    return apply("equal", Index.of(left), Index.of(right))


def is_index_condition(expr: Expr) -> bool:
    """Return whether a condition only compares indices, so that the provers understand it."""
    match expr:
        case Op("logical_and" | "logical_or" | "logical_not", args):
            return all(map(is_index_condition, args))
        case Op(operator, (Index(), Index())):
            return operator in operators.COMPARISONS
    return expr in (TRUE, FALSE)


def is_trivial(expr: Expr) -> bool:
    """Return whether an expression is better repeated than named.

    A long index is not: each `k += k // 2` would double its text.
    """
    if isinstance(expr, Index):
        return len(expr.text) <= _LONGEST_INDEX
    return isinstance(expr, Const | Symbol) or is_index_condition(expr)


def conjuncts(condition: Expr) -> list[Expr]:
    """List the operands of a nested `and`."""
    if isinstance(condition, Op) and condition.operator == "logical_and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [condition]


def atoms(expr: Expr) -> list[Expr]:
    """List the constants, symbols, indices and memlets in an expression."""
    return [atom for arg in expr.args for atom in atoms(arg)] if isinstance(expr, Op) else [expr]


def evaluate(
    expr: Expr, symbols: Mapping[str, Any], load: Callable[[Any], Any] | None = None
) -> Any:
    """Evaluate an expression to a NumPy scalar. `load` reads a memlet."""
    match expr:
        case Op(operator, args, dtype):
            return operators.evaluate(operator, [evaluate(a, symbols, load) for a in args], dtype)
        case Index():
            return _int64(expr.evaluate(symbols))
        case Const():
            return expr.value
        case Symbol(name):
            return symbols[name]
    assert load, f"{expr} reads memory"
    return load(expr)


def _int64(value: int) -> np.int64:
    return np.int64((value + 2**63) % 2**64 - 2**63)


_OPPOSITE = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}
_OPPOSITE |= {opposite: name for name, opposite in _OPPOSITE.items()}
