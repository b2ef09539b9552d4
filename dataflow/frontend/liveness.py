"""Which local variables may still be read, so that only those are joined and carried."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from dataflow.frontend.syntax import Definition

Live = frozenset[str]
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def assigned(nodes: Iterable[ast.AST]) -> Live:
    """The variables of the enclosing function that these nodes bind."""

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif not isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            for child in ast.iter_child_nodes(node):
                yield from names(child)

    return frozenset(name for node in nodes for name in names(node))


def used(*nodes: ast.AST) -> Live:
    found = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
    return frozenset(found)


def parameters(definition: Definition) -> Live:
    return frozenset(arg.arg for arg in ast.walk(definition.args) if isinstance(arg, ast.arg))


def statements(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.FunctionDef):
        return definition.body
    return [ast.copy_location(ast.Return(definition.body), definition.body)]


class Liveness:
    def __init__(self, definition: Definition) -> None:
        self.body = statements(definition)
        self.locals = assigned(self.body) | parameters(definition)
        self.after: dict[ast.stmt, Live] = {}
        self.at_head: dict[ast.stmt, Live] = {}  # of a loop, before each test
        # These change what the whole function means, even where they are never reached.
        forms = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal)
        found = (node for statement in self.body for node in ast.walk(statement))
        self.unsupported = next((node for node in found if isinstance(node, forms)), None)
        # An inner function may read its free variables at any later time.
        inner = [d for s in self.body for d in ast.walk(s) if isinstance(d, Definition)]
        self.captured = frozenset().union(
            *(used(d) - assigned(statements(d)) - parameters(d) for d in inner)
        )
        self._block(self.body, self.captured, frozenset(), frozenset())

    def _block(self, body: list[ast.stmt], live: Live, on_break: Live, on_continue: Live) -> Live:
        for statement in reversed(body):
            self.after[statement] = live & self.locals
            live = self._before(statement, live, on_break, on_continue) | self.captured
        return live

    def _before(self, statement: ast.stmt, live: Live, on_break: Live, on_continue: Live) -> Live:
        match statement:
            case ast.Break():
                return on_break
            case ast.Continue():
                return on_continue
            case ast.Return() | ast.Raise():
                return used(statement)
            case ast.If(test, body, otherwise):
                sides = (
                    self._block(side, live, on_break, on_continue) for side in (body, otherwise)
                )
                return used(test).union(*sides)
            case ast.With(items, body):
                return used(*items) | self._block(body, live, on_break, on_continue)
            case ast.For() | ast.While():
                header = [statement.target] if isinstance(statement, ast.For) else [statement.test]
                head = self._block(statement.orelse, live, on_break, on_continue) | used(*header)
                while (
                    not (new := self._block(statement.body, head, live, head) - assigned(header))
                    <= head
                ):
                    head |= new
                self.at_head[statement] = head & self.locals
                return head | used(statement.iter) if isinstance(statement, ast.For) else head
            case ast.AnnAssign(value=None):
                return live
        return (live - assigned([statement])) | used(statement)


liveness = lru_cache(maxsize=512)(Liveness)
