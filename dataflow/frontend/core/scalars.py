"""Python's own numbers: their arithmetic, their errors, and conversions from and to them."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from dataflow.analysis.bounds import LARGEST_SIZE
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import is_opaque, python_number, special, unsupported_use
from dataflow.frontend.core.values import (
    TOO_BIG,
    Array,
    Choice,
    DType,
    Raises,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_weak,
    number,
    statically,
    supported,
    type_of,
)
from dataflow.frontend.registry import primitive
from dataflow.ir.expr import (
    BOOL,
    FLOAT64,
    all_of,
    any_of,
    apply,
    at_most,
    cast,
    constant,
    equal,
    less,
    negate,
)
from dataflow.ir.index import INT64, ONE, ZERO, Index, maximum
from dataflow.ir.operators import COMPARISONS, FITS
from dataflow.ir.term import Expr

COMPLEX128 = np.dtype(np.complex128)
_SMALL = 2**31  # sums and products of two integers below this cannot overflow


def real(value: float) -> Expr:
    return constant(value, FLOAT64)


def within(index: Index, low: int, high: int) -> Expr:
    return all_of(at_most(low, index), at_most(index, high))


def is_recomputed(result: Value, *operands: Value) -> bool:
    """Whether a math function of constants is to be compiled, though Python has evaluated it.

    It then folds to the same bits that these operands give at run time. Python's answer is kept if
    it is zero, not finite, or of a type that compiled code lacks.
    """
    numbers = (result, *operands)
    if not all(map(is_number, numbers)) or any(
        abs(x) > sys.float_info.max if type(x) is int else dtype_of(x).char in "gG" for x in numbers
    ):
        return False
    return dtype_of(result).kind in "fc" and result != 0 and bool(np.isfinite(result))


def decayed(emitter: Emitter, value: Value) -> Value:
    """Load the number in a 0-D array, as NumPy does for a result. Any other value is kept."""
    if isinstance(value, Array) and not value.ndim:
        return Scalar(emitter.let(value.memlet), weak=False)
    return value


def _integer_in(emitter: Emitter, value: Value) -> Value:
    """Unwrap a 0-D array, or call an object's `__index__`."""
    value = python_number(decayed(emitter, value))
    if hook := special(emitter, value, "__index__"):
        return _returned(emitter.call(hook, [], {}), "__index__", int)
    if is_opaque(value):
        raise unsupported_use(value, "a number")
    return value


def _returned(result: Value, method: str, kind: type) -> Value:
    """Check the type of a conversion method's result, and return it as a plain number."""
    if isinstance(result, Choice):
        cause = f"The type that `{method}` returns must be known at compile time."
        raise UnsupportedError(cause, advice=f"Convert its result with `{kind.__name__}`.")
    if not issubclass(type_of(result), kind):
        raise Raises(TypeError, f"{method} returned non-{kind.__name__}")
    return python_number(result)


def as_index(emitter: Emitter, value: Value) -> Index:
    """Evaluate `operator.index`, saturating at the limits of int64."""
    value = _integer_in(emitter, value)
    if not is_number(value) or dtype_of(value).kind not in ("biu" if is_weak(value) else "iu"):
        raise Raises(
            TypeError, f"'{type_of(value).__name__}' object cannot be interpreted as an integer"
        )
    if type(value) is int:  # past 64 bits it is as far out of range as the nearest that fits
        return Index.of(min(max(value, -(2**63) + 1), 2**63 - 1))
    expr = expr_of(value)
    if expr.dtype == np.uint64:
        expr = apply("minimum", expr, constant(2**63 - 1, expr.dtype))
    return emitter.index(cast(expr, INT64))


def as_counter(emitter: Emitter, value: Value) -> Index:
    """Like `as_index`, but without saturation, for a value that the program will see."""
    index = as_index(emitter, value := _integer_in(emitter, value))
    if type(value) is int and value != index.constant:
        cause = f"Counting from, to or by {value} does not fit in 64 bits."
        raise UnsupportedError(cause, advice="For an endless loop, use `itertools.count()`.")
    if type(value) is not int and (expr := expr_of(value)).dtype == np.uint64:
        fits = apply("less", expr, constant(2**63, expr.dtype))
        emitter.check(fits, OverflowError, TOO_BIG)
    return index


def clamped(emitter: Emitter, index: Index) -> Index:
    """Clamp a step or an offset, so that it is still past any array but cannot overflow."""
    if emitter.decide(within(index, -LARGEST_SIZE, LARGEST_SIZE)) is False:
        return Index.of(LARGEST_SIZE if emitter.decide(less(0, index)) else -LARGEST_SIZE)
    return index


