"""Folds a `try` statement whose outcome is known at compile time.

Compiled code cannot catch anything. So the body must either be unable to raise what a handler
catches, or raise it on every path that does not jump away first.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import PathEnds, Value
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE

Errors = tuple[type[BaseException], ...]
# Python may raise these in any work, where no check stands for them.
_UNCHECKED = (MemoryError, KeyboardInterrupt, RecursionError)
# An import may succeed next time, and the others also stand for limits of compiled code.
_UNCERTAIN = (ImportError, NotImplementedError, OverflowError)
_LIGHT = (n.Let, n.View, n.Check, n.Branch, n.Nested, n.Exit, n.Return)  # no work to speak of


def unsupported(reason: str) -> UnsupportedError:
    advice = "Test for the condition with `if`, or catch the exception around the call."
    return UnsupportedError(f"This `try` statement is not supported: {reason}.", advice=advice)


def exception_classes(value: Value) -> Errors:
    """Convert the value of an `except` clause to a tuple of classes."""
    classes = value if type(value) is tuple else (value,)
    if not all(type(kind) is type and issubclass(kind, BaseException) for kind in classes):
        raise unsupported("a handler names something other than plain exception classes")
    if any(issubclass(kind, Warning) for kind in classes):
        raise unsupported("compiled code does not warn, so it cannot catch a warning")
    return classes


def call_numpy(emitter: Emitter, run: Callable[..., Value], *args: Value) -> Value:
    """Run one of NumPy's functions under a handler, and refuse it if it is sure to raise.

    For degenerate input, the class of the exception is not always NumPy's.
    """
    returns, value = emitter.attempt(partial(run, *args))
    if not returns:
        raise unsupported("a function of NumPy's raises in its body")
    return value


def raised_by(
    emitter: Emitter, body: Callable[[], object], caught: Errors
) -> type[BaseException] | None:
    """Emit the body of a `try`, and return the caught exception that it ends in, if any.

    The check that raises it is removed, so that the handler can follow.
    """
    start, outer = len(emitter.nodes), emitter.caught
    emitter.caught += caught
    try:
        falls_through, _ = emitter.attempt(body)
    finally:
        emitter.caught = outer
    error = None if falls_through else _take_final_raise(emitter, start, caught)
    for node in n.walk(emitter.nodes[start:]):
        _require_uncaught(emitter, node, caught)
    if not (falls_through or error):
        raise PathEnds
    return error


def _take_final_raise(emitter: Emitter, start: int, caught: Errors) -> type[BaseException] | None:
    """Remove the check that ends the region, if it always fails and a handler catches it.

    One that was emitted in a branch stays, since the variables and the heap are no longer its own.
    """
    last = emitter.nodes[-1] if len(emitter.nodes) > start else None
    if not (isinstance(last, n.Check) and last.condition == FALSE and emitter.last_raise):
        return None
    check, region, facts = emitter.last_raise
    error = emitter.exception(last.error)
    if check is not last or region is not emitter.nodes or not issubclass(error, caught):
        return None
    if issubclass(error, _UNCERTAIN):
        raise unsupported(f"whether Python raises {error.__name__} here is not known")
    emitter.nodes.pop()
    emitter.facts = facts
    return error


def _require_uncaught(emitter: Emitter, node: n.Node, caught: Errors) -> None:
    """Refuse a node that could raise at run time what a handler catches."""
    if isinstance(node, n.Check) and issubclass(emitter.exception(node.error), caught):
        raise unsupported(f"whether it catches {node.error} depends on run-time values")
    if isinstance(node, n.HostCall) and node.errors and node.routine != "write_back":
        raise unsupported("its body calls Python, which may raise")
    if not isinstance(node, _LIGHT):
        if error := next((x for x in _UNCHECKED if issubclass(x, caught)), None):
            raise unsupported(f"it would catch a {error.__name__} in its body")
