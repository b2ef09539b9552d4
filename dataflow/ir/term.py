"""The one traversal: every value in the IR is an immutable tree of terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import is_
from typing import Any, ClassVar, Self

import numpy as np

from dataflow.support.frozen import Frozen
from dataflow.support.frozen import cached as cached


class Term(Frozen):
    """An immutable record whose fields may hold other terms, alone or in tuples."""

    # The fields that hold the name of a symbol, a container or a label, or a tuple of them.
    name_fields: ClassVar[tuple[str, ...]] = ()

    @cached
    def parts(self) -> tuple[Term, ...]:
        found: list[Term] = []
        for name in self._field_names:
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

    def walk(self) -> Iterator[Term]:
        """Yield this term and all inside it, in pre-order."""
        pending: list[Term] = [self]
        while pending:
            yield (term := pending.pop())
            pending += term.parts[::-1]

    def rebuild(self, change: Callable[[Any], Any]) -> Any:
        """Apply `change` to each direct part. What is unchanged stays the same object."""
        changes = {}
        for name in self._field_names:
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


class _Typed:
    dtype: np.dtype[Any]  # in `Expr` it would be the first field of every expression


class Expr(Term, _Typed):
    """A pure, typed, scalar expression."""


def _holds_terms(value: object) -> bool:
    return type(value) is tuple and bool(value) and isinstance(value[0], Term)
