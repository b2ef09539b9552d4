"""A comprehension is a generator function, which the compiler writes as Python does."""

from __future__ import annotations

import ast
from functools import lru_cache

from dataflow.frontend.liveness import assigned

Comprehension = ast.ListComp | ast.DictComp | ast.GeneratorExp
ITERABLE = "__iterable__"  # the parameter, which is the first clause's iterable
NAME = "comprehension"


@lru_cache(maxsize=1024)
def as_generator(node: Comprehension) -> ast.FunctionDef:
    item = (
        ast.Tuple([node.key, node.value], ast.Load())
        if isinstance(node, ast.DictComp)
        else node.elt
    )
    body: ast.stmt = ast.Expr(ast.Yield(item))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        source = ast.Name(ITERABLE, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [], None)
    outer = assigned(part.target for part in ast.walk(node) if isinstance(part, ast.NamedExpr))
    parameters = ast.arguments([], [ast.arg(ITERABLE)], None, [], [], None, [])
    definition = ast.parse(f"def {NAME}(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = parameters, [ast.Nonlocal(sorted(outer)), body]
    return ast.fix_missing_locations(ast.copy_location(definition, node))
