"""Compiles a pytree's structure to a Python function that rebuilds the value from its leaves.

Every call to Python, and every return that changes an object, needs one. Walking the structure each
time would cost more than the rest of such a crossing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dataflow.ir.pytree import Leaf, Shared, Static, Structure, rebuilt_group

Read = tuple[int, Callable[[Any], Any] | None]  # which value a leaf is, and how to convert that


def assembler(structure: Structure, reads: Sequence[Read]) -> Callable[[Sequence[Any]], Any]:
    """Return a function like `unflatten`, which finds leaf k among its values by `reads[k]`."""
    code = _StraightLine(reads)
    result = code.value_of(structure)
    body = "".join(f"    {line}\n" for line in code.lines)
    exec(f"def assemble(values):\n{body}    return {result}", code.constants)
    return code.constants.pop("assemble")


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
            return self._constant(part.value)
        if isinstance(part, Leaf):
            position, convert = self.reads[part.position]
            value = f"values[{position:d}]"
            return f"{self._constant(convert)}({value})" if convert else value
        if part.kind is Shared:
            number, contents = part.items
            if number not in self._shared:
                self._shared[number] = self.value_of(contents)
            return self._shared[number]
        items = list(map(self.value_of, part.items))
        if part.kind is dict:
            pairs = zip(map(self._constant, part.keys), items, strict=True)
            return self._assign("{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}")
        listed = "(" + "".join(f"{item}, " for item in items) + ")"
        if part.kind is tuple:
            return self._assign(listed)
        build = self._constant(partial(rebuilt_group, part.kind, part.keys))
        return self._assign(f"{build}({listed})")

    def _constant(self, value: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _assign(self, expression: str) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name