def static_int(emitter: Emitter, value: Value, what: str) -> int:
    """Return an integer's compile-time value. `what` names it in a refusal."""
    return emitter.static(as_index(emitter, value), what)


def convert(emitter: Emitter, value: Value, dtype: DType, checked: bool) -> Expr:
    """Cast a number to a dtype. If `checked`, a value that an integer dtype cannot hold raises."""
    if dtype_of(value).kind == "c" and dtype.kind not in "bc":
        if checked and is_weak(value):
            raise Raises(TypeError, "a real number is required, not 'complex'")
        value = number(emitter.let(apply("real", expr_of(value))), weak=False)
    if not isinstance(value, Scalar) and (checked or (type(value) is int and dtype.kind in "fc")):
        return constant(
            statically(np.array, value.item() if not is_weak(value) else value, dtype), dtype
        )
    expr = expr_of(value)
    if checked and dtype.kind in "iu" and not np.can_cast(expr.dtype, dtype):
        limits, message = np.iinfo(dtype), f"a number is out of bounds for {dtype}"
        if expr.dtype.kind == "f":
            whole = emitter.let(apply("trunc", cast(expr, FLOAT64)))
            emitter.check(
                negate(apply("isnan", expr)), ValueError, "cannot convert float NaN to integer"
            )
            low, high = real(limits.min), real(limits.max + 1)
            fits = all_of(apply("less_equal", low, whole), apply("less", whole, high))
        else:
            own = np.iinfo(expr.dtype)
            low, high = (
                constant(b, expr.dtype)
                for b in (max(limits.min, own.min), min(limits.max, own.max))
            )
            fits = all_of(apply("less_equal", low, expr), apply("less_equal", expr, high))
        emitter.check(fits, OverflowError, message)
    return emitter.let(cast(expr, supported(dtype)))


def fits_int64(emitter: Emitter, index: Index) -> bool:
    """Whether an index is proved not to overflow. In a loop, guards are added to prove it."""
    if index.constant is not None:  # in a condition it would wrap around
        return -(2**63) <= index.constant < 2**63
    fits = within(index, -(2**63), 2**63 - 1)
    if emitter.is_unchecked or emitter.facts.holds(fits):
        return True
    if not emitter.loop_depth:
        return False
    # The loop's own symbols are bounded by the arguments, so follow the bounds to those.
    reached, example = sorted(index.names), emitter.assume.example
    for name in reached:
        _, lower, upper = emitter.facts.bounds.get(name, (0, (), ()))
        reached += sorted({s for bound in lower + upper for s in bound.names}.difference(reached))
    small = [name for name in reached if abs(example.get(name, _SMALL)) < _SMALL]
    integers = [name for name in small if name not in emitter.assume.spelling]
    for names in (integers, small):  # leave the sizes free if that is enough
        conditions = [within(Index.of(name), -_SMALL, _SMALL) for name in names]
        if (facts := emitter.facts.assuming(all_of(*conditions))).holds(fits):
            emitter.facts = facts
            for condition in conditions:
                emitter.assume.guard(condition)
            return True
    return False


def _exactly(emitter: Emitter, name: str, left: Index, right: Index) -> Index:
    """Add, subtract or multiply Python integers, with an overflow check if one is needed."""
    result: Index = FITS[f"{name}_fits"](left, right)
    if not fits_int64(emitter, result):
        emitter.check_fits(apply(f"{name}_fits", left, right))
    # Expanding a long product would make more terms than the solver can use.
    if len(result.terms) > 8 or any(abs(weight) >= 2**63 for weight in result.terms.values()):
        return emitter.index(apply(name, left, right))
    return result


