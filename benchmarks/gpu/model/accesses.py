"""Counts sectors, bank conflicts and live threads in the addresses that one block touched.

A request is one execution of a load or a store by a warp. The emulator runs threads one at a time,
so the k-th time that each lane reaches an instruction is taken to be one request.
"""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np

from benchmarks.gpu.model.h100 import BANK_WIDTH, BANKS, SECTOR, WARP
from benchmarks.gpu.model.sass import Reference
from tests.emulator.addresses import Accesses


@dataclass
class Counts:
    """Sums over some blocks."""

    blocks: int = 0
    live_threads: int = 0
    accesses: int = 0  # to global memory by single threads, but for broadcasts to a warp
    sectors: int = 0  # that each global request touches
    ideal_sectors: int = 0  # that its bytes would fill
    wavefronts: int = 0  # that each shared request takes
    ideal_wavefronts: int = 0  # with no bank conflict
    # The bytes of the sectors that a block touches, by (buffer, is_store).
    footprint: Counter = field(default_factory=Counter)
    # By reference: the bytes that the threads cannot avoid moving, and the most that one moves.
    needed: Counter = field(default_factory=Counter)
    most_moved: Counter = field(default_factory=Counter)

    def __add__(self, other: "Counts") -> "Counts":
        sums = {x.name: getattr(self, x.name) + getattr(other, x.name) for x in fields(self)}
        return Counts(**sums | {"most_moved": self.most_moved | other.most_moved})


def count(trace: Accesses, widths: dict[Reference, set[int]]) -> Counts:
    """`widths` holds the sizes of the accesses in the machine code."""
    counts, is_live = Counts(blocks=1), np.zeros(trace.thread.max(initial=0) + 1, bool)
    kinds = 4 * trace.line + 2 * (trace.buffer < 0) + trace.is_store
    # A thread runs until it waits for others. After that, it must read shared memory again.
    turns = np.cumsum(np.diff(trace.thread, prepend=0) != 0)
    columns = trace.site, trace.thread, np.where(trace.buffer < 0, turns, trace.thread)
    for kind in np.unique(kinds).tolist():
        reference = Reference(kind // 4, bool(kind & 2), bool(kind & 1))
        own = np.flatnonzero(kinds == kind)
        origin, address, size = _as_compiled(
            trace.address[own], trace.size[own], widths.get(reference)
        )
        site, thread, turn = (column[own[origin]] for column in columns)
        if not address.size:
            continue
        request = _requests(site, thread)
        counts.needed[reference] = int(size[_distinct(turn, address)].sum())
        counts.most_moved[reference] = int(np.bincount(thread, size).max())
        if not reference.is_shared:
            distinct = _distinct(request, address)
            filled = np.ceil(np.bincount(request[distinct], size[distinct]) / SECTOR)
            counts.ideal_sectors += int(filled.sum())
            counts.sectors += len(_distinct(request, address // SECTOR))
            is_broadcast = (np.bincount(request[distinct]) == 1) & (np.bincount(request) > 1)
            counts.accesses += int(np.count_nonzero(is_own := ~is_broadcast[request]))
            is_live[thread[is_own]] = True
        elif reference.line:  # an atomic's conflicts are the data's, whatever the layout
            actual, ideal = _wavefronts(request, thread, address, size)
            counts.wavefronts += actual
            counts.ideal_wavefronts += ideal
    counts.live_threads, counts.footprint = int(is_live.sum()), _footprint(trace)
    return counts


def _as_compiled(address, size, widths: set[int] | None):
    """Give accesses the sizes that ptxas did: it joins neighbours, and splits unaligned structs.

    Return the position that each comes from, its address and its size.
    """
    if not widths:
        return np.arange(len(address)), address, size
    is_joined = (size < min(widths)) & (address % min(widths) != 0)
    pieces = np.where(is_joined, 0, -(-size // max(widths)))
    origin = np.repeat(np.arange(len(address)), pieces)
    offset = (np.arange(len(origin)) - np.searchsorted(origin, origin)) * max(widths)
    return origin, address[origin] + offset, size[origin].clip(min(widths), max(widths))


def _footprint(trace: Accesses) -> Counter:
    first = _distinct(trace.is_store, trace.address // SECTOR)
    first = first[trace.buffer[first] >= 0]
    sectors = Counter(
        zip(trace.buffer[first].tolist(), trace.is_store[first].tolist(), strict=True)
    )
    return Counter({key: SECTOR * number for key, number in sectors.items()})


def _requests(site: np.ndarray, thread: np.ndarray) -> np.ndarray:
    """Number the request of each access."""
    own = _numbered(site, thread)
    order = np.argsort(own, kind="stable")
    visit = np.empty_like(own)
    visit[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
    return _numbered(site, thread // WARP, visit)


def _wavefronts(request, thread, address, size) -> tuple[int, int]:
    """Return the passes that shared memory takes for these requests, and the fewest possible.

    It serves a warp of 8-byte accesses by halves, and one of 16-byte accesses by quarters. Each
    such phase takes as many passes as it has distinct words in one bank.
    """
    lanes = BANKS * BANK_WIDTH // np.maximum(size, BANK_WIDTH)
    phase, word = _numbered(request, thread % WARP // lanes), address // BANK_WIDTH
    distinct, phases = _distinct(phase, word), int(phase.max()) + 1
    in_bank = np.bincount(phase[distinct] * BANKS + word[distinct] % BANKS, None, phases * BANKS)
    return int(in_bank.reshape(phases, BANKS).max(axis=1).sum()), phases


def _keys(*columns: np.ndarray) -> np.ndarray:
    from_zero = [x.astype(np.int64) - x.min() for x in columns]
    return np.ravel_multi_index(from_zero, [x.max() + 1 for x in from_zero])


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """Give equal rows equal numbers, from 0 on."""
    return np.unique(_keys(*columns), return_inverse=True)[1]


def _distinct(*columns: np.ndarray) -> np.ndarray:
    """Return the position of the first of each set of equal rows."""
    return np.unique(_keys(*columns), return_index=True)[1] if len(columns[0]) else np.arange(0)
