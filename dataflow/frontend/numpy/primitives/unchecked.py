"""Parallel loops for the library's own algorithms, which are trusted rather than proved safe."""

from __future__ import annotations

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import Value, number
from dataflow.frontend.registry import intrinsic


@intrinsic
def for_each(emitter: Emitter, shape: Value, body: Value) -> None:
    """Emit a Map, with no checks in it, that calls `body` with each index of a shape.

    The caller guarantees that the calls are independent, that they raise nothing, and that none of
    their indices is negative.
    """
    extents = tuple(as_index(emitter, extent) for extent in shape)
    emitter.map(extents, lambda index: _call_unchecked(emitter, body, *map(number, index)))


def _call_unchecked(emitter: Emitter, function: Value, *args: Value) -> Value:
    """Call a function without checks. It must raise nothing, and use no negative index."""
    outer, emitter.is_unchecked = emitter.is_unchecked, True
    try:
        return emitter.call(function, list(args), {})
    finally:
        emitter.is_unchecked = outer


unchecked = intrinsic(_call_unchecked)
