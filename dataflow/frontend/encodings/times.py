"""Dates and durations: counts of a unit in int64, of which the least stands for NaT."""

from __future__ import annotations

import inspect
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Operation, map_operands, operands_in
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import (
    DType,
    Value,
    dtype_of,
    is_number,
    is_plain,
    statically,
    type_of,
)
from dataflow.frontend.encodings import results, time_arithmetic
from dataflow.frontend.encodings.arrays import EncodedArray, encode
from dataflow.frontend.registry import primitive
from dataflow.ir.operators import COMPARISONS

_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_UNITS = {name: Fraction(seconds) for name, seconds in _SECONDS.items()}
_UNITS |= {name: Fraction(1, 1000**k) for k, name in enumerate(("ms", "us", "ns", "ps"), 1)}
# These give the right answer on the counts as they are.
_ON_COUNTS = [
    "amin",
    "append",
    "argmin",
    "array",
    "asarray",
    "concatenate",
    "copy",
    "delete",
    "empty_like",
    "flatten",
    "flip",
    "min",
    "minimum",
    "ndim",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "shape",
    "size",
    "squeeze",
    "stack",
    "take",
    "tile",
    "transpose",
    "where",
    "zeros_like",
]
# These do once NaT is the greatest count, which subtracting 1 makes it.
_ON_ORDER = ["amax", "argmax", "argsort", "max", "maximum", "searchsorted", "sort", "unique"]
_OPTIONS = {"axis", "keepdims", "kind", "side", "stable"}
# Of the positional arguments, those that hold no dtype, output or initial value. The default is 2.
_MOST_ARGUMENTS = dict.fromkeys(("array", "asarray", "empty_like", "zeros_like"), 1)
_MOST_ARGUMENTS |= {"where": 3, "reshape": 64, "transpose": 64}


