"""Extracts some sites of a function into a function of their own (function outlining)."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from dataflow.frontend.source.liveness import Live, assigned, own_nodes
from dataflow.frontend.source.syntax import Final
from dataflow.steps.inputs import Lifter
from dataflow.steps.liveness import FullLiveness
from dataflow.steps.sites import Site, SiteTable
from dataflow.steps.trees import function_def, load, located, map_children

_RETURNED = "<returned>"


class Outlined:
    """The definition for some statements and the `head` of the next, with its inputs and outputs.

    It gives a tuple of the outputs, followed by the value of the head. Where the statements
    themselves return, it gives a list, which ends in the returned value. But the runtime builds a
    flat tuple far more quickly, so if they only return at the end, their value is its `returned`
    item or items.
    """

    def __init__(
        self,
        table: SiteTable,
        statements: Sequence[Site],
        head: Site | None,
        capture: Any,
        takes_objects: bool = False,
    ) -> None:
        """`capture` is a function whose closure holds the current variables."""
        self._home = table.definition
        cells = {name: k for k, name in enumerate(capture.__code__.co_freevars)}
        body, values = [site.node for site in statements], [head.node] if head else []
        bound = _bound([*body, *values])
        self._outputs = sorted(bound & _live_after(table, statements, head) & cells.keys())
        self.outputs = [cells[name] for name in self._outputs]
        # An inner function may outlive an exception, and see these.
        self.captured = bound & table.liveness.closed_over
        first = statements[0] if statements else head
        self.has_handler = bool(self.captured or (first and first.has_handler))

        alone = function_def("", [], [*body, *map(ast.Expr, values)])
        exposed = FullLiveness(alone, reads_text=False).on_entry & cells.keys()
        given = {name: cells[name] for name in exposed}
        lifter = Lifter([*body, *values], given, capture.__closure__, takes_objects)
        loops = [x for x in own_nodes(body) if isinstance(x, ast.For | ast.While)]
        self.returned: int | slice | None = None
        returns = [node for node in own_nodes(body) if isinstance(node, ast.Return)]
        if returns and returns == body[-1:] and (value := returns[0].value) and not self.outputs:
            values, self.returned = [value], 0
            if isinstance(value, ast.Tuple):
                values, self.returned = value.elts, slice(None)
            body = body[:-1]
        body = [self._with_outputs(lifter.lifted(statement)) for statement in body]
        end = ast.Return(ast.Tuple([*self._finals(), *map(lifter.lifted, values)], ast.Load()))
        in_loops = (node for loop in loops for node in own_nodes(loop.body))
        self.loops_on_objects = not lifter.uses_of_objects.isdisjoint(in_loops)
        self.inputs = list(lifter.inputs.values())
        names, name = (each.name for each in self.inputs), getattr(self._home, "name", "function")
        self.definition = located(function_def(name, names, [*body, end]), self._home)

    def _finals(self) -> list[ast.expr]:
        return [located(Final(name, ast.Load()), self._home) for name in self._outputs]

    def _with_outputs(self, node: Any) -> Any:
        """Rewrite each `return`. It gives the outputs too if a `finally` might read them."""
        if isinstance(node, ast.FunctionDef | ast.expr):
            return node
        if not isinstance(node, ast.Return):
            return map_children(node, self._with_outputs)
        value = ast.Assign([ast.Name(_RETURNED, ast.Store())], node.value or ast.Constant(None))
        outputs = self._finals() if self.has_handler else []
        result = ast.Return(ast.List([*outputs, load(_RETURNED)], ast.Load()))
        return located(ast.If(ast.Constant(True), [value, result], []), node)


def _live_after(table: SiteTable, statements: Sequence[Site], head: Site | None) -> Live:
    if not statements:
        return frozenset()
    liveness, last = table.liveness, statements[-1]
    if head:
        return liveness.after_head[last.block[last.block.index(last) + 1].node]
    return liveness.after[last.node] | liveness.closed_over


def _bound(code: Sequence[ast.AST]) -> Live:
    walruses = (node.target for node in own_nodes(code) if isinstance(node, ast.NamedExpr))
    return assigned([*code, *walruses])
