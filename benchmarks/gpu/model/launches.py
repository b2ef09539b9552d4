"""Profiles one launch: it traces a sample of its blocks, and scales their counts to the grid."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.gpu.model import accesses, h100, paths, sass
from tests.mock_driver.device import Action
from tests.mock_driver.images import Kernel

_MOST_BLOCKS, _ENOUGH_ACCESSES = 16, 100_000  # a sample ends at either


@dataclass(frozen=True, eq=False)
class Profile:
    """The figures of one launch."""

    kernel: Kernel
    blocks: int
    threads: int  # in a block
    sample: accesses.Counts
    buffer_sizes: list[int]
    is_complete: bool  # or else a block was stopped early, and its counts are too low

    def scaled(self, count: float) -> float:
        return count * self.blocks / self.sample.blocks

    @property
    def live_threads(self) -> float:
        if not self.is_complete:  # the later threads never ran
            return self.blocks * self.threads
        return self.scaled(self.sample.live_threads)

    @property
    def work(self) -> float:
        """The accesses to global memory."""
        return self.scaled(self.sample.accesses)

    def traffic(self, is_store: bool) -> float:
        """The bytes that cross the bus one way, if the caches serve every repeat in the launch."""
        return sum(
            min(self.scaled(self.sample.footprint[buffer, is_store]), size)
            for buffer, size in enumerate(self.buffer_sizes)
        )

    @property
    def bytes(self) -> float:
        return self.traffic(is_store=False) + self.traffic(is_store=True)

    @property
    def sectors(self) -> float:
        """Against the ideal."""
        return self.sample.sectors / max(self.sample.ideal_sectors, 1)

    @property
    def wavefronts(self) -> float:
        """Of shared memory, against the ideal. It is 0 if there are none."""
        return self.sample.wavefronts / max(self.sample.ideal_wavefronts, 1)

    @functools.cached_property
    def path(self) -> paths.Path:
        return paths.path_of(sass.code_of(self.kernel), self.sample, self.threads)

    def per_byte(self, per_thread: float) -> float:
        return per_thread * self.blocks * self.threads / max(self.bytes, 1)

    @property
    def in_flight(self) -> float:
        """The bytes that all resident threads load before they first use any."""
        resident = h100.resident_blocks(self.threads, self.kernel.registers, self.kernel.shared)
        return self.path.in_flight * self.live_threads * min(resident / self.blocks, 1)

    @property
    def weight(self) -> float:
        """Its least time, as the bytes that the card could move meanwhile."""
        issue = self.path.instructions * self.blocks * self.threads / h100.INSTRUCTIONS_PER_BYTE
        return max(self.bytes, issue)

    @property
    def lines(self) -> list[int]:
        """The lines of the user's program that the kernel's source cites."""
        definitions = self.kernel.image.source.split("\n}\n")
        (own,) = (text for text in definitions if f" {self.kernel.name}(" in text)
        return sorted(set(map(int, re.findall(r"// line (\d+)", own))))


def profile(launch: Action, allocations: list[range]) -> Profile:
    """Profile a launch that is about to run. `allocations` holds all the memory that is in use."""
    kernel, pointers = launch.kernel, [int.from_bytes(x, "little") for x in launch.arguments]
    buffers = sorted((x for x in allocations if any(p in x for p in pointers)), key=lambda x: x[0])
    given = kernel.name, launch.blocks, launch.threads, launch.argument_addresses()
    sample, traced, is_complete = accesses.Counts(), 0, True
    for block in _spread(launch.blocks):
        trace = kernel.image.tracer.trace(*given, block, buffers)
        sample += accesses.count(trace, sass.code_of(kernel).widths)
        traced, is_complete = traced + len(trace.address), is_complete and trace.is_complete
        if traced >= _ENOUGH_ACCESSES:
            break
    sizes = list(map(len, buffers))
    return Profile(kernel, launch.blocks, launch.threads, sample, sizes, is_complete)


def _spread(blocks: int) -> Iterator[int]:
    """Choose blocks by the golden ratio: any first few are spread evenly, and follow no stride."""
    if blocks <= _MOST_BLOCKS:
        return iter(range(blocks))
    return (int((k + 1) * (5**0.5 - 1) / 2 % 1 * blocks) for k in range(_MOST_BLOCKS))
