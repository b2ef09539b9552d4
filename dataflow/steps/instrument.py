"""Rewrites a function so that, at each open site, it asks whether a part will do the work.

Python steps stay in the function's own frame, with their own lines, so `try`, `with`, `yield` and
tracebacks behave as ever. Every variable becomes a closure cell, which parts read and write.

    b = np.sin(a) * 2          if <open>[0] and (<next> := <scope>.run(0)): pass
                               else: b = np.sin(a) * 2
    self.total = b.sum()       self.total = (
                                   <scope>.take() if <open>[2] and <scope>.evaluate(2) else b.sum()
                               )

Here site 1, the store, is closed. The part at site 0 also computes its *head*, `b.sum()`, so `b`
need not exist: `def part(a): b = np.sin(a) * 2; return (b.sum(),)`.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from types import CodeType
from typing import Any, NamedTuple

from dataflow.frontend.source.liveness import own_nodes
from dataflow.steps.sites import SiteTable, has_sites
from dataflow.steps.trees import but, compiled, function_def, load, located, map_children, map_code

_PLAN = "\0the plan"  # a constant that the plan replaces
# In these templates `_x` stands for the hidden variable `<x>`, and a capital word for a node.
_ENTRY = "_open, _next, _scope = PLAN.open, 0, PLAN.enter(lambda: VARIABLES)"
# `_next` is the number of the first statement that no part has run, or -1 after a `return`.
_STATEMENT = """
if _open[NUMBER] and (_next := _scope.run(NUMBER)):
    RETURN
else:
    STATEMENT
"""
_DONE = "if _open[NUMBER]: _scope.done(NUMBER)"
_LEAVE = "_scope.leave()"
_TRAP = "PLAN.trap(NUMBER)"
_RETURN = "if _next < 0: return _scope.take()"
_UNLESS_DONE = "if _next <= NUMBER: STATEMENT"
_EXPRESSION = "_scope.take() if _open[NUMBER] and _scope.evaluate(NUMBER) else EXPRESSION"


class Hooks(NamedTuple):
    """Where a function consults its plan."""

    is_open: Sequence[bool]  # for each site
    traps: Collection[int]  # the statements that only report that they are reached
    adopts: bool  # whether inner functions get steps
    leaves: bool  # whether the scope is told when the function ends


def instrumented(table: SiteTable, code: CodeType, hooks: Hooks, plan: object) -> CodeType:
    """Return code like a function's own, which consults a plan."""
    definition, rewriter = table.definition, _Rewriter(table, hooks)
    body = rewriter.block(table.body)
    if rewriter.needs_scope:
        names = sorted({x.id for x in ast.walk(definition) if isinstance(x, ast.Name)} - {"super"})
        variables = located(ast.Tuple(list(map(load, names)), ast.Load()), definition)
        if hooks.leaves:
            body = [located(ast.Try(body, [], [], _filled(_LEAVE, definition)), definition)]
        body = _filled(_ENTRY, definition, VARIABLES=variables) + body
    plain = but(definition.args, defaults=[], kw_defaults=[None] * len(definition.args.kwonlyargs))
    new = located(
        but(function_def("", [], body), args=map_children(plain, _unannotated)), definition
    )

    def with_plan(inner: CodeType) -> CodeType:
        constants = (plan if type(x) is str and x == _PLAN else x for x in inner.co_consts)
        return inner.replace(co_consts=tuple(constants))

    return map_code(compiled(new, code, code.co_freevars), with_plan)


