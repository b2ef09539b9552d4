"""Searches for sizes, strides and numbers that satisfy a graph's guards, for its example."""

from __future__ import annotations

import cmath
from collections.abc import Iterator
from typing import Any

import numpy as np

from dataflow.calling import arguments
from dataflow.codegen.export.interface import Interface
from dataflow.ir.expr import Op, evaluate
from dataflow.ir.index import Index
from dataflow.ir.memory import dense_strides
from dataflow.ir.term import Expr

Values = dict[str, Any]
_GUESSES = ((8, 3), (12, 2), (6, 1))  # for each size, and for a number without a default
_REPAIRS, _SMALL = 40, range(2, 49)


def sample_symbols(interface: Interface) -> Values:
    """Return a value for each symbol, by a local search that fixes one failing guard at a time.

    If some guards still fail, running the example reports that error.
    """
    signature, containers = interface.sdfg.signature, interface.sdfg.containers
    sizes = {name for p in signature.parameters for name in p.sizes}
    strides: dict[str, Index] = {}  # those that follow from the sizes
    for p in signature.parameters:
        packed = dense_strides(tuple(map(Index.of, p.sizes)))
        known = containers[p.name].strides if p.name in containers else packed
        strides |= {k: x for k, x in zip(p.strides, known, strict=True) if x.symbol != k}

    def failing(values: Values) -> list[Expr]:
        values |= {name: stride.evaluate(values) for name, stride in strides.items()}
        return [g.condition for g in signature.guards if not evaluate(g.condition, values)]

    for size, count in _GUESSES:
        values, seen = _guess(interface, size, count), list[Values]()
        while (unmet := failing(values)) and len(seen) < _REPAIRS:
            seen.append(values)
            changes = dict.fromkeys(_changes(unmet[0], values))
            choices = [values | {k: np.int64(x)} for k, x in changes if x >= 0 or k not in sizes]
            choices = [x for x in choices if evaluate(unmet[0], x)] or choices
            choices.sort(key=lambda x: (len(failing(x)), sum(x[name] < 2 for name in sizes)))
            values = next((choice for choice in choices if choice not in seen), values)
        if not unmet:
            break
    return values


def _guess(interface: Interface, size: int, count: int) -> Values:
    """Return the starting point of the search."""
    signature, values = interface.sdfg.signature, Values()
    for p in signature.parameters:
        if p in interface.globals:
            values |= arguments.symbols_of(p, interface.globals[p])
        elif p.is_array:
            values |= dict.fromkeys(p.sizes, size)
            values |= {k: 2 * size**axis for axis, k in enumerate(reversed(p.strides))}
        else:
            default: Any = getattr(signature.python.parameters.get(p.name), "default", None)
            is_usable = type(default) is type(p.dtype.type().item()) and cmath.isfinite(default)
            values[p.name] = np.array(default if is_usable else count).astype(p.dtype)[()]
    return values


def _changes(condition: Expr, values: Values) -> Iterator[tuple[str, int]]:
    """Yield candidate values for each symbol in each comparison of a condition.

    They are the values near which the two sides are equal, and small ones.
    """
    for term in condition.walk():
        match term:
            case Op(_, (Index() as left, Index() as right)):
                for name in sorted((gap := left - right).names):
                    now = int(values[name])
                    here, there = (gap.evaluate(values | {name: x}) for x in (now, now + 1))
                    root = now - here // (there - here) if there != here else now
                    yield from ((name, x) for x in (root, root + 1, root - 1, 2 * now, *_SMALL))
