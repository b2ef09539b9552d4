"""Stream compaction: counting the true elements of a mask, and listing their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Raises, Value
from dataflow.frontend.numpy.primitives.elementwise import as_array, compute, tabulate
from dataflow.frontend.numpy.primitives.ufuncs import truth
from dataflow.frontend.numpy.primitives.unchecked import for_each
from dataflow.frontend.passes.predication import Compaction
from dataflow.frontend.registry import implements, intrinsic
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL
from dataflow.ir.index import INT64
from dataflow.ir.memory import Memlet, loads, positions
from dataflow.ir.term import Expr

BLOCK = 256  # elements that one thread goes through


def compacted(emitter: Emitter, mask: Array) -> Compaction:
    """Emit the compaction of a mask, or reuse that of an equal one.

    Sharing it makes the selections by equal masks provably equal in length.
    """
    spellings = _equivalent_forms(emitter.nodes, mask)
    for earlier in reversed(emitter.compactions):
        if earlier.flags.shape == mask.shape:
            for spelling in spellings & earlier.spellings:
                if _is_unchanged(spelling, earlier.label, emitter.nodes):
                    return earlier
    hint, emitter.hint = emitter.hint, "mask"
    flags = compute(emitter, truth, [mask], BOOL, range(mask.ndim))
    count = emitter.extent(emitter.call(np.sum, [flags], {"keepdims": True}).memlet.first)
    emitter.hint = "hits"
    hits = emitter.allocate(INT64, (count,))
    with emitter.region(emitter.facts) as nodes:
        emitter.call(_list_hits, [flags, hits], {})
    emitter.emit(listing := n.Nested(emitter.names.fresh("compact"), tuple(nodes)))
    emitter.hint = hint
    emitter.compactions.append(Compaction(flags.memlet, hits.memlet, listing.label, spellings))
    return emitter.compactions[-1]


def _list_hits(flags: Any, hits: Any) -> None:
    """List the true positions in parallel: count each block, scan the counts, and fill."""
    flat = flags.ravel()
    blocks = (len(flat) + BLOCK - 1) // BLOCK
    counts, starts = np.empty(blocks, np.intp), np.empty(blocks + 1, np.intp)

    def count(block: int) -> None:
        counts[block] = flat[block * BLOCK : (block + 1) * BLOCK].sum()

    def fill(block: int) -> None:
        hit, place = starts[block], block * BLOCK
        while hit < starts[block + 1]:
            hits[hit] = place  # a miss is overwritten, which is cheaper than a branch
            hit += flat[place]
            place += 1

    for_each((blocks,), count)
    starts[0] = total = np.intp(0)
    for block in range(blocks):
        total += counts[block]
        starts[block + 1] = total
    for_each((blocks,), fill)


def _equivalent_forms(nodes: Sequence[n.Node], mask: Array) -> frozenset[Expr]:
    """Return expressions for an element of a mask: its load, and how recent nodes computed it."""
    stored = mask.base.at(positions(mask.ndim))
    computed: Expr = stored
    for end in range(len(nodes), 1, -2):
        match nodes[end - 2 : end]:
            case [n.Allocate(fresh), n.Map(_, (n.Tasklet(output, value),))] if (
                output.container == fresh.name
            ):
                computed = _inlined(computed, output, value)
            case _:
                break
    return frozenset([stored, computed])


def _inlined(expr: Expr, output: Memlet, value: Expr) -> Expr:
    """Replace the loads of a map's output by the value that the map stores there."""

    def defined(load: Memlet) -> Expr:
        places = {i.symbol: j for i, j in zip(output.index, load.index, strict=True) if i.symbol}
        return value.substitute(places) if load.dtype == output.dtype else load

    return map_memlets(expr, [output.container], defined)


def _is_unchanged(expr: Expr, label: str, nodes: Sequence[n.Node]) -> bool:
    """Whether the nested graph `label` is among the nodes, and none after it can change `expr`."""
    place = next((k for k, node in enumerate(nodes) if label in node.binds), None)
    if place is None:
        return False
    since = list(n.walk(nodes[place + 1 :]))
    fresh = {node.defines for node in since if isinstance(node, n.Allocate)}
    written = [m for node in since for m in node.outputs if m.container not in fresh]
    if any(node.has(Effect.OPAQUE) for node in since):
        return False
    return not any(_may_alias(write, read) for write in written for read in loads(expr))


def _may_alias(first: Memlet, second: Memlet) -> bool:
    """Whether two accesses may alias, judged by dtype alone.

    No view changes the size of an element, except for a component of a complex number.
    """
    kinds = first.dtype.kind + second.dtype.kind
    return first.dtype.itemsize == second.dtype.itemsize or "c" in kinds


@intrinsic
def coordinates(emitter: Emitter, a: Value) -> tuple[Array, ...]:
    """Return what `np.nonzero` does, but with each coordinate in an array of its own."""
    mask = as_array(emitter, a)
    if not mask.ndim:
        raise Raises(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    found = compacted(emitter, mask)

    def along(axis: int) -> Array:
        shape = found.hits.shape
        return tabulate(emitter, shape, INT64, lambda k: found.place(emitter, k[0])[axis])

    return tuple(map(along, range(mask.ndim)))


def side_by_side(columns: Any) -> Any:
    """Interleave coordinates as NumPy does, and return strided views of them."""
    if len(columns) == 1:
        return columns
    table = np.stack(columns, -1)
    return tuple(table[..., axis] for axis in tuple(range(len(columns))))


@implements(np.nonzero)
def nonzero(a: Any) -> Any:
    return side_by_side(coordinates(a))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.asarray(a).flatten())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    if np.ndim(a) == 0:
        return np.empty((int(a != 0), 0), np.intp)
    return np.stack(coordinates(a)).T