class _Rewriter:
    def __init__(self, table: SiteTable, hooks: Hooks) -> None:
        self.table, (self.is_open, self.traps, self.adopts, _) = table, hooks
        self.needs_scope = any(self.is_open[site.number] for site in table.by_node.values())

    def block(self, block: list[ast.stmt], is_repeated: bool = False) -> list[ast.stmt]:
        sites = [self.table.by_node[statement] for statement in block]
        first = next((site.number for site in sites if self.is_open[site.number]), None)
        rewritten = _filled("_next = 0", block[0]) if is_repeated and self.needs_scope else []
        for position, (site, statement) in enumerate(zip(sites, block, strict=True)):
            new = self.statement(statement)
            if site.number in self.traps:
                new = _filled(_TRAP, statement, NUMBER=site.number) + new
            if self.is_open[site.number]:
                done = _filled(_DONE, statement, NUMBER=site.number)
                if isinstance(statement, ast.Return):
                    new = [located(ast.Try(new, [], [], done), statement)]
                else:
                    new += done
                may_return = any(isinstance(x, ast.Return) for x in own_nodes(block[position:]))
                ending = _filled(_RETURN if may_return else "pass", statement)
                new = _filled(
                    _STATEMENT, statement, NUMBER=site.number, STATEMENT=new, RETURN=ending
                )
            if first is not None and first < site.number:
                new = _filled(_UNLESS_DONE, statement, NUMBER=site.number, STATEMENT=new)
            rewritten += new
        return rewritten

    def statement(self, statement: ast.stmt) -> list[ast.stmt]:
        if not isinstance(statement, ast.FunctionDef):
            return [self.clause(statement)]
        # A decorator may be another compiler, which reads the function's bytecode.
        if self.adopts and has_sites(statement) and not statement.decorator_list:
            return [but(statement, decorator_list=[self.call("PLAN.adopt", statement)])]
        return [statement]

    def clause(self, node: Any) -> Any:
        """Rewrite the expressions and blocks of a statement, a handler or a case."""
        is_loop = isinstance(node, ast.For | ast.While)
        blocks = {
            name: self.block(block, is_repeated=is_loop and name == "body")
            for name in ("body", "orelse", "finalbody")
            if (block := getattr(node, name, None))
        }
        header = but(node, **{name: [] for name in blocks})
        return but(map_children(header, self.expression), **blocks)

    def expression(self, node: Any) -> Any:
        if isinstance(node, ast.ExceptHandler | ast.match_case):
            return self.clause(node)
        if isinstance(node, ast.Lambda):
            is_adopted = self.adopts and has_sites(node)
            return self.call("PLAN.adopt(X)", node, X=node) if is_adopted else node
        new = map_children(node, self.expression)
        if (site := self.table.calls.get(node)) and self.is_open[site.number]:
            new.func = self.call(
                "PLAN.callee(NUMBER, X)", node.func, NUMBER=site.number, X=new.func
            )
        if (site := self.table.by_node.get(node)) and self.is_open[site.number]:
            return self.call(_EXPRESSION, node, NUMBER=site.number, EXPRESSION=new)
        return new

    def call(self, template: str, place: ast.AST, **holes: Any) -> ast.expr:
        (statement,) = _filled(template, place, **holes)
        assert isinstance(statement, ast.Expr)
        return statement.value


def _unannotated(node: Any) -> Any:
    return but(node, annotation=None)


def _filled(template: str, place: ast.AST, **holes: Any) -> list[ast.stmt]:
    """Instantiate a template at the position of a node. A hole may take a list of statements."""
    holes["PLAN"] = _PLAN

    def fill(node: Any) -> Any:
        match node:
            case ast.Name(name) if name in holes:
                is_node = isinstance(holes[name], ast.AST)
                return (
                    holes[name] if is_node else ast.copy_location(ast.Constant(holes[name]), place)
                )
            case ast.Name(name):
                node = but(node, id=f"<{name[1:]}>")
            case ast.If(test, body, otherwise):
                node = ast.If(fill(test), block(body), block(otherwise))
            case _:
                node = map_children(node, fill)
        return ast.copy_location(node, place)

    def block(statements: list[ast.stmt]) -> list[ast.stmt]:
        filled: list[ast.stmt] = []
        for statement in statements:
            name = getattr(getattr(statement, "value", None), "id", None)
            filled += holes[name] if isinstance(holes.get(name), list) else [fill(statement)]  # type: ignore[index,arg-type]
        return filled

    return block(ast.parse(template).body)
