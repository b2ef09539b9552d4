"""`math`, `cmath` and `round`, which raise where NumPy makes a NaN or an infinity."""

from __future__ import annotations

import cmath
import math
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import scalars
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import special, special_method
from dataflow.frontend.core.scalars import all_finite, any_part, real, to_complex, to_float
from dataflow.frontend.core.values import (
    Raises,
    Scalar,
    Value,
    dtype_of,
    expr_of,
    is_plain,
    number,
    statically,
    type_of,
)
from dataflow.frontend.numpy.primitives.formulas import operate
from dataflow.frontend.numpy.primitives.ufuncs import plus_zero
from dataflow.frontend.registry import PURE, implements, intrinsic, primitive
from dataflow.ir.expr import FALSE, all_of, any_of, apply, negate
from dataflow.ir.term import Expr

_MOST_PARTS = 2100  # one for each bit from the smallest float to the largest
_DOMAIN = "math domain error"
# By NumPy's names: the functions that may be infinite, that may overflow, and that may be NaN.
_POLES = {"log", "log2", "log10", "log1p", "arctanh"}
_GROWING = {"exp", "exp2", "expm1", "sinh", "cosh", "power", "tgamma", "lgamma"}
_PARTIAL = _POLES | {"sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arccosh", "power", "fmod"}
_TOTAL = {"arctan", "arctan2", "tanh", "arcsinh", "cbrt", "copysign", "fabs", "nextafter"}
_TOTAL |= {"erf", "erfc", "degrees", "radians", "isnan", "isinf", "isfinite"}
_BINARY = {"power", "fmod", "arctan2", "copysign", "nextafter"}


def _function(name: str, convert: Any, emitter: Emitter, *values: Value) -> Value:
    """Emit a function of `math` or `cmath`, with Python's domain and overflow checks."""
    if name == "log" and len(values) == 2:
        top, bottom = (_function(name, convert, emitter, value) for value in values)
        return scalars.python_operation(emitter, "divide", top, bottom)
    if len(values) != 1 + (name in _BINARY):
        raise UnsupportedError(f"This number of arguments to math's {name} is not supported.")
    args = [expr_of(convert(emitter, value)) for value in values]
    result = emitter.let(operate(emitter, name, *args))
    if result.dtype.kind != "b":
        emitter.check(negate(_outside_domain(name, result, *args)), ValueError, _DOMAIN)
    if name in _GROWING or (result.dtype.kind == "c" and name in ("sin", "cos")):
        scalars.without_overflow(emitter, result, *args)
    return number(result)


def _outside_domain(name: str, result: Expr, *args: Expr) -> Expr:
    """Return the condition under which Python raises "math domain error"."""
    x, is_complex = args[0], result.dtype.kind == "c"
    if name in ("tgamma", "lgamma"):
        at_pole = all_of(apply("less_equal", x, real(0)), apply("equal", apply("floor", x), x))
        return at_pole if name == "tgamma" else all_of(at_pole, all_finite(x))
    undefined = all_of(any_part("isnan", result), negate(any_part("isnan", *args)))
    at_pole = all_of(any_part("isinf", result), all_finite(*args))
    if name == "power":
        at_pole = all_of(at_pole, apply("equal", x, real(0)))
    elif not (name in _POLES or (is_complex and name == "arctan")):
        at_pole = FALSE
    return any_of(undefined if is_complex or name in _PARTIAL else FALSE, at_pole)


def _call(function: Any, name: str, convert: Any, emitter: Emitter, *values: Value) -> Value:
    """Constant-fold a function where possible, and otherwise emit it."""
    if is_plain(values):
        result = statically(function, *values)
        if not scalars.is_recomputed(result, *values):
            return result
    return _function(name, convert, emitter, *values)


PURE.update(f for module in (math, cmath) for f in vars(module).values() if callable(f))
PURE.difference_update((math.hypot, math.dist, cmath.phase, cmath.polar, cmath.rect))
for _name in _PARTIAL | _GROWING | _TOTAL:
    _spelling = {"power": "pow", "tgamma": "gamma"}.get(_name, _name.replace("arc", "a"))
    for _module, _convert in ((math, to_float), (cmath, to_complex)):
        if _original := getattr(_module, _spelling, None):
            PURE.remove(_original)
            primitive(_original)(partial(_call, _original, _name, _convert))


