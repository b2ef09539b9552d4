"""Emits a call of SciPy's own function, as a pure routine.

A rule gives the shapes of the results, and a trial call their dtypes and layouts. SciPy checks the
arguments at run time, so a rule has to be right only for those that SciPy accepts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Raises, Value, number
from dataflow.frontend.numpy.primitives.shapes import as_shape
from dataflow.frontend.registry import primitive
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.trials import Adjust, trial_call
from dataflow.ir.index import maximum
from dataflow.ir.memory import Shape
from dataflow.ir.pytree import unflatten

Shapes = Sequence[Shape | None]  # of each result, or None for an option that is handed back


class Rule(NamedTuple):
    """How to compile one function."""

    shapes: Callable[[Call], Shapes]
    adjust: Adjust | None = None
    # Emits loops in place of the call, or returns None where only SciPy gives SciPy's answer.
    expand: Callable[[Call], Value] | None = None
    screen: Callable[[Call], None] | None = None  # refuses what a trial call would get wrong


def register_rules(module: ModuleType, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        if function := getattr(module, name, None):
            primitive(function)(partial(_emit, function, rule))


def _emit(function: Any, rule: Rule, emitter: Emitter, /, *args: Value, **kwargs: Value) -> Value:
    call = Call.of(emitter, function, args, kwargs)
    if rule.screen:
        rule.screen(call)
    keywords = call.keywords(call.given)
    try:
        example = trial_call(call, rule.adjust)
    except Raises:
        # The real operands decide which of several faults SciPy reports.
        host_calls.call(emitter, function, (), keywords)
        message = f"`{function.__name__}` was expected to reject these arguments"
        raise Raises(NotImplementedError, message) from None
    if rule.expand and (expanded := rule.expand(call)) is not None:
        return expanded

    structure, examples = host_calls.split(example)
    shapes = rule.shapes(call)
    if [len(shape or ()) for shape in shapes] != [np.ndim(x) for x in examples]:
        raise call.refusal("with these ranks and options")
    outputs = [_allocate(emitter, x, shape) for x, shape in zip(examples, shapes, strict=True)]
    results = host_calls.call(emitter, function, (), keywords, tuple(outputs))
    leaves = [
        x if shape is None else result
        for x, shape, result in zip(examples, shapes, results, strict=True)
    ]
    value = unflatten(structure, leaves)
    return emitter.mutable(value) if isinstance(value, list) else value


def _allocate(emitter: Emitter, example: Any, shape: Shape | None) -> Value:
    """Emit an array with the example's dtype and order of axes. A number is its own template."""
    if shape is None or not isinstance(example, np.ndarray):
        return example
    order = sorted(range(example.ndim), key=lambda k: -abs(example.strides[k]))
    # A negative extent comes from arguments that SciPy is about to reject.
    extents = tuple(number(emitter.simplified(maximum(extent, 0))) for extent in shape)
    return emitter.allocate(example.dtype, as_shape(emitter, extents), order)
