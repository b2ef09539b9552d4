"""Runs one program as Python steps and compiled parts, through the functions that it calls."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FunctionType
from typing import Any

from dataflow.cache.global_guards import Watches
from dataflow.errors import PerformanceWarning
from dataflow.ir.pytree import is_library
from dataflow.steps.account import Account
from dataflow.steps.callees import Callees
from dataflow.steps.plan import Plan
from dataflow.steps.report import steps_of
from dataflow.steps.sites import Heat
from dataflow.support.installation import is_installed

_NOTICEABLE = 0.05  # seconds in Python steps, below which there is no warning


class Stepper:
    """The plans of a program's functions, and the account of its time."""

    def __init__(
        self,
        function: FunctionType,
        target: str | None,
        settings: dict[str, Any],
        redirect: Callable[[Callable[..., Any], Watches], None],
    ) -> None:
        """`redirect` names the function that the program's calls go to, while some watches hold."""
        self.function, self.options, self._redirect = function, (target, settings), redirect
        self.intercept_calls()
        self.plans: dict[tuple[int, int, Heat, bool], Plan] = {}
        self.account = Account()
        self._equal_code: dict[tuple[CodeType, str], CodeType] = {}
        self._seen: dict[int, tuple[CodeType, CodeType]] = {}
        self._entry, self._has_warned = Callees(self, Heat.MAIN, False), False

    def intercept_calls(self) -> None:
        """Have the program's calls pass through `call`."""
        self._redirect(self.call, Watches())

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the program's function, and warn once if Python takes most of the time."""
        function = self._entry.with_steps(self.function)
        if self._has_warned:
            if self.plan_of(self.function, Heat.MAIN, False).is_settled:
                (definition := Watches()).function(self.function)
                self._redirect(function, definition)
            return function(*args, **kwargs)
        account = self.account
        start = perf_counter() - account.in_parts - account.in_compiler
        result = function(*args, **kwargs)
        account.in_python += perf_counter() - account.in_parts - account.in_compiler - start
        if account.in_python > max(_NOTICEABLE, account.in_parts):
            self._has_warned = True
            warnings.warn(self._advice(), PerformanceWarning, stacklevel=_level_of_caller())
        return result

    def follows(self, function: FunctionType) -> bool:
        """Return whether a function is the user's: not installed, or of the program's package."""
        file = function.__code__.co_filename
        if is_library(function) or any(isinstance(x, Plan) for x in function.__code__.co_consts):
            return False
        return not is_installed(file) or _package(function) == _package(self.function)

    def plan_of(self, function: FunctionType, heat: Heat, has_handler: bool) -> Plan:
        code = function.__code__
        if id(code) not in self._seen:  # each instrumenting makes equal code for an inner function
            self._seen[id(code)] = code, self._equal_code.setdefault((code, code.co_filename), code)
        key = id(self._seen[id(code)][1]), id(function.__globals__), heat, has_handler
        if key not in self.plans:
            with self.account.compiling():
                self.plans.setdefault(key, Plan(self, function, heat, has_handler))
        return self.plans[key]

    def _advice(self) -> str:
        share = self.account.in_python / (self.account.in_python + self.account.in_parts)
        text = f"{self.function.__qualname__} spends {share:.0%} of its time in Python steps."
        if costliest := max(steps_of(self), key=lambda step: step.seconds, default=None):
            text += f" The costliest is\n\n  {costliest.source}\n\n{costliest.reason}"
        return f"{text} See the program's `report`."


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _level_of_caller() -> int:
    """Return the `stacklevel` of the nearest frame outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    names = (str(frame.f_globals.get("__name__")) for frame in frames)
    return next((k for k, name in enumerate(names, 1) if not name.startswith("dataflow.")), 1)
