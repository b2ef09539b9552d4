"""Escape analysis on syntax trees, for the arrays whose `shape` is assigned to.

That changes the array object in place. If one variable alone refers to it, binding the variable to
a reshaped view has the same effect.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from dataflow.frontend.source.liveness import liveness, own_nodes
from dataflow.frontend.source.syntax import Definition

_DESCRIPTIVE = ("shape", "size", "ndim", "dtype", "itemsize")


@lru_cache(maxsize=512)
def sole_definitions(definition: Definition) -> dict[ast.stmt, ast.stmt]:
    """Map each `name.shape = ...` to an earlier `name = ...` since which `name` has not escaped.

    Both are in one block, so the one always runs before the other.
    """
    analysis = liveness(definition)
    found: dict[ast.stmt, ast.stmt] = {}
    private = analysis.locals - analysis.captured - analysis.volatile
    for block in _blocks(definition):
        for position, statement in enumerate(block):
            match statement:
                case ast.Assign([ast.Attribute(ast.Name(name), "shape")]) if name in private:
                    if origin := _sole_definition(name, block[: position + 1]):
                        found[statement] = origin
    return found


def _blocks(definition: Definition) -> Iterator[list[ast.stmt]]:
    yield (body := liveness(definition).body)
    for node in own_nodes(body):
        if isinstance(node, ast.stmt | ast.ExceptHandler) and not isinstance(node, Definition):
            yield from (getattr(node, field, []) for field in ("body", "orelse"))


def _sole_definition(name: str, statements: list[ast.stmt]) -> ast.stmt | None:
    for statement in reversed(statements):
        match statement:
            case ast.Assign([ast.Name(target)]) if target == name:
                return statement
        if _may_escape(name, statement):
            break
    return None


def _may_escape(name: str, statement: ast.stmt) -> bool:
    """Whether a statement does more with a variable than index it, describe it or update it."""
    harmless: set[ast.AST] = set()
    for node in ast.walk(statement):  # which reaches a node before its children
        match node:
            case ast.Subscript(operand) | ast.AugAssign(operand):
                harmless.add(operand)
            case ast.Attribute(operand, attribute) if attribute in _DESCRIPTIVE:
                harmless.add(operand)
            case ast.Name(used) | ast.FunctionDef(used) if used == name and node not in harmless:
                return True
            case ast.alias():
                return True
    return False
