"""Fitting a graph's kernels to one device's limits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from dataflow.analysis.kernels import MOST_THREADS, THREADS, size_in_bytes
from dataflow.codegen.c.expressions import DType, held
from dataflow.codegen.c.printer import is_variable
from dataflow.codegen.gpu.launches import Kernel, kernels_of
from dataflow.codegen.runtime.gpu.command_queue import Work
from dataflow.codegen.runtime.gpu.device import Device, Function
from dataflow.codegen.runtime.gpu.memory import Buffer
from dataflow.errors import DeviceError, UnsupportedError
from dataflow.interpreter import Pointer
from dataflow.ir import nodes as n
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG

# Neither library checks a scalar's type against the kernel's, so each is converted here.
_BY_VALUE = {dtype: held(dtype).type for dtype in map(np.dtype, "?bBhHiIlLqQefdFD")}
_ADDRESS = 8  # bytes

Build = Callable[[int, bool], Callable[[str], Function]]  # by the most threads, and if aligned


def launchers(sdfg: SDFG, source: str, device: Device) -> dict[n.Map, Launcher]:
    options = device.options()

    @cache
    def build(most_threads: int, is_aligned: bool) -> Callable[[str], Function]:
        head = [f"#define DF_MOST_THREADS {most_threads}\n"] if most_threads < MOST_THREADS else []
        if not is_aligned:
            head.append("#define DF_UNALIGNED\n")
        return cache(device.build("".join([*head, source]), options))

    kernels = kernels_of(sdfg)
    is_limited = any(kernel.threads > device.limits.threads for kernel in kernels.values())
    most = _power_of_two(device.limits.threads) if is_limited else MOST_THREADS
    found = {node: Launcher(node, kernel, device, build, most) for node, kernel in kernels.items()}
    for launcher in found.values():
        launcher.fitted(True)
    return found


def by_value(dtype: DType) -> Callable[[Any], Any]:
    if dtype not in _BY_VALUE:
        cause = f"A scalar of type {dtype} cannot be passed to a kernel."
        raise UnsupportedError(cause, advice="Convert it to another of NumPy's number types.")
    return _BY_VALUE[dtype]


class Launcher:
    """One kernel on one device."""

    def __init__(
        self, node: n.Map, kernel: Kernel, device: Device, build: Build, most: int
    ) -> None:
        self.node, self.kernel, self.build, self.most = node, kernel, build, most
        self.name, self.limits = device.name, device.limits
        self.containers = [
            (c.name, is_variable(c), c.name in kernel.shifted, c.name in node.writes)
            for c in kernel.containers
        ]
        self.symbols = [(name, by_value(dtype)) for name, dtype in kernel.symbols.items()]
        self.functions: dict[bool, tuple[Any, int]] = {}
        self.require(self.parameter_bytes(), self.limits.parameters, "arguments")
        tiles = (c for c in node.containers.values() if c.storage is Storage.SHARED)
        self.require(sum(map(size_in_bytes, tiles)), self.limits.shared, "shared memory")

    def parameter_bytes(self) -> int:
        kernel, sizes = self.kernel, []
        for c in kernel.containers:
            words = 1 + (c.name in kernel.shifted)
            sizes += [c.dtype.itemsize] if is_variable(c) else [_ADDRESS] * words
        sizes += [held(dtype).itemsize for dtype in kernel.symbols.values()]
        total = 0
        for size in sizes + [_ADDRESS] * (1 + kernel.reports):
            total += -total % min(size, _ADDRESS) + size
        return total

    def require(self, needed: int, limit: int, what: str) -> None:
        if needed > limit:
            cause = f"A kernel needs {needed} bytes of {what}, and {self.name} allows {limit}."
            advice = "Fuse less, or use smaller tiles: `graph.compile` does not optimise."
            raise DeviceError(cause, self.node.source, advice)

    def fitted(self, is_aligned: bool) -> tuple[Any, int]:
        """The function, and the most threads in a block of it."""
        kernel, most = self.kernel, self.most
        while is_aligned not in self.functions:
            function = self.build(most, is_aligned)(kernel.name)
            self.require(function.shared, self.limits.shared, "shared memory")
            room = max(self.limits.private // max(kernel.private_bytes, 1), 1)
            allowed = min(function.threads, self.limits.threads, room)
            if (wanted := min(kernel.threads or THREADS, most)) <= allowed:
                self.functions[is_aligned] = function.handle, wanted
            elif kernel.threads:
                most = _power_of_two(allowed)
            else:
                self.functions[is_aligned] = function.handle, _power_of_two(allowed)
        return self.functions[is_aligned]

    def __call__(
        self, work: Work, symbols: Mapping[str, Any], pointers: Mapping[str, Pointer]
    ) -> None:
        kernel = self.kernel
        if (count := kernel.iterations.evaluate(symbols)) <= 0:
            return
        given = self.arguments(work, pointers)
        given += [convert(symbols[name]) for name, convert in self.symbols]
        if kernel.reports:
            given.append(work.report_for(bool(self.node.errors)))
        vectors = [pointers[name] for name in kernel.vectors]
        handle, most = self.fitted(not vectors or _are_aligned(work.device, vectors))
        threads = min(kernel.block_size(symbols), most)
        if kernel.width is None and count == 1:
            threads = 1
        each = threads if kernel.width is None else 1  # iterations in a block
        part = min(self.limits.blocks, self.limits.grid // threads) * each
        for first in range(0, count, part):
            blocks = -(-min(part, count - first) // each)
            work.launch(handle, blocks, threads, (*given, np.int64(first)))

    def arguments(self, work: Work, pointers: Mapping[str, Pointer]) -> list[Any]:
        given = []
        for name, is_value, is_shifted, is_written in self.containers:
            buffer = (pointer := pointers[name]).buffer
            if is_value:
                given.append(buffer[0])
                continue
            if isinstance(buffer, np.ndarray) and not buffer.size:  # a handle that is not bound
                buffer = work.allocate(buffer.dtype, 0)
            given.append(buffer.memory)
            if is_shifted:
                given.append(np.int64(buffer.start + pointer.offset))
            if is_written:
                buffer.is_fetched = False
        return given


def _are_aligned(device: Device, pointers: Sequence[Pointer]) -> bool:
    arrays = [(x.buffer, x.offset) for x in pointers if isinstance(x.buffer, Buffer)]
    return all(device.is_aligned(buffer.memory, buffer.offset(at)) for buffer, at in arrays)


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1
