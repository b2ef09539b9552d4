"""Live-variable analysis for all of Python's statements, which gives a part its results."""

from __future__ import annotations

import ast
import re

from dataflow.frontend.source.liveness import Live, Liveness, used
from dataflow.frontend.source.syntax import Definition
from dataflow.steps.trees import blocks_of, but

_EVALUATORS = ("query", "eval", "evaluate")  # whose text may come from anywhere


class FullLiveness(Liveness):
    """Extends the frontend's analysis to `try`, `with` and `match`."""

    def __init__(self, definition: Definition, reads_text: bool = True) -> None:
        self.after_head: dict[ast.stmt, Live] = {}
        self._in_text = _named_in_text(definition) if reads_text else frozenset()
        super().__init__(definition)

    def _analyze(self) -> Live:
        self.closed_over = self.captured  # by inner functions
        self.captured |= self._in_text | self.volatile
        return super()._analyze()

    def _before(self, statement: ast.stmt, live: Live, on_break: Live, on_continue: Live) -> Live:
        if head := head_of(statement):
            rest = super()._before(
                with_head(statement, ast.Constant(0)), live, on_break, on_continue
            )
            self.after_head[statement] = rest | self.captured
            return rest | used(head)
        if not isinstance(statement, ast.Try | ast.TryStar | ast.With | ast.Match):
            return super()._before(statement, live, on_break, on_continue)
        # Control may leave the body anywhere, so whatever may be read next is live throughout.
        outer = self.captured
        self.captured |= live | on_break | on_continue | used(but(statement, body=[]))
        entries = [
            self._block(x, self.captured, on_break, on_continue) for x in blocks_of(statement)
        ]
        self.captured = outer
        return outer.union(*entries)


def head_of(statement: ast.stmt) -> ast.expr | None:
    """Return the expression that a statement evaluates before it does anything else, if any."""
    match statement:
        case ast.Expr(ast.Yield(head)) | ast.If(head) | ast.Assign(_, head):
            return None if isinstance(head, ast.Name | ast.Constant) else head
    return None


def with_head(statement: ast.stmt, head: ast.expr) -> ast.stmt:
    """Return a copy of a statement, with another expression in the place of its head."""
    if isinstance(statement, ast.Expr):
        return but(statement, value=but(statement.value, value=head))
    return but(statement, **{"test" if isinstance(statement, ast.If) else "value": head})


def _named_in_text(definition: Definition) -> Live:
    """Return the variables that a library may look up in the function's frame, by their names.

    pandas does so in `query("x > @limit")`, and numexpr in `evaluate("a * b")`.
    """
    nodes = list(ast.walk(definition))
    if any(getattr(node, "attr", getattr(node, "id", None)) in _EVALUATORS for node in nodes):
        return frozenset(node.id for node in nodes if isinstance(node, ast.Name))
    alone = {node.value for node in nodes if isinstance(node, ast.Expr)}  # docstrings
    texts = (x.value for x in nodes if isinstance(x, ast.Constant) and x not in alone)
    return frozenset(word for x in texts if isinstance(x, str) for word in re.findall(r"\w+", x))
