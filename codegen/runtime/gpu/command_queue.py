"""The commands that one call sends to its device. The host waits only when it needs a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dataflow.calling import arguments
from dataflow.calling.arguments import Array
from dataflow.codegen.gpu.launches import REPORT_SIZE
from dataflow.codegen.runtime.gpu.device import Device, Rows
from dataflow.codegen.runtime.gpu.memory import Buffer, Pool
from dataflow.codegen.runtime.gpu.throttle import Throttle

_INT64 = np.dtype(np.int64)

Action = tuple[str, Callable[..., None], tuple[Any, ...]]  # what it counts as, and a call
_MOST_UNCHECKED = 4096


@dataclass
class Counts:
    launches: int = 0
    widest: int = 0  # the most threads in one launch
    copies: int = 0  # of arrays, within the device
    reports: int = 0  # copies within the report of failed checks
    library_calls: int = 0
    uploads: int = 0
    downloads: int = 0
    waits: int = 0  # for a download or for the report
    replayed: int = 0  # iterations of loops


_counts: ContextVar[Counts | None] = ContextVar("counts", default=None)


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what this thread's calls ask of their devices."""
    token = _counts.set(counts := Counts())
    try:
        yield counts
    finally:
        _counts.reset(token)


class Work:
    def __init__(self, device: Device, failure: Callable[[list[int]], BaseException]) -> None:
        self.device, self.failure, self.throttle = device, failure, Throttle(device)
        self.counts = _counts.get() or Counts()
        try:
            self.pool: Pool = device.pools.pop()
        except IndexError:
            self.pool = Pool()
        self.report: Buffer | None = None
        self.may_have_failed = False
        self.unchecked = 0  # actions since a kernel that may have failed
        self.recording: list[Action] | None = None  # None again once the host has taken part

    def close(self) -> None:
        self.report = None
        self.pool.trim(self.device)
        self.device.pools.append(self.pool)

    def allocate(self, dtype: np.dtype[Any], size: int) -> Buffer:
        """Allocate at least one element, since an empty buffer is an error or a null pointer."""
        memory = self.pool.take(self.device, max(size, 1) * dtype.itemsize)
        return Buffer(memory, dtype, size, self.pool)

    def issue(self, kind: str, function: Callable[..., None], *given: Any) -> None:
        function(*given)
        self.queued(1)
        vars(self.counts)[kind] += 1
        if self.recording is not None:
            self.recording.append((kind, function, given))

    def queued(self, actions: int) -> None:
        """Count queued commands, throttle the host, and now and then look for a failed check.

        A loop that only a failed check ends would otherwise never stop.
        """
        self.throttle.after(actions)
        self.unchecked = self.unchecked + actions if self.may_have_failed else 0
        if self.unchecked >= _MOST_UNCHECKED:
            self.raise_if_failed()
            self.may_have_failed, self.unchecked = True, 0  # a replay does not say so again

    def launch(self, handle: Any, blocks: int, threads: int, given: Sequence[Any]) -> None:
        self.counts.widest = max(self.counts.widest, blocks * threads)
        self.issue("launches", self.device.launch, handle, blocks, threads, given)

    def report_for(self, can_fail: bool) -> Any:
        """Return the memory in which the next kernel reports a failed check."""
        if self.report is None:
            size = 1 << (REPORT_SIZE - 1).bit_length()  # so that clearing it does not block
            self.report = self.allocate(_INT64, size)
            self.device.upload(self.report.memory, 0, np.zeros(size, _INT64))
        memory, word = self.report.memory, _INT64.itemsize
        if can_fail and self.may_have_failed:
            last: Rows = memory, self.report.offset(REPORT_SIZE - 1), word
            self.issue("reports", self.device.copy, last, (memory, 0, word), word, 1)
        self.may_have_failed |= can_fail
        return memory

    def raise_if_failed(self) -> None:
        """Wait for the device and raise a failed check, if a kernel may have reported one."""
        if self.may_have_failed:
            assert self.report
            self.may_have_failed, self.recording = False, None
            self.counts.waits += 1
            self.device.download(self.report.memory, 0, report := np.empty(REPORT_SIZE, _INT64))
            if report[0]:
                raise self.failure(report.tolist()) from None

    def will_write(self, buffer: Buffer) -> None:
        """Prepare for a write by anything but a kernel, which would itself stop after a failure."""
        if buffer.argument is not None:
            self.raise_if_failed()
        buffer.is_fetched = False

    def upload(self, buffer: Buffer, offset: int, data: Array) -> None:
        self.recording = None
        if data.size:
            self.counts.uploads += 1
            self.device.upload(buffer.memory, offset, data)

    def download(self, buffer: Buffer, position: int, data: Array) -> Array:
        self.raise_if_failed()
        self.recording = None
        if data.size:
            self.counts.downloads += 1
            self.counts.waits += 1
            self.device.download(buffer.memory, buffer.offset(position), data)
        return data

    def fetch(self, buffer: Buffer) -> Array:
        """The host's copy, up to date."""
        argument = None if buffer.is_borrowed else buffer.argument
        if buffer.on_host is None or (buffer.is_borrowed and not buffer.is_fetched):
            buffer.on_host = np.empty(buffer.size, buffer.dtype)
        if buffer.is_fetched:
            return buffer.on_host
        if argument is None or argument.size == buffer.size:
            self.download(buffer, 0, buffer.on_host)
        else:  # only its own elements, not those between them
            fresh = self.download(buffer, 0, np.empty(buffer.size, buffer.dtype))
            start = arguments.span([argument])[1][0]
            argument[...] = as_strided(fresh[start:], argument.shape, argument.strides)
        buffer.is_fetched = True
        buffer.as_fetched = buffer.on_host.tobytes() if buffer.is_borrowed else b""
        return buffer.on_host

    def send(self, buffer: Buffer) -> None:
        """After Python may have changed the host's copy, or borrowed memory by another route."""
        if buffer.is_fetched and buffer.on_host is not None:
            if not buffer.is_borrowed or buffer.on_host.tobytes() != buffer.as_fetched:
                self.upload(buffer, buffer.offset(0), buffer.on_host)
        buffer.is_fetched &= not buffer.is_borrowed
