"""The host side of a GPU program: the graph's control flow, with its kernels on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dataflow import arguments
from dataflow.analysis.accesses import contiguous_axes
from dataflow.analysis.aliases import written
from dataflow.arguments import Array
from dataflow.codegen.expressions import held
from dataflow.codegen.launches import REPORT_SIZE, Kernel, kernels_of
from dataflow.codegen.printer import checks_of, is_variable
from dataflow.errors import GuardError
from dataflow.interpreter import Interpreter, Pointer
from dataflow.ir import nodes as n
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG

Launch = Callable[
    [int, int, Sequence[Any]], None
]  # takes the iterations, a block's size, arguments
Rows = tuple[Any, int, int]  # memory, then in bytes the first row's offset and the pitch


class Device(Protocol):
    """All that differs between OpenCL and CUDA at run time. Operations happen in order."""

    def build(self, source: str, kernels: Sequence[Kernel]) -> list[Launch]: ...

    def allocate(self, size: int) -> Any: ...

    def upload(self, memory: Any, offset: int, data: Array) -> None: ...

    def download(self, memory: Any, offset: int, data: Array) -> None: ...

    def copy(self, output: Rows, source: Rows, width: int, rows: int) -> None: ...


@dataclass(eq=False)
class _Buffer:
    memory: Any
    dtype: np.dtype[Any]
    size: int
    on_host: Array | None = None  # an argument's own memory, or the latest copy
    is_fetched: bool = False  # whether that is up to date


@dataclass(frozen=True)
class Plan:
    """A function of the signature's parameters, which gives NotImplemented if a guard fails."""

    sdfg: SDFG
    device: Device
    launches: dict[n.Map, tuple[Kernel, Launch]]

    @staticmethod
    def of(sdfg: SDFG, source: str, device: Device) -> Plan:
        kernels = kernels_of(sdfg)
        built = device.build(source, list(kernels.values())) if kernels else []
        pairs = zip(kernels.values(), built, strict=True)
        return Plan(sdfg, device, dict(zip(kernels, pairs, strict=True)))

    def __call__(self, *leaves: Any) -> Any:
        try:
            run = _Run(self, leaves)
        except GuardError:
            return NotImplemented
        return run.run()


