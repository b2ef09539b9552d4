"""Live-variable analysis on syntax trees, so that joins and loops carry only live variables."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from dataflow.frontend.source.syntax import Definition

Live = frozenset[str]
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These use up a generator at once.
_CONSUMERS = {"sum", "any", "all", "min", "max", "list", "tuple", "sorted", "next", "math.prod"}


def assigned(nodes: Iterable[ast.AST]) -> Live:
    """Return the variables of the enclosing function that these nodes bind."""
    return frozenset().union(*map(_bound_by, nodes))


@lru_cache(maxsize=4096)
def _bound_by(root: ast.AST) -> Live:
    found, pending = set[str](), [root]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                found.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            found.add(node.name)
        elif isinstance(node, ast.ExceptHandler) and node.name:
            found.add(node.name)
            pending += node.body
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            pending += ast.iter_child_nodes(node)
    return frozenset(found)


def used(*nodes: ast.AST) -> Live:
    """Return the variables of the enclosing function that these nodes may read."""
    found: set[str] = set()
    pending = list(nodes)
    while pending:
        match node := pending.pop():
            case ast.Name(name, ast.Load() | ast.Del()):
                found.add(name)
            case ast.AugAssign(ast.Name(name), _, value):
                found.add(name)
                pending.append(value)
            case ast.Lambda():
                found |= used(node.body) - parameters(node) | used(node.args)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = assigned(clause.target for clause in node.generators)
                found |= used(*ast.iter_child_nodes(node)) - own | used(node.generators[0].iter)
            case _:
                pending += ast.iter_child_nodes(node)
    return frozenset(found)


def parameters(definition: Definition) -> Live:
    return frozenset(a.arg for a in ast.iter_child_nodes(definition.args) if isinstance(a, ast.arg))


def statements(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.FunctionDef):
        return definition.body
    return [ast.copy_location(ast.Return(definition.body), definition.body)]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes at any depth, except those of inner functions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Definition):
            pending += ast.iter_child_nodes(node)


def _nonlocals(nodes: Iterable[ast.AST]) -> Live:
    return frozenset(name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names)


def _free(inner: Definition | ast.GeneratorExp) -> Live:
    """Return the free variables of an inner function or a generator expression."""
    if isinstance(inner, ast.GeneratorExp):
        return used(inner)
    body = statements(inner)
    return used(*body) - (assigned(body) - _nonlocals(own_nodes(body))) - parameters(inner)


class Liveness:
    """The scoping of one function, and its live variables after each statement."""

    def __init__(self, definition: Definition) -> None:
        self.body = statements(definition)
        own, every = list(own_nodes(self.body)), [n for s in self.body for n in ast.walk(s)]
        self.globals = frozenset(x for n in own if isinstance(n, ast.Global) for x in n.names)
        named = assigned(node.target for node in own if isinstance(node, ast.NamedExpr))
        self.locals = assigned(self.body) | parameters(definition) | named
        self.locals -= _nonlocals(own) | self.globals
        self.is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own)
        self.after: dict[ast.stmt, Live] = {}
        self.at_head: dict[ast.stmt, Live] = {}  # of a loop, before each test
        # These change in the middle of an expression, or from another function.
        self.volatile = (_nonlocals(every) | named) & self.locals
        # An inner function or a generator may read its free variables at any later time.
        consumers = _CONSUMERS - self.locals
        consumed = {
            node.args[0]
            for node in every
            if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in consumers
        }
        inner = [n for n in every if isinstance(n, Definition | ast.GeneratorExp)]
        self.captured = frozenset().union(*(_free(n) for n in inner if n not in consumed))
        self.on_entry = self._analyze()

    def _analyze(self) -> Live:
        return self._block(self.body, self.captured, frozenset(), frozenset())

    def _block(self, body: list[ast.stmt], live: Live, on_break: Live, on_continue: Live) -> Live:
        """Record what is live after each statement, and return what is live before the first."""
        for statement in reversed(body):
            self.after[statement] = live & self.locals
            live = self._before(statement, live, on_break, on_continue) | self.captured
        return live

    def _before(self, statement: ast.stmt, live: Live, on_break: Live, on_continue: Live) -> Live:
        """Return what is live before a statement (the transfer function)."""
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
            case ast.Try(body, handlers, otherwise):
                on_raise = used(*(x.type for x in handlers if x.type)).union(
                    *(self._block(x.body, live, on_break, on_continue) for x in handlers)
                )
                live = self._block(otherwise, live, on_break, on_continue)
                # Any statement of the body may go on to a handler.
                outer, self.captured = self.captured, self.captured | on_raise
                live = self._block(body, live | on_raise, on_break, on_continue)
                self.captured = outer
                return live
            case ast.For() | ast.While():
                header = [statement.target] if isinstance(statement, ast.For) else [statement.test]
                head = self._block(statement.orelse, live, on_break, on_continue) | used(*header)
                head, bound = head | self.captured, assigned(header)
                while new := self._block(statement.body, head, live, head) - bound - head:
                    head |= new
                self.at_head[statement] = head & self.locals
                return head | used(statement.iter) if isinstance(statement, ast.For) else head
            case ast.AnnAssign(value=None):
                return live
        return (live - assigned([statement])) | used(statement)


liveness = lru_cache(maxsize=512)(Liveness)
