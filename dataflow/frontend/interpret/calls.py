"""Calls: to primitives, to functions that are inlined, and to what can be run at compile time."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend import numpy, scipy
from dataflow.frontend.core import control, protocols, scalars
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Operation
from dataflow.frontend.core.frames import Function, Variables
from dataflow.frontend.core.protocols import bind, catching, is_native, numpy_operand, special
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Collection,
    Generator,
    Method,
    Raises,
    RunTimeList,
    Unbound,
    Value,
    is_number,
    statically,
    type_of,
)
from dataflow.frontend.interpret import handlers, recursion
from dataflow.frontend.interpret.expressions import Trace
from dataflow.frontend.interpret.loops import Loops
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.layouts import call_in_numpy_layout, follows_numpy
from dataflow.frontend.python import (
    builtins,
    callbacks,
    construction,
    dataclass_functions,
    derivatives,
    mathematics,
    memoized,
    objects,
    overloading,
    stdlib,
    text,
    zipping,
)
from dataflow.frontend.python.operations import is_plain
from dataflow.frontend.registry import (
    IMPLEMENTATIONS,
    PRIMITIVES,
    PURE,
    Inlinable,
    Transformed,
    register_imported,
)
from dataflow.frontend.sequences import iterables, iterators, methods
from dataflow.frontend.sequences.list_arrays import JOINING, arrays_for, has_lists, to_array
from dataflow.frontend.sequences.lists import new_list
from dataflow.frontend.source import desugaring
from dataflow.frontend.source.liveness import liveness
from dataflow.ir.pytree import Record, is_library, is_plain_class

_FAMILIES = (callbacks, mathematics, *numpy.families())  # imported to register their functions
# Their functions take lists, dicts and objects as they are, and do not look at the numbers inside.
_STRUCTURAL = {
    m.__name__ for m in (construction, methods, iterators, objects, builtins, iterables)
} | {
    m.__name__ for m in (dataclass_functions, derivatives, overloading, protocols, stdlib, zipping)
}
_NUMERICAL = tuple(m.__name__ for m in (numpy, scipy, mathematics, scalars))
_HANDING_OVER = (text.__name__, callbacks.__name__)  # they pass their arguments to Python
_APPLYING = (np.apply_along_axis, np.piecewise, np.fromfunction)  # they pass arguments on
_OF_SEVERAL = (np.dstack, np.block, np.lexsort, np.choose, np.linalg.multi_dot)  # of arrays


class Frame(Loops):
    """One call of a function."""

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        emitter, environment = self.emitter, self.trace.environment
        match function:
            case Choice():
                return control.each_of(emitter, [function], lambda f: self.call(f, args, kwargs))
            case Method(str() as name, receiver):
                return control.each_of(
                    emitter, [receiver], lambda r: self.call(self.attribute(r, name), args, kwargs)
                )
            case Method(method, receiver):
                return self.call(method, [receiver, *args], kwargs)
            case MethodType():
                receiver = environment.imported("self", function.__self__)
                return self.call(function.__func__, [receiver, *args], kwargs)
            case Transformed():
                inner = derivatives.derivative_of(function._transformation, function.__wrapped__)
                return self.call(inner, args, kwargs)
            case _ if hook := special(emitter, function, "__call__"):
                return self.call(hook, args, kwargs)
            case Inlinable():
                return self.call(function.__wrapped__, args, kwargs)
            case partial():
                given, keywords = environment.imported(
                    "argument", (function.args, function.keywords), _is_ours(function.func)
                )
                environment.reads.note_whole(keywords)
                return self.call(function.func, [*given, *args], keywords | kwargs)
            case Function():
                return self._inline(function, args, kwargs)
            case FunctionType() if _is_dataclass_initialiser(function, args):
                return construction.initialise_fields(emitter, function, *args, **kwargs)
            case FunctionType() if dataclass_functions.is_comparison(function) and len(args) == 2:
                compare = partial(dataclass_functions.compare, emitter, function)
                return control.each_of(emitter, args, compare)
            case _ if memoized.is_memoized(function) and not is_library(function):
                return memoized.call(emitter, function, args, kwargs)
            case FunctionType() if not is_library(function) or (
                _is_ours(function) and function not in PRIMITIVES
            ):
                return self._inline(Function.of(function, environment), args, kwargs)
            case type() if is_plain_class(function) or (
                issubclass(function, tuple) and hasattr(function, "_make")
            ):
                return construction.construct(emitter, function, args, kwargs)
            case Record():
                raise Raises(TypeError, f"'{function.kind.__name__}' object is not callable")
            case _ if any(function is reflective for reflective in (getattr, hasattr, super)):
                return self._reflect(function, *args)
            case Hashable() if _gives_python_number(function):
                return callbacks.converted(emitter, self._call_library(function, args, kwargs))
            case Hashable():
                return self._call_library(function, args, kwargs)
        raise _not_supported(function)

    def _reflect(self, function: Any, *args: Value) -> Value:
        if function is super:
            first = next(iter(self.function.signature.parameters))
            return objects.Super(*args or (self.lookup("__class__"), self.lookup(first)))
        owner, name, *default = args
        if not isinstance(name, str):
            raise UnsupportedError("The name of an attribute must be known at compile time.")

        def read(option: Value) -> Value:
            is_value = isinstance(option, Array | RunTimeList) or is_number(option)
            if is_value and function is hasattr:
                return hasattr(type_of(option), name)
            if function is getattr and not default:
                return self.attribute(option, name)
            missing = default[0] if default else Unbound
            look_up = partial(self.attribute, option, name)
            found = catching(self.emitter, AttributeError, look_up, lambda: missing)
            return found if function is getattr else found is not Unbound

        return control.each_of(self.emitter, [owner], read)

    def _call_library(
        self, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
    ) -> Value:
        emitter = self.emitter
        is_text_method = isinstance(getattr(function, "__self__", None), str)
        if is_native(function) and args and isinstance(args[0], Collection):
            if issubclass(function.__objclass__, dict | list | tuple):  # as in list.index(self, x)
                method = bind(emitter, function, args[0], type_of(args[0]), function.__name__)
                if method.receiver is not args[0]:
                    return self.call(method, args[1:], kwargs)
        if is_native(function) and function.__objclass__ is str and is_plain(tuple(args[:1])):
            function, args, is_text_method = function.__get__(args[0]), args[1:], True
        given = (tuple(args), kwargs)
        may_fold = function in PURE or is_text_method
        if may_fold and is_plain(given) and not text.has_own_spelling(given):
            result = statically(function, *args, **kwargs)
            return new_list(emitter, result) if type(result) is list else result
        if is_text_method:
            function, args = getattr(str, function.__name__), [function.__self__, *args]
        elif type(function).__call__ in PRIMITIVES and not isinstance(function, type):
            function, args = type(function).__call__, [function, *args]
        register_imported()
        implementation = IMPLEMENTATIONS.get(function)
        if (ours := implementation or PRIMITIVES.get(function)) is None:
            if is_number(function) or function is None:
                raise Raises(TypeError, f"'{type_of(function).__name__}' object is not callable")
            raise _not_supported(function)
        module = getattr(ours, "func", ours).__module__
        if module.startswith(numpy.__name__) and function not in _APPLYING:
            args = numpy_operand(emitter, tuple(args))
            kwargs = {name: numpy_operand(emitter, value) for name, value in kwargs.items()}
        if module.startswith(numpy.__name__) and has_lists((tuple(args), kwargs)):
            return control.each_of(emitter, args, lambda *a: self._on_lists(function, a, kwargs))
        _check_arguments(function, ours, args if implementation else [emitter, *args], kwargs)
        run = self.call if implementation else lambda f, a, k: f(emitter, *a, **k)
        if self.is_users and follows_numpy(function, module):
            run = partial(call_in_numpy_layout, emitter, function, run)
        if emitter.caught and self.is_users and module.startswith(numpy.__name__):
            run = partial(handlers.call_numpy, emitter, run)
        if module not in _STRUCTURAL:
            emit = partial(_emit, emitter, function, module, lambda *a, **k: run(ours, a, k))
            return control.each(emitter, (tuple(args), kwargs), emit)
        if implementation:
            return self.call(implementation, args, kwargs)
        return control.each_of(emitter, args, lambda *resolved: run(ours, resolved, kwargs))

    def _on_lists(self, function: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        """Call a function of NumPy's that is given lists of run-time length."""
        emitter = self.emitter
        if args and isinstance(args[0], RunTimeList):
            if joining := JOINING.get(function):
                _check_arguments(function, joining, args, kwargs)
                return self.call(joining, args, kwargs)
            options = [*args[1:], *kwargs.values()]
            if function in (np.array, np.asarray) and len(options) < 2 and set(kwargs) <= {"dtype"}:
                return to_array(emitter, args[0], as_dtype(options[0] if options else None))
            if function in _OF_SEVERAL:
                args = [tuple(iterables.items(emitter, args[0])), *args[1:]]
        converted = {name: arrays_for(emitter, value) for name, value in kwargs.items()}
        return self.call(function, arrays_for(emitter, tuple(args)), converted)

    def _inline(self, function: Function, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        emitter, trace, source = self.emitter, self.trace, self.emitter.source
        bound = statically(function.signature.bind, *args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for name, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                emitter.mutable(arguments[name])
        is_users = not is_library(function.home)
        body = partial(run_function, trace, function)

        @contextmanager
        def inside() -> Iterator[None]:
            hint = emitter.hint
            try:
                yield
            except UnsupportedError as error:
                if is_users and source and function.name != desugaring.COMPREHENSION:
                    error.calls += () if source in error.calls[-1:] else (source,)
                raise
            finally:
                emitter.hint = hint

        def generate(consume: Callable[[Value], object]) -> None:
            with inside():
                recursion.inline(
                    emitter, function.name, partial(body, consume=consume), arguments, False
                )

        if liveness(function.definition).is_generator:
            return iterables.one_shot(emitter, Generator(generate, arguments))
        with inside():
            if is_users:
                return recursion.call(emitter, trace.active, function, body, arguments)
            return recursion.inline(emitter, function.name, body, arguments, False)


def run_function(
    trace: Trace,
    function: Function,
    arguments: dict[str, Value],
    finish: Callable[[Value], NoReturn],
    is_guarded: bool = False,
    consume: Callable[[Value], object] | None = None,
) -> NoReturn:
    analysis = liveness(function.definition)
    frame = Frame(trace, function, Variables(analysis.locals, dict(arguments), function.outer))
    frame.variables.move_to_heap(trace.emitter.heap, analysis.volatile)
    frame.finish, trace.emitter.call = finish, frame.call
    frame.is_guarded |= is_guarded
    if consume:
        frame.consume, frame.finish = consume, lambda _: finish(None)
    elif analysis.is_generator:
        cause = "A generator function cannot be compiled on its own."
        raise UnsupportedError(cause, advice="Compile a function that loops over it.")
    frame.run(analysis.body)
    finish(None)


def _is_dataclass_initialiser(function: FunctionType, args: Sequence[Value]) -> bool:
    is_method = bool(args) and isinstance(args[0], Record) and is_dataclass(args[0].kind)
    return is_method and function.__name__ == "__init__" and objects.is_generated(function)


def _gives_python_number(function: Any) -> bool:
    is_math = isinstance(function, BuiltinFunctionType) and function.__module__ == "math"
    return is_math or any(function is kind for kind in (int, float, complex, round))


def _emit(
    emitter: Emitter, function: Any, module: str, run: Callable[..., Value], given: Value
) -> Value:
    """Run a function that `module` implements, or let an encoded argument take it over."""
    if module in _HANDING_OVER or not callable(function):  # an intrinsic takes values as they are
        return run(*given[0], **given[1])
    is_pure = module.startswith(_NUMERICAL) and not module.endswith(".random")
    name = getattr(function, "__name__", "this function")
    return Operation(function, name, run, given[0], given[1], is_pure).emit(emitter)


def _is_ours(function: Any) -> bool:
    is_python = isinstance(function, FunctionType)
    return is_python and function.__globals__.get("__name__", "").startswith("dataflow.")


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
    """Name a function for an error message, as the user would import it."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    module = getattr(function, "__module__", None)
    if name is None:
        return f"a {type(function).__name__}"
    if module is None or module == "builtins":
        return f"`{name}`"
    return f"`{_public_module(module, name.partition('.')[0])}.{name}`"


def _public_module(module: str, name: str) -> str:
    """Return the outermost package that re-exports a name of `module`, or else `module`."""

    def member(owner: str) -> Any:
        return getattr(sys.modules.get(owner), "__dict__", {}).get(name)

    parts = module.lstrip("_").split(".")  # `heapq` re-exports `_heapq`, and so on
    packages = (".".join(parts[: k + 1]) for k in range(len(parts)))
    defined = member(module)
    return next((x for x in packages if defined is not None and member(x) is defined), module)


def _not_supported(function: Any) -> UnsupportedError:
    advice = "Call it outside the compiled function and pass its result in."
    if callable(function) and not isinstance(function, type):  # a callback cannot return objects
        advice = "Wrap it in `df.callback`, or call it outside and pass its result in."
    return UnsupportedError(f"Calling {_name(function)} is not supported.", advice=advice)
