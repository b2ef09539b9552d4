"""Strings made of run-time values, and `print`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import is_object
from dataflow.frontend.core.values import Array, Value, is_plain, is_static, type_of
from dataflow.frontend.numpy.primitives.elementwise import copied
from dataflow.frontend.registry import intrinsic, primitive
from dataflow.ir.pytree import flattened, is_library, is_pytree_node, members, unflatten

_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def is_text(value: Value) -> bool:
    return isinstance(value, str) or type(value) is host_calls.Deferred


def has_own_spelling(value: Value) -> bool:
    """Whether a value's text depends on the user's code or on NumPy's print options."""
    if isinstance(value, np.generic):
        return True
    if isinstance(value, host_calls.Deferred):
        return has_own_spelling(value.args)
    if is_object(value):
        methods = (getattr(type_of(value), name) for name in ("__repr__", "__str__", "__format__"))
        if any(isinstance(method, FunctionType) and not is_library(method) for method in methods):
            return True
    return is_pytree_node(value) and any(map(has_own_spelling, members(value)[1]))


def deferred(function: Callable[..., Any], emitter: Emitter, /, *args: Value) -> Value:
    """Return the string `function(*args)`: a constant, or a deferred call on copied values."""
    args = host_calls.with_tables(emitter, args)
    emitter.environment.reads.note_whole(args, objects=True)
    if not has_own_spelling(args):
        example = host_calls.trial_call(function, *args)
        if is_static(args) and is_plain(args):
            return example
    structure, leaves = flattened(args, lambda x: isinstance(x, Array))
    frozen = [copied(emitter, array) for array in leaves]
    return host_calls.Deferred(function, unflatten(structure, frozen, records=True))


def _field(value: Any, conversion: int, specification: str | None) -> str:
    converted = _CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value
    return format(converted, specification or "")


field = intrinsic(partial(deferred, _field))  # one `{...}` of an f-string


def _formatted(template: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return template.format(*args, **kwargs)


@primitive(str.format)
def format_method(emitter: Emitter, template: Value, /, *args: Value, **kwargs: Value) -> Value:
    return deferred(_formatted, emitter, template, args, kwargs)


for _function in (str, repr, format, str.join, str.ljust, str.rjust, str.center):
    primitive(_function)(partial(deferred, _function))


def _stream(name: str) -> Any:
    return sys.stdout if name == "stdout" else sys.stderr


@primitive(print)
def print_(emitter: Emitter, /, *values: Value, **options: Value) -> None:
    for name in ("stdout", "stderr"):
        if options.get("file") is getattr(sys, name):  # it may be redirected by the time of a call
            options["file"] = host_calls.Deferred(_stream, (name,))
    emitter.environment.reads.note_whole(values, objects=True)
    host_calls.call(emitter, print, values, options)
