"""Python's built-in functions, other than the conversions and the iterables."""

from __future__ import annotations

import functools
import operator
from functools import partial
from typing import Any

from dataflow.frontend.control import choose
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.frames import Function
from dataflow.frontend.iterators import MISSING
from dataflow.frontend.operations import OPERATORS, binary, get_item, truth, unary
from dataflow.frontend.registry import PURE, implements, intrinsic, primitive
from dataflow.frontend.values import (
    Array,
    Method,
    OneShot,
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

PURE.update((str, repr, complex, issubclass, frozenset, ord, chr, sorted, bin, format))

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
    is_opaque = isinstance(value, OneShot | Function | Method)
    if is_opaque and all(kind.__module__ in ("builtins", "numpy") for kind in _listed(classes)):
        return object in _listed(classes)
    return statically(issubclass, type_of(value), classes)


def _listed(classes: Any) -> tuple[Any, ...]:
    return classes if isinstance(classes, tuple) else getattr(classes, "__args__", (classes,))


@primitive(slice)
def slice_(emitter: Emitter, *bounds: Value) -> Value:
    return statically(slice, *bounds)


@primitive(callable)
def callable_(emitter: Emitter, value: Value, /) -> Value:
    return isinstance(value, Function | Method) or "__call__" in dir(type_of(value))


@primitive(functools.partial)
def partial_(emitter: Emitter, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    return emitter.call(_partial, [function, args, kwargs], {})


def _partial(function: Any, given: Any, named: Any) -> Any:
    return lambda *args, **kwargs: function(*given, *args, **(named | kwargs))


@implements(operator.itemgetter)
def itemgetter(key: Any, /) -> Any:
    return lambda group: group[key]


primitive(operator.getitem)(get_item)


@intrinsic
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


@intrinsic
def _is_array(emitter: Emitter, value: Value) -> bool:
    return isinstance(value, Array)


def _extreme(beats: str, values: Any, key: Any, default: Any) -> Any:
    """As in Python, the earlier value stays unless a later one beats it. NaN beats nothing."""
    best: Any = MISSING
    if key is None and _is_array(values) and len(values):
        best = values[0]  # spares the loop a test
    for value in values:
        if key is None:
            best = value if best is MISSING else _better(beats, best, value)
        else:
            score = key(value)
            if best is MISSING or (score < best[0] if beats == "less" else score > best[0]):
                best = score, value
    if best is not MISSING:
        return best if key is None else best[1]
    if default is MISSING:
        raise ValueError("min() or max() of an empty sequence")
    return default


@implements(min, pure=True)
def min_(first: Any, /, *others: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme("less", (first, *others) if others else first, key, default)


@implements(max, pure=True)
def max_(first: Any, /, *others: Any, key: Any = None, default: Any = MISSING) -> Any:
    return _extreme("greater", (first, *others) if others else first, key, default)


@implements(pow)
def pow_(base: Any, exp: Any) -> Any:
    return base**exp


@implements(divmod)
def divmod_(x: Any, y: Any, /) -> Any:
    return x // y, x % y
