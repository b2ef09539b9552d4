"""Halo exchange and all-reduce along one direction of the process grid.

Each rank computes what the others need, so no requests are sent.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dataflow.ir.collectives import (
    EVERYONE,
    FIRST,
    Array,
    Footprint,
    Halo,
    Line,
    Split,
    periods,
    rows,
)
from dataflow.mpi.grids import Cuts, Grid

Route = tuple[int, int, int]  # the place of the other rank, the first row, and the end
Edges = Mapping[int, tuple[int, ...]]  # by parameter


class RankLine(Line):
    """A line of MPI ranks, which implements the collectives with point-to-point messages."""

    def __init__(
        self, grid: Grid, direction: int, cuts: Mapping[int, Cuts], wrap: Callable[..., Any]
    ) -> None:
        """`cuts` are by parameter. `wrap` makes a result of a block and its cuts, if it has any."""
        self.team, self.ranks, self.cuts, self.wrap = grid.team, grid.line(direction), cuts, wrap
        self.place = self.ranks.index(self.team.rank)
        self.edges = {parameter: own.edges for parameter, own in cuts.items()}
        self.routes = lru_cache(256)(partial(_routes, self.edges, self.place))
        self.held: dict[int, list[tuple[int, Array]]] = {}  # by tag

    def bounds(self, parameter: int, extent: int) -> tuple[int, int, int]:
        edges = self.edges[parameter]
        return self.cuts[parameter].rows[-1], edges[self.place], edges[self.place + 1]

    def start(self, wanted: Sequence[tuple[Halo, Array, Footprint]]) -> None:
        leaving, coming = defaultdict(list), defaultdict(list)
        for halo, block, footprint in wanted:
            axis, self.held[halo.tag] = halo.split.axis, []
            offset, sends, receives = self.routes(halo, footprint)
            for peer, first, stop in sends:
                leaving[peer].append(rows(block, axis, first - offset, stop - offset))
            for peer, first, stop in receives:
                shape = (*block.shape[:axis], stop - first, *block.shape[axis + 1 :])
                coming[peer].append((halo.tag, first, (shape, block.dtype)))
        for peer, parts in coming.items():
            views = self._receive(peer, [kind for _, _, kind in parts])
            for (tag, first, _), view in zip(parts, views, strict=True):
                self.held[tag].append((first, view))
        for peer, arrays in leaving.items():
            self.team.send(self.ranks[peer], _packed(arrays))

    def pieces(self, halo: Halo, block: Array, extent: int) -> list[tuple[int, Array]]:
        self.team.wait()
        left = self.edges[halo.split.leader][self.place]
        return [(_row_at(halo.split, left, extent), block), *self.held[halo.tag]]

    def combine(self, operators: Sequence[str], arrays: Sequence[Array]) -> None:
        """All-reduce up and down a binomial tree, so that every rank gets the same bits."""
        kinds, count = [(array.shape, array.dtype) for array in arrays], len(self.ranks)
        span = self.place & -self.place or count
        steps = (1 << k for k in range((span - 1).bit_length()))
        children = [self.place + step for step in steps if self.place + step < count]
        arrived = [self._receive(child, kinds) for child in children]
        self.team.wait()
        with np.errstate(all="ignore"):
            for others in arrived:
                for operator, own, other in zip(operators, arrays, others, strict=True):
                    if operator != FIRST:
                        getattr(np, operator)(own, other, out=own)
        if self.place:
            self.team.send(self.ranks[self.place - span], _packed(arrays))
            totals = self._receive(self.place - span, kinds)
            self.team.wait()
            for own, total in zip(arrays, totals, strict=True):
                own[...] = total
        for child in reversed(children):
            self.team.send(self.ranks[child], _packed(arrays))
        self.team.wait()

    def result(self, block: Any, split: Split | None, extent: int) -> Any:
        if split is None:
            return self.wrap(block, None)
        cut_at = (_row_at(split, edge, extent) for edge in self.edges[split.leader])
        return self.wrap(block, Cuts(split.axis, tuple(cut_at)))

    def _receive(self, peer: int, kinds: Sequence[tuple[Any, Any]]) -> list[Array]:
        """Post one receive, and give the arrays of these shapes and dtypes that it will fill."""
        message, views = _laid_out(kinds)
        self.team.receive(self.ranks[peer], message)
        return views


def _laid_out(kinds: Sequence[tuple[Any, Any]]) -> tuple[Array, list[Array]]:
    """Allocate a message buffer, with an aligned view for each shape and dtype."""
    starts = [0]
    for shape, dtype in kinds:
        starts.append(starts[-1] + (math.prod(shape) * dtype.itemsize + 15) // 16 * 16)
    message = np.empty(starts.pop(), np.uint8)
    return message, [np.ndarray(*kind, message, k) for kind, k in zip(kinds, starts, strict=True)]


def _packed(arrays: Sequence[Array]) -> Array:
    """Copy arrays into one message buffer."""
    message, views = _laid_out([(array.shape, array.dtype) for array in arrays])
    for view, array in zip(views, arrays, strict=True):
        view[...] = array
    return message


def _row_at(split: Split, edge: int, extent: int) -> int:
    """The first row at or after an edge, clamped to the array."""
    return max(min(split.row_from(edge), extent), 0)


def _routes(
    edges: Edges, own: int, halo: Halo, footprint: Footprint
) -> tuple[int, list[Route], list[Route]]:
    """The first row of this rank's block, the rows that it sends, and those that it receives."""
    split, extent = halo.split, footprint.extent
    starts = [_row_at(split, edge, extent) for edge in edges[split.leader]]

    def needs(place: int) -> list[tuple[int, int]]:
        first, stop = footprint.first, footprint.stop
        if halo.reader != EVERYONE:
            left, right = edges[halo.reader][place : place + 2]
            first, stop = max(first, left), min(stop, right)
        low, high = split.row_from(first + footprint.low), split.row_from(stop + footprint.high)
        if first >= stop:
            return []
        if not halo.wraps:
            return [(low, high)]
        return [part[:2] for part in periods(low, min(high, low + extent), extent)]

    def within(place: int, wanted: list[tuple[int, int]], peer: int) -> list[Route]:
        cut = ((max(a, starts[place]), min(b, starts[place + 1])) for a, b in wanted)
        return [(peer, a, b) for a, b in cut if a < b]

    peers, wanted = [k for k in range(len(starts) - 1) if k != own], needs(own)
    sends = [route for peer in peers for route in within(own, needs(peer), peer)]
    return starts[own], sends, [route for peer in peers for route in within(peer, wanted, peer)]
