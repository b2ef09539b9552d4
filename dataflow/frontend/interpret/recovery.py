"""Error recovery: interpreting on past a refused statement, to find every blocker in one pass."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from dataflow.errors import PastLimit, UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.frames import Variables
from dataflow.frontend.core.values import Choice, NeedsStatic, Value
from dataflow.frontend.source.liveness import assigned, own_nodes


class Poison:
    """The value of a variable that a refused statement would have assigned."""


class Consequence(UnsupportedError):
    """A statement uses a poisoned variable, and so is no blocker of its own."""


def require_unpoisoned(value: Value) -> None:
    options = value.options if isinstance(value, Choice) else (value,)
    if any(option is Poison for option in options):
        raise Consequence("This depends on a statement that was refused.")


def recovering(
    emitter: Emitter,
    variables: Variables,
    statement: ast.stmt,
    execute: Callable[[ast.stmt], None],
    run: Callable[[list[ast.stmt]], None],
) -> None:
    """Execute a statement. If it is refused, record that, and search the blocks inside it."""
    restore, before = emitter.checkpoint(), dict(variables.values)
    try:
        return execute(statement)
    except (NeedsStatic, PastLimit):  # a loop around it may yet be unrolled; the search must end
        raise
    except UnsupportedError as error:
        if not isinstance(error, Consequence):
            error.source = error.source or emitter.source
            emitter.strategy.blockers.setdefault(error.source, error)
    restore()
    variables.values = before
    if isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
        header = (x for x in ast.iter_child_nodes(statement) if not isinstance(x, ast.stmt))
        _poison(emitter, variables, [x for x in header if not isinstance(x, ast.ExceptHandler)])
        emitter.attempt(partial(run, [x for x in statement.body if not _jumps(x)]))
    _poison(emitter, variables, [statement])
    if isinstance(statement, ast.Return):  # the caller's statement gets no value either
        raise Consequence("It returns what was refused.")


def _poison(emitter: Emitter, variables: Variables, nodes: list[ast.AST]) -> None:
    for name in assigned(nodes) & variables.local:
        variables.set(emitter.heap, name, Poison)


def _jumps(statement: ast.stmt) -> bool:
    return any(isinstance(x, ast.Break | ast.Continue | ast.Return) for x in own_nodes([statement]))
