"""The position of this process among those that a parallel launcher started on its node."""

from __future__ import annotations

import os

# MPI's own launchers come before Slurm, whose variable they may inherit from a batch script.
_VARIABLES = (
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)
_recorded: int | None = None


def local_rank() -> int | None:
    """Return the position, or None if neither MPI nor the environment has told it."""
    if _recorded is not None:
        return _recorded
    return next((int(x) for x in map(os.environ.get, _VARIABLES) if x and x.isdigit()), None)


def record_local_rank(position: int) -> None:
    """Keep the position that MPI gives, which counts for more than the environment."""
    global _recorded
    _recorded = position
