"""The host side of a GPU program: the graph's control flow, with its kernels on a device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from dataflow.analysis import liveness
from dataflow.analysis.aliases import written
from dataflow.calling import arguments, device_arrays
from dataflow.calling.arguments import Array
from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.c.printer import checks_of
from dataflow.codegen.gpu.launches import copied_rows
from dataflow.codegen.runtime.gpu import libraries, replay
from dataflow.codegen.runtime.gpu.command_queue import Work, counting
from dataflow.codegen.runtime.gpu.device import Device, View, out_of_memory
from dataflow.codegen.runtime.gpu.launcher import launchers
from dataflow.codegen.runtime.gpu.memory import Buffer
from dataflow.errors import HALF_WRITTEN, DeviceError
from dataflow.interpreter import Interpreter, Pointer
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.pytree import Table, leaf_positions, parts_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind

__all__ = ["Plan", "counting"]


class Plan:
    """A graph with its kernels built, for all devices with one key."""

    def __init__(self, sdfg: SDFG, source: str, device: Device) -> None:
        self.sdfg = sdfg
        with _errors(device, []), device.using(()), exact_arithmetic(sdfg):
            self.launchers = launchers(sdfg, source, device)
        self.last_uses = liveness.last_uses_on_host(sdfg)
        self.unread = liveness.unread_arguments(sdfg)

    def run(self, device: Device, leaves: Sequence[Any], symbols: dict[str, Any]) -> Any:
        """With a value for each of the signature's parameters, and the symbols that they bind."""
        run = _Run(self, device, leaves, symbols)
        with _errors(device, run.from_python), device.using(run.borrowed):
            return run.run()


@contextmanager
def _errors(device: Device, from_python: list[BaseException]) -> Iterator[None]:
    try:
        yield
    except device.errors as error:
        if error in from_python:
            raise
        if "MemoryError" in type(error).__name__:
            raise out_of_memory(device.name, error) from None
        advice = "If later calls fail too, restart Python."
        raise DeviceError(f"{device.name} failed: {error}", advice=advice) from None


