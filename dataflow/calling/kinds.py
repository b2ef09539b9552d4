"""Kinds of call: summaries of the arguments, by which a refusal is remembered."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

# By a value's type, what a refusal often turns on. dispatch.c calls these, so none is Python code.
_DETAILS: dict[type, Callable[[Any], Any]] = {
    np.ndarray: attrgetter("dtype", "ndim"),
    int: range(1 - 2**63, 2**63).__contains__,
    str: str,
    bool: bool,
    FunctionType: attrgetter("__code__"),
}


class CallKind(NamedTuple):
    """The keywords of a call, and a guard for each argument.

    A guard is a type, alone or with a function of the argument and that function's result.
    """

    keywords: tuple[str, ...]
    guards: tuple[tuple[Any, ...], ...]

    @staticmethod
    def of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallKind:
        return CallKind(tuple(kwargs), tuple(map(_guard, (*args, *kwargs.values()))))

    def without_details(self) -> CallKind:
        """Return the wider kind that guards on types alone."""
        return CallKind(self.keywords, tuple(guard[:1] for guard in self.guards))


def _guard(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    return (kind, detail, detail(value)) if (detail := _DETAILS.get(kind)) else (kind,)
