"""What functions written in the compiled subset may ask of the compiler."""

from __future__ import annotations

from dataflow.errors import UnsupportedError
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.registry import intrinsic
from dataflow.frontend.scalars import static_int
from dataflow.frontend.values import Value


@intrinsic
def refuse(emitter: Emitter, cause: str, advice: str) -> None:
    """A `raise` would wait until the program runs."""
    raise UnsupportedError(cause, advice=advice)


@intrinsic
def static(emitter: Emitter, value: Value, what: str) -> int:
    """An integer's value at compile time. `what` names it in a refusal."""
    return static_int(emitter, value, what)
