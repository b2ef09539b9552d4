"""Desugaring: comprehensions become generators, `match` becomes `if`, and names are mangled."""

from __future__ import annotations

import ast
from functools import lru_cache

Comprehension = ast.ListComp | ast.DictComp | ast.GeneratorExp
ITERABLE = "__iterable__"  # the parameter, which is the first clause's iterable
COMPREHENSION = "comprehension"  # the name of such a function
_SUBJECT = "__subject__"
_IDENTIFIERS: dict[type, tuple[str, ...]] = {
    ast.Name: ("id",),
    ast.Attribute: ("attr",),
    ast.arg: ("arg",),
    ast.FunctionDef: ("name",),
    ast.alias: ("name", "asname"),
    ast.ExceptHandler: ("name",),
    ast.MatchAs: ("name",),
    ast.MatchStar: ("name",),
    ast.MatchMapping: ("rest",),
    ast.Global: ("names",),
    ast.Nonlocal: ("names",),
}


@lru_cache(maxsize=1024)
def as_generator(node: Comprehension) -> ast.FunctionDef:
    """Rewrite a comprehension as a generator function of its first iterable."""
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
    return _function(node, [body])


@lru_cache(maxsize=1024)
def as_element_function(node: ast.GeneratorExp) -> ast.FunctionDef:
    """Rewrite a generator expression of one clause as the function that it maps."""
    bind = ast.Assign([node.generators[0].target], ast.Name(ITERABLE, ast.Load()))
    return _function(node, [bind, ast.Return(node.elt)])


def _function(node: Comprehension, body: list[ast.stmt]) -> ast.FunctionDef:
    """Build the definition of a function of one parameter, in which `:=` binds outside."""
    outer = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
    parameters = ast.arguments([], [ast.arg(ITERABLE)], None, [], [], None, [])
    definition = ast.parse(f"def {COMPREHENSION}(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = parameters, [ast.Nonlocal(sorted(outer)), *body]
    return ast.fix_missing_locations(ast.copy_location(definition, node))


def mangle_private_names(tree: ast.AST) -> None:
    """Spell `__name` inside `class C` as `_C__name`, as Python's compiler does.

    The keywords of a call are left as they are, and a function keeps its `written_name`.
    """
    pending = [(tree, "")]
    while pending:
        node, prefix = pending.pop()
        if isinstance(node, ast.FunctionDef):
            node.written_name = node.name  # type: ignore[attr-defined]
        for field in _IDENTIFIERS.get(type(node), ()) if prefix else ():
            old = getattr(node, field)
            new = [_mangled(prefix, x) for x in old] if field == "names" else _mangled(prefix, old)
            setattr(node, field, new)
        for child in ast.iter_child_nodes(node):
            is_member = isinstance(node, ast.ClassDef) and child in node.body
            pending.append((child, node.name.lstrip("_") if is_member else prefix))  # type: ignore[attr-defined]


def _mangled(prefix: str, name: str | None) -> str | None:
    is_private = name and name.startswith("__") and not name.endswith("__")
    return f"_{prefix}{name}" if is_private else name


def rewrite_matches(tree: ast.AST) -> None:
    """Rewrite each `match` on constants as an `if`. Any other is refused if it is reached.

    It does not recurse, since one deep expression would then rule out every function of its file.
    """
    for node in reversed(list(ast.walk(tree))):
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and ast.Match in map(type, block):
                block[:] = [new for old in block for new in _as_if(old)]


def _as_if(node: ast.stmt) -> list[ast.stmt]:
    """Return the `if` chain for a `match` on constants, and any other statement unchanged."""
    if not isinstance(node, ast.Match):
        return [node]
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        if (test := _test(case.pattern)) is None:
            return [node]
        test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
        branch = ast.fix_missing_locations(ast.copy_location(ast.If(test, [], []), case.pattern))
        branch.body, branch.orelse, chain = case.body, chain, [branch]
    subject = ast.Assign([ast.Name(_SUBJECT, ast.Store())], node.subject)
    return [ast.fix_missing_locations(ast.copy_location(subject, node.subject)), *chain]


def _test(pattern: ast.pattern) -> ast.expr | None:
    """Return the condition for a pattern of constants, or None for any other pattern."""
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
