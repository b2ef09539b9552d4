"""Messages between the ranks of a communicator, and collective error handling."""

from __future__ import annotations

import os
import pickle
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from dataflow.errors import DeviceError
from dataflow.ir.collectives import Array
from dataflow.support import launcher, machine

T = TypeVar("T")

_DATA, _FAILED = 0, 1  # tags
_LONGEST = 2**30  # bytes in a message: before MPI 4, a count has 32 bits
_SPIN = 0.02  # seconds of waiting before the first sleep
_LONGEST_SLEEP = 0.01  # seconds
_RANKS_ON_NODE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


class _Abandoned(BaseException):
    """Another rank has failed, so what this one waits for may never come."""


def required(module: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except (ImportError, RuntimeError) as error:
        advice = "Install `dataflow-sdfg[mpi]`, and an MPI library such as `pip install mpich`."
        raise DeviceError(f"{module} cannot be imported: {error}", advice=advice) from None


@cache
def _key() -> int:
    return required("mpi4py.MPI").Comm.Create_keyval(delete_fn=lambda _, __, team: team.leave())


def team_of(comm: Any) -> Team:
    """Give a communicator's team, which is cached for as long as the communicator lives."""
    mpi = required("mpi4py.MPI")
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise TypeError(f"comm must be an intracommunicator of mpi4py, not {comm!r}")
    if comm.Get_attr(_key()) is None:
        comm.Set_attr(_key(), Team(mpi, comm.Dup()))
    return comm.Get_attr(_key())


def _until(is_done: Callable[[], bool]) -> None:
    """Poll with backoff. MPI's own waits spin on cores that other processes may need."""
    start = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - start) < _SPIN:
            os.sched_yield()
        else:
            time.sleep(min(waited / 200, _LONGEST_SLEEP))


class Team:
    """The ranks of a private duplicate of a communicator. Messages are matched by their order."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm
        self.rank: int = comm.rank
        self.size: int = comm.size
        self._sends: list[Any] = []
        self._receives: list[tuple[Any, int]] = []
        self._sent, self._received = [0] * self.size, [0] * self.size
        node = comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.leads_node: bool = node.rank == 0
        if self.size == mpi.COMM_WORLD.size or launcher.local_rank() is None:
            launcher.record_local_rank(node.rank)  # among a part of the ranks, it is a last resort
        self.threads = _fair_share(node)
        node.Free()

    def leave(self) -> None:
        self._comm.Free()

    def send(self, peer: int, array: Array, tag: int = _DATA) -> None:
        """Start to send a contiguous array, which must stay unchanged until `wait`."""
        for part in _parts(array):
            self._sends.append(self._comm.Isend(part, peer, tag))
            self._sent[peer] += 1

    def receive(self, peer: int, array: Array) -> None:
        """Start to receive into a contiguous array, which is filled by the next `wait`."""
        for part in _parts(array):
            self._receives.append((self._comm.Irecv(part, peer, _DATA), peer))
            self._received[peer] += 1

    def wait(self) -> None:
        """Wait for all pending messages. Only work that runs under `together` may call this."""
        requests = self._sends + [request for request, _ in self._receives]

        def is_done() -> bool:
            if self._mpi.Request.Testall(requests):
                return True
            if self._comm.Iprobe(tag=_FAILED):
                raise _Abandoned
            return False

        if requests:
            _until(is_done)
            self._sends, self._receives = [], []

    def extremes(self, number: int) -> tuple[int, int]:
        """All-reduce a number to its minimum and maximum."""
        both = np.array([number, -number], np.int64)
        _until(self._comm.Iallreduce(self._mpi.IN_PLACE, both, self._mpi.MIN).Test)
        return int(both[0]), -int(both[1])

    def gathered(self, value: T) -> list[T]:
        return self._comm.allgather(value)

    def from_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and broadcast its result or its error."""
        return self._comm.bcast(self.together(work if self.rank == 0 else lambda: None))

    def agree(self, facts: Mapping[str, str], advice: str) -> None:
        """Raise on every rank, unless all have the same facts."""
        least, greatest = self.extremes(zlib.crc32(ascii(facts).encode()))
        if least == greatest:
            return
        first, *others = self.gathered(facts)
        rank, other = next((k, x) for k, x in enumerate(others, 1) if ascii(x) != ascii(first))
        what = next((k for k in (*first, *other) if first.get(k) != other.get(k)), "the order")
        ours, theirs = (each.get(what, "nothing") for each in (first, other))
        values = f"rank 0 has {ours}, and rank {rank} has {theirs}"
        raise ValueError(f"The ranks disagree on {what}: {values}. {advice}")

    def together(self, work: Callable[[], T]) -> T:
        """Run `work` on all ranks. If it fails on any, drain their messages and raise on all."""
        failure: BaseException | None = None
        try:
            result = work()
            self.wait()
        except _Abandoned:
            pass
        except BaseException as error:
            failure = error
            for peer in range(self.size):
                self.send(peer, np.zeros(1, np.uint8), _FAILED)
        culprit, _ = self.extremes(self.size if failure is None else self.rank)
        if culprit == self.size:
            return result
        self._drain()
        reported = self._comm.bcast(_portable(failure) if self.rank == culprit else None, culprit)
        is_own = type(reported) is type(failure) and str(reported) == str(failure)
        if self.rank != culprit and not is_own:
            reported.add_note(f"  raised on rank {culprit}")
            failure = reported
        assert failure is not None
        raise failure

    def _drain(self) -> None:
        """Cancel or consume every pending message after a failure."""
        status = self._mpi.Status()
        # From the last, or a message could slip into a later receive than its own.
        for request, peer in reversed(self._receives):
            if request:
                request.Cancel()
                request.Wait(status)
                self._received[peer] -= status.Is_cancelled()
        for peer, count in enumerate(self._comm.alltoall(self._sent)):
            for _ in range(count - self._received[peer]):
                self._comm.Probe(peer, status=status)
                self._comm.Recv(bytearray(status.count), peer, status.tag)
        self._mpi.Request.Waitall(self._sends)
        self._sends, self._receives = [], []
        self._sent, self._received = [0] * self.size, [0] * self.size


def _parts(array: Array) -> list[Array]:
    """Split an array's bytes into messages that a 32-bit count can describe."""
    assert array.flags.c_contiguous
    flat = array.reshape(-1).view(np.uint8)
    return [flat[start : start + _LONGEST] for start in range(0, flat.size, _LONGEST)]


def _portable(error: Any) -> BaseException:
    """An exception that survives pickling: this one, or the nearest class of it that does."""
    for kind in (None, *type(error).__mro__):
        with suppress(Exception):
            return pickle.loads(pickle.dumps(error if kind is None else kind(str(error))))
    raise AssertionError("BaseException pickles")


def _fair_share(node: Any) -> int:
    """Divide this rank's cores by the number of ranks that may run on them."""
    every = set(range(os.cpu_count() or 1))
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else every
    sharers = [sum(not own.isdisjoint(other) for other in node.allgather(own))]
    if len(own) == len(every):  # so may the ranks of other communicators
        sharers += [int(x) for x in map(os.environ.get, _RANKS_ON_NODE) if x and x.isdigit()]
    return max(machine.cores() // max(sharers), 1)