def _round_to_int(name: str, emitter: Emitter, value: Value, /) -> Value:
    if hook := special(emitter, value, f"__{name}__"):
        return emitter.call(hook, [], {})
    value = scalars.only_number(emitter, value, float)
    if dtype_of(value).kind == "f":
        value = Scalar(emitter.let(apply(name, expr_of(value))), weak=False)
    return scalars.to_int(emitter, value)


primitive(math.floor)(partial(_round_to_int, "floor"))
primitive(math.ceil)(partial(_round_to_int, "ceil"))


@primitive(math.trunc)
def trunc(emitter: Emitter, value: Value, /) -> Value:
    if hook := special(emitter, value, "__trunc__"):
        return emitter.call(hook, [], {})
    if not hasattr(type_of(value), "__trunc__"):
        raise Raises(TypeError, f"type {type_of(value).__name__} doesn't define __trunc__ method")
    return scalars.to_int(emitter, value)


@intrinsic
def _integer(emitter: Emitter, value: Value) -> Value:
    scalars.as_index(emitter, value)  # for its TypeError
    return scalars.to_int(emitter, value)


@implements(round, pure=True)
def round_(number: Any, ndigits: Any = None) -> Any:
    if method := special_method(number, "__round__"):
        return method() if ndigits is None else method(ndigits)
    if not hasattr(type(number), "__round__"):
        raise TypeError("this type doesn't define __round__ method")
    if ndigits is None:
        return int(np.rint(number) if isinstance(number, (float, np.floating)) else number)
    if isinstance(number, np.generic):
        return np.round(number, ndigits)
    if isinstance(number, float):
        return float(_round_decimal(np.float64(number), _integer(ndigits)))
    if ndigits >= 0:
        return int(number)
    unit = 10**-ndigits
    below, rest = divmod(number, unit)
    return unit * (below + (2 * rest + below % 2 > unit))


def _split_float(x: Any) -> Any:
    """Split x into two floats with short mantissas, whose products are exact."""
    high = (x.view(np.int64) & -(2**27)).view(np.float64)
    return high, x - high


def _round_decimal(x: Any, digits: Any) -> Any:
    """Round to decimal digits as Python does, which rounds the exact value.

    The rounding error of the scaling therefore decides an apparent tie.
    """
    if digits < -308:  # the scale would overflow
        return np.copysign(0.0, x) if np.isfinite(x) else x
    scale = np.power(10.0, abs(digits))
    if digits < 0:
        return np.rint(x / scale) * scale
    below = np.floor(x * scale)
    if not abs(below) < 2.0**52:
        return x
    (a, b), (c, d) = _split_float(x), _split_float(scale)
    excess = a * c - (below + 0.5) + a * d + b * c + b * d
    return np.copysign((below + (excess > 0 or (excess == 0 and below % 2 == 1))) / scale, x)


@implements(math.hypot)
def hypot(*coordinates: Any) -> Any:
    length = float(coordinates[0]) if coordinates else 0.0
    for x in coordinates[1:]:
        length = float(np.hypot(length, float(x)))
    return length if len(coordinates) > 1 else abs(length)


@implements(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    length = 0.0
    for k in range(len(p)):
        length = hypot(length, float(p[k]) - float(q[k]))
    return length


@implements(math.fsum)
def fsum(terms: Any, /) -> Any:
    """Sum exactly by Shewchuk's algorithm, in non-overlapping parts with the smallest first."""
    parts, count, special = np.empty(_MOST_PARTS), 0, 0.0
    for term in terms:
        x, kept = float(term), 0
        if not math.isfinite(x):
            if math.isinf(x) and special == -x:
                raise ValueError("-inf + inf in fsum")
            special, x, count = special + x, 0.0, 0
        for k in range(count):
            x, error = _two_sum(x, float(parts[k]))
            parts[kept] = error
            kept += error != 0
        if math.isinf(x):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept], count = x, kept + (x != 0)
        special += 0.0 if x else x  # a sum of zero is not kept as a part, but has a derivative
    total, error = 0.0, 0.0
    while count > 0 and error == 0:
        count -= 1
        total, error = _two_sum(total, float(parts[count]))
    # What was rounded as a tie is none, if a smaller part leans the way of the error.
    if count > 0 and (error < 0) == (parts[count - 1] < 0):
        total += 2 * error if (total + 2 * error) - total == 2 * error else 0.0
    return total + special


