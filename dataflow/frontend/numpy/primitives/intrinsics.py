"""Intrinsics by which functions written in the compiled subset query and direct the compiler."""

from __future__ import annotations

from dataflow.analysis.bounds import inequalities
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index, static_int
from dataflow.frontend.core.values import Array, ConvertedList, Value, dtype_of, expr_of, is_static
from dataflow.frontend.numpy.primitives.elementwise import into
from dataflow.frontend.registry import intrinsic
from dataflow.ir.expr import negate

deliver = intrinsic(into)
call_python = intrinsic(host_calls.call)


@intrinsic
def refuse(emitter: Emitter, cause: str, advice: str) -> None:
    """Raise UnsupportedError at compile time. A `raise` would wait until the program runs."""
    raise UnsupportedError(cause, advice=advice)


@intrinsic
def static(emitter: Emitter, value: Value, what: str) -> int:
    """Return an integer's value at compile time. `what` names it in a refusal."""
    return static_int(emitter, value, what)


@intrinsic
def decided(emitter: Emitter, condition: Value) -> Value:
    """Resolve a condition at compile time, under a guard, if it depends only on the arguments."""
    verdict = emitter.decide(test := expr_of(condition))
    if verdict is None:
        return condition
    emitter.facts = emitter.facts.assuming(test if verdict else negate(test))
    return verdict


@intrinsic
def is_presumed(emitter: Emitter, condition: Value) -> bool:
    """Whether a comparison is known to hold, if need be by a guard that is only there for speed."""
    gaps = inequalities(test := expr_of(condition))
    return emitter.facts.holds(test) or (
        emitter.assume.speculates and len(gaps) == 1 and emitter.presumes(*gaps)
    )


@intrinsic
def is_variable_float(emitter: Emitter, value: Value) -> bool:
    """Whether a number is a float that is known only at run time, and so may be differentiated."""
    return not is_static(value) and dtype_of(value).kind == "f"


@intrinsic
def is_row_major(emitter: Emitter, array: Array) -> bool:
    """Whether its strides fall from each axis to the next, with or without gaps."""
    return emitter.axis_order(array.ndim, [array]) == list(range(array.ndim))


@intrinsic
def is_given_as_array(emitter: Emitter, value: Value) -> bool:
    """Whether the program passed an array, and not a list that has been converted on the way."""
    return isinstance(value, Array) and not isinstance(value, ConvertedList)


@intrinsic
def require_same(emitter: Emitter, first: Value, second: Value, message: str) -> None:
    """Raise ValueError unless two extents are equal. Unlike a test, it gives them one symbol."""
    emitter.require_same(as_index(emitter, first), as_index(emitter, second), message)