class Times(EncodedArray):
    """An array or a scalar of datetime64 or timedelta64."""

    dtype_kinds = "mM"
    priority = 1

    def counts(self, emitter: Emitter, dtype: DType) -> Value:
        """Return its counts in the unit of a dtype, rounded down."""
        ours, theirs = np.datetime_data(self.dtype), np.datetime_data(dtype)
        if ours == theirs or ours[0] == "generic":
            return self.load(emitter)
        if not {ours[0], theirs[0]} <= _UNITS.keys():
            raise self.refusal(f"A conversion to {dtype}")
        ratio = _UNITS[ours[0]] * ours[1] / (_UNITS[theirs[0]] * theirs[1])
        if max(ratio.numerator, ratio.denominator) >= 2**55:  # near where NumPy gives up
            raise self.refusal(f"A conversion to {dtype}")
        given = [self.load(emitter), ratio.numerator, ratio.denominator]
        counts = emitter.call(time_arithmetic.rescaled, given, {})
        return counts if self.is_array else decayed(emitter, counts)

    def converted(self, emitter: Emitter, value: Value) -> Value:
        if not (isinstance(value, Times) and value.dtype.kind == self.dtype.kind):
            return super().converted(emitter, value)
        return value.counts(emitter, self.dtype)

    def apply(self, emitter: Emitter, operation: Operation) -> Value:
        """Emit an operation on the counts in a common unit. NumPy says what its result is."""
        options = {k: v for k, v in operation.kwargs.items() if k != "out"}
        ufunc: Any = getattr(np, operation.name, None)
        is_ufunc = isinstance(ufunc, np.ufunc)
        most = ufunc.nin if is_ufunc else _MOST_ARGUMENTS.get(operation.name, 2)
        if not operation.is_pure or len(operation.args) > most or options.keys() - _OPTIONS:
            raise self.refusal(f"This call of `{operation.name}`")
        operands = list(operands_in((tuple(operation.args), operation.kwargs)))
        restore = emitter.checkpoint()
        # Where the ufunc raises, `==` answers False instead.
        trial = operation._replace(function=ufunc) if operation.name in COMPARISONS else operation
        example = results.numpy_result(emitter, trial, {x: x.load(emitter) for x in operands})
        restore()
        out = operation.kwargs.get("out")
        if example is None or not (out is None or (is_ufunc and isinstance(out, Times))):
            raise self.refusal(f"This use of `{operation.name}`")
        if out is not None:
            out.set_item(emitter, ..., operation._replace(kwargs=options).emit(emitter))
            return out
        times = [x for x in operands if isinstance(x, Times)]
        unit = example.dtype if _is_time(example) else self._common_unit(times)
        loads = {x: x.counts(emitter, unit) if x in times else x.load(emitter) for x in operands}
        result = self._on_counts(emitter, operation, loads, example)
        return results.like(emitter, operation, loads, result, example)

    def _common_unit(self, times: list[Times]) -> DType:
        try:
            return np.result_type(*(x.dtype.str.replace("M8", "m8") for x in times))
        except TypeError:
            raise self.refusal("Mixing years or months with other units") from None

    def _on_counts(
        self, emitter: Emitter, operation: Operation, loads: results.Loads, example: Any
    ) -> Value:
        name, given = operation.name, (tuple(operation.args), operation.kwargs)
        args, kwargs = map_operands(loads.__getitem__, given)
        are_times = [isinstance(x, Times) for x in operation.args]
        is_time = _is_time(example)
        nested = [x for x in (*operation.args, operation.kwargs) if not isinstance(x, Times)]
        if name not in _ON_COUNTS and any(isinstance(x, Times) for x in operands_in(nested)):
            raise self.refusal(f"A list or a keyword argument of `{name}`")
        if name == "astype" and are_times[0]:
            if is_time and example.dtype.kind != self.dtype.kind:
                raise self.refusal(f"A conversion to {example.dtype}")
            return operation.run(args[0], np.int64 if is_time else args[1])
        if name in _ON_COUNTS or (name == "view" and not (is_time or self.has_words)):
            return operation.run(*args, **kwargs)
        if name in _ON_ORDER and (all(are_times) or name not in ("maximum", "searchsorted")):
            step = partial(emitter.call, time_arithmetic.stepped)
            shifted = [step([x, -1], {}) if t else x for x, t in zip(args, are_times, strict=True)]
            if isinstance(result := operation.run(*shifted, **kwargs), tuple):
                raise self.refusal(f"This call of `{name}`")
            return step([result, 1], {}) if is_time else result
        if name in ("multiply", "divide", "floor_divide") and not all(are_times):
            args = args if are_times[0] else args[::-1]
            name = "scale" if name == "multiply" else "divide_by_number"
        try:
            inspect.signature(model := time_arithmetic.MODELS[name]).bind(*args, **kwargs)
        except (KeyError, TypeError):
            raise self.refusal(f"This call of `{operation.name}`") from None
        if isinstance(getattr(np, operation.name), np.ufunc):
            args = [emitter.call(time_arithmetic.widened, [x], {}) for x in args]
        return emitter.call(model, args, kwargs)


def _is_time(example: Any) -> bool:
    return isinstance(example, np.ndarray | np.generic) and example.dtype.kind in "mM"


def _construct(kind: Any, emitter: Emitter, *args: Value) -> Value:
    """Implement `np.datetime64` and `np.timedelta64`, of constants or of a count and a unit."""
    if is_plain(args) and not any(str(x).lower() in ("now", "today") for x in args):
        scalar = statically(kind, *args)
        return encode(scalar.view(np.int64), kind, scalar.dtype)
    if len(args) == 2 and type(args[1]) is str and is_number(args[0]):
        if dtype_of(args[0]) == np.int64:
            dtype = statically(kind, type_of(args[0])(0), args[1]).dtype
            return encode(emitter.call(np.int64, args[:1], {}), kind, dtype)
    cause = f"This call of `np.{kind.__name__}` is not supported."
    raise UnsupportedError(cause, advice="Give it constants, or an integer and a unit.")


for _kind in (np.datetime64, np.timedelta64):
    primitive(_kind)(partial(_construct, _kind))
