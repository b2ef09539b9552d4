"""The inputs of a part: variables, and access paths from them such as `self.grid.dx`.

Python reads each when the part starts, and passes only arrays, numbers and constants. So objects
may hold anything else, and may refer to each other in any way. No part stores to an attribute or an
item, so reading early gives what Python would read.
"""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    ModuleType,
)
from typing import Any

import numpy as np

from dataflow.cache.global_guards import Unbound
from dataflow.calling.encodings import encoded
from dataflow.calling.flattening import has_members
from dataflow.frontend.source.liveness import assigned
from dataflow.frontend.source.syntax import Refusal
from dataflow.ir.pytree import is_named_tuple
from dataflow.steps.paths import UNREADABLE, Path, Reader, Step, path_of, prefixes, read
from dataflow.steps.trees import but, load, map_children

_LONGEST_TUPLE = 32
_CONSTANTS = (type(None), bool, str, float, complex, ModuleType, np.ufunc, type(np.concatenate))


def is_passable(value: Any) -> bool:
    """Return whether a part takes a value: an array, a number, a constant, or a tuple of those."""
    kind = type(value)
    if encoded(value):
        return True
    if kind is np.ndarray:
        return _is_supported(value.dtype)
    if kind is int:
        return value.bit_length() < 64
    if kind is tuple or is_named_tuple(value):
        return len(value) <= _LONGEST_TUPLE and all(map(is_passable, value))
    if issubclass(kind, np.generic):
        return kind is value.dtype.type and _is_supported(value.dtype)
    if kind is FunctionType:  # a closure is a new function each time, and would need a new version
        return "<locals>" not in value.__code__.co_qualname
    if kind is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType)
    return kind in _CONSTANTS or issubclass(kind, type | np.dtype | enum.Enum)


def _is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.isnative and dtype.char not in "gG"


