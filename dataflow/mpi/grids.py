"""The process grid, and the boundaries at which an array is cut into blocks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dataflow.ir.collectives import FAR
from dataflow.mpi.team import Team


class Grid(NamedTuple):
    """The process grid: ranks in row-major order, with `shape[d]` along direction `d`."""

    team: Team
    shape: tuple[int, ...]

    def place(self, rank: int) -> tuple[int, ...]:
        """The coordinates of a rank."""
        return tuple(map(int, np.unravel_index(rank, self.shape)))

    def line(self, direction: int) -> list[int]:
        """The ranks that differ from this one in just that direction."""
        own, step = self.team.rank, math.prod(self.shape[direction + 1 :])
        first = own - step * self.place(own)[direction]
        return list(range(first, first + step * self.shape[direction], step))


class Cuts(NamedTuple):
    """Block boundaries along an axis: rank k of a line owns `rows[k]` to `rows[k + 1]`."""

    axis: int
    rows: tuple[int, ...]

    @property
    def edges(self) -> tuple[int, ...]:
        """The boundaries, with the outer two moved past every row."""
        return -FAR, *self.rows[1:-1], FAR


def slices_at(
    place: tuple[int, ...], shape: tuple[int, ...], cuts: Mapping[int, Cuts]
) -> tuple[slice, ...]:
    """The part of an array that the rank at some place has. `cuts` are by direction."""
    slices = [slice(0, extent) for extent in shape]
    for direction, (axis, rows) in cuts.items():
        slices[axis] = slice(rows[place[direction]], rows[place[direction] + 1])
    return tuple(slices)


def shape_of(slices: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in slices)
