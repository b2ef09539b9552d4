"""Python's built-in functions, other than the conversions and the iterables."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.control import choose
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.operations import OPERATORS, binary, truth, unary
from dataflow.frontend.registry import PURE, implements, primitive
from dataflow.frontend.sequences import items
from dataflow.frontend.values import (
    Raises,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_weak,
    number,
    statically,
    type_of,
)
from dataflow.ir.expr import apply
from dataflow.ir.index import Index, maximum, minimum

PURE.update((str, repr, complex, issubclass, frozenset, ord, chr))

for _name, _function in OPERATORS.values():
    primitive(_function)(
        partial(lambda name, e, *xs: (binary if xs[1:] else unary)(e, name, *xs), _name)
    )


@primitive(bool)
def bool_(emitter: Emitter, value: Value = False, /) -> Value:
    return number(truth(emitter, value))


@primitive(abs, operator.abs)
def abs_(emitter: Emitter, value: Value, /) -> Value:
    return unary(emitter, "absolute", value)


@primitive(type)
def type_(emitter: Emitter, value: Value, /) -> Value:
    return type_of(value)


@primitive(isinstance)
def isinstance_(emitter: Emitter, value: Value, classes: Value, /) -> Value:
    return statically(issubclass, type_of(value), classes)


@primitive(slice)
def slice_(emitter: Emitter, *bounds: Value) -> Value:
    return statically(slice, *bounds)


@primitive(dict)
def dict_(emitter: Emitter, other: Value = None, /, **entries: Value) -> Value:
    if not (other is None or isinstance(other, dict)):
        raise UnsupportedError("dict() of anything but a dict is not supported.")
    return emitter.mutable({**(other or {}), **entries})


def _extreme(beats: str, emitter: Emitter, *values: Value) -> Value:
    """As in Python, the earlier value stays unless a later one beats it. NaN beats nothing."""
    candidates = items(emitter, values[0]) if len(values) == 1 else values
    if not candidates:
        raise Raises(ValueError, "min() or max() of an empty sequence")
    best, *others = candidates
    for other in others:
        best = _better(emitter, beats, best, other)
    return best


def _better(emitter: Emitter, beats: str, best: Value, other: Value) -> Value:
    wins = truth(emitter, binary(emitter, beats, other, best))
    if not (is_number(best) and is_number(other) and type_of(best) is type_of(other)):
        return choose(emitter, wins, lambda: other, lambda: best)
    old, new = expr_of(best), expr_of(other)
    if isinstance(old, Index) and isinstance(new, Index):
        return number(
            emitter.simplified((minimum if beats == "less" else maximum)(old, new)), is_weak(best)
        )
    if dtype_of(best).kind in "iu":
        return number(
            emitter.let(apply("minimum" if beats == "less" else "maximum", old, new)), weak=False
        )
    return number(emitter.let(apply("select", wins, new, old)), is_weak(best))


primitive(min, pure=True)(partial(_extreme, "less"))
primitive(max, pure=True)(partial(_extreme, "greater"))


@implements(pow)
def pow_(base: Any, exp: Any) -> Any:
    return base**exp


@implements(divmod)
def divmod_(x: Any, y: Any, /) -> Any:
    return x // y, x % y


@implements(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@implements(any)
def any_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def all_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True
