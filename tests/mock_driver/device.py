"""The mock as Python sees it: it counts and traces what reaches the driver, and runs kernels."""

import contextlib
import ctypes
import functools
import sys
import traceback
from collections import Counter
from dataclasses import dataclass

from tests.mock_driver import libraries, library
from tests.mock_driver.images import Image, Kernel
from tests.mock_driver.library import Kind, Status

_SMALL_COPY = 4096  # bytes. While kernels do nothing, neither do larger copies within the device.


@dataclass(frozen=True)
class Action:
    """One piece of work that reached the device, or one wait for it."""

    kind: Kind
    stream: int
    is_replayed: bool  # as part of a graph
    size: int = 0  # the bytes that it copies, fills or allocates
    kernel: Kernel | None = None
    blocks: int = 0
    threads: int = 0
    arguments: tuple[bytes, ...] = ()
    call: libraries.Call | None = None
    data: bytes = b""  # what a download reads

    def argument_addresses(self):
        return [ctypes.cast(value, ctypes.c_void_p).value for value in self.arguments]


class Device:
    """With no observer, a call of the driver stays in C, so the host's time can be measured."""

    def __init__(self, loaded):
        self._library, self._mock = loaded, library.Mock.in_dll(loaded, "mock")
        self._images, self._kernels, self._calls, self._observers = [None], [], [], []
        self._observe = library.Observe(self._notify)
        self._mock.load, self._mock.find = library.Load(self._load), library.Find(self._find)
        self._mock.largest_copy = _SMALL_COPY

    def set_count(self, devices):
        """Say how many devices the machine has."""
        self._mock.devices = devices

    @contextlib.contextmanager
    def counting(self):
        """Give a Counter that, once the block ends, holds the number of actions of each `Kind`."""
        before, counts = list(self._mock.counts), Counter()
        yield counts
        counts += {kind: self._mock.counts[kind] - before[kind] for kind in Kind}

    @contextlib.contextmanager
    def observing(self, observer):
        """Call `observer` with each `Action`. If it raises, the driver reports a failed launch."""
        self._observers.append(observer)
        self._mock.observe = self._observe
        try:
            yield
        finally:
            self._observers.remove(observer)
            if not self._observers:
                self._mock.observe = library.Observe()

    @contextlib.contextmanager
    def tracing(self):
        """Give a list that receives each `Action`."""
        with self.observing((actions := []).append):
            yield actions

    @contextlib.contextmanager
    def copying(self):
        """Carry out copies and fills of any size."""
        before, self._mock.largest_copy = self._mock.largest_copy, sys.maxsize
        try:
            yield
        finally:
            self._mock.largest_copy = before

    @contextlib.contextmanager
    def emulate(self, is_checked=True):
        """Run kernels on the emulator and library calls in NumPy, so that the answers are right.

        Without the checks of alignment and bounds, kernels run faster.
        """
        with self.copying(), self.observing(functools.partial(_run, is_checked)):
            yield

    @contextlib.contextmanager
    def playing(self, tape):
        """Answer the downloads with the `data` of an earlier trace, joined. All must be read.

        The host then takes the same path as it did, though kernels do nothing.
        """
        self._mock.tape = ctypes.cast(tape, ctypes.c_void_p).value
        self._mock.tape_end = self._mock.tape + len(tape)
        try:
            yield
            assert self._mock.tape == self._mock.tape_end, "the host took another path"
        finally:
            self._mock.tape = 0

    def call_library(self, call, stream):
        """Queue a `libraries.Call`, and return the driver's status."""
        self._calls.append(call)
        return self._library.mock_call_library(*map(ctypes.c_long, (len(self._calls) - 1, stream)))

    def _load(self, address, module):
        try:
            self._images.append(Image.at(address))
        except ValueError:
            return Status.INVALID_IMAGE
        module[0] = len(self._images) - 1
        return Status.SUCCESS

    def _find(self, module, name, function):
        try:
            self._kernels.append(kernel := Kernel.find(self._images[module], name.decode()))
        except LookupError:
            return Status.NOT_FOUND
        function[0] = library.Function(
            len(self._kernels) - 1,
            *(kernel.most_threads, kernel.shared, kernel.registers, kernel.stack),
            *(len(kernel.sizes), kernel.sizes),
        )
        return Status.SUCCESS

    def _notify(self, pointer):
        try:
            action = self._action(pointer[0])
            for observer in self._observers:
                observer(action)
        except Exception:  # it cannot pass through C
            traceback.print_exc()
            return Status.LAUNCH_FAILED
        return Status.SUCCESS

    def _action(self, raw):
        head = Kind(raw.kind), raw.stream, bool(raw.is_replayed)
        if raw.kind == Kind.LIBRARY:
            return Action(*head, call=self._calls[raw.value])
        if raw.kind == Kind.DOWNLOAD:
            rows = (raw.source + row * raw.source_pitch for row in range(raw.rows))
            data = b"".join(ctypes.string_at(row, raw.width) for row in rows)
            return Action(*head, size=len(data), data=data)
        if raw.kind != Kind.LAUNCH:
            return Action(*head, size=raw.width * max(raw.rows, 1))
        kernel = self._kernels[raw.function[0].number]
        values = (ctypes.string_at(raw.arguments[k], size) for k, size in enumerate(kernel.sizes))
        return Action(*head, 0, kernel, raw.blocks, raw.threads, tuple(values))


def _run(is_checked, action):
    if action.call:
        action.call.run()
    elif (kernel := action.kernel) and kernel.image.source:
        module = kernel.image.checked if is_checked else kernel.image.fast
        module.launch(kernel.name, action.blocks, action.threads, action.argument_addresses())
    elif kernel:
        libraries.run_kernel(kernel.name, action.arguments)
