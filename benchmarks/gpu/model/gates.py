"""The gates that a kernel and a call must pass to come near the card's limits."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.gpu.model import h100
from benchmarks.gpu.model.calls import Measurement
from benchmarks.gpu.model.launches import Profile

LARGE_WORK, LIVE_THREADS = 1e6, 100_000  # so many accesses need so many threads
HANDFUL, LONG_CHAIN = 1024, 1000  # so few threads must not make so many accesses each
IN_FLIGHT = 2e6  # bytes
INSTRUCTIONS_PER_BYTE = h100.INSTRUCTIONS_PER_BYTE / 2
EXCESS = 1.1  # of sectors, wavefronts and bytes over the ideal
HEAVY_SHARE, HEAVIEST = 0.05, 3  # a launch is heavy by its share of a call, or by its rank
_READ_SHARE = 0.25  # a kernel whose traffic has fewer loads does not wait for them
_TILE_PRODUCTS = 16  # for each thread


class Miss(NamedTuple):
    gate: str
    figure: str

    def __str__(self) -> str:
        return f"{self.gate} {self.figure}"


def of_any_launch(launch: Profile) -> Iterator[Miss]:
    live = launch.live_threads
    if live <= HANDFUL and launch.work >= LONG_CHAIN * max(live, 1):
        bound = "" if launch.is_complete else "over "
        yield Miss("serial", f"{bound}{launch.work:.1e} accesses in {live:,.0f} threads")
    elif launch.work > LARGE_WORK and (live < LIVE_THREADS or launch.blocks < h100.SMS):
        yield Miss("threads", f"{live:,.0f} in {launch.blocks:,} blocks")


def of_heavy_launch(launch: Profile) -> Iterator[Miss]:
    path = launch.path
    if launch.kernel.stack:
        yield Miss("stack", f"{launch.kernel.stack} B")
    if not launch.is_complete:
        yield Miss("untraced", "beyond the start of a block")
        return
    if is_memory_bound(launch):
        if launch.traffic(is_store=False) > _READ_SHARE * launch.bytes:
            if launch.in_flight < IN_FLIGHT:
                yield Miss("in flight", f"{launch.in_flight / 1e6:.2f} MB")
        if (issued := launch.per_byte(path.instructions)) > INSTRUCTIONS_PER_BYTE:
            yield Miss("instructions", f"{issued:.1f}/B")
    if path.divisions:
        yield Miss("divisions", f"{path.divisions:.3g}/thread")
    if path.products >= _TILE_PRODUCTS and path.unfused > path.products / 2:
        yield Miss("unfused products", f"{path.unfused / path.products:.0%}")
    if launch.sectors > EXCESS:
        yield Miss("sectors", f"{launch.sectors:.2f}x")
    if launch.wavefronts > EXCESS:
        yield Miss("bank conflicts", f"{launch.wavefronts:.2f}x")


def is_memory_bound(launch: Profile) -> bool:
    """Whether its floating-point arithmetic alone fits in the budget of instructions."""
    return launch.per_byte(launch.path.floating) <= INSTRUCTIONS_PER_BYTE


def shares(measurement: Measurement) -> dict[Profile, float]:
    """Return the share of each launch, with its repeats, in the least time of the whole call."""
    weights = {launch: launch.weight * count for launch, count in measurement.launches.items()}
    total = sum(weights.values()) + measurement.other_bytes
    return {launch: weight / total for launch, weight in weights.items()}


def of_launches(measurement: Measurement) -> dict[Profile, list[Miss]]:
    """Return the misses of each launch, the heaviest first."""
    ranked = sorted(shares(measurement).items(), key=lambda item: -item[1])
    misses = {launch: list(of_any_launch(launch)) for launch, _ in ranked}
    for rank, (launch, share) in enumerate(ranked):
        if share >= HEAVY_SHARE or (rank < HEAVIEST and launch.work > LARGE_WORK):
            misses[launch] += of_heavy_launch(launch)
    return misses


def of_call(measurement: Measurement) -> Iterator[Miss]:
    if measurement.workload.is_ideal_attainable:
        if (excess := measurement.bytes / measurement.ideal_bytes) > EXCESS:
            yield Miss("bytes", f"{excess:.2f}x")
    if measurement.peak > measurement.footprint:
        yield Miss("temporaries", f"{measurement.peak / measurement.footprint:.2f}x")
    if measurement.is_steered_blindly:
        yield Miss("unsound:", "launches follow a value that was not computed")
