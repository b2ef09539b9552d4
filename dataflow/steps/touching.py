"""Decides whether a Python step may touch the elements of any array.

Any call may reach any array through some other name. So a step is cleared only if all its values
are numbers and text, and it calls nothing but a few functions that run no code of the user's.
"""

from __future__ import annotations

import ast
import logging
import math
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Container
from types import ModuleType
from typing import Any

import numpy as np

from dataflow.ir.pytree import is_library
from dataflow.steps.paths import UNREADABLE, is_plain_store, step_of

_SCALARS = (bool, int, float, complex, str, type(None))
_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error")}
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGVTALRM", "SIGPROF", "SIGUSR1", "SIGUSR2")
_FUNCTIONS = (
    *(range, abs, min, max, round, bool, int, float, str, format),
    *(time.time, time.perf_counter, time.monotonic, time.sleep),
    *filter(callable, vars(math).values()),
)
_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append",),
    deque: ("append",),
    set: ("add",),
    str: ("format",),
}
_COMPOSITE = ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple
_TEXT = ast.Constant, ast.JoinedStr, ast.FormattedValue


def is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or isinstance(value, np.number | np.bool_)


def has_signal_handler() -> bool:
    """Return whether a handler of the user's, as for checkpoints, could run at any moment."""
    handlers = (signal.getsignal(getattr(signal, name)) for name in _SIGNALS)
    return any(callable(x) and x is not signal.default_int_handler for x in handlers)


def _logs_plainly(logger: logging.Logger, level: int) -> bool:
    """Return whether a message is dropped, or passes only through the standard library's code."""
    if not logger.isEnabledFor(level):
        return True
    parts: list[Any] = list(logger.filters)
    each: logging.Logger | None = logger
    while each:
        parts += (y for x in each.handlers for y in (x, x.formatter, *x.filters))
        each = each.parent
    return all(is_library(part if callable(part) else type(part)) for part in parts)


class Clearance:
    """Judges code by the values that its variables have now."""

    def __init__(self, variable: Callable[[str], Any], compiled: Container[ast.AST]) -> None:
        """`compiled` has the expressions that parts compute, whose values are judged later."""
        self._variable, self._compiled = variable, compiled

    def clears(self, statement: ast.stmt, is_repeated: bool = False) -> bool:
        """Return whether a statement, apart from its blocks, leaves all arrays alone.

        With `is_repeated` it is a loop, of which only the start of another turn is judged.
        """
        try:
            match statement:
                case ast.For(ast.Name(), ast.Call(ast.Name() as function) as call):
                    is_range = self._value(function) is range
                    return is_range and (is_repeated or self._expression(call))
            return self._statement(statement)
        except UNREADABLE:
            return False

    def _statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(value) | ast.If(value) | ast.While(value) | ast.Assert(value, None):
                return self._expression(value)
            case ast.Assign([target], value):
                return self._store(target) and self._expression(value)
            case ast.AugAssign(target, _, value):
                return self._store(target) and self._expression(target) and self._expression(value)
        return isinstance(statement, ast.Pass | ast.Break | ast.Continue)

    def _expression(self, node: ast.expr) -> bool:
        if node in self._compiled:
            return True
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return is_scalar(self._value(node))
            case ast.Call(function, args, keywords):
                given = [*args, *(keyword.value for keyword in keywords)]
                return self._callee(function) and all(map(self._expression, given))
        children = (x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr))
        return isinstance(node, (*_COMPOSITE, *_TEXT)) and all(map(self._expression, children))

    def _callee(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            owner = logging.root if owner is logging else owner
            if type(owner) in (logging.Logger, logging.RootLogger):
                return node.attr in _LEVELS and _logs_plainly(owner, _LEVELS[node.attr])
            if type(owner) is not ModuleType:
                return node.attr in _METHODS.get(type(owner), ())
        if (function := self._value(node)) is print:
            return is_library(type(sys.stdout))
        return any(function is known for known in _FUNCTIONS)

    def _store(self, target: ast.expr) -> bool:
        match target:
            case ast.Attribute(owner, name):
                return is_plain_store(type(self._value(owner)), name)
            case ast.Subscript(owner, key):
                return type(self._value(owner)) in (dict, list) and self._expression(key)
        return isinstance(target, ast.Name)

    def _value(self, node: ast.expr) -> Any:
        """Read a constant or a path without running any code, or raise."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute() | ast.Subscript():
                owner = self._value(node.value)
                if type(owner) is ModuleType and isinstance(node, ast.Attribute):
                    return vars(owner)[node.attr]
                if (step := step_of(node)) is not None:
                    return step[type(owner)](owner)
        raise TypeError
