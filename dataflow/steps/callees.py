"""Follows calls from Python steps into the user's functions, which get steps of their own."""

from __future__ import annotations

from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from dataflow.frontend.registry import Inlinable
from dataflow.steps.sites import Heat

if TYPE_CHECKING:
    from dataflow.steps.plan import Plan
    from dataflow.steps.stepper import Stepper

_UNKNOWN: tuple[Any, Any] = None, None


class Callees:
    """What one place has called, with a polymorphic inline cache."""

    def __init__(self, stepper: Stepper, heat: Heat, has_handler: bool) -> None:
        self._stepper, self._heat, self._has_handler = stepper, heat, has_handler
        self.plans: list[Plan] = []
        self._known: dict[FunctionType, tuple[Plan, FunctionType]] = {}  # with a copy of each

    def stepped(self, callee: Any) -> Any:
        """Return a callable that does the same with steps, if the user has written its code."""
        kind = type(callee)
        if kind is FunctionType:
            is_followed = callee in self._known or self._stepper.follows(callee)
            return self.with_steps(callee) if is_followed else callee
        if kind is MethodType:
            return MethodType(self.stepped(callee.__func__), callee.__self__)
        if kind is partial:
            return partial(self.stepped(callee.func), *callee.args, **callee.keywords)
        if issubclass(kind, Inlinable):
            return self.with_steps(callee.__wrapped__)
        for base in kind.__mro__:
            if hook := base.__dict__.get("__call__"):
                is_python = type(hook) is FunctionType
                return MethodType(self.stepped(hook), callee) if is_python else callee
        return callee

    def with_steps(self, function: FunctionType) -> FunctionType:
        """Return a copy of a function that runs its plan's code."""
        plan, copy = self._known.get(function, _UNKNOWN)
        if plan is None or function.__code__ is not plan.original:
            plan, copy = self._stepper.plan_of(function, self._heat, self._has_handler), None
            if plan not in self.plans:
                self.plans.append(plan)
        code = plan.code if plan.is_settled else plan.current_code()
        defaults = function.__defaults__
        if not (copy and copy.__code__ is code and copy.__defaults__ is defaults):
            name, closure = function.__name__, function.__closure__
            copy = FunctionType(code, function.__globals__, name, defaults, closure)
            copy.__qualname__ = function.__qualname__
            if "<locals>" not in code.co_qualname:  # else its variables would be kept alive
                self._known[function] = plan, copy
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy
