"""Sizes and indices: integer polynomials in a canonical form, so that equal ones compare equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from dataflow.ir.term import Expr, cached

INT64 = np.dtype(np.int64)
# The same few indices meet again and again, and a result that is shared is also analysed only once.
_memoized = lru_cache(4096)


class Call(str):
    """A factor that is not a symbol: floordiv, mod, min, max or when, applied to indices.

    It is its own text, so factors of both kinds hash and sort alike, and deterministically.
    """

    function: str
    args: tuple[Index, ...]

    def __new__(cls, function: str, args: tuple[Index, ...]) -> Call:
        if function in ("floordiv", "mod"):
            left, right = (f"{a}" if a.is_simple else f"({a})" for a in args)
            text = f"({left} {'//' if function == 'floordiv' else '%'} {right})"
        elif function == "when":
            text = f"({args[1]} if {args[0]} >= 0 else {args[2]})"
        else:
            text = f"{function}({', '.join(map(str, args))})"
        call = super().__new__(cls, text)
        call.function, call.args = function, args
        return call

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.function, self.args)


Monomial = tuple[str, ...]


class Index(Expr):
    """A sum of integer multiples of products of factors. `//` and `%` floor, as in Python.

    A division by zero does not fail, but its value is open: `n // n` is 1.
    """

    dtype = INT64
    parts = ()
    # Indices are made so often that `__init__` must store at full speed.
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__  # type: ignore[assignment]

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(filter(itemgetter(1), terms.items())))
        self.constant: int | None = None if any(self.terms) else self.terms.get((), 0)
        self._hash = hash(tuple(self.terms.items()) if self.constant is None else self.constant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.terms,)

    @staticmethod
    def of(value: Index | int | str) -> Index:
        """Make an index from an integer or the name of a symbol."""
        if isinstance(value, Index):
            return value
        return _factor(value, type(value)) if isinstance(value, str) else _integer(int(value))

    @cached
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor for monomial in self.terms for factor in monomial))

    @cached
    def names(self) -> frozenset[str]:
        found: set[str] = set()
        for factor in self.factors:
            if isinstance(factor, Call):
                found.update(*(arg.names for arg in factor.args))
            else:
                found.add(factor)
        return frozenset(found)

    @cached
    def calls(self) -> tuple[Call, ...]:
        """The calls at any depth, each before those inside it."""
        own = (factor for factor in self.factors if isinstance(factor, Call))
        return tuple(x for c in own for x in (c, *(y for arg in c.args for y in arg.calls)))

    @cached
    def symbol(self) -> str | None:
        """The name, if this is just a symbol."""
        if len(self.factors) == 1 and self.terms == {self.factors: 1}:
            return None if isinstance(self.factors[0], Call) else self.factors[0]
        return None

    @property
    def call(self) -> Call | None:
        """The call, if this is just a call."""
        factor = self.factors[0] if self.factors and self.is_simple else None
        return factor if isinstance(factor, Call) else None

    @property
    def is_simple(self) -> bool:
        return self.constant is not None or self.terms == {self.factors[:1]: 1}

    @_memoized
    def split(self, factor: str) -> tuple[Index, Index]:
        """Return `coefficient` and `rest`, such that this is `coefficient * factor + rest`."""
        inside, rest = {}, {}
        for monomial, weight in self.terms.items():
            if factor in monomial:
                at = monomial.index(factor)
                inside[monomial[:at] + monomial[at + 1 :]] = weight
            else:
                rest[monomial] = weight
        return Index(inside), Index(rest)

    def slope(self, name: str) -> Index | None:
        """Return the coefficient of a symbol, or None if this is not linear in it."""
        coefficient, rest = self.split(name)
        return None if name in coefficient.names | rest.names else coefficient

    def map_factors(self, change: Callable[[str], Index]) -> Index:
        """Replace each factor by an index, and multiply out."""
        changed = {factor: change(factor) for factor in self.factors}
        if all(new is _factor(old, type(old)) for old, new in changed.items()):
            return self
        result = ZERO
        for monomial, weight in self.terms.items():
            result += math.prod((changed[f] for f in monomial), start=Index.of(weight))
        return self if result == self else result

    def substitute(self, values: Mapping[str, Any]) -> Any:
        if values.keys().isdisjoint(self.names):
            return self
        if self.symbol:
            return values[self.symbol]
        return self.map_factors(
            lambda f: (
                FUNCTIONS[f.function](*(arg.substitute(values) for arg in f.args))
                if isinstance(f, Call)
                else Index.of(values.get(f, f))
            )
        )

    def renamed(self, names: Mapping[str, str]) -> Index:
        return self.substitute({old: Index.of(names[old]) for old in self.names if old in names})

    def rebuild(self, change: Callable[[Any], Any]) -> Index:
        return self

    def evaluate(self, values: Mapping[str, Any]) -> int:
        if self.constant is not None:
            return self.constant
        total = 0
        for monomial, weight in self.terms.items():
            for f in monomial:
                if type(f) is Call:
                    weight *= _EVALUATE[f.function](*[arg.evaluate(values) for arg in f.args])
                else:
                    weight *= int(values[f])
            total += weight
        return total

    def __add__(self, other: Index | int) -> Index:
        return self._plus(other if type(other) is Index else Index.of(other), 1)

    @_memoized
    def _plus(self, other: Index, sign: int) -> Index:
        if not other.terms or (sign > 0 and not self.terms):
            return self if self.terms else other
        terms = dict(self.terms)
        for monomial, weight in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * weight
        return Index(terms)

    def __mul__(self, other: Index | int) -> Index:
        return self._times(Index.of(other))

    @_memoized
    def _times(self, other: Index) -> Index:
        if 1 in (self.constant, other.constant):
            return other if self.constant == 1 else self
        terms: dict[Monomial, int] = {}
        for right, right_weight in other.terms.items():
            for left, left_weight in self.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + left_weight * right_weight
        return Index(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return ZERO._plus(self, -1)

    def __sub__(self, other: Index | int) -> Index:
        return self._plus(other if type(other) is Index else Index.of(other), -1)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Index | int) -> Index:
        divisor = Index.of(other)
        quotient, rest = self._divide(divisor)
        if _is_remainder(rest, divisor):
            return quotient
        return quotient + _call("floordiv", rest, divisor)

    def __mod__(self, other: Index | int) -> Index:
        divisor = Index.of(other)
        rest = self._divide(divisor)[1]
        return rest if _is_remainder(rest, divisor) else _call("mod", rest, divisor)

    @_memoized
    def _divide(self, divisor: Index) -> tuple[Index, Index]:
        """Return a quotient and a rest, by taking out the terms that `divisor` plainly divides."""
        if self == divisor != 0:
            return ONE, ZERO
        if len(divisor.terms) != 1:
            return ZERO, self
        ((factors, size),) = divisor.terms.items()
        multiples = self
        for factor in factors:
            multiples = multiples.split(factor)[0]
        exact = {
            m: weight // size
            for m, weight in multiples.terms.items()
            if weight % size == 0 or not (m or factors)
        }
        return Index(exact), self - Index(exact) * divisor

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.terms == other.terms
        return self.constant is not None and self.constant == other

    def __hash__(self) -> int:
        return self._hash

    def spell(self, factor: Callable[[str], str] = str, number: Callable[[int], str] = str) -> str:
        """Format the polynomial, with the given formatters for factors and numbers."""
        text = ""
        # Positive terms lead, and the constant comes last among its sign.
        for monomial, weight in sorted(self.terms.items(), key=lambda t: (t[1] < 0, not t[0])):
            scale = [number(abs(weight))] if abs(weight) != 1 or not monomial else []
            sign = (" - " if text else "-") if weight < 0 else " + " if text else ""
            text += sign + "*".join([*scale, *map(factor, monomial)])
        return text or number(0)

    @cached
    def text(self) -> str:
        return self.spell()

    def __repr__(self) -> str:
        return self.text


@_memoized
def _factor(factor: str, kind: type) -> Index:
    return Index({(factor,): 1})


@lru_cache(1024)
def _integer(value: int) -> Index:
    return Index({(): value})


ZERO, ONE = Index.of(0), Index.of(1)


@_memoized
def _call(function: str, *args: Index) -> Index:
    return Index.of(Call(function, args))


def _is_remainder(rest: Index, divisor: Index) -> bool:
    return rest == 0 or (rest.constant is not None and bool(divisor.constant))


@_memoized
def _extremum(function: str, args: tuple[Index | int, ...]) -> Index:
    """Build a min or a max in canonical form."""
    sign = 1 if function == "max" else -1
    best: dict[Index, int] = {}  # of candidates a constant apart, only one can win
    for arg in args:
        for candidate in _candidates(function, Index.of(arg)):
            offset = candidate.terms.get((), 0)
            if sign * offset >= sign * best.get(candidate - offset, offset):
                best[candidate - offset] = offset
    kept = sorted((part + offset for part, offset in best.items()), key=str, reverse=True)
    return kept[0] if len(kept) == 1 else _call(function, *kept)


def _candidates(function: str, index: Index) -> list[Index]:
    """Flatten `max(a, b) + c` into `a + c` and `b + c`."""
    calls = [factor for factor in index.factors if isinstance(factor, Call)]
    if len(calls) != 1 or calls[0].function not in ("min", "max"):
        return [index]
    (inner,) = calls
    coefficient, rest = index.split(inner)
    scale = coefficient.constant
    if not scale or (scale > 0) != (inner.function == function):
        return [index]
    if _could_overflow(inner, scale, rest):
        return [index]
    return [scale * arg + rest for arg in inner.args]


def _could_overflow(extremum: Call, scale: int, shift: Index) -> bool:
    """Return whether moving a scale and a shift into a min or a max could overflow.

    The argument that loses may be huge: `min(sys.maxsize, n) + 1` fits in 64 bits. A clamp from
    below counts as safe, since the size of a slice of a slice needs its plain form.
    """
    if extremum.function == "max" and any(arg.constant is not None for arg in extremum.args):
        return False
    outwards = scale if extremum.function == "min" else -scale
    return abs(scale) > 1 or any(outwards * weight > 0 for weight in shift.terms.values())


def minimum(*args: Index | int) -> Index:
    return _extremum("min", args)


def maximum(*args: Index | int) -> Index:
    return _extremum("max", args)


def when(test: Index, nonnegative: Index, negative: Index) -> Index:
    """Select `nonnegative` if `test >= 0`, else `negative`."""
    if test.constant is not None:
        return nonnegative if test.constant >= 0 else negative
    return nonnegative if nonnegative == negative else _call("when", test, nonnegative, negative)


def exact_quotient(dividend: Index, divisor: Index) -> Index | None:
    """Divide two polynomials by long division. Return None if that leaves a remainder."""

    def leading(index: Index) -> Index:
        monomial = max(index.terms, key=lambda factors: (len(factors), factors[::-1]))
        return Index({monomial: index.terms[monomial]})

    quotient = ZERO
    while dividend != 0:
        step, rest = leading(dividend)._divide(leading(divisor)) if divisor != 0 else (ZERO, ONE)
        if rest != 0:
            return None
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def product(factors: Iterable[Index]) -> Index:
    return math.prod(factors, start=ONE)


@_memoized
def recombined(index: Index) -> Index:
    """Turn `(x // n)*n + x % n` back into `x`: the offset of a reshaped element is often linear."""
    for factor in index.factors:
        if isinstance(factor, Call) and factor.function == "mod":
            quotient = Call("floordiv", factor.args)
            coefficient, rest = index.split(factor)
            value, divisor = factor.args
            joined = rest + coefficient * (value - divisor * Index.of(quotient))
            if quotient not in joined.factors:
                return recombined(joined)
    return index


FUNCTIONS: dict[str, Callable[..., Index]] = {
    "floordiv": Index.__floordiv__,
    "mod": Index.__mod__,
    "min": minimum,
    "max": maximum,
    "when": when,
}
# Division by zero gives zero, so that the strides of an empty array can be computed.
_EVALUATE: dict[str, Callable[..., int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "when": lambda test, a, b: a if test >= 0 else b,
}
