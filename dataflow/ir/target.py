"""The target of a compilation, as a value that passes take in the place of the ambient machine."""

from __future__ import annotations

from dataflow.settings import config
from dataflow.support import machine
from dataflow.support.frozen import Frozen

NAMES = ("cpu", "opencl", "cuda")


class Target(Frozen):
    """A back end, and what a cost model may know of the processor that runs its host code."""

    name: str
    threads: int
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    l1_bytes: int  # of one core's data cache
    l2_bytes: int

    @staticmethod
    def of(name: str) -> Target:
        """Describe a back end on this machine, under the current settings."""
        return Target(
            known_target(name),
            config.threads,
            machine.vector_bytes(),
            machine.vector_registers(),
            machine.has_fma(),
            machine.cache_bytes(1),
            machine.cache_bytes(2),
        )

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"


def known_target(name: str) -> str:
    """Return the name of a back end unchanged, or raise ValueError if there is no such one."""
    if name not in NAMES:
        raise ValueError(f"target must be one of {', '.join(map(repr, NAMES))}, not {name!r}")
    return name
