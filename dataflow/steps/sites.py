"""The sites of a function: the places where a compiled part may start, or a call be followed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FunctionType
from typing import TYPE_CHECKING, Any

from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.source.liveness import assigned, own_nodes, statements
from dataflow.frontend.source.syntax import definition_of
from dataflow.steps.liveness import FullLiveness, head_of
from dataflow.steps.trees import blocks_of, but

if TYPE_CHECKING:
    from dataflow.steps.parts import Part

LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LEAST_OPERATIONS = 3  # on arrays, for their fusion to repay a call
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.AugAssign)
_REFLECTIVE = {"locals", "vars", "dir", "eval", "exec", "breakpoint", "_getframe", "currentframe"}
# These tell a compiled part's result from NumPy's, which owns its data or is a view of its own.
_OF_OWN_ARRAYS = {"resize", "setflags", "base", "flags"}
_PYTHONS_OWN = {
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield from`",
    ast.Try: "`try`",
    ast.TryStar: "`try`",
    ast.Delete: "`del`",
    ast.Global: "`global`",
    ast.Nonlocal: "`nonlocal`",
}


class Heat(Enum):
    """How often code runs, compared with the rest of the program."""

    COLD = "once, beside some loop"
    MAIN = "once for each call"
    HOT = "in a loop"


class Site:
    """A statement or an expression, and what has been learnt about it."""

    def __init__(self, number: int, node: Any, heat: Heat, has_handler: bool) -> None:
        self.number, self.node, self.heat = number, node, heat
        self.has_handler = has_handler  # a handler may see what an exception here leaves behind
        self.end = number + 1  # the number after those of the sites inside it
        self.block: list[Site] = [self]  # with its siblings
        self.head: Site | None = None
        self.loops: list[Site] = []  # the statements around it that repeat it
        self.reason = ""  # why it cannot be compiled
        self.is_blocker = False  # the reason lies in it, and in no statement inside it
        self.may_start = True  # a part
        self.avoids_objects = False  # a part here has failed to take them whole
        self.part: Part | None = None
        self.waits = 0  # visits at which its part was not yet worth compiling
        self.visits, self.seconds = 0, 0.0  # in Python, without what is counted elsewhere
        self.is_timed = isinstance(node, ast.stmt) and not _yields(node)


class SiteTable:
    """The sites of one function, numbered in source order."""

    def __init__(self, function: FunctionType, heat: Heat, has_handler: bool) -> None:
        self.definition, self.file = definition_of(function)
        self.liveness = FullLiveness(self.definition)
        self.body = self.liveness.body
        self.sites: list[Site] = []
        self.by_node: dict[ast.AST, Site] = {}
        self.calls: dict[ast.Call, Site] = {}
        every = list(ast.walk(self.definition))
        _require_no_reflection(every, self)
        declared = (x for x in own_nodes(self.body) if isinstance(x, ast.Global | ast.Nonlocal))
        self._outside = {name for declaration in declared for name in declaration.names}
        self._inspected = {name for node in every if (name := _inspected_array(node))}
        if heat is Heat.MAIN and any(isinstance(x, ast.For | ast.While) for x in every):
            heat = Heat.COLD
        self._add_block(self.body, heat, has_handler or self.liveness.is_generator)

    def within(self, *sites: Site) -> list[Site]:
        """List some sites and those inside them, other than the call sites."""
        inner = (x for site in sites for x in self.sites[site.number : site.end])
        return [site for site in inner if self.by_node.get(site.node) is site]

    def source(self, site: Site) -> Source:
        return self.file.source(site.node)

    def _add(self, node: ast.stmt | ast.expr, heat: Heat, has_handler: bool) -> Site:
        self.sites.append(site := Site(len(self.sites), node, heat, has_handler))
        return site

    def _add_block(self, block: list[ast.stmt], heat: Heat, has_handler: bool) -> None:
        siblings = [self._add_statement(statement, heat, has_handler) for statement in block]
        for site in siblings:
            site.block = siblings

    def _add_statement(self, statement: ast.stmt, heat: Heat, has_handler: bool) -> Site:
        site = self.by_node[statement] = self._add(statement, heat, has_handler)
        is_loop = isinstance(statement, ast.For | ast.While)
        inner_heat = Heat.HOT if is_loop else heat
        is_handled = has_handler or isinstance(statement, ast.Try | ast.TryStar | ast.With)
        head, header = head_of(statement), list(_header(statement))
        is_repeated = isinstance(statement, ast.While)
        for expression in header if self._inspected.isdisjoint(assigned(header)) else ():
            self._add_expression(expression, inner_heat if is_repeated else heat, is_handled, head)
        for block in blocks_of(statement):
            self._add_block(block, inner_heat, is_handled)
        site.end, site.head = len(self.sites), self.by_node.get(head) if head else None
        for inner in self.sites[site.number + 1 :] if is_loop else ():
            inner.loops.append(site)
        own = self._obstacle([but(statement, body=[], orelse=[])] if header else [statement])
        site.reason = own or self._obstacle([statement])
        site.is_blocker = bool(own) and not isinstance(statement, ast.Global | ast.Nonlocal)
        if jumps_out(statement):
            site.reason = site.reason or "It leaves a loop that runs in Python."
        site.may_start = not site.reason
        return site

    def _add_expression(
        self, node: ast.AST, heat: Heat, has_handler: bool, head: ast.expr | None = None
    ) -> None:
        """Add the sites in an expression. No part starts inside a comprehension or a lambda."""
        site = None
        if isinstance(node, ast.expr) and not self._obstacle([node]) and not _binds(node):
            is_large = isinstance(node, _OPERATIONS) and operations([node]) >= LEAST_OPERATIONS
            if is_large or node is head:
                site = self.by_node[node] = self._add(node, heat, has_handler)
        if isinstance(node, ast.Call):
            self.calls[node] = self._add(node, heat, has_handler)
        if isinstance(node, LOOPS):
            calls = (x for x in own_nodes([node]) if isinstance(x, ast.Call))
            self.calls |= {call: self._add(call, Heat.HOT, True) for call in calls}
        elif not isinstance(node, ast.Lambda):
            for child in ast.iter_child_nodes(node):
                self._add_expression(child, heat, has_handler)
        if site:
            site.end = len(self.sites)

    def _obstacle(self, nodes: list[ast.AST]) -> str:
        """Say what in some nodes only Python can do, whatever the values, or return ""."""
        for node in (x for root in nodes for x in ast.walk(root)):
            if type(node) in _PYTHONS_OWN:
                return f"{_PYTHONS_OWN[type(node)]} is left to Python."
            if isinstance(node, ast.Name) and node.id in ("super", "__class__"):
                return "`super` is left to Python."
            if isinstance(node, ast.Name) and node.id in self.liveness.globals:
                return f"`{node.id}` is a global that the function may assign to."
        if name := min(assigned(nodes) & self._outside, default=None):
            return f"`{name}` belongs to an enclosing function."
        if name := min(assigned(nodes) & self._inspected, default=None):
            return f"The function looks at or changes how `{name}` holds its data."
        return ""


def operations(nodes: Iterable[ast.AST]) -> int:
    """Count the operators and calls in some nodes."""
    return sum(isinstance(node, _OPERATIONS) for root in nodes for node in ast.walk(root))


def jumps_out(statement: ast.stmt) -> bool:
    """Return whether a statement has a `break` or a `continue` of a loop around it."""
    is_loop = isinstance(statement, ast.For | ast.While)
    blocks = blocks_of(statement)[is_loop:]
    is_jump = isinstance(statement, ast.Break | ast.Continue)
    return is_jump or any(jumps_out(inner) for block in blocks for inner in block)


def has_sites(definition: ast.FunctionDef | ast.Lambda) -> bool:
    """Return whether an inner function may have work for a part, or call one that has."""
    nodes = list(own_nodes(statements(definition)))
    is_large = operations(statements(definition)) >= LEAST_OPERATIONS
    return is_large or any(isinstance(node, (ast.Call, *LOOPS)) for node in nodes)


def _header(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yield what a statement itself evaluates, other than annotations and patterns."""
    if isinstance(statement, ast.AnnAssign):
        yield from filter(None, [statement.target, statement.value])
    elif not isinstance(statement, ast.FunctionDef):
        children = ast.iter_child_nodes(statement)
        yield from (child for child in children if isinstance(child, ast.expr | ast.withitem))


