"""Flattens pytrees (Python's tuples, lists and dicts) into typed items that C can hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dataflow.calling.write_back import Argument, Changed, lent
from dataflow.codegen.c.expressions import DType, Speller
from dataflow.errors import Source, UnsupportedError
from dataflow.ir.expr import constant
from dataflow.ir.memory import Memlet
from dataflow.ir.pytree import Column, Group, Leaf, Shared, Static, Structure, Table
from dataflow.ir.signature import Kind, Parameter, Result
from dataflow.ir.term import Expr

Path = tuple[Any, ...]  # the keys that lead to a part of a structure


def element_type(dtype: DType) -> str:
    """Return the public C type of one element."""
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    return {"?": "bool", "f": "float", "d": "double"}.get(dtype.char, f"df_{dtype.name}")


def c_type(dtype: DType, rank: int | None) -> str:
    """Return the C type of an array, or of a scalar if `rank` is None, ready to prefix a name."""
    if rank is None:
        return f"{element_type(dtype)} "
    return f"df_{dtype.name}_{rank}d " if rank else f"{element_type(dtype)} *"


def parameter_type(parameter: Parameter) -> str:
    return c_type(parameter.dtype, len(parameter.sizes) if parameter.is_array else None)


@dataclass(frozen=True)
class Item:
    """A number, array or string that the program returns or passes to a callback."""

    name: str
    value: Expr | str
    is_array: bool = False
    length: Expr | None = None  # of its first axis, if only that much is in use

    @property
    def array(self) -> Memlet:
        assert isinstance(self.value, Memlet)
        return self.value

    @property
    def type(self) -> str:
        if isinstance(self.value, str):
            return "const char *"
        return c_type(self.value.dtype, len(self.array.shape) if self.is_array else None)


@dataclass
class Form:
    """The items of one result or callback, with a sketch of their Python structure."""

    sketch: str
    items: list[Item]
    source: Source | None = None
    outputs: list[Item] = field(default_factory=list)  # that a callback fills

    @property
    def key(self) -> tuple[Any, ...]:
        """The structure and the types, by which equal forms are merged."""
        return self.sketch, *((x.type, x.name) for x in self.items + self.outputs)

    @property
    def callback_parameters(self) -> list[str]:
        return ["void *context", *(x.type + x.name for x in self.items + self.outputs)]


class Flattener:
    """Traverses a pytree and collects its items. What C cannot hold goes in `left_out`."""

    def __init__(
        self,
        result: Result,
        values: Sequence[Expr],
        source: Source | None,
        word: str,
        words: Speller,
    ) -> None:
        self.leaves = [
            (values[k], kind in (Kind.ARRAY, Kind.READ_ONLY)) for kind, k in result.leaves
        ]
        self.source, self.word, self.words = source, word, words
        self.items: list[Item] = []
        self.left_out: list[Any] = []
        self.length: Expr | None = None  # of the list being traversed
        self.is_deferred = False  # inside a deferred call, constants are not items

    def sketch(self, part: Structure, path: Path) -> str:
        """Collect the items of a subtree, and return Python-like text for its structure."""
        match part:
            case Leaf(position):
                return self.add(path, *self.leaves[position])
            case Static(value=None):
                return "None"
            case Static(value=str() | int()) if self.is_deferred:
                return repr(part)
            case Static(value=str(text)):
                return self.add(path, text)
            case Static(value=bool() | int() | float() | complex() | np.number() | np.bool_() as x):
                if (dtype := np.asarray(x).dtype).kind in "biufc":
                    return self.add(path, constant(x, np.dtype(dtype.name)))
            case Group(kind) if kind in (Changed, Argument):
                cause = "C cannot change or return a list, dict or object among the arguments."
                raise UnsupportedError(cause, self.source, "Return the arrays and numbers in it.")
            case Group(kind, _, (_, contents)) if kind is Shared:
                return self.sketch(contents, path)
            case Group(kind, _, items) if kind is Table:
                return self.table(path, *items)
            case Group(kind, _, items) if kind is Column:
                return self.column(path, *items)
            case Group(_, _, (Static(value=function), Group(_, _, (_, copy)))) if function is lent:
                return self.sketch(copy, path)
            case Group(kind, _, (Static(value=function), args)) if _is_deferred(kind):
                was_deferred, self.is_deferred = self.is_deferred, True
                shown, self.is_deferred = self.sketch(args, path), was_deferred
                return getattr(function, "__name__", "function").strip("_") + shown
            case Group(kind, keys, items):
                entries = (
                    ("" if key == place else f"{key}=") + self.sketch(item, (*path, key))
                    for place, (key, item) in enumerate(zip(keys, items, strict=True))
                )
                constructor = "" if kind is tuple else kind.__name__
                return f"{constructor}({', '.join(entries)})"
        self.left_out.append(part.value)
        return f"<{type(part.value).__name__}>"

    def add(self, path: Path, value: Expr | str, is_array: bool = False) -> str:
        """Record an item and return its C name."""
        item = Item("", value, is_array)
        self.items.append(replace(item, name=self.name(path, item.type)))
        return self.items[-1].name

    def name(self, path: Path, kind: str) -> str:
        """Return a C name that is unique to a path and a type, across all results."""
        text = "_".join(map(str, path)).replace(".", "_")
        if not path:
            text = "value"
        elif type(path[0]) is not str:
            text = self.word + text
        return self.words.name(f"{text}.{path!r} {kind}")

    def table(self, path: Path, length: Any, tags: Any, templates: Any, _: Any) -> str:
        """Sketch a list of run-time length as a comprehension over its columns."""
        count = self.sketch(length, (*path, "length"))
        assert not isinstance(value := self.items[-1].value, str)
        self.length, choices = value, templates.items
        if len(choices) == 1:
            return f"[{self.sketch(choices[0], path)} for k in range({count})]"
        choice = self.per_item(tags, (*path, "tags")) if choices else "0"
        return f"[{self.sketch(templates, path)}[{choice}] for k in range({count})]"

    def column(self, path: Path, data: Any, _: Any, __: Any, start: Any, shape: Any) -> str:
        """Sketch element `k` of one column of a list of run-time length."""
        if isinstance(start, Static):
            return self.per_item(data, path)
        whole, first = self.sketch(data, path), self.per_item(start, (*path, "start"))
        extents = [self.per_item(x, (*path, f"shape{k}")) for k, x in enumerate(shape.items)]
        return f"packed(start=&{whole}.data[{first}], shape=({', '.join(extents)}))"

    def per_item(self, part: Structure, path: Path) -> str:
        """Collect an array that has one row for each list element, and sketch row `k`."""
        name = self.sketch(part, path)
        self.items[-1] = replace(self.items[-1], length=self.length)
        return f"{name}[k]"


def _is_deferred(kind: type) -> bool:
    """Whether a pytree node stands for a deferred call, such as an f-string."""
    return hasattr(kind, "_make") and not hasattr(kind, "_fields")
