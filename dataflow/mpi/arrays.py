"""Block-distributed arrays."""

from __future__ import annotations

import math
import mmap
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from dataflow.calling.device_arrays import target_of
from dataflow.ir.collectives import Array, Distributed
from dataflow.mpi.grids import Cuts, Grid, shape_of, slices_at
from dataflow.mpi.local_blocks import layout_of, on_host

SAME_ORDER = "Every rank must make the same calls, in the same order."


class DistributedArray(Distributed):
    """An array of which each rank holds a block, in the host's memory or on its GPU.

    `scatter` and `from_local` make one, and programs that are given one return them.
    """

    def __init__(self, local: Any, grid: Grid, cuts: Mapping[int, Cuts]) -> None:
        """`cuts` are by direction. The array is replicated along a direction that has none."""
        self._local, self._grid, self._cuts = local, grid, dict(sorted(cuts.items()))
        self._layout, self._target = layout_of(local), target_of(local)

    @property
    def local(self) -> Any:
        """This rank's block, which is not a copy: an array of NumPy, CuPy or pyopencl."""
        return self._local

    @local.setter
    def local(self, block: Any) -> None:
        if block is not self._local:  # as it is after `+=`
            raise AttributeError("write into the block with `.local[...] = values`")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole array."""
        extents = {axis: rows[-1] for axis, rows in self._cuts.values()}
        return tuple(extents.get(axis, own) for axis, own in enumerate(self._layout.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole array."""
        return slices_at(self._grid.place(self._grid.team.rank), self.shape, self._cuts)

    def gather(self) -> Array | None:
        """A NumPy copy of the whole array on rank 0, and None elsewhere. All ranks call it."""
        team = self._grid.team
        team.agree({"the call": "gather", "the array": self._described()}, SAME_ORDER)
        return team.together(self._collect)

    def _collect(self) -> Array | None:
        """Send one replica of each block to rank 0, which assembles them."""
        grid, team = self._grid, self._grid.team
        copies = [direction for direction in range(len(grid.shape)) if direction not in self._cuts]
        senders = [k for k in range(1, team.size) if not any(grid.place(k)[d] for d in copies)]
        if team.rank in senders:
            team.send(0, np.ascontiguousarray(on_host(self._local)))
        if team.rank:
            return None
        whole = np.empty(self.shape, self.dtype)
        whole[self.slices] = on_host(self._local)
        for rank in senders:
            slices = slices_at(grid.place(rank), self.shape, self._cuts)
            team.receive(rank, block := np.empty(shape_of(slices), self.dtype))
            team.wait()
            whole[slices] = block
        return whole

    def _described(self) -> str:
        cuts = "".join(f", cut along axis {axis} at {rows}" for axis, rows in self._cuts.values())
        return f"{self.dtype} of shape {self.shape}{self._where()}{cuts}"

    def _where(self) -> str:
        return f" on {self._target}" if self._target else ""

    def _stand_in(self) -> Array:
        """Present reserved address space as an array, which is writeable if the block is."""
        size = math.prod(self.shape) * self.dtype.itemsize
        nothing = np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
        data = nothing.ctypes.data, not self._layout.flags.writeable
        interface = {"version": 3, "data": data, "typestr": self.dtype.str, "shape": self.shape}
        return np.asarray(SimpleNamespace(memory=nothing, __array_interface__=interface))

    def _call(self, signature: Any, run: Any, args: Any, kwargs: Any) -> Any:
        from dataflow.mpi.calls import Call

        target = getattr(run, "target", "cpu")
        call = Call(self, signature.python, args, kwargs, f"a graph on {target}")
        call.choose_target(target)
        return call.run(signature, run)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._cuts:
            raise TypeError(
                "NumPy cannot use an array that is split among ranks: pass it to a function that "
                "has @df.program, or use `.local` or `.gather()`"
            )
        if self._target and copy is False:
            raise ValueError("an array on a device cannot become a NumPy array without a copy")
        return np.array(on_host(self._local), dtype, copy=copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a distributed array cannot be pickled or copied: use `.local`")

    def __repr__(self) -> str:
        held = ", ".join(f"{part.start}:{part.stop}" for part in self.slices)
        where = f"rank {self._grid.team.rank} has [{held}]" if self._cuts else "all ranks have it"
        return f"<distributed {self.dtype} array of shape {self.shape}{self._where()}; {where}>"
