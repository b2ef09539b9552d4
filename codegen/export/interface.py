"""A graph's parameters, results and callbacks as its callers in C see them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dataflow.arguments import Argument, Changed
from dataflow.codegen.dialects import C
from dataflow.codegen.export import routines
from dataflow.codegen.expressions import DType, Speller
from dataflow.errors import Source, UnsupportedError
from dataflow.ir import nodes as n
from dataflow.ir.expr import constant
from dataflow.ir.memory import Memlet
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind, Parameter, Result
from dataflow.ir.structure import Column, Group, Leaf, Static, Structure, Table
from dataflow.ir.term import Expr

_MOST_EMBEDDED = 1 << 16  # elements of a global array; a compiler is slow to read more

Path = tuple[Any, ...]  # the keys that lead to a part of a structure


def element_type(dtype: DType) -> str:
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    return {"?": "bool", "f": "float", "d": "double"}.get(dtype.char, f"df_{dtype.name}")


def c_type(dtype: DType, rank: int | None) -> str:
    """Of an array, or without a rank of a number, as it stands before a name."""
    if rank is None:
        return f"{element_type(dtype)} "
    return f"df_{dtype.name}_{rank}d " if rank else f"{element_type(dtype)} *"


def parameter_type(parameter: Parameter) -> str:
    return c_type(parameter.dtype, len(parameter.sizes) if parameter.is_array else None)


@dataclass(frozen=True)
class Item:
    """A number, an array or a string that leaves the program: a result, or for a callback."""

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
    """Some items, and how Python would put them together."""

    sketch: str
    items: list[Item]
    source: Source | None = None
    outputs: list[Item] = field(default_factory=list)  # that a callback fills

    @property
    def key(self) -> tuple[Any, ...]:
        return self.sketch, *((x.type, x.name) for x in self.items + self.outputs)


class Interface:
    def __init__(self, sdfg: SDFG, name: str | None) -> None:
        self.sdfg, self.name = sdfg, _prefix(sdfg.name, name)
        signature, self.spell = sdfg.signature, Speller(C)
        first = len(signature.parameters) - len(signature.captured)
        self.globals = dict(zip(signature.parameters[first:], signature.captured, strict=True))
        self.embedded = {
            p: array
            for p, array in self.globals.items()
            if not p.written and array.size <= _MOST_EMBEDDED
        }
        first -= sum(1 + len(group) for group in signature.shared)
        self.parameters = list(signature.parameters[:first])
        self.parameters += [p for p in self.globals if p not in self.embedded]
        for parameter in self.parameters:  # so that these get the plainest names
            self.spell.name(parameter.name)
        self.shared = []  # for each group of overlapping arrays: they, their span and their offsets
        for group in signature.shared:
            span, *offsets = signature.parameters[first : (first := first + 1 + len(group))]
            self.shared.append(([signature.parameters[k] for k in group], span, offsets))
        self._words = Speller(C)
        self.returns = {x: self._returned(x) for x in sdfg.walk() if isinstance(x, n.Return)}
        self.forms = {form.key: form for form in self.returns.values()}
        self.fields = {x.name: x for form in self.returns.values() for x in form.items}
        self.has_result = bool(self.fields) or len(self.forms) > 1
        self.owners = max(
            (sum(x.is_array for x in f.items) for f in self.forms.values()), default=0
        )
        self.calls: dict[n.HostCall, tuple[str, Form]] = {}  # with the name of the pointer
        self._functions: dict[Any, str] = {}
        for node in sdfg.walk():
            if isinstance(node, n.HostCall) and not routines.routine_of(sdfg, node):
                self.calls[node] = self._called(node)
        self.callbacks = dict(self.calls.values())

    def declared(self) -> list[str]:
        """The parameters of the function that runs the program."""
        return [
            *(parameter_type(p) + self.spell.name(p.name) for p in self.parameters),
            *self.passed_on(),
            "df_error *error",
        ]

    def passed_on(self) -> list[str]:
        found = [f"const {self.name}_callbacks *callbacks"] * bool(self.callbacks)
        return found + [f"{self.name}_result *result"] * self.has_result

    def _returned(self, node: n.Return) -> Form:
        result = self.sdfg.signature.results[node.form]
        parts = _Parts(result, (*node.arrays, *node.scalars), node.source, "item", self._words)
        form = Form(parts.sketch(result.structure, ()), parts.items, node.source)
        if parts.left_out:
            cause = (
                f"The result holds a {type(parts.left_out[0]).__name__}, which C has no form for."
            )
            advice = "Return arrays, numbers and strings, or tuples, lists, dicts and dataclasses."
            raise UnsupportedError(cause, node.source, advice)
        return form

    def _called(self, node: n.HostCall) -> tuple[str, Form]:
        callback: Any = self.sdfg.signature.callbacks[node.function]
        values = (*node.arrays, *node.scalars, *node.written)
        function, count = getattr(callback, "function", callback), 0
        if hasattr(callback, "arguments"):
            result, count = callback.arguments, callback.result_count
            given = result.structure
            if callback.runs_user_code:  # a wrapper, which also takes an example of the result
                function, given = function.function, given.items[0].items[0]
            elif function is not print:
                raise routines.refusal(node)
            args, kwargs = given.items
            given = Group(tuple, args.keys + kwargs.keys, args.items + kwargs.items)
        else:  # from a builder
            kinds = [Kind.ARRAY] * len(values)
            kinds[len(node.arrays) : len(values) - len(node.written)] = [Kind.NUMPY] * len(
                node.scalars
            )
            places = tuple(range(len(values)))
            given = Group(tuple, places, tuple(map(Leaf, places)))
            result = Result(given, tuple(zip(kinds, places, strict=True)))
        parts = _Parts(result, values, node.source, "arg", Speller(C))
        outputs = [Item(f"out{k}", x, True) for k, x in enumerate(values[len(values) - count :])]
        form = Form(parts.sketch(given, ()), parts.items, node.source, outputs)
        key = id(function), form.key, *map(id, parts.left_out)
        name = self._functions.setdefault(key, f"{stem(node.function)}.{len(self._functions)}")
        return self._words.name(name), form


class _Parts:
    """Goes through a structure, and collects its items."""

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
        self.length: Expr | None = None  # of the list at hand

    def sketch(self, part: Structure, path: Path) -> str:
        match part:
            case Leaf(position):
                return self.add(path, *self.leaves[position])
            case Static(value=None):
                return "None"
            case Static(value=str(text)):
                return self.add(path, text)
            case Static(value=bool() | int() | float() | complex() | np.number() | np.bool_() as x):
                if (dtype := np.asarray(x).dtype).kind in "biufc":
                    return self.add(path, constant(x, np.dtype(dtype.name)))
            case Group(kind) if kind in (Changed, Argument):
                cause = "C cannot change or return a list, dict or object among the arguments."
                raise UnsupportedError(cause, self.source, "Return the arrays and numbers in it.")
            case Group(kind, _, items) if kind is Table:
                return self.table(path, *items)
            case Group(kind, _, items) if kind is Column:
                return self.column(path, *items)
            case Group(kind, _, (Static(value=function), Group(_, keys, items))) if callable(
                function
            ):  # a value that Python would work out, such as an f-string
                shown = (
                    repr(x) if isinstance(x, Static) else self.sketch(x, (*path, key))
                    for key, x in zip(keys, items, strict=True)
                )
                return f"{getattr(function, '__name__', 'function').strip('_')}({', '.join(shown)})"
            case Group(kind, keys, items):
                shown = (
                    f"{key}=" * (key != place) + self.sketch(item, (*path, key))
                    for place, (key, item) in enumerate(zip(keys, items, strict=True))
                )
                return f"{kind.__name__ * (kind is not tuple)}({', '.join(shown)})"
        self.left_out.append(part.value)
        return f"<{type(part.value).__name__}>"

    def add(self, path: Path, value: Expr | str, is_array: bool = False) -> str:
        item = Item("", value, is_array)
        self.items.append(replace(item, name=self.name(path, item.type)))
        return self.items[-1].name

    def name(self, path: Path, kind: str) -> str:
        """A place has one name for each type that it holds, in whichever result."""
        text = "_".join(map(str, path)).replace(".", "_")
        text = text if path and type(path[0]) is str else f"{self.word}{text}" if path else "value"
        return self.words.name(f"{text}.{path!r} {kind}")

    def table(self, path: Path, length: Any, tags: Any, templates: Any, _: Any) -> str:
        count = self.sketch(length, (*path, "length"))
        assert not isinstance(value := self.items[-1].value, str)
        self.length, choices = value, templates.items
        if len(choices) == 1:
            return f"[{self.sketch(choices[0], path)} for k in range({count})]"
        choice = self.per_item(tags, (*path, "tags")) if choices else "0"
        return f"[{self.sketch(templates, path)}[{choice}] for k in range({count})]"

    def column(self, path: Path, data: Any, _: Any, __: Any, start: Any, shape: Any) -> str:
        if isinstance(start, Static):
            return self.per_item(data, path)
        whole, first = self.sketch(data, path), self.per_item(start, (*path, "start"))
        extents = [self.per_item(x, (*path, f"shape{k}")) for k, x in enumerate(shape.items)]
        return f"packed(start=&{whole}.data[{first}], shape=({', '.join(extents)}))"

    def per_item(self, part: Structure, path: Path) -> str:
        name = self.sketch(part, path)
        self.items[-1] = replace(self.items[-1], length=self.length)
        return f"{name}[k]"


def _prefix(own: str, asked: str | None) -> str:
    """It begins every public name. Those that begin with df_ are the runtime's."""
    is_fit = re.compile(r"(?!df(_|$))[A-Za-z][A-Za-z0-9_]{0,99}").fullmatch
    if asked is None:
        plain = re.sub("[^A-Za-z0-9]+", "_", own).strip("_")[:64]
        return plain if is_fit(plain) else f"program_{plain}".rstrip("_")
    if not (isinstance(asked, str) and is_fit(asked)):
        wanted = "up to 100 ASCII letters, digits and underscores that begin with a letter, not df_"
        raise ValueError(f"name must be {wanted}; it is {asked!r}")
    return asked