def _yields(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes([statement]))


def _binds(expression: ast.expr) -> bool:
    return any(isinstance(node, ast.NamedExpr) for node in ast.walk(expression))


def _inspected_array(node: ast.AST) -> str | None:
    """Return the variable in `x.shape = ...`, `x.resize(...)` and the like."""
    match node:
        case ast.Attribute(ast.Name(name), "shape" | "dtype" | "strides", ast.Store()):
            return name
        case ast.Attribute(ast.Name(name), attribute) if attribute in _OF_OWN_ARRAYS:
            return name
    return None


def _require_no_reflection(nodes: list[Any], table: SiteTable) -> None:
    """Refuse a function that could see the variables which steps add, or has other scopes."""
    for node in nodes:
        if type(node).__name__ in ("ClassDef", "AsyncFunctionDef", "TypeAlias"):
            cause = "A function that defines a class or a coroutine runs in Python as it is."
            raise UnsupportedError(cause, table.file.source(node))
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            is_builtin = isinstance(node.func, ast.Name) or name in ("_getframe", "currentframe")
            if name in _REFLECTIVE and is_builtin and not (name in ("vars", "dir") and node.args):
                cause = f"A function that calls `{name}` runs in Python as it is."
                raise UnsupportedError(cause, table.file.source(node))