def _two_sum(a: Any, b: Any) -> Any:
    """Return a rounded sum and its exact rounding error (Fast2Sum)."""
    total = a + b
    return total, (a - total) + b if abs(a) >= abs(b) else (b - total) + a


def _is_close(kind: type, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = kind(a), kind(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    bound = max(float(rel_tol) * max(abs(a), abs(b)), float(abs_tol))
    return a == b or (abs(a - b) <= bound and not (cmath.isinf(a) or cmath.isinf(b)))


implements(math.isclose)(partial(_is_close, float))
implements(cmath.isclose)(partial(_is_close, complex))


@implements(math.modf)
def modf(x: Any, /) -> Any:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@implements(math.frexp)
def frexp(x: Any, /) -> Any:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


@implements(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Any:
    if not isinstance(i, int):
        raise TypeError("Expected an int as second argument to ldexp.")
    result = float(np.ldexp(float(x), np.int64(i)))
    if math.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return result


@implements(math.remainder)
def remainder(x: Any, y: Any, /) -> Any:
    size, step = math.copysign(x, 1.0), abs(float(y))  # unlike `abs`, it has a slope at 0
    rest = math.fmod(size, step)
    if rest > step - rest or (rest == step - rest and math.fmod(size, 2 * step) >= step):
        rest -= step
    return math.copysign(1.0, x) * rest


@implements(math.ulp)
def ulp(x: Any, /) -> Any:
    size = min(abs(float(x)), 2.0**1023)  # the largest float has no neighbour above it
    return math.inf if math.isinf(x) else float(np.spacing(size))


@implements(float.is_integer, np.float32.is_integer, np.float64.is_integer)
def is_integer(x: Any, /) -> Any:
    return bool(x % 1 == 0)


@implements(int.bit_count)
def bit_count(k: Any, /) -> Any:
    return int(np.bitwise_count(np.int64(k)))


@implements(int.bit_length)
def bit_length(k: Any, /) -> Any:
    bits = np.abs(np.int64(k)).astype(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return int(np.bitwise_count(bits))


@implements(math.gcd)
def gcd(*integers: Any) -> Any:
    result = 0
    for k in integers:
        result = int(np.gcd(result, abs(_integer(k))))
    return result


@implements(math.lcm)
def lcm(*integers: Any) -> Any:
    result = 1
    for k in integers:
        result = result // max(gcd(result, k), 1) * abs(_integer(k))
    return result


def _natural(k: Any) -> Any:
    if _integer(k) < 0:
        raise ValueError("the argument must not be negative")
    return _integer(k)


@implements(math.isqrt)
def isqrt(n: Any, /) -> Any:
    root = int(math.sqrt(_natural(n)))  # rounding makes it at most one too large
    return root - (root * root > int(n))


@implements(math.perm)
def perm(n: Any, k: Any = None, /) -> Any:
    n, k = _natural(n), _natural(n if k is None else k)
    result = int(k <= n)
    for factor in range(n - k + 1 if k <= n else n + 1, n + 1):
        result *= factor
    return result


@implements(math.factorial)
def factorial(n: Any, /) -> Any:
    return perm(n)


@implements(math.comb)
def comb(n: Any, k: Any, /) -> Any:
    n, k = _natural(n), _natural(k)
    result = int(k <= n)
    for i in range(1, min(k, n - k) + 1):
        shared = gcd(result, i)  # dividing first, so that only too large a result overflows
        result = result // shared * ((n - i + 1) // (i // shared))
    return result


@implements(cmath.phase)
def phase(z: Any, /) -> Any:
    return math.atan2(complex(z).imag, complex(z).real)


@implements(cmath.polar)
def polar(z: Any, /) -> Any:
    return abs(complex(z)), phase(z)


@implements(cmath.rect)
def rect(r: Any, phi: Any, /) -> Any:
    if not math.isfinite(phi) and (r == 0 or math.isnan(r) or math.isnan(phi)):
        return 0j if r == 0 else complex(math.inf if math.isinf(r) else math.nan, math.nan)
    height = float(r) * math.sin(phi)
    return complex(float(r) * math.cos(phi), height if phi else float(plus_zero(0.0, height)))