class _Run(Interpreter):
    def __init__(
        self, plan: Plan, device: Device, leaves: Sequence[Any], symbols: dict[str, Any]
    ) -> None:
        super().__init__(plan.sdfg, leaves, symbols)
        self.plan, self.device, self.borrowed = plan, device, device_arrays.described_by(leaves)
        self.changeable: list[Buffer] = []  # those of the NumPy arguments that may be written
        self.shown: list[Buffer] = []  # the temporaries that the user's code may have kept
        self.from_python: list[BaseException] = []
        sdfg = plan.sdfg
        self.work = Work(
            device,
            lambda report: sdfg.signature.failure(checks_of(sdfg)[report[0] - 1], report[1:]),
        )

    def scopes_to_reverse(self) -> set[n.Node]:
        return set()

    def run(self) -> Any:
        try:
            return super().run()
        except KeyboardInterrupt as interrupt:
            if any(parameter.written for parameter in self.sdfg.signature.parameters):
                interrupt.add_note(HALF_WRITTEN)
            raise
        finally:
            try:
                self.work.raise_if_failed()  # what failed in a kernel came before any other error
            finally:
                self.update_kept()
                while self.changeable:
                    self.work.fetch(self.changeable.pop())
                self.pointers.clear()
                self.work.close()

    def adopt(self, container: Container, flat: Array) -> Buffer:
        argument = self.arrays[container.name]
        owner = device_arrays.owner(argument, self.borrowed)
        if owner and flat.size:
            start = owner.offset + flat.ctypes.data - owner.__array_interface__["data"][0]
            buffer = Buffer(owner.memory, flat.dtype, flat.size, start=start // flat.itemsize)
        else:
            buffer = self.work.allocate(flat.dtype, flat.size)
        buffer.argument, buffer.is_borrowed, buffer.is_fetched = argument, bool(owner), not owner
        if not owner:
            buffer.on_host = flat
            self.changeable += [buffer] * (container.name in self.sdfg.derived(written))
            if container.name not in self.plan.unread:
                self.work.send(buffer)
        return buffer

    def allocate(self, container: Container, size: int) -> Any:
        if container.storage is Storage.DEVICE:
            return self.work.allocate(container.dtype, size)
        return super().allocate(container, size)

    def host_memory(self, pointer: Pointer) -> Array:
        return self.work.fetch(pointer.buffer)

    def load(self, memlet: Memlet) -> Any:
        buffer, position = self.element(memlet)
        if not isinstance(buffer, Buffer):
            return super().load(memlet)
        self.work.recording = None
        if buffer.is_fetched and buffer.on_host is not None:
            element = buffer.on_host[position : position + 1]
        else:
            element = self.work.download(buffer, position, np.empty(1, buffer.dtype))
        return element.view(memlet.dtype)[memlet.component or 0]

    def store(self, memlet: Memlet, value: Any) -> None:
        buffer, position = self.element(memlet)
        if not isinstance(buffer, Buffer):
            return super().store(memlet, value)
        self.work.will_write(buffer)
        offset = buffer.offset(position) + (memlet.component or 0) * memlet.dtype.itemsize
        self.work.upload(buffer, offset, np.array([value], memlet.dtype))

    def region(self, region: n.Region) -> str | None:
        launchers, last_uses = self.plan.launchers, self.plan.last_uses
        for node in region:
            if node in launchers:
                launchers[node](self.work, self.symbols, self.pointers)
            elif label := self.node(node):
                return label
            for name in last_uses.get(node, ()):
                del self.pointers[name]
        return None

    def node(self, node: n.Node) -> str | None:
        match node:
            case n.Scope((axis,), body) if not any(axis.name in inner.names for inner in body):
                return self.time_loop(node, axis.size.evaluate(self.symbols))
            case n.Copy():
                self.copy(node)
            case n.Library(_, output, operands):
                self.work.will_write(self.pointer(output).buffer)
                given = [self.device.array(self.view(x), ()) for x in (output, *operands)]
                self.work.issue("library_calls", libraries.matmul, *given)
            case n.Move(array, to):
                self.move(self.pointers[array].buffer, to)
            case n.HostCall():
                self.host_call(node)
            case n.Return() if self.borrowed:
                self.return_from_device(node)
                return n.RETURN
            case _:
                return super().node(node)
        return None

    def time_loop(self, node: n.Scope, count: int) -> str | None:
        if count < replay.FEWEST_ITERATIONS:
            return super().node(node)
        names = sorted((node.names - node.inner_names) & self.pointers.keys())
        return replay.run_loop(
            self.work,
            count,
            lambda: self.region(node.body),
            lambda: [self.pointers[name] for name in names],
        )

    def view(self, memlet: Memlet) -> View:
        pointer, shape = self.pointer(memlet), tuple(self.integers(memlet.shape))
        buffer, steps = pointer.buffer, self.sdfg.containers[memlet.container].steps(memlet)
        strides = tuple(step * buffer.dtype.itemsize for step in self.integers(steps))
        if not all(extent > 0 for extent in shape):
            return View(buffer.memory, 0, memlet.dtype, shape, strides)
        reach = [(extent - 1) * step for extent, step in zip(shape, strides, strict=True)]
        first = buffer.offset(pointer.offset)
        low, high = (first + sum(pick(r, 0) for r in reach) for pick in (min, max))
        if not buffer.offset(0) <= low <= high < buffer.offset(buffer.size):
            self.work.raise_if_failed()  # a kernel has made the check that forbids this
        first += (memlet.component or 0) * memlet.dtype.itemsize
        return View(buffer.memory, first, memlet.dtype, shape, strides)

    def copy(self, node: n.Copy) -> None:
        output, source = self.view(node.output), self.view(node.input)
        if not all(extent > 0 for extent in output.shape):
            return
        rows, width, pitch, step = self.integers(copied_rows(self.sdfg, node))
        ends = (output.memory, output.offset, pitch), (source.memory, source.offset, step)
        self.work.will_write(self.pointer(node.output).buffer)
        self.work.issue("copies", self.device.copy, *ends, width, rows)

    def move(self, buffer: Any, to: Storage) -> None:
        """The host's copy of borrowed memory is made only if Python is handed it."""
        if isinstance(buffer, Buffer) and to is Storage.DEVICE:
            self.work.send(buffer)
        elif isinstance(buffer, Buffer) and not buffer.is_borrowed:
            self.work.fetch(buffer)

    def host_call(self, node: n.HostCall) -> None:
        callback, self.work.recording = self.sdfg.signature.callbacks[node.function], None
        unmoved = []
        if node.callee.runs_on_device(self.device.target):
            unmoved = [self.pointers[memlet.container].buffer for memlet in node.written]
            for buffer in unmoved:
                self.work.will_write(buffer)
            given = [self.device.array(self.view(x), ()) for x in (*node.arrays, *node.written)]
            given[len(node.arrays) : len(node.arrays)] = self.python_values((), node.scalars)
            if libraries.call(callback, given):
                self.work.counts.library_calls += 1
                return
        self.work.raise_if_failed()
        if node.has(Effect.RUNS_USER_CODE):
            unmoved = self.update_kept()
            for memlet in (*node.arrays, *node.written):
                buffer = self.pointer(memlet).buffer
                if isinstance(buffer, Buffer) and buffer.argument is None:
                    unmoved = [kept for kept in unmoved if kept is not buffer]
                    self.shown += [buffer] * (buffer not in self.shown)
        super().node(node)
        for buffer in unmoved:
            self.work.send(buffer)

    def update_kept(self) -> list[Buffer]:
        """Bring up to date the arrays that callbacks have kept, and give those still in use."""
        for buffer in self.shown:
            if not buffer.is_fetched and buffer.is_kept():
                self.work.fetch(buffer)
        in_use = {id(pointer.buffer) for pointer in self.pointers.values()}
        self.shown = [buffer for buffer in self.shown if buffer.is_fetched and id(buffer) in in_use]
        return list(self.shown)

    def call_python(self, function: str, given: Sequence[Any]) -> None:
        try:
            super().call_python(function, given)
        except self.device.errors as error:
            self.from_python.append(error)
            raise

    def return_from_device(self, node: n.Return) -> None:
        """A list of run-time length is put together on the host, from NumPy arrays."""
        result = self.sdfg.signature.results[node.form]
        in_tables = leaf_positions(*parts_of(result.structure, Table))
        listed = {result.leaves[leaf][1] for leaf in in_tables}
        values = [
            self.returned(memlet) if k in listed else self.on_device(memlet)
            for k, memlet in enumerate(node.arrays)
        ]
        values += self.python_values((), node.scalars)
        # Only NumPy's arrays can be made read-only.
        leaves = [
            (Kind.ARRAY if device_arrays.target_of(values[k]) else kind, k)
            for kind, k in result.leaves
        ]
        self.result = replace(result, leaves=tuple(leaves)).assemble(values)

    def on_device(self, memlet: Memlet) -> Any:
        buffer = self.pointer(memlet).buffer
        if buffer.is_borrowed:
            stand_in = self.over(memlet, arguments.span([buffer.argument])[0])
            if same := device_arrays.described_by([stand_in]):
                return same[0].original
        elif buffer.argument is not None:  # a view of a NumPy argument is one too
            return self.returned(memlet)
        buffer.pool = None
        return self.device.array(self.view(memlet), self.borrowed)
