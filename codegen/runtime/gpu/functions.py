"""Builds a graph's kernels for one device, with blocks that fit its limits."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextvars import copy_context

from dataflow.analysis.kernels import MOST_THREADS, THREADS, size_in_bytes
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.c.expressions import held
from dataflow.codegen.c.printer import is_variable
from dataflow.codegen.gpu.kernels import kernel_source
from dataflow.codegen.gpu.launches import Kernel, kernels_of
from dataflow.codegen.runtime.gpu.device import Device, Function
from dataflow.errors import DeviceError
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG

_ADDRESS = 8  # bytes
# The size of driver.c's batches. An argument takes at most 3 words there, and counts as at least 4
# bytes here. So a launch fits in a batch if its arguments have at most this many bytes.
BATCH_WORDS, _LEAST_SIZE = 4096, 4


class Functions:
    """The built kernels of a graph. `table` holds the two `df_function`s of each, for driver.c.

    `source` is that of the usual versions. The general ones are built when they are first needed.
    """

    def __init__(self, sdfg: SDFG, source: str, device: Device) -> None:
        self.sdfg, self.source, self.settings = sdfg, source, copy_context()
        self.device, self.options = device, device.options()
        self.kernels = list(sdfg.derived(kernels_of).values())
        self.table = (ctypes.c_int64 * 2 * 2 * len(self.kernels))()
        self.modules: dict[tuple[int, bool], Callable[[str], Function]] = {}
        self.kept: list[Function] = []  # the table has only their addresses
        limits = self.limits = device.limits
        is_limited = any(kernel.threads > limits.threads for kernel in self.kernels)
        self.most_threads = _power_of_two(limits.threads) if is_limited else MOST_THREADS
        for kernel in self.kernels:
            room = min(limits.parameters, BATCH_WORDS)
            self._require(kernel, _parameter_bytes(kernel), room, "arguments")
            tiles = (c for c in kernel.node.containers.values() if c.storage is Storage.SHARED)
            self._require(kernel, sum(map(size_in_bytes, tiles)), limits.shared, "shared memory")
        for kernel in self.kernels:
            self.build(kernel.number, is_usual=True)

    def build(self, number: int, is_usual: bool) -> None:
        """Enter one version of a kernel in the table, rebuilt for smaller blocks if need be."""
        kernel, most = self.kernels[number], self.most_threads
        room = max(self.limits.private // max(kernel.private_bytes, 1), 1)
        while True:
            function = self._module(most, is_usual)(kernel.name)
            self._require(kernel, function.shared, self.limits.shared, "shared memory")
            allowed = min(function.threads, self.limits.threads, room)
            wanted = min(kernel.threads or THREADS, most)
            if wanted <= allowed or not kernel.threads:
                break
            most = _power_of_two(allowed)
        self.kept.append(function)
        entry = self.table[number][is_usual]
        entry[1] = wanted if wanted <= allowed else _power_of_two(allowed)
        entry[0] = function.address  # last, since another thread takes it to mean that all is set

    def _module(self, most_threads: int, is_usual: bool) -> Callable[[str], Function]:
        if (key := (most_threads, is_usual)) not in self.modules:
            head = [f"#define DF_MOST_THREADS {most_threads}\n"] * (most_threads < MOST_THREADS)
            source = self.source if is_usual else self.settings.copy().run(self._general_source)
            self.modules[key] = self.device.build("".join([*head, source]), self.options)
        return self.modules[key]

    def _general_source(self) -> str:
        dialect = DIALECTS[self.device.target]
        return "#define DF_UNALIGNED\n" + kernel_source(self.sdfg, dialect, is_narrow=False)

    def _require(self, kernel: Kernel, needed: int, limit: int, what: str) -> None:
        if needed > limit:
            name = self.device.name
            cause = f"A kernel needs {needed} bytes of {what}, and {name} allows {limit}."
            advice = "Fuse less, or use smaller tiles: `graph.compile` does not optimise."
            raise DeviceError(cause, kernel.node.source, advice)


def _parameter_bytes(kernel: Kernel) -> int:
    sizes = []
    for container in kernel.containers:
        words = 1 + (container.name in kernel.shifted)
        sizes += [container.dtype.itemsize] if is_variable(container) else [_ADDRESS] * words
    sizes += [held(dtype).itemsize for dtype in kernel.symbols.values()]
    total = 0
    for size in sizes + [_ADDRESS] * (len(kernel.narrow.divisors) + 1 + 2 * kernel.reports):
        total += -total % min(size, _ADDRESS) + max(size, _LEAST_SIZE)
    return total


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
