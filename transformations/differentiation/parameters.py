"""A derivative's parameters: those to differentiate, and new ones for tangents or cotangents."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace

from dataflow.errors import Refused, Source
from dataflow.ir.expr import all_of, any_of, at_most, equal
from dataflow.ir.index import Index, product
from dataflow.ir.memory import Container, Shape, dense_strides
from dataflow.ir.names import Names, stem
from dataflow.ir.pytree import (
    Group,
    Leaf,
    Static,
    Structure,
    is_library,
    leaf_positions,
    parts_of,
)
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Kind, Parameter, Signature, with_last_parameter
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.formulas import is_inexact

Argnums = int | Sequence[int]
_Python = inspect.Parameter


def chosen_arguments(sdfg: SDFG, argnums: Argnums, source: Source | None) -> list[Structure]:
    """Return the structure of each argument to differentiate, or refuse one that is unfit."""
    signature, positional = sdfg.signature, list[tuple[str, Structure]]()
    for parameter, item in zip(
        signature.python.parameters.values(), signature.structure.items, strict=True
    ):
        if parameter.kind is _Python.VAR_POSITIONAL and isinstance(item, Group):
            positional += ((f"{parameter.name}[{k}]", x) for k, x in enumerate(item.items))
        elif parameter.kind in (_Python.POSITIONAL_ONLY, _Python.POSITIONAL_OR_KEYWORD):
            positional.append((parameter.name, item))
    by_position = [x for x in signature.python.parameters.values() if x.kind < _Python.KEYWORD_ONLY]
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    for number in numbers:
        if not -len(positional) <= number < len(positional):
            cause = (
                f"argnums is {number}, but {sdfg.name} has {len(positional)} positional arguments."
            )
            raise Refused(cause, source, "They are counted from 0.")
        if number < 0 and any(x.default is not x.empty for x in by_position):
            cause = f"argnums is {number}, but the last argument of {sdfg.name} is optional."
            raise Refused(cause, source, "Count from the first.")
        _require_differentiable(signature, *positional[number], source)
    if len({number % len(positional) for number in numbers}) < len(numbers):
        raise Refused(f"argnums names an argument twice: {argnums}.", source, "Name each once.")
    return [positional[number][1] for number in numbers]


def _require_differentiable(
    signature: Signature, name: str, structure: Structure, source: Source | None
) -> None:
    def refuse(what: str, advice: str) -> Refused:
        verb = "holds" if isinstance(structure, Group) else "is"
        return Refused(f"`{name}` {verb} {what}, so it has no derivative.", source, advice)

    advice = "Pass floats, or choose another argument with `argnums`."
    for part in parts_of(structure):
        if isinstance(part, Leaf):
            parameter = signature.parameters[part.position]
            if not is_inexact(parameter.dtype):
                what = "an array" if parameter.is_array else "a number"
                raise refuse(f"{what} of dtype {parameter.dtype}", advice)
            if any(part.position in group for group in signature.shared):
                raise refuse("memory of another argument, one of which is written", "Pass a copy.")
        elif isinstance(part, Static):
            if part is structure or isinstance(part.value, bool):
                raise refuse(f"a value of type {type(part.value).__name__}", advice)
        elif is_library(part.kind) and part.kind.__module__.startswith("dataflow."):
            raise refuse("something other than plain arrays and numbers, each given once", advice)


class NewParameters:
    """Adds one argument after the others, whose leaves are packed arrays and numbers."""

    def __init__(self, sdfg: SDFG, names: Names, like: str) -> None:
        self.sdfg, self.names = sdfg, names
        self.python, self.name = with_last_parameter(sdfg.signature.python, like)
        self.first = len(leaf_positions(sdfg.signature.structure))
        self.parameters: list[Parameter] = []
        self.containers: list[Container] = []
        self.guards: list[Guard] = []

    def add(self, like: str, kind: Kind, value: Container) -> tuple[Leaf, Container]:
        """Add a leaf with the dtype and rank of a container. An array has sizes of its own."""
        name = self.names.fresh(f"{stem(like)}_{self.name.rstrip('s0123456789')}")
        sizes, strides = (
            tuple(self.names.fresh(f"{stem(name)}_{c}{k}") for k in range(len(value.shape)))
            for c in "ns"
        )
        kind = Kind.ARRAY if kind is Kind.READ_ONLY else kind
        self.parameters.append(Parameter(name, kind, value.dtype, sizes, strides))
        container = Container.dense(name, value.dtype, tuple(map(Index.of, sizes)))
        if kind is Kind.ARRAY:
            self.containers.append(container)
            self.guards.append(
                Guard(_is_packed(container.shape, strides), f"{name} to be C-contiguous")
            )
        return Leaf(self.first + len(self.parameters) - 1), container

    def require_shape(self, shape: Shape, what: str) -> None:
        """Give the latest array a shape that is known on entry, under a guard."""
        own = self.containers[-1]
        needs = f"{stem(own.name)} to have the shape of {stem(what)}"
        self.guards.append(Guard(all_of(*map(equal, own.shape, shape)), needs))
        self.containers[-1] = Container.dense(own.name, own.dtype, shape)

    def added_to(self, sdfg: SDFG, structure: Structure, source: Source | None) -> SDFG:
        """Return a graph that takes the new argument, with this structure."""
        old = sdfg.signature
        items, place = list(old.structure.items), list(self.python.parameters).index(self.name)
        if leaf_positions(*items[place:]):
            cause = f"`**{old.structure.keys[-1]}` holds numbers, which this mode cannot take."
            raise Refused(cause, source, "Name those parameters.")
        items.insert(place, structure)
        signature = replace(
            old,
            python=self.python,
            structure=Group(dict, tuple(self.python.parameters), tuple(items)),
            parameters=(
                *old.parameters[: self.first],
                *self.parameters,
                *old.parameters[self.first :],
            ),
            guards=(*old.guards, *self.guards),
        )
        return replace(sdfg, signature=signature, arguments=(*sdfg.arguments, *self.containers))


def _is_packed(shape: Shape, strides: tuple[str, ...]) -> Expr:
    triples = zip(shape, map(Index.of, strides), dense_strides(shape), strict=True)
    is_empty = equal(product(shape), 0)
    return all_of(*(any_of(equal(s, packed), at_most(x, 1), is_empty) for x, s, packed in triples))
