"""The scopes and signatures of the functions that are being inlined."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

from dataflow.frontend.core.environment import Environment
from dataflow.frontend.core.heap import Heap
from dataflow.frontend.core.values import Dynamic, Unbound, Value, names_in
from dataflow.frontend.source.syntax import Definition, File, definition_of
from dataflow.ir.pytree import is_library
from dataflow.support.frozen import Frozen


@dataclass(eq=False)
class Variables:
    """One lexical scope. A name that is not `local` to it is looked up further out.

    A variable that may change where the scope's own joins cannot see it, as by `nonlocal`, is boxed
    in a closure cell on the heap.
    """

    local: frozenset[str]
    values: dict[str, Value] = field(default_factory=dict)
    outer: Variables | None = None
    cells: dict[str, dict[str, Value]] = field(default_factory=dict)

    def owner(self, name: str) -> Variables | None:
        """Return the scope that a name is local to, or None if it is global."""
        if name in self.local:
            return self
        return self.outer.owner(name) if self.outer else None

    def get(self, name: str) -> Value:
        return self.cells.get(name, self.values).get(name, Unbound)

    def set(self, heap: Heap, name: str, value: Value) -> None:
        if name in self.cells:
            heap.change(self.cells[name])
        self.cells.get(name, self.values)[name] = value

    def move_to_heap(self, heap: Heap, names: frozenset[str]) -> None:
        """Box some variables in closure cells."""
        self.cells |= {name: heap.track({name: self.get(name)}) for name in sorted(names)}

    def state(self, live: frozenset[str]) -> dict[str, Value]:
        """Return the values of the live variables that a join must merge."""
        return {name: self.get(name) for name in sorted(live) if name not in self.cells}


class Function(Dynamic, Frozen, eq=False):
    """A function to inline. `home` is the Python function whose globals and closure it sees."""

    definition: Definition
    file: File
    home: Any
    signature: Signature
    outer: Variables | None = None

    @staticmethod
    def of(function: FunctionType, environment: Environment) -> Function:
        """Parse a Python function, import its defaults, and watch its definition."""
        definition, file = definition_of(function)
        if not is_library(function):
            environment.watches.function(function)
        defaults = [environment.imported("default", value) for value in function.__defaults__ or ()]
        keywords = {
            name: environment.imported("default", value)
            for name, value in (function.__kwdefaults__ or {}).items()
        }
        return Function(
            definition, file, function, signature_of(definition.args, defaults, keywords)
        )

    @property
    def name(self) -> str:
        return getattr(self.definition, "name", "function")

    @property
    def names(self) -> frozenset[str]:
        return names_in([parameter.default for parameter in self.signature.parameters.values()])


def signature_of(
    args: ast.arguments, defaults: Sequence[Value], keywords: dict[str, Value]
) -> Signature:
    """Build the signature of a definition from its syntax and its evaluated defaults."""
    positional: list[tuple[ast.arg, Any]] = [
        (arg, Parameter.POSITIONAL_ONLY) for arg in args.posonlyargs
    ]
    positional += [(arg, Parameter.POSITIONAL_OR_KEYWORD) for arg in args.args]
    padded = [*[Parameter.empty] * (len(positional) - len(defaults)), *defaults]
    parameters = [
        Parameter(a.arg, kind, default=d) for (a, kind), d in zip(positional, padded, strict=True)
    ]
    if args.vararg:
        parameters.append(Parameter(args.vararg.arg, Parameter.VAR_POSITIONAL))
    for arg in args.kwonlyargs:
        default = keywords.get(arg.arg, Parameter.empty)
        parameters.append(Parameter(arg.arg, Parameter.KEYWORD_ONLY, default=default))
    if args.kwarg:
        parameters.append(Parameter(args.kwarg.arg, Parameter.VAR_KEYWORD))
    return Signature(parameters)
