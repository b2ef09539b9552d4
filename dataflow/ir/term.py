"""The one traversal: every value in the IR is an immutable tree of terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from operator import is_
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

T = TypeVar("T")


class cached(Generic[T]):
    """`functools.cached_property` without its lock, which costs more than most values here."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        return value


class Term:
    """A frozen dataclass whose fields may hold other terms, alone or in tuples."""

    # The fields that hold the name of a symbol, a container or a label, or a tuple of them.
    name_fields: ClassVar[tuple[str, ...]] = ()

    @cached
    def parts(self) -> tuple[Term, ...]:
        found: list[Term] = []
        for name in _fields(type(self)):
            value = getattr(self, name)
            if isinstance(value, Term):
                found.append(value)
            elif _holds_terms(value):
                found += value
        return tuple(found)

    @cached
    def names(self) -> frozenset[str]:
        """Every name that occurs in this term, whether it is used or defined."""
        found: list[Iterable[str]] = [part.names for part in self.parts]
        for field in self.name_fields:
            held = getattr(self, field)
            found.append((held,) if isinstance(held, str) else held)
        return frozenset().union(*found)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _fields(type(self))}

    def walk(self) -> Iterator[Term]:
        """Yield this term and all inside it, in pre-order."""
        pending: list[Term] = [self]
        while pending:
            yield (term := pending.pop())
            pending += term.parts[::-1]

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        fields = self.__getstate__()
        if not changes.keys() <= fields.keys() or hasattr(self, "__post_init__"):
            return type(self)(**(fields | changes))
        copy = object.__new__(type(self))  # a frozen dataclass's `__init__` takes twice as long
        copy.__dict__.update(fields, **changes)
        return copy

    def rebuild(self, change: Callable[[Any], Any]) -> Any:
        """Apply `change` to each direct part. What is unchanged stays the same object."""
        changes = {}
        for name in _fields(type(self)):
            old = getattr(self, name)
            if isinstance(old, Term):
                if (new := change(old)) is not old:
                    changes[name] = new
            elif _holds_terms(old) and not all(map(is_, new := tuple(map(change, old)), old)):
                changes[name] = new
        return self.but(**changes) if changes else self

    def substitute(self, values: Mapping[str, Expr]) -> Any:
        """Replace the uses of symbols, all at once."""
        if values.keys().isdisjoint(self.names):
            return self
        return self.rebuild(lambda part: part.substitute(values))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Replace names, where they are defined and where they are used."""
        if names.keys().isdisjoint(self.names):
            return self
        own: dict[str, Any] = {}
        for field in self.name_fields:
            old = getattr(self, field)
            own[field] = (
                names.get(old, old) if isinstance(old, str) else tuple(names.get(n, n) for n in old)
            )
        return self.rebuild(lambda part: part.renamed(names)).but(**own)


class Expr(Term):
    """A pure, typed, scalar expression."""

    dtype: np.dtype[Any]


def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


_fields: Callable[[type], tuple[str, ...]] = cache(_field_names)


def _holds_terms(value: object) -> bool:
    return type(value) is tuple and bool(value) and isinstance(value[0], Term)
