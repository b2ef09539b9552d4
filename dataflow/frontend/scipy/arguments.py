"""The arguments of a call to SciPy, sorted into arrays, run-time numbers and static options.

SciPy names its parameters consistently, so one table by name serves all its functions.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, static_int
from dataflow.frontend.core.values import (
    Array,
    Scalar,
    Value,
    is_number,
    is_plain,
    statically,
    type_of,
)
from dataflow.frontend.sequences import iterables
from dataflow.ir.index import Index

OPERANDS = {"a", "A", "ab", "b", "c", "lu", "piv", "x", "zi", "input", "weights", "footprint"}
OPERANDS |= {"in1", "in2", "X", "XA", "XB", "w", "V", "VI"}
# The options that may vary at run time, each with a value that is valid for any small operands.
VARIABLES: dict[str, float] = {
    **dict.fromkeys(("n", "s", "size", "radius", "target", "p"), 2),
    **dict.fromkeys(("sigma", "truncate", "workers"), 1),
    **dict.fromkeys(("cval", "fillvalue", "origin", "rank", "percentile"), 0),
    **dict.fromkeys(("l_and_u", "subset_by_index"), 0),
    "lwork": -1,
}
_PAIRS = {"c_and_lower": ("c", "lower"), "lu_and_piv": ("lu", "piv")}
_UNSUPPORTED = ("out", "plan", "subset_by_value")


@dataclass(frozen=True)
class Call:
    """A call of one of SciPy's functions, with the arguments that it was given by name."""

    emitter: Emitter
    function: Any
    given: dict[str, Value]

    @classmethod
    def of(
        cls, emitter: Emitter, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Call:
        """Bind and convert the arguments, and refuse those that are not handled."""
        bound = statically(inspect.signature(function).bind, *args, **kwargs)
        named = dict(bound.arguments)
        named |= named.pop("kwargs", {})
        call = cls(emitter, function, {})
        for pair in _PAIRS.keys() & named.keys():
            items = iterables.items(emitter, named.pop(pair))
            named |= statically(dict, zip(_PAIRS[pair], items, strict=True))
        for name, value in named.items():
            call.given[name] = call._converted(name, value)
        return call

    def __getitem__(self, name: str) -> Any:
        """Return an argument or its default, or None if the function has no such parameter."""
        if name in self.given:
            return self.given[name]
        parameter = inspect.signature(self.function).parameters.get(name)
        return parameter and parameter.default

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return arguments as the function takes them, with any pair put together again."""
        keywords = dict(arguments)
        for pair, names in _PAIRS.items():
            if names[0] in keywords:
                keywords[pair] = tuple(keywords.pop(name) for name in names)
        return keywords

    def index(self, value: Value) -> Index:
        return as_index(self.emitter, value)

    def inline(self, function: Any, *args: Value) -> Value:
        """Emit a function that is written in the compiled subset."""
        return self.emitter.call(function, list(args), {})

    def refusal(self, what: str, advice: str = "Call it in a `df.callback`.") -> UnsupportedError:
        cause = f"`{self.function.__name__}` is not supported {what}."
        return UnsupportedError(cause, advice=advice)

    def _converted(self, name: str, value: Value) -> Value:
        if value is None:
            return None
        if name in _UNSUPPORTED or (name == "output" and isinstance(value, Array)):
            advice = "Leave it out, and assign or select from the result."
            raise self.refusal(f"with this `{name}`", advice)
        if name in OPERANDS:
            array = self.inline(np.asarray, value)
            if not isinstance(array, Array):
                raise self.refusal(f"if the rank or dtype of `{name}` depends on the data")
            return array
        option = self._option(name, value)
        if name.startswith("overwrite_") and option:
            # What SciPy leaves in the operand depends on its layout and on the LAPACK routine.
            raise self.refusal(f"with `{name}=True`", "Leave it out.")
        return option

    def _option(self, name: str, value: Value) -> Value:
        """Return a number or a flat sequence, made static unless it is among `VARIABLES`."""
        if type(value) is np.ndarray and not value.ndim:  # a flag that SciPy 1.18 hands back
            return value.item()
        if type_of(value) in (tuple, list, range):
            return tuple(self._option(name, x) for x in iterables.items(self.emitter, value))
        if name in VARIABLES and is_number(value):
            return value
        if isinstance(value, Scalar) and value.expr.dtype.kind in "biu":
            return type_of(value)(static_int(self.emitter, self.inline(int, value), f"`{name}`"))
        if not is_plain(value) or (callable(value) and not isinstance(value, type)):
            advice = "Pass a number, a string or a tuple of them."
            raise self.refusal(f"with this kind of `{name}`", advice)
        return value
