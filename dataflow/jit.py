"""The `program` decorator."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from dataflow.calling import arguments, float_errors
from dataflow.derivatives import Derivative
from dataflow.dispatch import Dispatcher
from dataflow.errors import PerformanceWarning, UnsupportedError
from dataflow.frontend.registry import Inlinable
from dataflow.ir.target import known_target
from dataflow.settings import config, parse_settings
from dataflow.support.concurrency import import_whole

if TYPE_CHECKING:
    from dataflow.steps.report import Report
    from dataflow.steps.stepper import Stepper

_recordings: list[list[Program]] = []


@contextmanager
def recording() -> Iterator[list[Program]]:
    """Collect the programs that are made inside a `with` block."""
    _recordings.append(programs := list[Program]())
    try:
        yield programs
    finally:
        _recordings.pop()


class Program(Inlinable, Dispatcher):
    """A function that is compiled when it is called: whole, or else in parts."""

    __slots__ = ("_has_warned", "_stepper")

    def __init__(
        self, function: FunctionType, target: str | None, settings: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        super().__init__(target, settings)
        self._has_warned = False
        self._stepper: Stepper | None = None
        for programs in _recordings:
            programs.append(self)

    def _call_checking_floats(self, modes: str, args: Any, kwargs: Any) -> Any:
        if arguments.distributed(args, kwargs):
            raise float_errors.refusal(modes)
        if not self._has_warned:
            self._has_warned = True
            message = (
                f"{self.__wrapped__.__qualname__} runs in Python while NumPy's error state has "
                f"{modes}. To compile it, call it under np.errstate(all='ignore')."
            )
            warnings.warn(message, PerformanceWarning, stacklevel=3)
        return self.__wrapped__(*args, **kwargs)

    def _accept_refusal(self, error: UnsupportedError, args: Any, kwargs: Any) -> bool:
        """Turn to Python steps, unless they are off or Python could not use the arrays."""
        with config.override(**self._settings):
            if not config.python_steps:
                return False
        if arguments.distributed(args, kwargs) or arguments.holds_device_arrays(args, kwargs):
            return False
        if self._stepper is None:
            stepper = import_whole("dataflow.steps.stepper").Stepper
            options = self._target, self._settings
            self._stepper = stepper(self.__wrapped__, *options, self._redirect_refused)
        return True

    def _call_refused(self, /, *args: Any, **kwargs: Any) -> Any:
        assert self._stepper
        return self._stepper.call(*args, **kwargs)

    @property
    def report(self) -> Report:
        """What the calls so far were made of: compiled parts, and Python steps with reasons."""
        report: Report = import_whole("dataflow.steps.report").report_of(self, self._stepper)
        return report

    # With these, `inspect` recognises a generator or a coroutine function, as frameworks need.
    __code__ = property(attrgetter("__wrapped__.__code__"))
    __defaults__ = property(attrgetter("__wrapped__.__defaults__"))
    __kwdefaults__ = property(attrgetter("__wrapped__.__kwdefaults__"))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _decorator(self) -> Callable[[Any], Program]:
        return functools.partial(Program, target=self._target, settings=self._settings)

    def __repr__(self) -> str:
        return f"<dataflow program {self.__wrapped__.__qualname__}>"


class _PartialProgram(functools.partial[Any]):
    """A program with some of its arguments given."""

    func: Program

    def graph(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func.graph(*self.args, *args, **(self.keywords | kwargs))

    @property
    def report(self) -> Report:
        return self.func.report


@overload
def program(
    function: Callable[..., Any], /, *, target: str | None = None, **settings: Any
) -> Program: ...
@overload
def program(
    *, target: str | None = None, **settings: Any
) -> Callable[[Callable[..., Any]], Program]: ...
def program(function: Any = None, /, *, target: str | None = None, **settings: Any) -> Any:
    """Compile a NumPy function. Use it as `@program`, `@program(target=...)` or `program(f)`.

    `target` is "cpu", "opencl" or "cuda". Other keywords are settings, as in `config`.
    """
    target, settings = target and known_target(target), parse_settings(settings)
    if function is None:
        return functools.partial(program, target=target, **settings)
    if isinstance(function, Derivative):
        return function._with_options(target, settings)
    if isinstance(function, Program):
        function = function.__wrapped__
    if isinstance(function, staticmethod | classmethod):
        return type(function)(program(function.__func__, target=target, **settings))
    if isinstance(function, functools.partial):
        inner = program(function.func, target=target, **settings)
        return _PartialProgram(inner, *function.args, **function.keywords)
    if inspect.ismethod(function):
        return MethodType(program(function.__func__, target=target, **settings), function.__self__)
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"program takes a Python function, not a {type(function).__name__}; "
            "call it from a function and decorate that"
        )
    return Program(function, target, settings)
