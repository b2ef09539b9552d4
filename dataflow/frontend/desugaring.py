"""Comprehensions as generator functions, and `match` as `if`."""

from __future__ import annotations

import ast
from functools import lru_cache

Comprehension = ast.ListComp | ast.DictComp | ast.GeneratorExp
ITERABLE = "__iterable__"  # the parameter, which is the first clause's iterable
COMPREHENSION = "comprehension"  # the name of such a function
_SUBJECT = "__subject__"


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
    outer = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
    parameters = ast.arguments([], [ast.arg(ITERABLE)], None, [], [], None, [])
    definition = ast.parse(f"def {COMPREHENSION}(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = parameters, [ast.Nonlocal(sorted(outer)), body]
    return ast.fix_missing_locations(ast.copy_location(definition, node))


class MatchAsIf(ast.NodeTransformer):
    """Rewrites each `match` on constants. Any other stays, and is refused if it is reached."""

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            if (test := _test(case.pattern)) is None:
                return [node]
            test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
            chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
        subject = ast.Assign([ast.Name(_SUBJECT, ast.Store())], node.subject)
        return [ast.copy_location(subject, node.subject), *chain]


def _test(pattern: ast.pattern) -> ast.expr | None:
    subject = ast.Name(_SUBJECT, ast.Load())
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(subject, [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            return ast.Compare(subject, [ast.Is()], [ast.Constant(constant)])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
        case ast.MatchOr(options) if all(tests := list(map(_test, options))):
            return ast.BoolOp(ast.Or(), list(filter(None, tests)))
    return None
