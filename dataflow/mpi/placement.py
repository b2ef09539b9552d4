"""Gives each rank of a node its own GPU, and puts blocks there.

OpenCL's default device follows `launcher.local_rank` by itself. CUDA's is the current one, which
is set here, so that the user's own CuPy arrays land beside the blocks.
"""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from dataflow.calling.device_arrays import import_cupy
from dataflow.codegen.runtime.gpu.device import using
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.ir.collectives import Array
from dataflow.mpi.team import Team
from dataflow.support import launcher

_placed: WeakSet[Team] = WeakSet()
_assigned = 0  # the CUDA device that is current unless the user has chosen another


def choose_device(team: Team, target: str) -> None:
    """Make a CUDA device current by the rank's position on its node. All ranks call it.

    It acts once for a team, and not at all if any rank has chosen a device. The choice of device 0
    cannot be told from none, so only the other ranks can show it.
    """
    global _assigned
    if target != "cuda" or team in _placed:
        return
    team.together(lambda: device_for(target))  # all raise if one has no device
    runtime = import_cupy().cuda.runtime
    if not any(team.gathered(runtime.getDevice() != _assigned)):
        _assigned = (launcher.local_rank() or 0) % runtime.getDeviceCount()
        team.together(lambda: runtime.setDevice(_assigned))
    _placed.add(team)


def on_target(block: Array, target: str) -> Any:
    """Copy a NumPy array to this rank's device. For the CPU, give the array itself."""
    if target == "cpu":
        return block
    device: Any = device_for(target)
    block = block.copy() if not block.flags.c_contiguous else block
    with using(device):
        if target == "cuda":
            return import_cupy().asarray(block)
        from pyopencl.array import to_device

        return to_device(device.queue, block)