class Lifter:
    """Rewrites code to take its inputs as parameters, given their values at one time.

    A use of any other value becomes a Refusal, which matters only if the frontend reaches it.
    """

    def __init__(
        self,
        code: Sequence[ast.AST],
        cells: Mapping[str, int],
        closure: Sequence[CellType],
        takes_objects: bool,
    ) -> None:
        """`cells` has the position in `closure` of each variable that is live on entry.

        With `takes_objects`, a list, a dict or an object in a variable is passed whole.
        """
        self.takes_objects = takes_objects
        self.uses_of_objects: set[ast.AST] = set()  # that were refused for want of that
        self.cells, self.closure = cells, closure
        self.inputs: dict[str, Path] = {}  # by their text
        nodes = [node for root in code for node in ast.walk(root)]
        self._taken = {node.id for node in nodes if isinstance(node, ast.Name)}
        self._rebound = assigned(nodes) | {node.arg for node in nodes if isinstance(node, ast.arg)}

    def lifted(self, node: Any) -> Any:
        match node:
            case ast.AugAssign(target) if self._root(target):
                return self._update(node)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                if name := self._input(left, _is_none):
                    is_none = ast.copy_location(load(name), left)
                    negated = ast.copy_location(ast.UnaryOp(ast.Not(), is_none), node)
                    return is_none if isinstance(test, ast.Is) else negated
            case ast.Name(ctx=ast.Load()) | ast.Attribute() | ast.Subscript() if self._root(node):
                return self._use(node)
        return map_children(node, self.lifted)

    def _use(self, node: ast.Name | ast.Attribute | ast.Subscript) -> ast.expr:
        """Rewrite a chain of attributes and subscripts, up to its first passable value."""
        for prefix in prefixes(node):
            if isinstance(prefix.ctx, ast.Load) and (name := self._input(prefix)):
                return self._continued(node, prefix, ast.copy_location(load(name), prefix))
        if (root := self._found(prefixes(node)[0])) and has_members(root[1]):
            self.uses_of_objects.add(node)
        if isinstance(node.ctx, ast.Load):
            return self._refusal(node)
        assert not isinstance(node, ast.Name)
        cause = f"`{ast.unparse(node)}` is assigned to, and a part stores only into arrays."
        return but(node, value=_refusal(node, cause))

    def _continued(self, node: Any, prefix: ast.expr, start: ast.expr) -> ast.expr:
        if node is prefix:
            return start
        rest = {"slice": self.lifted(node.slice)} if isinstance(node, ast.Subscript) else {}
        return but(node, value=self._continued(node.value, prefix, start), **rest)

    def _update(self, node: ast.AugAssign) -> ast.stmt:
        """Rewrite `x += y`. An array at a path is updated in place, and storing it is a no-op."""
        target, value = node.target, self.lifted(node.value)
        if isinstance(target, ast.Name):
            if self._input(target):
                return but(node, value=value)
            return ast.copy_location(ast.Expr(self._refusal(target)), node)
        is_in_array = any(map(self._is_passable, prefixes(target)[:-1]))
        if not is_in_array and (name := self._input(target, is_updated=True)):
            stored = ast.copy_location(ast.Name(name, ast.Store()), target)
            return but(node, target=stored, value=value)
        return but(node, target=self._use(target), value=value)

    def _root(self, node: ast.expr) -> str | None:
        """Return the live variable at the start of a chain of attributes and subscripts."""
        start = prefixes(node)[0]
        return start.id if isinstance(start, ast.Name) and start.id in self.cells else None

    def _found(self, node: ast.expr, is_updated: bool = False) -> tuple[Path, Any] | None:
        """Return the input that an expression stands for, and its value, if it is a path."""
        root, is_variable = self._root(node), isinstance(node, ast.Name)
        # A part that is given objects may store to their attributes, under any name.
        if not root or (not is_variable and (root in self._rebound or self.takes_objects)):
            return None
        if not (found := path_of(node, self.cells, is_updated)):
            return None
        try:
            return found, read([found], self.closure)[0]
        except UNREADABLE:
            return None

    def _takes(self, value: Any) -> bool:
        return is_passable(value) or (self.takes_objects and has_members(value))

    def _is_passable(self, node: ast.expr) -> bool:
        return (found := self._found(node)) is not None and self._takes(found[1])

    def _input(
        self, node: ast.expr, test: Reader | None = None, is_updated: bool = False
    ) -> str | None:
        """Make an expression a parameter, or else its `test`, and return that one's name."""
        if not (found := self._found(node, is_updated)):
            return None
        path, value = found
        if test and (self._takes(value) or path.name in self._rebound):
            return None
        if not (test or self._takes(value)):
            return None
        text = ast.unparse(node) + " is None" * bool(test)
        if text not in self.inputs:
            path = replace(path, steps=(*path.steps, Step(lambda kind: test))) if test else path
            self.inputs[text] = replace(path, name=self._fresh(text)) if path.steps else path
        elif is_updated:
            self.inputs[text] = replace(self.inputs[text], steps=path.steps)
        return self.inputs[text].name

    def _fresh(self, text: str) -> str:
        name = re.sub(r"\W+", "_", text, flags=re.ASCII).removesuffix("_")
        name = name if name.isidentifier() else f"_{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _refusal(self, node: ast.expr) -> Refusal:
        prefix, value = next((x, y[1]) for x in prefixes(node)[::-1] if (y := self._found(x)))
        cause = f"`{ast.unparse(prefix)}` is {_described(value)}, which a part does not take."
        return _refusal(node, cause)


def _is_none(value: Any) -> bool:
    if value is Unbound:
        raise ValueError
    return value is None


def _refusal(place: ast.expr, cause: str) -> Refusal:
    refusal = ast.copy_location(Refusal("<refused>", ast.Load()), place)
    refusal.cause = cause
    return refusal


def _described(value: Any) -> str:
    if type(value) is np.ndarray:
        return f"an array of {value.dtype}"
    return f"of type {type(value).__name__}"
