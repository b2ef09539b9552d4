"""Block-distributed arrays."""

from __future__ import annotations

import math
import mmap
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from dataflow.ir.collectives import Array, Distributed
from dataflow.mpi.grids import Cuts, Grid, shape_of, slices_at

SAME_ORDER = "Every rank must make the same calls, in the same order."


class DistributedArray(Distributed):
    """An array of which each rank holds a block.

    `scatter` and `from_local` make one, and programs that are given one return them.
    """

    def __init__(self, local: Array, grid: Grid, cuts: Mapping[int, Cuts]) -> None:
        """`cuts` are by direction. The array is replicated along a direction that has none."""
        self._local, self._grid, self._cuts = local, grid, dict(sorted(cuts.items()))

    @property
    def local(self) -> Array:
        """This rank's block, which is not a copy."""
        return self._local

    @local.setter
    def local(self, block: Array) -> None:
        if block is not self._local:  # as it is after `+=`
            raise AttributeError("write into the block with `.local[...] = values`")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        extents = {axis: rows[-1] for axis, rows in self._cuts.values()}
        return tuple(extents.get(axis, own) for axis, own in enumerate(self._local.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._local.dtype

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole array."""
        return slices_at(self._grid.place(self._grid.team.rank), self.shape, self._cuts)

    def gather(self) -> Array | None:
        """A copy of the whole array on rank 0, and None elsewhere. All ranks call it."""
        team = self._grid.team
        team.agree({"the call": "gather", "the array": self._described()}, SAME_ORDER)
        return team.together(self._collect)

    def _collect(self) -> Array | None:
        """Send one replica of each block to rank 0, which assembles them."""
        grid, team = self._grid, self._grid.team
        copies = [direction for direction in range(len(grid.shape)) if direction not in self._cuts]
        senders = [k for k in range(1, team.size) if not any(grid.place(k)[d] for d in copies)]
        if team.rank in senders:
            team.send(0, np.ascontiguousarray(self._local))
        if team.rank:
            return None
        whole = np.empty(self.shape, self.dtype)
        whole[self.slices] = self._local
        for rank in senders:
            slices = slices_at(grid.place(rank), self.shape, self._cuts)
            team.receive(rank, block := np.empty(shape_of(slices), self.dtype))
            team.wait()
            whole[slices] = block
        return whole

    def _described(self) -> str:
        cuts = "".join(f", cut along axis {axis} at {rows}" for axis, rows in self._cuts.values())
        return f"{self.dtype} of shape {self.shape}{cuts}"

    def _stand_in(self) -> Array:
        """Present reserved address space as an array, which is writeable if the block is."""
        size = math.prod(self.shape) * self.dtype.itemsize
        nothing = np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
        data = nothing.ctypes.data, not self._local.flags.writeable
        interface = {"version": 3, "data": data, "typestr": self.dtype.str, "shape": self.shape}
        return np.asarray(SimpleNamespace(memory=nothing, __array_interface__=interface))

    def _call(self, signature: Any, run: Any, args: Any, kwargs: Any) -> Any:
        from dataflow.mpi.calls import Call

        return Call(self, signature.python, args, kwargs).run(signature, run)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._cuts:
            raise TypeError(
                "NumPy cannot use an array that is split among ranks: pass it to a function that "
                "has @df.program, or use `.local` or `.gather()`"
            )
        return np.array(self._local, dtype, copy=copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a distributed array cannot be pickled or copied: use `.local`")

    def __repr__(self) -> str:
        held = ", ".join(f"{part.start}:{part.stop}" for part in self.slices)
        where = f"rank {self._grid.team.rank} has [{held}]" if self._cuts else "all ranks have it"
        return f"<distributed {self.dtype} array of shape {self.shape}; {where}>"
