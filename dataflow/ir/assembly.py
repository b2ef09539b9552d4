"""Compiles a pytree's structure to a Python function that rebuilds the value from its leaves.

Every call to Python, and every return that changes an object, needs one. Walking the structure each
time would cost more than the rest of such a crossing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from dataflow.ir.pytree import Applied, Group, Leaf, Shared, Static, Structure, rebuilt_group

LEAVES = (np.ndarray, float, int, complex, np.generic)
Convert = Callable[[Any], Any]
# Which value a leaf is, and how to convert that: by a function, or by one for each type.
Read = tuple[int, Convert | Mapping[type, Convert] | None]


def assembler(structure: Structure, reads: Sequence[Read]) -> Callable[[Sequence[Any]], Any]:
    """Return a function like `unflatten`, which finds leaf k among its values by `reads[k]`."""
    code = _StraightLine(reads)
    code.lines.append(f"return {code.value_of(structure)}")
    return code.function("assemble", "values")


def caller(
    function: Callable[..., Any],
    arguments: Structure,
    reads: Sequence[Read],
    store: Callable[[Any, Sequence[Any]], None] | None,
    leaf_count: int,
) -> Callable[..., None]:
    """Return a function of some values that calls `function`, and then `store` with its result.

    `arguments` is a pair of the positional and the keyword ones. If the result is just
    `leaf_count` arrays or numbers, they are assigned to the last values instead.
    """
    assert isinstance(arguments, Group)
    code = _StraightLine(reads)
    call = code.call(code.constant(function), *arguments.items)
    code.lines.append(f"result = {call}")
    if leaf_count:
        results = ["result"] if leaf_count == 1 else [f"result[{k}]" for k in range(leaf_count)]
        tests = [f"isinstance(result, tuple) and len(result) == {leaf_count}"] * (leaf_count > 1)
        tests += (f"isinstance({x}, {code.constant(LEAVES)})" for x in results)
        code.lines.append(f"if {' and '.join(tests)}:")
        code.lines += (f"    values[{k}][...] = {x}" for k, x in enumerate(results, -leaf_count))
        code.lines.append("    return")
    if store:
        code.lines.append(f"{code.constant(store)}(result, values)")
    return code.function("call", "*values")


class _StraightLine:
    """Python code with an assignment for each node. Constants are named, and never spelled out."""

    def __init__(self, reads: Sequence[Read]) -> None:
        self.reads = reads
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {"__name__": __name__}
        self._shared: dict[Structure, str] = {}

    def value_of(self, part: Structure) -> str:
        """Emit the code that builds a part, and return an expression for it."""
        if isinstance(part, Static):
            return self.constant(part.value)
        if isinstance(part, Leaf):
            position, convert = self.reads[part.position]
            value = f"values[{position:d}]"
            if isinstance(convert, Mapping):
                return f"{self.constant(convert)}[type({value})]({value})"
            return f"{self.constant(convert)}({value})" if convert else value
        if part.kind is Applied:
            return self._assign(self.call(self.value_of(part.items[0]), part.items[1]))
        if part.kind is Shared:
            number, contents = part.items
            if number not in self._shared:
                self._shared[number] = self.value_of(contents)
            return self._shared[number]
        items = list(map(self.value_of, part.items))
        if part.kind is dict:
            pairs = zip(map(self.constant, part.keys), items, strict=True)
            return self._assign("{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}")
        listed = "(" + "".join(f"{item}, " for item in items) + ")"
        if part.kind in (tuple, list):
            return self._assign(listed if part.kind is tuple else f"[{', '.join(items)}]")
        return self._assign(
            f"{self.constant(partial(rebuilt_group, part.kind, part.keys))}({listed})"
        )

    def call(self, function: str, args: Structure, keywords: Structure | None = None) -> str:
        """Return an expression for a call, without a tuple or a dict that it can do without."""
        if isinstance(args, Group) and args.kind is tuple:
            given = list(map(self.value_of, args.items))
        else:
            given = [f"*{self.value_of(args)}"]
        if keywords is not None and getattr(keywords, "items", True):
            given.append(f"**{self.value_of(keywords)}")
        return f"{function}({', '.join(given)})"

    def function(self, name: str, parameters: str) -> Any:
        body = "".join(f"    {line}\n" for line in self.lines)
        exec(f"def {name}({parameters}):\n{body}", self.constants)
        return self.constants.pop(name)

    def constant(self, value: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _assign(self, expression: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name
