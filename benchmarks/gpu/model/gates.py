"""The gates that a kernel and a call must pass to come near the card's limits."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.gpu.model import h100
from benchmarks.gpu.model.calls import Measurement
from benchmarks.gpu.model.launches import Profile

LARGE_WORK, LIVE_THREADS = 1e6, 100_000  # so many accesses need so many threads
HANDFUL, LONG_CHAIN = 1024, 1000  # so few threads must not make so many accesses each
IN_FLIGHT = 2e6  # bytes
INSTRUCTIONS_PER_BYTE = h100.INSTRUCTIONS_PER_BYTE / 2
EXCESS = 1.1  # of sectors, wavefronts and bytes over the ideal
HEAVY_SHARE, HEAVIEST = 0.05, 3  # a kernel is heavy by its share of a call, or by its rank
_POOL_EXCESS = 1.01  # the pool rounds sizes up, and a reduction has its partial results
_READ_SHARE = 0.25  # a kernel whose traffic has fewer loads does not wait for them
_TILE_PRODUCTS = 16  # for each thread


class Miss(NamedTuple):
    gate: str
    figure: str

    def __str__(self) -> str:
        return f"{self.gate} {self.figure}"


@dataclass(frozen=True)
class Verdict:
    """On one kernel, over all its launches in a call."""

    launch: Profile  # the heaviest
    runs: int
    share: float  # of the least time of the whole call
    misses: list[Miss]


def of_any_launch(launch: Profile) -> Iterator[Miss]:
    live = launch.live_threads
    if live <= HANDFUL and launch.work >= LONG_CHAIN * max(live, 1):
        bound = "" if launch.is_complete else "over "
        yield Miss("serial", f"{bound}{launch.work:.1e} accesses in {live:,.0f} threads")
    elif launch.work > LARGE_WORK and (live < LIVE_THREADS or launch.blocks < h100.SMS):
        yield Miss("threads", f"{live:,.0f} in {launch.blocks:,} blocks")


def of_heavy_launch(launch: Profile, is_memory_bound: bool) -> Iterator[Miss]:
    path = launch.path
    if launch.kernel.stack:
        yield Miss("stack", f"{launch.kernel.stack} B")
    if not launch.is_complete:
        yield Miss("untraced", "beyond the start of a block")
        return
    if is_memory_bound or not is_compute_bound(launch):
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


def is_compute_bound(launch: Profile) -> bool:
    """Whether its floating-point arithmetic alone exceeds the budget of instructions."""
    return launch.per_byte(launch.path.floating) > INSTRUCTIONS_PER_BYTE


def of_kernels(measurement: Measurement) -> list[Verdict]:
    """Judge each kernel that was launched, the heaviest first."""
    weights = defaultdict(dict)
    for launch, count in measurement.launches.items():
        weights[launch.kernel][launch] = launch.weight * count
    ranked = sorted(weights.values(), key=lambda own: -sum(own.values()))
    total = measurement.other_bytes + sum(sum(own.values()) for own in ranked)
    verdicts = []
    for rank, own in enumerate(ranked):
        launches, share = sorted(own, key=own.get, reverse=True), sum(own.values()) / total
        misses = [miss for launch in launches for miss in of_any_launch(launch)]
        if share >= HEAVY_SHARE or (rank < HEAVIEST and launches[0].work > LARGE_WORK):
            misses += of_heavy_launch(launches[0], measurement.workload.is_memory_bound)
        runs = sum(measurement.launches[launch] for launch in launches)
        verdicts.append(Verdict(launches[0], runs, share, _first_of_each(misses)))
    return verdicts


def of_call(measurement: Measurement) -> list[Miss]:
    """Return each gate that a call misses, with the figure of the heaviest kernel that does."""
    misses = [miss for verdict in of_kernels(measurement) for miss in verdict.misses]
    if measurement.workload.is_memory_bound:
        if (excess := measurement.bytes / measurement.ideal_bytes) > EXCESS:
            misses.append(Miss("bytes", f"{excess:.2f}x"))
    if (held := measurement.peak / measurement.footprint) > _POOL_EXCESS:
        misses.append(Miss("temporaries", f"{held:,.2f}x"))
    if not measurement.is_sound:
        misses.append(Miss("unsound", "since launches follow a value that was not computed"))
    return _first_of_each(misses)


def _first_of_each(misses: list[Miss]) -> list[Miss]:
    first = {}
    for miss in misses:
        first.setdefault(miss.gate, miss)
    return list(first.values())
