"""Calls: to primitives, to functions that are inlined, and to what can be run at compile time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, NoReturn

from dataflow.errors import UnsupportedError
from dataflow.frontend import control, effects, mathematics, numpy, python_builtins
from dataflow.frontend.environment import is_library
from dataflow.frontend.expressions import Trace
from dataflow.frontend.frames import Function, Variables
from dataflow.frontend.liveness import liveness
from dataflow.frontend.operations import is_plain
from dataflow.frontend.registry import IMPLEMENTATIONS, PRIMITIVES, PURE, register_imported
from dataflow.frontend.sequences import items
from dataflow.frontend.statements import Statements
from dataflow.frontend.values import Choice, Method, Raises, Value, is_number, statically, type_of

_FAMILIES = (effects, mathematics, python_builtins, *numpy.families())  # imported to register
_DEEPEST_RECURSION = 12
_READING = {dict.keys, dict.values, dict.items, dict.get}
_CHANGING = {list.append, list.extend, list.insert, list.pop, list.reverse, dict.update}


class Inlinable:
    """A wrapper that behaves like its `__wrapped__` function, as a program does."""

    __wrapped__: Any


class Frame(Statements):
    """One call of a function."""

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        emitter, environment = self.emitter, self.trace.environment
        match function:
            case Choice():
                return control.each(
                    emitter, function, lambda option: self.call(option, args, kwargs)
                )
            case Method(str() as name, receiver):
                return control.each(
                    emitter, receiver, lambda r: self.call(self.attribute(r, name), args, kwargs)
                )
            case Method(method, receiver):
                return self.call(method, [receiver, *args], kwargs)
            case MethodType():
                return self.call(function.__func__, [function.__self__, *args], kwargs)
            case Inlinable():
                return self.call(function.__wrapped__, args, kwargs)
            case partial():
                given, keywords = environment.imported(
                    "argument", (function.args, function.keywords)
                )
                return self.call(function.func, [*given, *args], keywords | kwargs)
            case Function():
                return self._inline(function, args, kwargs)
            case FunctionType() if not is_library(function) or function.__module__.startswith(
                "dataflow."
            ):
                return self._inline(Function.of(function, environment), args, kwargs)
            case type() if issubclass(function, tuple) and hasattr(function, "_make"):
                return statically(function, *args, **kwargs)
            case Hashable():
                return self._call_library(function, args, kwargs)
        raise _not_supported(function)

    def _call_library(
        self, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
    ) -> Value:
        emitter = self.emitter
        is_text_method = isinstance(getattr(function, "__self__", None), str)
        if (function in PURE or is_text_method) and is_plain((list(args), kwargs)):
            return statically(function, *args, **kwargs)
        if is_text_method:
            function, args = getattr(str, function.__name__), [function.__self__, *args]
        elif type(function).__call__ in PRIMITIVES:
            function, args = type(function).__call__, [function, *args]
        register_imported()
        if function in _CHANGING:
            emitter.require_mutable(args[0])
            args = [args[0], items(emitter, args[1])] if function is list.extend else args
        if function in _READING | _CHANGING:
            if function in (dict.get, list.insert, list.pop) and not is_plain(list(args[1:2])):
                raise UnsupportedError("This key or position must be known at compile time.")
            return statically(function, *args, **kwargs)
        if implementation := IMPLEMENTATIONS.get(function):
            _check_arguments(function, implementation, args, kwargs)
            return self.call(implementation, args, kwargs)
        if primitive := PRIMITIVES.get(function):
            _check_arguments(function, primitive, [emitter, *args], kwargs)
            return control.each(
                emitter, (tuple(args), kwargs), lambda c: primitive(emitter, *c[0], **c[1])
            )
        if is_number(function) or function is None:
            raise Raises(TypeError, f"'{type_of(function).__name__}' object is not callable")
        raise _not_supported(function)

    def _inline(self, function: Function, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        emitter, stack = self.emitter, self.trace.stack
        if stack.count(function.definition) >= _DEEPEST_RECURSION:
            cause = f"The recursion of {function.name} does not end at compile time."
            raise UnsupportedError(cause, advice="Rewrite it as a loop.")
        bound = statically(function.signature.bind, *args, **kwargs)
        bound.apply_defaults()

        def body(label: str) -> None:
            run_function(
                self.trace, function, bound.arguments, partial(control.leave, emitter, label)
            )

        hint = emitter.hint
        stack.append(function.definition)
        try:
            return control.nested(emitter, function.name, body)
        finally:
            stack.pop()
            emitter.hint = hint


def run_function(
    trace: Trace,
    function: Function,
    arguments: dict[str, Value],
    finish: Callable[[Value], NoReturn],
) -> NoReturn:
    analysis = liveness(function.definition)
    frame = Frame(trace, function, Variables(analysis.locals, dict(arguments), function.outer))
    frame.finish = finish
    trace.emitter.call = frame.call
    if unsupported := analysis.unsupported:
        with frame.at(unsupported):
            cause = f"`{type(unsupported).__name__.lower()}` is not supported."
            raise UnsupportedError(
                cause, advice="Pass values in as arguments and return the results."
            )
    frame.run(analysis.body)
    finish(None)


def _check_arguments(
    function: Any, ours: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    try:
        _signature(ours).bind(*args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(
            f"This call of {_name(function)} is not supported: {error}."
        ) from None


_signature = cache(inspect.signature)


def _name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    module = getattr(function, "__module__", None)
    if name is None:
        return f"a {type(function).__name__}"
    return f"`{name}`" if module in (None, "builtins") else f"`{module}.{name}`"


def _not_supported(function: Any) -> UnsupportedError:
    advice = "Call it outside the compiled function and pass its result in."
    return UnsupportedError(f"Calling {_name(function)} is not supported.", advice=advice)
