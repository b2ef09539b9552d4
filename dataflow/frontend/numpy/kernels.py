"""Parallel loops for the library's own algorithms, which are trusted rather than proved."""

from __future__ import annotations

from dataflow.frontend.emitter import Emitter
from dataflow.frontend.registry import intrinsic
from dataflow.frontend.scalars import as_index
from dataflow.frontend.values import Value, number
from dataflow.ir import nodes as n
from dataflow.ir.edit import replace_factors, rewrite
from dataflow.ir.index import Call, Index


@intrinsic
def for_each(emitter: Emitter, shape: Value, body: Value) -> None:
    """A Map, with no checks in it, that calls `body` with each index of a shape.

    The caller vouches that the calls are independent, that they raise nothing, and that none of
    their indices is negative.
    """
    extents = tuple(as_index(emitter, extent) for extent in shape)
    with emitter.region(emitter.facts) as nodes:
        emitter.map(extents, lambda index: emitter.call(body, list(map(number, index)), {}))
    unchecked = rewrite(nodes, lambda node: [] if isinstance(node, n.Check) else None)
    emitter.nodes += [replace_factors(node, _unwrapped) for node in unchecked]


def _unwrapped(call: Call) -> Index | None:
    """The `i` of `i if i >= 0 else ...`."""
    return call.args[0] if call.function == "when" and call.args[0] == call.args[1] else None
