"""Helpers for building functions from syntax trees, which are shared and so never changed."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, TypeVar

from dataflow.support.concurrency import without_warnings

N = TypeVar("N", bound=ast.AST)

_OUTER, _INNER = "<outer>", "<inner>"


def but(node: N, **changes: Any) -> N:
    """Return a shallow copy of a node, with some fields changed."""
    vars(changed := copy.copy(node)).update(changes)
    return changed


def map_children(node: N, change: Callable[[Any], Any]) -> N:
    """Return a copy of a node, with `change` applied to each child."""

    def changed(held: Any) -> Any:
        if isinstance(held, list):
            return list(map(changed, held))
        return change(held) if isinstance(held, ast.AST) else held

    return but(node, **{name: changed(held) for name, held in ast.iter_fields(node)})


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    """List the blocks of a compound statement, in source order. A definition has none."""
    if isinstance(statement, ast.FunctionDef):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = [getattr(statement, "body", []), *(clause.body for clause in clauses)]
    blocks += [getattr(statement, "orelse", []), getattr(statement, "finalbody", [])]
    return list(filter(None, blocks))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def located(node: N, place: ast.AST) -> N:
    """Give a new node, and the new nodes in it, the position of another."""
    pending: list[ast.AST] = [node]
    while pending:
        if not hasattr(part := pending.pop(), "lineno"):
            ast.copy_location(part, place)
            pending += ast.iter_child_nodes(part)
    return node


def function_def(name: str, parameters: Iterable[str], body: list[ast.stmt]) -> ast.FunctionDef:
    """Build a definition that has no position yet."""
    arguments = ast.arguments([], list(map(ast.arg, parameters)), None, [], [], None, [])
    generic: dict[str, Any] = {"type_params": []}  # a field since Python 3.12
    return ast.FunctionDef(name=name, args=arguments, body=body, decorator_list=[], **generic)


def compiled(definition: ast.FunctionDef, like: CodeType, free: Sequence[str] = ()) -> CodeType:
    """Compile a definition with some free variables, under the names and file of other code."""
    outer = located(function_def(_OUTER, free, [but(definition, name=_INNER)]), definition)
    flags = like.co_flags & __future__.annotations.compiler_flag
    module = ast.Module([outer], [])
    code = without_warnings(lambda: compile(module, like.co_filename, "exec", flags, True))
    for name in (_OUTER, _INNER):
        code = next(x for x in code.co_consts if getattr(x, "co_name", None) == name)
    prefix = code.co_qualname

    def renamed(inner: CodeType) -> CodeType:
        return inner.replace(co_qualname=inner.co_qualname.replace(prefix, like.co_qualname))

    return map_code(code, renamed).replace(co_name=like.co_name)


def map_code(code: CodeType, change: Callable[[CodeType], CodeType]) -> CodeType:
    """Apply a function to a code object and to each one nested in it."""
    constants = (map_code(x, change) if isinstance(x, CodeType) else x for x in code.co_consts)
    return change(code.replace(co_consts=tuple(constants)))