class _Run(Interpreter):
    def __init__(self, plan: Plan, leaves: Sequence[Any]) -> None:
        super().__init__(plan.sdfg, leaves)
        self.plan, self.device = plan, plan.device
        self.report: _Buffer | None = None

    def run(self) -> Any:
        try:
            return super().run()
        finally:
            for name in self.sdfg.derived(written) & self.arrays.keys() & self.pointers.keys():
                self.host_memory(self.pointers[name])

    def adopt(self, container: Container, flat: Array) -> _Buffer:
        buffer = self.on_device(flat.dtype, flat.size)
        self.send(buffer, flat)
        return buffer

    def allocate(self, container: Container, size: int) -> Any:
        if container.storage is Storage.DEVICE:
            return self.on_device(container.dtype, size)
        return super().allocate(container, size)

    def on_device(self, dtype: np.dtype[Any], size: int) -> _Buffer:
        return _Buffer(self.device.allocate(max(size, 1) * dtype.itemsize), dtype, size)

    def send(self, buffer: _Buffer, flat: Array) -> None:
        if flat.size:
            self.device.upload(buffer.memory, 0, flat)
        buffer.on_host = flat
        buffer.is_fetched = True

    def host_memory(self, pointer: Pointer) -> Array:
        buffer, argument = pointer.buffer, pointer.argument
        if not buffer.is_fetched:
            fresh = np.empty(buffer.size, buffer.dtype)
            if buffer.size:
                self.device.download(buffer.memory, 0, fresh)
            if argument is None:
                buffer.on_host = fresh
            elif argument.size:  # only its own elements, not those between them
                start = arguments.span([argument])[1][0]
                argument[...] = as_strided(fresh[start:], argument.shape, argument.strides)
            buffer.is_fetched = True
        return buffer.on_host

    def load(self, memlet: Memlet) -> Any:
        buffer, position = self.element(memlet)
        if not isinstance(buffer, _Buffer):
            return super().load(memlet)
        if buffer.is_fetched and buffer.on_host is not None:
            element = buffer.on_host[position : position + 1]
        else:
            element = np.empty(1, buffer.dtype)
            self.device.download(buffer.memory, position * buffer.dtype.itemsize, element)
        return element.view(memlet.dtype)[memlet.component or 0]

    def store(self, memlet: Memlet, value: Any) -> None:
        buffer, position = self.element(memlet)
        if not isinstance(buffer, _Buffer):
            return super().store(memlet, value)
        offset = position * buffer.dtype.itemsize + (memlet.component or 0) * memlet.dtype.itemsize
        self.device.upload(buffer.memory, offset, np.array([value], memlet.dtype))
        buffer.is_fetched = False

    def node(self, node: n.Node) -> str | None:
        if isinstance(node, n.Map) and node in self.plan.launches:
            self.launch(node, *self.plan.launches[node])
            return None
        if isinstance(node, n.Copy):
            self.copy(node)
            return None
        if isinstance(node, n.HostCall):
            self.call_python(node)
            return None
        return super().node(node)

    def call_python(self, node: n.HostCall) -> None:
        changed = [self.pointers[memlet.container] for memlet in node.written]
        if getattr(self.sdfg.signature.callbacks[node.function], "runs_user_code", True):
            # It may reach any argument or global array by another route.
            changed += [self.pointers[container.name] for container in self.sdfg.arguments]
        for pointer in changed:
            self.host_memory(pointer)
        super().node(node)
        for buffer in {pointer.buffer for pointer in changed}:
            self.send(buffer, buffer.on_host)

    def copy(self, node: n.Copy) -> None:
        """It is one run of memory, or rows of them."""
        ends, shape = [node.output, node.input], self.integers(node.output.shape)
        inside = contiguous_axes(self.sdfg, ends) or ()
        outside = [axis for axis in range(len(shape)) if axis not in inside]
        size, rows = node.output.dtype.itemsize, shape[outside[0]] if outside else 1
        if not all(extent > 0 for extent in shape):
            return
        width, places = math.prod(shape) // rows * size, []
        for end in ends:
            steps = self.integers(self.sdfg.containers[end.container].steps(end))
            pointer = self.pointer(end)
            pitch = steps[outside[0]] * size if rows > 1 else width
            places.append((pointer.buffer.memory, pointer.offset * size, pitch))
        self.device.copy(places[0], places[1], width, rows)
        self.pointer(node.output).buffer.is_fetched = False

    def launch(self, node: n.Map, kernel: Kernel, launch: Launch) -> None:
        if (count := kernel.iterations.evaluate(self.symbols)) <= 0:
            return
        given: list[Any] = []
        for container in kernel.containers:
            pointer = self.pointers[container.name]
            if is_variable(container):
                given.append(pointer.buffer[0])
                continue
            given.append(pointer.buffer.memory)
            given += [np.int64(pointer.offset)] * (container.name in kernel.shifted)
            if container.name in node.writes:
                pointer.buffer.is_fetched = False
        given += [held(dtype).type(self.symbols[name]) for name, dtype in kernel.symbols.items()]
        if not kernel.reports:
            return launch(count, kernel.block_size(self.symbols), [*given, np.int64(0)])
        report = np.zeros(REPORT_SIZE, np.int64)
        if self.report is None:
            self.report = self.adopt(Container("", report.dtype), report)
        launch(count, kernel.block_size(self.symbols), [*given, self.report.memory, np.int64(0)])
        self.device.download(self.report.memory, 0, report)
        if report[0]:
            raise self.sdfg.signature.failure(checks_of(self.sdfg)[report[0] - 1], list(report[1:]))
