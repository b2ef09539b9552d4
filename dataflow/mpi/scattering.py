"""The two ways to make a distributed array."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from dataflow.calling.device_arrays import target_of
from dataflow.ir.collectives import Array
from dataflow.ir.target import known_target
from dataflow.mpi.arrays import SAME_ORDER, DistributedArray
from dataflow.mpi.grids import Cuts, Grid, shape_of, slices_at
from dataflow.mpi.local_blocks import layout_of, on_host, require_own_library
from dataflow.mpi.placement import choose_device, on_target
from dataflow.mpi.team import Team, team_of


def scatter(
    array: Any, *, grid: Sequence[int] | None = None, comm: Any = None, target: str | None = None
) -> DistributedArray:
    """Distribute a copy of rank 0's array, split as by `np.array_split`. All ranks call it.

    `grid` is the number of ranks along each axis, and by default all are along the first.
    `target` says where the blocks are kept, by default in the kind of memory that `array` is in.
    """
    ranks, axes = _arranged("scatter", grid, comm)
    team = ranks.team
    shape, dtype, held = team.from_first(lambda: _kind_of(array, axes))
    choose_device(team, target := _agreed_target(team, target) or held)
    cuts = {}
    for direction, (axis, count) in enumerate(zip(axes, ranks.shape, strict=True)):
        each, extra = divmod(shape[axis], count)
        cuts[direction] = Cuts(axis, tuple(k * each + min(k, extra) for k in range(count + 1)))

    def part(rank: int) -> tuple[slice, ...]:
        return slices_at(ranks.place(rank), shape, cuts)

    def send_blocks() -> Array:
        block = np.empty(shape_of(part(team.rank)), dtype)
        if team.rank:
            team.receive(0, block)
            return block
        whole = on_host(array)
        block[...] = whole[part(0)]
        for rank in range(1, team.size):
            team.send(rank, np.ascontiguousarray(whole[part(rank)]))
            team.wait()
        return block

    own = team.together(send_blocks)
    return DistributedArray(team.together(lambda: on_target(own, target)), ranks, cuts)


def from_local(
    block: Any, *, grid: Sequence[int] | None = None, comm: Any = None, target: str | None = None
) -> DistributedArray:
    """Form a distributed array from each rank's block, in rank order and without a copy.

    Blocks may be of different lengths, but those in one row of the grid must line up. They
    stay where they are, unless `target` names another kind of memory, to which they are copied.
    """
    ranks, axes = _arranged("from_local", grid, comm)
    team = ranks.team
    shape, dtype, held = team.together(lambda: _kind_of(block, axes))
    across = ", ".join("any" if k in axes else str(extent) for k, extent in enumerate(shape))
    advice = "Blocks may differ only in their length along a split axis."
    team.agree({"the dtype": str(dtype), "the shape": f"({across})"}, advice)
    target = _agreed_target(team, target) or held
    team.agree({"the memory": f"a block on {held}"}, "Put the blocks on one kind of device.")
    shapes, cuts = team.gathered(shape), {}
    for direction, axis in enumerate(axes):
        firsts: dict[int, int] = {}
        for rank, own in enumerate(shapes):
            first = firsts.setdefault(ranks.place(rank)[direction], rank)
            if (expected := shapes[first])[axis] != own[axis]:
                raise ValueError(
                    f"The blocks do not line up along axis {axis}: rank {first} has the shape "
                    f"{expected}, and rank {rank} beside it has {own}."
                )
        lengths = (shapes[rank][axis] for rank in firsts.values())
        cuts[direction] = Cuts(axis, tuple(accumulate(lengths, initial=0)))
    if target == held:
        return DistributedArray(np.asarray(block) if held == "cpu" else block, ranks, cuts)
    choose_device(team, target)
    return DistributedArray(team.together(lambda: on_target(on_host(block), target)), ranks, cuts)


def _agreed_target(team: Team, target: str | None) -> str | None:
    team.agree({"the target": repr(target)}, "Pass the same one on every rank.")
    return None if target is None else known_target(target)


def _arranged(call: str, grid: Sequence[int] | None, comm: Any) -> tuple[Grid, list[int]]:
    """Validate the grid. Give it without directions of one rank, and the axes it splits."""
    team = team_of(comm)
    team.agree({"the call": call}, SAME_ORDER)

    def parsed() -> tuple[int, ...]:
        if not isinstance(grid, tuple | list | None):
            raise TypeError(f"grid must be a tuple with a number of ranks for each axis: {grid!r}")
        shape = (team.size,) if grid is None else tuple(map(operator.index, grid))
        if min(shape, default=0) < 1:
            raise ValueError(f"The grid {shape} must have at least one rank along each axis.")
        if math.prod(shape) != team.size:
            raise ValueError(
                f"The grid {shape} does not have one place for each of {team.size} ranks."
            )
        return shape

    shape = team.together(parsed)
    team.agree({"the grid": str(shape)}, "Pass the same one on every rank.")
    axes = [axis for axis, count in enumerate(shape) if count > 1] or [0]
    return Grid(team, tuple(shape[axis] for axis in axes)), axes


def _kind_of(array: Any, axes: list[int]) -> tuple[tuple[int, ...], np.dtype[Any], str]:
    """Check that an array can be split along `axes`. Give its shape, its dtype and its target."""
    if target := target_of(array):
        require_own_library(array)
        array = layout_of(array)
    elif type(array) not in (np.ndarray, np.memmap):
        raise TypeError(
            f"Only a NumPy array or one on a GPU can be distributed, not a {type(array).__name__}."
        )
    if array.dtype.kind not in "biufc" or not array.dtype.isnative:
        raise TypeError(f"Only numbers in native byte order can be distributed, not {array.dtype}.")
    if array.ndim <= axes[-1]:
        raise ValueError(f"An array of shape {array.shape} has no axis {axes[-1]} to split.")
    return array.shape, array.dtype, target or "cpu"