def integer_operation(emitter: Emitter, name: str, left: Index, right: Index) -> Expr:
    """Apply a binary operator to Python integers, with Python's errors and overflow checks."""
    if f"{name}_fits" in FITS:
        return _exactly(emitter, name, left, right)
    if name in ("floor_divide", "remainder"):
        emitter.check(
            negate(equal(right, 0)), ZeroDivisionError, "integer division or modulo by zero"
        )
        if name == "remainder":
            return emitter.simplified(left % right)
        if not emitter.facts.nonnegative(left):
            wraps = all_of(equal(left, -(2**63)), equal(right, -1))
            emitter.check_fits(negate(wraps))
        return emitter.simplified(left // right)
    if name == "power":
        return _integer_power(emitter, left, right)
    if name in ("left_shift", "right_shift"):
        emitter.check(at_most(0, right), ValueError, "negative shift count")
    result = emitter.index(apply(name, left, right))
    if name == "left_shift":
        # As a range of the operand, since a C compiler can decide that from what it knows of it.
        least, most = (apply("right_shift", Index.of(x), right) for x in (-(2**63), 2**63 - 1))
        is_within = all_of(apply("less_equal", least, left), apply("less_equal", left, most))
        emitter.check_fits(any_of(all_of(less(right, 64), is_within), equal(left, 0)))
    return result


def _integer_power(emitter: Emitter, base: Index, exponent: Index) -> Expr:
    """Raise an integer to a power that is not negative, with an overflow check."""
    if exponent.constant is not None and exponent.constant <= 4:
        result = ONE
        for _ in range(exponent.constant):
            result = _exactly(emitter, "multiply", result, base)
        return result
    # The wrapped power is the true one if it agrees with the power in floats.
    wrapped = emitter.let(apply("power", base, exponent))
    rough = apply("absolute", apply("power", cast(base, FLOAT64), cast(exponent, FLOAT64)))
    is_negative = all_of(less(base, 0), equal(exponent % 2, 1))
    same_sign = apply("equal", apply("less", wrapped, ZERO), is_negative)
    emitter.check_fits(all_of(apply("less", rough, real(1.5 * 2**63)), same_sign))
    return wrapped


def float_operation(emitter: Emitter, name: str, left: Expr, right: Expr) -> Expr:
    """Apply a binary operator to Python floats, with Python's errors."""
    if name in ("divide", "floor_divide", "remainder"):
        emitter.check(apply("not_equal", right, real(0)), ZeroDivisionError, "division by zero")
    if name != "power":
        return apply(name, left, right)
    finite = all_of(apply("isfinite", left), apply("isfinite", right))
    pole = all_of(apply("equal", left, real(0)), apply("less", right, real(0)), finite)
    emitter.check(negate(pole), ZeroDivisionError, "0.0 cannot be raised to a negative power")
    root = all_of(
        apply("less", left, real(0)), apply("not_equal", apply("floor", right), right), finite
    )
    emitter.check(negate(root), ValueError, "a fractional power of a negative float is complex")
    return without_overflow(emitter, apply("power", left, right), left, right)


def complex_operation(emitter: Emitter, name: str, left: Expr, right: Expr) -> Expr:
    """Apply a binary operator to Python's complex numbers, with Python's errors."""
    zero = constant(0, COMPLEX128)
    if name == "divide":
        emitter.check(apply("not_equal", right, zero), ZeroDivisionError, "division by zero")
    elif name == "power":
        is_complex = apply("not_equal", apply("imag", right), real(0))
        is_negative = apply("less", apply("real", right), real(0))
        pole = all_of(apply("equal", left, zero), any_of(is_complex, is_negative))
        emitter.check(negate(pole), ZeroDivisionError, "0.0 to a negative or complex power")
        return without_overflow(emitter, apply(name, left, right), left, right)
    elif name not in ("add", "subtract", "multiply", "equal", "not_equal"):
        raise Raises(TypeError, f"unsupported operand type for {name}: 'complex'")
    return apply(name, left, right)


def components(expr: Expr) -> list[Expr]:
    """Return the real and imaginary parts of a complex number, or a real number alone."""
    return [apply("real", expr), apply("imag", expr)] if expr.dtype.kind == "c" else [expr]


def any_part(predicate: str, *exprs: Expr) -> Expr:
    """Return the condition that a predicate holds for any real or imaginary part."""
    return any_of(*(apply(predicate, part) for expr in exprs for part in components(expr)))


def all_finite(*exprs: Expr) -> Expr:
    return all_of(*(apply("isfinite", part) for expr in exprs for part in components(expr)))


def without_overflow(emitter: Emitter, result: Expr, *operands: Expr) -> Expr:
    """Emit Python's OverflowError for an infinite result of finite operands."""
    result = emitter.let(result)
    overflows = all_of(any_part("isinf", result), all_finite(*operands))
    emitter.check(negate(overflows), OverflowError, "result out of range")
    return result


def python_operation(emitter: Emitter, name: str, left: Value, right: Value) -> Value:
    """Apply a binary operator, given by NumPy's name for it, to two Python numbers."""
    return number(emitter.let(_operation(emitter, name, left, right)))


def _operation(emitter: Emitter, name: str, left: Value, right: Value) -> Expr:
    """Promote two Python numbers to a common type, and apply an operator in it."""

    def both(dtype: DType) -> list[Any]:
        return [convert(emitter, value, dtype, dtype != INT64) for value in (left, right)]

    kinds = {dtype_of(left).kind, dtype_of(right).kind}
    if kinds == {"b"} and name.startswith("bitwise"):
        logical = {"bitwise_and": "logical_and", "bitwise_or": "logical_or"}.get(name, "not_equal")
        return apply(logical, *both(BOOL))
    if "c" in kinds:
        return complex_operation(emitter, name, *both(COMPLEX128))
    if name in COMPARISONS:
        return _comparison(emitter, name, left, right)
    if name == "divide" and dtype_of(right) == INT64 and isinstance(right, Scalar):
        # Asked of the integer, this is a question that the prover can answer.
        emitter.check(apply("not_equal", right.expr, ZERO), ZeroDivisionError, "division by zero")
        return apply(name, *both(FLOAT64))
    if "f" not in kinds and name != "divide":
        return integer_operation(emitter, name, *both(INT64))
    if name.startswith("bitwise") or name.endswith("shift"):
        raise Raises(TypeError, f"unsupported operand type for {name}: 'float'")
    return float_operation(emitter, name, *both(FLOAT64))


def _comparison(emitter: Emitter, name: str, *sides: Value) -> Expr:
    """Compare two real numbers exactly, as Python does even for a huge integer and a float."""

    def compared(dtype: DType) -> Expr:
        return apply(name, *(convert(emitter, side, dtype, dtype == FLOAT64) for side in sides))

    known = [abs(side) for side in sides if not isinstance(side, Scalar)]
    kinds = {dtype_of(side).kind for side in sides}
    if "f" not in kinds:
        if any(size > 2**63 for size in known) or 2**63 in sides:
            placeholders = (0 if isinstance(side, Scalar) else side for side in sides)
            return constant(COMPARISONS[name](*placeholders), BOOL)
        return compared(INT64)
    if "i" not in kinds or any(not 2**53 <= size < 2**63 for size in known):
        return compared(FLOAT64)
    a, b = (convert(emitter, side, FLOAT64, True) for side in sides)
    # Rounding the integer can only make a tie, and then the float is whole.
    past_the_end = COMPARISONS[name](*(dtype_of(side) == FLOAT64 for side in sides))
    tie = apply(
        "select", apply("less", a, real(2.0**63)), compared(INT64), constant(past_the_end, BOOL)
    )
    return apply("select", apply("equal", a, b), tie, compared(FLOAT64))


def python_unary(emitter: Emitter, name: str, value: Scalar) -> Value:
    """Apply a unary operator, given by NumPy's name for it, to a Python number."""
    if value.dtype.kind == "c" and name == "absolute":
        return number(without_overflow(emitter, apply(name, value.expr), value.expr))
    if value.dtype.kind in "fc":
        if name == "invert":
            raise Raises(TypeError, f"bad operand type for unary ~: '{type_of(value).__name__}'")
        return value if name == "positive" else number(emitter.let(apply(name, value.expr)))
    index = emitter.index(cast(value.expr, INT64))
    if name in ("positive", "invert"):
        return number(index if name == "positive" else -index - 1)
    negated = _exactly(emitter, "subtract", ZERO, index)
    return number(negated if name == "negative" else emitter.simplified(maximum(index, negated)))


def only_number(emitter: Emitter, value: Value, *conversions: type) -> Value:
    """Convert a value to a number, by the special method of a conversion or by `__index__`."""
    for kind in conversions:
        if hook := special(emitter, value, method := f"__{kind.__name__}__"):
            return _returned(emitter.call(hook, [], {}), method, kind)
    value = _integer_in(emitter, value)
    if isinstance(value, Array):
        cause = "Converting an array with axes to a Python number is not supported."
        raise UnsupportedError(cause, advice="Index it, or use `.item()`.")
    if not is_number(value):
        raise Raises(TypeError, f"must be a real number, not {type_of(value).__name__}")
    return value


@primitive(operator.index, pure=True)
def index_(emitter: Emitter, value: Value, /) -> Value:
    return number(as_counter(emitter, value))


@primitive(float, pure=True)
def to_float(emitter: Emitter, value: Value, /) -> Value:
    return number(convert(emitter, only_number(emitter, value, float), FLOAT64, True))


@primitive(complex, pure=True)
def to_complex(emitter: Emitter, real: Value = 0.0, imag: Value = None) -> Value:
    first = only_number(emitter, real, complex, float)
    if imag is None:
        return number(convert(emitter, first, COMPLEX128, True))
    given = (first, only_number(emitter, imag, float))
    if any(dtype_of(part).kind == "c" for part in given):
        cause = "complex(a, b) with a complex `a` or `b` is not supported."
        raise UnsupportedError(cause, advice="Write `a + 1j * b`.")
    parts = (convert(emitter, part, FLOAT64, True) for part in given)
    return number(emitter.let(apply("complex", *parts)))


@primitive(int, pure=True)
def to_int(emitter: Emitter, value: Value, /) -> Value:
    return number(convert(emitter, only_number(emitter, value, int), INT64, True))
